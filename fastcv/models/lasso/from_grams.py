"""Solves each fold of a regression from its Gram matrix, which a path of penalties shares.

A fold's *map* is the linear transform that its fitted pipeline steps amount to, if it has any.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.interrupts import interruptibly
from fastcv.models.contract import Task
from fastcv.models.each_fold import map_batches
from fastcv.models.lasso.costs import gram_fold_cost
from fastcv.models.lasso.kernels import grams as kernels
from fastcv.models.lasso.objective import ElasticNetObjective
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.fold_map import Scatter

# A sum that is this many times smaller than the terms that it came from has lost 4 digits.
_MAX_CANCELLATION = 1e4


def solve_from_grams(
    task: Task, objective: ElasticNetObjective, pending: IntArray, values: FloatArray
) -> None:
    """Write the `pending` folds' predictions into `values`, (candidates, held-out rows).

    They are NaN where a fold's Gram matrix has lost too many digits, or they are not unique. Such a
    fold goes on to Newton's method on its rows.
    """
    maps = task.maps or FoldMaps.identity(task.rows, len(task.folds))
    weight = objective.weights.overall
    targets = objective.target[None]
    target_norm = np.sqrt(np.square(objective.target) @ weight)
    n_candidates = len(objective.penalties)
    fold_cost = gram_fold_cost(maps.width, n_candidates)

    def solve_batch(batch: IntArray) -> None:
        task.budget.spend(fold_cost.repeated(len(batch)))
        fold_maps = maps.fit_folds(batch)
        if objective.free_intercept:
            fold_maps = fold_maps.unshifted()
            sums = fold_maps.scatter(task.folds, weight, targets)
        else:
            sums = fold_maps.scatter(task.folds, weight, targets).about_zero()
        cancellation = _cancellation(sums, total_weight=weight.sum())
        is_accurate = cancellation < _MAX_CANCELLATION
        scales = objective.scales_of(batch, sums.mean.shape[1])
        # The kernel has nothing to do on a fold that is all zeros.
        grams = np.where(is_accurate[:, None, None], sums.matrix, 0.0)
        if objective.scales:
            grams /= scales[:, :, None] * scales[:, None]
        Xty = np.where(is_accurate[:, None], sums.Xty[:, 0], 0.0) / scales
        fold_terms = np.column_stack([sums.weight, np.full(len(batch), target_norm), cancellation])

        test_sets = task.folds.test_sets.select(batch)
        held_out = fold_maps.rows(test_sets) - test_sets.spread(sums.mean)
        if objective.scales:
            held_out /= test_sets.spread(scales)
        predictions, _ = interruptibly(
            task.rows.workers,
            kernels.from_grams,
            grams,
            Xty,
            fold_terms,
            objective.penalties,
            held_out,
            test_sets.starts,
            entries=n_candidates * (grams.size + held_out.size),
        )
        predictions += test_sets.spread(np.where(is_accurate, sums.target_mean[:, 0], np.nan))
        values[:, task.folds.test_sets.positions(batch)] = predictions

    batches = map_batches(replace(task, maps=maps), pending)
    list(task.rows.workers.map_nested(solve_batch, batches))


def _cancellation(sums: Scatter, total_weight: float) -> FloatArray:
    """Return by what factor each fold's sums are smaller than the terms that made them, (folds,).

    It is the worst among the diagonal of the Gram matrix and the fold's weight. Rounding errors are
    magnified by that factor.
    """
    diagonal = np.einsum("fkk->fk", sums.matrix)
    by_column = np.where(sums.uncancelled_norms > 0, sums.uncancelled_norms**2 / diagonal, 1.0)
    return np.asarray(np.maximum(np.abs(by_column).max(axis=1), total_weight / sums.weight))
