"""A search's request and its results, for fastcv's searches or scikit-learn's."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count, takewhile
from numbers import Integral, Number
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fastcv.arrays import FloatArray, indices
from fastcv.compat.private import has_callbacks, takes_weights, validate
from fastcv.compat.versions import SEARCHES_WEIGH_SCORES, routing_enabled
from fastcv.errors import Declined, warn
from fastcv.folds.folds import Folds
from fastcv.folds.strings import splitter_for
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import (
    POOLED_ELSEWHERE,
    SINGLE,
    Measure,
    named_metrics,
    read_measures,
    require_scorer,
)
from fastcv.runner.plan.searches import candidates_of
from fastcv.runner.plan.target import read_target
from fastcv.runner.score.scores import Scores


def request_of(search: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Request:
    """That of `search.fit(X, y, **params)`. Raises `Declined` if only scikit-learn can run it."""
    if has_callbacks(search):
        raise Declined("the search has callbacks, which watch each fold's own fit")
    if method := _overridden(search):
        raise Declined(f"{type(search).__name__} has its own {method}, which scikit-learn calls")
    params = dict(params)
    named = named_metrics(search.scoring)
    validate(_without_strings(search))
    if named is not None:
        _check_refit(search.refit, named)
    if not (candidates := candidates_of(search)):
        raise ValueError("No fits were performed, as there are no candidates.")
    groups = None if routing_enabled() else params.pop("groups", None)
    names = ("cv", "scoring", "n_jobs", "pre_dispatch", "error_score")
    given = {name: getattr(search, name) for name in names}
    given |= {"groups": groups, "params": params, "candidates": candidates}
    request = read_request(type(search).__name__, search.estimator, X, y, **given)
    _check_count(request)
    weight = request.fit_params.get("sample_weight")
    if weight is None or routing_enabled() or not SEARCHES_WEIGH_SCORES:
        return request
    measures = {key: _weighted(search, key, one, weight) for key, one in request.measures.items()}
    return replace(request, measures=measures)


def _overridden(search: Any) -> str | None:
    """A private method of scikit-learn's, such as `_run_search`, that a subclass replaces."""
    theirs: dict[str, Any] = {}
    for base in reversed(type(search).__mro__):
        if base.__module__.startswith("sklearn.model_selection"):
            theirs |= vars(base)
    for name, method in theirs.items():
        is_private = name.startswith("_") and not name.startswith("__")
        if is_private and callable(method) and inspect.getattr_static(search, name) is not method:
            return name
    return None


def _check_count(request: Request) -> None:
    if not hasattr(request.splitter, "get_n_splits"):
        return
    expected = request.splitter.get_n_splits(request.X, request.y, **request.split_params)
    if expected != len(request.folds):
        raise ValueError(
            "cv.split and cv.get_n_splits return inconsistent results. "
            f"Expected {expected} splits, got {len(request.folds)}"
        )


def _without_strings(search: Any) -> Any:
    """A copy for scikit-learn to validate, which knows neither fastcv's `cv` nor its metrics."""
    twin = copy.copy(search)
    twin.cv = None if isinstance(search.cv, str) else search.cv
    twin.scoring = None if isinstance(search.scoring, str) else search.scoring
    return twin


def in_scikit_learns_terms(search: Any, y: Any, grouped: bool) -> dict[str, Any]:
    """The `cv` and `scoring` with which scikit-learn's own `fit` can run the search."""
    cv = search.cv
    target = read_target(search.estimator, y)
    if isinstance(cv, str):
        stratified = bool(target and target.n_classes)
        cv = splitter_for(cv, stratified=stratified, grouped=grouped, random_state=0)
    measures = read_measures(search.estimator, search.scoring, target)
    for measure in measures.values():
        require_scorer(measure)
        if measure.pooled:
            raise ValueError(POOLED_ELSEWHERE)
    if named_metrics(search.scoring) is None:
        return {"cv": cv, "scoring": measures[SINGLE].scorer}
    return {"cv": cv, "scoring": {key: _Alone(one.scorer) for key, one in measures.items()}}


class _Alone:
    """A scorer that scikit-learn won't hand another's response, with the wrong positive class."""

    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    def __call__(self, *args: Any, **params: Any) -> Any:
        return self.scorer(*args, **params)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("scorer"), name)


def _weighted(search: Any, key: str, measure: Measure, weight: Any) -> Measure:
    if takes_weights(search.estimator.score if measure.spec is None else measure.scorer):
        return replace(measure, params={"sample_weight": weight})
    name = "" if measure.may_expand else f"{key}="
    warn(
        f"The scoring {name}{measure.scorer} does not support sample_weight, which may lead to "
        f"statistically incorrect results when fitting {search} with sample_weight. "
    )
    return measure


def _check_refit(refit: Any, metrics: Any) -> None:
    if not (refit is False or callable(refit) or (isinstance(refit, str) and refit in metrics)):
        raise ValueError(
            "For multi-metric scoring, the parameter refit must be set to a scorer key or a "
            "callable to refit an estimator with the best parameter setting on the whole data and "
            "make the best_* attributes available for that metric. If this is not needed, refit "
            f"should be set to False explicitly. {refit!r} was passed."
        )


class ResultsTable(dict[str, Any]):
    """`cv_results_`, with what `one_standard_error` can't read from its columns."""

    def __init__(self, columns: Any = (), errors: Mapping[str, FloatArray] | None = None) -> None:
        super().__init__(columns)
        self.errors = errors or {}
        """If the folds are repeated, each candidate's standard error, under "test_<metric>"."""


def errors_of_repeats(cv_results: Mapping[str, Any], n_repeats: int) -> dict[str, FloatArray]:
    """`ResultsTable.errors` for scikit-learn's results. Empty unless the repeats are equal."""
    errors = {}
    for name in (key.removeprefix("mean_") for key in cv_results if key.startswith("mean_test_")):
        keys = takewhile(cv_results.__contains__, (f"split{fold}_{name}" for fold in count()))
        scores = np.array([cv_results[key] for key in keys])
        n_folds, left_over = divmod(len(scores), n_repeats)
        if n_folds > 1 and not left_over:
            layout = Folds.from_ids(np.tile(indices(n_folds), (n_repeats, 1)), n_folds)
            with np.errstate(invalid="ignore"):
                errors[name] = layout.standard_error(scores)
    return errors


class Results:
    """`cv_results_`, in scikit-learn's order."""

    _errors: Mapping[str, FloatArray] | None = None

    def __init__(
        self, candidates: Sequence[Mapping[str, Any]], scores: Scores, folds: Folds
    ) -> None:
        self.metrics = list(scores.test)
        self._tables = {f"test_{metric}": table for metric, table in scores.test.items()}
        if len(folds.repeats) > 1:
            with np.errstate(invalid="ignore"):
                self._errors = {k: folds.standard_error(v.T) for k, v in self._tables.items()}
        self._tables |= {f"train_{metric}": table for metric, table in scores.train.items()}
        self.summary = _summarise(candidates, scores)

    @cached_property
    def whole(self) -> dict[str, Any]:
        """Built on first use: under leave-one-out, its keys cost as much as the search."""
        results = ResultsTable(errors=self._errors)
        for key, values in self.summary.items():
            name = key.removeprefix("mean_")
            if (table := self._tables.get(name)) is None:
                results[key] = values
                continue
            results.update((f"split{fold}_{name}", column) for fold, column in enumerate(table.T))
            with np.errstate(invalid="ignore"):
                results |= {key: values, f"std_{name}": table.std(axis=1)}
        return results

    def deciding_metric(self, search: Any) -> Any:
        return search.refit if self.has_several(search) else SINGLE

    def has_several(self, search: Any) -> bool:
        return named_metrics(search.scoring) is not None or self.metrics != [SINGLE]

    def best_index(self, search: Any) -> Any:
        if self.has_several(search):
            _check_refit(search.refit, self.metrics)
        if not callable(search.refit):
            return self.summary[f"rank_test_{self.deciding_metric(search)}"].argmin()
        if not isinstance(best := search.refit(self.whole), Integral):
            raise TypeError("best_index_ returned is not an integer")
        if not 0 <= int(best) < len(self.summary["params"]):
            raise IndexError("best_index_ index out of range")
        return best


def _summarise(candidates: Sequence[Mapping[str, Any]], scores: Scores) -> dict[str, Any]:
    """`cv_results_` without the scores' splits and spreads, in scikit-learn's order."""
    results: dict[str, Any] = {}
    for name, times in (("fit_time", scores.fit_time), ("score_time", scores.score_time)):
        # Where no fold was refitted, a candidate's times are one number, broadcast.
        times = times if times.strides[1] else times[:, :1]
        results |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
    for name in dict.fromkeys(name for params in candidates for name in params):
        results[f"param_{name}"] = _column(candidates, name)
    results["params"] = candidates
    for metric in scores.test:
        for side, tables in (("test", scores.test), ("train", scores.train)):
            if metric not in tables:
                continue
            results[f"mean_{side}_{metric}"] = means = tables[metric].mean(axis=1)
            if not np.isfinite(means).all():
                warn(f"One or more of the {side} scores are non-finite: {means}")
            if side == "test":
                ranks = rankdata(-np.where(np.isnan(means), -np.inf, means), method="min")
                results[f"rank_test_{metric}"] = ranks.astype(np.int32)
    return results


def _column(candidates: Sequence[Mapping[str, Any]], name: str) -> Any:
    """A parameter's values, masked where a candidate lacks it. Only numbers get a type."""
    values = {number: params[name] for number, params in enumerate(candidates) if name in params}
    numbers = all(isinstance(value, Number | np.bool_) for value in values.values())
    dtype = np.array(list(values.values())).dtype if numbers else object
    column = np.ma.masked_all(len(candidates), dtype)
    for number, value in values.items():
        column[number] = value
    return column
