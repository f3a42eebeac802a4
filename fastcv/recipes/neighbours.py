"""Reads `KNeighborsClassifier` and `KNeighborsRegressor`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, Scaler, check_parameters

_POWERS = {
    **dict.fromkeys(("manhattan", "cityblock", "l1"), 1.0),
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    "chebyshev": np.inf,
}


@dataclass(frozen=True)
class Neighbours(Model):
    """Averages the targets, or the class indicators, of the k nearest training rows."""

    engine = "neighbours"
    path = ("n_neighbors",)

    k: int
    power: float
    """The p of the Minkowski distance."""
    by_distance: bool
    algorithm: str
    """scikit-learn's search, which decides how its distances are rounded."""

    def obstacle_to(self, scaler: Scaler) -> str | None:
        if scaler.scales:
            return (
                "a scaler that is fitted in each fold gives each fold its own distances; "
                "scale X beforehand by known constants for the fast engine"
            )
        return None


def read_neighbours(estimator: Any) -> Neighbours:
    understood = {"n_neighbors", "weights", "algorithm", "leaf_size", "p", "metric", "n_jobs"}
    check_parameters(estimator, understood)
    if callable(estimator.weights):
        raise Declined("the neighbours engine takes weights='uniform' or 'distance', no function")
    metric = estimator.metric if isinstance(estimator.metric, str) else None
    power = {**_POWERS, "minkowski": estimator.p}.get(metric or "")
    if power is None or power < 1:
        raise Declined("the neighbours engine takes only Minkowski metrics with p of 1 or more")
    if estimator.n_neighbors is None:
        raise Declined("n_neighbors is not a number")
    by_distance = estimator.weights == "distance"
    return Neighbours(int(estimator.n_neighbors), float(power), by_distance, estimator.algorithm)
