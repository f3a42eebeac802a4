"""Keeps the coefficients that engines find, from which each fold's estimator is built.

A *cell* is one candidate on one fold. The *shared matrix* is the one that an engine reads for all
folds, before any scaler or map. A linear model's *values* are its linear predictor.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import serial_workers
from fastcv.models.contract import Batch, Task

if TYPE_CHECKING:
    from fastcv.fold_stats.linear import Coefficients
    from fastcv.fold_stats.moments import FoldMoments
    from fastcv.fold_stats.scales import FoldScales


class SharedMatrix:
    """A task's matrix and scaler, which can still be read once the engine's threads have ended."""

    def __init__(self, task: Task) -> None:
        self.rows = Rows(task.rows.X, serial_workers())
        self.folds = task.folds
        self.scaler = task.scaler

    @cached_property
    def scales(self) -> FoldScales | None:
        """Each fold's squared scales, or None if no scaler scales."""
        from fastcv.fold_stats.scales import fold_scales  # it loads Numba

        return fold_scales(self.rows, self.scaler, self.folds)

    @cached_property
    def moments(self) -> FoldMoments:
        """The columns' moments, under the scaler's weights."""
        from fastcv.fold_stats.moments import FoldMoments  # it loads Numba

        return FoldMoments(self.rows, self.scaler.weight if self.scaler else None)


@dataclass(frozen=True)
class LinearFits:
    """The linear models of one batch. Its candidates and folds are given by their positions."""

    matrix: SharedMatrix
    folds: IntArray
    """The task's numbers for the batch's folds."""
    on_matrix: Coefficients
    """The models as functions of a row of the shared matrix."""
    mapped_slopes: FloatArray | None = None
    """Behind maps: (candidates, folds, outputs, columns), on each fold's own columns."""
    is_kept: BoolArray | None = None
    """Behind maps: (folds, columns), False for the columns that a fold lacks."""

    @classmethod
    def of(cls, task: Task, matrix: SharedMatrix, batch: Batch) -> LinearFits | None:
        """Return the batch's models, or None if the engine gave no coefficients."""
        coefficients = batch.coefficients
        if coefficients is None:
            return None
        if task.maps is None:
            return cls(matrix, batch.folds, coefficients)

        n_candidates, n_folds, n_outputs, _ = coefficients.values.shape
        slopes = np.zeros_like(coefficients.values[..., :-1])
        is_kept = np.zeros((n_folds, slopes.shape[-1]), dtype=bool)
        on_source = np.empty((n_candidates, n_folds, n_outputs, task.rows.n_columns + 1))
        folds_at_a_time = batch_sizes.MEMORY_ENTRIES // task.maps.entries_per_fold
        for part in split_evenly(indices(n_folds), folds_at_a_time):
            maps = task.maps.fit_folds(batch.folds[part])
            width = maps.kept.shape[1]
            is_kept[part, :width] = maps.kept
            padded = coefficients.values[:, part, :, :width]
            slopes[:, part, :, :width] = np.where(maps.kept[:, None], padded, 0.0)
            for candidate in range(n_candidates):
                on_source[candidate, part] = maps.combined(slopes[candidate, part, :, :width])
        on_source[..., -1] += coefficients.values[..., -1] - slopes @ coefficients.centre
        centre = task.maps.layout.source.centre
        on_matrix = replace(coefficients, centre=centre, values=on_source)
        return cls(matrix, batch.folds, on_matrix, slopes, is_kept)

    def on_training_rows(
        self, candidate: int, fold: int
    ) -> tuple[FloatArray, BoolArray, FloatArray]:
        """Return one model's `slopes`, `is_used` and `values`, as a `Solution` has them."""
        rows = self.matrix.rows
        train = self.matrix.folds.train(self.folds[fold])
        coefs = self.on_matrix.values[candidate, fold]
        slopes = coefs[:, :-1]
        centre = self.on_matrix.centre
        if sparse.issparse(rows.X):
            X = rows.X[train]
            values = X @ slopes.T + (coefs[:, -1] - slopes @ centre)
        else:
            X = rows.take(train)
            values = (X - centre) @ slopes.T + coefs[:, -1]
        if self.mapped_slopes is not None and self.is_kept is not None:
            return self.mapped_slopes[candidate, fold], self.is_kept[fold], values
        if self.matrix.scales is not None:
            slopes = slopes * np.sqrt(self.matrix.scales.of(self.folds[[fold]]))
        is_used = np.asarray((X != 0).sum(axis=0)).ravel() > 0
        return slopes, is_used, values


class FoldSolutions:
    """The `LinearFits` of a request's batches, by cell. A later batch replaces an earlier one."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.batches: list[LinearFits] = []
        self.batch_of = np.full(shape, -1)
        """(candidates, folds): a position in `batches`, or −1 where there are no coefficients."""
        self.positions = np.zeros((*shape, 2), dtype=np.int64)
        """(candidates, folds, 2): those of the cell's candidate and fold in its batch."""

    def add(self, batch: Batch, fits: LinearFits | None) -> None:
        """Keep the models of a batch, which has the request's numbers for its cells."""
        cells = np.ix_(batch.candidates, batch.folds)
        if fits is None:
            self.batch_of[cells] = -1
            return
        is_finite = np.isfinite(np.einsum("cfok->cf", fits.on_matrix.values))
        self.batch_of[cells] = np.where(is_finite, len(self.batches), -1)
        self.positions[cells] = np.moveaxis(np.indices(is_finite.shape), 0, -1)
        self.batches.append(fits)

    def find(self, candidate: int, fold: int) -> tuple[LinearFits, int, int]:
        """Return the batch that has a cell's coefficients, and the cell's positions in it."""
        candidate_position, fold_position = self.positions[candidate, fold].tolist()
        return self.batches[self.batch_of[candidate, fold]], candidate_position, fold_position
