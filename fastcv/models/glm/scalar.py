"""The passes over X for a loss of one predictor."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.rows import Sums, cut
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.problem import GlmProblem, RowTerms

# Skipping zeros needs this many folds in a batch, and this many entries to be worth compiling.
_LEAST_LANES = 16
_LEAST_SKIPPED = 2**15
# An entry then costs as much as this many of a dense tile. So many rows tell how many there are.
_SPARSE_COST = 3
_SAMPLE = 50


class ScalarProblem(GlmProblem):
    """A loss gives `steepness`, `skews`, and as `kernels` those of kernels/scalar.py."""

    @property
    def last_arguments(self) -> tuple[float, ...]:
        return (self.loss_parameter,)

    @abstractmethod
    def third_derivatives(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        """The third derivatives, weighted as the `curvatures` are."""

    @cached_property
    def _cost_without_zeros(self) -> float:
        """Of a row's products. Once centred on its median, a one-hot column is mostly zero."""
        if self.rows.is_remote or self.rows.n_rows * self.width < _LEAST_SKIPPED:
            return np.inf
        sample = self.rows.take(slice(None, None, 1 + self.rows.n_rows // _SAMPLE))
        return 2 * _SPARSE_COST * ((sample != self.centre).sum(axis=1).mean() + 3)

    @property
    def gradient_cost(self) -> float:
        return super().gradient_cost - max(0, 2 * self.width - self._cost_without_zeros)

    def gradient_pass(self, n_folds: int) -> Any:
        skips = n_folds >= _LEAST_LANES and self._cost_without_zeros < 2 * self.width
        return self.kernels.sparse_fold_gradients if skips else self.kernels.fold_gradients

    def derivatives(self, predictors: FloatArray) -> Sums:
        found = self.kernels.slopes(predictors[:, 0], self.target, self.loss_parameter)
        return tuple(values[:, None] for values in found)

    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms:
        arguments = [self.target, self.weight], self.centre, coef, whitener, self.loss_parameter
        cost = self.size**2 + 20 * self.size
        return RowTerms(*self.rows.each_row(self.kernels.row_terms, *arguments, cost=cost))

    def removals(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        Z = self.blanked(rows, Z)
        roots = (Z @ whitener) * np.sqrt(base.curvatures[rows, None])
        return Z * base.residuals[rows, None], roots[:, None]

    def skew_sums(self, base: RowTerms, whitener: FloatArray, most_reach: float) -> FloatArray:
        skews = self.third_derivatives(base.predictors, self.target, base.curvatures)
        counted = np.where((base.reach <= most_reach) & (base.curvatures > 0), skews, 0.0)
        arguments = [counted], self.centre, whitener
        return self.rows.sum(tensor.accumulate, *arguments, cost=self.skew_cost)[0]

    def row_gradients(self, rows: IntArray, predictors: FloatArray, Z: FloatArray) -> FloatArray:
        # The predictors are those of a model with them as its one column, and a coefficient of 1.
        per_row = cut([self.target, self.weight], rows)
        model = (np.zeros(1), np.ones(1), np.eye(1))
        residuals = self.kernels.row_terms(
            predictors[:, None], *per_row, *model, self.loss_parameter
        )[1]
        return Z * residuals[:, None]

    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        reach = base.reach[rows]
        return base.residuals[rows] * reach / (1 - base.curvatures[rows] * reach**2)
