"""The passes over X for two classes."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy.special import expit

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.blocks.rows import Sums
from fastcv.models.glm.kernels import logistic, tensor
from fastcv.models.glm.problem import EXP_COST, Problem, RowTerms


class Binary(Problem):
    @cached_property
    def sign(self) -> FloatArray:
        return 2.0 * self.codes - 1.0

    @property
    def gradient_cost(self) -> float:
        return 2 * self.size + EXP_COST

    @property
    def skew_cost(self) -> float:
        return tensor.row_cost(self.size)

    def newton_terms(self, lists: Segments | None, coefs: FloatArray, scales: FloatArray) -> Sums:
        cost = self.size**2 + 20 * self.size + 4 * EXP_COST
        arguments = [self.sign, self.weight], self.centre, coefs, scales
        return self.rows.sum_lists(logistic.newton_terms, lists, *arguments, cost=cost)

    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms:
        arguments = [self.sign, self.weight], self.centre, coef, whitener
        cost = self.size**2 + 20 * self.size
        return RowTerms(*self.rows.each_row(logistic.row_terms, *arguments, cost=cost))

    def fold_gradients(
        self,
        base: RowTerms,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coefs: FloatArray,
        band: tuple[float, float],
    ) -> Sums:
        return self.rows.sum(
            logistic.fold_gradients,
            [self.sign, self.weight, base.curvatures, base.reach, holders[0]],
            *(holders[1], chosen, self.centre, coefs, self.scales_of(chosen), *band),
            cost=(len(chosen) + 4) * self.gradient_cost,
        )

    def removals(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        Z = self.blanked(rows, Z)
        roots = (Z @ whitener) * np.sqrt(base.curvatures[rows, None])
        return Z * base.residuals[rows, None], roots[:, None]

    def skew_sums(self, base: RowTerms, whitener: FloatArray, most_reach: float) -> FloatArray:
        arguments = [base.logits, base.curvatures, base.reach], most_reach, self.centre, whitener
        return self.rows.sum(_skew_sums, *arguments, cost=self.skew_cost)[0]

    def row_gradients(self, rows: IntArray, logits: FloatArray, Z: FloatArray) -> FloatArray:
        sign = self.sign[rows]
        return Z * (-sign * expit(-sign * logits) * self.weight[rows])[:, None]

    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        reach = base.reach[rows]
        return base.residuals[rows] * reach / (1 - base.curvatures[rows] * reach**2)


def skews(logits: FloatArray, curvatures: FloatArray) -> FloatArray:
    """Weighted σ''."""
    return -curvatures * np.tanh(logits / 2)


def _skew_sums(
    X: FloatArray,
    logits: FloatArray,
    curvatures: FloatArray,
    reach: FloatArray,
    most_reach: float,
    centre: FloatArray,
    whitener: FloatArray,
) -> Sums:
    counted = (reach <= most_reach) & (curvatures > 0)
    return tensor.accumulate(X, np.where(counted, skews(logits, curvatures), 0.0), centre, whitener)
