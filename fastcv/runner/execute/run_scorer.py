"""Calls a measure's scorer, on a fitted estimator or on responses that are known already.

*Responses* are the outputs of a model's methods, such as `predict_proba`.
"""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable, Collection, Mapping
from numbers import Number
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags

from fastcv.arrays import Array, IntArray
from fastcv.errors import warn
from fastcv.runner.plan.scorers import Measure
from fastcv.runner.plan.target import Target
from fastcv.tables import cut_params


def score_estimator(
    measures: Mapping[str, Measure],
    error_score: Any,
    estimator: BaseEstimator,
    n_rows: int,
    rows: IntArray,
    data: Callable[[], tuple[Any, Any]],
) -> dict[str, Any]:
    """Return each measure's score of the fitted estimator on `rows`, whose X and y `data` gives.

    Each scorer runs alone, as scikit-learn's own sharing mixes up their positive classes.
    """
    stand_ins = _stand_ins(estimator, data, measures) if len(measures) > 1 else {}
    scores: dict[str, Any] = {}
    for key, measure in measures.items():
        params = cut_params(measure.params, n_rows, rows)
        X, y = data()
        score = run_scorer(measure, stand_ins.get(key, estimator), X, y, params, error_score)
        if isinstance(score, dict):  # a user's scorer may give several
            scores.update(score)
        else:
            scores[key] = score
    return scores


def _stand_ins(
    estimator: BaseEstimator, data: Callable[[], tuple[Any, Any]], measures: Mapping[str, Measure]
) -> dict[str, Replay]:
    """Return an object to score in the estimator's place, for each measure that reads a response.

    They share one cache, so each response is computed once for all measures.
    """

    @functools.cache
    def response(method: str) -> Any:
        X, _ = data()
        return getattr(estimator, method)(X)

    classes = getattr(estimator, "classes_", None) if is_classifier(estimator) else None
    stand_ins = {}
    for key, measure in measures.items():
        if measure.spec is None or measure.methods is None:
            continue
        methods = [method for method in measure.methods if hasattr(estimator, method)]
        if not methods:
            raise AttributeError(
                f"{type(estimator).__name__} has none of the following attributes: "
                f"{', '.join(measure.methods)}."
            )
        if classes is not None or is_regressor(estimator):
            stand_ins[key] = Replay(methods, lambda method, _: response(method), classes)
    return stand_ins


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
