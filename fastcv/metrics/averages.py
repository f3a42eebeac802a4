"""Metrics of each class against the rest, and their averages over the classes.

As in scikit-learn, a fold's classes are those among its truth or its predictions, and a class
whose ratio is 0/0 counts as 0 in an average.
"""

from collections.abc import Callable

import numpy as np

from fastcv.arrays import Array, FloatArray
from fastcv.metrics.held_out import HeldOut

PerClass = Callable[[HeldOut], FloatArray]
"""A function that returns a score for each fold and class, (folds, classes), with NaN for 0/0."""


def precision(held: HeldOut) -> FloatArray:
    """Return the share of the predictions of each class that are right, (folds, classes)."""
    return held.true_positives / held.predicted


def recall(held: HeldOut) -> FloatArray:
    """Return the share of each class's rows that are predicted in it, (folds, classes)."""
    return held.true_positives / held.class_totals


def specificity(held: HeldOut) -> FloatArray:
    """Return the share of the rows outside each class not predicted in it, (folds, classes)."""
    return 1 - held.false_positives / held.of_other_classes(held.class_totals)


def f1(held: HeldOut) -> FloatArray:
    """Return the harmonic mean of each class's precision and recall, (folds, classes)."""
    return 2 * held.true_positives / (held.class_totals + held.predicted)


def macro(per_class: PerClass, held: HeldOut) -> FloatArray:
    """Return the plain mean of a score over each fold's classes, or NaN for a weightless fold."""
    means = _average_over_classes(per_class(held), weights=held.present)
    return np.where(held.total_weight > 0, means, np.nan)


def weighted(per_class: PerClass, held: HeldOut) -> FloatArray:
    """Return the mean of a score over each fold's classes, weighted by the classes' true sizes."""
    return _average_over_classes(per_class(held), weights=held.class_totals)


def _average_over_classes(scores: FloatArray, weights: Array) -> FloatArray:
    """Return the weighted means, (folds,), of (folds, classes). An undefined score counts as 0."""
    scores = np.where(np.isfinite(scores), scores, 0.0)
    return (scores * weights).sum(axis=1) / weights.sum(axis=1)
