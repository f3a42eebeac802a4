"""The mean score of a cross-validation under each of many permutations of y."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.progress import Progress, show_progress
from fastcv.folds.folds import Folds
from fastcv.folds.splitters import ignores_labels, make_folds
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.models.family import Feature
from fastcv.preprocessing.mappable import selects_by_y
from fastcv.preprocessing.stages import Sampler, having
from fastcv.runner.execute.execute import execute
from fastcv.runner.execute.jobs import warn_if_slow
from fastcv.runner.execute.parallel import in_parallel
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.plan import Needs, Plan, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import SINGLE
from fastcv.runner.plan.target import Target
from fastcv.runner.score.scores import score_folds
from fastcv.runner.score.twins import Twinned
from fastcv.runner.search.joined import is_worth_joining, ranks_alike_if_joined
from fastcv.runner.search.nested import plan_nested_or_not
from fastcv.tables import cut_params, take_rows

# Entries of y, or of X's copies, that one round of permutations may have.
_ROUND_ENTRIES = 2**22


def permutation_scores(
    request: Request, count: int, groups: Any, stream: Any
) -> tuple[float, FloatArray]:
    """The score of y itself, and those of `count` permutations drawn as scikit-learn does."""
    never_gather(request.X, "a permutation test does not run on its chunks")
    request = request.with_options(n_runs=count + 1)
    plan = _plan(request)
    folds = request.folds
    target = request.target
    first = score_folds(plan)
    if reason := first.coverage.reason:
        warn_if_slow(float(first.fit_time.sum()) * count, request.options, reason)
    orders = _orders(folds.n_rows, groups, stream)
    scores = []
    with show_progress(count * len(folds), request.options.progress) as progress:
        method = partial(_one_by_one, request, None if reason else progress)
        width = 1
        if target and not reason and (twin := _twin_for_extra_targets(plan, target)):
            method = partial(_as_extra_targets, request, target, twin, progress)
            width = len(folds.repeats) * max(target.n_classes, target.values[0].size)
        elif target and not reason and is_worth_joining(plan):
            method = partial(_joined, request, target, progress)
            width = request.X.shape[1]
        for numbers in split_evenly(indices(count), _ROUND_ENTRIES // (folds.n_rows * width)):
            scores.append(method(np.array([next(orders) for _ in numbers])))
            progress.reach((numbers[-1] + 1) * len(folds))
    return float(first.test[SINGLE][0].mean()), np.concatenate(scores)


def _plan(request: Request) -> Plan:
    return plan_nested_or_not(request, Needs(measures=request.measures))


def _permuted(request: Request, order: IntArray) -> Request:
    y = take_rows(request.y, order)
    folds = request.folds
    target = request.target and request.target.on_rows(order)
    if not ignores_labels(request.splitter):
        given = request.X, y, folds.n_rows, target.codes if target else None
        folds = make_folds(request.splitter, *given, dict(request.split_params))
    return replace(request, y=y, target=target, folds=folds).with_options(progress=False)


def _one_by_one(request: Request, progress: Progress | None, orders: Array) -> FloatArray:
    """An engine, which counts `progress`, has its own threads. Refits get a permutation each."""
    if progress is not None:
        return _in_turn((_permuted(request, order) for order in orders), progress)
    options = request.options
    each = request.with_options(n_jobs=1)
    permuted = (_permuted(each, order) for order in orders)
    if effective_n_jobs(options.n_jobs) > 1:
        permuted = (_for_a_worker(one) for one in permuted)
    # As an argument of its own, X is sent to Dask's workers only once.
    calls = ((replace(one, X=None), request.X) for one in permuted)
    scores = in_parallel(_mean_score, calls, n_jobs=options.n_jobs, verbose=options.verbose)
    return np.array(list(scores))


def _in_turn(permuted: Iterable[Request], progress: Progress) -> FloatArray:
    scores = []
    for request in permuted:
        progress.advance(len(request.folds))
        scores.append(_mean_score(request, request.X))
    return np.array(scores)


def _for_a_worker(request: Request) -> Request:
    """Without what `pickle` refuses: a generator of splits, and a function that draws rows."""
    folds = request.folds
    if folds.trains is not None:
        folds = replace(folds, trains=folds.train_lists(indices(len(folds))).__getitem__)
    return replace(request, folds=folds, splitter=None)


def _mean_score(request: Request, X: Any) -> float:
    return float(score_folds(_plan(replace(request, X=X))).test[SINGLE][0].mean())


def _joined(request: Request, target: Target, progress: Progress, orders: Array) -> FloatArray:
    """One cross-validation on a copy of X for each permutation."""
    count, n_rows = orders.shape
    permuted = [_permuted(request, order) for order in orders]
    parts = [one.folds for one in permuted]
    folds = Folds.joined(
        parts, list(indices(count * n_rows).reshape(count, n_rows)), count * n_rows
    )
    copies = np.tile(indices(n_rows), count)
    order = orders.ravel()
    measure = request.measures[SINGLE]
    stacked = replace(
        request,
        X=take_rows(request.X, copies),
        y=take_rows(request.y, order),
        target=target.on_rows(order),
        folds=folds,
        fit_params=cut_params(request.fit_params, n_rows, copies),
        measures={SINGLE: replace(measure, params=cut_params(measure.params, n_rows, copies))},
    )
    if not all(map(ranks_alike_if_joined, [*permuted, stacked])):
        return _in_turn(permuted, progress)
    scores = score_folds(_plan(stacked)).test[SINGLE][0]
    return np.array([part.mean() for part in np.split(scores, np.cumsum([*map(len, parts)])[:-1])])


def _twin_for_extra_targets(plan: Plan, target: Target) -> Metric | None:
    """The metric, if all permutations can share one decomposition."""
    request = plan.request
    measure = plan.request.measures[SINGLE]
    if not plan.groups or measure.params or not ignores_labels(request.splitter):
        return None
    if measure.pooled and measure.ranks:  # it compares rows within folds, or needs a second run
        return None
    recipe = plan.recipe_of(0)
    twin = Twinned(request, measure, target).twin
    reads_y = having(Sampler, recipe.stages) or any(selects_by_y(s.step) for s in recipe.stages)
    if reads_y or not recipe.models[0].takes(Feature.SEPARATE_TARGETS):
        return None
    return twin if twin and twin.methods[0] != "predict_proba" else None


def _as_extra_targets(
    request: Request, target: Target, twin: Metric, progress: Progress, orders: Array
) -> FloatArray:
    """All permutations as the targets of one fit. Any that it can't settle is run alone."""
    folds = request.folds
    count = len(orders)
    permuted = target.values[orders]
    scores = np.full((count, len(folds)), np.nan)
    measure = request.measures[SINGLE]
    pooled = measure.pooled
    positive = target.positive if measure.positive is None else measure.positive

    def consume(block: Any) -> None:
        batch = block.batch
        tests = folds.pools if pooled else block.rows
        if pooled and len(batch.folds) < len(folds):
            return
        lists = Segments.sized(np.tile(tests.rows, count), np.tile(tests.sizes, count))
        values = batch.values[0].reshape(len(tests.rows), count, -1).transpose(1, 0, 2)
        truth = permuted[:, tests.rows].reshape(len(lists.rows), *permuted.shape[2:])
        responses = Responses(values.reshape(len(lists.rows), -1), batch.link)
        held = HeldOut(lists, truth, responses, None, target.n_classes, positive)
        found = twin(held).reshape(count, -1)
        scores[:, batch.folds] = found[:, folds.pool_of(batch.folds)] if pooled else found

    columns = np.ascontiguousarray(permuted.swapaxes(0, 1)).reshape(folds.n_rows, -1)
    plan = make_plan(replace(request, target=replace(target, values=columns)), Needs())
    unsolved = execute(replace(plan, worth_refitting=np.zeros_like), consume).status.any()
    means = scores.mean(axis=1)
    again = np.isnan(means) | unsolved
    if target.n_classes and not folds.spares_every_class(target.values, target.n_classes):
        again |= [not folds.trains_on_all(codes, target.n_classes).all() for codes in permuted]
    if again.any():
        means[again] = _one_by_one(request, progress, orders[again])
    return means


def _orders(n_rows: int, groups: Any, stream: Any) -> Iterator[IntArray]:
    """Endless permutations of the rows. With groups, each row stays within its group."""
    codes = np.zeros(n_rows, int) if groups is None else np.unique(groups, return_inverse=True)[1]
    members = Segments.by_code(codes.ravel(), codes.max() + 1)
    while True:
        order = np.empty(n_rows, dtype=np.int64)
        for rows in map(members.__getitem__, range(len(members))):
            order[rows] = stream.permutation(rows)
        yield order
