"""Gaussian naive Bayes on subsets of the columns: each column's moments serve all subsets."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.kernels.compiler import frozen
from fastcv.kernels.subsets import subset_rows
from fastcv.models.contract import Task
from fastcv.models.links import JOINT
from fastcv.models.naive_bayes.kernels import squared_distances
from fastcv.models.naive_bayes.spec import GaussianBayes
from fastcv.models.subset_contract import Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets.columns import SharedColumns, solve_size_by_size

# A squared distance has about 13 correct digits.
_ROUNDING = 1e-13
# scikit-learn takes a class with under 1e-8 of weight for empty.
_MIN_WEIGHT = 1e-7


class GaussianSubsets(SubsetSolver):
    """Gives the logarithm of each held-out row's joint density with each class."""

    link = JOINT

    def __init__(self, task: Task[GaussianBayes]) -> None:
        model = task.models[0]
        self._test_sets = task.folds.test_sets
        self.n_outputs = task.n_classes
        columns = SharedColumns(task, centred=True)
        self._data = columns.data
        by_class = columns.moments(self._data, task.n_classes)
        self.fittable = columns.sound_folds & (by_class.totals.min(axis=1) > _MIN_WEIGHT)
        # These two are (folds, columns, classes).
        self._means = by_class.means.swapaxes(1, 2)
        self._variances = by_class.squares.swapaxes(1, 2) / by_class.totals[:, None]
        # The smoothing is a part of the subset's largest variance, which has no weights.
        overall = columns.moments(frozen(self._data._replace(weight=np.ones(task.folds.n_rows))))
        self._smoothing = model.var_smoothing * overall.squares[:, 0] / overall.totals
        priors = by_class.totals / by_class.totals.sum(axis=1, keepdims=True)
        if model.priors is not None:
            priors = np.broadcast_to(model.priors, priors.shape)
        self._log_priors = np.log(priors)

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        return solve_size_by_size(
            self._solve_alike, subsets, folds, self._test_sets, self.n_outputs
        )

    def _solve_alike(self, columns: IntArray, fold: int) -> tuple[FloatArray, FloatArray]:
        """Return the values and the errors of subsets of one size, on one fold."""
        n_subsets, size = columns.shape
        test = self._test_sets[fold]
        held_out = subset_rows(self._data, fold, columns.ravel(), size, test)
        smoothing = self._smoothing[fold, columns].max(axis=1)
        variances = self._variances[fold, columns].swapaxes(1, 2) + smoothing[:, None, None]
        distances = squared_distances(
            held_out.reshape(-1, size),
            indices(n_subsets + 1) * len(test),
            np.ascontiguousarray(self._means[fold, columns].swapaxes(1, 2)),
            np.ascontiguousarray(1 / variances),
        ).reshape(n_subsets, len(test), -1)
        constants = self._log_priors[fold] - np.log(2 * np.pi * variances).sum(axis=2) / 2
        farthest = distances.min(axis=2).max(axis=1)
        return constants[:, None] - distances / 2, _ROUNDING * (size + farthest)
