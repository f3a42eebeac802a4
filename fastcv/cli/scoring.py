"""Chooses a command's metrics, and the scorer by which it tunes, tests and selects.

The leading metric heads the table, and the models are tuned, tested and compared by it.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier

from fastcv.api.evaluate import leading_metric
from fastcv.api.scoring import pooled
from fastcv.cli.inputs import Inputs
from fastcv.cli.models import BuiltModel
from fastcv.metrics.catalogue import METRICS, NEGATED, full_name
from fastcv.runner.plan.scorers import read_measures, scorer_for_class
from fastcv.runner.plan.searches import always_has

_CLASS_METRICS = ("accuracy", "error_rate", "sensitivity", "specificity", "matthews_corrcoef")
_REGRESSION_METRICS = ("rmse", "press", "q2")
# For these metrics, a scorer for which higher is better and which ranks models in the same order.
# R² is among them because it has no value on one row.
_SCORER_NAMES = {
    "error_rate": "accuracy",
    "rmse": NEGATED["mse"],
    "press": NEGATED["mse"],
    "q2": NEGATED["mse"],
    "r2": NEGATED["mse"],
}


def choose_leading_metric(inputs: Inputs, models: list[BuiltModel]) -> str:
    """Return the first metric of --scoring, or else RMSE, or one that suits the classes' sizes."""
    if inputs.args.scoring:
        return typed_metrics(inputs)[0]
    if inputs.is_regression:
        return _REGRESSION_METRICS[0]
    estimators = [model.estimator for model in models]
    return leading_metric(estimators, list(inputs.class_counts.values()))


def rare_class_decides(inputs: Inputs, leading: str) -> bool:
    """Return whether this metric leads in place of accuracy because a class is rare."""
    if inputs.args.scoring or inputs.is_regression:
        return False
    return leading != "accuracy"


def rare_class_makes_auc_lead(inputs: Inputs, leading: str) -> bool:
    """Return whether the leading metric is an AUC that was chosen because a class is rare."""
    return rare_class_decides(inputs, leading) and leading.startswith("roc_auc")


def metrics_for(inputs: Inputs, estimator: BaseEstimator, leading: str) -> list[str]:
    """Return the names of the metrics to report for one model, the leading one first."""
    if inputs.args.scoring:
        metrics = typed_metrics(inputs)
    else:
        metrics = _default_metrics(inputs, estimator)
    return list(dict.fromkeys([leading, *metrics]))


def typed_metrics(inputs: Inputs) -> list[str]:
    """Return the full names of the metrics in --scoring. AUC of many classes is one-vs-rest."""
    is_multiclass = not inputs.is_regression and inputs.positive is None
    metrics = []
    for flag_text in inputs.args.scoring:
        for typed in flag_text.split(","):
            name = typed.strip().lower()
            if name == "auc" and is_multiclass:
                metrics.append("roc_auc_ovr")
            else:
                metrics.append(full_name(name))
    return metrics


def _default_metrics(inputs: Inputs, estimator: BaseEstimator) -> list[str]:
    """Return the metrics without --scoring. AUC is one of them if the classifier gives scores."""
    if inputs.is_regression:
        return list(_REGRESSION_METRICS)
    metrics = list(_CLASS_METRICS)
    if inputs.positive is None:
        if always_has(estimator, "predict_proba"):
            metrics.append("roc_auc_ovr")
    elif always_has(estimator, "decision_function") or always_has(estimator, "predict_proba"):
        metrics.append("roc_auc")
    return metrics


def scorer_name(metric: str, inputs: Inputs) -> str:
    """Return the name of a scorer for which higher is better, and which ranks as `metric` does."""
    if metric in _SCORER_NAMES:
        return _SCORER_NAMES[metric]
    if metric in ("sensitivity", "specificity") and inputs.positive is None:
        return f"{metric}_macro"
    return NEGATED.get(metric, metric)


def make_scoring(metric: str, inputs: Inputs) -> str | Callable[..., float]:
    """Return the `scoring` by which a search or a permutation test goes by this metric.

    It refers to the positive class, and is pooled where the mean over folds would rank otherwise.
    """
    name = scorer_name(metric, inputs)
    scoring = name
    if inputs.positive is not None:
        # This refuses an unknown name before any model is fitted.
        read_measures(DummyClassifier(), name, target=None)
        scoring = scorer_for_class(name, np.unique(inputs.y), inputs.positive) or name
    if needs_pooling(metric):
        return pooled(scoring)
    return scoring


def needs_pooling(metric: str) -> bool:
    """Return whether the mean over folds may rank models unlike the table's pooled value."""
    name = _SCORER_NAMES.get(metric, metric)
    is_mean_over_rows = name in METRICS and METRICS[name].row_mean
    return not is_mean_over_rows
