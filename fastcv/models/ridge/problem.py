"""The objective that every fold minimises.

    Σ_j c_fj |y_j − z_j·β|² + α Σ_k s_fk² β_k²

z_j is row j less a fixed centre, followed by a 1 for the intercept, and s_f the column scales of
the fold's scaler.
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
class Problem:
    rows: Rows
    folds: Folds
    model: Ridge
    targets: FloatArray
    """(targets, rows), less `offset`. It is 0 for a row of no weight, whose y may be anything."""
    offset: FloatArray
    weight: FloatArray
    centre: FloatArray
    scales: FoldScales | None
    wants_leverage: bool
    wants_coefficients: bool

    @classmethod
    def of(cls, task: Task) -> Problem:
        rows = task.rows
        model = task.models[0]
        targets = task.target
        if task.n_classes:
            classes = np.arange(task.n_classes) if task.n_classes > 2 else np.array([1])
            targets = np.where(targets[..., None] == classes, 1.0, -1.0).reshape(len(targets), -1)
        centre = np.zeros(rows.n_columns)
        offset = np.zeros(targets.shape[1])
        if model.intercept:
            centre = robust_centre(rows, task.weight)
            offset = robust_centre(Rows(targets, rows.workers), task.weight)
        weight = unit_weights(rows.n_rows) if task.weight is None else task.weight
        scales = fold_scales(rows, task.scaler, task.folds)
        centred = np.ascontiguousarray((targets - offset).T)
        if task.weight is not None:
            centred[:, weight == 0] = 0.0
        wants = task.wants_leverage, task.wants_coefficients
        return cls(rows, task.folds, model, centred, offset, weight, centre, scales, *wants)

    def with_offset(self, batch: Batch) -> Batch:
        np.add(batch.values, self.offset, out=batch.values)
        if batch.coefficients and self.model.intercept:
            batch.coefficients.values[..., -1] += self.offset
        return batch

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.rows.n_columns + self.model.intercept

    @property
    def cutoff(self) -> float:
        if self.model.cutoff is None:
            return EPS * max(self.rows.n_rows, self.rows.n_columns)
        return self.model.cutoff

    @cached_property
    def squared_scales(self) -> FloatArray:
        """s² on all rows."""
        if self.scales is None:
            return np.ones(self.rows.n_columns)
        return self.scales.overall

    def fold_scales(self, chosen: IntArray) -> FloatArray:
        """(folds, columns) of s_f²."""
        if self.scales is None:
            return np.broadcast_to(1.0, (len(chosen), self.rows.n_columns))
        return self.scales.of(chosen)

    def grams(self, W: FloatArray) -> FoldGrams:
        return FoldGrams(self.rows, self.weight, self.targets, self.centre, W)
