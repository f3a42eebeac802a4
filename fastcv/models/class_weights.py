"""Applies `class_weight`, which for "balanced" comes from each fold's own training labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.each_fold import on_folds
from fastcv.models.family import ClassWeight


def class_factors(
    class_weight: ClassWeight,
    classes: Array | None,
    totals: Array | Callable[[], Array] | None = None,
) -> FloatArray:
    """Return the factor by which `class_weight` multiplies the weight of each class's rows.

    Only "balanced" needs `totals`, the training count or weight of each class, with the classes on
    its last axis. Pass a function to have them counted only then. The result then has their shape,
    and is not finite for a class whose total is 0. Otherwise it is (classes,).
    Raises `Declined` if a dict does not suit the classes, or gives one no weight.
    """
    if class_weight == "balanced":
        assert totals is not None
        return _balancing_factors(totals() if callable(totals) else totals)
    try:
        factors = compute_class_weight(class_weight, classes=classes, y=classes)
    except (TypeError, ValueError) as error:
        raise Declined(str(error)) from error
    if not (factors > 0).all():
        raise Declined("a class has no weight")
    return factors


def _balancing_factors(totals: Array) -> FloatArray:
    """Return the factors that even out these totals of the classes, which are on the last axis."""
    n_classes = totals.shape[-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(totals.sum(axis=-1, keepdims=True) / (n_classes * totals))


def fold_class_factors(
    task: Task, class_weight: ClassWeight, row_weight: FloatArray | None = None
) -> FloatArray:
    """Return the task's class factors: (classes,) if all folds share them, or (folds, classes).

    With a `row_weight`, "balanced" evens out the classes' weights and not their counts.
    """
    return class_factors(
        class_weight,
        task.classes,
        totals=lambda: task.folds.train_tally(task.target, task.n_classes, row_weight),
    )


def with_class_weights(task: Task) -> Iterator[Batch]:
    """Yield the task's batches, with the models' `class_weight` turned into sample weights.

    The engine runs once for each set of factors that the folds have. Under "balanced",
    leave-one-out has one set for each class, and stratified folds have a few. A fold that lacks a
    class is then in no batch, and so is refitted.
    """
    factors = fold_class_factors(task, task.models[0].class_weight)
    sample_weight = 1.0 if task.weight is None else task.weight
    models = [replace(model, class_weight=None) for model in task.models]
    if factors.ndim == 1:
        weight = sample_weight * factors[task.target]
        yield from run_engine(replace(task, models=models, weight=weight))
        return
    factor_sets, set_of_fold = np.unique(factors, axis=0, return_inverse=True)
    folds_by_set = Segments.by_code(set_of_fold.ravel(), len(factor_sets))
    for factor_set, folds in zip(factor_sets, folds_by_set, strict=True):
        if np.isfinite(factor_set).all():
            weight = sample_weight * factor_set[task.target]
            yield from on_folds(task, folds, models=models, weight=weight)


class FoldWeights:
    """What each row weighs in each fold.

    That is its sample weight, times its class's factor, times how often the fold trains on it.

    Attributes
    ----------
    overall : (rows,)
        The weights for a fit on all rows. Class factors that vary by fold are at their median.
    fittable : (folds,)
        Whether the fold trains on some weight, and for a classifier on some in every class.
    """

    def __init__(
        self,
        task: Task,
        class_weight: ClassWeight = None,
        by_weight: bool = False,
        only: int | None = None,
    ) -> None:
        """Work out the weights of the task's folds.

        With `by_weight`, "balanced" evens out the classes' weights and not their counts. If `only`
        is a class number, no other class gets its factor, as in liblinear's one-vs-rest problems.
        """
        self._folds = task.folds
        self._class_of_row = task.target
        self._n_classes = max(1, task.n_classes)
        self._shared = np.ones(task.folds.n_rows) if task.weight is None else task.weight
        self._fold_factors: FloatArray | None = None
        self.overall: FloatArray = self._shared

        has_weight = self._shared > 0
        self.fittable = task.folds.trains_on_any(has_weight)
        if task.target.ndim == 1:
            for code in range(task.n_classes):
                self.fittable &= task.folds.trains_on_any((task.target == code) & has_weight)

        if not class_weight:
            return
        factors = fold_class_factors(task, class_weight, task.weight if by_weight else None)
        if only is not None:
            factors = np.where(np.arange(task.n_classes) == only, factors, 1.0)
        if factors.ndim == 1:
            self._shared = self._shared * factors[task.target]
            self.overall = self._shared
        else:
            factors[~self.fittable] = 1.0
            self._fold_factors = factors
            self.overall = self._shared * np.median(factors, axis=0)[task.target]

    @property
    def only_drop_rows(self) -> bool:
        """Whether each fold has the overall weights, but for its held-out rows."""
        return self._folds.complementary and self._fold_factors is None

    def factored(self) -> tuple[FloatArray, FloatArray]:
        """Return each row's weight, (rows,), and its class's factor, (folds or 1, classes or 1)."""
        if self._fold_factors is None:
            return self._shared, np.ones((1, self._n_classes))
        return self._shared, self._fold_factors

    def of(self, chosen: IntArray) -> FloatArray:
        """Return every row's weight in each of the chosen folds, (folds, rows)."""
        weights = self._folds.train_counts(chosen) * self._shared
        if self._fold_factors is None:
            return weights
        return weights * self._fold_factors[chosen][:, self._class_of_row]
