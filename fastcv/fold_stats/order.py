"""Quantiles of each column over each fold's training rows, from one sort of all rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.blocks.rows import Positions
from fastcv.folds.folds import Folds
from fastcv.kernels import columns


class FoldQuantiles:
    def __init__(self, read: Callable[[Positions], FloatArray], folds: Folds) -> None:
        """`read` gives a new C-ordered (columns, rows) of some rows, with NaN in the gaps."""
        self._read, self._folds = read, folds

    @cached_property
    def _ordered(self) -> FloatArray:
        values = self._read(slice(None))
        values.sort()  # NaN goes last
        return values

    @cached_property
    def _n_gaps(self) -> IntArray:
        return np.count_nonzero(np.isnan(self._ordered), axis=1)

    def of(self, chosen: IntArray, shares: Sequence[float], fills: FloatArray) -> list[FloatArray]:
        """(folds, columns) for each share, as `numpy.nanquantile` gives it.

        The gaps count as the fold's `fills`, (folds, columns), unless those are NaN.
        """
        folds = self._folds
        lists = folds.tests.select(chosen) if folds.complementary else folds.train_lists(chosen)
        listed = self._read(lists.rows)
        for fold in range(0 if lists.single_rows else len(lists)):
            listed[:, lists.starts[fold] : lists.starts[fold + 1]].sort()
        ordered, n_gaps = np.empty((0, 0)), indices(0)
        if folds.complementary:
            ordered, n_gaps = self._ordered, self._n_gaps
        given = lists.starts, np.ascontiguousarray(fills), np.array(shares, dtype=np.float64)
        return list(columns.quantiles(ordered, n_gaps, listed, *given))
