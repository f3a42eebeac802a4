"""Metrics of predicted labels and probabilities.

Each returns (folds,), with NaN for a fold on which it is undefined.
"""

import numpy as np

from fastcv.arrays import EPS, FloatArray, indices
from fastcv.metrics import averages
from fastcv.metrics.held_out import HeldOut


def accuracy(held: HeldOut) -> FloatArray:
    """Return the share of each fold's rows whose label is predicted rightly."""
    return held.mean(held.truth == held.responses["predict"])


def error_rate(held: HeldOut) -> FloatArray:
    """Return the share of each fold's rows whose label is predicted wrongly."""
    return held.mean(held.truth != held.responses["predict"])


def balanced_accuracy(held: HeldOut) -> FloatArray:
    """Return each fold's mean recall over the classes that occur in it."""
    n_occurring_classes = np.count_nonzero(held.class_totals, axis=1)
    return np.nansum(averages.recall(held), axis=1) / n_occurring_classes


def precision(held: HeldOut) -> FloatArray:
    """Return each fold's precision for the positive class."""
    return averages.precision(held)[:, held.positive]


def recall(held: HeldOut) -> FloatArray:
    """Return each fold's recall of the positive class, which is also called sensitivity."""
    return averages.recall(held)[:, held.positive]


def specificity(held: HeldOut) -> FloatArray:
    """Return each fold's recall of the negative class, of two."""
    negative = 1 - held.positive
    return averages.recall(held)[:, negative]


def f1(held: HeldOut) -> FloatArray:
    """Return each fold's F1 score for the positive class."""
    return averages.f1(held)[:, held.positive]


def matthews_corrcoef(held: HeldOut) -> FloatArray:
    """Return each fold's correlation of the true and the predicted class indicators.

    Take each class against the rest, with all counts as shares of the fold. The covariance is
    Σ (TP × TN − FN × FP) over the classes, and each variance is Σ share × (1 − share).
    """
    if held.folds.single_rows:
        return np.full(len(held.folds), np.nan)
    total = held.class_totals.sum(axis=1, keepdims=True)
    actual = held.class_totals / total
    predicted = held.predicted / total
    not_actual = held.of_other_classes(held.class_totals) / total
    not_predicted = held.of_other_classes(held.predicted) / total
    true_positives = held.true_positives / total
    false_negatives = held.false_negatives / total
    false_positives = held.false_positives / total
    # Two sums hold the true negatives. Subtracting from the smaller one rounds less.
    true_negatives = np.where(
        not_actual < not_predicted, not_actual - false_positives, not_predicted - false_negatives
    )
    covariance = (true_positives * true_negatives - false_negatives * false_positives).sum(axis=1)
    actual_deviation = np.sqrt((actual * not_actual).sum(axis=1))
    predicted_deviation = np.sqrt((predicted * not_predicted).sum(axis=1))
    correlation = covariance / (actual_deviation * predicted_deviation)
    # Predicting one class throughout is a failure, and scores 0. A truth of one class gives NaN.
    correlation = np.where(np.count_nonzero(predicted, axis=1) > 1, correlation, 0.0)
    return np.where(np.count_nonzero(actual, axis=1) > 1, correlation, np.nan)


def log_loss(held: HeldOut) -> FloatArray:
    """Return each fold's mean of −log(probability of the true class).

    Probabilities are clipped to [eps, 1 − eps], as in scikit-learn.
    """
    probabilities = held.responses["predict_proba"]
    of_true_class = np.take_along_axis(probabilities, held.truth[:, None], axis=1)[:, 0]
    return held.mean(-np.log(np.clip(of_true_class, EPS, 1 - EPS)))


def brier_score(held: HeldOut) -> FloatArray:
    """Return each fold's mean squared error of the probabilities.

    As in scikit-learn, the errors are summed over the classes if there are more than two, and
    otherwise only the positive class counts.
    """
    probabilities = held.responses["predict_proba"]
    if held.n_classes > 2:
        is_true_class = held.truth[:, None] == indices(held.n_classes)
        errors = probabilities - is_true_class
        return held.mean(np.einsum("ik,ik->i", errors, errors))
    is_positive = held.truth == held.positive
    return held.mean((is_positive - probabilities[:, held.positive]) ** 2)
