"""Resolves `scoring` into measures.

A *measure* is one metric of `scoring`. A *pooled* one is taken over all the held-out rows of a
repeat, and not fold by fold. *Responses* are the outputs of a model's methods, such as
`predict_proba`.
"""

from __future__ import annotations

import copy
import difflib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import (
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
from fastcv.metrics.catalogue import METRICS, NEGATED, Metric, full_name
from fastcv.metrics.positive import default_positive
from fastcv.runner.plan.target import Target

SINGLE = "score"
"""The key of a metric that was not given one."""

POOLED_ELSEWHERE = (
    "pooled() needs the held-out rows of all folds, which only fastcv's own functions and "
    "searches give it, and not a search with callbacks"
)

# For each name that has a positive class, scikit-learn's function that takes it as `pos_label`.
_FUNCTIONS_WITH_POS_LABEL = {
    "f1": f1_score,
    "precision": precision_score,
    "recall": recall_score,
    "sensitivity": recall_score,
    "specificity": recall_score,
    "jaccard": jaccard_score,
    "average_precision": average_precision_score,
    "neg_brier_score": brier_score_loss,
}
# Names that other libraries use, which are too unlike ours for a spelling match.
_SUGGESTED_NAMES = {
    **dict.fromkeys(("auroc", "aucroc", "cindex", "cstatistic"), "roc_auc"),
    "slope": "calibration_slope",
    **dict.fromkeys(("ap", "auprc", "aucpr", "prauc"), "average_precision"),
}
# scikit-learn has no scorers by these names, so fastcv always chooses their positive class.
_ADDED_RATES = ("sensitivity", "specificity")
_named_scorer = functools.cache(get_scorer)  # each look-up would be a twentieth of a small call


@dataclass(frozen=True)
class Measure:
    """One metric of `scoring`."""

    spec: Any
    """As it was given: a name, a scorer, or None for the estimator's own `score`."""
    scorer: Any
    """Gives the score of a fitted estimator. None where only `evaluate` can, as for a loss."""
    methods: tuple[str, ...] | None
    """The estimator's methods that it can be computed from, best first.

    None if it needs the fitted estimator itself.
    """
    params: Mapping[str, Any] = field(default_factory=dict)
    """Keywords for the scorer, such as `sample_weight`, with a value for every row of X."""
    may_expand: bool = False
    """Whether it is all of `scoring`, and so may return a dict of several metrics."""
    pooled: bool = False
    """Whether each fold gets the score of all the held-out rows of its repeat."""
    positive: int | None = None
    """The position of the positive class, where fastcv chose it and not scikit-learn."""

    @property
    def ranks(self) -> bool:
        """Whether it compares the scores of different rows, as AUC and average precision do."""
        if self.methods is None or "predict" in self.methods:
            return False
        function, _, _ = metric_function(self.scorer)
        return function in (roc_auc_score, average_precision_score)

    @property
    def name(self) -> str | None:
        """The metric's name, or None if it was not given by name."""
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


def read_measures(
    estimator: BaseEstimator, scoring: Any, target: Target | None
) -> dict[str, Measure]:
    """Return a measure for each metric in `scoring`, by its key. A lone one's key is `SINGLE`."""
    specs = named_metrics(scoring)
    if specs is None:
        return {SINGLE: _read_measure(estimator, scoring, target, may_expand=True)}
    return {
        key: _read_measure(estimator, spec, target, may_expand=False) for key, spec in specs.items()
    }


def named_metrics(scoring: Any) -> dict[str, Any] | None:
    """Return the metrics of a list or dict by their keys, or None if `scoring` is a single one."""
    if not isinstance(scoring, dict | list | tuple | set):
        return None
    names = [name for name in scoring if isinstance(name, str)]
    if not names or len(set(names)) < len(scoring):
        check_scoring(None, scoring)  # raises the error that names the cause
    if isinstance(scoring, dict):
        return scoring
    return {name: name for name in names}


def one_metric(caller: str, scoring: Any) -> dict[str, Any]:
    """Return a single metric as a dict of one, so that its scorer may not return several scores.

    It is for the functions that return one array of scores. Several metrics raise `ValueError`.
    """
    if named_metrics(scoring) is not None:
        raise ValueError(f"{caller} takes one metric in scoring; cross_validate takes several")
    return {SINGLE: scoring}


def _read_measure(
    estimator: BaseEstimator, spec: Any, target: Target | None, *, may_expand: bool
) -> Measure:
    """Return the measure for a name, a scorer, the result of `pooled`, or None."""
    if isinstance(spec, PooledScoring):
        measure = _read_measure(estimator, spec.gain, target, may_expand=may_expand)
        return _as_pooled(measure, spec, estimator, target)
    if isinstance(spec, str):
        spec = full_name(spec)
        scorer = _scorer_named(spec)
    else:
        scorer = check_scoring(estimator, scoring=spec)
    methods = ("predict",) if spec is None else response_methods(scorer)
    measure = Measure(spec, scorer, methods, may_expand=may_expand)
    if measure.name in _ADDED_RATES and target is not None:
        return with_positive(measure, target, usual_positive(target))
    return measure


def _as_pooled(
    measure: Measure, spec: PooledScoring, estimator: BaseEstimator, target: Target | None
) -> Measure:
    """Mark the measure as pooled. Raise `ValueError` if held-out responses can't give it."""
    require_scorer(measure)
    if measure.methods is None or target is None:
        raise ValueError(
            "pooled() takes a metric's name or a make_scorer, and needs y to be one column of "
            "labels, or finite numbers"
        )
    if not any(hasattr(estimator, method) for method in measure.methods):
        raise ValueError(f"{spec} needs {' or '.join(measure.methods)}, which the model lacks")
    if measure.name in _FUNCTIONS_WITH_POS_LABEL and target.position_of(1) is None:
        # scikit-learn's own scorer takes the label 1 for positive, and fails without one.
        measure = with_positive(measure, target, usual_positive(target))
    return replace(measure, pooled=True)


def _scorer_named(name: str) -> Any:
    """Return the scorer of this name. Raise `ValueError` if no metric has the name.

    A metric of fastcv's has None if it is a loss, or if it still needs its positive class.
    """
    if name in get_scorer_names():
        return copy.copy(_named_scorer(name))
    if name == "sensitivity_macro":
        return make_scorer(recall_score, average="macro", pos_label=None, zero_division=0)
    if name == "specificity_macro":
        return make_scorer(_specificity_macro)
    if name in METRICS:
        return None
    raise ValueError(
        f"unknown metric {name!r} in scoring.{_suggestion(name)} "
        "sklearn.metrics.get_scorer_names() lists scikit-learn's; fastcv adds ACC, SN, SP, MCC, "
        "AUC, 'sensitivity', 'specificity', and losses such as 'log_loss' and 'rmse'."
    )


def _suggestion(unknown_name: str) -> str:
    """Return " Did you mean ...?" with the closest names of metrics, or "" if none is close."""
    lowercase = unknown_name.lower()
    letters = lowercase.replace("_", "").replace("-", "")
    if letters in _SUGGESTED_NAMES:
        close_names = [_SUGGESTED_NAMES[letters]]
    else:
        close_names = difflib.get_close_matches(lowercase, {*METRICS, *get_scorer_names()}, n=3)
    if not close_names:
        return ""
    return f" Did you mean {' or '.join(map(repr, close_names))}?"


def usual_positive(target: Target) -> int:
    """Return the position of the positive class where the user names none.

    It matters only for two classes. Any other target gets 1. `default_positive` chooses by the
    labels and their counts.
    """
    if target.classes is None or target.n_classes != 2:
        return 1
    n_second = int(np.count_nonzero(target.values))
    n_first = len(target.values) - n_second
    return default_positive(target.classes.tolist(), [n_first, n_second])


def scorer_for_class(name: str, classes: Array, positive_label: Any) -> Any:
    """Return a scorer of the named metric that takes `positive_label` for the positive class.

    `classes` are y's distinct labels. Returns None unless there are two, and the metric depends on
    which of them is positive. The name alone then says all that a scorer would.
    """
    if len(classes) != 2:
        return None
    name = full_name(name)
    labels = classes.tolist()
    position = labels.index(positive_label)
    # The specificity is the recall of the negative class.
    pos_label = labels[1 - position] if name == "specificity" else labels[position]
    if name.endswith("_likelihood_ratio"):
        function, _, sign = metric_function(_named_scorer(name))
        on_booleans = functools.partial(_with_true_for, pos_label, function)
        return make_scorer(on_booleans, greater_is_better=sign > 0)
    if name not in _FUNCTIONS_WITH_POS_LABEL:
        return None
    methods = None if name in _ADDED_RATES else response_methods(_named_scorer(name))
    return make_scorer(
        _FUNCTIONS_WITH_POS_LABEL[name],
        response_method=methods or ("predict",),
        pos_label=pos_label,
        greater_is_better=name != "neg_brier_score",
    )


def with_positive(measure: Measure, target: Target, positive: int) -> Measure:
    """Return the measure with `target.classes[positive]` as its positive class.

    It is unchanged if it was not given by name, or if `scorer_for_class` has no scorer for it.
    """
    if measure.name is None or target.classes is None or target.n_classes != 2:
        return measure
    scorer = scorer_for_class(measure.name, target.classes, target.classes[positive])
    if scorer is None:
        return measure
    methods = measure.methods or ("predict",)
    return replace(measure, scorer=scorer, methods=methods, positive=positive)


def _with_true_for(label: Any, function: Callable[..., float], y_true: Any, y_pred: Any) -> float:
    """Call a metric that always takes the greater label for positive, with `label` as True."""
    return function(np.asarray(y_true) == label, np.asarray(y_pred) == label)


def metric_of_scorer(measure: Measure, n_classes: int) -> Metric | None:
    """Return fastcv's own AUC, R² or RMSE if the measure's scorer computes just that, or None.

    That scores all folds in one call, where the scorer takes a call for each.
    """
    function, options, sign = metric_function(measure.scorer)
    if not options and measure.methods == ("predict",) and n_classes == 0:
        if function is r2_score and sign > 0:
            return METRICS["r2"]
        if function is root_mean_squared_error:
            return METRICS["rmse" if sign > 0 else NEGATED["rmse"]]
    if not (function is roc_auc_score and measure.ranks and measure.methods):
        return None
    if sign <= 0 or set(options) - {"multi_class", "average"}:
        return None
    if n_classes == 2:
        reads_probabilities = measure.methods[0] == "predict_proba"
        return METRICS["roc_auc_ovr" if reads_probabilities else "roc_auc"]
    if options.get("multi_class") != "ovr":
        return None
    average = options.get("average", "macro")
    if average == "macro":
        return METRICS["roc_auc_ovr"]
    if average == "weighted":
        return METRICS["roc_auc_ovr_weighted"]
    return None


def require_scorer(measure: Measure) -> None:
    """Raise `ValueError` for a metric that has no scorer, and that only `evaluate` can report."""
    if measure.scorer is not None:
        return
    name = measure.spec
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
    """Return the mean over classes of TN / (TN + FP). A class with no negatives counts as 0."""
    negatives = multilabel_confusion_matrix(y_true, y_pred, sample_weight=sample_weight)[:, 0]
    total = negatives.sum(axis=1)
    # Weighted counts come from differences, so an empty one may be rounding error.
    has_negatives = total > 1e-12 * (
        len(y_true) if sample_weight is None else np.sum(sample_weight)
    )
    return float(np.sum(negatives[has_negatives, 0] / total[has_negatives]) / len(total))
