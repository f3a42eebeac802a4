"""The fit on all rows, from which every fold starts.

With the optimum's Hessian H = LLᵀ, a row is whitened as u = L⁻¹z and a change of coefficients
as δ = LᵀΔβ, so that the predictor moves by u·δ. A row's *reach* is |u|.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, row_norms
from fastcv.blocks.rows import Sums
from fastcv.errors import Declined
from fastcv.fold_stats.linear import whiteners
from fastcv.models.glm.newton import Iterates, minimise
from fastcv.models.glm.problem import GlmProblem, RowTerms

# What is left of the gradient enters every bound, so this sets the speed and not the accuracy.
_DECREMENT = 1e-7
# A start that is this near is taken as it is, which saves a pass.
_NEAR_DECREMENT = 1e-6
# Large folds move further than this from the base in any case.
_ROUGH_DECREMENT = 0.3
# Large data is first fitted on a sample of this many rows per coefficient, and at least 1 in 16.
_SAMPLE_PER_COEFFICIENT = 150
# A base serves the next penalty while it keeps this much curvature, and no row's curvature at the
# optimum is off by more than e to this power. Beyond that, descent costs more than a new base.
_CARRIED_CURVATURE = 0.5
_CARRIED_DECAY = 0.5


class NoBase(Declined):
    """The fit on all rows has no optimum that can be proved."""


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

    def under(self, penalty: FloatArray) -> Point:
        """The same coefficients under another penalty, which costs no pass."""
        change = penalty - self.penalty
        gradient = self.gradient + change * self.coef
        hessian = self.hessian + np.diag(change)
        return Point(self.coef, gradient, hessian, whiteners(hessian[None])[0], self.noise, penalty)


@dataclass(frozen=True)
class Base(Point, RowTerms):
    """The reach of a single predictor is exact, unless the base was carried along a path."""

    problem: GlmProblem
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

    @property
    def decay_rate(self) -> float:
        """R: a whitened step of length t changes no row's curvature by more than e^(Rt) times."""
        return self.problem.steepness * self.widest_reach

    @cached_property
    def scaler_changes(self) -> Sums:
        """For each row, bounds on the whitened ΔΛ β̂ and ΔΛ that a scaler without it makes."""
        scales = self.problem.penalty.scales
        rows = self.problem.rows
        if scales is None:
            return (np.broadcast_to(0.0, rows.n_rows),) * 2
        strengths, coef, variances = (
            v[: rows.n_columns] for v in (self.penalty, self.coef, self.variances)
        )
        return scales.shifts(strengths * np.abs(coef) * np.sqrt(variances), strengths * variances)

    def without_rows(self) -> Point:
        return Point(*(getattr(self, part.name) for part in fields(Point)))


def fit_all_rows(
    problem: GlmProblem, neighbour: Base | None, rough: bool, near: FloatArray | None = None
) -> Base:
    """`neighbour` is the base for the previous penalty on a path. `rough` suits large folds.

    `near` has coefficients that are known to lie close to the optimum.
    """
    decrement = _ROUGH_DECREMENT if rough and problem.penalty.strength > 0 else _DECREMENT
    if near is not None:
        start = near[None]
        decrement = max(decrement, _NEAR_DECREMENT)
    elif neighbour is not None:
        start = _next_on_path(problem, neighbour)
    else:
        start = _rough_start(problem)
    fit, settled = _minimise(problem, start, 1.0, decrement)
    if settled[0]:
        base = _describe(problem, fit)
        # A small gradient does not prove that there is a finite optimum. This product does.
        if problem.penalty.strength > 0 or base.decay_rate * base.decrement < 0.1:
            return base
    raise NoBase("the fit on all rows is too ill-conditioned to vouch for, or has no optimum")


def _minimise(
    problem: GlmProblem, start: FloatArray, share: float, decrement: float
) -> tuple[Iterates, BoolArray]:
    def is_settled(_: IntArray, now: Iterates) -> BoolArray:
        return now.decrement <= decrement

    penalties = share * problem.penalty.overall[None]
    return minimise(problem, None, penalties, problem.unit_factors(1), start, is_settled)


def _rough_start(problem: GlmProblem) -> FloatArray:
    """The fit on a sample, which saves about half of the passes over large data."""
    zero = np.zeros((1, problem.size))
    n_rows = problem.rows.n_rows
    stride = min(n_rows // (_SAMPLE_PER_COEFFICIENT * problem.size), 17)
    if stride < 4:
        return zero
    target = problem.target[::stride]
    weight = problem.weight[::stride]
    sample = replace(problem, rows=problem.rows.every(stride), target=target, weight=weight)
    fit, settled = _minimise(sample, zero, 1 / stride, 0.5)
    return fit.coefs if settled[0] else zero


def carried_over(problem: GlmProblem, neighbour: Base) -> Base | None:
    """The neighbour's point as the base for another penalty, if it is close. It costs no pass."""
    kept = 1 - float(np.abs(problem.penalty.overall - neighbour.penalty) @ neighbour.variances)
    if problem.penalty.strength == 0 or kept < _CARRIED_CURVATURE:
        return None
    point = replace(neighbour.under(problem.penalty.overall), noise=neighbour.noise / kept)
    reach = neighbour.reach * np.linalg.norm(neighbour.root.T @ point.whitener, 2)
    base = replace(neighbour, **vars(point), reach=reach, problem=problem)
    return base if base.decrement * base.decay_rate < _CARRIED_DECAY else None


def _next_on_path(problem: GlmProblem, neighbour: Base) -> FloatArray:
    """One Newton step from the neighbour."""
    point = neighbour.under(problem.penalty.overall)
    step = point.gradient @ point.whitener @ point.whitener.T
    return (point.coef - np.nan_to_num(step, nan=0.0, posinf=0.0, neginf=0.0))[None]


def step_without(problem: GlmProblem, point: Point, absent: IntArray) -> FloatArray:
    """One Newton step from the optimum on all rows, towards that on all but a few."""
    lists = Segments.of([absent])
    _, gradient, _ = problem.newton_terms(lists, point.coef[None], problem.unit_factors(1))
    return point.coef + (gradient[0] - point.gradient) @ point.whitener @ point.whitener.T


def _describe(problem: GlmProblem, fit: Iterates) -> Base:
    coef = fit.coefs[0]
    whitener = fit.whitener[0]
    penalty = problem.penalty.overall
    point = Point(coef, fit.gradient[0], fit.hessian[0], whitener, fit.noise[0], penalty)
    return Base(**vars(point), **vars(problem.row_terms(coef, whitener)), problem=problem)
