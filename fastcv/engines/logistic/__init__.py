"""The logistic-regression engine. docs/logistic.md derives its bounds."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from fastcv.arrays import FloatArray, indices
from fastcv.engines.contract import Batch, Task
from fastcv.engines.logistic.base import carried_over, fit_all_rows
from fastcv.engines.logistic.cascade import settle_folds
from fastcv.engines.logistic.problem import Penalty, Problem
from fastcv.engines.logistic.solution import Solution
from fastcv.engines.scaling import fold_scales, robust_centre
from fastcv.errors import Declined


def _probabilities(logits: FloatArray) -> FloatArray:
    second = expit(logits)
    return np.column_stack([1 - second, second])


_LINK = {
    "decision_function": lambda logits: logits,
    "predict": lambda logits: (logits > 0).astype(np.int64),
    "predict_proba": _probabilities,
    "predict_log_proba": lambda logits: np.log(_probabilities(logits)),
}


def solve(task: Task) -> Iterator[Batch]:
    rows, scaler, models = task.rows, task.recipe.scaler, task.recipe.models
    if task.n_classes != 2:
        raise Declined(f"the logistic engine takes two classes, and y has {task.n_classes}")
    if rows.n_columns > rows.n_rows:
        raise Declined("the logistic engine takes no more columns than rows")
    weight = np.ones(rows.n_rows) if task.recipe.weight is None else task.recipe.weight
    # Weights are scaled to a mean of 1, so that the solver's thresholds mean the same on any data.
    unit, intercept = weight.mean(), models[0].intercept
    scales = fold_scales(rows, scaler, task.folds)
    centre = robust_centre(rows) if intercept else np.zeros(rows.n_columns)
    sign, weight = 2.0 * task.target - 1.0, weight / unit
    fittable = task.folds.trains_on_all(task.target, 2)
    solution: Solution | None = None
    for candidate in np.argsort([model.C for model in models]):
        strength = 1 / (models[candidate].C * unit)
        penalty = Penalty(strength, rows.n_columns, intercept, scales if strength else None)
        problem, base = Problem(rows, sign, weight, centre, penalty), None
        if solution is not None and solution.optima:
            base = carried_over(problem, solution.base)
        base = base or fit_all_rows(problem, None if solution is None else solution.base)
        optima = {} if solution is None else solution.optima
        solution = Solution(base, task.folds, task.rtol, task.progress, optima)
        settle_folds(solution, fittable)
        values, status = solution.logits[None], solution.status[None]
        folds = indices(len(task.folds))
        yield Batch(np.array([candidate]), folds, values, _LINK, status, solution.influence)
