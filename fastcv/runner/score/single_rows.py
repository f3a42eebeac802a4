"""Scores folds of one row by a metric that fastcv lacks, with few calls of its scorer.

A call takes about a millisecond, which can be a hundred times the solving. But one row has few
cases: a true and a predicted label, or one error. Only scikit-learn's own metrics are known to
depend on nothing else, so any other is called for every fold.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from sklearn import metrics

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray
from fastcv.compat.private import metric_function
from fastcv.compat.versions import is_untested
from fastcv.metrics.held_out import HeldOut
from fastcv.runner.plan.scorers import Measure

AskScorer = Callable[[HeldOut, IntArray], FloatArray]
"""Calls the scorer on each of the folds with these numbers."""

_MEMBERS = [getattr(metrics, name) for name in metrics.__all__]


def _absolute_error(y: FloatArray, predicted: FloatArray) -> FloatArray:
    return np.abs(y - predicted)


def _squared_error(y: FloatArray, predicted: FloatArray) -> FloatArray:
    return np.square(y - predicted)


def _relative_error(y: FloatArray, predicted: FloatArray) -> FloatArray:
    return np.abs(y - predicted) / np.maximum(np.abs(y), EPS)


def _log_error(y: FloatArray, predicted: FloatArray) -> FloatArray:
    return np.abs(np.log1p(y) - np.log1p(predicted))


def _squared_log_error(y: FloatArray, predicted: FloatArray) -> FloatArray:
    return np.square(_log_error(y, predicted))


# What each metric of numbers comes to on one row with one target, if it is given no options.
_ERRORS = {
    metrics.max_error: _absolute_error,
    metrics.mean_absolute_error: _absolute_error,
    metrics.median_absolute_error: _absolute_error,
    metrics.root_mean_squared_error: _absolute_error,
    metrics.mean_squared_error: _squared_error,
    metrics.mean_absolute_percentage_error: _relative_error,
    metrics.root_mean_squared_log_error: _log_error,
    metrics.mean_squared_log_error: _squared_log_error,
}
# These compare errors with the spread of y, so they have one answer for any single row.
_NEED_A_SPREAD = (
    metrics.r2_score,
    metrics.explained_variance_score,
    metrics.d2_absolute_error_score,
    metrics.d2_pinball_score,
)


def score_single_rows(
    measure: Measure, held_out: HeldOut, wanted: BoolArray | None, ask: AskScorer
) -> FloatArray:
    """Return the scorer's value of each fold, (folds,). Those outside `wanted` have no meaning."""
    scores = np.full(len(held_out.folds), np.nan)
    folds = np.flatnonzero(np.ones(len(scores), bool) if wanted is None else wanted)
    if len(folds):
        scores[folds] = _scores_of(measure, held_out, folds, ask)
    return scores


def _scores_of(measure: Measure, held_out: HeldOut, folds: IntArray, ask: AskScorer) -> FloatArray:
    """Return the scores of these folds, by the way that suits the metric."""
    function, options, sign = metric_function(measure.scorer)
    if is_untested() or not any(function is member for member in _MEMBERS):
        return ask(held_out, folds)
    truth = held_out.truth[folds]
    if measure.methods != ("predict",):
        if held_out.n_classes == 0:
            return ask(held_out, folds)
        # Most metrics of probabilities refuse a single class, whatever the probabilities are.
        scores = _once_for_each_case(held_out, folds, truth, ask)
        is_defined = ~np.isnan(scores)
        scores[is_defined] = ask(held_out, folds[is_defined])
        return scores

    predicted = held_out.responses["predict"][folds]
    if held_out.n_classes:
        cases = truth.astype(np.int64) * held_out.n_classes + predicted
        return _once_for_each_case(held_out, folds, cases, ask)
    if function in _NEED_A_SPREAD:
        return _once_for_each_case(held_out, folds, np.zeros_like(folds), ask)
    if function not in _ERRORS or options or truth.shape[1] > 1:
        return ask(held_out, folds)
    with np.errstate(all="ignore"):
        scores = sign * _ERRORS[function](truth[:, 0], predicted[:, 0])
    is_outside_domain = ~np.isfinite(scores)
    scores[is_outside_domain] = ask(held_out, folds[is_outside_domain])
    return scores


def _once_for_each_case(
    held_out: HeldOut, folds: IntArray, cases: IntArray, ask: AskScorer
) -> FloatArray:
    """Give each of the folds the score of the first one that has the same number in `cases`."""
    _, firsts, case_of_fold = np.unique(cases, return_index=True, return_inverse=True)
    return ask(held_out, folds[firsts])[case_of_fold]
