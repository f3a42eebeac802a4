"""The mean score of a cross-validation under each of many permutations of y.

An order is one permutation, (rows,): row i gets the y of row `order[i]`. `orders.py` draws them.
They are scored in rounds, as an array of (permutations, rows).

Their cross-validations are run *apart*, one by one, or *joined*: as the folds of one, or as extra
targets of one fit. A *link* maps each method's name to the function that turns an engine's values
into that method's output.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold, StratifiedShuffleSplit

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.progress import Progress, show_progress
from fastcv.folds.joining import APART
from fastcv.folds.splitters import ignores_labels, make_folds
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut, Link, Responses
from fastcv.models.family import Feature
from fastcv.models.response_store import ResponseStore
from fastcv.preprocessing.stages import Sampler, having
from fastcv.preprocessing.transformers.registry import specs_within
from fastcv.routes import Route, RouteName
from fastcv.runner.execute.execute import execute
from fastcv.runner.execute.jobs import warn_if_slow
from fastcv.runner.execute.parallel import in_parallel
from fastcv.runner.execute.refit import Refitted
from fastcv.runner.execute.solve import Solved
from fastcv.runner.execute.spreading import Calls, spread
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.cores import chooses_cores, count_cores
from fastcv.runner.plan.draws import forecast_draws
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import SINGLE
from fastcv.runner.plan.searches import is_search
from fastcv.runner.score.scorer import drop_in_scorer
from fastcv.runner.score.scores import score_folds
from fastcv.runner.search.many_runs import ScoredRun, StackedRuns, choose_route, score_runs
from fastcv.runner.search.nested import plan_nested_or_not
from fastcv.tables import cut_params, take_rows

# Entries of y, or of X's copies, that one round of permutations may have: 32 MB.
_ROUND_ENTRIES = 2**22

_RoundScorer = Callable[[IntArray, Progress], FloatArray]
"""Takes a round's orders and the progress bar, and returns each permutation's mean score."""


def permutation_scores(
    request: Request, n_permutations: int, order_stream: Iterator[IntArray]
) -> tuple[float, FloatArray]:
    """Return the mean score with y as it is, and under each permutation, (permutations,).

    The permutations are the first `n_permutations` orders of `order_stream`.
    """
    never_gather(request.X, "a permutation test does not run on its chunks")
    request = request.with_options(n_runs=n_permutations + 1)
    n_rows = request.folds.n_rows
    n_folds = len(request.folds)
    unpermuted = _cross_validate(request)
    why_refitted = unpermuted.scores.coverage.reason
    if why_refitted:
        seconds = float(unpermuted.scores.fit_time.sum()) * n_permutations
        warn_if_slow(seconds, unpermuted.plan, why_refitted)

    score_round, entries_per_row = _choose_round_scorer(request, unpermuted)
    round_size = _ROUND_ENTRIES // (n_rows * entries_per_row)
    scores = []
    with show_progress(n_permutations * n_folds, request.options.progress) as progress:
        for permutations in split_evenly(indices(n_permutations), round_size):
            orders = np.array([next(order_stream) for _ in permutations])
            scores.append(score_round(orders, progress))
            progress.set_done((permutations[-1] + 1) * n_folds)
    return _mean_score(unpermuted), np.concatenate(scores)


def _choose_round_scorer(request: Request, unpermuted: ScoredRun) -> tuple[_RoundScorer, int]:
    """Return the way to score a round, and how many entries it holds per row and permutation.

    If the unpermuted run was refitted by scikit-learn, so are all. Otherwise they are extra targets
    where the model allows, else joined where that pays, and else apart. The count sizes the rounds.
    """
    target = request.target
    if unpermuted.scores.coverage.reason:
        if chooses_cores(request.options):
            return partial(_score_on_free_cores, unpermuted.plan), 1
        return partial(_score_by_refits, request), 1
    if target is None:
        return partial(_score_on_engines, request, RouteName.APART), 1
    metric = _metric_for_extra_targets(unpermuted.plan)
    if metric is None:
        route = choose_route(unpermuted.plan)
        if route is RouteName.JOINED:
            return partial(_score_on_engines, request, route), request.X.shape[1]
    else:
        # Joined as the targets of one fit, a permutation costs next to nothing.
        routes = request.options.planner.choose([Route(RouteName.JOINED), APART])
        if routes[0].name is RouteName.JOINED:
            n_outputs = max(target.n_classes, target.values[0].size)
            entries_per_row = len(request.folds.repeats) * n_outputs
            return partial(_score_as_extra_targets, request, metric), entries_per_row
    return partial(_score_on_engines, request, RouteName.APART), 1


def _cross_validate(request: Request) -> ScoredRun:
    """Score the request's folds. Its estimator may be a search."""
    plan = plan_nested_or_not(request, Needs(measures=request.measures))
    return ScoredRun(plan, request.folds, score_folds(plan, replan=plan_nested_or_not))


def _mean_score(run: ScoredRun) -> float:
    return float(run.scores.test[SINGLE][0].mean())


def _permuted(request: Request, order: IntArray) -> Request:
    """Return the request with y in this order, and with new folds if the splitter reads y."""
    y = take_rows(request.y, order)
    target = None
    labels = None
    if request.target is not None:
        target = request.target.on_rows(order)
        labels = target.codes
    folds = request.folds
    if not ignores_labels(request.splitter):
        folds = make_folds(
            request.splitter,
            request.X,
            y,
            n_rows=folds.n_rows,
            codes=labels,
            split_params=dict(request.split_params),
        )
    return replace(request, y=y, target=target, folds=folds).with_options(progress=False)


def _score_by_refits(request: Request, orders: IntArray, _progress: Progress) -> FloatArray:
    """Return each permutation's mean score, with a whole permutation for each of joblib's tasks."""
    options = request.options
    serial = request.with_options(n_jobs=1)
    permuted = (_permuted(serial, order) for order in orders)
    if effective_n_jobs(options.n_jobs) > 1:
        permuted = (_picklable(run) for run in permuted)
    # As an argument of its own, X is sent to Dask's workers only once.
    calls = ((replace(run, X=None), request.X) for run in permuted)
    scores = in_parallel(_mean_score_on, calls, n_jobs=options.n_jobs, verbose=options.verbose)
    return np.array(list(scores))


def _score_on_free_cores(plan: Plan, orders: IntArray, _progress: Progress) -> FloatArray:
    """Return each permutation's mean score by refits, when `n_jobs` is not given.

    Whole permutations are spread over the cores if they are plain refits, on folds that can be made
    ahead of their turn. Otherwise they run one by one, and each may spread its own refits.
    """
    request = plan.request
    is_plain = not plan.groups and not is_search(request.estimator)
    if not (is_plain and _is_repeatable(request.splitter) and count_cores(plan) > 1):
        runs = (_cross_validate(_permuted(request, order)) for order in orders)
        return np.array([_mean_score(run) for run in runs])
    serial = request.with_options(n_jobs=1)
    n_words = forecast_draws(request.estimator, request) * len(request.folds)
    calls = Calls(
        function=_mean_score_on,
        items=orders,
        count=len(orders),
        arguments_of=lambda order: (_picklable(_permuted(serial, order)), request.X),
        draws_of=lambda _: n_words,
        fits_each=len(request.folds),
    )
    return np.array(list(spread(calls, plan)))


def _is_repeatable(splitter: Any) -> bool:
    """Return whether the splitter is sure to give the same folds whenever it has the same y."""
    if type(splitter) in (StratifiedKFold, RepeatedStratifiedKFold, StratifiedShuffleSplit):
        shuffles = getattr(splitter, "shuffle", True)
        return not shuffles or isinstance(splitter.random_state, Integral)
    return ignores_labels(splitter)


def _picklable(request: Request) -> Request:
    """Return the request in a form that can go to a worker process.

    The splitter, which may be a generator, is dropped, and any training rows are drawn now.
    """
    folds = request.folds
    if folds.trains is not None:
        train_lists = folds.train_lists(indices(len(folds)))
        folds = replace(folds, trains=train_lists.__getitem__)
    return replace(request, folds=folds, splitter=None)


def _mean_score_on(request: Request, X: Any) -> float:
    """Return the mean score of a request that was sent to a worker apart from its X."""
    return _mean_score(_cross_validate(replace(request, X=X)))


def _score_on_engines(
    request: Request, route: RouteName, orders: IntArray, progress: Progress
) -> FloatArray:
    """Return each permutation's mean score, joined or apart. An engine has its own threads."""
    scores = []
    for run in score_runs(_PermutedRuns(request, orders), route):
        if isinstance(run, Exception):
            raise run
        scores.append(_mean_score(run))
        progress.advance(len(run.folds))
    return np.array(scores)


class _PermutedRuns:
    """The cross-validations of one round of permutations, as `Runs`."""

    def __init__(self, request: Request, orders: IntArray) -> None:
        self._request = request
        self._orders = orders
        # `stack` leaves its requests here, as a random splitter must draw only once for each.
        self._stacked_runs: list[Request] = []

    def __len__(self) -> int:
        return len(self._orders)

    def score_alone(self, number: int) -> ScoredRun:
        """Cross-validate one permutation."""
        if self._stacked_runs:
            return _cross_validate(self._stacked_runs[number])
        return _cross_validate(_permuted(self._request, self._orders[number]))

    def stack(self) -> StackedRuns:
        """Lay the permutations out one below another, each with its own copy of X."""
        request = self._request
        assert request.target is not None
        n_permutations, n_rows = self._orders.shape
        self._stacked_runs = [_permuted(request, order) for order in self._orders]
        rows_of_X = np.tile(indices(n_rows), n_permutations)
        rows_of_y = self._orders.ravel()
        measure = request.measures[SINGLE]
        measure = replace(measure, params=cut_params(measure.params, n_rows, rows_of_X))
        stacked = replace(
            request,
            X=take_rows(request.X, rows_of_X),
            y=take_rows(request.y, rows_of_y),
            target=request.target.on_rows(rows_of_y),
            fit_params=cut_params(request.fit_params, n_rows, rows_of_X),
            measures={SINGLE: measure},
        )
        return StackedRuns(
            request=stacked,
            needs=Needs(measures=stacked.measures),
            runs=self._stacked_runs,
            rows=list(indices(n_permutations * n_rows).reshape(n_permutations, n_rows)),
        )


def _metric_for_extra_targets(plan: Plan) -> Metric | None:
    """Return the metric if all permutations can be the targets of one fit, and else None.

    They then share one decomposition of X. Nothing but the model may depend on y, and the model
    must fit each target alone.
    """
    request = plan.request
    measure = request.measures[SINGLE]
    if not plan.groups or request.target is None:
        return None
    if measure.params or not ignores_labels(request.splitter):
        return None
    if measure.pooled and measure.ranks:  # it compares rows within folds, or needs a second run
        return None
    recipe = plan.recipe_of(0)
    specs = [spec for stage in recipe.stages for spec in specs_within(stage.step)]
    if having(Sampler, recipe.stages) or any(spec.reads_y for spec in specs):
        return None
    if recipe.target_transform or not recipe.models[0].takes(Feature.SEPARATE_TARGETS):
        return None
    metric = drop_in_scorer(request, measure, request.target).metric
    if metric is None or metric.methods[0] == "predict_proba":
        return None
    return metric


def _score_as_extra_targets(
    request: Request, metric: Metric, orders: IntArray, progress: Progress
) -> FloatArray:
    """Return each permutation's mean score, from one fit that has them all as its targets.

    A permutation is run alone if that gives it no score, or if a training fold of it lacks a class.
    """
    target = request.target
    assert target is not None
    folds = request.folds
    permuted_y = target.values[orders]
    means = _fold_scores_of_targets(request, metric, permuted_y).mean(axis=1)
    needs_own_run = np.isnan(means)
    if target.n_classes and _may_lose_a_class(request, orders):
        needs_own_run |= [
            not folds.trains_on_all(labels, target.n_classes).all() for labels in permuted_y
        ]
    if needs_own_run.any():
        remaining = orders[needs_own_run]
        means[needs_own_run] = _score_on_engines(request, RouteName.APART, remaining, progress)
    return means


def _may_lose_a_class(request: Request, orders: IntArray) -> bool:
    """Return whether, under any of these orders, a training fold might lack one of the classes."""
    target = request.target
    assert target is not None
    # Orders of whole groups repeat some rows, and so may change how many rows each class has.
    keeps_class_sizes = np.bincount(orders[0]).max() == 1
    labellings = [target.values] if keeps_class_sizes else target.values[orders]
    return not all(
        request.folds.spares_every_class(labels, target.n_classes) for labels in labellings
    )


def _fold_scores_of_targets(request: Request, metric: Metric, permuted_y: Array) -> FloatArray:
    """Fit `permuted_y`, (permutations, rows, ...), as targets, and return (permutations, folds).

    All the scores are NaN if the engine leaves any fold unsolved.
    """
    assert request.target is not None
    folds = request.folds
    is_pooled = request.measures[SINGLE].pooled
    scores = np.full((len(permuted_y), len(folds)), np.nan)
    store = ResponseStore(folds.test_sets)
    score_lists = partial(_score_each_target, request, metric, permuted_y)

    def consume(block: Solved | Refitted) -> None:
        if isinstance(block, Refitted):
            return
        batch = block.batch
        if is_pooled:
            store.add_batch(batch)
        else:
            scores[:, batch.folds] = score_lists(block.rows, batch.values[0], batch.link)

    columns = np.ascontiguousarray(permuted_y.swapaxes(0, 1)).reshape(folds.n_rows, -1)
    plan = make_plan(replace(request, target=replace(request.target, values=columns)), Needs())
    # A refit would see only the user's own y, so no fold is worth one.
    coverage = execute(replace(plan, worth_refitting=np.zeros_like), consume)
    output = store.engine_output(candidate=0)
    if coverage.status.any():  # `Status.SOLVED` is 0
        scores[:] = np.nan
    elif output is not None:
        pool_scores = score_lists(folds.pools, output.values, output.link)
        scores[:] = pool_scores[:, folds.pool_of(indices(len(folds)))]
    return scores


def _score_each_target(
    request: Request,
    metric: Metric,
    permuted_y: Array,
    lists: Segments,
    values: FloatArray,
    link: Link,
) -> FloatArray:
    """Return (permutations, lists): each permutation's score on each list of held-out rows.

    `values` are the engine's for `lists.rows`, with each permutation's outputs side by side. They
    are put one below another, so that one call of the metric scores them all.
    """
    target = request.target
    assert target is not None
    n_permutations = len(permuted_y)
    n_entries = n_permutations * len(lists.rows)
    positive = request.measures[SINGLE].positive
    by_permutation = values.reshape(len(lists.rows), n_permutations, -1).swapaxes(0, 1)
    held_out = HeldOut(
        folds=Segments.sized(
            np.tile(lists.rows, n_permutations), np.tile(lists.sizes, n_permutations)
        ),
        truth=permuted_y[:, lists.rows].reshape(n_entries, *permuted_y.shape[2:]),
        responses=Responses(by_permutation.reshape(n_entries, -1), link),
        n_classes=target.n_classes,
        positive=target.positive if positive is None else positive,
    )
    return metric(held_out).reshape(n_permutations, -1)
