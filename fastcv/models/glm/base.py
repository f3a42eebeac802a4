"""The fit on all rows, from which every fold starts.

With the optimum's Hessian H = LLᵀ, a row is whitened as u = L⁻¹z and a change of coefficients
as δ = LᵀΔβ, so that the logit moves by u·δ. A row's *reach* is |u|.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks.rows import Sums
from fastcv.errors import Declined, warn
from fastcv.fold_stats.linear import whiteners
from fastcv.models.glm.newton import Iterates, minimise
from fastcv.models.glm.problem import Problem, RowTerms

# What is left of the gradient enters every bound, so this sets the speed and not the accuracy.
_DECREMENT = 1e-7
# Large folds move further than this from the base in any case.
_ROUGH_DECREMENT = 0.3
# Large data is first fitted on a sample of this many rows per coefficient, and at least 1 in 16.
_SAMPLE_PER_COEFFICIENT = 150
# A base serves the next penalty while it keeps this much curvature, and the optimum's logits are
# within this of its own. Beyond that, the extra descent costs more than a new base.
_CARRIED_CURVATURE = 0.5
_CARRIED_LOGITS = 0.5

NO_OPTIMUM = (
    "with no penalty there is no unique finite optimum, as the classes are separable or the "
    "columns collinear"
)


@dataclass(frozen=True)
class Point:
    """What is known of the base that does not grow with the rows."""

    coef: FloatArray
    gradient: FloatArray
    """What is left of it at `coef`."""
    hessian: FloatArray
    whitener: FloatArray
    """W = L⁻ᵀ: as row vectors, u = zW and Δβ = δWᵀ."""
    noise: float
    """Relative error of the whitened Hessian."""
    penalty: FloatArray

    @cached_property
    def decrement(self) -> float:
        return float(row_norms(self.gradient @ self.whitener))

    @cached_property
    def root(self) -> Array:
        """L, so that δ = Δβ L."""
        return np.linalg.cholesky(self.hessian)

    @cached_property
    def variances(self) -> FloatArray:
        """diag(H⁻¹). A diagonal change D of H has a whitened norm of at most Σ |D| variances."""
        return row_norms(self.whitener) ** 2


@dataclass(frozen=True)
class Base(Point, RowTerms):
    """The reach of two classes is exact, unless the base was carried along a path."""

    problem: Problem
    held_out_terms: dict[bytes, Sums] = field(default_factory=dict)
    """Gradients and Hessians of the held-out rows of a batch of folds, kept for a path."""

    @cached_property
    def training_reach(self) -> FloatArray:
        """The reach, but 0 for a row of no weight, which no fold's objective has."""
        weight = self.problem.weight
        return self.reach if weight.all() else np.where(weight > 0, self.reach, 0.0)

    @cached_property
    def widest_reach(self) -> float:
        """Over the rows that have weight."""
        return float(self.training_reach.max())

    @cached_property
    def penalty_changes(self) -> Sums:
        """For each row, bounds on the whitened size of ΔΛ β̂ and of ΔΛ when it is left out."""
        scales, rows = self.problem.penalty.scales, self.problem.rows
        if scales is None:
            return (np.broadcast_to(0.0, rows.n_rows),) * 2
        strengths, coef, variances = (
            v[: rows.n_columns] for v in (self.penalty, self.coef, self.variances)
        )
        return scales.shifts(strengths * np.abs(coef) * np.sqrt(variances), strengths * variances)

    def without_rows(self) -> Point:
        return Point(*(getattr(self, part.name) for part in fields(Point)))


def fit_all_rows(problem: Problem, neighbour: Base | None, rough: bool) -> Base:
    """`neighbour` is the base for the previous penalty on a path. `rough` suits large folds."""
    decrement = _ROUGH_DECREMENT if rough and problem.penalty.strength > 0 else _DECREMENT
    start = _rough_start(problem) if neighbour is None else _next_on_path(problem, neighbour)
    fit, settled = _minimise(problem, start, 1.0, decrement)
    if start.any() and not settled[0]:  # it can leave rows far on the wrong side
        fit, settled = _minimise(problem, 0 * start, 1.0, decrement)
    if settled[0]:
        base = _describe(problem, fit)
        # A small gradient proves nothing on separable data. This product proves an optimum.
        if problem.penalty.strength > 0 or base.widest_reach * base.decrement < 0.1:
            return base
    if problem.penalty.strength > 0:
        raise Declined("the problem is too ill-conditioned to vouch for; try a smaller C")
    warn(
        f"Logistic regression: {NO_OPTIMUM}. Each fold is refitted with the estimator as given, "
        "so the result depends on where its solver stops. A finite C cures this."
    )
    raise Declined(NO_OPTIMUM)


def _minimise(
    problem: Problem, start: FloatArray, share: float, decrement: float
) -> tuple[Iterates, BoolArray]:
    def is_settled(_: IntArray, now: Iterates) -> BoolArray:
        return now.decrement <= decrement

    penalties = share * problem.penalty.overall[None]
    return minimise(problem, None, penalties, problem.unscaled(1), start, is_settled)


def _rough_start(problem: Problem) -> FloatArray:
    """The fit on a sample, which saves about half of the passes over large data."""
    zero = np.zeros((1, problem.size))
    n_rows = problem.rows.n_rows
    stride = min(n_rows // (_SAMPLE_PER_COEFFICIENT * problem.size), 17)
    if stride < 4:
        return zero
    codes, weight = problem.codes[::stride], problem.weight[::stride]
    sample = replace(problem, rows=problem.rows.every(stride), codes=codes, weight=weight)
    fit, settled = _minimise(sample, zero, 1 / stride, 0.5)
    return fit.coefs if settled[0] else zero


def carried_over(problem: Problem, neighbour: Base) -> Base | None:
    """The neighbour's point as the base for another penalty, if it is close. It costs no pass."""
    change = problem.penalty.overall - neighbour.penalty
    kept = 1 - float(np.abs(change) @ neighbour.variances)
    if problem.penalty.strength == 0 or kept < _CARRIED_CURVATURE:
        return None
    hessian, gradient = (
        neighbour.hessian + np.diag(change),
        neighbour.gradient + change * neighbour.coef,
    )
    whitener = whiteners(hessian[None])[0]
    reach = neighbour.reach * np.linalg.norm(neighbour.root.T @ whitener, 2)
    changed = {"gradient": gradient, "hessian": hessian, "whitener": whitener, "reach": reach}
    changed["penalty"] = problem.penalty.overall
    base = replace(neighbour, problem=problem, noise=neighbour.noise / kept, **changed)
    return base if base.decrement * base.widest_reach < _CARRIED_LOGITS else None


def _next_on_path(problem: Problem, neighbour: Base) -> FloatArray:
    """One Newton step from the neighbour, whose derivatives need only the change of penalty."""
    change = problem.penalty.overall - neighbour.penalty
    whitener = whiteners((neighbour.hessian + np.diag(change))[None])[0]
    step = (neighbour.gradient + change * neighbour.coef) @ whitener @ whitener.T
    return (neighbour.coef - np.nan_to_num(step, nan=0.0, posinf=0.0, neginf=0.0))[None]


def _describe(problem: Problem, fit: Iterates) -> Base:
    coef, whitener = fit.coefs[0], fit.whitener[0]
    point = Point(
        coef, fit.gradient[0], fit.hessian[0], whitener, fit.noise[0], problem.penalty.overall
    )
    return Base(**vars(point), **vars(problem.row_terms(coef, whitener)), problem=problem)
