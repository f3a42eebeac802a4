"""One objective on all folds, for each strength of a path in turn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, indices
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales
from fastcv.metrics.held_out import Link
from fastcv.models.contract import Batch, Task
from fastcv.models.glm.base import Base, NoBase, carried_over, fit_all_rows, step_without
from fastcv.models.glm.cascade import settle_folds
from fastcv.models.glm.collinear import pinning_by_root, root_of
from fastcv.models.glm.problem import Penalty, Problem
from fastcv.models.glm.solution import Solution, are_large

Strength = float | FloatArray
"""Of the penalty, against the summed loss: one for all folds, or a positive one for each."""

# With this many rows for each coefficient, a few rows more or less hardly move the optimum.
_TALL = 100


@dataclass(frozen=True)
class Objective:
    """A `Problem`, apart from its rows and its penalty's strength."""

    loss: type[Problem]
    target: Array
    weight: FloatArray
    on_intercept: float | None
    scales: FoldScales | None
    fittable: BoolArray
    """The folds to solve."""
    n_predictors: int = 1
    factors: FloatArray | None = None
    shape: float = 0.0
    has_whole_base: bool = True
    """Whether its base has the weights and strength of the estimator's own fit on all rows."""

    def problem(self, rows: Rows, strength: Strength) -> Problem:
        # The base takes the median, which under leave-one-out is often every fold's.
        median = strength if isinstance(strength, float) else float(np.median(strength))
        ratios = np.divide(strength, median) if np.any(strength != median) else None
        # Weights are scaled to a mean of 1, so that thresholds mean the same on any data.
        unit = self.weight.mean()
        p = rows.n_columns
        scales = self.scales if median else None
        penalty = Penalty(median / unit, p, self.on_intercept, self.n_predictors, scales, ratios)
        centre = robust_centre(rows, self.weight) if self.on_intercept == 0 else np.zeros(p)
        weight = self.weight if unit == 1 else self.weight / unit
        return self.loss(rows, self.target, weight, centre, penalty, self.factors, self.shape)


class Outcome(NamedTuple):
    predictors: FloatArray
    status: Array
    risk: FloatArray
    coefficients: Coefficients | None = None
    fitted: FloatArray | None = None
    leverage: FloatArray | None = None

    def batch(self, candidate: int, link: Link) -> Batch:
        cells = (np.array([candidate]), indices(len(self.status)))
        values = self.predictors[None]
        about: Any = self.risk, self.leverage, self.coefficients, self.fitted
        return Batch(*cells, values, link, self.status[None], *about)


def solve_path(task: Task, objective: Objective, path: Sequence[Strength]) -> Iterator[Outcome]:
    """The strongest penalty should come first. Raises `NoBase`."""
    solution: Solution | None = None
    describes = task.wants_leverage and objective.has_whole_base and len(path) == 1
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
        wanted = None if coefs is None else Coefficients(problem.centre, coefs)
        outcome = Outcome(solution.predictors, solution.status, risk, wanted)
        yield _with_base(outcome, base) if describes else outcome


def _with_base(outcome: Outcome, base: Base) -> Outcome:
    """Pinned columns leave one of many optima, and not the coefficients of a refit."""
    leverage = base.curvatures * base.training_reach**2 if base.predictors.ndim == 1 else None
    unique = None if np.any(base.problem.penalty.pins) else outcome.coefficients
    return outcome._replace(coefficients=unique, fitted=base.predictors, leverage=leverage)


def _fit_base(
    problem: Problem, neighbour: Base | None, rough: bool, start: FloatArray | None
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
