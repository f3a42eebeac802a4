"""Solves many classes fold by fold, on one kernel matrix that all of a fold's pairs share.

A row's bound is C times its weight, and limits its dual variable x.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices
from fastcv.blocks.interrupts import interruptibly
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task, Workload
from fastcv.models.svm.costs import WARM_START_FOLDS, class_pairs_fit_cost
from fastcv.models.svm.duals import TOLERANCE
from fastcv.models.svm.kernel_function import KernelFunctions, TaskKernels
from fastcv.models.svm.kernels import pairs
from fastcv.models.svm.outputs import ClassOutputs
from fastcv.models.svm.spec import SupportVectors
from fastcv.models.svm.subproblems import by_increasing_C, decline_as_ill_conditioned


def solve_by_class_pairs(
    task: Task[SupportVectors], weights: FoldWeights, outputs: ClassOutputs
) -> FloatArray:
    """Return the values that are kept, (candidates, held-out rows, outputs), NaN where unfitted."""
    test_sets = task.folds.test_sets
    workers = task.rows.workers
    task_kernels = TaskKernels.of(task)
    solver = _PairSolver(task)
    if len(task.folds) >= WARM_START_FOLDS:
        solver.start_from(task_kernels.of_all_rows(weights.overall), weights)
    values = np.full((len(task.models), len(test_sets.rows), outputs.width), np.nan)

    def solve_folds(chosen: IntArray) -> None:
        fold_weights = weights.of(chosen)
        kernels = task_kernels.of_folds(chosen, fold_weights)
        for position, fold in enumerate(chosen):
            _, _, decisions = solver.solve(
                kernels, position, fold_weights[position], held_out=test_sets[fold]
            )
            kept = outputs.kept(decisions, Segments.of([test_sets[fold]]))
            values[solver.order, test_sets.starts[fold] : test_sets.starts[fold + 1]] = kept
        task.progress.advance(len(chosen))

    list(workers.map(solve_folds, task_kernels.batches(np.flatnonzero(weights.fittable))))
    # Under unequal weights, NaN may only mean that libsvm's rounding picks an intercept.
    if np.ptp(weights.overall) == 0 and weights.only_drop_rows and _no_row_is_solved(values):
        raise decline_as_ill_conditioned()
    return values


def _no_row_is_solved(values: FloatArray) -> bool:
    """Return whether every row of (candidates, held-out rows, outputs) lacks some value."""
    return bool(np.isnan(values.sum(axis=2)).all())


class _PairSolver:
    """Solves one fit after another, for all pairs of classes and all values of C.

    Attributes
    ----------
    order : (candidates,)
        The candidates' positions in the task, by increasing C. Results are in that order.
    """

    def __init__(self, task: Task[SupportVectors]) -> None:
        self._task = task
        candidates = by_increasing_C(task)
        self.order = np.array([position for position, _ in candidates])
        self._Cs = np.array([C for _, C in candidates])
        self._by_class = Segments.by_code(task.target.ravel(), task.n_classes)
        self._fit_cost = class_pairs_fit_cost(Workload.of(task))
        self._starts: FloatArray | None = None

    def start_from(self, kernels: KernelFunctions, weights: FoldWeights) -> None:
        """Fit all rows, and start every later fit from there."""
        train, relative_x, _ = self.solve(kernels, 0, weights.overall, held_out=indices(0))
        self._starts = np.zeros((len(weights.overall), *relative_x.shape[1:]))
        self._starts[train] = relative_x

    def solve(
        self, kernels: KernelFunctions, position: int, weight: FloatArray, held_out: IntArray
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Fit the rows with this `weight`, on the kernel that is at `position` in `kernels`.

        Return the training rows, their x / bound, (training rows, classes, candidates), and the
        decision values, (candidates, held-out rows, pairs).
        """
        self._task.budget.spend(self._fit_cost)
        Z = kernels.rows[min(position, len(kernels.rows) - 1)]
        kept = np.flatnonzero(weight[self._by_class.rows])
        train = self._by_class.rows[kept]
        relative_x, values = interruptibly(
            self._task.rows.workers,
            pairs.solve_fold,
            Z,
            kernels.centres[position],
            kernels.kind,
            kernels.parameters[position],
            train,
            np.searchsorted(kept, self._by_class.starts),
            np.outer(self._Cs, weight[train]),
            np.empty((0, 0, 0)) if self._starts is None else self._starts[train],
            held_out,
            TOLERANCE,
            entries=len(self._Cs) * len(Z) * sum(Z.shape),
        )
        return train, relative_x, values
