"""Replacements for scikit-learn's cross-validation functions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.preprocessing import LabelEncoder

from fastcv.arrays import FloatArray
from fastcv.devices import beside, on_host
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.plan import Needs, make_plan
from fastcv.runner.plan.scorers import SINGLE, one_metric
from fastcv.runner.plan.target import read_target
from fastcv.runner.score.predictions import predict_rows
from fastcv.runner.score.scores import score_folds
from fastcv.runner.search.nested import plan_nested_or_not

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
) -> dict[str, Any]:
    """Drop-in for `sklearn.model_selection.cross_validate`.

    `cv` also takes the strings of `evaluate`, with seed 0. On a fast engine the scores are those
    of converged fits, and `fit_time` is the shared time divided among the folds.

    Examples
    --------
    >>> from fastcv import cross_validate
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> sorted(cross_validate(LogisticRegression(), X, y, scoring=["accuracy", "roc_auc"]))
    ['fit_time', 'score_time', 'test_accuracy', 'test_roc_auc']
    """
    given = {"groups": groups, "cv": cv, "params": params, "scoring": scoring}
    options: dict[str, Any] = {"n_jobs": n_jobs, "verbose": verbose, "pre_dispatch": pre_dispatch}
    request = read_request(
        "cross_validate", estimator, X, y, error_score=error_score, **given, **options
    )
    needs = Needs((), request.measures, return_train_score, return_estimator)
    scores = score_folds(plan_nested_or_not(request, needs), verbose)
    scores.report_failures(error_score)
    result: dict[str, Any] = {
        "fit_time": scores.fit_time[0].copy(),
        "score_time": scores.score_time[0].copy(),
    }
    if return_estimator:
        result["estimator"] = scores.estimators
    if return_indices:
        folds = request.folds
        result["indices"] = {
            "train": tuple(folds.train(fold) for fold in range(len(folds))),
            "test": tuple(folds.tests[fold] for fold in range(len(folds))),
        }
    for name, table in scores.test.items():
        result[f"test_{name}"] = table[0]
        if return_train_score:
            result[f"train_{name}"] = scores.train[name][0]
    return result


def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: float | str = np.nan,
) -> FloatArray:
    """Drop-in for `sklearn.model_selection.cross_val_score`.

    `cv` also takes the strings of `evaluate`, with seed 0. On a fast engine the scores are those
    of converged fits.

    Examples
    --------
    >>> from fastcv import cross_val_score
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> print(cross_val_score(LogisticRegression(), X, y, cv=5).mean().round(4))
    0.9508
    """
    given = {"groups": groups, "cv": cv, "params": params, "error_score": error_score}
    options: dict[str, Any] = {"n_jobs": n_jobs, "verbose": verbose, "pre_dispatch": pre_dispatch}
    scoring = one_metric("cross_val_score", scoring)
    return cross_validate(estimator, X, y, scoring=scoring, **given, **options)["test_score"]


def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """Drop-in for `sklearn.model_selection.cross_val_predict`.

    `cv` also takes the strings of `evaluate`, with seed 0, as long as each row is held out once.

    Examples
    --------
    >>> from fastcv import cross_val_predict
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [0, 0, 1, 0, 1, 1]
    >>> cross_val_predict(LogisticRegression(), X, y, cv="loo", method="predict_proba")[0].round(4)
    array([0.8047, 0.1953])
    """
    if method not in _METHODS:
        raise ValueError(f"method must be one of {_METHODS}, got {method!r}")
    given = {"groups": groups, "cv": cv, "params": params, "error_score": "raise"}
    options: dict[str, Any] = {"n_jobs": n_jobs, "verbose": verbose, "pre_dispatch": pre_dispatch}
    request = read_request("cross_val_predict", estimator, X, y, **given, **options)
    folds = request.folds
    if not (np.bincount(folds.tests.rows, minlength=folds.n_rows) == 1).all():
        raise ValueError("cross_val_predict only works for partitions")
    if method != "predict" and y is not None:
        # scikit-learn numbers the classes, so as to place the columns of a fold that lacks one.
        labels = np.asarray(on_host(request.y))
        numbered = np.apply_along_axis(LabelEncoder().fit_transform, 0, labels)
        request = replace(request, y=numbered, target=read_target(estimator, numbered))
    return beside(X, predict_rows(plan_nested_or_not(request, Needs([method]))))


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    params: dict[str, Any] | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Drop-in for `sklearn.model_selection.validation_curve`: training and test scores.

    Examples
    --------
    >>> from fastcv import validation_curve
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> train, test = validation_curve(Ridge(), X, y, param_name="alpha", param_range=[0.1, 1, 10])
    >>> test.mean(axis=1).round(2)
    array([0.48, 0.41, 0.14])
    """
    given = {"groups": groups, "cv": cv, "params": params, "error_score": error_score}
    given |= {"scoring": one_metric("validation_curve", scoring)}
    given |= {"candidates": [{param_name: value} for value in param_range]}
    options: dict[str, Any] = {"n_jobs": n_jobs, "verbose": verbose, "pre_dispatch": pre_dispatch}
    request = read_request("validation_curve", estimator, X, y, **given, **options)
    scores = score_folds(make_plan(request, Needs((), request.measures, training=True)), verbose)
    return scores.train[SINGLE], scores.test[SINGLE]
