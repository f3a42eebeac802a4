"""`class_weight`, which for "balanced" comes from each fold's own training labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.each_fold import on_folds
from fastcv.models.family import ClassWeight


def class_factors(
    class_weight: ClassWeight, classes: Array | None, totals: Array | None = None
) -> FloatArray:
    """Return the factor by which `class_weight` multiplies the weight of each class's rows.

    Only "balanced" needs `totals`, the training count or weight of each class, with the classes on
    its last axis. The result then has its shape, and is otherwise (classes,).
    Raises `Declined` if a dict does not suit the classes, or gives one no weight.
    """
    if class_weight == "balanced":
        assert totals is not None
        return balancing(totals)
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
    given = task.models[0].class_weight
    weight = 1.0 if task.weight is None else task.weight
    models = [replace(model, class_weight=None) for model in task.models]
    if given != "balanced":
        weight = weight * class_factors(given, task.classes)[task.target]
        yield from run_engine(replace(task, models=models, weight=weight))
        return
    counts = task.folds.train_tally(task.target, task.n_classes)
    distinct, kinds = np.unique(counts, axis=0, return_inverse=True)
    for own, chosen in zip(distinct, Segments.by_code(kinds.ravel(), len(distinct)), strict=True):
        if own.all():
            yield from on_folds(
                task, chosen, models=models, weight=weight * balancing(own)[task.target]
            )


class FoldWeights:
    """What each row weighs in each fold: its weight and its class's, times how often it is used."""

    def __init__(
        self, task: Task, class_weight: Any = None, by_weight: bool = False, only: int | None = None
    ) -> None:
        """`by_weight` balances the classes' weights and not their counts. With `only`, no other
        class gets its factor."""
        folds = task.folds
        y = task.target
        n_classes = task.n_classes
        self._folds = folds
        self._classes = y
        self._factors = None
        self._shared = np.ones(folds.n_rows) if task.weight is None else task.weight
        self.overall: FloatArray = self._shared
        """For the fit on all rows."""
        self.fittable = folds.trains_on_any(self._shared > 0)
        """(folds,): whether every class has weight."""
        for k in range(n_classes if y.ndim == 1 else 0):
            self.fittable &= folds.trains_on_any((y == k) & (self._shared > 0))
        applies = True if only is None else np.arange(n_classes) == only
        if class_weight == "balanced":
            counted = task.weight if by_weight else None
            self._factors = np.where(
                applies, balancing(folds.train_tally(y, n_classes, counted)), 1
            )
            self._factors[~self.fittable] = 1.0
            self.overall = self._shared * np.median(self._factors, axis=0)[y]
        elif class_weight:
            factors = np.where(applies, class_factors(class_weight, task.classes), 1.0)
            self.overall = self._shared = self._shared * factors[y]

    @property
    def only_drop_rows(self) -> bool:
        """Whether each fold has the overall weights, but for its held-out rows."""
        return self._folds.complementary and self._factors is None

    def of(self, chosen: IntArray) -> FloatArray:
        """(folds, rows)."""
        weights = self._folds.train_counts(chosen) * self._shared
        return (
            weights if self._factors is None else weights * self._factors[chosen][:, self._classes]
        )
