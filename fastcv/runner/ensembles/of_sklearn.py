"""scikit-learn's forests and boosters.

Their early stopping looks only back and keeps every round, so it stops all sizes in the same place.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.compat.private import keep_first_iterations
from fastcv.runner.ensembles.largest_fit import LargestFit


class TreesFit(LargestFit):
    """A forest or `GradientBoosting`, which predicts from `estimators_` alone."""

    kinds = (
        "sklearn.ExtraTreesClassifier",
        "sklearn.ExtraTreesRegressor",
        "sklearn.GradientBoostingClassifier",
        "sklearn.GradientBoostingRegressor",
        "sklearn.RandomForestClassifier",
        "sklearn.RandomForestRegressor",
    )

    def keep_first(self, smaller: BaseEstimator, n_rounds: int) -> None:
        smaller.estimators_ = self.model.estimators_[:n_rounds]


class AdaBoostFit(LargestFit):
    """AdaBoost, which divides its votes by the sum of all `estimator_weights_`."""

    kinds = ("sklearn.AdaBoostClassifier", "sklearn.AdaBoostRegressor")

    def keep_first(self, smaller: BaseEstimator, n_rounds: int) -> None:
        smaller.estimators_ = self.model.estimators_[:n_rounds]
        smaller.estimator_weights_ = self.model.estimator_weights_[:n_rounds]


class HistGradientBoostingFit(LargestFit):
    """`HistGradientBoosting`, which keeps its trees in a private list."""

    kinds = ("sklearn.HistGradientBoostingClassifier", "sklearn.HistGradientBoostingRegressor")
    count_name = "max_iter"
    safe_fit_params = ("sample_weight", "X_val", "y_val", "sample_weight_val")

    def __init__(
        self, model: BaseEstimator, data: Sequence[Any], fit_params: Mapping[str, Any]
    ) -> None:
        super().__init__(model, data, fit_params)
        # This raises `Declined` if the private list is gone, before any candidate relies on it.
        keep_first_iterations(self.model, self.model.max_iter)

    def keep_first(self, smaller: BaseEstimator, n_rounds: int) -> None:
        keep_first_iterations(smaller, n_rounds)
