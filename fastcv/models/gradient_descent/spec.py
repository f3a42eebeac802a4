"""Reads `GradientDescentLogistic`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model


@dataclass(frozen=True)
class GradientDescent(Model):
    """Fixed steps down the summed log loss. Where they stop is the model, converged or not."""

    engine = "gradient_descent"
    title = "gradient descent"
    kinds = ("fastcv.GradientDescentLogistic",)
    path = ("learning_rate", "max_iter", "tol", "init")

    schedule: Any = None

    @classmethod
    def read(cls, estimator: Any) -> GradientDescent:
        return cls(estimator._checked_schedule())

    def obstacle(self, job: Job) -> Feature | str | None:
        return job.beyond(Feature.STANDARD_SCALER, Feature.SCALER_WEIGHTS)

    def refit_work(self, job: Job) -> float:
        """A refit loads the kernels too."""
        return float("inf")

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.gradient_descent.solver import solve

        return solve(task)
