"""The scores that a `CVResult` ranks, gathered at once or when a curve first needs them."""

from __future__ import annotations

from collections.abc import Sequence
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
from fastcv.metrics.ranked import Ranked
from fastcv.results.details import Ranking
from fastcv.runner.execute.execute import ran_on_engines
from fastcv.runner.plan.plan import Needs, Plan
from fastcv.runner.plan.request import Request
from fastcv.runner.score.predictions import Collected, collect
from fastcv.runner.score.ranking import Scored, pairing_for, rank, rank_as_held
from fastcv.runner.search.nested import plan_nested_or_not
from fastcv.tables import is_chunked, take_rows

# A change to a whole column, such as scaling it in place, shows in this many rows.
_WATCHED_ROWS = 16


def ranking_of(
    plan: Plan, collected: Collected, held: HeldOut, repeat_starts: IntArray, at_once: bool
) -> Ranking | None:
    """None unless the model is a classifier with probabilities or scores.

    `held` has the folds that were fitted, and `repeat_starts` counts those.
    """
    request = plan.request
    methods = [method for method in plan.needs.methods if method != "predict"]
    if not (held.n_classes and methods):
        return None
    pairing = pairing_for(request, plan.models)
    if not pairing.needs_second_run:
        found = rank_as_held(request.folds, held, repeat_starts)
        return Ranking(pairing, gather=None, found=found)
    by_engine = ran_on_engines(plan, collected.coverage)
    own = Scored(collected.responses, collected.fitted)
    request = replace(request, estimator=clone(request.estimator))
    plan = replace(plan, request=request, transformed={})

    def gather() -> Ranked:
        (ranked,) = rank(plan, [own], partial(_rerun, methods), by_engine)
        return replace(ranked, held=replace(ranked.held, positive=held.positive))

    if at_once:
        return Ranking(pairing, gather=None, found=gather())
    digest = _digest(request)

    def gather_later() -> Ranked:
        if digest != _digest(request):
            raise ValueError(
                "on these folds, AUC and the curves need a second run, and X or y has changed "
                "since the first; evaluate again"
            )
        return gather()

    return Ranking(pairing, gather_later, is_quick=by_engine and not is_chunked(request.X))


def _rerun(methods: Sequence[str], request: Request) -> list[Scored]:
    """A model may refuse the second run's folds, which must not cost the first run's scores."""
    try:
        collected = collect(plan_nested_or_not(request, Needs(methods)))
    except NoFastPathError:
        raise
    except ValueError as error:
        warn(f"Every fit failed in a second run for AUC and the curves: {error}", FitFailedWarning)
        return [Scored({}, np.zeros(len(request.folds), dtype=bool))]
    return [Scored(collected.responses, collected.fitted)]


def _digest(request: Request) -> str | None:
    rows = np.linspace(0, request.folds.n_rows - 1, _WATCHED_ROWS).astype(np.int64)
    some_of_x = None if is_chunked(request.X) else take_rows(request.X, rows)
    try:
        return joblib.hash([some_of_x, take_rows(request.y, rows)])
    except (TypeError, PicklingError):  # a model may take any objects for rows
        return None
