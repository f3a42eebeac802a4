"""Nested cross-validation: a search becomes a choice of estimator for each outer fold.

The inner searches are run *apart*, one by one, or *joined* as the folds of one cross-validation. A
metric is *pooled* if it is taken over all the held-out rows of a repeat. A fit *as given* has the
user's own solver settings, and a *converged* one has them tightened. The *journal* stores finished
work, so that an interrupted call can resume.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing

from fastcv.arrays import IntArray, indices, split_evenly
from fastcv.blocks.progress import show_progress
from fastcv.compat.versions import routing_enabled
from fastcv.errors import NoFastPathError
from fastcv.preprocessing.parameters import kind_of
from fastcv.routes import RouteName
from fastcv.runner.execute.coverage import DECLINED
from fastcv.runner.execute.jobs import warn_if_slow
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Choice, Plan, check_refits_allowed, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import usual_positive, with_positive
from fastcv.runner.plan.searches import candidates_of, engine_of
from fastcv.runner.plan.target import Target
from fastcv.runner.score.auto_pooling import (
    kinds_of_folds,
    measures_needing_many_rows,
    pool_unrankable_metrics,
    warn_of_pooling,
)
from fastcv.runner.score.scores import score_folds
from fastcv.runner.search.many_runs import (
    ScoredRun,
    StackedRuns,
    choose_route,
    result_or_error,
    score_runs,
)
from fastcv.runner.search.search import Results, request_of
from fastcv.tables import cut_params, take_rows

_SEARCHES = ("GridSearchCV", "RandomizedSearchCV")
# The most outer folds whose searches are joined. It bounds the lists of training rows.
_OUTER_FOLDS_PER_BATCH = 25


class _Decision(NamedTuple):
    """What one outer fold's search found. The journal keeps all but `params`, in this order."""

    params: Mapping[str, Any]
    """Those of the best candidate."""
    best_index: int
    converged: Mapping[str, Any] | None
    """The parameters that make its fit converge, or None if it was scored as given."""
    engine: str
    reason: str | None
    """Why the search refitted candidates, if it did."""


class _InnerPlan(NamedTuple):
    """One outer fold's search, ready to run."""

    plan: Plan
    pooled_names: list[str]
    """The metrics that were pooled, because its folds can't rank candidates by them."""


def plan_nested_or_not(request: Request, needs: Needs) -> Plan:
    """Return the plan for a request whose estimator may be a search.

    A search is run here on the training rows of each outer fold, and the plan then fits just each
    fold's best candidate. Any other estimator gets the plan of `make_plan`. So does a search for
    which its best candidate can't stand in. A fold whose search failed here gets the whole search
    fitted on it.
    """
    package, _, class_name = kind_of(request.estimator).partition(".")
    is_known_search = package in ("sklearn", "fastcv") and class_name in _SEARCHES
    if not is_known_search or request.options.engine == "refit":
        return make_plan(request, needs)
    obstacle = _obstacle_to_nesting(request, needs)
    if obstacle:
        check_refits_allowed(request, obstacle)
        return make_plan(request, needs)
    decision_by_fold = _decide_each_fold(request)
    decisions = [decision for decision in decision_by_fold if decision is not None]
    if not decisions:
        return make_plan(request, needs)

    search = request.estimator
    fit_params = _passed_on(search, request.fit_params, method="fit", recipient="estimator")
    whole_search = Choice(search, params={}, fit_params=request.fit_params, converged=None)
    choices = []
    for decision in decision_by_fold:
        if decision is None:
            choices.append(whole_search)
        else:
            choices.append(
                Choice(search.estimator, decision.params, fit_params, decision.converged)
            )
    measures = dict(needs.measures)
    for key, measure in needs.measures.items():
        if measure.spec is None:  # the best candidate's `score` stands in for the search's
            params = _passed_on(search, measure.params, method="score", recipient="scorer")
            measures[key] = replace(measure, params=params)
    return Plan(
        request=request,
        needs=replace(needs, measures=measures),
        reason=next((decision.reason for decision in decisions if decision.reason), None),
        choices=choices,
        engines=[decision.engine for decision in decisions if decision.engine != "refit"],
    )


def _obstacle_to_nesting(request: Request, needs: Needs) -> str | None:
    """Return why the search's best candidate can't stand in for the search, or None if it can."""
    search = request.estimator
    if needs.wants_estimators:
        return needs.why_estimators or "each fold's fitted search is needed"
    if not search.refit:
        return "the search has refit=False"
    if request.target is None:
        return "a nested search is fast only on a y of labels or numbers"
    uses_score_method = any(measure.spec is None for measure in needs.measures.values())
    if uses_score_method and search.scoring is not None:
        return "the search scores itself by its own scoring; pass scoring= to the outer call too"
    if get_tags(search).input_tags.pairwise:
        return "a search on a precomputed kernel or distances is fitted whole in each fold"
    return None


def _passed_on(
    search: BaseEstimator, params: Mapping[str, Any], *, method: str, recipient: str
) -> Mapping[str, Any]:
    """Return those `params` of a search's `fit` or `score` that reach its estimator or scorer."""
    if routing_enabled():
        return process_routing(search, method, **params)[recipient][method]
    return {name: value for name, value in params.items() if name != "groups"}


def _decide_each_fold(request: Request) -> list[_Decision | None]:
    """Run the search in each outer fold that the journal lacks, and return every fold's decision.

    A fold has None if the search itself must be fitted on it. If the search failed here, that fit
    reports the error. Under `engine="fast"`, an error that every fold's search has is raised here.
    """
    never_gather(request.X, "a nested search refits each outer fold")
    journal = request.options.journal
    n_folds = len(request.folds)
    decisions = _decisions_in_journal(request)
    pending = np.setdiff1d(indices(n_folds), list(decisions))
    has_warned_of_pooling = False
    errors = []
    with show_progress(n_folds, request.options.progress) as progress:
        for fold, run, pooled_names in _search_each_fold(request, pending):
            decision = None
            if isinstance(run, ScoredRun):
                if not decisions:
                    _warn_if_slow(run, n_more_runs=n_folds - 1)
                if pooled_names and not has_warned_of_pooling:
                    warn_of_pooling(pooled_names)
                    has_warned_of_pooling = True
                outcome = result_or_error(partial(_decide, request.estimator, run))
            else:
                outcome = run
            if isinstance(outcome, Exception):
                errors.append(outcome)
            else:
                decision = outcome
            decisions[fold] = decision
            if journal and decision is not None:
                journal.put(f"search {fold}", decision[1:])
            progress.set_done(len(decisions))
    if request.options.engine == "fast" and len(errors) == n_folds:
        raise errors[0]
    return [decisions[fold] for fold in range(n_folds)]


def _decisions_in_journal(request: Request) -> dict[int, _Decision | None]:
    """Return the decisions that an earlier process left in the journal, by outer fold."""
    journal = request.options.journal
    if not journal:
        return {}
    decisions: dict[int, _Decision | None] = {}
    for fold in range(len(request.folds)):
        entry = journal.get(f"search {fold}")
        if entry:
            best_index, converged, engine, reason = entry
            params = candidates_of(request.estimator)[best_index]
            decisions[fold] = _Decision(params, best_index, converged, engine, reason)
    return decisions


def _warn_if_slow(run: ScoredRun, n_more_runs: int) -> None:
    """Warn if this search refitted candidates, and so many more like it would take long."""
    reason = run.scores.coverage.reason
    if reason:
        seconds = float(run.scores.fit_time.sum()) * n_more_runs
        warn_if_slow(seconds, run.plan, reason)


def _decide(search: BaseEstimator, run: ScoredRun) -> _Decision | None:
    """Choose the best candidate as the search would. Return None if it can't stand in for it."""
    request = run.plan.request
    coverage = run.scores.coverage
    run.scores.report_failures(search.error_score)
    best = int(Results(request.candidates, run.scores, run.folds).best_index(search))
    params = request.candidates[best]
    swaps_a_model = any(hasattr(value, "fit") for value in params.values())
    if swaps_a_model and is_classifier(request.candidate(best)) != is_classifier(search):
        return None  # scorers would still take the search for a classifier, or for a regressor
    was_scored_as_given = coverage.status[best, 0] == DECLINED
    converged = None if was_scored_as_given else run.plan.recipe_of(best).converged
    return _Decision(params, best, converged, coverage.engine, coverage.reason)


def _search_each_fold(
    request: Request, outer_folds: IntArray
) -> Iterator[tuple[int, ScoredRun | Exception, list[str]]]:
    """Yield each outer fold's number, its search's scores or error, and the metrics it pooled."""
    for batch in split_evenly(outer_folds, _OUTER_FOLDS_PER_BATCH):
        searches = _InnerSearches(request, batch)
        for number, run in enumerate(score_runs(searches, searches.route())):
            yield int(batch[number]), run, searches.pooled_names(number)


class _InnerSearches:
    """The searches on the training rows of some outer folds, as `Runs`."""

    def __init__(self, request: Request, outer_folds: IntArray) -> None:
        self._request = request
        self._train_rows = [request.folds.train(fold) for fold in outer_folds]
        # The first is planned now, to choose the route. If they are joined, it serves for all.
        self._first = result_or_error(partial(_plan_search, request, self._train_rows[0]))
        self._pooled_names: dict[int, list[str]] = {}

    def __len__(self) -> int:
        return len(self._train_rows)

    def route(self) -> RouteName:
        """Return whether to run them joined or apart."""
        if isinstance(self._first, Exception):
            return RouteName.APART
        obstacle = None
        if getattr(self._request.estimator, "random_state", 0) is None:
            obstacle = "a randomized search with no seed has other candidates in each fold"
        elif self._request.fit_params:
            obstacle = "each search routes its own fit parameters"
        return choose_route(self._first.plan, obstacle)

    def pooled_names(self, number: int) -> list[str]:
        """Return the metrics that a search pooled by itself, once it has been run."""
        if number in self._pooled_names:
            return self._pooled_names[number]
        if isinstance(self._first, Exception):
            return []
        return self._first.pooled_names

    def score_alone(self, number: int) -> ScoredRun:
        """Run the search of one outer fold."""
        if number > 0:
            inner = _plan_search(self._request, self._train_rows[number])
        elif isinstance(self._first, Exception):
            raise self._first
        else:
            inner = self._first
        self._pooled_names[number] = inner.pooled_names
        return ScoredRun(inner.plan, inner.plan.request.folds, score_folds(inner.plan))

    def stack(self) -> StackedRuns | None:
        """Lay the searches out on the outer X and y, with the first one's candidates and measures.

        Returns None if another might pool other metrics than the first, as its folds are of other
        kinds.
        """
        assert not isinstance(self._first, Exception)
        outer = self._request
        first = self._first.plan.request
        may_pool = bool(self._first.pooled_names or measures_needing_many_rows(first))
        first_kinds = kinds_of_folds(first).keys() if may_pool else None
        runs = [first]
        for rows in self._train_rows[1:]:
            run = _split_training_rows(outer, rows)
            if may_pool and kinds_of_folds(run).keys() != first_kinds:
                return None
            runs.append(replace(run, X=None, y=None, measures=first.measures))
        return StackedRuns(
            request=replace(first, X=outer.X, y=outer.y, target=outer.target),
            needs=self._first.plan.needs,
            runs=runs,
            rows=self._train_rows,
        )


def _split_training_rows(outer: Request, train_rows: IntArray) -> Request:
    """Return a request with the search's folds of these rows, but no candidates or measures.

    Joined searches need only these folds, and share the rest with the first search.
    """
    search = outer.estimator
    X = take_rows(outer.X, train_rows)
    y = take_rows(outer.y, train_rows)
    cv = copy.deepcopy(search.cv)  # each fold starts from the splitter's own random state
    return read_request(type(search).__name__, search.estimator, X, y, cv=cv)


def _plan_search(outer: Request, train_rows: IntArray) -> _InnerPlan:
    """Plan the search on one outer fold's training rows, under the outer call's options."""
    search = clone(outer.estimator)
    options = outer.options
    X = take_rows(outer.X, train_rows)
    y = take_rows(outer.y, train_rows)
    fit_params = cut_params(outer.fit_params, outer.folds.n_rows, train_rows)
    request = request_of(search, X, y, fit_params).with_options(
        engine=_inner_engine(search, options.engine),
        rtol=options.rtol,
        n_jobs=search.n_jobs if options.n_jobs is None else options.n_jobs,
        progress=False,
        may_prefer_refits=options.may_prefer_refits,
        n_runs=options.n_runs * len(outer.folds),
        planner=options.planner,
    )
    pooled_names: list[str] = []
    if request.options.engine != "refit":  # scikit-learn's own numbers are never pooled
        request, pooled_names = pool_unrankable_metrics(request)
    if outer.target is not None:
        request = _with_positive_of(outer.target, request)
    needs = Needs(measures=request.measures, training=search.return_train_score)
    return _InnerPlan(make_plan(request, needs), pooled_names)


def _inner_engine(search: BaseEstimator, outer_engine: str) -> str:
    """Return the search's own `engine`, or the outer call's if the search has "auto"."""
    engine = engine_of(search)
    if engine == "auto":
        return outer_engine
    if engine == "refit" and outer_engine == "fast":
        raise NoFastPathError("the search has engine='refit'")
    return engine


def _with_positive_of(outer_target: Target, inner: Request) -> Request:
    """Return the inner request with the positive class of all rows, wherever fastcv picked one.

    The rarer class of one fold's training rows may be another.
    """
    positive = usual_positive(outer_target)
    measures = dict(inner.measures)
    for key, measure in inner.measures.items():
        if measure.positive is not None:
            measures[key] = with_positive(measure, outer_target, positive)
    return replace(inner, measures=measures)
