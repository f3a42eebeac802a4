"""The objective that every fold minimises.

    F_f(β) = Σ_j c_fj · loss(y_j, z_j·β) + ½ Σ_k Λ_fk β_k²

z_j is row j less a fixed centre, followed by a 1 for the intercept. c_fj is the row's weight, or
0 if fold f holds it out. An in-fold scaler only changes the diagonal penalty Λ_f. With K classes,
β is K − 1 such vectors, end to end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.linear import design, responses
from fastcv.fold_stats.scales import FoldScales

# One exp and the arithmetic around it, in the multiply-adds of a product that take as long.
EXP_COST = 40


@dataclass(frozen=True)
class Penalty:
    """Λ_f = strength × the fold's squared column scales."""

    strength: float
    n_columns: int
    on_intercept: float | None
    """Takes the place of a squared scale for the intercept; None if there is no intercept."""
    n_outputs: int
    scales: FoldScales | None

    @cached_property
    def overall(self) -> FloatArray:
        """Λ for the fit on all rows."""
        if self.scales is None:
            return self.from_scales(np.ones((1, self.n_columns)))[0]
        return self.from_scales(self.scales.overall[None])[0]

    def of_folds(self, chosen: IntArray) -> FloatArray:
        if self.scales is None:
            return np.broadcast_to(self.overall, (len(chosen), len(self.overall)))
        return self.from_scales(self.scales.of(chosen))

    def from_scales(self, squared_scales: FloatArray) -> FloatArray:
        width = self.n_columns + (self.on_intercept is not None)
        penalties = np.empty((len(squared_scales), self.n_outputs, width))
        penalties[:, :, : self.n_columns] = self.strength * squared_scales[:, None]
        penalties[:, :, self.n_columns :] = self.strength * (self.on_intercept or 0.0)
        return penalties.reshape(len(penalties), -1)


@dataclass(frozen=True)
class RowTerms:
    """Each row at one β. All but the logits and the reach are multiplied by the row's weight."""

    logits: FloatArray
    residuals: FloatArray
    curvatures: FloatArray
    """σ'. With more classes, the probabilities, as (classes, rows)."""
    reach: FloatArray
    """At least how far a unit whitened step can move a logit, or two logits apart."""


@dataclass(frozen=True)
class Problem(ABC):
    rows: Rows
    codes: IntArray
    weight: FloatArray
    centre: FloatArray
    penalty: Penalty
    class_scales: FloatArray | None = None
    """(folds, classes): each fold's own factor on the weights of each class."""

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.penalty.overall)

    @property
    def width(self) -> int:
        """The length of z."""
        return self.size // self.penalty.n_outputs

    def design(self, rows: IntArray) -> FloatArray:
        """z for a few rows."""
        return design(self.rows.take(rows), self.centre, self.width)

    def blanked(self, rows: IntArray | slice, values: FloatArray) -> FloatArray:
        """Values (rows, anything) with zeros for the rows of no weight, which may overflow."""
        counted = self.weight[rows] > 0
        return values if counted.all() else np.where(counted[:, None], values, 0.0)

    def unscaled(self, count: int) -> FloatArray:
        return np.ones((count, self.penalty.n_outputs + 1))

    def scales_of(self, chosen: IntArray) -> FloatArray:
        return (
            self.unscaled(len(chosen)) if self.class_scales is None else self.class_scales[chosen]
        )

    @property
    @abstractmethod
    def gradient_cost(self) -> float:
        """Work for one row and one fold in a pass of `fold_gradients`."""

    @property
    @abstractmethod
    def skew_cost(self) -> float:
        """Work for one row in a pass of `skew_sums`."""

    @abstractmethod
    def newton_terms(self, lists: Segments | None, coefs: FloatArray, scales: FloatArray) -> Sums:
        """Loss, gradient and Hessian of each list of rows, or of all rows, without the penalty."""

    @abstractmethod
    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms: ...

    @abstractmethod
    def fold_gradients(
        self,
        base: RowTerms,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coefs: FloatArray,
        band: tuple[float, float],
    ) -> Sums:
        """Each fold's loss gradient, and its whitened curvature that is outside `band` × base."""

    @abstractmethod
    def skew_sums(self, base: RowTerms, whitener: FloatArray, most_reach: float) -> FloatArray:
        """The whitened third derivative of the rows within this reach, by `tensor.accumulate`."""

    @abstractmethod
    def row_gradients(self, rows: IntArray, logits: FloatArray, Z: FloatArray) -> FloatArray:
        """The gradient of each of these rows' loss, where it has these logits."""

    @abstractmethod
    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        """About how far leaving out each of these rows moves the optimum, whitened."""

    @abstractmethod
    def removals(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each row's gradient, and V (rows, rank, size) such that VᵀV is its whitened Hessian."""

    def by_output(self, coefs: FloatArray) -> FloatArray:
        """(count, logits of a row, width): the coefficients of each logit."""
        return coefs[:, None]

    def logits(self, lists: Segments, coefs: FloatArray) -> FloatArray:
        """The logits of each listed row under its own list's coefficients."""
        values = responses(self.rows, lists, self.centre, self.by_output(coefs))
        return values[:, 0] if values.shape[1] == 1 else values
