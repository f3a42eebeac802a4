"""Runs any engine on one fold at a time, where each fold has a matrix of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import IntArray, Segments, indices, split_evenly
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.family import Job

# Folds whose maps are fitted together: enough to share the cost of the calls from Python.
_BATCH = 32
_BATCH_ENTRIES = 2**21


def alone(task: Task, rows: Rows, train: IntArray, asked: IntArray) -> Task:
    """The task of one fold, whose own `rows` are its training rows and then the asked ones."""
    numbers, scaler = np.concatenate([train, asked]), task.scaler
    if scaler and scaler.weight is not None:
        scaler = replace(scaler, weight=scaler.weight[numbers])
    weight = None if task.weight is None else task.weight[numbers]
    own = indices(len(numbers))
    tests, trains = Segments.of([own[len(train) :]]), lambda _: own[: len(train)]
    folds = Folds(len(own), tests, indices(2), trains)
    task = replace(task, rows=rows, target=task.target[numbers], weight=weight, scaler=scaler)
    return replace(task, folds=folds, wants_leverage=False, maps=None)


def each_fold(task: Task, chosen: IntArray) -> Iterator[Batch]:
    """For an engine that takes no maps, or for the folds that it can't vouch for with them."""
    maps, folds, workers, model = task.maps, task.folds, task.rows.workers, task.models[0]
    assert maps is not None
    quiet = replace(task, progress=Progress(0))

    def work(batch: IntArray) -> Batch | None:
        fitted, tests, whole = maps.of(batch), folds.tests.select(batch), None
        for i in np.flatnonzero(~fitted.doubtful).tolist():
            train = folds.train(batch[i])
            Z = fitted.select(np.array([i])).rows(Segments.of([np.concatenate([train, tests[i]])]))
            rows = Rows(Z[:, : fitted.kept[i].sum()], workers)
            job = Job((), (), rows.n_rows, task.n_classes, n_columns=rows.n_columns)
            if isinstance(reason := model.obstacle(job), str):
                raise Declined(reason)
            for part in model.solve(alone(quiet, rows, train, tests[i])):
                whole = whole or _empty(part, len(task.models), batch, len(tests.rows))
                whole.values[part.candidates, tests.starts[i] : tests.starts[i + 1]] = part.values
                whole.status[part.candidates, i] = part.status[:, 0]
        return whole

    size = min(_BATCH, _BATCH_ENTRIES // maps.entries, -(-len(chosen) // workers.n_threads))
    return filter(None, workers.spread(work, split_evenly(chosen, size)))


def _empty(like: Batch, n_candidates: int, folds: IntArray, n_rows: int) -> Batch:
    values = np.zeros((n_candidates, n_rows, *like.values.shape[2:]))
    status = np.full((n_candidates, len(folds)), Status.RESCUE, dtype=np.int8)
    return Batch(indices(n_candidates), folds, values, like.link, status)
