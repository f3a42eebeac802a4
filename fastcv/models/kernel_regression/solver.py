"""Nadaraya–Watson: a held-out row's sums leave out its fold. Nothing is ever subtracted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.rows import stacked
from fastcv.blocks.workers import Workers
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.kernel_regression.kernels import gaussian_means
from fastcv.models.links import NUMBERS

# Multiply-adds in a block of points, which then takes about 0.01 s, and those in one exponential.
_BLOCK_WORK = 2e8
_EXP_WORK = 20


def solve(task: Task) -> Iterator[Batch]:
    folds = task.folds
    y = task.target
    workers = task.rows.workers
    X = task.rows.take(slice(None))
    weight = np.ones(len(X)) if task.weight is None else task.weight
    bandwidths = np.array([model.bandwidth for model in task.models])
    if folds.complementary:
        for repeat, chosen in enumerate(folds.by_repeat()):
            tests = folds.tests.select(chosen)
            means, masses = smooth(X, y, weight, bandwidths, X[tests.rows], tests, workers)
            wanted = task.wants_leverage and repeat == 0 and len(tests.rows) == len(X)
            leverage = _leverage(task, X, weight, tests, masses[0]) if wanted else None
            yield replace(_batch(chosen, tests, means, masses[0]), leverage=leverage)
        return
    for fold in indices(len(folds)):
        train = folds.train(fold)
        chosen = np.array([fold])
        tests = folds.tests.select(chosen)
        if weight[train].any():
            training = X[train], y[train], weight[train]
            means, masses = smooth(*training, bandwidths, X[tests.rows], None, workers)
        else:
            means = np.full((len(bandwidths), len(tests.rows), y.shape[1]), np.nan)
            masses = means[..., 0]
        yield _batch(chosen, tests, means, masses[0])


def _batch(chosen: IntArray, tests: Segments, means: FloatArray, mass: FloatArray) -> Batch:
    """A fold with no weight to train on has 0/0, and is rescued. Isolated rows are influential."""
    status = np.full((len(means), len(chosen)), Status.SOLVED)
    risk = tests.reduce(1 / (1 + mass), np.maximum)
    return Batch(indices(len(means)), chosen, means, NUMBERS, status, risk)


def _leverage(
    task: Task, X: FloatArray, weight: FloatArray, tests: Segments, mass: FloatArray
) -> FloatArray:
    """Each row's share of its own fitted value. Leave-one-out has the other rows' sum already."""
    if not tests.single_rows:
        tests = Segments.each_alone(len(X))
        bandwidth = task.models[0].bandwidth
        y = task.target[:, :1]
        workers = task.rows.workers
        mass = smooth(X, y, weight, np.array([bandwidth]), X, tests, workers)[1][0]
    others = np.empty(len(X))
    others[tests.rows] = np.nan_to_num(mass)
    return np.where(weight > 0, weight / (weight + others), 0.0)


def smooth(
    X: FloatArray,
    y: FloatArray,
    weight: FloatArray,
    bandwidths: FloatArray,
    points: FloatArray,
    dropped: Segments | None,
    workers: Workers,
) -> tuple[FloatArray, FloatArray]:
    """Means (bandwidths, points, targets), and the sums of their weights (bandwidths, points).

    `dropped` has an entry for each point, which ignores all the rows in that entry's list.
    """
    if dropped is None:
        owners = np.zeros(len(points), dtype=np.int64)
        dropped = Segments.of([indices(0)])
    else:
        owners = dropped.owners
    centre = np.median(y[weight > 0], axis=0)  # so that an offset in y costs no digits
    data = np.ascontiguousarray(X.T), np.ascontiguousarray(y - centre), weight, bandwidths
    cost = len(X) * (X.shape[1] + len(bandwidths) * (_EXP_WORK + y.shape[1]))
    parts = workers.map(
        lambda block: gaussian_means(
            np.ascontiguousarray(points[block]), owners[block], dropped.rows, dropped.starts, *data
        ),
        split_evenly(indices(len(points)), int(_BLOCK_WORK / cost)),
    )
    means, masses = stacked(parts)
    return np.add(means.transpose(1, 0, 2), centre, order="C"), masses.T
