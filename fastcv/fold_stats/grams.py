"""Σ w u uᵀ and Σ w y u over each fold's training rows, where u = (x − centre, 1) W."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.linear import design
from fastcv.folds.folds import Folds
from fastcv.kernels.gram import grams


class FoldGrams:
    """With a W that whitens the rows, the matrices are well conditioned however X is."""

    def __init__(
        self, rows: Rows, weight: FloatArray, targets: FloatArray, centre: FloatArray, W: FloatArray
    ) -> None:
        """`targets` is (targets, rows)."""
        self._rows = rows
        self._arguments = ([weight, targets], centre, W)
        self._cost = W.shape[1] * (W.shape[1] / 2 + len(targets) + 20)

    @cached_property
    def overall(self) -> Sums:
        return self._sums(None)

    def of_folds(self, folds: Folds, chosen: IntArray) -> Sums:
        if not folds.complementary:
            return self._sums(folds.train_lists(chosen))
        held_out = self._sums(folds.tests.select(chosen))
        return tuple(total - part for total, part in zip(self.overall, held_out, strict=True))

    def _sums(self, lists: Segments | None) -> Sums:
        return self._rows.sum_lists(_block_grams, lists, *self._arguments, cost=self._cost)


def _block_grams(
    X: FloatArray,
    weight: FloatArray,
    targets: FloatArray,
    rows: IntArray,
    starts: IntArray,
    centre: FloatArray,
    W: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    U = design(X, centre, len(W)) @ W
    U[weight == 0] = 0.0
    return grams(U, weight, targets, rows, starts, np.zeros(U.shape[1]), U.shape[1])
