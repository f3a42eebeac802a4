"""Quantiles of each column over each fold's training rows, from one sort of all rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.workers import Workers
from fastcv.folds.folds import Folds
from fastcv.kernels import columns


class FoldQuantiles:
    """Computes quantiles of the columns over each fold's training rows.

    `values` is X transposed: (columns, rows) in C order, with NaN for what is missing.

    If the folds are complementary, all rows are sorted once, and each fold sorts only its held-out
    values, to skip over them. Otherwise each fold sorts its training values.
    """

    def __init__(self, values: FloatArray, folds: Folds, workers: Workers) -> None:
        self._values = values
        self._folds = folds
        self._workers = workers
        if folds.complementary:
            self._sorted = np.sort(values)  # NaN comes last
        else:  # an empty array tells the kernel that it is given the training values
            self._sorted = np.empty((0, 0))
        self._n_missing = np.isnan(self._sorted).sum(axis=1, dtype=np.int64)

    def of(self, chosen: IntArray, shares: Sequence[float], fills: FloatArray) -> FloatArray:
        """Return the quantiles, (shares, chosen, columns), as `numpy.nanquantile` gives them.

        `shares` are between 0 and 1. A missing value counts as its fold's and column's entry of
        `fills`, (chosen, columns), and is ignored if that is NaN too.
        """
        folds = self._folds
        share_array = np.array(shares, dtype=float)

        def quantiles_of_batch(batch: IntArray) -> FloatArray:
            if folds.complementary:
                lists = folds.test_sets.select(chosen[batch])
            else:
                lists = folds.train_lists(chosen[batch])
            listed_values = self._values.take(lists.rows, axis=1)
            if not lists.single_rows:
                for first, stop in pairwise(lists.starts):
                    listed_values[:, first:stop].sort()
            batch_fills = np.ascontiguousarray(fills[batch])
            return columns.quantiles(
                self._sorted, self._n_missing, listed_values, lists.starts, batch_fills, share_array
            )

        # A batch holds a copy of each fold's listed values.
        rows_per_fold = folds.test_sets.largest if folds.complementary else folds.n_rows
        batch_size = batch_sizes.SHARED_CACHE_ENTRIES // (len(self._values) * rows_per_fold)
        batches = split_evenly(indices(len(chosen)), batch_size)
        return np.concatenate(list(self._workers.map(quantiles_of_batch, batches)), axis=1)
