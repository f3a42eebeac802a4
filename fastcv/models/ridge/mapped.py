"""Solves folds behind fitted pipeline steps, each from the Gram matrix of its own mapped rows.

A fold's *map* is the linear transform, with a shift, that its steps amount to. P is the Gram matrix
plus the penalty. Its whitener is a W with WWᵀ = P⁻¹, so the fold's slopes are WWᵀXᵀy.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fastcv.arrays import EPS, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import Workers
from fastcv.fold_stats.linear import Coefficients, responses
from fastcv.fold_stats.sparsity import is_worth_skipping_zeros
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import map_batches, retry_unsolved_folds, solve_from_maps
from fastcv.models.links import IDENTITY
from fastcv.models.ridge.mapped_leave_one_out import ClosedForm, closed_form_batches
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.routes import MIN_PIVOTED_COLUMNS
from fastcv.models.ridge.spec import Ridge
from fastcv.models.ridge.whitening import WhitenedEquations, whiten_least_squares, whiten_penalised
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.scatter import Scatter

# The estimate of a prediction's rounding error may be this fraction of std(y): a tenth of the
# tolerance. It adds up the sizes of terms whose errors mostly cancel.
_MAX_ERROR = 1e-10
# A fold with under this part of the total weight has lost 4 digits in the subtraction.
_MIN_WEIGHT_SHARE = 1e-4


def solve(task: Task[Ridge], problem: RidgeProblem) -> Iterator[Batch]:
    """Return the batches of all folds, with y's centre added back. The alphas must increase."""
    maps = task.maps
    assert maps is not None
    solver = _MappedSolver(task, problem)
    batches = closed_form_batches(task)
    if not batches:
        return solve_from_maps(task, solver.solve)
    closed_form = ClosedForm(task, problem)

    def solve_batch(folds: IntArray) -> Batch:
        """Solve the folds in closed form, and those that it leaves from their own Gram matrices."""
        fold_maps = maps.fit_folds(folds)
        batch = closed_form.solve(fold_maps)
        is_left = (batch.status != Status.SOLVED).any(axis=0) & ~fold_maps.doubtful
        for left in map_batches(task, folds[is_left]):
            retry = retry_unsolved_folds(task, solver.solve(maps.fit_folds(left)))
            positions = np.searchsorted(folds, left)
            batch.values[:, positions] = retry.values
            batch.status[:, positions] = retry.status
        return batch

    return task.rows.workers.map_nested(solve_batch, batches)


class _MappedSolver:
    """Solves a batch of folds at a time, for each of the task's alphas."""

    def __init__(self, task: Task[Ridge], problem: RidgeProblem) -> None:
        self._problem = problem
        self._alphas = np.array([model.alpha for model in task.models])
        self._target_std = problem.target_std()
        self._target_norm = np.sqrt(np.square(problem.targets) @ problem.weight)

    def solve(self, fold_maps: Map) -> Batch:
        """Return the held-out predictions of the folds that these maps belong to, for each alpha.

        A fold whose rounding error may be too large, or that keeps next to no weight, is marked
        `RESCUE`: it is tried again alone, and failing that refitted by scikit-learn.
        """
        problem = self._problem
        intercept = problem.model.intercept
        # An intercept absorbs the maps' shifts, which would only add rounding error.
        working_maps = fold_maps.unshifted() if intercept else fold_maps
        sums = working_maps.scatter(problem.folds, problem.weight, problem.targets)
        if not intercept:
            sums = sums.about_zero()
        test_sets = problem.folds.test_sets.select(fold_maps.fold_numbers)
        workers = problem.rows.workers
        mapped = working_maps.rows(test_sets)
        held_out = Rows(mapped - test_sets.spread(sums.mean), workers)
        rows_by_fold = Segments(indices(held_out.n_rows), test_sets.starts)
        no_centre = np.zeros(held_out.n_columns)

        values = []
        slopes_by_alpha = []
        is_accurate = []
        for alpha in self._alphas:
            if alpha > 0:
                equations = whiten_penalised(sums, alpha)
            else:
                equations = whiten_least_squares(problem, sums, working_maps.kept)
            if alpha == self._alphas[0]:  # a larger one only lessens the leverage
                squares = _whitened_squares(mapped, sums.mean, rows_by_fold, equations.W, workers)
                leverage = test_sets.reduce(squares, np.maximum) + 1 / sums.weight
            slopes = equations.Xty @ equations.W.swapaxes(1, 2)
            centred_values = responses(held_out, rows_by_fold, no_centre, slopes)
            values.append(centred_values + test_sets.spread(sums.target_mean) + problem.offset)
            error = self._rounding_error(equations, slopes, leverage)
            is_accurate.append((error < _MAX_ERROR * self._target_std).all(axis=1))
            if problem.wants_coefficients:
                slopes_by_alpha.append(slopes)

        keeps_weight = sums.weight > _MIN_WEIGHT_SHARE * problem.weight.sum()
        coefficients = None
        if problem.wants_coefficients:
            coefficients = self._coefficients(np.array(slopes_by_alpha), sums, fold_maps)
        return Batch(
            candidates=indices(len(self._alphas)),
            folds=fold_maps.fold_numbers,
            values=np.array(values),
            link=IDENTITY,
            status=np.where(np.array(is_accurate) & keeps_weight, Status.SOLVED, Status.RESCUE),
            risk=leverage,
            coefficients=coefficients,
        )

    def _rounding_error(
        self, equations: WhitenedEquations, slopes: FloatArray, leverage: FloatArray
    ) -> FloatArray:
        """Estimate the rounding error of each fold's predictions, (folds, targets).

        With δP and δXᵀy the errors of the sums, the prediction of z moves by zᵀP⁻¹(δP β + δXᵀy).
        `leverage`, (folds,), is the largest zᵀP⁻¹z of a held-out row.
        """
        norms = equations.uncancelled_norms
        magnification = np.sqrt(leverage) * (1 + row_norms(norms * row_norms(equations.W)))
        rounded_terms = row_norms(slopes * norms[:, None]) + self._target_norm
        return np.asarray(EPS * magnification[:, None] * rounded_terms)

    def _coefficients(self, slopes: FloatArray, sums: Scatter, fold_maps: Map) -> Coefficients:
        """Return the models of each fold's mapped rows, from (alphas, folds, targets, columns).

        `sums` are of the rows without the maps' shifts.
        """
        centre = np.zeros(slopes.shape[-1])
        if not self._problem.model.intercept:
            return Coefficients.of(centre, slopes)
        at_mean_row = np.einsum("aftk,fk->aft", slopes, sums.mean + fold_maps.shift)
        intercepts = sums.target_mean + self._problem.offset - at_mean_row
        return Coefficients(centre, np.concatenate([slopes, intercepts[..., None]], axis=-1))


def _whitened_squares(
    rows: FloatArray, means: FloatArray, lists: Segments, W: FloatArray, workers: Workers
) -> FloatArray:
    """Return |Wᵀ(z − mean)|² for each of the rows z, with the W and the mean of its own list."""
    if rows.shape[1] < MIN_PIVOTED_COLUMNS:
        centred = Rows(rows - lists.spread(means), workers)
        whitened = responses(centred, lists, np.zeros(rows.shape[1]), W.swapaxes(1, 2))
        return row_norms(whitened) ** 2
    squares = []
    for fold_rows, mean, whitener in zip(np.split(rows, lists.starts[1:-1]), means, W, strict=True):
        if is_worth_skipping_zeros(fold_rows):
            whitened = sparse.csr_array(fold_rows) @ whitener
        else:
            whitened = fold_rows @ whitener
        whitened -= mean @ whitener
        squares.append(row_norms(whitened) ** 2)
    return np.concatenate(squares)
