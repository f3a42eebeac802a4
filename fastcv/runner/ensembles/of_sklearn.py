"""scikit-learn's forests and boosters.

Their early stopping looks only back and keeps every round, so it stops all sizes in the same place.
"""

from __future__ import annotations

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

    def keep_first(self, smaller: BaseEstimator, n_rounds: int) -> None:
        keep_first_iterations(smaller, n_rounds)
