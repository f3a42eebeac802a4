"""Solves folds by working sets: where each has its own kernel, or the matrix is too large.

A working set is the rows near the margin, whose kernel alone is formed. A subproblem is one pair of
classes, or the regression. A row's bound is C times its weight, and limits its dual variable.
"""

from __future__ import annotations

import math

import numpy as np

from fastcv.arrays import FloatArray, IntArray, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.svm.duals import DualSolution
from fastcv.models.svm.kernel_function import KernelFunctions, typical_rows
from fastcv.models.svm.spec import SupportVectors
from fastcv.models.svm.subproblems import Subproblem, by_increasing_C, decline_as_ill_conditioned
from fastcv.routes import Cost

# How near the margin a row must be to join the first working set. Leaving out one row moves the
# margin less than leaving out many, or changing C, does.
_NARROW_BAND = 0.1
_WIDE_BAND = 0.4
# Folds differ in their times, so each thread gets at least this many batches.
_BATCHES_PER_THREAD = 2
# Measured multiply-adds for each pair of a support vector and a row, beyond one for each column.
_PAIR_WORK = 60


def solve_on_fold_kernels(
    task: Task[SupportVectors], subproblems: list[Subproblem], weights: FoldWeights
) -> FloatArray:
    """Return the decision values, (candidates, held-out rows, subproblems), NaN where unfitted."""
    model = task.models[0]
    test_sets = task.folds.test_sets
    workers = task.rows.workers
    n_threads = workers.n_threads  # read here, as it is 1 inside a worker
    candidates = by_increasing_C(task)
    fold_band = _NARROW_BAND if test_sets.single_rows else _WIDE_BAND
    X = typical_rows(task)
    overall_kernel = KernelFunctions.of_all_rows(model, X, weights.overall)
    values = np.full((len(task.models), len(test_sets.rows), len(subproblems)), np.nan)

    def fit_all_rows(subproblem: Subproblem) -> list[DualSolution]:
        """Return the subproblem's fit on all rows for each C, each started from the one before."""
        path = []
        solution = DualSolution.cold_start(len(X))
        for _, C in candidates:
            bounds = C * weights.overall[None] * subproblem.membership
            solution = subproblem.problem.solve_by_working_sets(
                overall_kernel, bounds, solution, _WIDE_BAND, workers, n_threads
            )
            if np.isnan(solution.values).all():
                raise decline_as_ill_conditioned()
            task.budget.spend(_cost(np.count_nonzero(solution.relative_x), X))
            path.append(solution)
        return path

    paths = list(workers.map(fit_all_rows, subproblems))

    def solve_folds(chosen: IntArray) -> None:
        """Write the chosen folds' values, each started from the fit on all rows with its C."""
        fold_weights = weights.of(chosen)
        kernels = KernelFunctions.of_task(task, X, chosen, fold_weights)
        held_out = test_sets.select(chosen)
        positions = test_sets.positions(chosen)
        n_support_vectors = 0
        for number, subproblem in enumerate(subproblems):
            for (candidate, C), start in zip(candidates, paths[number], strict=True):
                bounds = C * fold_weights * subproblem.membership
                solution = subproblem.problem.solve_by_working_sets(
                    kernels, bounds, start, fold_band, workers, n_threads
                )
                decisions = solution.values_like_libsvm(bounds)[
                    held_out.list_numbers, held_out.rows
                ]
                values[candidate, positions, number] = decisions + subproblem.offset
                n_support_vectors += int(np.count_nonzero(solution.relative_x))
        task.budget.spend(_cost(n_support_vectors, X))
        task.progress.advance(len(chosen))

    pending = np.flatnonzero(weights.fittable)
    # Each fold of a batch may have its own copy of X.
    max_in_cache = batch_sizes.SHARED_CACHE_ENTRIES // X.size
    even_share = math.ceil(len(pending) / (_BATCHES_PER_THREAD * n_threads))
    list(workers.map(solve_folds, split_evenly(pending, min(max_in_cache, even_share))))
    return values


def _cost(n_support_vectors: int | np.integer, X: FloatArray) -> Cost:
    """Return the cost of solves with so many support vectors, each paired with all rows of X."""
    n_rows, n_columns = X.shape
    return Cost.of_work(float(n_support_vectors) * n_rows * (_PAIR_WORK + n_columns))
