"""Sums over overlapping windows of rows, which read each row once and subtract nothing.

A *run* is some windows that have many rows in common, its *core*. Their ends cut the rows around
the core into *pieces*. Adding up the pieces outwards from the core gives each window's sum, and no
row outside the window has touched it. docs/methods/running-sums.md has the mathematics.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastcv.arrays import Array, IntArray, Segments, indices
from fastcv.folds.windows import Windows

# No window is more than this many times as long as its run's core. Centring a window on the core
# then costs about one digit at most, whatever the trend.
_MAX_ROWS_PER_CORE_ROW = 8
# The calls from Python for one run take about as long as summing this many rows.
_ROWS_PER_RUN = 2000
# The windows that are first looked at to find the end of a run.
_FIRST_LOOK = 512


class Run:
    """Some windows that overlap in a core.

    Attributes
    ----------
    core : slice
        The rows that all of them have.
    pieces : Segments
        Consecutive lists of consecutive rows, of which the core is one.
    """

    def __init__(self, windows: Windows) -> None:
        starts, self._start_of_window = np.unique(windows.starts, return_inverse=True)
        stops, self._stop_of_window = np.unique(windows.stops, return_inverse=True)
        self._core_piece = len(starts) - 1
        self.core = slice(int(starts[-1]), int(stops[0]))
        self.pieces = Segments(
            rows=np.arange(starts[0], stops[-1], dtype=np.int64),
            starts=np.concatenate([starts, stops]) - starts[0],
        )

    def totals(self, by_piece: Array, operation: np.ufunc = np.add) -> Array:
        """Sum the values of each window's pieces: (pieces, ...) gives (windows, ...).

        Another `operation`, such as `np.maximum`, takes the place of the sum. `by_piece` is
        overwritten.
        """
        before_core = by_piece[: self._core_piece]
        from_core = by_piece[self._core_piece :]
        _accumulate(from_core, operation)
        totals = _pick(from_core, self._stop_of_window)
        if len(before_core) == 0:
            return totals
        _accumulate(before_core[::-1], operation)
        # A window that starts at the core has no piece before it.
        starts_at_core = self._start_of_window == self._core_piece
        combined = operation(totals, _pick(by_piece, self._start_of_window))
        combined[starts_at_core] = totals[starts_at_core]
        return np.asarray(combined)


def by_runs(windows: Windows, function: Callable[[Run], tuple[Array, ...]]) -> tuple[Array, ...]:
    """Call `function` on each run, and return its arrays for all windows, as (windows, ...).

    `function` returns a tuple of arrays of (the run's windows, ...).
    """
    runs = list(_positions_of_runs(windows))
    if len(runs) == 1:
        return function(Run(windows))
    results: tuple[Array, ...] = ()
    for positions in runs:
        parts = function(Run(windows.select(positions)))
        if not results:
            results = tuple(
                np.empty((len(windows.starts), *part.shape[1:]), part.dtype) for part in parts
            )
        for result, part in zip(results, parts, strict=True):
            result[positions] = part
    return results


def rows_to_sum(windows: Windows) -> float:
    """Estimate the work of `by_runs`, as the number of rows whose sums would take as long."""
    span = windows.stops.max() - windows.starts.min()
    n_runs = min(len(windows.starts), span / windows.sizes.mean())
    # Neighbouring runs overlap, so that a row is read about twice.
    return float(2 * span + _ROWS_PER_RUN * n_runs)


def is_worth_running(windows: Windows) -> bool:
    """Return whether `by_runs` is quicker than summing each window's own rows."""
    return len(windows.starts) > 1 and rows_to_sum(windows) < int(windows.sizes.sum())


def _positions_of_runs(windows: Windows) -> Iterator[IntArray]:
    """Yield the increasing positions of each run's windows."""
    remaining = np.argsort(windows.starts + windows.stops, kind="stable")
    while len(remaining):
        n_looked_at = _FIRST_LOOK
        while (length := _run_length(windows.select(remaining[:n_looked_at]))) == n_looked_at:
            n_looked_at *= 4
        yield np.sort(remaining[:length])
        remaining = remaining[length:]


def _run_length(windows: Windows) -> int:
    """Return how many of the first windows share a core that is long enough. It is at least 1."""
    core_sizes = np.minimum.accumulate(windows.stops) - np.maximum.accumulate(windows.starts)
    longest = np.maximum.accumulate(windows.sizes)
    return int(np.count_nonzero(longest <= _MAX_ROWS_PER_CORE_ROW * core_sizes))


def _accumulate(values: Array, operation: np.ufunc) -> None:
    """Replace the values by their running totals along the first axis.

    It goes within blocks and then from block to block. On a stack of matrices that is several
    times quicker than `operation.accumulate`, and fewer roundings pile up.
    """
    block_size = max(1, math.isqrt(len(values)))
    for position in range(1, block_size):
        lines = values[position::block_size]
        operation(lines, values[position - 1 :: block_size][: len(lines)], out=lines)
    for first in range(block_size, len(values), block_size):
        block = values[first : first + block_size]
        operation(block, values[first - 1], out=block)


def _pick(values: Array, positions: IntArray) -> Array:
    """Return `values[positions]`, without a copy if those are the first lines in order."""
    if np.array_equal(positions, indices(len(positions))):
        return values[: len(positions)]
    return values[positions]
