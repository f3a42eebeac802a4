"""Reads `KernelRegression`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model


@dataclass(frozen=True)
class KernelRegression(Model):
    """Predicts the mean of y, weighted by weight · exp(−distance² / (2 bandwidth²))."""

    engine = "kernel_regression"
    title = "kernel regression"
    kinds = ("fastcv.KernelRegression",)
    path = ("bandwidth",)

    bandwidth: float = 1.0

    @classmethod
    def read(cls, estimator: Any) -> KernelRegression:
        return cls(estimator._checked_bandwidth())

    def obstacle(self, job: Job) -> Feature | str | None:
        if job.scaler:
            return Feature.STANDARD_SCALER  # it is then read as a map
        return job.beyond(Feature.WEIGHTS, Feature.SEPARATE_TARGETS)

    def refit_work(self, job: Job) -> float:
        """A refit loads the kernels too."""
        return float("inf")

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.kernel_regression.solver import solve

        return solve(task)
