"""Runs the cascade on a log mean. The loss is a mean, so each fold has a strength of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from fastcv.arrays import FloatArray, unit_weights
from fastcv.errors import BadData, Declined
from fastcv.fold_stats.scales import fold_scales
from fastcv.models.contract import Batch, Task
from fastcv.models.glm.path import Objective
from fastcv.models.glm.scalar import Scalar
from fastcv.models.glm.tweedie.kernels import poisson, tweedie
from fastcv.models.glm.ways import Ways

# The kernels' exponential levels off at 600, and scikit-learn's overflows soon after.
_FARTHEST = 500
_LINK = {"predict": lambda predictors: np.exp(predictors)[:, None]}


class Poisson(Scalar):
    kernels: ClassVar = poisson
    steepness = 1.0

    def skews(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        return curvatures


class Tweedie(Scalar):
    kernels: ClassVar = tweedie
    steepness = 1.0

    def skews(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        rising = (2 - self.shape) * np.exp(predictors)
        falling = (self.shape - 1) * target
        share = np.nan_to_num(rising / (rising + falling), nan=1.0)
        return curvatures * (share - (self.shape - 1))


def solve(task: Task) -> Iterator[Batch]:
    model = task.models[0]
    folds = task.folds
    y = np.ascontiguousarray(task.target[:, 0])
    if task.target.shape[1] > 1:
        raise Declined("the model takes one target")
    refused = y <= 0 if model.power == 2 else y < 0
    if refused.any():
        need = "positive" if model.power == 2 else "0 or more"
        # Only `fit` refuses such a row, so the folds that hold it out can be refitted.
        error = BadData if folds.trains_on_any(refused).mean() > 0.5 else Declined
        raise error(
            f"y is out of the valid range of the loss: it must be {need}, and row {y.argmin()} "
            f"has {y.min():g} (counting from 0)"
        )
    weight = unit_weights(len(y)) if task.weight is None else task.weight
    totals = folds.train_tally(np.zeros(len(y), dtype=np.int64), 1, task.weight)[:, 0]
    fittable = folds.trains_on_any(weight * y > 0)
    scales = fold_scales(task.rows, task.scaler, folds)
    totals = np.where(fittable, totals, weight.sum())
    on_intercept = 0.0 if model.intercept else None
    loss = Poisson if model.power == 1 else Tweedie
    y = np.where(weight > 0, y, 1.0)
    objective = Objective(loss, y, weight, on_intercept, scales, fittable, shape=model.power)
    whole = model.alpha == 0 or np.allclose(totals, weight.sum(), 1e-12, 0)
    objective = replace(objective, has_whole_base=bool(whole))
    ways = Ways(task, on_intercept, np.inf)
    order = np.argsort([-one.alpha for one in task.models])
    outcomes = ways.solve_path(objective, [task.models[c].alpha * totals for c in order])
    for candidate, outcome in zip(order, outcomes, strict=True):
        outcome.predictors[np.abs(outcome.predictors) > _FARTHEST] = np.nan
        yield outcome.batch(candidate, _LINK)
