"""One objective on all folds, for each strength of a path in turn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales
from fastcv.models.contract import Task
from fastcv.models.glm.base import Base, NoBase, carried_over, fit_all_rows
from fastcv.models.glm.cascade import settle_folds
from fastcv.models.glm.collinear import pinning_by_root, root_of
from fastcv.models.glm.problem import Penalty, Problem
from fastcv.models.glm.solution import Solution, are_large

Strength = float | FloatArray
"""Of the penalty, against the summed loss: one for all folds, or a positive one for each."""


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

    def problem(self, rows: Rows, strength: Strength) -> Problem:
        # The base takes the median, which under leave-one-out is often every fold's.
        median = strength if isinstance(strength, float) else float(np.median(strength))
        ratios = np.divide(strength, median) if np.any(strength != median) else None
        # Weights are scaled to a mean of 1, so that thresholds mean the same on any data.
        unit, p, scales = self.weight.mean(), rows.n_columns, self.scales if median else None
        penalty = Penalty(median / unit, p, self.on_intercept, self.n_predictors, scales, ratios)
        centre = robust_centre(rows, self.weight) if self.on_intercept == 0 else np.zeros(p)
        weight = self.weight if unit == 1 else self.weight / unit
        return self.loss(rows, self.target, weight, centre, penalty, self.factors, self.shape)


class Outcome(NamedTuple):
    predictors: FloatArray
    status: Array
    influence: FloatArray
    coefficients: Coefficients | None = None


def solve_path(task: Task, objective: Objective, path: Sequence[Strength]) -> Iterator[Outcome]:
    """The strongest penalty should come first. Raises `NoBase`."""
    solution: Solution | None = None
    for strength in path:
        problem = objective.problem(task.rows, strength)
        neighbour, optima = (solution.base, solution.optima) if solution else (None, {})
        base = carried_over(problem, neighbour) if neighbour and optima else None
        base = base or _fit_base(problem, neighbour, are_large(task.folds))
        solution = Solution(base, task, optima)
        settle_folds(solution, objective.fittable)
        influence = solution.influence() if task.wants_influence else np.zeros(len(task.folds))
        coefs = None if solution.coefs is None else problem.by_predictor(solution.coefs)[None]
        wanted = None if coefs is None else Coefficients(problem.centre, coefs)
        yield Outcome(solution.predictors, solution.status, influence, wanted)


def _fit_base(problem: Problem, neighbour: Base | None, rough: bool) -> Base:
    try:
        return fit_all_rows(problem, neighbour, rough)
    except NoBase:
        if problem.penalty.strength > 0:
            raise
        pins = pinning_by_root(root_of(problem.rows, problem.centre, problem.width))
        if not pins.any():
            raise
    return fit_all_rows(replace(problem, penalty=replace(problem.penalty, pins=pins)), None, rough)
