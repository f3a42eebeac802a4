"""The objective that every fold minimises.

    Σ_j c_fj |y_j − z_j·β|² + α Σ_k s_fk² β_k²

z_j is row j less a fixed centre, followed by a 1 for the intercept. c_fj is its weight in fold f,
or 0 if it is held out, and s_f holds the column scales of the fold's scaler.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, unit_weights
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.grams import FoldGrams
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales, fold_scales
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Task
from fastcv.models.ridge.spec import Ridge


@dataclass(frozen=True)
class RidgeProblem:
    """A ridge task with numeric, centred targets, for any alphas."""

    rows: Rows
    folds: Folds
    model: Ridge
    """The first candidate, for the parameters that all of them share."""
    targets: FloatArray
    """(targets, rows), less `offset`. It is 0 for a row of no weight, whose y may be anything."""
    offset: FloatArray
    """(targets,): a robust centre of y, or 0 if there is no intercept."""
    weight: FloatArray
    """(rows,)."""
    centre: FloatArray
    """(columns,): a robust centre of X, or 0 if there is no intercept."""
    scales: FoldScales | None
    wants_leverage: bool
    wants_coefficients: bool

    @classmethod
    def of(cls, task: Task[Ridge]) -> RidgeProblem:
        """Return the task's problem. A classifier's labels become targets of ±1."""
        rows = task.rows
        model = task.models[0]
        targets = _signed_indicators(task) if task.n_classes else task.target
        centre = np.zeros(rows.n_columns)
        offset = np.zeros(targets.shape[1])
        if model.intercept:
            centre = robust_centre(rows, task.weight)
            offset = robust_centre(Rows(targets, rows.workers), task.weight)
        centred_targets = np.ascontiguousarray((targets - offset).T)
        if task.weight is None:
            weight = unit_weights(rows.n_rows)
        else:
            weight = task.weight
            centred_targets[:, weight == 0] = 0.0
        return cls(
            rows=rows,
            folds=task.folds,
            model=model,
            targets=centred_targets,
            offset=offset,
            weight=weight,
            centre=centre,
            scales=fold_scales(rows, task.scaler, task.folds),
            wants_leverage=task.wants_leverage,
            wants_coefficients=task.wants_coefficients,
        )

    def with_offset(self, batch: Batch) -> Batch:
        """Add `offset` back to the batch's values and intercepts, in place, and return it."""
        np.add(batch.values, self.offset, out=batch.values)
        if batch.coefficients and self.model.intercept:
            batch.coefficients.values[..., -1] += self.offset
        return batch

    @property
    def size(self) -> int:
        """The number of coefficients for each target: the slopes, and any intercept."""
        return self.rows.n_columns + int(self.model.intercept)

    @property
    def cutoff(self) -> float:
        """With alpha = 0: the part of the largest singular value under which one counts as zero."""
        if self.model.cutoff is None:
            return EPS * max(self.rows.n_rows, self.rows.n_columns)
        return self.model.cutoff

    @cached_property
    def squared_scales(self) -> FloatArray:
        """(columns,): s² of a scaler that is fitted on all rows, or ones if there is none."""
        if self.scales is None:
            return np.ones(self.rows.n_columns)
        return self.scales.overall

    def target_std(self) -> FloatArray:
        """Return each target's standard deviation, or 1 if it is 0. Tolerances are parts of it."""
        deviation = self.targets.std(axis=1)
        return np.where(deviation > 0, deviation, 1.0)

    def fold_scales(self, chosen: IntArray) -> FloatArray:
        """Return s_f² of the chosen folds, (folds, columns)."""
        if self.scales is None:
            return np.broadcast_to(1.0, (len(chosen), self.rows.n_columns))
        return self.scales.of(chosen)

    def grams(self, W: FloatArray) -> FoldGrams:
        """Return what sums each fold's normal equations, for the rows zW."""
        return FoldGrams(self.rows, self.weight, self.targets, self.centre, W)


def _signed_indicators(task: Task[Ridge]) -> FloatArray:
    """Return (rows, targets) with 1 for a row's class and −1 for the others.

    Two classes need only the second's column. Several columns of labels are laid side by side.
    """
    classes = np.arange(task.n_classes) if task.n_classes > 2 else np.array([1])
    signs = np.where(task.target[..., None] == classes, 1.0, -1.0)
    return signs.reshape(len(task.target), -1)
