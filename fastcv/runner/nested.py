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
from fastcv.runner.arguments import read_request
from fastcv.runner.chunked import never_gather
from fastcv.runner.execute import DECLINED
from fastcv.runner.jobs import warn_if_slow
from fastcv.runner.joined import is_worth_joining
from fastcv.runner.plan import Choice, Needs, Plan, make_plan
from fastcv.runner.request import Request
from fastcv.runner.scores import Scores, score_folds
from fastcv.runner.search import Results, request_of
from fastcv.runner.searches import candidates_of
from fastcv.steps.parameters import kind_of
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
    journal, n_folds = request.options.journal, len(request.folds)
    found: dict[int, _Decision | None] = {}
    for fold in range(n_folds) if journal else ():
        if journal and (known := journal.get(f"search {fold}")):
            found[fold] = _Decision(candidates_of(request.estimator)[known[0]], *known)
    with show_progress(n_folds, request.options.progress) as progress:
        for batch in split_evenly(np.setdiff1d(indices(n_folds), list(found)), _JOINED):
            for fold, searched in zip(batch.tolist(), _search(request, batch), strict=True):
                if searched and not found and (reason := searched[1].coverage.reason):
                    seconds = float(searched[1].fit_time.sum()) * (n_folds - 1)
                    warn_if_slow(seconds, searched[0].request.options, reason)
                found[fold] = decision = searched and _attempt(
                    _decide, request.estimator, *searched
                )
                if journal and decision:
                    journal.put(f"search {fold}", decision[1:])
                progress.reach(len(found))
    return [found[fold] for fold in range(n_folds)]


def _decide(search: Any, inner: Plan, scores: Scores) -> _Decision | None:
    ran, candidates = scores.coverage, inner.request.candidates
    scores.report_failures(search.error_score)
    best = int(Results(candidates, scores).best_index(search))
    swaps = any(hasattr(value, "fit") for value in candidates[best].values())
    if swaps and is_classifier(inner.request.candidate(best)) != is_classifier(search):
        return None  # scorers would still take the search for its own kind
    converged = None if ran.status[best, 0] == DECLINED else inner.recipe_of(best).converged
    return _Decision(candidates[best], best, converged, ran.engine, ran.reason)


def _search(request: Request, batch: IntArray) -> Iterator[tuple[Plan, Scores] | None]:
    """Each of these outer folds' inner plan and scores, or None if it fails."""
    trains = [request.folds.train(fold) for fold in batch]
    first = _attempt(_inner_plan, request, trains[0])
    search = request.estimator
    same_candidates = getattr(search, "random_state", 0) is not None
    joins = first and same_candidates and not request.fit_params and is_worth_joining(first)
    if joins and (joined := _attempt(_search_joined, request, first, trains)):
        yield from joined
        return
    for number, train in enumerate(trains):
        plan = _attempt(_inner_plan, request, train) if number else first
        scores = plan and _attempt(score_folds, plan)
        yield scores and (plan, scores)


def _attempt(function: Any, *arguments: Any) -> Any:
    """None on an error that a search's own fit would meet too."""
    try:
        return function(*arguments)
    except (NoFastPathError, MemoryError, Warning):
        raise
    except Exception:
        return None


def _inner_plan(request: Request, train: IntArray) -> Plan:
    search, options = clone(request.estimator), request.options
    params = cut_params(request.fit_params, request.folds.n_rows, train)
    inner = request_of(search, take_rows(request.X, train), take_rows(request.y, train), params)
    n_jobs = search.n_jobs if options.n_jobs is None else options.n_jobs
    costs = {"weighs_costs": options.weighs_costs, "n_runs": options.n_runs * len(request.folds)}
    inner = inner.with_options(
        engine=options.engine, rtol=options.rtol, n_jobs=n_jobs, progress=False, **costs
    )
    return make_plan(inner, Needs(measures=inner.measures, training=search.return_train_score))


def _search_joined(
    request: Request, first: Plan, trains: Sequence[IntArray]
) -> list[tuple[Plan, Scores]]:
    search, parts = request.estimator, [first.request.folds]
    for rows in trains[1:]:
        data, cv = (
            (take_rows(request.X, rows), take_rows(request.y, rows)),
            copy.deepcopy(search.cv),
        )
        parts.append(read_request(type(search).__name__, search.estimator, *data, cv=cv).folds)
    folds = Folds.joined(parts, trains, request.folds.n_rows)
    whole = replace(first.request, X=request.X, y=request.y, target=request.target, folds=folds)
    plan = make_plan(whole, first.needs)
    scores, stops = score_folds(plan), np.cumsum([0, *map(len, parts)])
    return [(plan, scores.of_folds(*ends)) for ends in pairwise(stops)]
