"""Runs an engine on some of a task's folds, or on one at a time where each has its own matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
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
_BATCH = 32
# A map keeps about 12 digits, which a prediction this many times beyond every target would need.
_FAR = 1e3
# The direction of a row that is this much shorter than the longest has too few of those digits.
_NEAR = 1e-6


def on_folds(task: Task, chosen: IntArray, **changes: Any) -> Iterator[Batch]:
    """The batches of some folds, from a task with these `changes`."""
    scaler = task.scaler
    maps = task.maps and task.maps.only(chosen)
    scaler = scaler and replace(scaler, folds=scaler.folds and scaler.folds.only(chosen))
    some = replace(task, folds=task.folds.only(chosen), scaler=scaler, maps=maps, **changes)
    job = Job([Feature.MAPS], (), task.rows.n_rows, task.n_classes, 1, maps.width if maps else 1)
    one_by_one = maps and some.models[0].obstacle(job)
    batches = each_fold(some, indices(len(chosen))) if one_by_one else run_engine(some)
    return (replace(one, folds=chosen[one.folds], leverage=None, fitted=None) for one in batches)


def alone(task: Task, rows: Rows, train: IntArray, asked: IntArray) -> Task:
    """The task of one fold, whose own `rows` are its training rows and then the asked ones."""
    numbers = np.concatenate([train, asked])
    scaler = task.scaler
    if scaler and scaler.weight is not None:
        scaler = replace(scaler, weight=scaler.weight[numbers])
    weight = None if task.weight is None else task.weight[numbers]
    own = indices(len(numbers))
    tests = Segments.of([own[len(train) :]])
    folds = Folds(len(own), tests, indices(2), lambda _: own[: len(train)])
    task = replace(task, rows=rows, target=task.target[numbers], weight=weight, scaler=scaler)
    return replace(task, folds=folds, wants_leverage=False, maps=None)


def each_fold(task: Task, chosen: IntArray) -> Iterator[Batch]:
    """For an engine that takes no maps, or for the folds that it can't vouch for with them."""
    maps = task.maps
    folds = task.folds
    workers = task.rows.workers
    model = task.models[0]
    assert maps is not None
    quiet = replace(task, progress=Progress(0))
    farthest = np.inf if task.n_classes else _FAR * np.abs(task.target).max(axis=0)

    def work(batch: IntArray) -> Batch | None:
        fitted = maps.of(batch)
        tests = folds.tests.select(batch)
        whole = None
        for i in np.flatnonzero(~fitted.doubtful).tolist():
            train = folds.train(batch[i])
            rows = Rows(fitted.rows_of(i, np.concatenate([train, tests[i]])), workers)
            if model.normalises_rows and _has_a_row_at_the_centre(rows.X, fitted.shift[i]):
                continue
            job = Job((), (), rows.n_rows, task.n_classes, n_columns=rows.n_columns)
            if isinstance(reason := model.obstacle(job), str):
                raise Declined(reason)
            for part in run_engine(alone(quiet, rows, train, tests[i])):
                whole = whole or _empty(part, len(task.models), batch, len(tests.rows))
                whole.values[part.candidates, tests.starts[i] : tests.starts[i + 1]] = part.values
                far = (np.abs(part.values) > farthest).reshape(len(part.values), -1).any(axis=1)
                whole.status[part.candidates, i] = np.where(far, Status.RESCUE, part.status[:, 0])
        return whole

    size = min(
        _BATCH, batch_sizes.MEMORY_ENTRIES // maps.entries, -(-len(chosen) // workers.n_threads)
    )
    return filter(None, workers.spread(work, split_evenly(chosen, size)))


def _has_a_row_at_the_centre(Z: FloatArray, shift: FloatArray) -> bool:
    """Whether centring leaves a row so near to zero that rounding picks its direction."""
    norms = row_norms(Z)
    return bool(shift.any() and norms.min() <= _NEAR * norms.max())


def from_maps(task: Task, solve: Callable[[Map], Batch]) -> Iterator[Batch]:
    """For an engine that solves a batch of folds from their maps and A's Gram matrix."""
    maps = task.maps
    batches = map_batches(task, indices(len(task.folds)))
    assert maps is not None
    return task.rows.workers.spread(lambda chosen: mended(task, solve(maps.of(chosen))), batches)


def map_batches(task: Task, chosen: IntArray) -> list[IntArray]:
    """Of folds whose maps, Gram matrices and held-out rows are held together."""
    maps = task.maps
    folds = task.folds
    assert maps is not None
    entries = maps.entries + (4 + task.n_classes) * task.rows.n_columns**2
    entries += (folds.tests.largest + folds.n_rows * (not folds.complementary)) * maps.width
    if maps.layout.source.is_wide_for(maps.width):
        entries = maps.entries + (folds.n_rows + (4 + task.n_classes) * maps.width) * maps.width
    share = -(-len(chosen) // task.rows.workers.n_threads)
    return split_evenly(chosen, min(batch_sizes.MEMORY_ENTRIES // entries, share))


def mended(task: Task, batch: Batch) -> Batch:
    """With each fold that the batch leaves unsolved tried again on its own matrix."""
    assert task.maps is not None
    tests = task.folds.tests.select(batch.folds)
    left = (batch.status != Status.SOLVED).any(axis=0)
    for part in each_fold(task, batch.folds[left & ~task.maps.in_doubt[batch.folds]]):
        at = np.searchsorted(batch.folds, part.folds)
        batch.values[:, tests.positions(at)] = part.values
        batch.status[:, at] = part.status
        if batch.coefficients:
            batch.coefficients.values[:, at] = np.nan
    return batch


def _empty(like: Batch, n_candidates: int, folds: IntArray, n_rows: int) -> Batch:
    values = np.zeros((n_candidates, n_rows, *like.values.shape[2:]))
    status = np.full((n_candidates, len(folds)), Status.RESCUE, dtype=np.int8)
    return Batch(indices(n_candidates), folds, values, like.link, status)
