"""Hands each objective of a task to the solver of its route, the method that was planned."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from fastcv.blocks.rows import Rows
from fastcv.fold_stats.products import Products
from fastcv.models.conjugate_cost import StepAllowance
from fastcv.models.contract import Task, Workload
from fastcv.models.glm import mapped, no_hessian, path, wide
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.routes import GlmCosts
from fastcv.routes import RouteName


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
            allowance = self._step_allowance(objective)
            return no_hessian.solve_path(task, objective, strengths, self._products, allowance)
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

    def _step_allowance(self, objective: GlmObjective) -> StepAllowance:
        """Return each fit's share of the task's budget, in steps of conjugate gradients."""
        workload = Workload.of(self.task)
        costs = GlmCosts(workload, objective.n_predictors, self.n_parts)
        budget = self.task.budget
        seconds = budget.seconds
        if seconds < math.inf:
            # Raw columns raise every route's estimate, but make no further step worth trying.
            seconds = min(seconds, max(route.cost.seconds for route in costs.routes()))
        return StepAllowance.of(
            budget,
            seconds=seconds,
            step_of_all_fits=costs.step_of_all_fits(),
            n_fits=workload.n_fits * self.n_parts,
        )

    @cached_property
    def _products(self) -> Products:
        return Products(self.task.rows)

    @cached_property
    def _task_in_row_space(self) -> Task:
        """The task with X rotated into the span of its rows, which changes no predictor."""
        rows = self.task.rows
        weight = self.task.weight
        centred = wide.centred(rows, weight, self.intercept_penalty)
        rotated = wide.row_space(centred, weight, self.looseness)
        return replace(self.task, rows=Rows(rotated, rows.workers), wants_coefficients=False)
