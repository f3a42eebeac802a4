"""Replacements for scikit-learn's cross-validation functions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import LabelEncoder

from fastcv.arrays import FloatArray
from fastcv.devices import on_device_of, on_host
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import SINGLE, one_metric
from fastcv.runner.plan.target import read_target
from fastcv.runner.score.predictions import predict_rows
from fastcv.runner.score.scores import score_folds
from fastcv.runner.search.nested import plan_nested_or_not

_METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function")


def cross_validate(
    estimator: BaseEstimator,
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
    engine: str = "auto",
) -> dict[str, Any]:
    """Score an estimator on each fold, by one metric or several, and time its fits.

    This is a drop-in for `sklearn.model_selection.cross_validate`. On a fast engine the scores are
    those of converged fits, and `fit_time` is the shared time divided among the folds.

    Parameters
    ----------
    estimator : estimator or pipeline
        Any scikit-learn model, or a search. It is never changed: copies are fitted.
    X : array-like of shape (n_rows, n_columns)
        Whatever the estimator's `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
        The labels or numbers to predict.
    groups : array-like of shape (n_rows,), optional
        A group for each row, for the splitter. With metadata routing, pass it in `params`.
    scoring : str, callable, list or dict, optional
        Metrics for which higher is better: names, scorers, or results of `pooled`. The default is
        the estimator's `score`.
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, where the default is 5 unshuffled folds. It also takes the strings of
        `evaluate`, such as `"loo"` and `"10x10"`, with seed 0.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    verbose : int, default 0
        From 1, joblib reports on refits. From 2, a line is printed for each fold.
    params : dict, optional
        Keywords for the estimator's `fit`. With metadata routing, they go to whatever asks.
    pre_dispatch : int or str, default "2*n_jobs"
        How many refits joblib hands out ahead of its workers.
    return_train_score : bool, default False
        Score each fold's training rows too.
    return_estimator : bool, default False
        Return each fold's fitted estimator. A linear model's is built from the engine's
        coefficients, and any other is refitted.
    return_indices : bool, default False
        Return each fold's training rows and held-out rows.
    error_score : "raise" or float, default nan
        The score of a fold whose fit or scoring fails. With `"raise"`, the error is raised.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"auto"` takes the quickest way. `"fast"` insists on a fast engine. `"refit"` fits the
        estimator as given on each fold, which gives scikit-learn's own numbers at its own speed.

    Returns
    -------
    dict
        `fit_time`, `score_time` and `test_score` are arrays of shape (n_folds,). Several metrics
        have a `test_<name>` each. If asked for, there are also `train_score` or `train_<name>`,
        `estimator`, and `indices` with the keys `train` and `test`.

    Raises
    ------
    ValueError
        If an argument is invalid, or if every fit fails.
    NoFastPathError
        If no fast engine takes the work, and `engine="fast"` or a Dask X rules out refitting.
    TypeError
        If `estimator` is not an instance with a `fit` method.

    Examples
    --------
    >>> from fastcv import cross_validate
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> sorted(cross_validate(LogisticRegression(), X, y, scoring=["accuracy", "roc_auc"]))
    ['fit_time', 'score_time', 'test_accuracy', 'test_roc_auc']
    """
    request = read_request(
        "cross_validate",
        estimator,
        X,
        y,
        groups=groups,
        scoring=scoring,
        cv=cv,
        n_jobs=n_jobs,
        verbose=verbose,
        params=params,
        pre_dispatch=pre_dispatch,
        error_score=error_score,
        engine=engine,
    )
    needs = Needs(
        measures=request.measures, training=return_train_score, estimators=return_estimator
    )
    plan = plan_nested_or_not(request, needs)
    scores = score_folds(plan, verbose, replan=plan_nested_or_not)
    scores.report_failures(error_score)

    # The tables are (candidates, folds), and the estimator is the only candidate.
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
            "test": tuple(folds.test_sets),
        }
    for name, table in scores.test.items():
        result[f"test_{name}"] = table[0]
        if return_train_score:
            result[f"train_{name}"] = scores.train[name][0]
    return result


def cross_val_score(
    estimator: BaseEstimator,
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
    engine: str = "auto",
) -> FloatArray:
    """Score an estimator on the held-out rows of each fold.

    This is a drop-in for `sklearn.model_selection.cross_val_score`. On a fast engine the scores
    are those of converged fits.

    Parameters
    ----------
    estimator : estimator or pipeline
        Any scikit-learn model, or a search. It is never changed: copies are fitted.
    X : array-like of shape (n_rows, n_columns)
        Whatever the estimator's `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
        The labels or numbers to predict.
    groups : array-like of shape (n_rows,), optional
        A group for each row, for the splitter. With metadata routing, pass it in `params`.
    scoring : str or callable, optional
        One metric for which higher is better: a name, a scorer, or the result of `pooled`. The
        default is the estimator's `score`.
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, where the default is 5 unshuffled folds. It also takes the strings of
        `evaluate`, such as `"loo"` and `"10x10"`, with seed 0.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    verbose : int, default 0
        From 1, joblib reports on refits. From 2, a line is printed for each fold.
    params : dict, optional
        Keywords for the estimator's `fit`. With metadata routing, they go to whatever asks.
    pre_dispatch : int or str, default "2*n_jobs"
        How many refits joblib hands out ahead of its workers.
    error_score : "raise" or float, default nan
        The score of a fold whose fit or scoring fails. With `"raise"`, the error is raised.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"auto"` takes the quickest way. `"fast"` insists on a fast engine. `"refit"` fits the
        estimator as given on each fold, which gives scikit-learn's own numbers at its own speed.

    Returns
    -------
    ndarray of shape (n_folds,)
        Each fold's score.

    Raises
    ------
    ValueError
        If an argument is invalid, if `scoring` has several metrics, or if every fit fails.
    NoFastPathError
        If no fast engine takes the work, and `engine="fast"` or a Dask X rules out refitting.
    TypeError
        If `estimator` is not an instance with a `fit` method.

    Examples
    --------
    >>> from fastcv import cross_val_score
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> print(cross_val_score(LogisticRegression(), X, y, cv=5).mean().round(4))
    0.9508
    """
    result = cross_validate(
        estimator,
        X,
        y,
        groups=groups,
        scoring=one_metric("cross_val_score", scoring),
        cv=cv,
        n_jobs=n_jobs,
        verbose=verbose,
        params=params,
        pre_dispatch=pre_dispatch,
        error_score=error_score,
        engine=engine,
    )
    return result["test_score"]


def cross_val_predict(
    estimator: BaseEstimator,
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
    engine: str = "auto",
) -> Any:
    """Predict each row with the model of the fold that holds it out.

    This is a drop-in for `sklearn.model_selection.cross_val_predict`. On a fast engine the
    predictions are those of converged fits.

    Parameters
    ----------
    estimator : estimator or pipeline
        Any scikit-learn model, or a search. It is never changed: copies are fitted.
    X : array-like of shape (n_rows, n_columns)
        Whatever the estimator's `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
        The labels or numbers to predict.
    groups : array-like of shape (n_rows,), optional
        A group for each row, for the splitter. With metadata routing, pass it in `params`.
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, where the default is 5 unshuffled folds. It also takes the strings of
        `evaluate`, such as `"loo"` and `"10x10"`, with seed 0.
        Each row must be held out exactly once.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    verbose : int, default 0
        From 1, joblib reports on refits.
    params : dict, optional
        Keywords for the estimator's `fit`. With metadata routing, they go to whatever asks.
    pre_dispatch : int or str, default "2*n_jobs"
        How many refits joblib hands out ahead of its workers.
    method : {"predict", "predict_proba", "predict_log_proba", "decision_function"}
        The estimator's method whose output is returned. The default is `"predict"`.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"auto"` takes the quickest way. `"fast"` insists on a fast engine. `"refit"` fits the
        estimator as given on each fold, which gives scikit-learn's own numbers at its own speed.

    Returns
    -------
    ndarray
        The method's output for each row of X, in X's order. Where the method gives a sparse
        matrix, or a list with an array for each target, so does this.

    Raises
    ------
    ValueError
        If an argument is invalid, or if the folds don't hold out each row once. The error of a
        fit that fails is raised as it is.
    NoFastPathError
        If no fast engine takes the work, and `engine="fast"` or a Dask X rules out refitting.
    TypeError
        If `estimator` is not an instance with a `fit` method.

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
    request = read_request(
        "cross_val_predict",
        estimator,
        X,
        y,
        groups=groups,
        cv=cv,
        n_jobs=n_jobs,
        verbose=verbose,
        params=params,
        pre_dispatch=pre_dispatch,
        error_score="raise",
        engine=engine,
    )
    times_held_out = np.bincount(request.folds.test_sets.rows, minlength=request.folds.n_rows)
    if not (times_held_out == 1).all():
        raise ValueError("cross_val_predict only works for partitions")
    if method != "predict" and y is not None:
        request = _with_numbered_classes(request)
    predictions = predict_rows(plan_nested_or_not(request, Needs(methods=[method])))
    return on_device_of(X, predictions)


def _with_numbered_classes(request: Request) -> Request:
    """Return the request with the labels in each column of y replaced by numbers from 0.

    scikit-learn does this too, so as to place the columns of a fold that lacks a class.
    """
    labels = np.asarray(on_host(request.y))
    numbers = np.apply_along_axis(LabelEncoder().fit_transform, axis=0, arr=labels)
    return replace(request, y=numbers, target=read_target(request.estimator, numbers))


def validation_curve(
    estimator: BaseEstimator,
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
    engine: str = "auto",
) -> tuple[FloatArray, FloatArray]:
    """Score the training rows and the held-out rows of each fold, for each value of a parameter.

    This is a drop-in for `sklearn.model_selection.validation_curve`. On a fast engine the scores
    are those of converged fits.

    Parameters
    ----------
    estimator : estimator or pipeline
        Any scikit-learn model, or a search. It is never changed: copies are fitted.
    X : array-like of shape (n_rows, n_columns)
        Whatever the estimator's `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The labels or numbers to predict.
    param_name : str
        The parameter to vary, as `set_params` names it.
    param_range : array-like of shape (n_values,)
        Its values.
    groups : array-like of shape (n_rows,), optional
        A group for each row, for the splitter. With metadata routing, pass it in `params`.
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, where the default is 5 unshuffled folds. It also takes the strings of
        `evaluate`, such as `"loo"` and `"10x10"`, with seed 0.
    scoring : str or callable, optional
        One metric for which higher is better: a name, a scorer, or the result of `pooled`. The
        default is the estimator's `score`.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    pre_dispatch : int or str, default "all"
        How many refits joblib hands out ahead of its workers.
    verbose : int, default 0
        From 1, joblib reports on refits. From 2, a line is printed for each fold.
    error_score : "raise" or float, default nan
        The score of a fold whose fit or scoring fails. With `"raise"`, the error is raised.
    params : dict, optional
        Keywords for the estimator's `fit`. With metadata routing, they go to whatever asks.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"auto"` takes the quickest way. `"fast"` insists on a fast engine. `"refit"` fits the
        estimator as given on each fold, which gives scikit-learn's own numbers at its own speed.

    Returns
    -------
    train_scores : ndarray of shape (n_values, n_folds)
        The scores on the training rows.
    test_scores : ndarray of shape (n_values, n_folds)
        The scores on the held-out rows.

    Raises
    ------
    ValueError
        If an argument is invalid, or if `scoring` has several metrics.
    NoFastPathError
        If no fast engine takes the work, and `engine="fast"` or a Dask X rules out refitting.
    TypeError
        If `estimator` is not an instance with a `fit` method.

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
    request = read_request(
        "validation_curve",
        estimator,
        X,
        y,
        scoring=one_metric("validation_curve", scoring),
        candidates=[{param_name: value} for value in param_range],
        groups=groups,
        cv=cv,
        n_jobs=n_jobs,
        pre_dispatch=pre_dispatch,
        verbose=verbose,
        error_score=error_score,
        params=params,
        engine=engine,
    )
    plan = make_plan(request, Needs(measures=request.measures, training=True))
    scores = score_folds(plan, verbose)
    return scores.train[SINGLE], scores.test[SINGLE]
