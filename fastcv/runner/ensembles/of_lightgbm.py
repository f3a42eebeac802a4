"""LightGBM, through its public interface and without importing it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.runner.ensembles.largest_fit import LargestFit

# LightGBM takes any keyword, under many aliases, so those that are known to be safe are listed. Not
# among them are early stopping, and `num_iterations` and its like, which override `n_estimators`.
_SAFE_PARAMS = {
    # The rounds and the loss
    *("n_estimators", "boosting_type", "learning_rate", "objective", "boost_from_average"),
    *("num_class", "class_weight", "is_unbalance", "scale_pos_weight", "sigmoid", "alpha"),
    *("fair_c", "tweedie_variance_power"),
    # The trees
    *("num_leaves", "max_depth", "extra_trees", "linear_tree", "monotone_constraints"),
    *("monotone_constraints_method", "interaction_constraints"),
    # Penalties
    *("min_split_gain", "min_gain_to_split", "min_child_samples", "min_data_in_leaf"),
    *("min_child_weight", "min_sum_hessian_in_leaf", "reg_alpha", "lambda_l1", "reg_lambda"),
    *("lambda_l2", "linear_lambda", "max_delta_step", "path_smooth"),
    # Sampling
    *("subsample", "bagging_fraction", "subsample_freq", "bagging_freq", "colsample_bytree"),
    *("feature_fraction", "colsample_bynode", "feature_fraction_bynode", "data_sample_strategy"),
    *("top_rate", "other_rate", "random_state", "seed", "bagging_seed", "feature_fraction_seed"),
    # The columns
    *("max_bin", "min_data_in_bin", "subsample_for_bin", "use_missing", "zero_as_missing"),
    *("feature_pre_filter", "cat_l2", "cat_smooth", "max_cat_threshold", "max_cat_to_onehot"),
    "min_data_per_group",
    # No effect on the model, but for rounding
    *("n_jobs", "num_threads", "device", "device_type", "deterministic", "force_col_wise"),
    *("force_row_wise", "verbose", "verbosity", "metric", "importance_type"),
}
# In "dart", later rounds rescale earlier ones.
_SAFE_BOOSTING_TYPES = ("gbdt", "goss", "rf")


class LightGBMFit(LargestFit):
    """A LightGBM model, which can be asked to predict from its first iterations.

    A round that finds no split adds no iteration, and a later round, on another sample of the rows
    or columns, may find one again. So the iterations are counted after each round.
    """

    kinds = ("lightgbm.LGBMClassifier", "lightgbm.LGBMRegressor")
    safe_fit_params = (
        "sample_weight",
        "init_score",
        "categorical_feature",
        "feature_name",
        "eval_set",
        "eval_X",
        "eval_y",
        "eval_sample_weight",
        "eval_metric",
    )

    def __init__(
        self, model: BaseEstimator, data: Sequence[Any], fit_params: Mapping[str, Any]
    ) -> None:
        self._iterations_by_round: list[int] = []

        def count_iterations(state: Any) -> None:
            self._iterations_by_round.append(state.model.current_iteration())

        super().__init__(model, data, {**fit_params, "callbacks": [count_iterations]})

    @classmethod
    def are_safe(cls, params: Mapping[str, Any]) -> bool:
        return params.keys() <= _SAFE_PARAMS and params.get("boosting_type") in _SAFE_BOOSTING_TYPES

    def keep_first(self, smaller: BaseEstimator, n_rounds: int) -> None:
        n_iterations = max(self._iterations_by_round[:n_rounds])
        self.predict_with(smaller, num_iteration=n_iterations)
