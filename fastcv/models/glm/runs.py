"""Cuts the folds of a backtest into *runs*: neighbours whose windows share most of their rows.

The planner reads this file too, so it must not load Numba.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from fastcv.arrays import IntArray, indices
from fastcv.blocks import batch_sizes
from fastcv.folds.windows import Windows

# A longer run shares its set-up among more folds, but they need more passes. By measurement, the
# time is about the same from 64 to 128 folds.
_MAX_RUN_FOLDS = 96
# The windows of a run cover at most this many times the rows that they all share.
MAX_SPAN = 2
# The square matrices that a run holds for each of its folds.
MATRICES_PER_FOLD = 5
# Expanding windows make runs of full length well before this many.
_COUNTED_RUNS = 16


def in_order(windows: Windows, chosen: IntArray) -> IntArray:
    """Return the chosen folds in the order of their windows' midpoints."""
    midpoints = windows.starts[chosen] + windows.stops[chosen]
    return chosen[np.argsort(midpoints, kind="stable")]


def cut_into_runs(windows: Windows, ordered: IntArray, n_coefs: int) -> Iterator[IntArray]:
    """Yield the increasing fold numbers of each run, for folds that are `in_order`."""
    while len(ordered):
        longest = _longest_run(windows, ordered, n_coefs)
        # Runs of equal length leave no short one at the end.
        length = math.ceil(len(ordered) / math.ceil(len(ordered) / longest))
        yield np.sort(ordered[:length])
        ordered = ordered[length:]


def count_runs(windows: Windows, n_coefs: int) -> float:
    """Return the number of runs. If there are many, it is estimated from the first few."""
    n_folds = len(windows.starts)
    runs = cut_into_runs(windows, in_order(windows, indices(n_folds)), n_coefs)
    lengths = [len(run) for run in islice(runs, _COUNTED_RUNS)]
    return len(lengths) + (n_folds - sum(lengths)) / lengths[-1]


def _longest_run(windows: Windows, ordered: IntArray, n_coefs: int) -> int:
    """Return how many of these folds, from the first on, can make one run. That is at least 1."""
    run = windows.select(ordered[:_MAX_RUN_FOLDS])
    n_shared = np.minimum.accumulate(run.stops) - np.maximum.accumulate(run.starts)
    n_covered = np.maximum.accumulate(run.stops) - np.minimum.accumulate(run.starts)
    entries_per_fold = MATRICES_PER_FOLD * n_coefs**2 + n_covered - n_shared
    n_folds = np.arange(1, len(n_shared) + 1)
    fits_in_memory = n_folds * entries_per_fold <= batch_sizes.MEMORY_ENTRIES
    return max(1, int(np.count_nonzero(fits_in_memory & (n_covered <= MAX_SPAN * n_shared))))
