"""Lays a task's matrix out by columns, with each fold's steps, for the solvers of subsets."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import stacked
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.kernels.compiler import frozen
from fastcv.kernels.subsets import FoldColumns, class_moments
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.subset_contract import Subsets, SubsetValues


class ClassMoments(NamedTuple):
    """Each fold's sums over its training rows. `class_moments` gives the shapes."""

    totals: FloatArray
    means: FloatArray
    squares: FloatArray
    target_sums: FloatArray
    products: FloatArray


class SharedColumns:
    """A task's columns, which every subset reads.

    Attributes
    ----------
    data : FoldColumns
        With the task's sample weights, and no class weights.
    shift : array of shape (folds or 1, columns)
        What the models' columns have that those of `data` lack.
    sound_folds : array of shape (folds,)
        False where a step meets a special case, which leaves the fold to be rescued.
    has_missing : bool
    """

    def __init__(self, task: Task, *, centred: bool) -> None:
        """If the model's fit is the same wherever the origin is, the columns may be `centred`.

        Raises `Declined` if a step drops or adds a column in some fold.
        """
        self._task = task
        folds = task.folds
        self.sound_folds = np.ones(len(folds), dtype=bool)
        self.has_missing = False
        if task.maps:
            values, scale, shift, fill = self._read_maps()
        else:
            centre = robust_centre(task.rows) if centred else np.zeros(task.rows.n_columns)
            values = np.subtract(task.rows.X.T, centre[:, None], order="C")
            shift = centre[None]
            scale = np.ones_like(shift)
            fill = np.zeros_like(shift)
        self.shift = shift if centred else np.zeros_like(shift)
        train = Segments(indices(0), indices(0))
        if not folds.complementary:
            train = folds.train_lists(indices(len(folds)))
        self.data = frozen(
            FoldColumns(
                values=values,
                scale=scale,
                shift=shift - self.shift,
                fill=fill,
                weight=np.ones(folds.n_rows) if task.weight is None else task.weight,
                codes=task.target if task.n_classes else np.zeros(folds.n_rows, dtype=np.int64),
                class_factors=np.ones((1, max(1, task.n_classes))),
                test_rows=folds.test_sets.rows,
                test_starts=folds.test_sets.starts,
                train_rows=train.rows,
                train_starts=train.starts,
            )
        )

    def _read_maps(self) -> tuple[FloatArray, ...]:
        """Return the `values`, `scale`, `shift` and `fill` of a task with fitted steps."""
        maps = self._task.maps
        assert maps is not None
        source = maps.layout.source
        n_columns = source.n_value_columns
        centre = source.centre[:n_columns]
        values = np.subtract(source.rows.X[:, :n_columns].T, centre[:, None], order="C")
        for column in np.flatnonzero(source.indicator_column >= 0):
            values[column, source.rows.X[:, source.indicator_column[column]] > 0] = np.nan
            self.has_missing = True

        def fit_steps(folds: IntArray) -> tuple[FloatArray, ...]:
            fitted = maps.fit_folds(folds)
            if fitted.kept.shape[1] != n_columns or not fitted.kept.all():
                raise Declined("a step drops a column in some fold")
            return fitted.scale, fitted.shift, source.placeholder - centre + fitted.offset

        folds = self._task.folds
        rows_per_fold = folds.test_sets.largest if folds.complementary else folds.n_rows
        batch_size = batch_sizes.MEMORY_ENTRIES // (maps.entries_per_fold + rows_per_fold)
        batches = split_evenly(indices(len(folds)), batch_size)
        scale, shift, fill = stacked(map(fit_steps, batches))
        self.sound_folds = ~maps.doubtful_in_task
        return values, scale, shift, fill

    def weighted(self, weights: FoldWeights) -> FoldColumns:
        """Return the data with these weights, which include any class weights."""
        row_weights, class_factors = weights.factored()
        return frozen(self.data._replace(weight=row_weights, class_factors=class_factors))

    def moments(
        self, data: FoldColumns, n_classes: int = 1, targets: FloatArray | None = None
    ) -> ClassMoments:
        """Return the sums of every fold of `data`, by class or of all rows together.

        `targets` is (targets, rows).
        """
        if targets is None:
            targets = np.empty((0, len(data.weight)))
        workers = self._task.rows.workers
        n_folds = len(data.test_starts) - 1
        folds_per_thread = math.ceil(n_folds / workers.n_threads)
        batch_size = min(folds_per_thread, batch_sizes.MAX_ENTRIES // data.values.size)
        batches = split_evenly(indices(n_folds), batch_size)
        sums = workers.map(lambda folds: class_moments(data, folds, n_classes, targets), batches)
        return ClassMoments(*stacked(sums))


SolveAlike = Callable[[IntArray, int], tuple[FloatArray, FloatArray]]
"""Takes subsets of one size, (subsets, size), and a fold. Gives their values there, (subsets,
held-out rows, outputs), and their errors, (subsets,)."""


def solve_size_by_size(
    solve_alike: SolveAlike, subsets: Subsets, folds: IntArray, test_sets: Segments, n_outputs: int
) -> SubsetValues:
    """Solve the subsets that have the same size together, on one fold at a time."""
    lists = subsets.listed()
    starts = test_sets.starts[folds[0] : folds[-1] + 2] - test_sets.starts[folds[0]]
    values = np.empty((len(lists), starts[-1], n_outputs))
    errors = np.empty((len(lists), len(folds)))
    for size in np.unique(lists.sizes):
        alike = np.flatnonzero(lists.sizes == size)
        columns = lists.select(alike).rows.reshape(-1, size)
        for position, fold in enumerate(folds.tolist()):
            held_out = slice(starts[position], starts[position + 1])
            values[alike, held_out], errors[alike, position] = solve_alike(columns, fold)
    return SubsetValues(values, errors)
