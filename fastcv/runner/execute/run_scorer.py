"""Calls a measure's scorer, on a fitted estimator or on responses that are known already.

*Responses* are the outputs of a model's methods, such as `predict_proba`.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Collection, Mapping
from numbers import Number
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from fastcv.arrays import Array
from fastcv.errors import warn
from fastcv.runner.plan.scorers import Measure
from fastcv.runner.plan.target import Target


def run_scorer(
    measure: Measure,
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    params: Mapping[str, Any],
    error_score: Any,
) -> Any:
    """Return the measure's score of a fitted estimator: a number, or a dict if it may expand.

    As in scikit-learn, a scorer that fails gives a warning and `error_score`. Its error is raised
    if that is "raise" or None.
    """
    try:
        if y is None:
            score = measure.scorer(estimator, X, **params)
        else:
            score = measure.scorer(estimator, X, y, **params)
    except Exception:
        if error_score in ("raise", None):
            raise
        warn(
            "Scoring failed. The score on this train-test partition for these parameters will be "
            f"set to {error_score}. Details: \n{traceback.format_exc()}"
        )
        return error_score
    if measure.may_expand and isinstance(score, dict):
        return {name: _as_number(value, scorer=name) for name, value in score.items()}
    return _as_number(score, scorer=measure.scorer)


def _as_number(score: Any, scorer: Any) -> Number:
    """Return a scorer's result as a Python number. `scorer` is named in the error if it is none."""
    if hasattr(score, "item") and np.size(score) == 1:
        score = score.item()
    if not isinstance(score, Number):
        raise ValueError(
            f"scoring must return a number, got {score} ({type(score)}) instead. (scorer={scorer})"
        )
    return score


class Replay(BaseEstimator):
    """Stands in for a fitted estimator before a scorer, with responses that are known already.

    It has each of `methods`, such as "predict", and `respond(method, X)` gives their outputs.
    `classes` is None for a regressor.
    """

    def __init__(
        self, methods: Collection[str], respond: Callable[[str, Any], Any], classes: Array | None
    ) -> None:
        self.methods = methods
        self.respond = respond
        self.classes = classes
        if classes is not None:
            self.classes_ = classes

    @classmethod
    def of(cls, target: Target, responses: Mapping[str, Array]) -> Replay:
        """Return a stand-in whose methods take positions in `responses` in place of X."""

        def respond(method: str, positions: Array) -> Array:
            values = responses[method][positions]
            if method == "predict":
                return target.as_given(values)
            return np.array(values)

        return cls(responses, respond, target.classes)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes is None else "classifier"
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or accuracy, as the `score` of scikit-learn's regressors and classifiers does.

        A model that has an engine and another `score` says so in `Model.own_score`.
        """
        metric = r2_score if self.classes is None else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def __getattr__(self, method: str) -> Callable[[Any], Any]:
        """Return the function that replays one of `methods`."""
        if method not in vars(self).get("methods", ()):
            raise AttributeError(method)

        def respond(X: Any) -> Any:
            return self.respond(method, X)

        respond.__name__ = method  # scikit-learn's scorers read it
        return respond
