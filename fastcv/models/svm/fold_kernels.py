"""Solves folds by working sets: where each has its own kernel, or the matrix is too large.

A working set is the rows near the margin, whose kernel alone is formed. A subproblem is one pair of
classes, or the regression. A row's bound is C times its weight, and limits its dual variable.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.svm.duals import DualSolution
from fastcv.models.svm.kernel_function import KernelFunctions, TaskKernels
from fastcv.models.svm.spec import SupportVectors
from fastcv.models.svm.subproblems import Subproblem, by_increasing_C, decline_as_ill_conditioned
from fastcv.routes import Cost

# How near the margin a row must be to join the first working set. Leaving out one row moves the
# margin less than leaving out many, or changing C, does.
_NARROW_BAND = 0.1
_WIDE_BAND = 0.4
# Measured multiply-adds for each pair of a support vector and a row, beyond one for each column.
_PAIR_WORK = 60


def solve_on_fold_kernels(
    task: Task[SupportVectors], subproblems: list[Subproblem], weights: FoldWeights
) -> FloatArray:
    """Return the decision values, (candidates, held-out rows, subproblems), NaN where unfitted."""
    test_sets = task.folds.test_sets
    workers = task.rows.workers
    n_threads = workers.n_threads  # read here, as it is 1 inside a worker
    n_rows = task.rows.n_rows
    candidates = by_increasing_C(task)
    fold_band = _NARROW_BAND if test_sets.single_rows else _WIDE_BAND
    task_kernels = TaskKernels.of(task)
    values = np.full((len(task.models), len(test_sets.rows), len(subproblems)), np.nan)

    def spend(solution: DualSolution) -> None:
        """Count a solve's work: its support vectors, each paired with all rows."""
        n_pairs = float(np.count_nonzero(solution.relative_x)) * n_rows
        task.budget.spend(Cost.of_work(n_pairs * (_PAIR_WORK + task_kernels.n_columns)))

    def fit_path(
        kernel: KernelFunctions, weight: FloatArray, subproblem: Subproblem
    ) -> list[DualSolution]:
        """Return one fit, whose `weight` is (1, rows), for each C. Each starts from the last."""
        path = []
        solution = DualSolution.cold_start(n_rows)
        for _, C in candidates:
            bounds = C * weight * subproblem.membership
            solution = subproblem.problem.solve_by_working_sets(
                kernel, bounds, solution, _WIDE_BAND, workers, n_threads
            )
            if np.isnan(solution.values).all():
                raise decline_as_ill_conditioned()
            spend(solution)
            path.append(solution)
        return path

    pending = np.flatnonzero(weights.fittable)
    is_lone_fold = len(pending) == 1  # it needs no other fit to start from
    if is_lone_fold:
        first_weight = weights.of(pending)
        first_kernel = task_kernels.of_folds(pending, first_weight)
    else:
        first_weight = weights.overall[None]
        first_kernel = task_kernels.of_all_rows(weights.overall)
    paths = list(workers.map(partial(fit_path, first_kernel, first_weight), subproblems))

    def solve_folds(chosen: IntArray) -> None:
        """Write the chosen folds' values, each started from the first fit with its C."""
        fold_weights = weights.of(chosen)
        kernels = first_kernel if is_lone_fold else task_kernels.of_folds(chosen, fold_weights)
        held_out = test_sets.select(chosen)
        positions = test_sets.positions(chosen)
        for number, subproblem in enumerate(subproblems):
            for (candidate, C), start in zip(candidates, paths[number], strict=True):
                bounds = C * fold_weights * subproblem.membership
                solution = start
                if not is_lone_fold:
                    solution = subproblem.problem.solve_by_working_sets(
                        kernels, bounds, start, fold_band, workers, n_threads
                    )
                    spend(solution)
                decisions = solution.values_like_libsvm(bounds)[
                    held_out.list_numbers, held_out.rows
                ]
                values[candidate, positions, number] = decisions + subproblem.offset
        task.progress.advance(len(chosen))

    list(workers.map(solve_folds, task_kernels.batches(pending)))
    return values
