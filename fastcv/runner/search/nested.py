"""Nested cross-validation: a search becomes a choice of estimator for each outer fold."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing

from fastcv.arrays import IntArray, indices, split_evenly
from fastcv.blocks.progress import show_progress
from fastcv.compat.versions import routing_enabled
from fastcv.errors import NoFastPathError
from fastcv.folds.folds import Folds
from fastcv.preprocessing.parameters import kind_of
from fastcv.runner.execute.execute import DECLINED
from fastcv.runner.execute.jobs import warn_if_slow
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.plan import Choice, Needs, Plan, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import usual_positive, with_positive
from fastcv.runner.plan.searches import candidates_of, engine_of
from fastcv.runner.plan.target import Target
from fastcv.runner.score.blind import (
    kinds_of_folds,
    may_be_blind,
    pool_blind_metrics,
    warn_of_pooling,
)
from fastcv.runner.score.scores import Scores, score_folds
from fastcv.runner.search.joined import is_worth_joining, ranks_alike_if_joined
from fastcv.runner.search.search import Results, request_of
from fastcv.tables import cut_params, take_rows

_SEARCHES = ("GridSearchCV", "RandomizedSearchCV")
# Outer folds whose inner folds are solved together.
_JOINED = 25


class _Decision(NamedTuple):
    """What one outer fold's search found. The journal keeps all but the parameters."""

    params: Mapping[str, Any]
    best: int
    converged: Mapping[str, Any] | None
    engine: str
    reason: str | None


class _Inner(NamedTuple):
    """One outer fold's search."""

    plan: Plan
    """It may cover other outer folds too."""
    folds: Folds
    pooled: list[str]
    """The metrics that its folds can't score alone."""


def plan_nested_or_not(request: Request, needs: Needs) -> Plan:
    """`make_plan`. If the estimator is a search, each outer fold's is run here, on the engines."""
    search = request.estimator
    decisions = _decide_each_fold(request) if _is_nested(request, needs) else []
    if not (made := [decision for decision in decisions if decision]):
        return make_plan(request, needs)
    fit_params = _passed_on(search, "fit", "estimator", request.fit_params)
    whole_search = Choice(search, {}, request.fit_params, None)
    choices = [
        Choice(search.estimator, one.params, fit_params, one.converged) if one else whole_search
        for one in decisions
    ]
    measures = dict(needs.measures)
    for key, measure in measures.items():
        if measure.spec is None:
            params = _passed_on(search, "score", "scorer", measure.params)
            measures[key] = replace(measure, params=params)
    engines = [one.engine for one in made if one.engine != "refit"]
    reason = next((one.reason for one in made if one.reason), None)
    return Plan(request, replace(needs, measures=measures), (), reason, choices, engines)


def _is_nested(request: Request, needs: Needs) -> bool:
    """Whether the estimator is a search for which its best candidate can stand in."""
    search = request.estimator
    package, _, name = kind_of(search).partition(".")
    if package not in ("sklearn", "fastcv") or name not in _SEARCHES or needs.why_refit:
        return False
    by_own_score = any(measure.spec is None for measure in needs.measures.values())
    return (
        bool(search.refit)
        and not (by_own_score and search.scoring is not None)
        and request.options.engine != "refit"
        and request.target is not None
        and not get_tags(search).input_tags.pairwise
    )


def _passed_on(search: Any, method: str, part: str, params: Any) -> Any:
    """Of the parameters of a search's `fit` or `score`, those that reach one of its parts."""
    if routing_enabled():
        return process_routing(search, method, **params)[part][method]
    return {name: value for name, value in params.items() if name != "groups"}


def _decide_each_fold(request: Request) -> list[_Decision | None]:
    """None where the search has to be fitted whole. If it fails, that fit reports the error."""
    never_gather(request.X, "a nested search refits each outer fold")
    journal = request.options.journal
    n_folds = len(request.folds)
    found: dict[int, _Decision | None] = {}
    for fold in range(n_folds) if journal else ():
        if journal and (known := journal.get(f"search {fold}")):
            found[fold] = _Decision(candidates_of(request.estimator)[known[0]], *known)
    pooled: list[str] = []
    with show_progress(n_folds, request.options.progress) as progress:
        for batch in split_evenly(np.setdiff1d(indices(n_folds), list(found)), _JOINED):
            for fold, searched in zip(batch.tolist(), _search(request, batch), strict=True):
                if searched and not found and (reason := searched[1].coverage.reason):
                    seconds = float(searched[1].fit_time.sum()) * (n_folds - 1)
                    warn_if_slow(seconds, searched[0].plan.request.options, reason)
                if searched and not pooled:
                    pooled = searched[0].pooled
                    warn_of_pooling(pooled)
                found[fold] = decision = searched and _attempt(
                    _decide, request.estimator, *searched
                )
                if journal and decision:
                    journal.put(f"search {fold}", decision[1:])
                progress.reach(len(found))
    return [found[fold] for fold in range(n_folds)]


def _decide(search: Any, inner: _Inner, scores: Scores) -> _Decision | None:
    plan = inner.plan
    ran = scores.coverage
    candidates = plan.request.candidates
    scores.report_failures(search.error_score)
    best = int(Results(candidates, scores, inner.folds).best_index(search))
    swaps = any(hasattr(value, "fit") for value in candidates[best].values())
    if swaps and is_classifier(plan.request.candidate(best)) != is_classifier(search):
        return None  # scorers would still take the search for its own kind
    converged = None if ran.status[best, 0] == DECLINED else plan.recipe_of(best).converged
    return _Decision(candidates[best], best, converged, ran.engine, ran.reason)


def _search(request: Request, batch: IntArray) -> Iterator[tuple[_Inner, Scores] | None]:
    """Each of these outer folds' inner plan and scores, or None if it fails."""
    trains = [request.folds.train(fold) for fold in batch]
    first = _attempt(_inner_plan, request, trains[0])
    search = request.estimator
    same_candidates = getattr(search, "random_state", 0) is not None
    joins = first and same_candidates and not request.fit_params and is_worth_joining(first.plan)
    if joins and (joined := _attempt(_search_joined, request, first, trains)):
        yield from joined
        return
    for number, train in enumerate(trains):
        inner = _attempt(_inner_plan, request, train) if number else first
        scores = inner and _attempt(score_folds, inner.plan)
        yield scores and (inner, scores)


def _attempt(function: Any, *arguments: Any) -> Any:
    """None on an error that a search's own fit would meet too."""
    try:
        return function(*arguments)
    except (NoFastPathError, MemoryError, Warning):
        raise
    except Exception:
        return None


def _inner_plan(request: Request, train: IntArray) -> _Inner:
    search = clone(request.estimator)
    options = request.options
    params = cut_params(request.fit_params, request.folds.n_rows, train)
    inner = request_of(search, take_rows(request.X, train), take_rows(request.y, train), params)
    n_jobs = search.n_jobs if options.n_jobs is None else options.n_jobs
    costs = {"weighs_costs": options.weighs_costs, "n_runs": options.n_runs * len(request.folds)}
    engine = engine_of(search)
    if engine == "refit" and options.engine == "fast":
        raise NoFastPathError("the search has engine='refit'")
    inner = inner.with_options(
        engine=options.engine if engine == "auto" else engine,
        rtol=options.rtol,
        n_jobs=n_jobs,
        progress=False,
        planner=options.planner,
        **costs,
    )
    inner, pooled = pool_blind_metrics(inner)
    if request.target is not None:
        inner = _with_positive_of(request.target, inner)
    needs = Needs(measures=inner.measures, training=search.return_train_score)
    return _Inner(make_plan(inner, needs), inner.folds, pooled)


def _with_positive_of(outer: Target, inner: Request) -> Request:
    """Where fastcv picks the positive class, all rows decide: a fold's rarer class may differ."""
    positive = usual_positive(outer)
    measures = {
        key: measure if measure.positive is None else with_positive(measure, outer, positive)
        for key, measure in inner.measures.items()
    }
    return replace(inner, measures=measures)


def _search_joined(
    request: Request, first: _Inner, trains: Sequence[IntArray]
) -> list[tuple[_Inner, Scores]]:
    """Empty if the outer folds' searches might not all pool the same metrics, in the same way."""
    search = request.estimator
    template = first.plan.request
    compares = bool(first.pooled or may_be_blind(template))
    kinds = kinds_of_folds(template).keys() if compares else None
    parts = [first.folds]
    for rows in trains[1:]:
        X = take_rows(request.X, rows)
        y = take_rows(request.y, rows)
        cv = copy.deepcopy(search.cv)
        part = read_request(type(search).__name__, search.estimator, X, y, cv=cv)
        if compares and kinds_of_folds(part).keys() != kinds:
            return []
        if not ranks_alike_if_joined(replace(part, measures=template.measures)):
            return []
        parts.append(part.folds)
    folds = Folds.joined(parts, trains, request.folds.n_rows)
    whole = replace(template, X=request.X, y=request.y, target=request.target, folds=folds)
    if not ranks_alike_if_joined(whole):
        return []
    plan = make_plan(whole, first.plan.needs)
    scores = score_folds(plan)
    stops = np.cumsum([0, *map(len, parts)])
    return [
        (_Inner(plan, part, first.pooled), scores.of_folds(*ends))
        for part, ends in zip(parts, pairwise(stops), strict=True)
    ]
