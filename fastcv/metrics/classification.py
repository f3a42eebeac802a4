"""Metrics of predicted labels and probabilities. Each is NaN on a fold where it is undefined."""

import numpy as np

from fastcv.arrays import EPS, FloatArray, indices
from fastcv.metrics import averages
from fastcv.metrics.held_out import HeldOut


def accuracy(held: HeldOut) -> FloatArray:
    return held.mean(held.truth == held.responses["predict"])


def error_rate(held: HeldOut) -> FloatArray:
    return held.mean(held.truth != held.responses["predict"])


def balanced_accuracy(held: HeldOut) -> FloatArray:
    """Mean recall of the classes that occur in the fold."""
    return np.nansum(held.hits / held.actual, axis=1) / np.count_nonzero(held.actual, axis=1)


def precision(held: HeldOut) -> FloatArray:
    return averages.precision(held)[:, held.positive]


def recall(held: HeldOut) -> FloatArray:
    return averages.recall(held)[:, held.positive]


def specificity(held: HeldOut) -> FloatArray:
    return averages.recall(held)[:, 1 - held.positive]


def f1(held: HeldOut) -> FloatArray:
    return averages.f1(held)[:, held.positive]


def matthews_corrcoef(held: HeldOut) -> FloatArray:
    """Correlation of the true and the predicted class indicators."""
    if held.folds.single_rows:
        return np.full(len(held.folds), np.nan)
    total = held.actual.sum(axis=1, keepdims=True)
    actual = held.actual / total
    predicted = held.predicted / total
    not_actual, not_predicted = (
        held.of_other_classes(tally) / total for tally in (held.actual, held.predicted)
    )
    misses = held.misses / total
    alarms = held.false_alarms / total
    # The true negatives, from the smaller of the two sums that hold them, which rounds less.
    rejected = np.where(not_actual < not_predicted, not_actual - alarms, not_predicted - misses)
    covariance = (held.hits / total * rejected - misses * alarms).sum(axis=1)
    spread = np.sqrt((actual * not_actual).sum(axis=1))
    spread *= np.sqrt((predicted * not_predicted).sum(axis=1))
    # Predicting one class throughout is a failure and scores 0. Only the truth can leave it open.
    values = np.where(np.count_nonzero(predicted, axis=1) > 1, covariance / spread, 0.0)
    return np.where(np.count_nonzero(actual, axis=1) > 1, values, np.nan)


def log_loss(held: HeldOut) -> FloatArray:
    """Probabilities are clipped to [eps, 1 − eps], as in scikit-learn."""
    of_truth = np.take_along_axis(held.responses["predict_proba"], held.truth[:, None], axis=1)
    return held.mean(-np.log(np.clip(of_truth[:, 0], EPS, 1 - EPS)))


def brier_score(held: HeldOut) -> FloatArray:
    """Squared errors are summed over more than two classes, as in scikit-learn."""
    if held.n_classes > 2:
        errors = held.responses["predict_proba"] - (held.truth[:, None] == indices(held.n_classes))
        return held.mean(np.einsum("ik,ik->i", errors, errors))
    probability = held.responses["predict_proba"][:, held.positive]
    return held.mean(((held.truth == held.positive) - probability) ** 2)
