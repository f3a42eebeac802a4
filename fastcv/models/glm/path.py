"""Runs the cascade on all folds of one objective, for each strength of a path in turn.

The *cascade* starts every fold from the *base*, which is the fit on all rows, and tries ever dearer
methods until one proves the fold close to its optimum. A *path* is a series of penalties.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastcv.fold_stats.linear import Coefficients
from fastcv.models.contract import Task
from fastcv.models.glm.base import BaseFit, carry_over, fit_base
from fastcv.models.glm.cascade import settle_folds
from fastcv.models.glm.first_use import settle_while_uncompiled
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.solution import CascadeSolution, WarmStarts, has_large_folds
from fastcv.models.glm.starts import save_for_later_runs, start_from_first_run


def solve_path(
    task: Task, objective: GlmObjective, strengths: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    """Yield all folds for each strength. Each starts from the last, so the strongest comes first.

    Raises `NoBase` if the fit on all rows has no optimum that can be proved.
    """
    is_single = len(strengths) == 1
    if not is_single:
        task = replace(task, shared_optima=None)
    reports_base = task.wants_leverage and objective.base_is_full_fit and is_single
    is_rough = has_large_folds(task.folds) and not reports_base
    previous: BaseFit | None = None
    warm_starts: WarmStarts = {}
    for strength in strengths:
        problem = objective.problem(task.rows, strength)
        problem, near = start_from_first_run(task, problem)
        base = None
        if previous is not None and warm_starts:  # the folds then don't start from the base
            base = carry_over(problem, previous)
        if base is None:
            base = fit_base(
                problem, previous=previous, near=near, is_rough=is_rough, budget=task.budget
            )
        save_for_later_runs(task, problem, base)
        previous = base

        solution = CascadeSolution(base, task, warm_starts)
        settle_folds(solution, settle_while_uncompiled(task, solution, objective.fittable))
        coefficients = None
        if solution.coefs is not None:
            values = problem.by_predictor(solution.coefs)[None]
            coefficients = Coefficients.of(problem.centre, values)
        outcome = solution.as_outcome(coefficients)
        yield _with_fit_on_all_rows(outcome, base) if reports_base else outcome


def _with_fit_on_all_rows(outcome: GlmOutcome, base: BaseFit) -> GlmOutcome:
    """Return the outcome with the base's linear predictors and the rows' leverages.

    A softmax has no leverages. The coefficients are dropped if redundant columns leave them open.
    """
    leverage = None
    if base.predictors.ndim == 1:
        leverage = base.curvatures * base.training_norms**2
    coefficients = outcome.coefficients
    if np.any(base.problem.penalty.on_redundant_columns):
        coefficients = None  # they are one of many optima, and not those of a refit
    return replace(outcome, coefficients=coefficients, fitted=base.predictors, leverage=leverage)
