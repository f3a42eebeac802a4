"""Solves folds behind fitted pipeline steps, by the cascade or by Newton's method.

In each fold those steps amount to a linear *map* T of the source matrix A, which all folds share. A
fold's coefficients β on its own columns are θ = Tᵀβ on A's. The *cascade* starts every fold from
one fit on all rows of A, the *base*, and tries ever dearer methods until one proves it close to its
optimum. A fold whose map is *doubtful* (it could change with rounding) is left to scikit-learn.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.fold_stats.linear import Coefficients, whiteners
from fastcv.fold_stats.moments import FoldMoments
from fastcv.models.contract import Status, Task
from fastcv.models.glm.base import ROUGH_DECREMENT, BaseFit, BasePoint
from fastcv.models.glm.cascade import settle_folds
from fastcv.models.glm.frames import Frames
from fastcv.models.glm.mapped_frames import MappedFrames, MappedProblem
from fastcv.models.glm.newton import fit_all_rows, hessian_rounding
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.own_rows import FoldMatrices, solve_on_own_matrices
from fastcv.models.glm.solution import CascadeSolution, MappedBatches, has_large_folds
from fastcv.models.glm.wide import row_space
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.fold_map import Map

# The part of its diagonal that is added to A's Hessian, so that collinear columns can be whitened.
_JITTER = 1e-6
# The base is not any fold's optimum, so a closer fit than this would not shorten their steps.
_DECREMENT = 1e-4


def solve_path_by_cascade(
    task: Task, objective: GlmObjective, strengths: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    """Yield all folds for each strength. Newton's method takes those that the cascade leaves."""
    for strength in strengths:
        outcome = _run_cascade(task, MappedProblem.of(task, objective, strength))
        _finish_by_newton(task, objective, [strength], [outcome])
        yield outcome


def solve_path_by_newton(
    task: Task, objective: GlmObjective, strengths: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    """Yield all folds for each strength, by Newton's method on each fold's own mapped rows."""
    outcomes = []
    for strength in strengths:
        coefficients = _room_for_coefficients(task, objective, strength)
        outcomes.append(GlmOutcome.unsolved(task.folds, objective.n_predictors, coefficients))
    _finish_by_newton(task, objective, strengths, outcomes)
    yield from outcomes


def _room_for_coefficients(
    task: Task, objective: GlmObjective, strength: Strength
) -> Coefficients | None:
    """Return coefficients of NaN to fill in, if they are wanted and can be given.

    They can't be where no penalty makes them unique, or where a fold has more columns than rows.
    """
    assert task.maps is not None
    if not (task.wants_coefficients and np.all(strength)):
        return None
    n_columns = len(task.maps.layout.outputs)
    one_class = np.zeros(task.rows.n_rows, dtype=np.int64)
    fewest_training_rows = task.folds.train_tally(one_class, 1).min()
    if n_columns > fewest_training_rows:
        return None
    values = np.full((1, len(task.folds), objective.n_predictors, n_columns + 1), np.nan)
    return Coefficients(np.zeros(n_columns), values)


def _finish_by_newton(
    task: Task,
    objective: GlmObjective,
    strengths: Sequence[Strength],
    outcomes: Sequence[GlmOutcome],
) -> None:
    """Solve, in place in all the outcomes, the folds that are unsolved in the first.

    Each gets Newton's method on its own mapped rows. Unfittable and doubtful folds are skipped.
    """
    maps = task.maps
    assert maps is not None
    width = min(maps.width, task.rows.n_rows) + 1
    is_pending = objective.fittable & (outcomes[0].status != Status.SOLVED) & ~maps.doubtful_in_task
    solve_on_own_matrices(
        task,
        objective,
        strengths=strengths,
        outcomes=outcomes,
        pending=np.flatnonzero(is_pending),
        matrices_of=partial(_fold_matrices, maps, objective),
        width=width,
    )


def _fold_matrices(
    maps: FoldMaps, objective: GlmObjective, batch: IntArray, lists: Segments
) -> FoldMatrices:
    """Return each fold's listed rows under its own map, stacked.

    With more columns than rows, they are given in a basis of their own span, which predicts the
    same. A map's shift is left out if an unpenalised intercept absorbs it.
    """
    fitted = maps.fit_folds(batch)
    if objective.has_free_intercept:
        matrices = FoldMatrices(fitted.unshifted().rows(lists), omitted_shifts=fitted.shift)
    else:
        matrices = FoldMatrices(fitted.rows(lists))
    Z = matrices.stacked
    if Z.shape[1] <= lists.largest:
        return matrices
    spans = np.zeros((len(Z), lists.largest))
    for start, rows in zip(lists.starts[:-1], lists, strict=True):
        in_stack = slice(start, start + len(rows))
        span = row_space(Z[in_stack], objective.weight[rows], looseness=np.inf)
        spans[in_stack, : len(rows)] = span
    return FoldMatrices(spans)


def _run_cascade(task: Task, mapped: MappedProblem) -> GlmOutcome:
    """Return the folds that the cascade proves on the shared matrix, with the others unsolved."""
    maps = mapped.maps
    objective = mapped.objective
    problem = mapped.problem
    coefficients = _room_for_coefficients(task, objective, problem.penalty.strength)
    base = _fit_typical_base(task, mapped)
    if base is None:
        return GlmOutcome.unsolved(task.folds, objective.n_predictors, coefficients)

    def frames_of(batch: IntArray) -> Frames:
        fitted = maps.fit_folds(batch)
        T, penalties = mapped.maps_and_penalties(fitted)
        held_out = problem.newton_terms_at(task.folds.test_sets.select(batch), base.coef)
        return MappedFrames(
            base, T=T, penalties=penalties, held_out=held_out, is_doubtful=fitted.doubtful
        )

    # A fold holds a few square matrices. Its map is counted on the same scale.
    entries_per_fold = max(problem.n_coefs**2, maps.entries_per_fold // 4)
    max_folds = max(1, batch_sizes.SHARED_CACHE_ENTRIES // entries_per_fold)
    solution = CascadeSolution(
        base, task, warm_starts={}, mapped=MappedBatches(frames_of, max_folds)
    )
    settle_folds(solution, objective.fittable & ~maps.doubtful_in_task)
    if coefficients is not None and solution.coefs is not None:
        for batch in split_evenly(indices(len(task.folds)), max_folds):
            thetas = problem.by_predictor(solution.coefs[batch])
            slopes, intercepts = _own_coefficients(maps.fit_folds(batch), thetas)
            coefficients.values[0, batch, :, : slopes.shape[2]] = slopes
            coefficients.values[0, batch, :, -1] = intercepts
    return solution.as_outcome(coefficients)


def _own_coefficients(fitted: Map, thetas: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each fold's slopes on its own columns, and its intercepts, from θ.

    `thetas` is (folds, predictors, A's columns + 1). Where each of a map's outputs is one scaled
    column of A, an entry of θ is a slope times its column's scale. The last is the predictor at A's
    centre, where the fold's columns equal their shifts.
    """
    if fitted.mixed is not None:
        return _coefficients_of_mixed_columns(fitted, thetas)
    slopes = np.take_along_axis(thetas, fitted.origin[:, None], axis=2) / fitted.scale[:, None]
    slopes = np.where(fitted.kept[:, None], slopes, 0.0)
    return slopes, thetas[..., -1] - np.einsum("fkc,fc->fk", slopes, fitted.shift)


def _coefficients_of_mixed_columns(
    fitted: Map, thetas: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return what `_own_coefficients` does, by solving θ = βT for the β of least norm.

    That is the one which the penalty picks. A's columns are first brought to one size.
    """
    T = fitted.matrices
    sizes = np.linalg.norm(T[..., :-1], axis=1, keepdims=True)
    sizes[sizes == 0] = 1.0
    slopes = (thetas[..., :-1] / sizes) @ np.linalg.pinv(T[..., :-1] / sizes)
    return slopes, thetas[..., -1] - np.einsum("fkc,fc->fk", slopes, T[..., -1])


def _fit_typical_base(task: Task, mapped: MappedProblem) -> BaseFit | None:
    """Return the fit on all rows under a typical fold's map, as a base in θ, or None if it fails.

    Any point would do as the base, but this one is near to every fold's optimum.
    """
    problem = mapped.problem
    (T,), (penalty_on_beta,) = mapped.maps_and_penalties(mapped.maps.typical)
    fit = fit_all_rows(
        problem,
        penalty=penalty_on_beta,
        start=np.zeros(len(T)),
        max_decrement=ROUGH_DECREMENT if has_large_folds(task.folds) else _DECREMENT,
        budget=task.budget,
        subspace=T,
    )
    if fit is None:
        return None
    theta = (fit.coefs @ T)[0]
    terms = problem.newton_terms_at(None, theta)
    penalty = _penalty_for_whitening(mapped, T, loss_diagonal=terms.hessian[0].diagonal())
    hessian = terms.hessian[0] + np.diag(penalty)
    whitener = whiteners(hessian[None])[0]
    rounding_error = float(hessian_rounding(hessian[None], whitener[None])[0])
    if not np.isfinite(rounding_error):
        return None
    point = BasePoint(
        coef=theta,
        gradient=terms.gradient[0] + penalty * theta,
        hessian=hessian,
        whitener=whitener,
        rounding_error=rounding_error,
        penalty=penalty,
    )
    return BaseFit.at(problem, point)


def _penalty_for_whitening(
    mapped: MappedProblem, T: FloatArray, loss_diagonal: FloatArray
) -> FloatArray:
    """Return a diagonal penalty on θ that makes the loss's Hessian positive definite.

    The folds' penalties are on β, so the base needs a stand-in. Any would define the metric,
    but the bounds are tightest near the folds' own. That is the strength divided by the squared
    scale that the typical map T gives each column. A column that T shrinks further, or drops, is
    treated as if it were standardised.
    """
    problem = mapped.problem
    variance = np.append(FoldMoments(problem.rows, problem.weight).overall.variance[0], 1.0)
    min_squared_scale = np.tile(1 / np.maximum(variance, 1.0), problem.penalty.n_vectors)
    penalty = problem.penalty.strength / np.maximum(row_norms(T.T) ** 2, min_squared_scale)
    return penalty + _JITTER * np.where(loss_diagonal > 0, loss_diagonal, 1.0)
