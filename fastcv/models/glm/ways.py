"""Hands each objective of a task to the solver of its route, the method that was planned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import unit_weights
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.products import Products
from fastcv.models.conjugate_cost import StepAllowance
from fastcv.models.contract import Task, Workload
from fastcv.models.glm import mapped, no_hessian, path, warm_starts, wide
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.routes import GlmCosts
from fastcv.routes import RouteName

# The weakest penalty of a path may take this many shares of the budget, as the others need less.
_MAX_SHARES = 3


@dataclass(frozen=True)
class RouteSolver:
    """Solves the objectives of one task, which share the work of rotating or compressing X."""

    task: Task
    intercept_penalty: float | None
    """As in `DiagonalPenalty`."""
    looseness: float
    """The heaviest row's weight / (the weakest penalty × the tolerance): see `row_space`."""
    n_parts: int = 1
    """The models that make up one candidate, and so share its budget."""
    _products: list[Products] = field(default_factory=list)
    """Empty until conjugate gradients first need them."""

    def solve_path(
        self, objective: GlmObjective, strengths: Sequence[Strength]
    ) -> Iterator[GlmOutcome]:
        """Yield all folds for each strength in turn. The strongest penalty comes first.

        Apart from the route, the solver depends on whether there are fitted pipeline steps
        (`maps`), and on the shape. X with more columns than rows is rotated into the span of its
        rows: once for all folds, or for each fold if it has a scaler.
        """
        task = self.task
        if task.route == RouteName.CONJUGATE_GRADIENTS:
            if objective.scales is None and self._costs(task, objective).steps_repay_row_space():
                task = self._task_in_row_space
            allowance = self._step_allowance(task, objective)
            products = self._products_for(task, objective)
            return no_hessian.solve_path(task, objective, strengths, products, allowance)
        if task.route == RouteName.WARM_STARTS:
            return warm_starts.solve_path(task, objective, strengths)
        if task.maps and task.route == RouteName.NEWTON_PER_FOLD:
            return mapped.solve_path_by_newton(task, objective, strengths)
        if task.maps:
            return mapped.solve_path_by_cascade(task, objective, strengths)
        # Without maps, only one of the cascade and Newton's method suits any one matrix.
        if task.rows.n_columns <= task.rows.n_rows:
            return path.solve_path(task, objective, strengths)
        if objective.scales is None:
            return path.solve_path(self._task_in_row_space, objective, strengths)
        return wide.solve_path(task, objective, strengths)

    def _costs(self, task: Task, objective: GlmObjective) -> GlmCosts:
        return GlmCosts(Workload.of(task), objective.n_predictors, self.n_parts)

    def _step_allowance(self, task: Task, objective: GlmObjective) -> StepAllowance:
        """Return each fit's share of the task's budget, in steps of conjugate gradients."""
        costs = self._costs(task, objective)
        workload = costs.workload
        budget = task.budget
        return StepAllowance.of(
            budget,
            seconds=budget.seconds * min(len(workload.models), _MAX_SHARES),
            step_of_all_fits=costs.step_of_all_fits(),
            n_fits=workload.n_fits * self.n_parts,
        )

    def _products_for(self, task: Task, objective: GlmObjective) -> Products:
        """Return the task's design. Any scales give the same optima, so the first are kept."""
        if not self._products:
            rows = task.rows
            scales = objective.scales
            products = Products(
                rows,
                weight=unit_weights(rows.n_rows) if task.weight is None else task.weight,
                squared_scales=np.ones(rows.n_columns) if scales is None else scales.overall,
                intercept_penalty=self.intercept_penalty,
            )
            self._products.append(products)
        return self._products[0]

    @cached_property
    def _task_in_row_space(self) -> Task:
        """The task with X rotated into the span of its rows, which changes no predictor."""
        rows = self.task.rows
        weight = self.task.weight
        centred = wide.centred(rows, weight, self.intercept_penalty)
        rotated = wide.row_space(centred, weight, self.looseness)
        return replace(self.task, rows=Rows(rotated, rows.workers), wants_coefficients=False)
