"""Runs an engine on some of a task's folds, or on one at a time where each has its own matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.family import Feature, Job

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.fold_map import Map

# Folds whose maps are fitted together: enough to share the cost of the calls from Python.
_MAX_FOLDS_PER_BATCH = 32
# A map keeps about 12 digits, which a prediction this many times beyond every target would need.
_MAX_EXTRAPOLATION = 1e3
# The direction of a row that is this much shorter than the longest has too few of those digits.
_MIN_RELATIVE_NORM = 1e-6


def on_folds(task: Task, chosen: IntArray, **changes: Any) -> Iterator[Batch]:
    """Solve only the chosen folds of a task, with these fields of it changed.

    The batches have the fold numbers of the whole task, and no leverages.
    """
    subtask = replace(task.only(chosen), **changes)
    if _has_maps_that_engine_refuses(subtask):
        batches = each_fold(subtask, indices(len(chosen)))
    else:
        batches = run_engine(subtask)
    for batch in batches:
        yield replace(batch, folds=chosen[batch.folds], leverage=None, fitted=None)


def _has_maps_that_engine_refuses(task: Task) -> bool:
    if task.maps is None:
        return False
    job = Job(
        features=[Feature.MAPS],
        n_rows=task.rows.n_rows,
        n_classes=task.n_classes,
        n_columns=task.maps.width,
    )
    return task.models[0].obstacle(job) is not None


def task_of_one_fold(task: Task, rows: Rows, train: IntArray, asked: IntArray) -> Task:
    """Return the task of one fold that has a matrix of its own.

    `train` and `asked` are the numbers, in `task`, of the fold's training rows and of the rows to
    predict. `rows` holds those rows in that order, as the fold's steps have transformed them.
    """
    row_numbers = np.concatenate([train, asked])
    scaler = task.scaler
    if scaler is not None and scaler.weight is not None:
        scaler = replace(scaler, weight=scaler.weight[row_numbers])
    positions = indices(len(row_numbers))
    folds = Folds(
        n_rows=len(positions),
        test_sets=Segments.of([positions[len(train) :]]),
        repeat_starts=indices(2),
        trains=lambda _: positions[: len(train)],
    )
    return replace(
        task,
        rows=rows,
        target=task.target[row_numbers],
        weight=None if task.weight is None else task.weight[row_numbers],
        scaler=scaler,
        folds=folds,
        wants_leverage=False,
        maps=None,
    )


def each_fold(task: Task, chosen: IntArray) -> Iterator[Batch]:
    """Solve the chosen folds of a task with maps, each on the matrix that its map makes.

    This is for an engine that reads no maps, or for the folds that it can't solve accurately with
    them.
    """
    assert task.maps is not None
    workers = task.rows.workers
    folds_per_batch = min(
        _MAX_FOLDS_PER_BATCH,
        batch_sizes.MEMORY_ENTRIES // task.maps.entries_per_fold,
        math.ceil(len(chosen) / workers.n_threads),
    )
    uncounted = replace(task, progress=Progress(0))  # the runner counts each whole batch
    largest_prediction = np.inf
    if not task.n_classes:
        largest_prediction = _MAX_EXTRAPOLATION * np.abs(task.target).max(axis=0)
    solve_batch = partial(_solve_one_by_one, uncounted, largest_prediction)
    return filter(None, workers.map_nested(solve_batch, split_evenly(chosen, folds_per_batch)))


def _solve_one_by_one(
    task: Task, largest_prediction: float | FloatArray, folds: IntArray
) -> Batch | None:
    """Fit the maps of these folds, solve each alone, and return one batch of them all.

    A fold is left to be rescued if its map is doubtful, or if it predicts more than
    `largest_prediction`. Returns None if no fold was solved.
    """
    assert task.maps is not None
    model = task.models[0]
    maps = task.maps.fit_folds(folds)
    test_sets = task.folds.test_sets.select(folds)
    batch = None
    for position in np.flatnonzero(~maps.doubtful).tolist():
        train = task.folds.train(folds[position])
        matrix = maps.matrix_of(position, np.concatenate([train, test_sets[position]]))
        rows = Rows(matrix, task.rows.workers)
        if model.normalises_rows and _has_a_row_at_the_centre(rows, maps.shift[position]):
            continue
        job = Job(n_rows=rows.n_rows, n_classes=task.n_classes, n_columns=rows.n_columns)
        reason = model.obstacle(job)
        if isinstance(reason, str):
            raise Declined(reason)
        held_out = slice(test_sets.starts[position], test_sets.starts[position + 1])
        fold_task = task_of_one_fold(task, rows, train, test_sets[position])
        for part in run_engine(fold_task):
            if batch is None:
                batch = _unsolved_batch(part, len(task.models), folds, len(test_sets.rows))
            batch.values[part.candidates, held_out] = part.values
            is_too_large = np.abs(part.values) > largest_prediction
            extrapolates = is_too_large.reshape(len(part.values), -1).any(axis=1)
            status = np.where(extrapolates, Status.RESCUE, part.status[:, 0])
            batch.status[part.candidates, position] = status
    return batch


def _has_a_row_at_the_centre(rows: Rows, shift: FloatArray) -> bool:
    """Return whether centring leaves a row so near to zero that rounding picks its direction."""
    norms = row_norms(rows.take(slice(None)))
    return bool(shift.any() and norms.min() <= _MIN_RELATIVE_NORM * norms.max())


def solve_from_maps(task: Task, solve: Callable[[Map], Batch]) -> Iterator[Batch]:
    """Solve all folds of a task with maps, a batch at a time, on the task's threads.

    `solve` takes the maps of a batch of folds. Any that it leaves are tried again one by one.
    """
    maps = task.maps
    assert maps is not None

    def solve_batch(folds: IntArray) -> Batch:
        return retry_unsolved_folds(task, solve(maps.fit_folds(folds)))

    return task.rows.workers.map_nested(solve_batch, map_batches(task, indices(len(task.folds))))


def map_batches(task: Task, chosen: IntArray) -> list[IntArray]:
    """Split the chosen folds into batches whose maps, Gram matrices and rows fit in memory.

    There are at least as many batches as threads, if there are that many folds.
    """
    maps = task.maps
    folds = task.folds
    assert maps is not None
    n_matrices = 4 + task.n_classes  # square ones, that an engine holds for each fold
    if maps.layout.source.is_wide_for(maps.width):
        entries_per_fold = folds.n_rows * maps.width + n_matrices * maps.width**2
    else:
        n_listed_rows = folds.test_sets.largest
        if not folds.complementary and folds.overlapping_windows(chosen) is None:
            n_listed_rows += folds.n_rows
        entries_per_fold = n_listed_rows * maps.width + n_matrices * task.rows.n_columns**2
    max_in_memory = batch_sizes.MEMORY_ENTRIES // (maps.entries_per_fold + entries_per_fold)
    folds_per_thread = math.ceil(len(chosen) / task.rows.workers.n_threads)
    return split_evenly(chosen, min(max_in_memory, folds_per_thread))


def retry_unsolved_folds(task: Task, batch: Batch) -> Batch:
    """Solve again, each on its own matrix, the folds that a batch from maps has left unsolved.

    The batch is changed in place and returned. Those folds have no coefficients.
    """
    assert task.maps is not None
    test_sets = task.folds.test_sets.select(batch.folds)
    is_unsolved = (batch.status != Status.SOLVED).any(axis=0)
    has_sound_map = ~task.maps.doubtful_in_task[batch.folds]
    for part in each_fold(task, batch.folds[is_unsolved & has_sound_map]):
        positions = np.searchsorted(batch.folds, part.folds)
        batch.values[:, test_sets.positions(positions)] = part.values
        batch.status[:, positions] = part.status
        if batch.coefficients:
            batch.coefficients.values[:, positions] = np.nan
    return batch


def _unsolved_batch(like: Batch, n_candidates: int, folds: IntArray, n_rows: int) -> Batch:
    """Return a batch of zeros, all to be rescued, with the link and outputs of `like`."""
    return Batch(
        candidates=indices(n_candidates),
        folds=folds,
        values=np.zeros((n_candidates, n_rows, *like.values.shape[2:])),
        link=like.link,
        status=np.full((n_candidates, len(folds)), Status.RESCUE, dtype=np.int8),
    )
