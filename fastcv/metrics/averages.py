"""Metrics of each class against the rest, and their averages over the classes.

As in scikit-learn, a fold's classes are those among its truth or its predictions, and a class
whose ratio is 0/0 counts as 0.
"""

from collections.abc import Callable

import numpy as np

from fastcv.arrays import Array, FloatArray
from fastcv.metrics.held_out import HeldOut

PerClass = Callable[[HeldOut], FloatArray]
"""Gives (folds, classes), with NaN for 0/0."""


def precision(held: HeldOut) -> FloatArray:
    return held.hits / held.predicted


def recall(held: HeldOut) -> FloatArray:
    return held.hits / held.actual


def specificity(held: HeldOut) -> FloatArray:
    return 1 - held.false_alarms / held.of_other_classes(held.actual)


def f1(held: HeldOut) -> FloatArray:
    return 2 * held.hits / (held.actual + held.predicted)


def macro(per_class: PerClass, held: HeldOut) -> FloatArray:
    return np.where(held.total_weight > 0, _average(per_class(held), held.present), np.nan)


def weighted(per_class: PerClass, held: HeldOut) -> FloatArray:
    return _average(per_class(held), held.actual)


def _average(values: FloatArray, weights: Array) -> FloatArray:
    return (np.where(np.isfinite(values), values, 0.0) * weights).sum(axis=1) / weights.sum(axis=1)
