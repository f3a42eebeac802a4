"""Which way the cascade takes through a task: by its maps, in its row space, or as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from scipy import sparse

from fastcv.blocks.rows import Rows
from fastcv.fold_stats.scales import FoldScales
from fastcv.models.contract import Task
from fastcv.models.glm import mapped, path, wide
from fastcv.models.glm.path import Objective, Outcome, Strength

Way = Callable[[Task, Objective, Sequence[Strength]], Iterator[Outcome]]


def choose_way(
    task: Task, scales: FoldScales | None, on_intercept: float | None, looseness: float
) -> tuple[Task, Way]:
    """With the task to give it. `looseness` is as in `wide.row_space`, for sparse rows."""
    rows = task.rows
    if task.maps or rows.n_columns <= rows.n_rows:
        return task, mapped.solve_path if task.maps else path.solve_path
    if scales is not None:
        return task, wide.solve_path
    # With one penalty for all columns, one rotation serves every fold. A dense QR costs little.
    looseness = looseness if sparse.issparse(rows.X) else float("inf")
    rotated = wide.row_space(wide.centred(rows, task.weight, on_intercept), task.weight, looseness)
    return replace(task, rows=Rows(rotated, rows.workers)), path.solve_path
