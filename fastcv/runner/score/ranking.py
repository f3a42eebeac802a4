"""Gathers the held-out scores that ranking metrics, such as AUC, may compare.

Each fold's model has its own scale, so scores are compared within a fold wherever the folds hold
pairs of rows of different classes. Otherwise the model is run a second time: on larger folds that
do, or on folds that all train on the same class counts. docs/ranking.md gives the reasons.

The *first run* is the cross-validation on the user's own folds. *Responses* are the outputs of a
model's methods, such as `predict_proba`. A *pool* is the folds whose held-out rows are scored
together, usually one repeat.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from sklearn.utils import get_tags

from fastcv.arrays import Array, IntArray
from fastcv.folds.comparable import PairSource, bundled, looking_ahead, pairing_of, rebalanced
from fastcv.folds.folds import Folds
from fastcv.folds.groups import group_codes
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.metrics.ranked import RankedSets
from fastcv.models.contract import SharedOptima
from fastcv.models.family import Model
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Request, take_columns
from fastcv.runner.score.copies import equal_rows
from fastcv.runner.score.reruns import Rerun, on_other_folds, rerun_by_class
from fastcv.runner.score.responses import RunResponses, held_out_where_fitted


def pairing_for(request: Request, models: Sequence[Model] = ()) -> PairSource:
    """Return the way in which ranking metrics pair up the request's held-out rows.

    `models` are those that engines are to solve. The choices are the folds as they are, bundles of
    them, windows in time, or rebalanced folds.
    """
    assert request.target is not None
    groups = request.split_params.get("groups")
    return pairing_of(
        folds=request.folds,
        codes=request.target.values,
        groups=None if groups is None else group_codes(groups),
        may_bundle_rows=not any(model.needs_single_rows for model in models),
    )


def before_second_run(plan: Plan) -> Plan:
    """Return the plan with a place where its engines leave optima for a second run to start at."""
    if plan.choices:  # a nested search would leave those of its inner folds
        return plan
    return replace(plan, request=plan.request.with_options(shared_optima=SharedOptima()))


def rank(
    plan: Plan, first_runs: Sequence[RunResponses], rerun: Rerun, by_engine: bool
) -> list[RankedSets]:
    """Return each candidate's held-out scores, in sets within which they can be compared.

    `first_runs` is what each gave on the plan's own folds, and `by_engine` says whether engines
    solved those. `rerun` is called if other folds are needed.
    """
    request = plan.request
    assert request.target is not None
    folds = request.folds
    labels = request.target.values
    pairing = pairing_for(request, plan.models)
    if not pairing.needs_second_run:
        rankings = []
        for run in first_runs:
            held_out, pool_starts = held_out_where_fitted(request, run)
            rankings.append(rank_within_folds(folds, held_out, pool_starts))
        return rankings
    if pairing is PairSource.BUNDLED:
        return _rank_on_larger_folds(request, bundled(folds, labels), first_runs, rerun)
    if pairing is PairSource.IN_TIME:
        return _rank_on_larger_folds(request, looking_ahead(folds, labels), first_runs, rerun)
    return _rank_on_rebalanced_folds(request, first_runs, rerun, by_engine)


def rank_within_folds(folds: Folds, held_out: HeldOut, pool_starts: IntArray) -> RankedSets:
    """Return the scores with each fold as a set, for folds that hold pairs of different classes.

    `cross_trained` notes that each fold's model was trained on the other folds' held-out rows.
    """
    train_on_each_other = len(folds) > 1 and not folds.in_time_order
    return RankedSets(held_out, pool_starts, cross_trained=train_on_each_other)


def _unranked(request: Request, run: RunResponses) -> RankedSets:
    """Return a ranking of no rows, for which every ranking metric is NaN."""
    no_folds = np.zeros(len(request.folds), dtype=bool)
    held_out, pool_starts = held_out_where_fitted(request, RunResponses(run.responses, no_folds))
    return RankedSets(held_out, pool_starts)


def _rank_on_larger_folds(
    request: Request, larger: Folds | None, first_runs: Sequence[RunResponses], rerun: Rerun
) -> list[RankedSets]:
    """Rank within the `larger` folds of a second run. They are None if no folds can hold pairs.

    A candidate with no such folds, or none that it could be fitted on, gets NaN.
    """
    if larger is None:
        return [_unranked(request, run) for run in first_runs]
    second_request = on_other_folds(request, larger, name="larger")
    # The rows of one pool may have been bundled several times over, and then count together.
    n_bundlings = len(larger.pools) // len(request.folds.pools)
    rankings = []
    for first_run, second_run in zip(first_runs, rerun(second_request), strict=True):
        if second_run.fitted.any():
            held_out, pool_starts = held_out_where_fitted(second_request, second_run)
            rankings.append(rank_within_folds(larger, held_out, pool_starts[::n_bundlings]))
        else:
            rankings.append(_unranked(request, first_run))
    return rankings


def _rank_on_rebalanced_folds(
    request: Request, first_runs: Sequence[RunResponses], rerun: Rerun, by_engine: bool
) -> list[RankedSets]:
    """Rank each repeat as one set, by a second run whose folds train on equal class counts.

    Holding out a row makes its class rarer in training, which biases a comparison across folds.
    Equal counts remove that. Equal rows of X, and scores that only rounding tells apart, count as
    ties.
    """
    assert request.target is not None
    folds = request.folds
    labels = request.target.values
    # A model that has never seen a class can't rank it, so the row of a class of one is left out.
    sees_every_class = folds.trains_on_all(labels, request.target.n_classes)
    if not sees_every_class.any():
        return [_unranked(request, run) for run in first_runs]
    if by_engine and _can_rerun_by_class(request):
        second_runs: Sequence[RunResponses] = rerun_by_class(request, rerun)
    else:
        second_runs = rerun(on_other_folds(request, rebalanced(folds, labels), name="rebalanced"))

    copies_in = cache(lambda columns: equal_rows(take_columns(request.X, columns)))
    rtol = np.array(request.options.rtol)
    rankings = []
    for candidate, (first_run, second_run) in enumerate(zip(first_runs, second_runs, strict=True)):
        if not second_run.fitted.any():
            rankings.append(_unranked(request, first_run))
            continue
        # `Responses` calls these with `rtol`, and only for a method that is read.
        link = {
            method: partial(_tied_if_flat, second_run.responses, method)
            for method in second_run.responses
        }
        with_ties = RunResponses(Responses(rtol, link), second_run.fitted & sees_every_class)
        held_out, pool_starts = held_out_where_fitted(request, with_ties)
        ranked = RankedSets.by_pool(held_out, pool_starts)
        copies = copies_in(request.columns_of(candidate))
        rankings.append(replace(ranked, copies=copies, cross_trained=True))
    return rankings


def _can_rerun_by_class(request: Request) -> bool:
    """Return whether the folds leave out one row each, and rows can be dropped from X.

    `rerun_by_class` needs both. Rows can't be dropped from a precomputed kernel, which has a column
    for each row too.
    """
    folds = request.folds
    if not (folds.complementary and folds.test_sets.single_rows):
        return False
    return not get_tags(request.estimator).input_tags.pairwise


def _tied_if_flat(responses: Mapping[str, Array], method: str, rtol: Array) -> Array:
    """Return a method's scores, with a column made constant if it spans less than its tolerance.

    Only rounding tells such scores apart, and it must not rank them.
    """
    scores = responses[method]
    lowest = scores.min(axis=0)
    highest = scores.max(axis=0)
    if method == "predict_proba":  # an error in the logit moves it by a share of p or of 1 − p
        scale = np.minimum(highest, 1 - lowest)
    else:
        scale = np.maximum(np.maximum(-lowest, highest), 1)
    is_flat = highest - lowest <= 2 * rtol * scale
    if not is_flat.any():
        return scores
    return np.where(is_flat, lowest, scores)
