"""Each class's moments in a fold are those of all its rows, less the held-out ones."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import FoldMoments, robust_centre
from fastcv.fold_stats.scales import fold_scales
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import JOINT

# A squared distance has about 13 sound digits, so up to this one it keeps the tolerance.
_FARTHEST = 1e4
# scikit-learn takes a class with under 1e-8 of weight for empty.
_LEAST_WEIGHT = 1e-7


def solve(task: Task) -> Iterator[Batch]:
    """A row's values are the logarithms of its joint density with each class."""
    folds = task.folds
    workers = task.rows.workers
    priors = task.models[0].priors
    X = task.rows.take(slice(None)) - robust_centre(task.rows, task.weight)
    rows = Rows(X, workers)
    weight = 1.0 if task.weight is None else task.weight
    pooled = FoldMoments(rows, None)
    scales = fold_scales(task.rows, task.scaler, folds)
    by_class = [FoldMoments(rows, weight * (task.target == k)) for k in range(task.n_classes)]

    def solve_folds(chosen: IntArray) -> Batch:
        tests = folds.tests.select(chosen)
        units = scales.of(chosen) if scales else 1.0  # a scaler changes only the smoothing
        widest = (pooled.of_folds(folds, chosen).variance / units).max(axis=1)[:, None] * units
        classes = [one.of_folds(folds, chosen) for one in by_class]
        held_out = X[tests.rows]
        weights = np.column_stack([own.weight for own in classes])
        shares = weights / (weights @ np.ones(len(classes)))[:, None]
        shares = shares if priors is None else np.tile(priors, (len(chosen), 1))
        distances, log_dets = np.empty((2, len(task.models), len(held_out), len(classes)))
        for k, own in enumerate(classes):
            squares = np.square(held_out - tests.spread(own.mean))
            for c, model in enumerate(task.models):
                variance = own.variance + model.var_smoothing * widest
                distances[c, :, k] = np.einsum("ij,ij->i", squares, tests.spread(1 / variance))
                log_dets[c, :, k] = tests.spread(np.log(2 * np.pi * variance) @ np.ones(X.shape[1]))
        values = tests.spread(np.log(shares)) - (distances + log_dets) / 2
        sound = tests.reduce(distances.min(axis=2).T, np.maximum).T < _FARTHEST
        sound &= weights.min(axis=1) > _LEAST_WEIGHT
        status = np.where(sound, Status.SOLVED, Status.RESCUE)
        return Batch(indices(len(values)), chosen, values, JOINT, status)

    listed = folds.tests.largest * X.shape[1] if folds.complementary else X.size
    return workers.spread(
        solve_folds, split_evenly(indices(len(folds)), batch_sizes.CORE_CACHE_ENTRIES // listed)
    )
