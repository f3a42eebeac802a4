"""Quantiles of each column over each fold's training rows, from one sort of all rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.workers import Workers
from fastcv.folds.folds import Folds
from fastcv.kernels import columns


class FoldQuantiles:
    def __init__(self, values: FloatArray, folds: Folds, workers: Workers) -> None:
        """`values` is (columns, rows) in C order, with NaN in the gaps."""
        self._values = values
        self._folds = folds
        self._workers = workers
        self._ordered = np.sort(values) if folds.complementary else np.empty((0, 0))  # NaN is last
        self._n_gaps = np.isnan(self._ordered).sum(axis=1, dtype=np.int64)

    def of(self, chosen: IntArray, shares: Sequence[float], fills: FloatArray) -> FloatArray:
        """(shares, folds, columns), as `numpy.nanquantile` gives them.

        The gaps count as the fold's `fills`, (folds, columns), unless those are NaN.
        """
        folds = self._folds
        listing = folds.tests.select if folds.complementary else folds.train_lists

        def work(part: IntArray) -> FloatArray:
            lists = listing(chosen[part])
            listed = self._values.take(lists.rows, axis=1)
            for fold in range(0 if lists.single_rows else len(lists)):
                listed[:, lists.starts[fold] : lists.starts[fold + 1]].sort()
            given = lists.starts, np.ascontiguousarray(fills[part]), np.array(shares, dtype=float)
            return columns.quantiles(self._ordered, self._n_gaps, listed, *given)

        entries = len(self._values) * (folds.tests.largest if folds.complementary else folds.n_rows)
        parts = split_evenly(indices(len(chosen)), batch_sizes.SHARED_CACHE_ENTRIES // entries)
        return np.concatenate(list(self._workers.map(work, parts)), axis=1)
