"""Solves each class against the rest, for every fold and C. `design.py` has the objective."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined, NeedsConvergedRefit
from fastcv.fold_stats.linear import Coefficients
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task, Workload
from fastcv.models.links import SCORES
from fastcv.models.svm.hinge import costs
from fastcv.models.svm.hinge.design import Design, Fit
from fastcv.models.svm.hinge.factored import FactoredDesign
from fastcv.models.svm.hinge.iterative import IterativeDesign
from fastcv.models.svm.hinge.leave_one_out import NearMargin
from fastcv.models.svm.linear import SquaredHinge
from fastcv.routes import OverBudget, RouteName

# Folds differ in their times, so each thread gets at least this many batches.
_BATCHES_PER_THREAD = 4
# With this many classes for each thread, the threads share the classes of one fold at a time.
_CLASSES_PER_THREAD = 4


def solve(task: Task[SquaredHinge]) -> Iterator[Batch]:
    """Yield one batch, whose values are (candidates, held-out rows, classes).

    Two classes have a single column, which is the second's. A fold that can't be solved has NaN,
    and scikit-learn refits it.
    """
    if task.n_classes < 2:
        raise Declined("y has only one class")
    solver = _HingeSolver(task)
    solver.solve()
    yield Batch(
        candidates=indices(len(task.models)),
        folds=indices(len(task.folds)),
        values=solver.values,
        link=SCORES,
        status=np.full((len(task.models), len(task.folds)), Status.SOLVED),
        coefficients=solver.coefficients,
    )


class _HingeSolver:
    """Fills in the `values` and, if they are wanted, the `coefficients` of one task.

    An *output* is one class against the rest.
    """

    def __init__(self, task: Task[SquaredHinge]) -> None:
        self._task = task
        self._workers = task.rows.workers
        self._positives = range(task.n_classes) if task.n_classes > 2 else range(1, 2)
        self._outputs = range(len(self._positives))
        self._weights = self._weights_by_output()
        self._by_increasing_C = np.argsort([model.C for model in task.models])
        self._overall_design: Design | None = None
        self._starts: dict[tuple[int, int], FloatArray] = {}

        shape = (len(task.models), len(task.folds.test_sets.rows), len(self._outputs))
        self.values = np.full(shape, np.nan)
        self.coefficients: Coefficients | None = None
        if task.wants_coefficients:
            n_columns = len(task.maps.layout.outputs) if task.maps else task.rows.n_columns
            values = np.full((shape[0], len(task.folds), shape[2], n_columns + 1), np.nan)
            self.coefficients = Coefficients(np.zeros(n_columns), values)

    def solve(self) -> None:
        """Fit all rows if the folds repay that, and then solve each fold that is left."""
        task = self._task
        pending = np.flatnonzero(self._weights[0].fittable)
        if len(pending) == 0:
            raise NeedsConvergedRefit(
                "in every fold, the training rows lack a class or give it no weight"
            )
        starts_from_all_rows = costs.starts_from_all_rows(len(task.folds), task.route)
        if not task.maps:
            self._overall_design = self._design(task.rows.X)
        elif starts_from_all_rows:
            self._overall_design = self._design(task.maps.typical.all_rows()[0])
        if starts_from_all_rows:
            list(self._workers.map_nested(partial(self._fit_all_rows, pending), self._outputs))
            is_unsolved = np.isnan(self.values).any(axis=(0, 2))
            pending = pending[task.folds.test_sets.reduce(is_unsolved, np.logical_or)[pending]]

        n_threads = self._workers.n_threads
        batch_size = math.ceil(len(pending) / (_BATCHES_PER_THREAD * n_threads))
        if task.maps:
            batch_size = min(batch_size, batch_sizes.MEMORY_ENTRIES // task.maps.entries_per_fold)
        batches = split_evenly(pending, batch_size)
        if len(self._outputs) >= _CLASSES_PER_THREAD * n_threads:
            list(map(self._solve_folds, batches))
        else:
            list(self._workers.map_nested(self._solve_folds, batches))

    def _weights_by_output(self) -> list[FoldWeights]:
        """Return the rows' weights in each output's problem."""
        class_weight = self._task.models[0].class_weight
        weights = partial(FoldWeights, self._task, class_weight, by_weight=BALANCED_COUNTS_WEIGHTS)
        if class_weight and self._task.n_classes > 2:
            # liblinear then applies only the positive class's weight.
            return [weights(only=positive) for positive in self._positives]
        return [weights()] * len(self._outputs)

    def _design(self, X: object) -> Design:
        """Return the design of the task's route."""
        if self._task.route is RouteName.CONJUGATE_GRADIENTS:
            return IterativeDesign(self._task, X)
        return FactoredDesign(self._task, X)

    def _target(self, output: int) -> FloatArray:
        """Return t, (rows,): 1 for the output's class, and −1 for the others."""
        return np.where(self._task.target == self._positives[output], 1.0, -1.0)

    def _fit_all_rows(self, folds: IntArray, output: int) -> None:
        """Keep each C's fit on all rows as a start, and settle the folds that follow from it."""
        task = self._task
        design = self._overall_design
        assert design is not None
        target = self._target(output)
        weights = self._weights[output]
        start = np.zeros(design.Z.shape[1])
        for candidate in self._by_increasing_C:
            row_costs = task.models[candidate].C * weights.overall
            fit = design.minimise(target, row_costs, start)
            if fit is None:
                raise OverBudget
            start = fit.coefficients
            self._starts[output, candidate] = start
            drops_one_row = task.folds.test_sets.single_rows and weights.only_drop_rows
            if drops_one_row and not task.wants_coefficients:
                values = self._without_one_row(folds, target, row_costs, fit)
                self.values[candidate, folds, output] = values

    def _without_one_row(
        self, folds: IntArray, target: FloatArray, row_costs: FloatArray, fit: Fit
    ) -> FloatArray:
        """Return the held-out values of folds that each lack one row, NaN if they need a solve."""
        task = self._task
        design = self._overall_design
        assert design is not None
        values = np.full(len(folds), np.nan)
        if not task.maps:  # a row outside the margin adds nothing to the objective
            rows = task.folds.test_sets.rows[folds]
            values = np.where(target[rows] * fit.values[rows] >= 1, fit.values[rows], np.nan)
        if not isinstance(design, FactoredDesign) or not isinstance(design.Z, np.ndarray):
            return values
        only_rescales = task.maps is None or task.maps.typical.mixed is None
        if only_rescales and costs.suits_near_margin(Workload.of(task)):
            is_unsolved = np.isnan(values)
            near_margin = NearMargin(task, design, target, row_costs, fit)
            values[is_unsolved] = near_margin.held_out_values(folds[is_unsolved])
        return values

    def _solve_folds(self, chosen: IntArray) -> None:
        """Solve all outputs of the chosen folds, each on the matrix that its steps make."""
        task = self._task
        maps = task.maps.fit_folds(chosen) if task.maps else None
        for position, fold in enumerate(chosen):
            design = self._overall_design
            if maps is not None:
                if maps.doubtful[position]:
                    continue
                design = self._design(maps.rows_of(position, indices(task.rows.n_rows)))
            assert design is not None
            list(self._workers.map(partial(self._solve_path, design, fold), self._outputs))
        task.progress.advance(len(chosen))

    def _solve_path(self, design: Design, fold: int, output: int) -> None:
        """Solve one output of one fold for each C that has no values yet."""
        task = self._task
        test_sets = task.folds.test_sets
        values = self.values[:, test_sets.starts[fold] : test_sets.starts[fold + 1], output]
        target = self._target(output)
        (weight,) = self._weights[output].of(np.array([fold]))
        start = np.zeros(design.Z.shape[1])
        for candidate in self._by_increasing_C:
            if not np.isnan(values[candidate]).any():
                continue
            model = task.models[candidate]
            overall_start = self._starts.get((output, candidate))
            if overall_start is not None and len(overall_start) == len(start):
                start = overall_start
            fit = design.minimise(target, model.C * weight, start)
            if fit is None:
                continue
            start = fit.coefficients
            values[candidate] = fit.values[test_sets[fold]]
            if self.coefficients is not None:
                coefficients = self.coefficients.values[candidate, fold, output]
                coefficients[: len(start) - 1] = start[:-1]
                coefficients[-1] = model.intercept_scaling * start[-1]
