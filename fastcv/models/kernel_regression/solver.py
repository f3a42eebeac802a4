"""Nadaraya–Watson regression: a held-out row's sums skip its fold, and nothing is subtracted.

A row's weight at a point is its sample weight times the Gaussian kernel. A point's mass is the sum
of those weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.rows import stacked
from fastcv.blocks.workers import Workers
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.kernel_regression.kernels import gaussian_means
from fastcv.models.kernel_regression.spec import NadarayaWatson, prediction_work
from fastcv.models.links import IDENTITY

# Multiply-adds in a block of points, which then takes about 0.01 s.
_BLOCK_WORK = 2e8


def solve(task: Task[NadarayaWatson]) -> Iterator[Batch]:
    """Yield batches of held-out predictions, (bandwidths, held-out rows, targets)."""
    X = task.rows.take(slice(None))
    weight = np.ones(len(X)) if task.weight is None else task.weight
    bandwidths = np.array([model.bandwidth for model in task.models])
    if task.folds.complementary:
        yield from _solve_by_repeat(task, X, weight, bandwidths)
    else:
        yield from _solve_by_fold(task, X, weight, bandwidths)


def _solve_by_repeat(
    task: Task, X: FloatArray, weight: FloatArray, bandwidths: FloatArray
) -> Iterator[Batch]:
    """Yield a batch for each repeat, where every fold trains on all rows but its own."""
    for repeat, chosen in enumerate(task.folds.by_repeat()):
        test_sets = task.folds.test_sets.select(chosen)
        means, masses = smooth(
            X,
            task.target,
            weight,
            bandwidths,
            points=X[test_sets.rows],
            dropped=test_sets,
            workers=task.rows.workers,
        )
        batch = _batch(chosen, test_sets, means, masses[0])
        if task.wants_leverage and repeat == 0 and len(test_sets.rows) == len(X):
            batch = replace(batch, leverage=_leverage(task, X, weight, test_sets, masses[0]))
        yield batch


def _solve_by_fold(
    task: Task, X: FloatArray, weight: FloatArray, bandwidths: FloatArray
) -> Iterator[Batch]:
    """Yield a batch for each fold, from a copy of its training rows.

    This is for folds that don't train on all other rows, as in a time series.
    """
    y = task.target
    for fold in indices(len(task.folds)):
        train = task.folds.train(fold)
        chosen = np.array([fold])
        test_sets = task.folds.test_sets.select(chosen)
        if weight[train].any():
            means, masses = smooth(
                X[train],
                y[train],
                weight[train],
                bandwidths,
                points=X[test_sets.rows],
                dropped=None,
                workers=task.rows.workers,
            )
        else:
            means = np.full((len(bandwidths), len(test_sets.rows), y.shape[1]), np.nan)
            masses = np.full((len(bandwidths), len(test_sets.rows)), np.nan)
        yield _batch(chosen, test_sets, means, masses[0])


def _batch(chosen: IntArray, test_sets: Segments, means: FloatArray, mass: FloatArray) -> Batch:
    """Return the chosen folds' batch. A fold with no weight to train on has NaN, and is refitted.

    `mass`, (held-out rows,), sets the risk, by which `verify` picks the folds to check first. A row
    with little mass is isolated, and influential.
    """
    return Batch(
        candidates=indices(len(means)),
        folds=chosen,
        values=means,
        link=IDENTITY,
        status=np.full((len(means), len(chosen)), Status.SOLVED),
        risk=test_sets.reduce(1 / (1 + mass), np.maximum),
    )


def _leverage(
    task: Task, X: FloatArray, weight: FloatArray, test_sets: Segments, held_out_mass: FloatArray
) -> FloatArray:
    """Return each row's share of its own fitted value under the first bandwidth, (rows,).

    That takes the mass of all other rows at it. Under leave-one-out, `held_out_mass` is just that,
    in the order of `test_sets`. Other folds need another pass.
    """
    mass_of_others = np.empty(len(X))
    if test_sets.single_rows:
        mass_of_others[test_sets.rows] = held_out_mass
    else:
        _, masses = smooth(
            X,
            task.target[:, :1],
            weight,
            bandwidths=np.array([task.models[0].bandwidth]),
            points=X,
            dropped=Segments.each_alone(len(X)),
            workers=task.rows.workers,
        )
        mass_of_others[:] = masses[0]
    return np.where(weight > 0, weight / (weight + np.nan_to_num(mass_of_others)), 0.0)


def smooth(
    X: FloatArray,
    y: FloatArray,
    weight: FloatArray,
    bandwidths: FloatArray,
    points: FloatArray,
    dropped: Segments | None,
    workers: Workers,
) -> tuple[FloatArray, FloatArray]:
    """Return y's weighted means, (bandwidths, points, targets), and masses, (bandwidths, points).

    X, y and `weight` are the training rows. `dropped`, if given, has an entry for each point, and
    the point ignores all the rows in that entry's list, as a held-out row ignores its fold.
    """
    if dropped is None:
        list_of_point = np.zeros(len(points), dtype=np.int64)
        no_rows = indices(0)
        dropped = Segments.of([no_rows])
    else:
        list_of_point = dropped.list_numbers
    y_centre = np.median(y[weight > 0], axis=0)  # so that an offset in y costs no digits
    centred_y = np.ascontiguousarray(y - y_centre)
    columns = np.ascontiguousarray(X.T)

    def smooth_block(block: IntArray) -> tuple[FloatArray, FloatArray]:
        return gaussian_means(
            np.ascontiguousarray(points[block]),
            list_of_point[block],
            dropped.rows,
            dropped.starts,
            columns,
            centred_y,
            weight,
            bandwidths,
        )

    work = prediction_work(len(X), X.shape[1], len(bandwidths), n_targets=y.shape[1])
    blocks = split_evenly(indices(len(points)), int(_BLOCK_WORK / work))
    means, masses = stacked(workers.map(smooth_block, blocks))
    return np.add(means.transpose(1, 0, 2), y_centre, order="C"), masses.T
