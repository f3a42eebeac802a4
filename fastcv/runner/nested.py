"""Nested cross-validation: a search becomes a choice of estimator for each outer fold."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing

from fastcv.arrays import IntArray, chunks, indices
from fastcv.blocks.progress import show_progress
from fastcv.compat.versions import routing_enabled
from fastcv.errors import NoFastPathError
from fastcv.runner.chunked import never_gather
from fastcv.runner.execute import DECLINED
from fastcv.runner.joined import is_worth_joining, join
from fastcv.runner.plan import Choice, Needs, Plan, allowed, make_plan
from fastcv.runner.refit import warn_if_slow
from fastcv.runner.request import Request, with_params
from fastcv.runner.scores import Scores, score_folds
from fastcv.runner.search import Results, request_of
from fastcv.runner.searches import candidates_of
from fastcv.steps.parameters import kind_of
from fastcv.tables import cut_params, take_rows

_SEARCHES = {
    f"{p}.{kind}SearchCV" for p in ("sklearn", "fastcv") for kind in ("Grid", "Randomized")
}
# Outer folds whose inner folds are solved together.
_JOINED = 25

Decision = tuple[dict[str, Any], Any, str, str | None]
"""An inner search's best parameters, their oracle's, its engine, and its reason to refit."""


def plan_nested_or_not(request: Request, needs: Needs) -> Plan:
    """`make_plan`. If the estimator is a search, each outer fold's is run here, on the engines."""
    if not _is_nested(request, needs):
        return make_plan(request, needs)
    never_gather(request.X, "a nested search refits each outer fold")
    search, decisions = request.estimator, _decide_each_fold(request)
    made = [decision for decision in decisions if decision]
    if not made:
        return make_plan(request, needs)
    fit_params = _passed_on(search, "fit", "estimator", request.fit_params)

    def choice(decision: Decision | None) -> Choice:
        if decision is None:  # the search's own fit meets the error again, and reports it
            return Choice(clone(search), request.fit_params, None)
        return Choice(with_params(search.estimator, decision[0]), fit_params, *decision[1::-1])

    measures = {
        key: replace(one, params=_passed_on(search, "score", "scorer", one.params))
        if one.spec is None and all(decisions)
        else one
        for key, one in needs.measures.items()
    }
    engines = [engine for *_, engine, _ in made if engine != "refit"]
    reason = next((reason for *_, reason in made if reason), None)
    choices = [choice(decision) for decision in decisions]
    return Plan(request, replace(needs, measures=measures), (), reason, choices, engines)


def _is_nested(request: Request, needs: Needs) -> bool:
    """Whether the estimator is a search for which its best candidate can stand in."""
    search = request.estimator
    if kind_of(search) not in _SEARCHES or request.options.engine == "refit" or needs.why_refit:
        return False
    by_own_score = any(measure.spec is None for measure in needs.measures.values())
    return (
        bool(search.refit)
        and not (by_own_score and search.scoring is not None)
        and not any(request.candidates)
        and not get_tags(search).input_tags.pairwise
    )


def _passed_on(search: Any, method: str, part: str, params: Any) -> Any:
    """Of the parameters of a search's `fit` or `score`, those that reach one of its parts."""
    if routing_enabled():
        return process_routing(search, method, **params)[part][method]
    return {name: value for name, value in params.items() if name != "groups"}


def _decide_each_fold(request: Request) -> list[Decision | None]:
    """None where the search fails. What is in the journal is taken from there."""
    search, journal, n_folds = request.estimator, request.options.journal, len(request.folds)
    found: dict[int, Decision | None] = {}
    for fold in range(n_folds) if journal else ():
        if journal and (known := journal.get(f"search {fold}")):
            found[fold] = candidates_of(search)[known[0]], *known[1:]
    with show_progress(n_folds, request.options.progress) as progress:
        for batch in chunks(np.setdiff1d(indices(n_folds), list(found)), _JOINED):
            for fold, searched in zip(batch.tolist(), _search(request, batch), strict=True):
                best, found[fold] = (
                    _decide(request, *searched, not found) if searched else (0, None)
                )
                if journal and (decision := found[fold]):
                    journal.put(f"search {fold}", [best, *decision[1:]])
                progress.reach(len(found))
    return [found[fold] for fold in range(n_folds)]


def _decide(request: Request, inner: Plan, scores: Scores, first: bool) -> tuple[int, Any]:
    search, ran, candidates = request.estimator, scores.coverage, inner.request.candidates
    try:
        scores.report_failures(search.error_score)
        best = int(Results(candidates, scores).best_index(search))
    except (TypeError, ValueError, IndexError):
        return 0, None
    declined = (ran.status[:, 0] == DECLINED).any()
    if ran.reason and declined and allowed(request, ran.reason) and first:
        seconds = float(scores.fit_time.sum()) * (len(request.folds) - 1)
        warn_if_slow(seconds, inner.request.options, ran.reason)
    converged = None if ran.status[best, 0] == DECLINED else inner.recipe_of(best).converged
    return best, (candidates[best], converged, ran.engine, ran.reason)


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
    try:
        return function(*arguments)
    except (NoFastPathError, MemoryError, Warning):
        raise
    except Exception:
        return None


def _inner_request(request: Request, train: IntArray) -> Request:
    search, options = clone(request.estimator), request.options
    params = cut_params(request.fit_params, request.folds.n_rows, train)
    inner = request_of(search, take_rows(request.X, train), take_rows(request.y, train), params)
    n_jobs = search.n_jobs if options.n_jobs is None else options.n_jobs
    return inner.with_options(rtol=options.rtol, n_jobs=n_jobs, progress=False)


def _inner_plan(request: Request, train: IntArray) -> Plan:
    inner = _inner_request(request, train)
    training = request.estimator.return_train_score
    return make_plan(inner, Needs(measures=inner.measures, training=training))


def _search_joined(
    request: Request, first: Plan, trains: Sequence[IntArray]
) -> list[tuple[Plan, Scores]]:
    parts = [first.request.folds, *(_inner_request(request, rows).folds for rows in trains[1:])]
    folds = join(parts, trains, request.folds.n_rows)
    whole = replace(first.request, X=request.X, y=request.y, target=request.target, folds=folds)
    plan = make_plan(whole, first.needs)
    scores, stops = score_folds(plan), np.cumsum([0, *map(len, parts)])
    return [(plan, scores.of_folds(*ends)) for ends in pairwise(stops)]
