"""Gaussian naive Bayes on all folds: a fold's moments are those of all rows, less its held-out."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import FoldClassMoments, FoldMoments, robust_centre
from fastcv.fold_stats.scales import fold_scales
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import each_fold, retry_unsolved_folds
from fastcv.models.links import JOINT
from fastcv.models.naive_bayes.kernels import squared_distances
from fastcv.models.naive_bayes.spec import GaussianBayes
from fastcv.preprocessing.maps.moments import mapped_moments

# A squared distance has about 13 correct digits, so up to this one it keeps the tolerance.
_MAX_DISTANCE = 1e4
# scikit-learn takes a class with under 1e-8 of weight for empty.
_MIN_WEIGHT = 1e-7


def solve(task: Task[GaussianBayes]) -> Iterator[Batch]:
    """Yield the logarithm of each held-out row's joint density with each class."""
    folds = task.folds
    if task.maps and task.maps.typical.mixed is not None:  # components need covariances
        return each_fold(task, indices(len(folds)))
    entries_per_fold = (folds.rows_listed_for_sums + task.n_classes) * task.rows.n_columns
    batches = split_evenly(indices(len(folds)), batch_sizes.CORE_CACHE_ENTRIES // entries_per_fold)
    return task.rows.workers.map_nested(_GaussianFolds(task).solve, batches)


class _GaussianFolds:
    """Holds the sums over all rows, and solves batches of folds from them."""

    def __init__(self, task: Task[GaussianBayes]) -> None:
        self.task = task
        if task.maps:
            centre = task.maps.layout.source.centre
        else:
            centre = robust_centre(task.rows, task.weight)
        self.X = task.rows.take(slice(None)) - centre
        rows = Rows(self.X, task.rows.workers)
        self.all_classes = FoldMoments(rows, weight=None)
        self.by_class = FoldClassMoments(rows, task.weight, task.target, task.n_classes)
        self.scales = fold_scales(task.rows, task.scaler, task.folds)

    def solve(self, chosen: IntArray) -> Batch:
        """Return the chosen folds' batch, with values of (candidates, held-out rows, classes).

        A value is log prior − ½ Σ [(x − mean)² / variance + log(2π variance)], over the columns.
        """
        task = self.task
        test_sets = task.folds.test_sets.select(chosen)
        overall = self.all_classes.of_folds(task.folds, chosen)
        classes = self.by_class.of_folds(task.folds, chosen)
        if task.maps:
            fold_maps = task.maps.fit_folds(chosen).unshifted()
            held_out = fold_maps.rows(test_sets)
            overall = mapped_moments(fold_maps, overall)
            classes = mapped_moments(fold_maps, classes)
            # A fold that drops columns is padded with zeros, which add the same to every class.
            padding = ~fold_maps.kept[:, None] / (2 * np.pi)
        else:
            held_out = self.X[test_sets.rows]
            padding = np.zeros(1)
        by_fold = (len(chosen), task.n_classes, held_out.shape[1])
        means = np.ascontiguousarray(classes.mean).reshape(by_fold)
        variances = classes.variance.reshape(by_fold) + padding
        class_totals = classes.weight.reshape(by_fold[:2])
        largest_variance = self._largest_variance(chosen, overall.variance)
        log_priors = np.log(self._priors(class_totals))

        values = np.empty((len(task.models), len(held_out), task.n_classes))
        is_accurate = np.empty((len(task.models), len(chosen)), dtype=bool)
        ones = np.ones(held_out.shape[1])  # a product sums short rows faster than `sum` does
        for candidate, model in enumerate(task.models):
            smoothed = variances + model.var_smoothing * largest_variance[:, None]
            precisions = np.ascontiguousarray(1 / smoothed)
            distances = squared_distances(held_out, test_sets.starts, means, precisions)
            log_dets = np.log(2 * np.pi * smoothed) @ ones
            values[candidate] = test_sets.spread(log_priors - log_dets / 2) - distances / 2
            farthest = test_sets.reduce(distances.min(axis=1), np.maximum)
            is_accurate[candidate] = farthest < _MAX_DISTANCE

        has_every_class = class_totals.min(axis=1) > _MIN_WEIGHT
        status = np.where(is_accurate & has_every_class, Status.SOLVED, Status.RESCUE)
        batch = Batch(indices(len(values)), folds=chosen, values=values, link=JOINT, status=status)
        return retry_unsolved_folds(task, batch) if task.maps else batch

    def _largest_variance(self, chosen: IntArray, variance: FloatArray) -> FloatArray:
        """Return what `var_smoothing` multiplies: each fold's largest variance, (folds, 1).

        A scaler changes nothing else. The largest scaled variance is then given in each column's
        raw units, (folds, columns).
        """
        squared_scales = self.scales.of(chosen) if self.scales else 1.0
        return (variance / squared_scales).max(axis=1, keepdims=True) * squared_scales

    def _priors(self, class_totals: FloatArray) -> FloatArray:
        """Return the priors from each class's training weight. Both are (folds, classes)."""
        priors = self.task.models[0].priors
        if priors is not None:
            return np.tile(priors, (len(class_totals), 1))
        fold_totals = class_totals @ np.ones(self.task.n_classes)
        return class_totals / fold_totals[:, None]
