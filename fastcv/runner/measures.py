"""The metrics of `evaluate`: per fold, and pooled over each repeat's held-out rows."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import check_scoring, get_scorer_names

from fastcv.arrays import Array, FloatArray, Segments
from fastcv.metrics.catalogue import METRICS, NEGATED, Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.recipes.searches import always_has, is_search
from fastcv.runner.request import Target
from fastcv.runner.scorers import Replay, named_metrics, response_methods, unknown_metric

# scikit-learn's named scorers that have a positive class of their own, and no twin in `METRICS`.
_FIXED_POSITIVE = ("jaccard", "positive_likelihood_ratio", "neg_negative_likelihood_ratio")


@dataclass(frozen=True)
class Measure:
    """One of fastcv's metrics, or else a scikit-learn scorer."""

    metric: Metric | None
    scorer: Any
    method: str | None
    """The response that it is computed from; None if it needs the fitted estimator."""

    def of(self, target: Target, held: HeldOut) -> FloatArray:
        """NaN where it is undefined."""
        return self._values(target, held)[0]

    def of_repeats(self, target: Target, pooled: HeldOut) -> FloatArray:
        """As `of`, but an error on every repeat is raised, as the scorer is then at fault."""
        values, errors = self._values(target, pooled)
        if len(errors) == len(values):
            raise errors[0]
        return values

    def _values(self, target: Target, held: HeldOut) -> tuple[FloatArray, list[ValueError]]:
        if self.metric is not None:
            return self.metric(held), []
        replay, truth = Replay(target, held.responses), target.as_given(held.truth)
        values, errors = np.full(len(held.folds), np.nan), []
        with warnings.catch_warnings():
            warnings.simplefilter("error", UndefinedMetricWarning)
            for fold in range(len(values)):
                positions = np.arange(*held.folds.starts[fold : fold + 2])
                try:
                    values[fold] = self.scorer(replay, positions, truth[positions])
                except UndefinedMetricWarning:
                    pass
                except ValueError as error:
                    errors.append(error)
        return values, errors


def read_measures(estimator: Any, scoring: Any, target: Target | None) -> dict[str, Measure]:
    if scoring is None and target is not None:
        scoring = ["accuracy"] if target.n_classes else ["rmse", "r2"]
    specs = named_metrics(scoring) or {scoring if isinstance(scoring, str) else "score": scoring}
    return {name: _measure(estimator, spec, target) for name, spec in specs.items()}


def check_takes_pos_label(scoring: Any) -> None:
    """Refuse a metric that would silently score another class than the one asked for."""
    for spec in (named_metrics(scoring) or {"score": scoring}).values():
        if spec in _FIXED_POSITIVE:
            raise ValueError(
                f"pos_label does not reach the metric {spec!r}; build it with make_scorer, and "
                "name the positive class there"
            )


def _measure(estimator: Any, spec: Any, target: Target | None) -> Measure:
    if isinstance(spec, str):
        many = target is not None and target.n_classes > 2
        averaged = many and spec in ("sensitivity", "specificity")
        metric = METRICS.get(f"{spec}_macro" if averaged else spec)
        if metric is not None and target is not None and metric.suits(target.n_classes):
            return Measure(metric, None, _first_method(estimator, spec, metric.methods))
        if metric is not None and (target is not None or spec not in get_scorer_names()):
            raise ValueError(_mismatch(spec, metric, target))
        if spec not in get_scorer_names():
            raise unknown_metric(spec, {*METRICS, *NEGATED, *get_scorer_names()})
    scorer = check_scoring(estimator, scoring=spec)
    methods = response_methods(scorer)
    if methods is None or target is None:
        return Measure(None, scorer, None)
    return Measure(None, scorer, _first_method(estimator, spec, methods))


def _mismatch(name: str, metric: Metric, target: Target | None) -> str:
    if metric.task == "numbers":
        return f"the metric {name!r} needs a regressor and a numeric y"
    if target is None or target.n_classes == 0:
        return f"the metric {name!r} needs a classifier and one column of class labels"
    others = sorted(other for other in get_scorer_names() if other.startswith(f"{name}_"))
    hint = (
        f"; try {' or '.join(map(repr, others[-2:] if name == 'roc_auc' else others[:2]))}"
        if others
        else ""
    )
    return f"the metric {name!r} needs two classes, and y has {target.n_classes}{hint}"


def _first_method(estimator: Any, spec: Any, methods: tuple[str, ...]) -> str:
    for method in methods:
        if always_has(estimator, method):
            return method
    whose = "a candidate of the search" if is_search(estimator) else "the model"
    raise ValueError(f"the metric {spec!r} needs {' or '.join(methods)}, which {whose} lacks")


def kept_responses(
    responses: Mapping[str, Array], tests: Segments, kept: Array
) -> Mapping[str, Array]:
    """The responses of the folds that were fitted."""
    if len(kept) == len(tests):
        return responses
    return {method: values[tests.positions(kept)] for method, values in responses.items()}


def pool(held: HeldOut, firsts: Array) -> tuple[HeldOut, Array]:
    """The same rows with one list for each repeat that has any, and the numbers of those repeats.

    `firsts` are the positions among the folds where each repeat starts, and where the last ends.
    """
    repeats = Segments(held.folds.rows, held.folds.starts[np.unique(firsts)])
    pooled = HeldOut(repeats, held.truth, held.responses, None, held.n_classes, held.positive)
    return pooled, np.flatnonzero(np.diff(firsts))
