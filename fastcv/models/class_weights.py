"""`class_weight`, which for "balanced" comes from each fold's own training labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastcv.arrays import Array, FloatArray, Segments
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.each_fold import on_folds


def class_factors(class_weight: Any, classes: Any) -> FloatArray:
    """For each class, from a dict."""
    try:
        factors = compute_class_weight(class_weight, classes=classes, y=classes)
    except (TypeError, ValueError) as error:
        raise Declined(str(error)) from error
    if not (factors > 0).all():
        raise Declined("a class has no weight")
    return factors


def balancing(totals: Array) -> Array:
    """The factors that even out these counts of the classes, which are on the last axis."""
    return totals.sum(axis=-1, keepdims=True) / (totals.shape[-1] * totals)


def with_class_weights(task: Task) -> Iterator[Batch]:
    """Runs the models without their `class_weight`, once for each set of weights that folds have.

    Leave-one-out has one set for each class, and stratified folds have a few.
    """
    given, weight = task.models[0].class_weight, 1.0 if task.weight is None else task.weight
    models = [replace(model, class_weight=None) for model in task.models]
    if given != "balanced":
        weight = weight * class_factors(given, task.classes)[task.target]
        yield from models[0].solve(replace(task, models=models, weight=weight))
        return
    counts = task.folds.train_tally(task.target, task.n_classes)
    distinct, kinds = np.unique(counts, axis=0, return_inverse=True)
    for own, chosen in zip(distinct, Segments.by_code(kinds.ravel(), len(distinct)), strict=True):
        if own.all():
            yield from on_folds(
                task, chosen, models=models, weight=weight * balancing(own)[task.target]
            )
