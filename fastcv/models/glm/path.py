"""One objective on all folds, for each strength of a path in turn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import Coefficients
from fastcv.models.contract import Task
from fastcv.models.glm.base import Base, NoBase, carried_over, fit_all_rows, step_without
from fastcv.models.glm.cascade import settle_folds
from fastcv.models.glm.collinear import pinning_by_root, root_of
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.solution import Solution, are_large

# With this many rows for each coefficient, a few rows more or less hardly move the optimum.
_TALL = 100


def solve_path(
    task: Task, objective: GlmObjective, path: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    """The strongest penalty should come first. Raises `NoBase`."""
    solution: Solution | None = None
    describes = task.wants_leverage and objective.base_is_full_fit and len(path) == 1
    for strength in path:
        problem = objective.problem(task.rows, strength)
        is_tall = task.rows.n_rows >= _TALL * problem.size
        starts = task.starts if is_tall and len(path) == 1 and not task.rows.is_remote else None
        start = None
        if starts and starts.absent is not None and problem.size in starts.optima:
            first, point = starts.optima[problem.size]
            problem = replace(problem, centre=first.centre)
            first = replace(first, rows=Rows(first.rows.X, task.rows.workers))
            start = step_without(first, point, starts.absent)
        neighbour, optima = (solution.base, solution.optima) if solution else (None, {})
        base = carried_over(problem, neighbour) if neighbour and optima else None
        if base is None:
            rough = are_large(task.folds) and not describes
            base = _fit_base(problem, neighbour, rough, start)
        if starts and starts.absent is None:
            starts.optima[problem.size] = problem, base.without_rows()
        solution = Solution(base, task, optima)
        settle_folds(solution, objective.fittable)
        risk = solution.risk() if task.wants_risk else np.zeros(len(task.folds))
        coefs = None if solution.coefs is None else problem.by_predictor(solution.coefs)[None]
        wanted = None if coefs is None else Coefficients.of(problem.centre, coefs)
        outcome = GlmOutcome(solution.predictors, solution.status, risk, wanted)
        yield _with_base(outcome, base) if describes else outcome


def _with_base(outcome: GlmOutcome, base: Base) -> GlmOutcome:
    """Pinned columns leave one of many optima, and not the coefficients of a refit."""
    leverage = base.curvatures * base.training_reach**2 if base.predictors.ndim == 1 else None
    unique = None if np.any(base.problem.penalty.pins) else outcome.coefficients
    return replace(outcome, coefficients=unique, fitted=base.predictors, leverage=leverage)


def _fit_base(
    problem: GlmProblem, neighbour: Base | None, rough: bool, start: FloatArray | None
) -> Base:
    try:
        return fit_all_rows(problem, neighbour, rough, start)
    except NoBase:
        if problem.penalty.strength > 0:
            raise
        pins = pinning_by_root(root_of(problem.rows, problem.centre, problem.width))
        if not pins.any():
            raise
    return fit_all_rows(replace(problem, penalty=replace(problem.penalty, pins=pins)), None, rough)
