"""`SVC` and `SVR`: picks a method, and runs it.

A subproblem is one pair of classes, or the regression.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import FloatArray, indices
from fastcv.errors import Declined, NeedsConvergedRefit
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task, Workload
from fastcv.models.links import IDENTITY
from fastcv.models.svm.class_pairs import solve_by_class_pairs
from fastcv.models.svm.costs import Method, max_rows, method_costs
from fastcv.models.svm.fold_kernels import solve_on_fold_kernels
from fastcv.models.svm.outputs import ClassOutputs
from fastcv.models.svm.shared_kernel import solve_on_shared_kernel
from fastcv.models.svm.spec import SupportVectors
from fastcv.models.svm.subproblems import subproblems_of


def solve(task: Task[SupportVectors]) -> Iterator[Batch]:
    """Yield one batch of decision values. `outputs.py` says which a classifier keeps.

    A fold that lacks a class, or any weight, is marked to be refitted.
    """
    model = task.models[0]
    folds = task.folds
    if task.n_classes == 1 or (not task.n_classes and task.target.shape[1] > 1):
        raise Declined("an SVM needs two classes or more, or one numeric target")
    weights = FoldWeights(task, model.class_weight, by_weight=False)
    if not weights.fittable.any():
        raise NeedsConvergedRefit(
            "in every fold, the training rows lack a class or give it no weight"
        )

    outputs = ClassOutputs(model, task.n_classes) if task.n_classes else None
    values = _solve_by(_quickest_method(task), task, weights, outputs)
    fold_status = np.where(weights.fittable, Status.SOLVED, Status.RESCUE)
    yield Batch(
        candidates=indices(len(values)),
        folds=indices(len(folds)),
        values=values,
        link=outputs.link if outputs else IDENTITY,
        status=np.tile(fold_status, (len(values), 1)),
    )


def _solve_by(
    method: Method, task: Task[SupportVectors], weights: FoldWeights, outputs: ClassOutputs | None
) -> FloatArray:
    """Return the batch's values, (candidates, held-out rows, outputs)."""
    if method is Method.CLASS_PAIRS:
        assert outputs is not None
        return solve_by_class_pairs(task, weights, outputs)
    if method is Method.SHARED_KERNEL:
        values = solve_on_shared_kernel(task, subproblems_of(task), weights)
    else:
        values = solve_on_fold_kernels(task, subproblems_of(task), weights)
    return outputs.kept(values, task.folds.test_sets) if outputs else values


def _quickest_method(task: Task[SupportVectors]) -> Method:
    """Return the method with the least estimated time, of those that can do the task."""
    costs = method_costs(Workload.of(task))
    if Method.CLASS_PAIRS in costs and not _class_pairs_fit_in_memory(task):
        del costs[Method.CLASS_PAIRS]
    return min(costs, key=lambda method: costs[method].seconds)


def _class_pairs_fit_in_memory(task: Task[SupportVectors]) -> bool:
    """Return whether each thread can hold the blocks within all classes, and the largest pair."""
    sizes = np.sort(np.bincount(task.target.ravel()))
    n_entries = sizes @ sizes + sizes[-2:].sum() ** 2
    return bool(np.sqrt(n_entries) < max_rows(task.rows.workers.n_threads))
