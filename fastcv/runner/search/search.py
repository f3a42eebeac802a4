"""A search's request and its results, for fastcv's searches or scikit-learn's.

A *request* is a call's checked inputs: data, folds, candidates and *measures*, which are the
metrics of `scoring`.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Number
from typing import Any

import numpy as np
from scipy.stats import rankdata

from fastcv.arrays import FloatArray, indices
from fastcv.compat.private import has_callbacks, takes_weights, validate
from fastcv.compat.versions import SEARCHES_WEIGH_SCORES, routing_enabled
from fastcv.errors import Declined, NoFastPathError, warn
from fastcv.folds.folds import Folds
from fastcv.folds.strings import splitter_for
from fastcv.pickles.format import State, pickled_as
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.request import Request, check_engine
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
    """Return the request that `search.fit(X, y, **params)` makes, with the search's `engine`.

    If only scikit-learn's own `fit` can run the search, this raises `Declined` or, under
    `engine="fast"`, `NoFastPathError`.
    """
    engine = getattr(search, "engine", "auto")  # scikit-learn's searches have none
    check_engine(engine)
    try:
        _check_search(search)
    except Declined as reason:
        if engine == "fast":
            raise NoFastPathError(str(reason)) from None
        raise
    candidates = candidates_of(search)
    if not candidates:
        raise ValueError("No fits were performed, as there are no candidates.")
    params = dict(params)
    groups = None if routing_enabled() else params.pop("groups", None)
    request = read_request(
        type(search).__name__,
        search.estimator,
        X,
        y,
        cv=search.cv,
        groups=groups,
        params=params,
        scoring=search.scoring,
        candidates=candidates,
        engine=engine,
        n_jobs=search.n_jobs,
        pre_dispatch=search.pre_dispatch,
        error_score=search.error_score,
    )
    _check_number_of_splits(request)
    return _with_weighted_scores(search, request)


def _check_search(search: Any) -> None:
    """Raise `Declined` if scikit-learn must run the search, and its error for a bad parameter."""
    if has_callbacks(search):
        raise Declined("the search has callbacks, which watch each fold's own fit")
    method = _overridden_method(search)
    if method:
        raise Declined(f"{type(search).__name__} has its own {method}, which scikit-learn calls")
    metrics = named_metrics(search.scoring)
    validate(without_strings(search))
    if metrics is not None:
        _check_refit(search.refit, metrics)


def _overridden_method(search: Any) -> str | None:
    """Return the name of a private method of scikit-learn's that a subclass replaces, if any.

    `_run_search` is the usual one.
    """
    inherited: dict[str, Any] = {}
    for base in reversed(type(search).__mro__):
        if base.__module__.startswith("sklearn.model_selection"):
            inherited |= vars(base)
    for name, method in inherited.items():
        is_private = name.startswith("_") and not name.startswith("__")
        if is_private and callable(method) and inspect.getattr_static(search, name) is not method:
            return name
    return None


def without_strings(search: Any) -> Any:
    """Return a copy for scikit-learn to validate, which knows no `cv` strings or added metrics."""
    duplicate = copy.copy(search)
    if isinstance(search.cv, str):
        duplicate.cv = None
    if isinstance(search.scoring, str):
        duplicate.scoring = None
    return duplicate


def _check_refit(refit: Any, metrics: Collection[str]) -> None:
    """Raise scikit-learn's error unless `refit` says how to choose among several metrics."""
    names_a_metric = isinstance(refit, str) and refit in metrics
    if not (refit is False or callable(refit) or names_a_metric):
        raise ValueError(
            "For multi-metric scoring, the parameter refit must be set to a scorer key or a "
            "callable to refit an estimator with the best parameter setting on the whole data and "
            "make the best_* attributes available for that metric. If this is not needed, refit "
            f"should be set to False explicitly. {refit!r} was passed."
        )


def _check_number_of_splits(request: Request) -> None:
    """Raise scikit-learn's error if the splitter gave more or fewer splits than it announces."""
    if not hasattr(request.splitter, "get_n_splits"):
        return
    expected = request.splitter.get_n_splits(request.X, request.y, **request.split_params)
    if expected != len(request.folds):
        raise ValueError(
            "cv.split and cv.get_n_splits return inconsistent results. "
            f"Expected {expected} splits, got {len(request.folds)}"
        )


def _with_weighted_scores(search: Any, request: Request) -> Request:
    """Return the request with the fit's `sample_weight` given to the scorers too.

    That is done only where scikit-learn's search does it, and with its warning for a scorer that
    takes no weights.
    """
    weight = request.fit_params.get("sample_weight")
    if weight is None or routing_enabled() or not SEARCHES_WEIGH_SCORES:
        return request
    measures: dict[str, Measure] = dict(request.measures)
    for key, measure in request.measures.items():
        scorer = search.estimator.score if measure.spec is None else measure.scorer
        if takes_weights(scorer):
            measures[key] = replace(measure, params={"sample_weight": weight})
            continue
        prefix = "" if measure.may_expand else f"{key}="
        warn(
            f"The scoring {prefix}{measure.scorer} does not support sample_weight, which may lead "
            f"to statistically incorrect results when fitting {search} with sample_weight. "
        )
    return replace(request, measures=measures)


def in_scikit_learns_terms(search: Any, y: Any, *, grouped: bool) -> dict[str, Any]:
    """Return the `cv` and `scoring` with which scikit-learn's own `fit` can run the search.

    It is for a search that fastcv hands over, since scikit-learn knows neither `cv` strings nor
    fastcv's added metrics. A pooled metric raises `ValueError`.
    """
    cv = search.cv
    target = read_target(search.estimator, y)
    if isinstance(cv, str):
        stratified = target is not None and target.n_classes > 0
        cv = splitter_for(cv, stratified=stratified, grouped=grouped, random_state=0)
    measures = read_measures(search.estimator, search.scoring, target)
    for measure in measures.values():
        require_scorer(measure)
        if measure.pooled:
            raise ValueError(POOLED_ELSEWHERE)
    if named_metrics(search.scoring) is None:
        return {"cv": cv, "scoring": measures[SINGLE].scorer}
    scorers = {key: UncachedScorer(measure.scorer) for key, measure in measures.items()}
    return {"cv": cv, "scoring": scorers}


class UncachedScorer:
    """Wraps a scorer, so that scikit-learn does not hand it a response cached for another scorer.

    That response could be for the wrong positive class.
    """

    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    def __call__(self, *args: Any, **params: Any) -> Any:
        return self.scorer(*args, **params)

    def __getattr__(self, name: str) -> Any:
        # A copy that is on its way to a worker has no attributes yet.
        scorer = vars(self).get("scorer")
        return getattr(scorer, name)


class ResultsTable(dict[str, Any]):
    """`cv_results_`, with what `one_standard_error` can't read from its columns."""

    def __init__(self, columns: Any = (), errors: Mapping[str, FloatArray] | None = None) -> None:
        super().__init__(columns)
        self.errors = errors or {}
        """If the folds are repeated, each candidate's standard error, under "test_<metric>"."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled_as("cv_results", dict(self), self.errors)


def errors_of_repeats(cv_results: Mapping[str, Any], n_repeats: int) -> dict[str, FloatArray]:
    """Return `ResultsTable.errors` for results that scikit-learn made, each (candidates,).

    It is empty unless the splits divide into `n_repeats` equal repeats of two folds or more. They
    are the standard errors that `one_standard_error` needs if the folds are repeated.
    """
    errors = {}
    for key in cv_results:
        if not key.startswith("mean_test_"):
            continue
        name = key.removeprefix("mean_")
        scores = _scores_by_split(cv_results, name)
        n_folds, remainder = divmod(len(scores), n_repeats)
        if n_folds < 2 or remainder:
            continue
        # Only the grouping of the folds into repeats matters, so each fold is given one row.
        folds = Folds.from_ids(np.tile(indices(n_folds), (n_repeats, 1)), n_folds)
        with np.errstate(invalid="ignore"):
            errors[name] = folds.standard_error(scores)
    return errors


def _scores_by_split(cv_results: Mapping[str, Any], name: str) -> FloatArray:
    """Return the columns "split0_<name>", "split1_<name>"... as (splits, candidates)."""
    columns: list[FloatArray] = []
    while f"split{len(columns)}_{name}" in cv_results:
        columns.append(cv_results[f"split{len(columns)}_{name}"])
    return np.array(columns)


class Results:
    """A search's scores, from which it chooses its best candidate and builds `cv_results_`."""

    metrics: list[str]
    """The metrics' keys."""
    summary: dict[str, Any]
    """`cv_results_` without the scores of each split and their standard deviations."""
    _fold_scores: dict[str, FloatArray]
    """(candidates, folds), under "test_<metric>" and "train_<metric>"."""
    _standard_errors: dict[str, FloatArray] | None
    """As `ResultsTable.errors`. None unless the folds are repeated."""

    def __init__(
        self, candidates: Sequence[Mapping[str, Any]], scores: Scores, folds: Folds
    ) -> None:
        self.metrics = list(scores.test)
        test_scores = {f"test_{metric}": table for metric, table in scores.test.items()}
        train_scores = {f"train_{metric}": table for metric, table in scores.train.items()}
        self._fold_scores = test_scores | train_scores
        self._standard_errors = None
        if len(folds.repeats) > 1:
            with np.errstate(invalid="ignore"):
                self._standard_errors = {
                    name: folds.standard_error(table.T) for name, table in test_scores.items()
                }
        self.summary = _summarise(candidates, scores)

    def to_plain(self) -> State:
        """Return the plain data that a pickle holds. Its keys are part of the stored format."""
        return {
            "metrics": self.metrics,
            "summary": self.summary,
            "fold_scores": self._fold_scores,
            "standard_errors": self._standard_errors,
        }

    @classmethod
    def from_plain(cls, plain: State) -> Results:
        """Return the results that `to_plain` stored."""
        results = cls.__new__(cls)
        results.metrics = plain["metrics"]
        results.summary = plain["summary"]
        results._fold_scores = plain["fold_scores"]
        results._standard_errors = plain["standard_errors"]
        return results

    @cached_property
    def cv_results(self) -> ResultsTable:
        """Return `cv_results_`, in scikit-learn's order.

        It is built on first use: under leave-one-out, its keys cost as much as the search.
        """
        cv_results = ResultsTable(errors=self._standard_errors)
        for key, values in self.summary.items():
            name = key.removeprefix("mean_")
            table = self._fold_scores.get(name)
            if table is None:
                cv_results[key] = values
                continue
            cv_results.update(
                (f"split{fold}_{name}", column) for fold, column in enumerate(table.T)
            )
            cv_results[key] = values
            with np.errstate(invalid="ignore"):
                cv_results[f"std_{name}"] = table.std(axis=1)
        return cv_results

    def is_multimetric(self, search: Any) -> bool:
        """Return whether the search names its metrics, or its scorer returned a dict of them."""
        return named_metrics(search.scoring) is not None or self.metrics != [SINGLE]

    def deciding_metric(self, search: Any) -> str:
        """Return the key of the metric that chooses the best candidate, unless a function does."""
        if self.is_multimetric(search):
            return search.refit
        return SINGLE

    def best_index(self, search: Any) -> Any:
        """Return the position of the candidate that ranks first, or that `refit` chooses."""
        if self.is_multimetric(search):
            _check_refit(search.refit, self.metrics)
        if not callable(search.refit):
            return self.summary[f"rank_test_{self.deciding_metric(search)}"].argmin()
        best = search.refit(self.cv_results)
        if not isinstance(best, Integral):
            raise TypeError("best_index_ returned is not an integer")
        if not 0 <= int(best) < len(self.summary["params"]):
            raise IndexError("best_index_ index out of range")
        return best


def _summarise(candidates: Sequence[Mapping[str, Any]], scores: Scores) -> dict[str, Any]:
    """Return `cv_results_` without the scores' splits and spreads, in scikit-learn's order."""
    summary: dict[str, Any] = {}
    for name, times in (("fit_time", scores.fit_time), ("score_time", scores.score_time)):
        if times.strides[1] == 0:
            # No fold was refitted, so a candidate's times are one number, broadcast.
            times = times[:, :1]
        summary[f"mean_{name}"] = times.mean(axis=1)
        summary[f"std_{name}"] = times.std(axis=1)
    parameter_names = dict.fromkeys(name for params in candidates for name in params)
    for name in parameter_names:
        summary[f"param_{name}"] = _parameter_column(candidates, name)
    summary["params"] = candidates
    for metric, table in scores.test.items():
        means = _mean_over_folds(table, "test")
        summary[f"mean_test_{metric}"] = means
        ranks = rankdata(-np.where(np.isnan(means), -np.inf, means), method="min")
        summary[f"rank_test_{metric}"] = ranks.astype(np.int32)
        if metric in scores.train:
            summary[f"mean_train_{metric}"] = _mean_over_folds(scores.train[metric], "train")
    return summary


def _mean_over_folds(table: FloatArray, side: str) -> FloatArray:
    """Return each candidate's mean of (candidates, folds), and warn if any is not finite."""
    means = table.mean(axis=1)
    if not np.isfinite(means).all():
        warn(f"One or more of the {side} scores are non-finite: {means}")
    return means


def _parameter_column(candidates: Sequence[Mapping[str, Any]], name: str) -> np.ma.MaskedArray:
    """Return a parameter's values, masked where a candidate lacks it. Only numbers get a dtype."""
    values = {number: params[name] for number, params in enumerate(candidates) if name in params}
    dtype = np.dtype(object)
    if all(isinstance(value, Number | np.bool_) for value in values.values()):
        dtype = np.array(list(values.values())).dtype
    column = np.ma.masked_all(len(candidates), dtype)
    for number, value in values.items():
        column[number] = value
    return column
