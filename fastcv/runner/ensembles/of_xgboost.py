"""XGBoost's tree booster, through its public interface and without importing it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.runner.ensembles.largest_fit import LargestFit

# XGBoost takes any keyword, so those that are known to be safe are listed. Not among them are
# `early_stopping_rounds`, which goes back to the best round, `callbacks`, and dart's `rate_drop`.
_SAFE_PARAMS = {
    # The rounds and the loss
    *("n_estimators", "booster", "learning_rate", "eta", "objective", "base_score", "num_class"),
    *("scale_pos_weight", "huber_slope", "quantile_alpha", "tweedie_variance_power"),
    # The trees
    *("tree_method", "grow_policy", "max_depth", "max_leaves", "num_parallel_tree"),
    *("multi_strategy", "monotone_constraints", "interaction_constraints"),
    # Penalties
    *("gamma", "min_split_loss", "min_child_weight", "max_delta_step", "reg_alpha", "alpha"),
    *("reg_lambda", "lambda"),
    # Sampling
    *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    *("feature_weights", "random_state", "seed"),
    # The columns
    *("missing", "max_bin", "enable_categorical", "feature_types", "max_cat_to_onehot"),
    "max_cat_threshold",
    # No effect on the model
    *("n_jobs", "nthread", "device", "verbosity", "silent", "eval_metric", "importance_type"),
    *("validate_parameters", "use_label_encoder"),
}


class XGBoostFit(LargestFit):
    """An XGBoost model, which can be asked to predict from a range of its rounds."""

    # In `XGBRFClassifier` and `XGBRFRegressor`, `n_estimators` counts the trees of a single round.
    kinds = ("xgboost.XGBClassifier", "xgboost.XGBRegressor")
    safe_fit_params = (
        "sample_weight",
        "base_margin",
        "eval_set",
        "sample_weight_eval_set",
        "verbose",
    )

    @classmethod
    def are_safe(cls, params: Mapping[str, Any]) -> bool:
        # Later rounds rescale earlier ones in "dart", and overwrite them in "gblinear".
        return params.keys() <= _SAFE_PARAMS and params.get("booster", "gbtree") == "gbtree"

    def keep_first(self, smaller: BaseEstimator, n_rounds: int) -> None:
        self.predict_with(smaller, iteration_range=(0, n_rounds))
