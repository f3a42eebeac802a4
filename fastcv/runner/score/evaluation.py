"""The scores that `evaluate` reports: per fold, and pooled over each repeat's held-out rows.

*Responses* are the outputs of a model's methods, such as `predict_proba`. A *measure* is one metric
of `scoring`. A *pool* is the folds whose held-out rows are scored together, usually one repeat. A
*second run* cross-validates again on other folds, where AUC can't be taken from the user's own.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer_names

from fastcv.arrays import BoolArray, FloatArray
from fastcv.errors import warn
from fastcv.metrics.catalogue import Metric, deviance, metric_named
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import is_ranking, join_folds
from fastcv.results.backtest import dates_of, origins_of
from fastcv.results.details import ResultDetails
from fastcv.results.spectra import has_smooth_rows
from fastcv.results.targets import names_in
from fastcv.runner.execute.coefficients import name_outputs
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.scorers import Measure, metric_of_scorer
from fastcv.runner.plan.searches import always_has, is_search
from fastcv.runner.plan.target import Target
from fastcv.runner.score.collect import Collected
from fastcv.runner.score.responses import RunResponses, held_out_where_fitted
from fastcv.runner.score.scorer import ResponseScorer
from fastcv.runner.score.second_run import PlanMaker, ranking_of


@dataclass(frozen=True)
class ResponseMetric:
    """A metric of `evaluate` that held-out responses can give, without the fitted estimators."""

    scorer: ResponseScorer
    method: str
    """The estimator's method whose output it reads."""
    ranks: bool
    """Whether it compares the scores of different rows, as AUC does."""


class Evaluation(NamedTuple):
    """The scores of one estimator, by the metrics' keys."""

    fold_scores: dict[str, FloatArray]
    """(folds,) for each metric."""
    pooled_scores: dict[str, FloatArray]
    """(repeats,) for each metric."""
    details: ResultDetails
    """What a result keeps for its tables, intervals and plots."""


def response_metric(
    estimator: BaseEstimator, measure: Measure, target: Target | None
) -> ResponseMetric | None:
    """Return how to score the measure from responses, or None if it needs the fitted estimator.

    fastcv's own metric of that name is used if there is one, and else the measure's scorer.
    Raises `ValueError` if the metric does not suit y, or the estimator lacks its methods.
    """
    name = measure.name or ""
    metric = metric_named(name, target.n_classes if target else 0)
    if name == "tweedie_deviance":
        metric = deviance(_tweedie_power(estimator))
    if metric is not None and target is not None and metric.suits(target.n_classes):
        method = _first_method(estimator, name, metric.methods)
        ranks = is_ranking(metric)
    elif metric is not None and (target is not None or name not in get_scorer_names()):
        raise ValueError(_why_unsuited(name, metric, target))
    elif measure.methods is None or measure.spec is None or target is None:
        return None
    else:
        method = _first_method(estimator, measure.spec, measure.methods)
        metric = metric_of_scorer(measure, target.n_classes)
        ranks = measure.ranks
    scorer = ResponseScorer(measure, target, metric, ranking_metric=metric)
    return ResponseMetric(scorer, method, ranks)


def _tweedie_power(estimator: BaseEstimator) -> float:
    """Return the `power` of the estimator, or of its final step."""
    if hasattr(estimator, "steps"):
        _, final_step = estimator.steps[-1]
        return _tweedie_power(final_step)
    if not hasattr(estimator, "power"):
        raise ValueError(
            "'tweedie_deviance' takes its power from a TweedieRegressor; for another model, use "
            "'poisson_deviance', 'gamma_deviance' or make_scorer(mean_tweedie_deviance, power=...)"
        )
    return float(estimator.power)


def _why_unsuited(name: str, metric: Metric, target: Target | None) -> str:
    """Return the error message for a metric that does not suit this y."""
    if metric.task == "numbers":
        return f"the metric {name!r} needs a regressor and a numeric y"
    if target is None or target.n_classes == 0:
        return f"the metric {name!r} needs a classifier and one column of class labels"
    message = f"the metric {name!r} needs two classes, and y has {target.n_classes}"
    averages = sorted(other for other in get_scorer_names() if other.startswith(f"{name}_"))
    if not averages:
        return message
    # Of the AUCs the last two are one-against-the-rest. Of the others, macro and micro come first.
    suggested = averages[-2:] if name == "roc_auc" else averages[:2]
    return f"{message}; try {' or '.join(map(repr, suggested))}"


def _first_method(estimator: BaseEstimator, spec: object, methods: tuple[str, ...]) -> str:
    """Return the first of the methods that the fitted estimator will have, or raise."""
    for method in methods:
        if always_has(estimator, method):
            return method
    owner = "a candidate of the search" if is_search(estimator) else "the model"
    raise ValueError(f"the metric {spec!r} needs {' or '.join(methods)}, which {owner} lacks")


def score_collected(
    plan: Plan,
    collected: Collected,
    metrics: Mapping[str, ResponseMetric | None],
    positive: int,
    replan: PlanMaker,
) -> Evaluation:
    """Score what the plan's folds gave, with the class numbered `positive` as the positive one.

    A metric that is None was scored by the refits themselves, and has no pooled score. `replan` is
    the function that made the plan, and makes those of any second run.
    """
    request = plan.request
    folds = request.folds
    # Both dicts keep the order of `metrics`, whose first one leads.
    fold_scores = dict.fromkeys(metrics, np.empty(0)) | collected.scores
    pooled_scores = {name: np.full(len(folds.repeats), np.nan) for name in metrics}
    of_responses = {name: metric for name, metric in metrics.items() if metric is not None}
    functions: dict[str, Metric | None] = dict.fromkeys(metrics)
    functions |= {name: metric.scorer.metric for name, metric in of_responses.items()}
    origins = origins_of(folds)
    details = ResultDetails(
        folds=folds,
        kept=np.flatnonzero(collected.fitted),
        metrics=functions,
        held=None,
        classes=None,
        leverage=None,
        origins=origins,
        origin_dates=dates_of(request.X, origins),
    )
    if request.target is None:
        return Evaluation(fold_scores, pooled_scores, details)

    run = RunResponses(collected.responses, collected.fitted)
    held_out, pool_starts = held_out_where_fitted(request, run)
    held_out = replace(held_out, positive=positive)
    pools = join_folds(held_out, pool_starts)
    has_rows = np.diff(pool_starts) > 0
    ranking_names = tuple(name for name, metric in of_responses.items() if metric.ranks)
    ranking = ranking_of(
        plan, collected, held_out, pool_starts, replan=replan, at_once=bool(ranking_names)
    )
    for name, metric in of_responses.items():
        if metric.ranks and ranking is not None:
            by_pool = metric.scorer.score_ranked(ranking.ranked)
        else:
            by_pool = _with_nan_elsewhere(metric.scorer.score_pools(pools), has_rows)
        pooled_scores[name][:] = by_pool  # one pool may span all the repeats
        _warn_if_undefined(name, metric.scorer.metric, held_out)
        fold_scores[name] = _with_nan_elsewhere(metric.scorer.score(held_out), collected.fitted)

    target_names = None if request.target.n_classes else names_in(request.y)
    if collected.coefficients is not None:
        name_outputs(collected.coefficients, target_names or ())
        n_features = len(collected.coefficients.columns.unique(level="feature"))
        details = replace(details, has_smooth_rows=has_smooth_rows(request.X, n_features))
    groups = request.split_params.get("groups")
    details = replace(
        details,
        held=held_out,
        classes=request.target.classes,
        leverage=collected.leverage,
        groups=None if groups is None else np.array(groups),
        scorers={name: metric.scorer.score for name, metric in of_responses.items()},
        whole=collected.full_fit,
        ranking=ranking,
        ranking_names=ranking_names,
        pool_starts=folds.pool_starts,
        target_names=target_names,
    )
    return Evaluation(fold_scores, pooled_scores, details)


def _with_nan_elsewhere(scores: FloatArray, is_scored: BoolArray) -> FloatArray:
    """Return an array like the mask, with `scores` where it is True and NaN where it is False."""
    if len(scores) == len(is_scored):
        return scores
    padded = np.full(len(is_scored), np.nan)
    padded[is_scored] = scores
    return padded


def _warn_if_undefined(name: str, metric: Metric | None, held_out: HeldOut) -> None:
    """Say why fastcv's metric has no value on these rows, if it knows of a reason."""
    if metric is None:
        return
    reason = metric.why_undefined(held_out)
    if reason:
        warn(f"{name} is NaN: {reason}.", UndefinedMetricWarning)
