"""Each fold's weighted Gram matrix, and its products with the targets.

They are Σ w u uᵀ and Σ w y u over the fold's training rows. w is a row's weight, y its targets,
and u = (x − centre, 1) W its features in another basis. The 1 is there if W has a row for it.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.linear import design
from fastcv.folds.folds import Folds
from fastcv.kernels.gram import grams

# Copying, centring and weighting an entry takes about as long as this many multiply-adds.
_OVERHEAD_PER_ENTRY = 20


class FoldGrams:
    """Computes Σ w u uᵀ and Σ w y u for any folds of one matrix.

    Parameters
    ----------
    rows : Rows
    weight : array of shape (rows,)
    targets : array of shape (targets, rows)
    centre : array of shape (columns,)
    W : array of shape (columns, size) or (columns + 1, size)
        If it whitens the rows, the Gram matrices are well conditioned however X is.
    """

    def __init__(
        self, rows: Rows, weight: FloatArray, targets: FloatArray, centre: FloatArray, W: FloatArray
    ) -> None:
        self._rows = rows
        self._per_row = [weight, targets]
        self._centre = centre
        self._W = W
        size = W.shape[1]
        self._cost = size * (size / 2 + len(targets) + _OVERHEAD_PER_ENTRY)

    @cached_property
    def overall(self) -> Sums:
        """The two sums over all rows: (1, size, size) and (1, targets, size)."""
        return self._sums(lists=None)

    def of_folds(self, folds: Folds, chosen: IntArray) -> Sums:
        """Return the sums of the chosen folds: (chosen, size, size) and (chosen, targets, size)."""
        if not folds.complementary:
            return self._sums(folds.train_lists(chosen))
        held_out_gram, held_out_Xty = self._sums(folds.test_sets.select(chosen))
        gram, Xty = self.overall
        return gram - held_out_gram, Xty - held_out_Xty

    def _sums(self, lists: Segments | None) -> Sums:
        """Return the two sums over each list of rows. None stands for one list of all rows."""
        return self._rows.sum_lists(
            _block_grams, lists, self._per_row, self._centre, self._W, cost=self._cost
        )


def _block_grams(
    X: FloatArray,
    weight: FloatArray,
    targets: FloatArray,
    rows: IntArray,
    starts: IntArray,
    centre: FloatArray,
    W: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return one block's part of the two sums, for each of the lists in `rows` and `starts`."""
    U = design(X, centre, len(W)) @ W
    U[weight == 0] = 0.0  # such a row may have overflowed, and 0 × ∞ is NaN
    size = U.shape[1]
    no_centre = np.zeros(size)
    return grams(U, weight, targets, rows, starts, no_centre, size)
