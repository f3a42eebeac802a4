"""Which way a task takes: no Hessian, or the cascade by its maps, in its row space or as it is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.products import Products
from fastcv.models import conjugate
from fastcv.models.contract import Task
from fastcv.models.family import MOST_FACTORED
from fastcv.models.glm import mapped, no_hessian, path, wide
from fastcv.models.glm.frames import MOST_LOW_RANK_ROWS
from fastcv.models.glm.path import Objective, Outcome, Strength

# Hessians of all rows that the cascade takes, passes for each fold, and the products of two
# matrices in a large fold's frame.
_HESSIANS = 7
_PASSES = 8
_FRAME = 4
# Up to this many coefficients the cascade, which gives leverages, never costs much more.
_LEVERAGE_SIZE = 200


@dataclass(frozen=True)
class Ways:
    """Shared by all the objectives of a task, so that X is rotated once."""

    task: Task
    on_intercept: float | None
    looseness: float
    """As in `wide.row_space`."""

    def solve_path(self, objective: Objective, strengths: Sequence[Strength]) -> Iterator[Outcome]:
        """The strongest penalty comes first."""
        task = self.task
        rows = self.task.rows
        if task.maps:
            return mapped.solve_path(task, objective, strengths)
        size = max(1, objective.n_predictors - 1) * (min(rows.n_columns, rows.n_rows) + 1)
        for_leverage = (
            task.wants_leverage and size <= _LEVERAGE_SIZE and objective.n_predictors == 1
        )
        for_leverage &= not (task.wants_coefficients and rows.n_columns > rows.n_rows)
        if np.min(strengths[-1]) > 0 and not (rows.is_remote or for_leverage):
            steps = self._affordable_steps(objective, size)
            if steps > conjugate.USUAL_STEPS and (
                found := no_hessian.solve_path(task, objective, strengths, self._products, steps)
            ):
                return iter(found)
        if size > MOST_FACTORED:
            raise Declined(
                f"with {size:,} coefficients, the engine needs X in memory, scaled columns and a "
                "penalty that is not too weak"
            )
        if rows.n_columns <= rows.n_rows:
            return path.solve_path(task, objective, strengths)
        if objective.scales is not None:
            return wide.solve_path(task, objective, strengths)
        return path.solve_path(self._rotated, objective, strengths)

    def _affordable_steps(self, objective: Objective, size: int) -> int:
        """Of conjugate gradients, for what the cascade would cost."""
        folds = self.task.folds
        (n, p) = (self.task.rows.n_rows, self.task.rows.n_columns)
        if size > MOST_FACTORED or (p > n and self.task.wants_coefficients):
            return conjugate.MOST_STEPS
        base = _HESSIANS * (n * size**2 / 2 + size**3) + (p > n) * n * n * p
        if not folds.complementary or (p > n and objective.scales is not None):
            cost = len(folds) * base
        else:
            large = folds.tests.largest * objective.n_predictors > MOST_LOW_RANK_ROWS
            cost = base + len(folds) * (_PASSES * 2 * n * size + large * _FRAME * size**3)
        step = conjugate.step_cost(self._products, len(folds), objective.n_predictors)
        return int(min(cost / step, conjugate.MOST_STEPS))

    @cached_property
    def _products(self) -> Products:
        return Products(self.task.rows)

    @cached_property
    def _rotated(self) -> Task:
        """With one penalty for all columns, one rotation serves every fold."""
        rows = self.task.rows
        weight = self.task.weight
        centred = wide.centred(rows, weight, self.on_intercept)
        rotated = wide.row_space(centred, weight, self.looseness)
        return replace(self.task, rows=Rows(rotated, rows.workers), wants_coefficients=False)
