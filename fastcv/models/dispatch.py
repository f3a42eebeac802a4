"""Runs an engine on a task, by the routes that the planner chooses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from fastcv.arrays import indices
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.routes import OverBudget


def run_engine(task: Task) -> Iterator[Batch]:
    """Yield the task's batches. This is the only caller of `Model.solve`.

    A route that overruns its budget hands the candidates that it has not yielded to the next.

    Raises
    ------
    Declined
        If no route can do the task.
    OverBudget
        If the task's own budget is spent, so that its caller must take another route.
    """
    model = task.models[0]
    routes = model.routes(Workload.of(task))
    chosen = task.planner.choose(routes)
    left = indices(len(task.models))
    for route, successor in zip_longest(chosen, chosen[1:]):
        candidates = left
        attempt = replace(
            task,
            models=[task.models[candidate] for candidate in candidates],
            route=route.name,
            budget=task.planner.budget(route, successor, within=task.budget),
        )
        is_done = np.zeros(len(candidates), dtype=bool)
        try:
            for batch in attempt.models[0].solve(attempt):
                is_done[batch.candidates] = True
                yield replace(batch, candidates=candidates[batch.candidates])
        except OverBudget:
            if task.budget.is_spent:
                raise
            left = candidates[~is_done]
        else:
            return
        if not len(left):
            return
    obstacles = [route.obstacle for route in routes if route.obstacle]
    obstacles.append(f"the {model.engine} engine did not converge on this data")
    raise Declined(obstacles[0])
