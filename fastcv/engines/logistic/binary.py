"""The passes over X for two classes."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.blocks.rows import Sums
from fastcv.engines.linear import responses
from fastcv.engines.logistic.problem import EXP_COST, Problem, RowTerms
from fastcv.kernels import logistic


class Binary(Problem):
    @cached_property
    def sign(self) -> FloatArray:
        return 2.0 * self.codes - 1.0

    @property
    def gradient_cost(self) -> float:
        """Work for one row and one fold in a pass of `fold_gradients`."""
        return 2 * self.size + EXP_COST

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
        kept: float,
    ) -> Sums:
        return self.rows.sum(
            logistic.fold_gradients,
            [self.sign, self.weight, base.curvatures, base.reach, holders[0]],
            *(holders[1], chosen, self.centre, coefs, self.scales_of(chosen), kept, 1e300),
            cost=(len(chosen) + 4) * self.gradient_cost,
        )

    def removals(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        return removals(Z, base.residuals[rows], base.curvatures[rows], whitener)

    def logits(self, lists: Segments, coefs: FloatArray) -> FloatArray:
        return responses(self.rows, lists, self.centre, coefs[:, None])[:, 0]


def removals(
    Z: FloatArray, residuals: FloatArray, curvatures: FloatArray, whitener: FloatArray
) -> tuple[FloatArray, FloatArray]:
    return Z * residuals[:, None], ((Z @ whitener) * np.sqrt(curvatures[:, None]))[:, None]
