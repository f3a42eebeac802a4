"""The objective that every fold minimises, and the passes over X that evaluate it.

    F_f(β) = Σ_j c_fj · loss(y_j, z_j·β) + ½ Σ_k Λ_fk β_k²

z_j is row j less a fixed centre, followed by a 1 for the intercept. c_fj is the row's weight, or
0 if fold f holds it out. An in-fold scaler only changes the diagonal penalty Λ_f.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows, Sums
from fastcv.engines.linear import design, responses
from fastcv.engines.scaling import FoldScales
from fastcv.folds.folds import Folds
from fastcv.kernels import logistic

# One exp and the arithmetic around it, in the multiply-adds of a GEMM that take as long.
EXP_COST = 30


@dataclass(frozen=True)
class Penalty:
    """Λ_f = strength × the fold's squared column scales, and 0 for the intercept."""

    strength: float
    n_columns: int
    intercept: bool
    scales: FoldScales | None

    @cached_property
    def overall(self) -> FloatArray:
        """Λ for the fit on all rows."""
        if self.scales is None:
            return self._from_scales(np.ones((1, self.n_columns)))[0]
        return self._from_scales(self.scales.overall[None])[0]

    def of_folds(self, folds: Folds, chosen: IntArray) -> FloatArray:
        if self.scales is None:
            return np.broadcast_to(self.overall, (len(chosen), len(self.overall)))
        return self._from_scales(self.scales.of(chosen))

    def _from_scales(self, squared_scales: FloatArray) -> FloatArray:
        penalties = np.zeros((len(squared_scales), self.n_columns + self.intercept))
        np.multiply(self.strength, squared_scales, out=penalties[:, : self.n_columns])
        return penalties


@dataclass(frozen=True)
class Problem:
    rows: Rows
    sign: FloatArray
    """+1 for the second class and −1 for the first."""
    weight: FloatArray
    centre: FloatArray
    penalty: Penalty

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.penalty.overall)

    @property
    def gradient_cost(self) -> float:
        """Work for one row and one fold in a pass of `fold_gradients`."""
        return 2 * self.size + EXP_COST

    def design(self, rows: IntArray) -> FloatArray:
        """z for a few rows."""
        return design(self.rows.take(rows), self.centre, self.size)

    def newton_terms(self, lists: Segments | None, coefs: FloatArray) -> Sums:
        """Loss, gradient and Hessian of each list of rows, or of all rows, without the penalty."""
        cost = self.size**2 + 20 * self.size + 4 * EXP_COST
        per_row = [self.sign, self.weight]
        return self.rows.sum_lists(
            logistic.newton_terms, lists, per_row, self.centre, coefs, cost=cost
        )

    def logits(self, lists: Segments, coefs: FloatArray) -> FloatArray:
        """The logit of each listed row under its own list's coefficients."""
        return responses(self.rows, lists, self.centre, coefs[:, None])[:, 0]
