"""Starts the fit on all rows of AUC's second cross-validation from that of the first.

Under leave-one-out, AUC needs a *second run* that lacks a few rows, to keep the classes balanced.
The *first run* is the main cross-validation. Its optimum is near, so starting there saves Newton
steps. That is done only where X is tall and in memory.
"""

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
    """Keep `base`, the fit on all rows, in the task's `shared_optima` for a second run.

    This does nothing unless the task is a first run that has those, on tall X in memory.
    """
    shared = _usable_optima(task, problem)
    if shared is not None and shared.absent is None:
        shared.optima[problem.n_coefs] = FirstRunFit(problem, base.without_rows())


def start_from_first_run(task: Task, problem: GlmProblem) -> tuple[GlmProblem, FloatArray | None]:
    """Return the problem, centred as in the first run, and coefficients near its optimum.

    Those are one Newton step from the first run's optimum, without the rows that this run lacks.
    The step uses the first run's Hessian H, through its whitener W with WWᵀ = H⁻¹. Unless this is a
    second run on tall X in memory, whose first saved a fit, the problem is returned as it is, with
    None.
    """
    shared = _usable_optima(task, problem)
    if shared is None or shared.absent is None or problem.n_coefs not in shared.optima:
        return problem, None
    first: FirstRunFit = shared.optima[problem.n_coefs]
    optimum = first.optimum
    # The first run's threads have ended, so its rows are read on this run's.
    first_problem = replace(first.problem, rows=Rows(first.problem.rows.X, task.rows.workers))
    absent_terms = first_problem.newton_terms_at(Segments.of([shared.absent]), optimum.coef)
    gradient = optimum.gradient - absent_terms.gradient[0]
    start = optimum.coef - gradient @ optimum.whitener @ optimum.whitener.T
    return replace(problem, centre=first_problem.centre), start


def _usable_optima(task: Task, problem: GlmProblem) -> SharedOptima | None:
    """Return the task's `shared_optima` if X is tall and in memory, and else None."""
    is_tall = task.rows.n_rows >= _TALL_ROWS_PER_COEF * problem.n_coefs
    if is_tall and not task.rows.is_remote:
        return task.shared_optima
    return None
