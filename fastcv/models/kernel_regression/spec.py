"""Reads fastcv's own estimator of Nadaraya–Watson regression."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from sklearn.base import BaseEstimator

from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.routes import Cost

# An exponential costs about this many multiply-adds.
_EXP_WORK = 20


def prediction_work(n_rows: int, n_columns: int, n_bandwidths: int, n_targets: int) -> int:
    """Return the multiply-adds of predicting at one point from `n_rows` training rows."""
    return n_rows * (n_columns + n_bandwidths * (_EXP_WORK + n_targets))


@dataclass(frozen=True)
class NadarayaWatson(Model):
    """Predicts the mean of y, weighted by weight · exp(−distance² / (2 bandwidth²))."""

    engine = "kernel_regression"
    title = "kernel regression"
    kinds = ("fastcv.KernelRegression",)
    path = ("bandwidth",)

    bandwidth: float = 1.0

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Model:
        """Return the estimator as plain data. A bandwidth that `fit` refuses raises here too."""
        return cls(estimator._checked_bandwidth())

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if job.scaler:
            return Feature.STANDARD_SCALER  # it is then read as a map
        return job.beyond(Feature.WEIGHTS, Feature.SEPARATE_TARGETS)

    def refit_cost(self, workload: Workload) -> Cost:
        """Return an infinite cost: a refit loads the same kernels, so it never saves time."""
        return Cost(seconds=math.inf)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate a pass over the training rows for each held-out row."""
        work = prediction_work(
            n_rows=workload.n_rows,
            n_columns=workload.n_columns,
            n_bandwidths=len(workload.models),
            n_targets=workload.n_targets,
        )
        n_held_out = len(workload.folds.test_sets.rows)
        return Cost.of_work(n_held_out * work, entries=3 * workload.n_entries)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.kernel_regression.solver import solve

        return solve(task)
