"""Solves each fold by Newton's method on a working set of columns, from the fit on all rows.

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
from fastcv.models.lasso.costs import newton_fit_cost
from fastcv.models.lasso.kernels.newton import MAX_ACTIVE, SQUARED, fit_folds
from fastcv.models.lasso.objective import ElasticNetObjective
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.routes import Cost

# Folds take unequal times, so each thread gets at least this many batches to even them out.
_BATCHES_PER_THREAD = 2


def solve_from_rows(
    task: Task, objective: ElasticNetObjective, pending: IntArray, values: FloatArray
) -> Coefficients | None:
    """Write the `pending` folds' linear predictors into `values`, (candidates, held-out rows).

    They are NaN where a fold has not converged, or its predictors are not unique, and scikit-learn
    then refits it. Return the coefficients of all the task's folds if it wants them, with NaN for
    those not solved here.
    """
    folds = task.folds
    maps = task.maps
    workers = task.rows.workers
    if maps:
        centre = np.zeros(len(maps.layout.outputs))
        overall_matrix = _mapped_matrices(task, objective, maps.typical)
    else:
        centre, overall_matrix = _shared_matrix(task, objective)
    overall_fits, fold_cost = _fit_on_all_rows(task, objective, overall_matrix)

    coefficients = None
    if task.wants_coefficients:
        shape = (len(objective.penalties), len(folds), 1, len(centre) + 1)
        coefficients = Coefficients(centre, np.full(shape, np.nan))

    def solve_batch(batch: IntArray) -> None:
        task.budget.spend(fold_cost.repeated(len(batch)))
        fold_maps = maps.fit_folds(batch) if maps else None
        matrices = overall_matrix
        if fold_maps is not None:
            matrices = _mapped_matrices(task, objective, fold_maps)
        starts = overall_fits
        if matrices.shape[2] != overall_matrix.shape[2]:  # these folds have other columns
            starts = np.zeros((len(overall_fits), matrices.shape[2] + 1))
        predictors, last_fits = _run_newton(
            task,
            objective,
            matrices,
            weights=objective.weights.of(batch),
            penalties=objective.penalties,
            starts=starts,
            test_sets=folds.test_sets.select(batch),
        )
        values[:, folds.test_sets.positions(batch)] = predictors
        if coefficients is not None:
            _write_coefficients(
                objective, last_fits, fold_maps, coefficients.values[:, batch[0], 0]
            )
        task.progress.advance(len(batch))

    pending = pending[objective.weights.fittable[pending]]
    if task.wants_coefficients:
        batch_size = 1  # the kernel returns the coefficients of only its last fold
    else:
        # Behind maps, each fold of a batch holds a matrix of its own.
        fit_in_cache = batch_sizes.SHARED_CACHE_ENTRIES // overall_matrix.size
        even_share = math.ceil(len(pending) / (_BATCHES_PER_THREAD * workers.n_threads))
        batch_size = min(fit_in_cache, even_share)
    list(workers.map(solve_batch, split_evenly(pending, batch_size)))
    return coefficients


def _shared_matrix(task: Task, objective: ElasticNetObjective) -> tuple[FloatArray, FloatArray]:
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
    if n_columns <= n_rows or has_l1_penalty:
        return matrices
    if task.wants_coefficients:
        raise NeedsConvergedRefit(
            "with no L1 penalty, this engine gives no coefficients on wide data"
        )
    return np.array([row_space(matrix, objective.weights.overall, np.inf) for matrix in matrices])


def _fit_on_all_rows(
    task: Task, objective: ElasticNetObjective, matrix: FloatArray
) -> tuple[FloatArray, Cost]:
    """Fit every candidate on all rows of a (1, rows, columns) matrix, as starts for the folds.

    Return the coefficients, (candidates, columns + 1), and what all candidates will cost on one
    fold, given how many coefficients each has. The strongest penalty goes first, and each fit
    starts the next. Raises `Declined` if one fails.
    """
    _, n_rows, n_columns = matrix.shape
    no_rows = indices(0)
    no_test_sets = Segments.of([no_rows])
    fits = np.empty((len(objective.penalties), n_columns + 1))
    fit = np.zeros((1, n_columns + 1))
    total_cost = Cost()
    for candidate in np.argsort(-objective.penalties.sum(axis=1)):
        _, fit = _run_newton(
            task,
            objective,
            matrix,
            weights=objective.weights.overall[None],
            penalties=objective.penalties[candidate : candidate + 1],
            starts=fit,
            test_sets=no_test_sets,
        )
        # The kernel reports failure in the intercept: infinity if the working set grew beyond
        # `MAX_ACTIVE`, and NaN for any other cause.
        if fit[0, -1] == np.inf:
            raise Declined(f"the fit has over {MAX_ACTIVE:,} columns in play, too many to factor")
        if not np.isfinite(fit).all():
            raise Declined(
                "the fit is too ill-conditioned to vouch for; scale the columns, or penalise more"
            )
        fits[candidate] = fit
        n_active = int(np.count_nonzero(fit))
        cost = newton_fit_cost(n_rows, n_columns, n_active, classifies=objective.loss != SQUARED)
        task.budget.spend(cost)
        total_cost += cost
    return fits, total_cost


def _run_newton(
    task: Task,
    objective: ElasticNetObjective,
    matrices: FloatArray,
    *,
    weights: FloatArray,
    penalties: FloatArray,
    starts: FloatArray,
    test_sets: Segments,
) -> tuple[FloatArray, FloatArray]:
    """Run the kernel `fit_folds` on some folds and candidates, so that Ctrl-C can stop it.

    `matrices` is (folds or 1, rows, columns), `weights` is (folds, rows), `penalties` is
    (candidates, 2) and `starts` is (candidates, columns + 1). Return the predictors of the rows in
    `test_sets`, (candidates, those rows), and the last fold's coefficients, shaped like `starts`.
    """
    return interruptibly(
        task.rows.workers,
        fit_folds,
        matrices,
        objective.target,
        weights,
        penalties,
        starts,
        test_sets.rows,
        test_sets.starts,
        objective.loss,
        objective.intercept_scaling,
        objective.free_intercept,
        objective.by_mean,
        objective.rtol,
        entries=len(starts) * len(weights) * matrices[0].size,
    )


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
