"""Solves the regressions whose linear predictor is the logarithm of the mean."""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fastcv.arrays import FloatArray, unit_weights
from fastcv.errors import BadData, Declined
from fastcv.fold_stats.scales import fold_scales
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Task
from fastcv.models.glm.objective import GlmObjective
from fastcv.models.glm.scalar import ScalarProblem
from fastcv.models.glm.tweedie.kernels import poisson, tweedie
from fastcv.models.glm.tweedie.spec import Tweedie
from fastcv.models.glm.ways import RouteSolver

# The kernels' exponential levels off at 600, and scikit-learn's overflows soon after.
_LARGEST_LOG_MEAN = 500
_LINK = {"predict": lambda predictors: np.exp(predictors)[:, None]}


class PoissonLoss(ScalarProblem):
    """The loss e^t − y t of a log mean t."""

    kernels: ClassVar = poisson
    steepness = 1.0

    def third_derivatives(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        return curvatures


class TweedieLoss(ScalarProblem):
    """The loss whose curvature at a log mean t is (2 − p) e^((2−p)t) + (p − 1) y e^((1−p)t).

    The power p is the `loss_parameter`.
    """

    kernels: ClassVar = tweedie
    steepness = 1.0

    def third_derivatives(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        """Return the curvature times the mean rate of its rising and its falling term."""
        power = self.loss_parameter
        rising = (2 - power) * np.exp(predictors)
        falling = (power - 1) * target
        rising_share = np.nan_to_num(rising / (rising + falling), nan=1.0)
        return curvatures * (rising_share - (power - 1))


def solve(task: Task[Tweedie]) -> Iterator[Batch]:
    """Yield all folds' held-out log means for each alpha, the largest first.

    A fold that trains on no positive y, or whose log mean nearly overflows, is left to
    scikit-learn.
    """
    model = task.models[0]
    folds = task.folds
    y = np.ascontiguousarray(task.target[:, 0])
    check_range(y, model.power, folds)
    weight = unit_weights(len(y)) if task.weight is None else task.weight
    fittable = folds.trains_on_any(weight * y > 0)

    # scikit-learn takes the mean loss, so a fold's strength is alpha times its total weight.
    one_class = np.zeros(len(y), dtype=np.int64)
    fold_weights = folds.train_tally(one_class, 1, task.weight)[:, 0]
    fold_weights = np.where(fittable, fold_weights, weight.sum())
    base_is_full_fit = model.alpha == 0 or np.allclose(
        fold_weights, weight.sum(), rtol=1e-12, atol=0
    )
    objective = GlmObjective(
        loss=PoissonLoss if model.power == 1 else TweedieLoss,
        target=np.where(weight > 0, y, 1.0),
        weight=weight,
        intercept_penalty=0.0 if model.intercept else None,
        scales=fold_scales(task.rows, task.scaler, folds),
        fittable=fittable,
        loss_parameter=model.power,
        base_is_full_fit=bool(base_is_full_fit),
    )

    order = np.argsort([-candidate.alpha for candidate in task.models])
    strengths = [task.models[candidate].alpha * fold_weights for candidate in order]
    solver = RouteSolver(task, objective.intercept_penalty, looseness=np.inf)
    for candidate, outcome in zip(order, solver.solve_path(objective, strengths), strict=True):
        outcome.predictors[np.abs(outcome.predictors) > _LARGEST_LOG_MEAN] = np.nan
        yield outcome.as_batch(candidate, _LINK)


def check_range(y: FloatArray, power: float, folds: Folds) -> None:
    """Raise if a target is outside the loss's range: `BadData` if most folds train on one.

    Only `fit` refuses such a row, so otherwise `Declined` lets the folds that hold it out run.
    """
    if power == 2:
        is_invalid = y <= 0
        valid_range = "positive"
    else:
        is_invalid = y < 0
        valid_range = "0 or more"
    if not is_invalid.any():
        return
    message = (
        f"y is out of the valid range of the loss: it must be {valid_range}, and row {y.argmin()} "
        f"has {y.min():g} (counting from 0)"
    )
    if folds.trains_on_any(is_invalid).mean() > 0.5:
        raise BadData(message)
    raise Declined(message)
