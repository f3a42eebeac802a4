"""Bootstrap validation: how much better a model scores on its own training rows than on new ones.

Each resample's model is fitted once, and responds on every row. Its out-of-bag rows give the usual
scores of `evaluate`, and all rows give its optimism. docs/methods/bootstrap.md has the formulas.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.exceptions import FitFailedWarning

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.errors import NoFastPathError, warn
from fastcv.metrics import calibration
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.metrics.ranked import is_auc
from fastcv.results.optimism import COLUMNS
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Request
from fastcv.runner.score.collect import Collected, collect
from fastcv.runner.score.evaluation import ResponseMetric
from fastcv.runner.score.final import on_all_rows
from fastcv.runner.score.reruns import on_other_folds
from fastcv.runner.score.second_run import PlanMaker

if TYPE_CHECKING:
    import pandas as pd

# The share of the rows that a large resample draws at least once, as Efron rounds it.
_IN_BAG = 0.632
# The no-information score pairs every response with every truth, or else takes this many pairs at
# random. That moves an error rate's .632+ estimate by under 0.001.
_MAX_PAIRS = 2**17
# A resample's model has seen 63% of the data that it is checked on, so the optimism of a model that
# memorises rows comes out too small. That is pointed out where `corrected` is better than .632+ by
# this part of the distance from the no-information score to a perfect one. In simulations of
# logistic regression, .632+ was no nearer the truth where they differed by less.
_LARGEST_DISAGREEMENT = 0.05


class Optimism(NamedTuple):
    """What bootstrap validation found."""

    table: pd.DataFrame
    """A line for each metric, and the columns apparent, optimism, corrected and .632+."""
    notes: tuple[str, ...]
    """Sentences for the printed result, on estimates that are missing or not to be trusted."""


def tested_on_every_row(request: Request) -> Request:
    """Return the request with the same resamples, each of which is tested on all rows."""
    folds = request.folds
    every_row = Segments.of([indices(folds.n_rows)] * len(folds))
    return on_other_folds(request, folds.tested_on(indices(len(folds)), every_row), "every row")


def out_of_bag(request: Request, everywhere: Collected) -> Collected:
    """Return what a run of `tested_on_every_row` gave on the rows that each resample missed."""
    positions = _positions(request.folds.test_sets, indices(len(request.folds)), request)
    # They are gathered now, so that the result does not keep the responses on every row alive.
    responses = dict(_responses_at(positions, everywhere))
    return replace(everywhere, responses=responses, full_fit=None)


def measure_optimism(
    plan: Plan,
    everywhere: Collected,
    metrics: Mapping[str, ResponseMetric | None],
    out_of_bag_scores: Mapping[str, FloatArray],
    *,
    positive: int,
    replan: PlanMaker,
) -> Optimism:
    """Return each metric's apparent score, its optimism and the two corrected estimates.

    `everywhere` is what a run of `tested_on_every_row` gave, and `out_of_bag_scores` has the pooled
    scores. A metric that is None needs fitted estimators, and gets NaN.
    """
    import pandas as pd

    request = plan.request
    fitted = np.flatnonzero(everywhere.fitted)
    every_row = Segments.of([indices(request.folds.n_rows)] * len(fitted))
    resamples = request.folds.train_lists(fitted)
    on_resamples = _responses_on(resamples, fitted, request, everywhere, positive)
    on_data = _responses_on(every_row, fitted, request, everywhere, positive)
    full_fit = _full_fit(plan, replan, positive)

    lines = np.full((len(metrics), len(COLUMNS)), np.nan)
    notes = []
    overfitted = []
    for line, (name, metric) in zip(lines, metrics.items(), strict=True):
        if metric is None or full_fit is None:
            continue
        gaps = metric.scorer.score(on_resamples) - metric.scorer.score(on_data)
        gaps = gaps[np.isfinite(gaps)]
        if len(gaps) < len(fitted):
            notes.append(
                f"{name} is undefined on {len(fitted) - len(gaps)} of {len(fitted)} resamples, "
                "which its optimism omits."
            )
        (apparent,) = metric.scorer.score(full_fit)
        optimism = gaps.mean() if len(gaps) else np.nan
        corrected = apparent - optimism
        no_information = _no_information_score(metric, full_fit)
        plus = _632_plus(
            apparent, out_of_bag=out_of_bag_scores[name][0], no_information=no_information
        )
        line[:] = [apparent, optimism, corrected, plus]
        if _is_too_good(metric.scorer.metric, corrected - plus, no_information):
            overfitted.append(name)
    if overfitted:
        notes.append(
            "The model overfits so much that the corrected score is still too good for "
            f"{', '.join(overfitted)}. Report the .632+ estimate."
        )
    table = pd.DataFrame(lines, index=pd.Index(list(metrics), name="metric"), columns=list(COLUMNS))
    return Optimism(table, tuple(notes))


def _positions(rows: Segments, folds: IntArray, request: Request) -> IntArray:
    """Return where a run on every row has the responses of these `folds` on their `rows`."""
    return rows.spread(folds) * request.folds.n_rows + rows.rows


def _responses_at(positions: IntArray, everywhere: Collected) -> Responses:
    """Return each method's responses at these positions. One is gathered when it is first read."""

    def gather(method: str, positions: Array) -> Array:
        return everywhere.responses[method].take(positions, axis=0)

    return Responses(positions, {name: partial(gather, name) for name in everywhere.responses})


def _responses_on(
    rows: Segments, folds: IntArray, request: Request, everywhere: Collected, positive: int
) -> HeldOut:
    """Return the truth and the responses of these `folds`, each on its own list of `rows`."""
    assert request.target is not None
    responses = _responses_at(_positions(rows, folds, request), everywhere)
    return replace(request.target.held_out(rows, responses), positive=positive)


def _full_fit(plan: Plan, replan: PlanMaker, positive: int) -> HeldOut | None:
    """Return the responses of the fit on all rows, on those rows. It is None if that fit fails."""
    assert plan.request.target is not None
    request = on_all_rows(plan.request, indices(plan.request.folds.n_rows))
    try:
        collected = collect(replan(request, Needs(methods=plan.needs.methods)))
    except NoFastPathError:
        raise
    except ValueError as error:
        warn(f"The fit on all rows failed, so there is no optimism: {error}", FitFailedWarning)
        return None
    full_fit = plan.request.target.held_out(request.folds.test_sets, collected.responses)
    return replace(full_fit, positive=positive)


def _no_information_score(metric: ResponseMetric, full_fit: HeldOut) -> float:
    """Return the score that the responses would get if they had nothing to do with the truth.

    It is NaN for the calibration intercept, which does not measure how they go with the truth.
    """
    own = metric.scorer.metric
    if own is not None and is_auc(own):
        return 0.5
    if own is not None and own.function is calibration.slope:
        return 0.0
    if own is not None and own.function is calibration.intercept:
        return np.nan
    # Each turn of the shuffled truth against the responses gives n pairs, and n turns give all.
    n_rows = len(full_fit.truth)
    n_turns = min(n_rows, max(1, _MAX_PAIRS // n_rows))
    shuffled = np.random.default_rng(0).permutation(n_rows)
    truth_rows = np.concatenate([np.roll(shuffled, turn) for turn in range(n_turns)])
    responses = np.concatenate([full_fit.responses[metric.method]] * n_turns)
    pairs = replace(
        full_fit,
        folds=Segments.of([truth_rows]),
        truth=full_fit.truth[truth_rows],
        responses={metric.method: responses},
    )
    return float(metric.scorer.score(pairs)[0])


def _632_plus(apparent: float, *, out_of_bag: float, no_information: float) -> float:
    """Return the .632+ estimate of Efron and Tibshirani (1997), for a score or for a loss.

    The overfitting rate is how far the out-of-bag score has moved from the apparent one towards
    that of no information, from 0 to 1. The greater it is, the less the apparent score counts.
    """
    distance = no_information - apparent
    plain = (1 - _IN_BAG) * apparent + _IN_BAG * out_of_bag
    if distance == 0 or not np.isfinite(distance):
        return plain
    rate = np.clip((out_of_bag - apparent) / distance, 0, 1)
    extra_weight = (1 - _IN_BAG) * _IN_BAG * rate / (1 - (1 - _IN_BAG) * rate)
    return plain + extra_weight * rate * distance


def _is_too_good(metric: Metric | None, excess: float, no_information: float) -> bool:
    """Return whether a corrected score, which exceeds the .632+ one by `excess`, is far too good.

    Only fastcv's own metrics have a known best value, and .632+ is no check on calibration.
    """
    if metric is None or metric.function in (calibration.slope, calibration.intercept):
        return False
    perfect = 0.0 if metric.loss or metric.sign < 0 else 1.0
    span = perfect - no_information
    return span != 0 and excess / span > _LARGEST_DISAGREEMENT
