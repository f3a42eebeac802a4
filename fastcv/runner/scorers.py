"""scikit-learn scorers: making them from names, and running them on held-out responses."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import (
    accuracy_score,
    check_scoring,
    get_scorer_names,
    make_scorer,
    multilabel_confusion_matrix,
    r2_score,
    recall_score,
)

from fastcv.arrays import Array
from fastcv.metrics.catalogue import METRICS, NEGATED
from fastcv.recipes.sklearn_private import MetricScorer
from fastcv.runner.request import Target

_ADDED = ("sensitivity", "specificity", "sensitivity_macro", "specificity_macro")


def unknown_metric(name: str, known: Collection[str]) -> ValueError:
    close = difflib.get_close_matches(name.lower(), known, n=3)
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    return ValueError(
        f"unknown metric {name!r} in scoring.{hint} sklearn.metrics.get_scorer_names() lists "
        "scikit-learn's; fastcv adds 'sensitivity' and 'specificity', and losses in evaluate()."
    )


def default_positive(target: Target | None) -> int:
    """The number of the positive class: that of the label 1 if there is one, or else the second."""
    position = None if target is None else target.position_of(1)
    return 1 if position is None else position


def sklearn_scorer(estimator: Any, scoring: Any, target: Target | None, raise_exc: bool) -> Any:
    """`check_scoring`, with fastcv's own names too. Higher is better for all of them."""

    def resolve(spec: Any) -> Any:
        if not isinstance(spec, str) or spec in get_scorer_names():
            return spec
        if spec not in METRICS:
            raise unknown_metric(spec, [*get_scorer_names(), *_ADDED])
        if METRICS[spec].loss:
            raise ValueError(
                f"scoring={spec!r} is a loss, and here higher must be better: use "
                f"{NEGATED.get(spec, 'accuracy')!r}, or fastcv.evaluate"
            )
        if spec == "q2":
            raise ValueError("'q2' is R² pooled over the folds, which only fastcv.evaluate gives")
        if spec == "sensitivity_macro":
            return make_scorer(recall_score, average="macro", pos_label=None, zero_division=0)
        if spec == "specificity_macro":
            return make_scorer(_specificity_macro)
        if target is None or target.classes is None or target.n_classes != 2:
            raise ValueError(
                f"scoring={spec!r} needs a classifier and exactly two classes; for more, use "
                f"'{spec}_macro'"
            )
        position = default_positive(target)
        label = target.classes[position if spec == "sensitivity" else 1 - position]
        return make_scorer(recall_score, pos_label=label)

    named = named_metrics(scoring)
    if named is None:
        return check_scoring(estimator, scoring=resolve(scoring))
    resolved = {name: resolve(spec) for name, spec in named.items()}
    return check_scoring(estimator, scoring=resolved, raise_exc=raise_exc)


def _specificity_macro(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    negatives = multilabel_confusion_matrix(y_true, y_pred, sample_weight=sample_weight)[:, 0]
    total = negatives.sum(axis=1)
    # Weighted counts come from differences, so an empty one may be rounding error.
    some = total > 1e-12 * (len(y_true) if sample_weight is None else np.sum(sample_weight))
    return float(np.sum(negatives[some, 0] / total[some]) / len(total))


def named_metrics(scoring: Any) -> dict[str, Any] | None:
    """Several metrics by name, or None if `scoring` is a single one."""
    if isinstance(scoring, dict):
        return scoring
    if not isinstance(scoring, list | tuple | set):
        return None
    if not scoring or not all(isinstance(name, str) for name in scoring):
        raise ValueError(
            f"a list in scoring must hold metric names, got {scoring!r}; or use a dict"
        )
    if len(set(scoring)) < len(scoring):
        raise ValueError(f"scoring names a metric twice: {scoring!r}")
    return {name: name for name in scoring}


def response_methods(scorer: Any) -> tuple[str, ...] | None:
    """The methods a scorer may call, best first; None if it needs the fitted estimator itself."""
    if type(scorer) is not MetricScorer:
        return None
    methods = scorer._response_method
    return (methods,) if isinstance(methods, str) else tuple(methods)


class Replay(BaseEstimator):
    """Stands in for a fitted estimator before a scorer. Its "X" is positions in the responses."""

    def __init__(self, target: Target, responses: Mapping[str, Array]) -> None:
        self.target, self.responses = target, responses
        if target.classes is not None:
            self.classes_ = target.classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.target.classes is None else "classifier"
        return tags

    def score(self, positions: Array, y: Any, sample_weight: Any = None) -> float:
        """The default score of every model that has an engine."""
        metric = r2_score if self.target.classes is None else accuracy_score
        return metric(y, self.predict(positions), sample_weight=sample_weight)

    def __getattr__(self, method: str) -> Callable[[Array], Array]:
        if method not in vars(self).get("responses", ()):
            raise AttributeError(method)

        def respond(positions: Array) -> Array:
            values = self.responses[method][positions]
            return self.target.as_given(values) if method == "predict" else np.array(values)

        respond.__name__ = method
        return respond
