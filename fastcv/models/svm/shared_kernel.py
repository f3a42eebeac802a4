"""Solves folds that all have the same kernel function, on one matrix of all rows.

A subproblem is one pair of classes, or the regression. x is its dual variables, and a row's bound
on |x| is C times its weight: 0 if it is held out.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import Declined
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.svm.costs import MATRIX_COPIES, max_rows
from fastcv.models.svm.duals import DualSolution
from fastcv.models.svm.kernel_function import TaskKernels
from fastcv.models.svm.spec import SupportVectors
from fastcv.models.svm.subproblems import Subproblem, by_increasing_C, decline_as_ill_conditioned
from fastcv.routes import Cost

# As parts of a precomputed kernel's largest diagonal entry: how far rounding may take it from its
# transpose, and its least eigenvalue below zero.
_ASYMMETRY = 1e-12
_NEGATIVE_EIGENVALUE = 1e-9
# Measured multiply-adds for each pair of a support vector and a row: in the fit on all rows, and in
# a fold that starts from there.
_ALL_ROWS_WORK = 150
_FOLD_WORK = 15


def solve_on_shared_kernel(
    task: Task[SupportVectors], subproblems: list[Subproblem], weights: FoldWeights
) -> FloatArray:
    """Return the decision values, (candidates, held-out rows, subproblems)."""
    model = task.models[0]
    workers = task.rows.workers
    if model.kernel == "precomputed":
        kernel = task.rows.take(slice(None))
        _check_precomputed(kernel, task.weight)
    elif len(task.folds) == 1:
        kernel = TaskKernels.of(task).of_folds(indices(1), weights.of(indices(1))).matrix(workers)
    else:
        kernel = TaskKernels.of(task).of_all_rows(weights.overall).matrix(workers)
    values = np.empty((len(task.models), len(task.folds.test_sets.rows), len(subproblems)))

    def solve_subproblem(number: int) -> None:
        _SubproblemOnMatrix(task, subproblems[number], kernel, weights).solve_path(
            values[..., number]
        )

    list(workers.map_nested(solve_subproblem, range(len(subproblems))))
    return values


def _check_precomputed(kernel: FloatArray, weight: FloatArray | None) -> None:
    """Raise `Declined` unless the kernel is positive semi-definite and every row has weight."""
    if kernel.shape[0] != kernel.shape[1] or len(kernel) > max_rows(MATRIX_COPIES):
        raise Declined("the precomputed kernel is not square, or its copies won't fit in memory")
    size = np.abs(kernel.diagonal()).max()
    has_weightless_row = weight is not None and not weight.all()
    if np.abs(kernel - kernel.T).max() > _ASYMMETRY * size or has_weightless_row:
        raise Declined("a precomputed kernel is fast if it is symmetric and every row has weight")
    try:
        np.linalg.cholesky(kernel + _NEGATIVE_EIGENVALUE * size * np.eye(len(kernel)))
    except np.linalg.LinAlgError as error:
        raise Declined(
            "the precomputed kernel is not positive semi-definite, as a rounded one may not be"
        ) from error


class _SubproblemOnMatrix:
    """Solves one subproblem on its own rows' part of the kernel matrix, for each C in turn."""

    def __init__(
        self, task: Task, subproblem: Subproblem, kernel: FloatArray, weights: FoldWeights
    ) -> None:
        self._task = task
        self._weights = weights
        self._offset = subproblem.offset
        self._rows = np.flatnonzero(subproblem.membership)
        self._problem = subproblem.problem.of_rows(self._rows)
        self._full_kernel = kernel
        self._has_all_rows = len(self._rows) == len(kernel)
        self._K = kernel if self._has_all_rows else kernel[np.ix_(self._rows, self._rows)]
        # The latest fit on all rows, and its x and Kx. Every solve starts from them.
        self._start = DualSolution.cold_start(len(self._rows))
        self._cached_x_and_Kx = np.zeros((2, len(self._rows)))

    def solve_path(self, values: FloatArray) -> None:
        """Write every fold's decision values into `values`, (candidates, held-out rows)."""
        folds = self._task.folds
        workers = self._task.rows.workers
        is_lone_fold = len(folds) == 1  # it needs no other fit to start from
        first_weight = self._weights.of(indices(1))[0] if is_lone_fold else self._weights.overall
        for candidate, C in by_increasing_C(self._task):
            bounds = C * first_weight[self._rows]
            self._fit_all_rows(bounds)
            if is_lone_fold:
                values[candidate] = self._decision_values(self._start, bounds)[folds.test_sets.rows]
                continue
            needs_solve = np.ones(len(folds), dtype=bool)
            if self._weights.only_drop_rows and not self._start.has_range.any():
                # A fold that holds out no support vector has the optimum of all rows.
                values[candidate] = self._decision_values(self._start, bounds)[folds.test_sets.rows]
                needs_solve = self._holds_out_a_support_vector()
            pending = np.flatnonzero(needs_solve)
            # Each fold of a batch has a weight and a value for every row.
            max_in_cache = batch_sizes.CORE_CACHE_ENTRIES // folds.n_rows
            folds_per_thread = math.ceil(len(pending) / workers.n_threads)
            batches = split_evenly(pending, min(max_in_cache, folds_per_thread))
            list(workers.map(partial(self._solve_folds, C, values[candidate]), batches))

    def _fit_all_rows(self, bounds: FloatArray) -> None:
        """Solve on all the subproblem's rows, and start later solves from there."""
        self._start = self._solve(bounds, pair_work=_ALL_ROWS_WORK)
        if np.isnan(self._start.values[0]):
            raise decline_as_ill_conditioned()
        duals = self._start.relative_x * bounds
        self._cached_x_and_Kx = np.array([duals, self._K @ duals])

    def _solve_folds(self, C: float, values: FloatArray, chosen: IntArray) -> None:
        """Write the chosen folds' decision values into `values`, (held-out rows of all folds,)."""
        bounds = C * self._weights.of(chosen).take(self._rows, axis=1)
        solution = self._solve(bounds, pair_work=_FOLD_WORK)
        on_all_rows = self._decision_values(solution, bounds)
        test_sets = self._task.folds.test_sets
        held_out = test_sets.select(chosen)
        values[test_sets.positions(chosen)] = on_all_rows[held_out.list_numbers, held_out.rows]

    def _solve(self, bounds: FloatArray, pair_work: float) -> DualSolution:
        """Solve from the latest fit on all rows, and charge the work to the task's budget.

        `pair_work` is the multiply-adds for each pair of a support vector and a row.
        """
        solution = self._problem.solve(
            self._K, bounds, self._start.relative_x, self._cached_x_and_Kx, self._task.rows.workers
        )
        n_pairs = np.count_nonzero(solution.relative_x) * len(self._rows)
        self._task.budget.spend(Cost.of_work(pair_work * n_pairs))
        return solution

    def _holds_out_a_support_vector(self) -> BoolArray:
        """Return which folds hold out a support vector of the fit on all rows, (folds,)."""
        test_sets = self._task.folds.test_sets
        is_support = np.zeros(len(self._full_kernel), dtype=bool)
        is_support[self._rows] = self._start.relative_x != 0
        return test_sets.reduce(is_support[test_sets.rows], np.logical_or)

    def _decision_values(self, solution: DualSolution, bounds: FloatArray) -> FloatArray:
        """Return the decision values of every row of the task, (..., rows), whatever its class.

        The solution has them only for the subproblem's own two classes, but every pair votes on
        every row. They are NaN for a fit that must be left to libsvm.
        """
        member_values = solution.values_like_libsvm(bounds)
        if self._has_all_rows:
            return member_values + self._offset
        kernel_sums = (solution.relative_x * bounds) @ self._full_kernel[self._rows]
        kernel_sums *= ~solution.is_flat.reshape(*bounds.shape[:-1], 1)  # 0 for a constant fit
        # The subproblem's first row has both its value and its sum, and so gives the intercept.
        intercept = member_values[..., :1] - kernel_sums[..., self._rows[:1]]
        return kernel_sums + intercept
