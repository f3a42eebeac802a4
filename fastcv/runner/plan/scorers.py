"""Resolves `scoring` into measures, and runs scikit-learn's scorers."""

from __future__ import annotations

import copy
import difflib
import functools
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    brier_score_loss,
    check_scoring,
    f1_score,
    get_scorer,
    get_scorer_names,
    jaccard_score,
    make_scorer,
    multilabel_confusion_matrix,
    precision_score,
    r2_score,
    recall_score,
    roc_auc_score,
    root_mean_squared_error,
)

from fastcv.arrays import Array
from fastcv.compat.private import metric_function, response_methods
from fastcv.errors import warn
from fastcv.metrics.catalogue import METRICS, NEGATED, Metric, full_name
from fastcv.metrics.positive import default_positive
from fastcv.runner.plan.target import Target

SINGLE = "score"
"""The key of a metric that was not given one."""

POOLED_ELSEWHERE = (
    "pooled() needs the held-out rows of all folds, which only fastcv's own functions and "
    "searches give it, and not a search with callbacks"
)

_OF_POSITIVE = {
    "f1": f1_score,
    "precision": precision_score,
    "recall": recall_score,
    "sensitivity": recall_score,
    "specificity": recall_score,
    "jaccard": jaccard_score,
    "average_precision": average_precision_score,
    "neg_brier_score": brier_score_loss,
}
_OTHER_NAMES = {
    **dict.fromkeys(("auroc", "aucroc"), "roc_auc"),
    **dict.fromkeys(("ap", "auprc", "aucpr", "prauc"), "average_precision"),
}
_OWN_RATES = ("sensitivity", "specificity")
_named_scorer = functools.cache(get_scorer)  # each look-up would be a twentieth of a small call


@dataclass(frozen=True)
class Measure:
    """One metric of `scoring`."""

    spec: Any
    """As it was given: a name, a scorer, or None for the estimator's own `score`."""
    scorer: Any
    """What gives it for a fitted estimator. None where only `evaluate` can, as for a loss."""
    methods: tuple[str, ...] | None
    """The responses that it can be computed from, best first; None if it needs the estimator."""
    params: Mapping[str, Any] = field(default_factory=dict)
    may_expand: bool = False
    """Whether it is all of `scoring`, and so may return a dict of several metrics."""
    pooled: bool = False
    """Whether each fold gets the score of all the held-out rows of its repeat."""
    positive: int | None = None
    """The position of the positive class, where fastcv chose it and not scikit-learn."""

    @property
    def ranks(self) -> bool:
        """Whether it compares the scores of different rows."""
        function = metric_function(self.scorer)[0]
        of_scores = self.methods is not None and "predict" not in self.methods
        return of_scores and function in (roc_auc_score, average_precision_score)

    @property
    def name(self) -> str | None:
        return self.spec if isinstance(self.spec, str) else None


@dataclass(frozen=True, repr=False)
class PooledScoring:
    """What `pooled` gives. It is callable only so that scikit-learn takes it for a `scoring`."""

    metric: Any

    def __repr__(self) -> str:
        return f"pooled({self.metric!r})"

    def __call__(self, *_: Any, **__: Any) -> float:
        raise TypeError(POOLED_ELSEWHERE)

    @property
    def gain(self) -> Any:
        """The metric in a form for which higher is better."""
        if not isinstance(self.metric, str):
            return self.metric
        name = full_name(self.metric)
        return {**NEGATED, "q2": "r2", "error_rate": "accuracy"}.get(name, name)


def read_measures(estimator: Any, scoring: Any, target: Target | None) -> dict[str, Measure]:
    named = named_metrics(scoring)
    specs = {SINGLE: scoring} if named is None else named
    return {key: _measure(estimator, spec, target, named is None) for key, spec in specs.items()}


def named_metrics(scoring: Any) -> dict[str, Any] | None:
    """Several metrics by name, or None if `scoring` is a single one."""
    if not isinstance(scoring, dict | list | tuple | set):
        return None
    names = [name for name in scoring if isinstance(name, str)]
    if not names or len(set(names)) < len(scoring):
        check_scoring(None, scoring)  # raises the error that names the cause
    return scoring if isinstance(scoring, dict) else {name: name for name in names}


def one_metric(caller: str, scoring: Any) -> dict[str, Any]:
    """`scoring` for a function that returns a single array, so that it can't expand."""
    if named_metrics(scoring) is not None:
        raise ValueError(f"{caller} takes one metric in scoring; cross_validate takes several")
    return {SINGLE: scoring}


def _measure(estimator: Any, spec: Any, target: Target | None, alone: bool) -> Measure:
    if isinstance(spec, PooledScoring):
        measure = _measure(estimator, spec.gain, target, alone)
        require_scorer(measure)
        if measure.methods is None or target is None:
            raise ValueError(
                "pooled() takes a metric's name or a make_scorer, and needs y to be one column of "
                "labels, or finite numbers"
            )
        if not any(hasattr(estimator, method) for method in measure.methods):
            raise ValueError(f"{spec} needs {' or '.join(measure.methods)}, which the model lacks")
        if measure.name in _OF_POSITIVE and target.n_classes == 2 and target.position_of(1) is None:
            # scikit-learn's own scorer takes the label 1 for positive, and fails without one.
            measure = with_positive(measure, target, usual_positive(target))
        return replace(measure, pooled=True)
    spec = full_name(spec) if isinstance(spec, str) else spec
    if not isinstance(spec, str):
        scorer = check_scoring(estimator, scoring=spec)
    elif spec in get_scorer_names():
        scorer = copy.copy(_named_scorer(spec))
    elif spec in METRICS:
        scorer = _own_scorer(spec)
    else:
        close = difflib.get_close_matches(spec.lower(), {*METRICS, *get_scorer_names()}, n=3)
        if meant := _OTHER_NAMES.get(spec.lower().replace("_", "").replace("-", "")):
            close = [meant]
        hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
        raise ValueError(
            f"unknown metric {spec!r} in scoring.{hint} sklearn.metrics.get_scorer_names() lists "
            "scikit-learn's; fastcv adds ACC, SN, SP, MCC, AUC, 'sensitivity', 'specificity', "
            "and losses such as 'log_loss' and 'rmse'."
        )
    methods = ("predict",) if spec is None else response_methods(scorer)
    measure = Measure(spec, scorer, methods, may_expand=alone)
    if measure.name in _OWN_RATES and target and target.n_classes == 2:
        return with_positive(measure, target, usual_positive(target))
    return measure


def usual_positive(target: Target) -> int:
    """The position of the positive class where none is named. It matters only of two classes."""
    if target.classes is None or target.n_classes != 2:
        return 1
    n_second = int(np.count_nonzero(target.values))
    return default_positive(target.classes.tolist(), [len(target.values) - n_second, n_second])


def with_positive(measure: Measure, target: Target, positive: int) -> Measure:
    """The measure for this positive class, if it is a named one that has such a class."""
    name = measure.name or ""
    if target.classes is None or target.n_classes != 2:
        return measure
    negative_label, positive_label = target.classes[[1 - positive, positive]].tolist()
    if name in _OF_POSITIVE:
        methods = measure.methods or ("predict",)
        scorer = make_scorer(
            _OF_POSITIVE[name],
            response_method=methods,
            pos_label=negative_label if name == "specificity" else positive_label,
            greater_is_better=name != "neg_brier_score",
        )
        return replace(measure, scorer=scorer, methods=methods, positive=positive)
    if name.endswith("_likelihood_ratio"):
        function, _, sign = metric_function(_named_scorer(name))
        scorer = make_scorer(
            functools.partial(_with_true_for, positive_label, function), greater_is_better=sign > 0
        )
        return replace(measure, scorer=scorer, positive=positive)
    return measure


def _with_true_for(label: Any, function: Any, y_true: Any, y_pred: Any) -> float:
    """For a metric that always takes the greater label for positive."""
    return function(np.asarray(y_true) == label, np.asarray(y_pred) == label)


def metric_of_scorer(measure: Measure, n_classes: int) -> Metric | None:
    """fastcv's own AUC, R² or RMSE, if the measure is a `make_scorer` of just that."""
    function, options, sign = metric_function(measure.scorer)
    if not options and measure.methods == ("predict",) and n_classes == 0:
        if function is r2_score and sign > 0:
            return METRICS["r2"]
        if function is root_mean_squared_error:
            return METRICS["rmse" if sign > 0 else NEGATED["rmse"]]
    plain = set(options) <= {"multi_class", "average"} and sign > 0
    if not (measure.ranks and function is roc_auc_score and plain and measure.methods):
        return None
    if n_classes == 2:
        return METRICS["roc_auc_ovr" if measure.methods[0] == "predict_proba" else "roc_auc"]
    if options.get("multi_class") != "ovr":
        return None
    names = {"macro": "roc_auc_ovr", "weighted": "roc_auc_ovr_weighted"}
    return METRICS.get(names.get(options.get("average", "macro"), ""))


def _own_scorer(name: str) -> Any:
    """For the names that fastcv adds, and for which higher is better."""
    if name == "sensitivity_macro":
        return make_scorer(recall_score, average="macro", pos_label=None, zero_division=0)
    if name == "specificity_macro":
        return make_scorer(_specificity_macro)
    return None


def require_scorer(measure: Measure) -> None:
    """For the drop-ins, which take only what scikit-learn could score."""
    name = measure.spec
    if measure.scorer is not None:
        return
    if name == "tweedie_deviance":
        raise ValueError("'tweedie_deviance' is a loss that only fastcv.evaluate gives")
    if METRICS[name].loss:
        raise ValueError(
            f"scoring={name!r} is a loss, and here higher must be better: use "
            f"{NEGATED.get(name, 'accuracy')!r}, or fastcv.evaluate"
        )
    if name == "q2":
        raise ValueError("'q2' is R² pooled over the folds: use pooled('r2'), or fastcv.evaluate")
    if name.startswith("calibration"):
        raise ValueError(
            f"a higher {name} is not better, so it can't rank models; fastcv.evaluate reports it"
        )
    raise ValueError(
        f"scoring={name!r} needs a classifier and exactly two classes; for more, use '{name}_macro'"
    )


def _specificity_macro(y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
    negatives = multilabel_confusion_matrix(y_true, y_pred, sample_weight=sample_weight)[:, 0]
    total = negatives.sum(axis=1)
    # Weighted counts come from differences, so an empty one may be rounding error.
    some = total > 1e-12 * (len(y_true) if sample_weight is None else np.sum(sample_weight))
    return float(np.sum(negatives[some, 0] / total[some]) / len(total))


def run_scorer(
    measure: Measure, estimator: Any, X: Any, y: Any, params: Mapping[str, Any], error_score: Any
) -> Any:
    """A number, or a dict of them if the measure may expand. Errors go as in scikit-learn."""
    try:
        score = measure.scorer(estimator, *([X] if y is None else [X, y]), **params)
    except Exception:
        if error_score in ("raise", None):
            raise
        warn(
            "Scoring failed. The score on this train-test partition for these parameters will be "
            f"set to {error_score}. Details: \n{traceback.format_exc()}"
        )
        return error_score
    if measure.may_expand and isinstance(score, dict):
        return {name: _number(value, name) for name, value in score.items()}
    return _number(score, measure.scorer)


def _number(score: Any, scorer: Any) -> Any:
    score = score.item() if hasattr(score, "item") and np.size(score) == 1 else score
    if not isinstance(score, Number):
        raise ValueError(
            f"scoring must return a number, got {score} ({type(score)}) instead. (scorer={scorer})"
        )
    return score


class Replay(BaseEstimator):
    """Stands in for a fitted estimator before a scorer, with responses that are known already.

    `respond(method, X)` gives them. `classes` is None for a regressor.
    """

    def __init__(self, methods: Any, respond: Callable[[str, Any], Any], classes: Any) -> None:
        self.methods = methods
        self.respond = respond
        self.classes = classes
        if classes is not None:
            self.classes_ = classes

    @classmethod
    def of(cls, target: Target, responses: Mapping[str, Array]) -> Replay:
        """Its "X" is positions in the responses."""

        def respond(method: str, positions: Array) -> Array:
            values = responses[method][positions]
            return target.as_given(values) if method == "predict" else np.array(values)

        return cls(responses, respond, target.classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes is None else "classifier"
        return tags

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The default score of a model that has an engine, unless it has an `own_score`."""
        metric = r2_score if self.classes is None else accuracy_score
        return metric(y, self.predict(X), sample_weight=sample_weight)

    def __getattr__(self, method: str) -> Callable[[Any], Any]:
        if method not in vars(self).get("methods", ()):
            raise AttributeError(method)

        def respond(X: Any) -> Any:
            return self.respond(method, X)

        respond.__name__ = method
        return respond
