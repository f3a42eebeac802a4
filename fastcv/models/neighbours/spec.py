"""Reads `KNeighborsClassifier` and `KNeighborsRegressor`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters

_POWERS = {
    **dict.fromkeys(("manhattan", "cityblock", "l1"), 1.0),
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    "chebyshev": np.inf,
}


@dataclass(frozen=True)
class Neighbours(Model):
    """Averages the targets, or the class indicators, of the k nearest training rows."""

    engine = "neighbours"
    title = "nearest neighbours"
    kinds = ("sklearn.KNeighborsClassifier", "sklearn.KNeighborsRegressor")
    path = ("n_neighbors",)

    k: int = 5
    power: float = 2.0
    """The p of the Minkowski distance."""
    by_distance: bool = False
    algorithm: str = "auto"
    """scikit-learn's search, which decides how its distances are rounded."""
    input_error: float = 0.0
    """How much the steps in front round a distance, as a part of the data's extent."""

    @classmethod
    def read(cls, estimator: Any) -> Neighbours:
        understood = {"n_neighbors", "weights", "algorithm", "leaf_size", "p", "metric", "n_jobs"}
        check_parameters(estimator, understood)
        if callable(estimator.weights):
            raise Declined(
                "the neighbours engine takes weights='uniform' or 'distance', no function"
            )
        metric = estimator.metric if isinstance(estimator.metric, str) else ""
        power = {**_POWERS, "minkowski": estimator.p}.get(metric)
        if power is None or power < 1:
            raise Declined("the neighbours engine takes only Minkowski metrics with p of 1 or more")
        if estimator.n_neighbors is None:
            raise Declined("n_neighbors is not a number")
        by_distance = estimator.weights == "distance"
        return cls(int(estimator.n_neighbors), float(power), by_distance, estimator.algorithm)

    def obstacle(self, job: Job) -> Feature | str | None:
        if job.scaler and job.scaler.scales:
            return Feature.STANDARD_SCALER  # it is then read as a map
        only_shifts = [Feature.STANDARD_SCALER, Feature.SCALER_WEIGHTS] if job.scaler else []
        return job.beyond(*only_shifts, Feature.SPARSE_CODES, Feature.MAPS)

    def refit_work(self, job: Job) -> float:
        return job.n_rows**2 * (1 + job.n_columns / 50)

    def least_fits(self, job: Job) -> float:
        """Large folds share no index, and any that has a tie is refitted as well."""
        return 6

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.neighbours.solver import solve

        return solve(task)
