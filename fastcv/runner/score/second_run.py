"""The scores that a `CVResult` ranks, gathered at once or when a curve first needs them.

The *first run* is the cross-validation on the user's folds. If those hold no pairs of different
classes, as in leave-one-out, AUC needs a *second run* on other folds. A *pool* is the folds whose
held-out rows are scored together, usually one repeat.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pickle import PicklingError

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning

from fastcv.arrays import IntArray
from fastcv.errors import NoFastPathError, warn
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import RankedSets
from fastcv.results.details import LazyRanking
from fastcv.runner.execute.coverage import ran_on_engines
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Request
from fastcv.runner.score.collect import Collected, collect
from fastcv.runner.score.ranking import pairing_for, rank, rank_within_folds
from fastcv.runner.score.responses import RunResponses
from fastcv.tables import is_chunked, take_rows

PlanMaker = Callable[[Request, Needs], Plan]
"""`make_plan`, or a function like it. A second run is planned by the same one as the first."""

# A change to a whole column, such as scaling it in place, shows in this many rows.
_WATCHED_ROWS = 16


def ranking_of(
    plan: Plan,
    collected: Collected,
    held_out: HeldOut,
    pool_starts: IntArray,
    *,
    replan: PlanMaker,
    at_once: bool,
) -> LazyRanking | None:
    """Return the scores that AUC and the curves compare, or None if the model gives no scores.

    `held_out` has the folds that were fitted, and `pool_starts` counts those. If the folds can't
    be ranked as they are, a second run is made: now if `at_once`, and else on first use.
    """
    request = plan.request
    score_methods = [method for method in plan.needs.methods if method != "predict"]
    if not (held_out.n_classes and score_methods):
        return None
    pairing = pairing_for(request, plan.models)
    if not pairing.needs_second_run:
        ranked = rank_within_folds(request.folds, held_out, pool_starts)
        return LazyRanking(pairing, gather=None, found=ranked)

    by_engine = ran_on_engines(plan, collected.coverage)
    first_run = RunResponses(collected.responses, collected.fitted)
    # The caller may change the estimator before the second run, and the plan's cache is large.
    request = replace(request, estimator=clone(request.estimator))
    plan = replace(plan, request=request)

    def gather() -> RankedSets:
        rerun = partial(_rerun, score_methods, replan)
        (ranked,) = rank(plan, [first_run], rerun, by_engine)
        return replace(ranked, held=replace(ranked.held, positive=held_out.positive))

    if at_once:
        return LazyRanking(pairing, gather=None, found=gather())
    digest = _digest_of_data(request)

    def gather_later() -> RankedSets:
        if digest != _digest_of_data(request):
            raise ValueError(
                "on these folds, AUC and the curves need a second run, and X or y has changed "
                "since the first; evaluate again"
            )
        return gather()

    return LazyRanking(pairing, gather_later, is_quick=by_engine and not is_chunked(request.X))


def _rerun(methods: Sequence[str], replan: PlanMaker, request: Request) -> list[RunResponses]:
    """Run a request on other folds, and return its one candidate's output for these methods.

    A model may refuse those folds. That is only a warning, so that the first run's scores survive.
    """
    try:
        collected = collect(replan(request, Needs(methods=methods)))
    except NoFastPathError:
        raise
    except ValueError as error:
        warn(f"Every fit failed in a second run for AUC and the curves: {error}", FitFailedWarning)
        return [RunResponses({}, fitted=np.zeros(len(request.folds), dtype=bool))]
    return [RunResponses(collected.responses, collected.fitted)]


def _digest_of_data(request: Request) -> str | None:
    """Return a hash of a few evenly spaced rows of X and y, or None if they can't be hashed.

    It tells whether the user changed the data before a deferred second run.
    """
    rows = np.linspace(0, request.folds.n_rows - 1, _WATCHED_ROWS).astype(np.int64)
    sample_of_X = None if is_chunked(request.X) else take_rows(request.X, rows)
    try:
        return joblib.hash([sample_of_X, take_rows(request.y, rows)])
    except (TypeError, PicklingError):  # a model may take any objects for rows
        return None
