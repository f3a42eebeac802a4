"""Each fold's weighted Gram matrix, and its products with the targets.

They are Σ w u uᵀ and Σ w y u over the fold's training rows. w is a row's weight, y its targets,
and u = (x − centre, 1) W its features in another basis. The 1 is there if W has a row for it.
With no W, u is (x − centre, 1) itself, and mostly zeros if X is.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray, Segments, indices
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows, Sums, stacked
from fastcv.fold_stats.linear import design
from fastcv.fold_stats.sparsity import WeightedRows, is_worth_skipping_zeros
from fastcv.folds.folds import Folds
from fastcv.folds.running import Run, by_runs
from fastcv.kernels.gram import grams

# Copying, centring and weighting an entry takes about as long as this many multiply-adds.
_OVERHEAD_PER_ENTRY = 20
# From this many columns, the fixed cost of a sparse product for each list is repaid.
_MIN_SPARSE_COLUMNS = 200
# From this many columns, keeping each fold's held-out sums saves more than a call for each costs.
_MIN_KEPT_COLUMNS = 100


class _HeldOutSums(NamedTuple):
    """The two sums over the held-out rows of each of these folds."""

    folds: Folds
    gram: FloatArray
    Xty: FloatArray


class FoldGrams:
    """Computes Σ w u uᵀ and Σ w y u for any folds of one matrix.

    Parameters
    ----------
    rows : Rows
    weight : array of shape (rows,)
    targets : array of shape (targets, rows)
    centre : array of shape (columns,)
    W : array of shape (columns, size) or (columns + 1, size), optional
        If it whitens the rows, the Gram matrices are well conditioned however X is.
    """

    def __init__(
        self,
        rows: Rows,
        weight: FloatArray,
        targets: FloatArray,
        centre: FloatArray,
        W: FloatArray | None = None,
    ) -> None:
        self._rows = rows
        self._per_row = [weight, targets]
        self._weighted_rows = WeightedRows(weight)
        self._centre = centre
        self._W = W
        size = len(centre) + 1 if W is None else W.shape[1]
        self._size = size
        self._held_out: _HeldOutSums | None = None
        self._cost = size * (size / 2 + len(targets) + _OVERHEAD_PER_ENTRY)
        self._sparse_design = None
        if W is None and size > _MIN_SPARSE_COLUMNS and is_worth_skipping_zeros(rows.X):
            self._sparse_design = sparse_design(rows, centre)

    @cached_property
    def overall(self) -> Sums:
        """The two sums over all rows: (1, size, size) and (1, targets, size)."""
        return self._sums(lists=None)

    def sum_all_rows(self, folds: Folds) -> None:
        """Find `overall` now, on all threads, for these complementary folds.

        If they are a few large ones that hold out each row once, it is the sum of their held-out
        rows' sums. Those are kept, which spares a pass.
        """
        is_one_partition = len(folds.repeats) == 1 and folds.are_partitions
        has_room = len(folds) * self._size**2 <= batch_sizes.MAX_ENTRIES
        if not (is_one_partition and has_room and self._size >= _MIN_KEPT_COLUMNS):
            _ = self.overall
            return
        each_fold = [Segments.of([rows]) for rows in folds.test_sets]
        gram, Xty = stacked(self._rows.workers.map_nested(self._sums, each_fold))
        self._held_out = _HeldOutSums(folds, gram, Xty)
        self.overall = (gram.sum(axis=0, keepdims=True), Xty.sum(axis=0, keepdims=True))

    def of_folds(self, folds: Folds, chosen: IntArray) -> Sums:
        """Return the sums of the chosen folds: (chosen, size, size) and (chosen, targets, size)."""
        if windows := folds.overlapping_windows(chosen):
            return by_runs(windows, self._running_sums)
        if not folds.complementary:
            return self._sums(folds.train_lists(chosen))
        if self._held_out is not None and self._held_out.folds is folds:
            held_out_gram = self._held_out.gram[chosen]
            held_out_Xty = self._held_out.Xty[chosen]
        else:
            held_out_gram, held_out_Xty = self._sums(folds.test_sets.select(chosen))
        gram, Xty = self.overall
        return gram - held_out_gram, Xty - held_out_Xty

    def _running_sums(self, run: Run) -> Sums:
        """Return the two sums over each window of a run."""
        return tuple(run.totals(by_piece) for by_piece in self._sums(run.pieces))

    def _sums(self, lists: Segments | None) -> Sums:
        """Return the two sums over each list of rows. None stands for one list of all rows."""
        lists = self._weighted_rows.of(lists)
        if self._sparse_design is not None:
            if lists is None:
                lists = Segments.of([indices(self._rows.n_rows)])
            weight, targets = self._per_row
            return _sparse_grams(self._sparse_design, weight, targets, lists)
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
    W: FloatArray | None,
) -> tuple[FloatArray, FloatArray]:
    """Return one block's part of the two sums, for each of the lists in `rows` and `starts`."""
    if W is None:
        if not weight.all():
            X = np.where(weight[:, None] == 0, centre, X)
        return grams(X, weight, targets, rows, starts, centre, len(centre) + 1)
    if len(rows) < len(X):  # the other rows would only waste the product
        X = X[rows]
        weight = weight[rows]
        targets = targets.take(rows, axis=1)
        rows = indices(len(rows))
    U = design(X, centre, len(W)) @ W
    U[weight == 0] = 0.0  # such a row may have overflowed, and 0 × ∞ is NaN
    size = U.shape[1]
    no_centre = np.zeros(size)
    return grams(U, weight, targets, rows, starts, no_centre, size)


def sparse_design(rows: Rows, centre: FloatArray) -> sparse.csr_array:
    """Return (x − centre, 1) for every row. It stays sparse in the columns whose centre is 0."""
    ones = sparse.csr_array(np.ones((rows.n_rows, 1)))
    centred = sparse.csr_array(rows.X, dtype=np.float64) - ones @ sparse.csr_array(centre[None])
    return sparse.csr_array(sparse.hstack([centred, ones], format="csr"))


def _sparse_grams(
    Z: sparse.csr_array, weight: FloatArray, targets: FloatArray, lists: Segments
) -> tuple[FloatArray, FloatArray]:
    """Return the two sums over each list of Z's rows."""
    size = Z.shape[1]
    gram = np.zeros((len(lists), size, size))
    Xty = np.empty((len(lists), len(targets), size))
    for i, listed in enumerate(lists):
        listed = listed[weight[listed] != 0]
        rows = Z[listed]
        weighted_columns = sparse.csr_array(rows.T * weight[listed])
        (weighted_columns @ rows).toarray(out=gram[i])
        Xty[i] = (weighted_columns @ targets[:, listed].T).T
    return gram, Xty
