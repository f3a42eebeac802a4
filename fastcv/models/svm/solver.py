"""`SVC` and `SVR`: picks a method, and turns its decision values into the model's outputs.

A subproblem is one pair of classes, or the regression.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices
from fastcv.errors import Declined, NeedsConvergedRefit
from fastcv.metrics.held_out import Link
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task, Workload
from fastcv.models.links import IDENTITY
from fastcv.models.svm.class_pairs import solve_by_class_pairs
from fastcv.models.svm.costs import Method, max_rows, method_costs
from fastcv.models.svm.fold_kernels import solve_on_fold_kernels
from fastcv.models.svm.shared_kernel import solve_on_shared_kernel
from fastcv.models.svm.spec import SupportVectors
from fastcv.models.svm.subproblems import subproblems_of

# The bits kept of a classifier's decision values: steps of 2e-9, or 200 times the solver's gap.
_KEPT_BITS = 30


def solve(task: Task[SupportVectors]) -> Iterator[Batch]:
    """Yield one batch of decision values, with an output for each pair of classes or the target.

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

    method = _quickest_method(task)
    if method is Method.CLASS_PAIRS:
        values = solve_by_class_pairs(task, weights)
    elif method is Method.SHARED_KERNEL:
        values = solve_on_shared_kernel(task, subproblems_of(task), weights)
    else:
        values = solve_on_fold_kernels(task, subproblems_of(task), weights)
    if task.n_classes and not folds.test_sets.single_rows:  # one held-out row has no ties to keep
        values = _round_to_keep_ties(values, folds.test_sets)

    fold_status = np.where(weights.fittable, Status.SOLVED, Status.RESCUE)
    yield Batch(
        candidates=indices(len(values)),
        folds=indices(len(folds)),
        values=values,
        link=_link(model, task.n_classes) if task.n_classes else IDENTITY,
        status=np.tile(fold_status, (len(values), 1)),
    )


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


def _round_to_keep_ties(values: FloatArray, test_sets: Segments) -> FloatArray:
    """Round (candidates, held-out rows, subproblems) to a small part of each fold's range.

    On discrete columns, many different rows have one true value, such as ±1 on the margin. The
    solver's last digits would rank them, and those depend on the labels that it started from.
    """
    by_row = values.swapaxes(0, 1)
    ranges = test_sets.reduce(by_row, np.maximum) - test_sets.reduce(by_row, np.minimum)
    _, range_exponents = np.frexp(np.minimum(ranges, 1.0))
    # Scaling by a power of two is exact.
    exponents = test_sets.spread(_KEPT_BITS - range_exponents).swapaxes(0, 1)
    rounded = np.ldexp(np.rint(np.ldexp(values, exponents)), -exponents)
    return np.ascontiguousarray(np.where(np.isfinite(rounded), rounded, values))


def _link(model: SupportVectors, n_classes: int) -> Link:
    """Return the functions that turn decision values into `SVC`'s outputs, by method name.

    The values are (rows, pairs of classes), each positive for its pair's first class.
    """
    first_classes, second_classes = np.triu_indices(n_classes, k=1)
    # These two are (pairs, classes).
    is_first = np.eye(n_classes)[first_classes]
    is_second = np.eye(n_classes)[second_classes]

    def votes(values: FloatArray) -> FloatArray:
        """Return how many pairs each class wins, (rows, classes)."""
        return (values > 0) @ is_first + (values <= 0) @ is_second

    def decision_function(values: FloatArray) -> FloatArray:
        if n_classes == 2:
            return -values[:, 0]
        if model.by_pair:
            return values
        # scikit-learn adds the summed values, squashed into (−1/3, 1/3) to only break ties.
        confidence = values @ (is_first - is_second)
        return votes(values) + confidence / (3 * (np.abs(confidence) + 1))

    def predict(values: FloatArray) -> IntArray:
        if model.break_ties and n_classes > 2:
            return decision_function(values).argmax(axis=1)
        return votes(values).argmax(axis=1)  # a tie goes to the first class

    return {"decision_function": decision_function, "predict": predict}
