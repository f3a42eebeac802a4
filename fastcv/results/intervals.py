"""The interval of one of a `CVResult`'s pooled scores."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.metrics.catalogue import METRICS, Metric, metric_named
from fastcv.metrics.ranked import is_auc, is_ranking
from fastcv.results.block_intervals import block_interval
from fastcv.results.bootstrap import Scorer, resampled_scores, split_by_fold
from fastcv.results.details import ResultDetails
from fastcv.results.roc import area_interval

if TYPE_CHECKING:
    from fastcv.results.cv_result import CVResult


def interval_of(result: CVResult, name: str, level: float) -> tuple[float, float]:
    """Return the interval of a metric that the result has, of PRESS, or of another of fastcv's."""
    details = result._details
    metric: Metric | Scorer | None
    if name in result.pooled_scores:
        metric = details.metrics[name] or details.scorers.get(name)
        pooled = result._summary(name).pooled
    elif name == "press" and details.held is not None and details.classes is None:
        return _press_interval(details, result.press, level)
    else:
        metric = _unscored_metric(result, name)
        pooled = details.pooled(metric)
    if metric is None:
        raise ValueError(
            f"{name!r} has no interval: its scorer needs the fitted model, or was dropped "
            "when this result was pickled"
        )
    if np.isnan(pooled):
        return np.nan, np.nan
    if is_ranking(metric) or name in details.ranking_names:
        return _ranking_interval(details, metric, pooled, level)
    scores = resampled_scores(details.pools(), details.resampling_units(), metric, pooled)
    if not isinstance(metric, Metric) and name.startswith("neg_"):
        metric = METRICS["neg_mean_absolute_error"]  # any negated loss has the same scale
    return _from_resamples(details, scores, metric, pooled, level)


def _unscored_metric(result: CVResult, name: str) -> Metric:
    """Return fastcv's metric of a name that was not in `scoring`.

    It raises `ValueError` if there is none, or if the responses that the result kept will not do.
    """
    held = result._details.held
    metric = None
    if held is not None and name != "tweedie_deviance":  # that one needs the model's power
        metric = metric_named(str(name), held.n_classes)
    if held is None or metric is None or not metric.suits(held.n_classes):
        raise ValueError(
            f"metric must be one of this result's, {list(result.pooled_scores)}, or one of "
            f"fastcv's own that suits this y, got {name!r}"
        )
    if not any(method in held.responses for method in metric.methods):
        raise ValueError(f"{name!r} needs {' or '.join(metric.methods)}, which the model lacks")
    return metric


def _press_interval(details: ResultDetails, press: float, level: float) -> tuple[float, float]:
    """Return the interval of PRESS, which is the mean squared error times a repeat's residuals."""
    assert details.held is not None
    if np.isnan(press):
        return np.nan, np.nan
    mse = METRICS["mse"]
    errors = resampled_scores(details.pools(), details.resampling_units(), mse, press)
    residuals_per_repeat = details.held.truth.size / details.folds.n_passes
    return _from_resamples(details, residuals_per_repeat * errors, mse, press, level)


def _ranking_interval(
    details: ResultDetails, metric: Metric | Scorer, pooled: float, level: float
) -> tuple[float, float]:
    """Return the interval of a metric that compares the scores of different rows.

    An AUC over the scores of several models has a formula. Anything else is bootstrapped.
    """
    ranked = details.ranked
    units = details.resampling_units()
    has_several_models = ranked.cross_trained or len(ranked.aligned.folds) < len(ranked.held.folds)
    if isinstance(metric, Metric) and is_auc(metric) and has_several_models:
        low, high = area_interval(ranked, metric, units, level)
        return float(low), float(high)
    scores = resampled_scores(split_by_fold(ranked.aligned), units, metric, pooled)
    return _from_resamples(details, scores, metric, pooled, level)


def _from_resamples(
    details: ResultDetails, scores: FloatArray, metric: Metric | Scorer, pooled: float, level: float
) -> tuple[float, float]:
    """Return the interval that the resamples' scores give."""
    if details.time_blocks is None:
        return _percentile_interval(scores, level)
    assert details.held is not None
    return block_interval(
        scores,
        pooled,
        metric if isinstance(metric, Metric) else None,
        n_blocks=int(details.time_blocks.max()) + 1,
        n_rows=len(np.unique(details.held.folds.rows)),
        level=level,
    )


def _percentile_interval(scores: FloatArray, level: float) -> tuple[float, float]:
    """Return the range of the middle `level` of the resamples' scores, or NaN if there are none."""
    if len(scores) == 0:
        return np.nan, np.nan
    low, high = np.quantile(scores, [(1 - level) / 2, (1 + level) / 2])
    return float(low), float(high)
