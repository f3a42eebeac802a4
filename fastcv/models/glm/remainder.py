"""What a loss provides so that descent can take its passes in single precision.

The *base* is the fit on all rows. A fold's gradient is its Taylor series there to first order,
which needs no pass over X, plus a *remainder*. Only the remainder is summed in single precision.
*Whitened* lengths are in the metric of the base's Hessian.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments
from fastcv.folds.folds import Folds

if TYPE_CHECKING:
    from fastcv.models.glm.base import BaseFit
    from fastcv.models.glm.problem import LossTerms


class Remainders(NamedTuple):
    """The remainders of some folds' training gradients."""

    gradients: FloatArray
    """(folds, coefficients)."""
    errors: FloatArray
    """(folds,): a bound on their whitened rounding error. It is only an estimate where
    `log_changes` is infinite."""
    log_changes: FloatArray
    """(folds,): τ, such that each training row's Hessian is within e^±τ times the base's."""


class Rounding(NamedTuple):
    """Bounds on the whitened errors of each fold's held-out terms. Zeros stand for exact terms."""

    gradients: FloatArray | float = 0.0
    """(folds,)."""
    hessians: FloatArray | float = 0.0
    """(folds,): of the largest eigenvalue."""
    per_step: FloatArray | float = 0.0
    """(folds, coefficients): the Hessian times a step Δβ is off by at most this · |Δβ|."""

    def stretched(self, stretch: float) -> Rounding:
        """Return the bounds under a whitener that makes any gradient up to so many times longer."""
        return Rounding(
            gradients=self.gradients * stretch,
            hessians=self.hessians * stretch**2,
            per_step=self.per_step * stretch,
        )


class RoundedTerms(NamedTuple):
    """The terms of each fold's held-out rows at the base, with bounds on their errors."""

    terms: LossTerms
    rounding: Rounding = Rounding()


class Cubes(NamedTuple):
    """What some directions v in β do to all rows' predictors. Each array is (directions,)."""

    sums: FloatArray
    """Σ third derivative × (z·v)³, at the base."""
    errors: FloatArray
    """A bound on the rounding of those."""
    max_moves: FloatArray
    """A bound on |z·v| for any row that has weight."""


class SingleRows(ABC):
    """The rows in single precision. They serve their base, and any that is carried over from it."""

    gives_labels: bool
    """Whether `sure_labels` can be called."""

    @abstractmethod
    def remainders(
        self,
        base: BaseFit,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coef_steps: FloatArray,
    ) -> Remainders:
        """Return each chosen fold's remainder, once its β has moved by `coef_steps` from the base.

        That takes one pass. `holders` is as for `GlmProblem.fold_gradients`.
        """

    @abstractmethod
    def cubes(self, base: BaseFit, directions: FloatArray, lengths: FloatArray) -> Cubes:
        """Measure directions of at most these whitened lengths, for a loss that `skips_zeros`."""

    @abstractmethod
    def sure_labels(
        self,
        base: BaseFit,
        test_sets: Segments,
        chosen: IntArray,
        coefs: FloatArray,
        distance: FloatArray,
        out: FloatArray,
    ) -> BoolArray:
        """Return for which chosen folds all points within `distance` of `coefs` give equal labels.

        `out` has a line for each entry of `test_sets`, which are those of all folds. Those folds'
        lines get predictors with the right labels, and the other chosen folds' are spoilt.
        """

    @abstractmethod
    def held_out_terms(self, base: BaseFit, folds: Folds, chosen: IntArray) -> RoundedTerms | None:
        """Return the terms of each chosen fold's held-out rows, or None if they need doubles."""
