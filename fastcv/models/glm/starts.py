"""Starts the fit on all rows from that of an earlier run, which had a few rows more."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fastcv.arrays import FloatArray, Segments
from fastcv.blocks.rows import Rows
from fastcv.models.contract import SharedOptima, Task
from fastcv.models.glm.base import BaseFit, BasePoint
from fastcv.models.glm.problem import GlmProblem

# With this many rows for each coefficient, a few rows more or less hardly move the optimum.
_TALL_ROWS_PER_COEF = 100


@dataclass(frozen=True)
class FirstRunFit:
    """What a first run leaves in `SharedOptima.optima`, under its number of coefficients."""

    problem: GlmProblem
    optimum: BasePoint


def save_for_later_runs(task: Task, problem: GlmProblem, base: BaseFit) -> None:
    """Keep the fit on all rows in the task's `starts`, if this is a first run that has any."""
    starts = _usable_starts(task, problem)
    if starts is not None and starts.absent is None:
        starts.optima[problem.n_coefs] = FirstRunFit(problem, base.without_rows())


def start_from_first_run(task: Task, problem: GlmProblem) -> tuple[GlmProblem, FloatArray | None]:
    """Return the problem on the first run's centre, and coefficients that are near its optimum.

    Those are one Newton step from the first run's optimum, without the rows that this run lacks.
    If there was no first run, the problem is returned as it is, with None.
    """
    starts = _usable_starts(task, problem)
    if starts is None or starts.absent is None or problem.n_coefs not in starts.optima:
        return problem, None
    first: FirstRunFit = starts.optima[problem.n_coefs]
    optimum = first.optimum
    # The first run's threads have ended.
    first_problem = replace(first.problem, rows=Rows(first.problem.rows.X, task.rows.workers))
    absent_terms = first_problem.newton_terms_at(Segments.of([starts.absent]), optimum.coef)
    gradient = optimum.gradient - absent_terms.gradient[0]
    start = optimum.coef - gradient @ optimum.whitener @ optimum.whitener.T
    return replace(problem, centre=first_problem.centre), start


def _usable_starts(task: Task, problem: GlmProblem) -> SharedOptima | None:
    """Return the task's `starts` if X is tall and in memory, and else None."""
    is_tall = task.rows.n_rows >= _TALL_ROWS_PER_COEF * problem.n_coefs
    if is_tall and not task.rows.is_remote:
        return task.shared_optima
    return None
