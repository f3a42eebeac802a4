"""Reads `GradientDescentLogistic`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sklearn.base import BaseEstimator

from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.routes import Cost

LANES = 8
"""The problems that the kernel steps together. Fewer take just as long."""
# A sigmoid costs about this many multiply-adds.
_SIGMOID_WORK = 20
# Step t moves by about this / t or less, so `tol` is met within about this / `tol` steps.
_FIRST_MOVE = 0.3
# On scaled columns, steps swing for ever once the learning rate times the rows is above about this.
_STABLE_RATE = 8


class Schedule(NamedTuple):
    """The parameters of `GradientDescentLogistic`, once they are checked."""

    learning_rate: float = 0.01
    max_iter: int = 1000
    tol: float = 0.01
    init: float = 1.0


def step_work(n_problems: int, n_rows: int, n_coefficients: int) -> int:
    """Return the multiply-adds of one step of some two-class problems on one design matrix."""
    return max(LANES, n_problems) * n_rows * (2 * n_coefficients + _SIGMOID_WORK)


@dataclass(frozen=True)
class GradientDescent(Model):
    """Fixed steps down the summed log loss. Where they stop is the model, converged or not."""

    engine = "gradient_descent"
    title = "gradient descent"
    kinds = ("fastcv.GradientDescentLogistic",)
    path = ("learning_rate", "max_iter", "tol", "init")

    schedule: Schedule = Schedule()  # noqa: RUF009  (a tuple can't be changed)

    @classmethod
    def read(cls, estimator: BaseEstimator) -> GradientDescent:
        """Return the estimator as plain data. A parameter that `fit` refuses raises here too."""
        return cls(estimator._checked_schedule())

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        return job.beyond(Feature.STANDARD_SCALER, Feature.SCALER_WEIGHTS)

    def refit_cost(self, workload: Workload) -> Cost:
        """Return an infinite cost: a refit loads the same kernels, so it never saves time."""
        return Cost(seconds=math.inf)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the steps of every candidate, fold and one-vs-rest class."""
        problems_per_fold = workload.n_classes if workload.n_classes > 2 else 1
        work = step_work(
            n_problems=problems_per_fold * len(workload.folds),
            n_rows=workload.n_rows,
            n_coefficients=workload.n_columns + 1,
        )
        n_steps = sum(_likely_steps(model.schedule, workload.n_rows) for model in workload.models)
        return Cost.of_work(n_steps * work, entries=2 * workload.n_entries)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.gradient_descent.solver import solve

        return solve(task)


def _likely_steps(schedule: Schedule, n_rows: int) -> float:
    """Guess how many steps a descent takes. Only the data can tell where it meets `tol`."""
    if schedule.tol == 0 or schedule.learning_rate * n_rows > _STABLE_RATE:
        return schedule.max_iter
    return min(schedule.max_iter, 1 + _FIRST_MOVE / schedule.tol)
