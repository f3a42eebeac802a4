"""Every private name of scikit-learn that fastcv uses. Where one is gone, the work is refitted."""

from __future__ import annotations

import inspect
from typing import Any

import sklearn
from sklearn.metrics import accuracy_score, make_scorer

from fastcv.errors import Declined

_METRIC_SCORER = type(make_scorer(accuracy_score))


def _private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise Declined(
            f"scikit-learn {sklearn.__version__} has no {type(owner).__name__}.{name}, which "
            "fastcv reads; a newer fastcv may be fast again"
        )
    return getattr(owner, name)


def validate(estimator: Any) -> None:
    """Raise the error that `fit` would raise for an invalid parameter or pipeline step."""
    _private(estimator, "_parameter_constraints")
    _private(estimator, "_validate_params")()
    if hasattr(estimator, "steps"):
        _private(estimator, "_validate_steps")()


def has_callbacks(estimator: Any) -> bool:
    """Whether callbacks, its own or a parent's, expect to watch each of its fits."""
    return any(name.startswith("_") and "callback" in name for name in vars(estimator))


def _is_readable(scorer: Any) -> bool:
    """Whether it comes from `make_scorer`, and has the parts that fastcv reads."""
    parts = ("_response_method", "_score_func", "_kwargs", "_sign")
    return type(scorer) is _METRIC_SCORER and all(hasattr(scorer, part) for part in parts)


def response_methods(scorer: Any) -> tuple[str, ...] | None:
    """The methods that a scorer may call, best first; None if it needs the fitted estimator."""
    methods = scorer._response_method if _is_readable(scorer) else None
    return (methods,) if isinstance(methods, str) else methods and tuple(methods)


def metric_function(scorer: Any) -> tuple[Any, dict[str, Any], int]:
    """The function, options and sign of a `make_scorer`. Any other scorer's function is None."""
    if not _is_readable(scorer):
        return None, {}, 1
    return scorer._score_func, scorer._kwargs, scorer._sign


def takes_weights(scorer: Any) -> bool:
    """Whether a scorer, or an estimator's `score`, takes `sample_weight`."""
    if isinstance(scorer, _METRIC_SCORER):
        return bool(_private(scorer, "_accept_sample_weight")())
    return "sample_weight" in inspect.signature(scorer).parameters
