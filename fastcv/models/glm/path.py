"""One logistic problem on all folds, for each penalty of a path in turn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray
from fastcv.blocks.rows import Rows
from fastcv.errors import warn
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales
from fastcv.models.contract import Task
from fastcv.models.glm.base import carried_over, fit_all_rows
from fastcv.models.glm.binary import Binary
from fastcv.models.glm.cascade import settle_folds
from fastcv.models.glm.multinomial import Multinomial
from fastcv.models.glm.problem import Penalty, Problem
from fastcv.models.glm.solution import Solution, are_large
from fastcv.models.glm.spec import Logistic


@dataclass(frozen=True)
class Labels:
    """What one of scikit-learn's logistic fits is given, apart from X."""

    codes: IntArray
    n_classes: int
    weight: FloatArray
    class_scales: FloatArray | None
    scales: FoldScales | None
    fittable: BoolArray
    """The folds to solve."""

    def problem(self, rows: Rows, model: Logistic) -> Problem:
        # Weights are scaled to a mean of 1, so that thresholds mean the same on any data.
        unit = self.weight.mean()
        strength = 1 / (model.C * unit)
        scales = self.scales if strength else None
        on_intercept = model.on_intercept if model.intercept else None
        penalty = Penalty(strength, rows.n_columns, on_intercept, self.n_classes - 1, scales)
        centre = (
            robust_centre(rows, self.weight) if model.absorbs_shifts else np.zeros(rows.n_columns)
        )
        kind = Binary if self.n_classes == 2 else Multinomial
        weight = self.weight if unit == 1 else self.weight / unit
        return kind(rows, self.codes, weight, centre, penalty, self.class_scales)


class Outcome(NamedTuple):
    logits: FloatArray
    status: Array
    influence: FloatArray
    coefficients: Coefficients | None = None


def solve_path(task: Task, labels: Labels, models: Sequence[Logistic]) -> Iterator[Outcome]:
    solution: Solution | None = None
    for model in models:
        problem, base = labels.problem(task.rows, model), None
        if solution is not None and solution.optima:
            base = carried_over(problem, solution.base)
        neighbour = None if solution is None else solution.base
        base = base or fit_all_rows(problem, neighbour, are_large(task.folds))
        optima = {} if solution is None else solution.optima
        solution = Solution(base, task, optima)
        settle_folds(solution, labels.fittable)
        influence = solution.influence() if task.wants_influence else np.zeros(len(task.folds))
        coefs = None if solution.coefs is None else problem.by_output(solution.coefs)[None]
        wanted = None if coefs is None else Coefficients(problem.centre, coefs)
        yield Outcome(solution.logits, solution.status, influence, wanted)


def balanced(task: Task, labels: Labels, counted: FloatArray) -> list[Labels]:
    """Labels whose classes weigh the same in each training fold, by their `counted` weight.

    Under binary leave-one-out the weights may depend only on the held-out row's class. Each class
    then gets a base of its own, which keeps the first two tiers.
    """
    folds, codes, n_classes = task.folds, labels.codes, labels.n_classes

    def factors(totals: Array) -> Array:
        return totals.sum(axis=-1, keepdims=True) / (n_classes * totals)

    totals, overall = folds.train_tally(codes, n_classes, counted), np.bincount(codes, counted)
    # A fold starts from all rows less its own, so what is left must stand clear of rounding.
    fittable, by_fold = labels.fittable & (totals > 1e-6 * overall).all(axis=1), factors(totals)
    if lacking := np.count_nonzero(labels.fittable & ~fittable):
        warn(f"In {lacking} training folds a class has next to no weight, and can't be balanced.")
    one_out = folds.complementary and folds.tests.single_rows
    if n_classes == 2 and one_out and not task.wants_coefficients:
        held_out = folds.tests.rows
        kinds = np.where(counted[held_out] > 0, codes[held_out], -1)
        groups = [group for kind in (-1, 0, 1) if (group := fittable & (kinds == kind)).any()]
        if groups and all(np.ptp(counted[held_out[group]]) == 0 for group in groups):
            weights = (labels.weight * by_fold[group.argmax()][codes] for group in groups)
            return [
                replace(labels, weight=w, fittable=g) for w, g in zip(weights, groups, strict=True)
            ]
    weight, class_scales = labels.weight * factors(overall)[codes], by_fold / factors(overall)
    return [replace(labels, weight=weight, class_scales=class_scales, fittable=fittable)]
