"""The logistic-regression engine. docs/logistic.md derives its bounds."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from fastcv.arrays import FloatArray, indices
from fastcv.engines.contract import Batch, Task
from fastcv.engines.logistic.cascade import held_out_logits
from fastcv.engines.logistic.problem import Penalty, Problem
from fastcv.engines.scaling import FoldMoments, robust_centre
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
    rows, scaler, (model,) = task.rows, task.recipe.scaler, task.recipe.models
    if task.n_classes != 2:
        raise Declined(f"the logistic engine takes two classes, and y has {task.n_classes}")
    if scaler is not None and scaler.shifts and not model.intercept:
        raise Declined("a scaler that centres needs a model with an intercept to absorb the shift")
    if rows.n_columns > rows.n_rows:
        raise Declined("the logistic engine takes no more columns than rows")
    weight = np.ones(rows.n_rows) if task.recipe.weight is None else task.recipe.weight
    # Weights are scaled to a mean of 1, so that the solver's thresholds mean the same on any data.
    unit = weight.mean()
    scaled = scaler is not None and scaler.scales and np.isfinite(model.C)
    moments = FoldMoments(rows, scaler.weight) if scaler is not None and scaled else None
    penalty = Penalty(1 / (model.C * unit), rows.n_columns, model.intercept, moments)
    centre = robust_centre(rows) if model.intercept else np.zeros(rows.n_columns)
    problem = Problem(rows, 2.0 * task.target - 1.0, weight / unit, centre, penalty)
    fittable = task.folds.trains_on_all(task.target, 2)
    solution = held_out_logits(problem, task.folds, fittable, task.rtol, task.progress)
    yield Batch(
        indices(1),
        indices(len(task.folds)),
        solution.logits[None],
        _LINK,
        solution.status[None],
        solution.influence,
    )
