"""Solves each fold by Newton's method on a working set of columns, from the fold before it.

A *working set* is the columns that have a coefficient or may soon get one. A fold's *map* is the
linear transform, with a shift, that its fitted pipeline steps amount to. A *free* intercept has no
penalty.
"""

from __future__ import annotations

import math

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.interrupts import interruptibly
from fastcv.errors import Declined, NeedsConvergedRefit
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.contract import Task
from fastcv.models.glm.wide import row_space
from fastcv.models.lasso.costs import newton_fold_cost
from fastcv.models.lasso.kernels.newton import (
    FAILED,
    MAX_ACTIVE,
    SQUARED,
    TOO_MANY_COLUMNS,
    fit_folds,
)
from fastcv.models.lasso.objective import ElasticNetObjective
from fastcv.preprocessing.maps.fold_map import Map

ILL_CONDITIONED = "the fit is too ill-conditioned to vouch for; scale the columns, or penalise more"
# Folds in one call of the kernel: enough to share its first Hessian, and few enough for progress.
_MAX_BATCH_FOLDS = 64


def solve_from_rows(
    task: Task, objective: ElasticNetObjective, pending: IntArray, values: FloatArray
) -> Coefficients | None:
    """Write the `pending` folds' linear predictors into `values`, (candidates, held-out rows).

    They are NaN where a fold has not converged, or its predictors are not unique, and scikit-learn
    then refits it. Return the coefficients of all the task's folds if it wants them, with NaN for
    those not solved here. Raises `Declined` if a fit is too large, or a candidate never converges.
    """
    folds = task.folds
    maps = task.maps
    workers = task.rows.workers
    entries_per_fold = folds.n_rows + task.rows.n_columns
    if maps:
        centre = np.zeros(len(maps.layout.outputs))
        entries_per_fold = folds.n_rows * maps.width
    else:
        centre, matrix = shared_matrix(task, objective)
    batch_size = min(_MAX_BATCH_FOLDS, batch_sizes.SHARED_CACHE_ENTRIES // entries_per_fold)
    coefficients = None
    if task.wants_coefficients:
        shape = (len(objective.penalties), len(folds), 1, len(centre) + 1)
        coefficients = Coefficients(centre, np.full(shape, np.nan))
        batch_size = 1  # the kernel returns the coefficients of only its last fold
    path = objective.path
    has_failed = np.zeros((len(path), len(folds)), dtype=bool)

    def solve_in_turn(share: IntArray) -> None:
        """Solve one thread's share of the folds, each starting from the one before."""
        start = np.zeros(0)
        for batch in split_evenly(share, batch_size):
            fold_maps = maps.fit_folds(batch) if maps else None
            matrices = _mapped_matrices(task, objective, fold_maps) if fold_maps else matrix
            predictors, outcomes, last_fits = _run_newton(
                task,
                objective,
                matrices,
                weights=objective.weights.of(batch),
                scales=objective.scales_of(batch, matrices.shape[2]),
                test_sets=folds.test_sets.select(batch),
                start=start,
            )
            start = last_fits[0]
            values[np.ix_(path, folds.test_sets.positions(batch))] = predictors
            has_failed[:, batch] = outcomes == FAILED
            if coefficients is not None:
                fits = last_fits[np.argsort(path)]
                _write_coefficients(objective, fits, fold_maps, coefficients.values[:, batch[0], 0])
            task.progress.advance(len(batch))

    pending = pending[objective.weights.fittable[pending]]
    shares = split_evenly(pending, math.ceil(len(pending) / workers.n_threads))
    list(workers.map(solve_in_turn, shares))
    if has_failed.all(axis=1).any():
        raise Declined(ILL_CONDITIONED)
    return coefficients


def fit_all_rows(task: Task, objective: ElasticNetObjective, matrix: FloatArray) -> FloatArray:
    """Return a fit to all rows of the `shared_matrix`, with the scales of the first fold.

    It is (candidates, columns + 1) in the order of `objective.path`, and zero where it has failed.
    """
    _, _, fits = _run_newton(
        task,
        objective,
        matrix,
        weights=objective.weights.overall[None],
        scales=objective.scales_of(indices(1), matrix.shape[2]),
        test_sets=Segments.of([indices(0)]),
        start=np.zeros(0),
    )
    return fits


def shared_matrix(task: Task, objective: ElasticNetObjective) -> tuple[FloatArray, FloatArray]:
    """Return the centre that is taken from X, and the matrix of all folds, (1, rows, columns).

    X is centred only if a free intercept absorbs that.
    """
    matrix = task.rows.take(slice(None))[None]
    centre = np.zeros(task.rows.n_columns)
    if objective.free_intercept:
        centre = robust_centre(task.rows, task.weight)
        matrix = matrix - centre
    return centre, _narrowed(task, objective, matrix)


def _mapped_matrices(task: Task, objective: ElasticNetObjective, fold_maps: Map) -> FloatArray:
    """Return all rows under each fold's map, (folds, rows, columns).

    The maps' shifts are left out if a free intercept would absorb them.
    """
    if objective.free_intercept:
        fold_maps = fold_maps.unshifted()
    return _narrowed(task, objective, fold_maps.all_rows())


def _narrowed(task: Task, objective: ElasticNetObjective, matrices: FloatArray) -> FloatArray:
    """Return (folds, rows, columns) as it is, or as square matrices that predict the same.

    The square ones are for wide data with no L1 penalty, whose optimum lies in the span of the
    rows.
    """
    _, n_rows, n_columns = matrices.shape
    has_l1_penalty = objective.penalties[:, 0].any()
    if n_columns <= n_rows or has_l1_penalty or objective.scales:
        return matrices
    if task.wants_coefficients:
        raise NeedsConvergedRefit(
            "with no L1 penalty, this engine gives no coefficients on wide data"
        )
    return np.array([row_space(matrix, objective.weights.overall, np.inf) for matrix in matrices])


def _run_newton(
    task: Task,
    objective: ElasticNetObjective,
    matrices: FloatArray,
    *,
    weights: FloatArray,
    scales: FloatArray,
    test_sets: Segments,
    start: FloatArray,
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Return the results of the kernel `fit_folds` on a batch of folds, and count its work.

    `matrices` is (folds or 1, rows, columns). The candidates are in the order of `objective.path`.
    """
    _, n_rows, n_columns = matrices.shape
    if len(start) != n_columns + 1:  # there is no fold before these, or it has other columns
        start = np.zeros(n_columns + 1)
    predictors, outcomes, last_fits = interruptibly(
        task.rows.workers,
        fit_folds,
        matrices,
        objective.target,
        weights,
        scales,
        objective.penalties[objective.path],
        start,
        test_sets.rows,
        test_sets.starts,
        objective.loss,
        objective.intercept_scaling,
        objective.free_intercept,
        objective.by_mean,
        objective.rtol,
        entries=len(objective.penalties) * len(weights) * n_rows * n_columns,
    )
    if (outcomes == TOO_MANY_COLUMNS).any():
        raise Declined(f"the fit has over {MAX_ACTIVE:,} columns in play, too many to factor")
    if not objective.penalties[:, 0].any():  # all columns are active, as the estimate assumed
        return predictors, outcomes, last_fits
    n_active = int(np.count_nonzero(last_fits, axis=1).max())
    cost = newton_fold_cost(
        n_rows,
        n_columns,
        n_active,
        n_candidates=len(last_fits),
        classifies=objective.loss != SQUARED,
        n_sharing=len(weights) if task.folds.complementary and not task.maps else 1,
    )
    task.budget.spend(cost.repeated(len(weights)))
    return predictors, outcomes, last_fits


def _write_coefficients(
    objective: ElasticNetObjective, fits: FloatArray, fold_map: Map | None, out: FloatArray
) -> None:
    """Write one fold's slopes and intercept into `out`, (candidates, most columns + 1).

    `fits` is from the kernel, (candidates, the fold's columns + 1), and ends with the coefficient
    of the constant column.
    """
    slopes = fits[:, :-1]
    out[:, : slopes.shape[1]] = slopes
    out[:, -1] = objective.intercept_scaling * fits[:, -1]
    if fold_map is not None and objective.free_intercept:
        out[:, -1] -= slopes @ fold_map.shift[0]  # the fit was to rows that lack this shift
