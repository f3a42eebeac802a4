"""Naive Bayes on counts, on subsets of the columns: each column's sums serve all subsets."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.kernels.subsets import subset_rows
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.counts.fit import linear_scores
from fastcv.models.counts.spec import CountingBayes
from fastcv.models.links import JOINT
from fastcv.models.subset_contract import Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets.columns import SharedColumns, solve_size_by_size

# The relative error of a score, with room to spare.
_ROUNDING = 1e-13
# Within this part of a column's largest, a scaled value is zero but for rounding.
_ZERO = 1e-13


class CountingSubsets(SubsetSolver):
    """Gives each held-out row's joint log-likelihood with each class."""

    link = JOINT

    def __init__(self, task: Task[CountingBayes]) -> None:
        if task.n_classes < 2:
            raise Declined("y has only one class")
        self._model = task.models[0]
        self._folds = task.folds
        self.n_outputs = task.n_classes
        if self._model.threshold is not None:
            is_above = self._model.threshold < task.rows.X
            task = replace(task, rows=Rows(is_above.astype(np.float64), task.rows.workers))
        columns = SharedColumns(task, centred=False)
        self._data = columns.data
        self.fittable = FoldWeights(task).fittable & columns.sound_folds
        by_class = columns.moments(self._data, task.n_classes)
        self._class_totals = by_class.totals
        # (folds, columns, classes). For `ComplementNB`, a class has the sums of all the others.
        self._counts = by_class.means.swapaxes(1, 2) * by_class.totals[:, None]
        if self._model.kind == "ComplementNB":
            self._counts = self._counts @ (1 - np.eye(task.n_classes))
        if self._model.kind != "BernoulliNB":
            self._mark_negative_columns(has_steps=task.maps is not None)

    def _mark_negative_columns(self, has_steps: bool) -> None:
        """Make the sums NaN wherever a fold trains on a negative value, which `fit` refuses."""
        data = self._data
        rounding = _ZERO if has_steps else 0.0
        least = data.scale * np.nanmin(data.values, axis=1) + data.shift
        filled = np.where(np.isnan(data.values).any(axis=1), data.scale * data.fill + data.shift, 0)
        may_be_negative = np.minimum(least, filled) < 0
        for fold in range(len(self._folds)):
            columns = np.flatnonzero(may_be_negative[min(fold, len(may_be_negative) - 1)])
            if len(columns):
                (Z,) = subset_rows(data, fold, columns, len(columns), self._folds.train(fold))
                is_negative = Z.min(axis=0) < -rounding * Z.max(axis=0)
                self._counts[fold, columns[is_negative]] = np.nan

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        test_sets = self._folds.test_sets
        return solve_size_by_size(self._solve_alike, subsets, folds, test_sets, self.n_outputs)

    def _solve_alike(self, columns: IntArray, fold: int) -> tuple[FloatArray, FloatArray]:
        """Return the values and the errors of subsets of one size, on one fold."""
        test = self._folds.test_sets[fold]
        held_out = subset_rows(self._data, fold, columns.ravel(), columns.shape[1], test)
        counts = self._counts[fold, columns.T]
        slopes, intercepts = linear_scores(self._model, counts, self._class_totals[fold])
        values = np.einsum("src,csk->srk", held_out, slopes) + intercepts[..., None, :]
        longest_row = np.abs(held_out).sum(axis=2).max(axis=1)
        return values, _ROUNDING * (1 + longest_row + np.abs(values).max(axis=(1, 2)))
