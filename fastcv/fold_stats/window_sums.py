"""The Gram matrix of each of many windows of rows, and its products with the targets.

Each window is summed about a centre among its own rows. So neither an offset, nor a trend, nor an
outlier outside the window costs it any digits.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.moments import middle_values, rows_for_centre
from fastcv.folds.running import Run, by_runs, is_worth_running
from fastcv.folds.windows import Windows
from fastcv.kernels import columns
from fastcv.kernels.gram import grams

SHORT_WINDOW = 128
"""Windows of up to this many rows may be copied out whole, which spares them a call each."""
# Copying, centring and weighting an entry takes about as long as this many multiply-adds.
_OVERHEAD_PER_ENTRY = 20


class WindowSums(NamedTuple):
    """Sums over each window, of the rows z = (x − centre, 1) and the targets t = y − their centre.

    w is a row's weight.
    """

    centre: FloatArray
    """(windows, columns)."""
    target_centre: FloatArray
    """(windows, targets)."""
    gram: FloatArray
    """(windows, columns + 1, columns + 1): Σ w z zᵀ."""
    Xty: FloatArray
    """(windows, targets, columns + 1): Σ w t z."""
    target_squares: FloatArray
    """(windows, targets): Σ w t²."""


def window_sums(
    rows: Rows, weight: FloatArray, targets: FloatArray, windows: Windows
) -> WindowSums:
    """Return each window's sums. `weight` is (rows,), and `targets` is (targets, rows)."""
    if windows.sizes.max() <= SHORT_WINDOW and not is_worth_running(windows):
        return _sums_of_copies(rows, weight, targets, windows)
    size = rows.n_columns + 1
    cost = size * (size / 2 + len(targets) + _OVERHEAD_PER_ENTRY)

    def sums_of_run(run: Run) -> Sums:
        sample = rows_for_centre(run, weight)
        centre = middle_values(rows.take(sample))
        target_centre = middle_values(targets[:, sample].T)
        by_piece = rows.sum_lists(
            _block_sums, run.pieces, [weight, targets], centre, target_centre, cost=cost
        )
        gram, Xty, target_squares = map(run.totals, by_piece)
        centres = np.tile(centre, (len(gram), 1))
        target_centres = np.tile(target_centre, (len(gram), 1))
        return centres, target_centres, gram, Xty, target_squares

    return WindowSums(*by_runs(windows, sums_of_run))


def _sums_of_copies(
    rows: Rows, weight: FloatArray, targets: FloatArray, windows: Windows
) -> WindowSums:
    """Return the sums of short windows, each from a copy that is centred on its heaviest row."""
    lists = windows.lists()
    listed_weight = weight[lists.rows]
    is_heaviest = listed_weight == lists.spread(lists.reduce(listed_weight, np.maximum))
    heaviest = lists.reduce(np.where(is_heaviest, lists.rows, 0), np.maximum)
    centres = rows.take(heaviest)
    target_centres = targets[:, heaviest].T
    sums = _block_sums(
        X=rows.take(lists.rows) - lists.spread(centres),
        weight=listed_weight,
        targets=targets[:, lists.rows] - lists.spread(target_centres).T,
        rows=indices(len(lists.rows)),
        starts=lists.starts,
        centre=np.zeros(rows.n_columns),
        target_centre=np.zeros(len(targets)),
    )
    return WindowSums(centres, target_centres, *sums)


def _block_sums(
    X: FloatArray,
    weight: FloatArray,
    targets: FloatArray,
    rows: IntArray,
    starts: IntArray,
    centre: FloatArray,
    target_centre: FloatArray,
) -> Sums:
    """Return one block's part of the three sums, for each of the lists in `rows` and `starts`."""
    if not weight.all():  # a row of no weight may overflow, and 0 × ∞ is NaN
        X = np.where(weight[:, None] == 0, centre, X)
    centred_targets = np.ascontiguousarray(targets - target_centre[:, None])
    gram, Xty = grams(X, weight, centred_targets, rows, starts, centre, len(centre) + 1)
    Y = np.ascontiguousarray(targets.T)
    _, _, target_squares = columns.moments(Y, weight, rows, starts, target_centre)
    return gram, Xty, target_squares
