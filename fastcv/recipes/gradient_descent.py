"""Reads `GradientDescentLogistic`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, Scaler, check_parameters

if TYPE_CHECKING:
    from fastcv.estimators.gradient_descent import Schedule


@dataclass(frozen=True)
class GradientDescent(Model):
    """Fixed steps down the summed log loss. Where they stop is the model, converged or not."""

    engine = "gradient_descent"
    path = ("learning_rate", "max_iter", "tol", "init")

    schedule: Schedule

    def obstacle_to(self, scaler: Scaler) -> str | None:
        if scaler.is_standard:
            return None
        return "the gradient descent engine follows no other scaler than a plain StandardScaler"


def read_gradient_descent(estimator: Any) -> GradientDescent:
    check_parameters(estimator, GradientDescent.path)
    try:
        return GradientDescent(estimator._checked_schedule())
    except ValueError as error:
        raise Declined(str(error)) from error
