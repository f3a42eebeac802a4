"""The cascade behind fitted steps, where fold f's row j is T_f a_j.

Its predictor is a_j·θ with θ = T_fᵀβ. So the passes, the base and the bounds are those of the
shared matrix A, and a fold's frame spans only the θ that its own map can give.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastcv.arrays import (
    EPS,
    BoolArray,
    FloatArray,
    IntArray,
    Segments,
    indices,
    row_norms,
    split_evenly,
)
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Sums
from fastcv.fold_stats.linear import Coefficients, whiteners
from fastcv.fold_stats.moments import FoldMoments
from fastcv.kernels import batched
from fastcv.models.contract import Status, Task
from fastcv.models.glm.base import Base, Point
from fastcv.models.glm.cascade import settle_folds
from fastcv.models.glm.collinear import pinning_by_root, root_of
from fastcv.models.glm.frames import Frames
from fastcv.models.glm.newton import minimise
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.own_rows import settle_on_own_rows, unsolved
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.solution import Solution, are_large
from fastcv.models.glm.wide import row_space
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.fold_map import Map

# The part of its diagonal that is added to A's Hessian, so that collinear columns can be whitened.
_JITTER = 1e-6
# Beyond this relative rounding error in a fold's Hessian, its frame is not used.
_MOST_NOISE = 1e-6


def _finish(
    task: Task, objective: GlmObjective, outcomes: Sequence[tuple[Strength, GlmOutcome]]
) -> None:
    maps = task.maps
    assert maps is not None
    width = min(maps.width, task.rows.n_rows) + 1
    left = objective.fittable & (outcomes[0][1].status != Status.SOLVED) & ~maps.in_doubt
    rows_of = partial(_own_rows, maps, objective)
    settle_on_own_rows(task, objective, outcomes, np.flatnonzero(left), rows_of, width)


def solve_path_by_cascade(
    task: Task, objective: GlmObjective, path: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    assert task.maps is not None
    for strength in path:
        outcome = _by_the_cascade(task, _Subspaces.of(task, task.maps, objective, strength))
        _finish(task, objective, [(strength, outcome)])
        yield outcome


def solve_path_by_newton(
    task: Task, objective: GlmObjective, path: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    outcomes = [(strength, _unsolved(task, objective, strength)) for strength in path]
    _finish(task, objective, outcomes)
    yield from (outcome for _, outcome in outcomes)


def _unsolved(task: Task, objective: GlmObjective, strength: Strength) -> GlmOutcome:
    """With room for the slopes, if they are wanted and unique and no row space hides them."""
    assert task.maps is not None
    outcome = unsolved(task, objective)
    width = len(task.maps.layout.outputs)
    if not (task.wants_coefficients and np.all(strength)):
        return outcome
    if width > task.folds.train_tally(np.zeros(task.rows.n_rows, np.int64), 1).min():
        return outcome
    slopes = np.full((len(task.folds), objective.n_predictors, width), np.nan)
    return replace(outcome, coefficients=Coefficients.of_slopes(slopes))


def _as_fitted(fitted: Map, objective: GlmObjective) -> Map:
    return fitted.unshifted() if objective.intercept_penalty == 0 else fitted


def _own_rows(
    maps: FoldMaps, objective: GlmObjective, batch: IntArray, lists: Segments
) -> FloatArray:
    Z = _as_fitted(maps.of(batch), objective).rows(lists)
    if Z.shape[1] <= lists.largest:
        return Z
    spans = np.zeros((len(Z), lists.largest))
    for first, size, rows in zip(lists.starts, lists.sizes, lists, strict=False):
        own = slice(first, first + size)
        spans[own, :size] = row_space(Z[own], objective.weight[rows], np.inf)
    return spans


@dataclass(frozen=True)
class _Subspaces:
    """Each fold's T and Λ, with the intercept and for all of β's vectors."""

    maps: FoldMaps
    objective: GlmObjective
    problem: GlmProblem
    """On A and a 1. Its penalty has the strengths, but no fold's objective has it on θ."""

    @classmethod
    def of(
        cls, task: Task, maps: FoldMaps, objective: GlmObjective, strength: Strength
    ) -> _Subspaces:
        problem = replace(objective, intercept_penalty=1.0).problem(task.rows, strength)
        return cls(maps, objective, replace(problem, centre=maps.layout.source.centre))

    @cached_property
    def _root(self) -> FloatArray:
        problem = self.problem
        return np.asarray(np.linalg.qr(root_of(problem.rows, problem.centre, problem.width), "r"))

    def terms(self, fitted: Map) -> tuple[FloatArray, FloatArray]:
        """(folds, β, θ) and (folds, β)."""
        penalty = self.problem.penalty
        intercept_penalty = self.objective.intercept_penalty
        T: Any = _as_fitted(fitted, self.objective).matrices
        penalties = np.full(T.shape[:2], penalty.strength)
        if intercept_penalty is not None:
            T = np.concatenate([T, np.tile(np.eye(T.shape[2])[-1], (len(T), 1, 1))], axis=1)
            penalties = np.pad(
                penalties, ((0, 0), (0, 1)), constant_values=intercept_penalty * penalty.strength
            )
        if penalty.strength == 0:
            penalties = np.array([pinning_by_root(self._root @ one.T) for one in T])
        elif penalty.ratios is not None:
            penalties *= penalty.ratios[fitted.folds, None]
        if penalty.n_vectors > 1:
            T = np.kron(np.eye(penalty.n_vectors), T)
            penalties = np.tile(penalties, penalty.n_vectors)
        return np.ascontiguousarray(T), penalties


@dataclass(frozen=True)
class _OnSubspace:
    """As much of a `GlmProblem` as Newton's method needs, in one fold's β."""

    problem: GlmProblem
    T: FloatArray

    @property
    def size(self) -> int:
        return len(self.T)

    def newton_terms(self, lists: Segments | None, coefs: FloatArray, factors: FloatArray) -> Sums:
        loss, gradient, hessian = self.problem.newton_terms(lists, coefs @ self.T, factors)
        return loss, gradient @ self.T.T, self.T @ hessian @ self.T.T


def _fit_base(subspaces: _Subspaces, rough: bool) -> Base | None:
    """The fit on all rows under a typical fold's map. Any point would do, but this one is near."""
    problem = subspaces.problem
    (T,), penalties = subspaces.terms(subspaces.maps.typical)
    factors = problem.unit_factors(1)
    close = 0.3 if rough else 1e-4
    within: Any = _OnSubspace(problem, T)
    start = np.zeros((1, len(T)))
    fit, settled = minimise(
        within, None, penalties, factors, start, lambda _, now: now.decrement <= close
    )
    if not settled[0]:
        return None
    coefs = fit.coefs @ T
    _, (gradient,), (hessian,) = problem.newton_terms(None, coefs, factors)
    # Any penalty that makes the Hessian definite serves to whiten. Bounds are tightest near Λ.
    variance = np.append(FoldMoments(problem.rows, problem.weight).overall.variance[0], 1.0)
    least = np.tile(1 / np.maximum(variance, 1.0), problem.penalty.n_vectors)
    penalty = problem.penalty.strength / np.maximum(row_norms(T.T) ** 2, least)
    penalty += _JITTER * np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0)
    hessian = hessian + np.diag(penalty)
    whitener = whiteners(hessian[None])[0]
    noise = 8 * EPS * float(hessian.diagonal() @ row_norms(whitener) ** 2)
    if not np.isfinite(noise):
        return None
    point = Point(coefs[0], gradient + penalty * coefs[0], hessian, whitener, noise, penalty)
    return Base(**vars(point), **vars(problem.row_terms(point.coef, whitener)), problem=problem)


def _by_the_cascade(task: Task, subspaces: _Subspaces) -> GlmOutcome:
    objective = subspaces.objective
    problem = subspaces.problem
    outcome = _unsolved(task, objective, problem.penalty.strength)
    if (base := _fit_base(subspaces, are_large(task.folds))) is None:
        return outcome

    def frames_of(batch: IntArray) -> Frames:
        fitted = subspaces.maps.of(batch)
        at_base = np.tile(base.coef, (len(batch), 1))
        tests = task.folds.tests.select(batch)
        factors = problem.unit_factors(len(batch))
        held_out = problem.newton_terms(tests, at_base, factors)
        return _MappedFrames(base, *subspaces.terms(fitted), held_out, fitted.doubtful)

    size = batch_sizes.SHARED_CACHE_ENTRIES // max(problem.size**2, subspaces.maps.entries // 4)
    solution = Solution(base, task, {}, (frames_of, max(1, size)))
    settle_folds(solution, objective.fittable & ~subspaces.maps.in_doubt)
    risk = solution.risk() if task.wants_risk else np.zeros(len(task.folds))
    if outcome.coefficients and solution.coefs is not None:
        for batch in split_evenly(indices(len(task.folds)), max(1, size)):
            fitted = subspaces.maps.of(batch)  # with no mixing, θ is β times its column's scale
            thetas = problem.by_predictor(solution.coefs[batch])
            slopes = np.take_along_axis(thetas, fitted.origin[:, None], 2) / fitted.scale[:, None]
            outcome.coefficients.slopes[batch, :, : slopes.shape[2]] = slopes
    return GlmOutcome(solution.predictors, solution.status, risk, outcome.coefficients)


class _MappedFrames(Frames):
    """P = T H Tᵀ + Λ, where H is the Hessian of the fold's loss in θ. With RᵀPR = I, β = Ry.

    A frame's origin is the fold's Newton point, so its first gradient is zero.
    """

    def __init__(
        self, base: Point, T: FloatArray, penalties: FloatArray, held_out: Sums, doubtful: BoolArray
    ) -> None:
        _, gradient, removed = held_out
        self.base = base
        self._T = T
        self._penalties = penalties
        self.penalties = self.assumed_penalties = self.first_gradient = np.zeros(gradient.shape)
        np.einsum("fkk->fk", removed)[:] += base.penalty
        P, lost = batched.mapped_hessians(T, base.hessian, removed, penalties)
        self._roots = R = whiteners(P)
        # In the frame, the base's Hessian is at most I plus what was removed from it.
        self.floor = 1 / (1 + np.einsum("fkm,fkm->f", lost @ R, R))
        noise = 8 * EPS * np.einsum("fkk,fk->f", P, row_norms(R) ** 2)
        self.floor[doubtful | ~(noise < _MOST_NOISE)] = np.nan
        slope = base.gradient - base.penalty * base.coef - gradient
        everyone = indices(len(T))
        pushed = base.hessian @ base.coef - removed @ base.coef
        self._origins = self._to_frame(everyone, pushed - slope)
        self.origins = (self._to_coefs(everyone, self._origins) - base.coef) @ base.root

    def _to_coefs(self, active: IntArray, points: FloatArray) -> FloatArray:
        """θ = TᵀRy."""
        own = self.of(self._roots, active) @ points[..., None]
        return (own.swapaxes(1, 2) @ self.of(self._T, active))[:, 0]

    def _to_frame(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        """The transpose of that map."""
        own = self.of(self._T, active) @ gradients[..., None]
        return (own.swapaxes(1, 2) @ self.of(self._roots, active))[:, 0]

    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        return self._to_coefs(active, points) @ self.base.root

    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        return self._to_frame(active, gradients @ self.base.root.T)

    def pull(self, active: IntArray, points: FloatArray) -> FloatArray:
        roots = self.of(self._roots, active)
        coefs = (roots @ (self._origins[active] + points)[..., None])[..., 0]
        return ((self._penalties[active] * coefs)[:, None] @ roots)[:, 0]
