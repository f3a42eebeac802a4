"""The objective that every fold minimises.

    F_f(β) = Σ_j c_fj · loss(z_j·β, y_j) + ½ Σ_k Λ_fk β_k²

z_j is row j less a fixed centre, followed by a 1 for the intercept, and z_j·β is its *predictor*.
c_fj is the row's weight, or 0 if fold f holds it out. An in-fold scaler only changes the diagonal
penalty Λ_f. A row may also have K predictors that sum to zero: β is then K − 1 vectors, end to end.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows, Sums
from fastcv.fold_stats.linear import design, responses
from fastcv.fold_stats.scales import FoldScales
from fastcv.models.glm.kernels import tensor

# One exp and the arithmetic around it, in the multiply-adds of a product that take as long.
_EXP_COST = 40


@dataclass(frozen=True)
class DiagonalPenalty:
    """Λ_f = strength × the fold's ratio × its squared column scales."""

    strength: float
    n_columns: int
    intercept_penalty: float | None
    """Takes the place of a squared scale for the intercept; None if there is no intercept."""
    n_predictors: int
    scales: FoldScales | None
    ratios: FloatArray | None
    """(folds,), or None where every fold has the same strength."""
    pins: FloatArray | float = 0.0
    """Added to each vector's Λ: see `collinear.py`."""

    @property
    def n_vectors(self) -> int:
        return max(1, self.n_predictors - 1)

    @cached_property
    def overall(self) -> FloatArray:
        """Λ for the fit on all rows."""
        scales = np.ones(self.n_columns) if self.scales is None else self.scales.overall
        return self.from_scales(scales[None])[0]

    def of_folds(self, chosen: IntArray) -> FloatArray:
        shared = np.broadcast_to(self.overall, (len(chosen), len(self.overall)))
        penalties = shared if self.scales is None else self.from_scales(self.scales.of(chosen))
        return penalties if self.ratios is None else penalties * self.ratios[chosen, None]

    def without_folds(self) -> DiagonalPenalty:
        """What is small enough to send with a pass."""
        return replace(self, scales=None, ratios=None)

    def from_scales(self, squared_scales: FloatArray) -> FloatArray:
        width = self.n_columns + (self.intercept_penalty is not None)
        penalties = np.empty((len(squared_scales), self.n_vectors, width))
        penalties[:, :, : self.n_columns] = self.strength * squared_scales[:, None]
        penalties[:, :, self.n_columns :] = self.strength * (self.intercept_penalty or 0.0)
        return (penalties + self.pins).reshape(len(penalties), -1)


@dataclass(frozen=True)
class RowTerms:
    """Each row at one β. The residuals and curvatures are multiplied by the row's weight."""

    predictors: FloatArray
    residuals: FloatArray
    curvatures: FloatArray
    """With K predictors, (K, rows) of numbers that the row's Hessian grows with."""
    reach: FloatArray
    """At least how far a unit whitened step can move a predictor, or two predictors apart."""


@dataclass(frozen=True)
class GlmProblem(ABC):
    """The passes over X. A loss is a subclass."""

    kernels: ClassVar[Any]
    """The loss's module, with `newton_terms` and `fold_gradients`."""
    steepness: ClassVar[float]
    """M, such that the loss's third and fourth derivatives are within M and M² times the second."""

    rows: Rows
    target: Array
    weight: FloatArray
    centre: FloatArray
    penalty: DiagonalPenalty
    factors: FloatArray | None = None
    """(folds, strata): each fold's own factor on the weights of the rows of target 0, 1, ..."""
    loss_parameter: float = 0.0
    """A parameter of the loss, such as Tweedie's power."""

    @property
    def last_arguments(self) -> tuple[float, ...]:
        """Of the loss's kernels."""
        return ()

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.penalty.overall)

    @property
    def width(self) -> int:
        """The length of z."""
        return self.size // self.penalty.n_vectors

    def design(self, rows: IntArray) -> FloatArray:
        """z for a few rows."""
        return design(self.rows.take(rows), self.centre, self.width)

    def blanked(self, rows: IntArray | slice, values: FloatArray) -> FloatArray:
        """Values (rows, anything) with zeros for the rows of no weight, which may overflow."""
        counted = self.weight[rows] > 0
        return values if counted.all() else np.where(counted[:, None], values, 0.0)

    def unit_factors(self, count: int) -> FloatArray:
        return np.ones((count, self.penalty.n_vectors + 1))

    def factors_of(self, chosen: IntArray) -> FloatArray:
        return self.unit_factors(len(chosen)) if self.factors is None else self.factors[chosen]

    @property
    def strata(self) -> IntArray:
        """For each row, which of a fold's factors it takes."""
        return self.target if self.penalty.n_predictors > 1 else (self.target > 0).astype(np.int64)

    @property
    def gradient_cost(self) -> float:
        """Work for one row and one fold in a pass of `fold_gradients`."""
        return self.penalty.n_predictors * (2 * self.width + _EXP_COST)

    @property
    def skew_cost(self) -> float:
        """Work for one row in a pass of `skew_sums`."""
        return self.penalty.n_predictors * tensor.row_cost(self.size)

    def by_predictor(self, coefs: FloatArray) -> FloatArray:
        """From (count, size) to (count, predictors, width)."""
        return coefs[:, None]

    def by_vector(self, values: FloatArray) -> FloatArray:
        """The transpose of that map, to (count, vectors · anything)."""
        return values

    def predictors(self, lists: Segments, coefs: FloatArray) -> FloatArray:
        """Of each listed row under its own list's coefficients."""
        values = responses(self.rows, lists, self.centre, self.by_predictor(coefs))
        return values[:, 0] if values.shape[1] == 1 else values

    def newton_terms(self, lists: Segments | None, coefs: FloatArray, factors: FloatArray) -> Sums:
        """Loss, gradient and Hessian of each list of rows, or of all rows, without the penalty."""
        cost = self.size**2 + 20 * self.size + 4 * _EXP_COST * self.penalty.n_predictors
        arguments = [self.target, self.weight], self.centre, coefs, factors
        return self.rows.sum_lists(
            self.kernels.newton_terms, lists, *arguments, *self.last_arguments, cost=cost
        )

    def gradient_pass(self, n_folds: int) -> Any:
        """The kernel of `fold_gradients` for a batch of this size."""
        return self.kernels.fold_gradients

    def fold_gradients(
        self,
        base: RowTerms,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coefs: FloatArray,
        band: tuple[float, float],
    ) -> Sums:
        """Each fold's loss gradient, and its whitened curvature that is outside `band` × base."""
        coefs = self.by_predictor(coefs).reshape(-1, self.width)
        gradients, drift = self.rows.sum(
            self.gradient_pass(len(chosen)),
            [self.target, self.weight, base.curvatures, base.reach, holders[0]],
            *(holders[1], chosen, self.centre, coefs, self.factors_of(chosen), *band),
            *self.last_arguments,
            cost=(len(chosen) + 4) * self.gradient_cost,
        )
        return self.by_vector(gradients.reshape(len(chosen), -1)), drift

    @abstractmethod
    def derivatives(self, predictors: FloatArray) -> Sums:
        """Unweighted slopes and curvatures at (folds, predictors, rows): see `conjugate.py`."""

    @abstractmethod
    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms: ...

    @abstractmethod
    def skew_sums(self, base: RowTerms, whitener: FloatArray, most_reach: float) -> FloatArray:
        """The whitened third derivative of the rows within this reach, by `tensor.accumulate`."""

    @abstractmethod
    def row_gradients(self, rows: IntArray, predictors: FloatArray, Z: FloatArray) -> FloatArray:
        """The gradient of each of these rows' loss, where it has these predictors."""

    @abstractmethod
    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        """About how far leaving out each of these rows moves the optimum, whitened."""

    @abstractmethod
    def removals(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each row's gradient, and V (rows, rank, size) such that VᵀV is its whitened Hessian."""
