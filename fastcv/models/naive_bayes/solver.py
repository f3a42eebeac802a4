"""Gaussian naive Bayes on all folds: a fold's moments are those of all rows, less its held-out."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import FoldMoments, robust_centre
from fastcv.fold_stats.scales import fold_scales
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import JOINT
from fastcv.models.naive_bayes.spec import GaussianBayes

# A squared distance has about 13 correct digits, so up to this one it keeps the tolerance.
_MAX_DISTANCE = 1e4
# scikit-learn takes a class with under 1e-8 of weight for empty.
_MIN_WEIGHT = 1e-7


def solve(task: Task[GaussianBayes]) -> Iterator[Batch]:
    """Yield the logarithm of each held-out row's joint density with each class."""
    folds = task.folds
    # A fold reads its held-out rows or, unless it trains on all the others, its training rows too.
    rows_per_fold = folds.test_sets.largest if folds.complementary else folds.n_rows
    batch_size = batch_sizes.CORE_CACHE_ENTRIES // (rows_per_fold * task.rows.n_columns)
    batches = split_evenly(indices(len(folds)), batch_size)
    return task.rows.workers.map_nested(_GaussianFolds(task).solve, batches)


class _GaussianFolds:
    """Holds the sums over all rows, and solves batches of folds from them."""

    def __init__(self, task: Task[GaussianBayes]) -> None:
        self.task = task
        self.X = task.rows.take(slice(None)) - robust_centre(task.rows, task.weight)
        rows = Rows(self.X, task.rows.workers)
        weight = 1.0 if task.weight is None else task.weight
        self.all_classes = FoldMoments(rows, weight=None)
        self.scales = fold_scales(task.rows, task.scaler, task.folds)
        self.by_class = [
            FoldMoments(rows, weight=weight * (task.target == k)) for k in range(task.n_classes)
        ]

    def solve(self, chosen: IntArray) -> Batch:
        """Return the chosen folds' batch, with values of (candidates, held-out rows, classes).

        A value is log prior − ½ Σ [(x − mean)² / variance + log(2π variance)], over the columns.
        """
        task = self.task
        test_sets = task.folds.test_sets.select(chosen)
        held_out = self.X[test_sets.rows]
        classes = [moments.of_folds(task.folds, chosen) for moments in self.by_class]
        largest_variance = self._largest_variance(chosen)

        distances = np.empty((len(task.models), len(held_out), task.n_classes))
        log_dets = np.empty_like(distances)
        ones = np.ones(task.rows.n_columns)  # a product sums short rows faster than `sum` does
        for k, moments in enumerate(classes):
            squares = np.square(held_out - test_sets.spread(moments.mean))
            for candidate, model in enumerate(task.models):
                variance = moments.variance + model.var_smoothing * largest_variance
                precision = test_sets.spread(1 / variance)
                distances[candidate, :, k] = np.einsum("ij,ij->i", squares, precision)
                log_dets[candidate, :, k] = test_sets.spread(np.log(2 * np.pi * variance) @ ones)
        class_totals = np.column_stack([moments.weight for moments in classes])
        values = test_sets.spread(np.log(self._priors(class_totals))) - (distances + log_dets) / 2

        to_nearest_class = distances.min(axis=2)
        is_accurate = test_sets.reduce(to_nearest_class.T, np.maximum).T < _MAX_DISTANCE
        has_every_class = class_totals.min(axis=1) > _MIN_WEIGHT
        status = np.where(is_accurate & has_every_class, Status.SOLVED, Status.RESCUE)
        candidates = indices(len(task.models))
        return Batch(candidates, folds=chosen, values=values, link=JOINT, status=status)

    def _largest_variance(self, chosen: IntArray) -> FloatArray:
        """Return what `var_smoothing` multiplies: each fold's largest variance, (folds, 1).

        A scaler changes nothing else. The largest scaled variance is then given in each column's
        raw units, (folds, columns).
        """
        variance = self.all_classes.of_folds(self.task.folds, chosen).variance
        squared_scales = self.scales.of(chosen) if self.scales else 1.0
        return (variance / squared_scales).max(axis=1, keepdims=True) * squared_scales

    def _priors(self, class_totals: FloatArray) -> FloatArray:
        """Return the priors from each class's training weight. Both are (folds, classes)."""
        priors = self.task.models[0].priors
        if priors is not None:
            return np.tile(priors, (len(class_totals), 1))
        fold_totals = class_totals @ np.ones(self.task.n_classes)
        return class_totals / fold_totals[:, None]
