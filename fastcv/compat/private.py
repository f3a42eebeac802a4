"""Every private name of scikit-learn that fastcv uses. Where one is gone, the work is refitted."""

from __future__ import annotations

import inspect
from typing import Any

import sklearn
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, make_scorer

from fastcv.errors import Declined

# The private class of what `make_scorer` returns.
_METRIC_SCORER = type(make_scorer(accuracy_score))
_SCORER_ATTRIBUTES = ("_response_method", "_score_func", "_kwargs", "_sign")


def _require_attribute(owner: object, name: str) -> Any:
    """Return a private attribute, or raise `Declined` if this release doesn't have it."""
    if not hasattr(owner, name):
        raise Declined(
            f"scikit-learn {sklearn.__version__} has no {type(owner).__name__}.{name}, which "
            "fastcv reads; a newer fastcv may be fast again"
        )
    return getattr(owner, name)


def validate(estimator: BaseEstimator) -> None:
    """Raise the error that `fit` would raise for an invalid parameter or pipeline step."""
    _require_attribute(estimator, "_parameter_constraints")
    validate_params = _require_attribute(estimator, "_validate_params")
    validate_params()
    if hasattr(estimator, "steps"):
        validate_steps = _require_attribute(estimator, "_validate_steps")
        validate_steps()


def has_callbacks(estimator: BaseEstimator) -> bool:
    """Return whether callbacks, its own or a parent's, expect to watch each of its fits."""
    return any(name.startswith("_") and "callback" in name for name in vars(estimator))


def keep_first_iterations(booster: BaseEstimator, n_iterations: int) -> None:
    """Make a fitted `HistGradientBoosting` predict from its first iterations alone.

    The list of its trees is replaced and not changed, so a shallow copy may share it.
    """
    booster._predictors = _require_attribute(booster, "_predictors")[:n_iterations]


def _is_readable(scorer: object) -> bool:
    """Return whether a scorer comes from `make_scorer`, with the attributes that fastcv reads."""
    if type(scorer) is not _METRIC_SCORER:
        return False
    return all(hasattr(scorer, name) for name in _SCORER_ATTRIBUTES)


def response_methods(scorer: Any) -> tuple[str, ...] | None:
    """Return the names of the estimator's methods that a scorer may call, the preferred first.

    Returns None if that can't be told, so that the scorer needs the fitted estimator itself.
    """
    if not _is_readable(scorer):
        return None
    methods = scorer._response_method
    if methods is None:
        return None
    if isinstance(methods, str):
        return (methods,)
    return tuple(methods)


def metric_function(scorer: Any) -> tuple[Any, dict[str, Any], int]:
    """Return the metric function, its keyword arguments and the sign that `make_scorer` was given.

    For any other scorer the function is None.
    """
    if not _is_readable(scorer):
        return None, {}, 1
    return scorer._score_func, scorer._kwargs, scorer._sign


def takes_weights(scorer: Any) -> bool:
    """Return whether a scorer, or an estimator's `score` method, takes `sample_weight`."""
    if isinstance(scorer, _METRIC_SCORER):
        accepts_weights = _require_attribute(scorer, "_accept_sample_weight")
        return bool(accepts_weights())
    return "sample_weight" in inspect.signature(scorer).parameters
