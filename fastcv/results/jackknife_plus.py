"""Prediction intervals for new rows: jackknife+ under leave-one-out, and CV+ under k-fold.

Say that the fold which holds out row i has the model μ_i, and misses that row by R_i. For a new
row x, the interval's high end is the ⌈level (n + 1)⌉-th smallest of μ_i(x) + R_i over the n
held-out rows. Its low end is the same rank, from the top, of μ_i(x) − R_i.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.workers import start_workers
from fastcv.results.details import ResultDetails
from fastcv.results.fold_models import FoldModels
from fastcv.tables import count_rows, take_rows

# Keeps a product such as 0.9 × 10, which is rounded to just above 9, from taking the next rank.
_RANK_DIGITS = 9


def prediction_intervals(
    models: FoldModels, details: ResultDetails, X: Any, level: float
) -> tuple[FloatArray, FloatArray]:
    """Return the low ends and the high ends for the rows of X, each (rows, targets).

    New rows are taken a block at a time. Raises `ValueError` if too few rows or groups were held
    out for the level.
    """
    held = details.held
    assert held is not None
    fitted_folds = details.kept
    residuals = np.abs(held.truth - held.responses["predict"])
    units = "rows" if details.groups is None else "groups"
    rank = _rank(details.resampling_units()[held.folds.rows], level, units)
    fold_of_residual = None
    if not held.folds.single_rows:
        fold_of_residual = held.folds.spread(indices(len(fitted_folds)))
    ends_of = partial(_ends, residuals, fold_of_residual, rank)
    n_rows = count_rows(X)
    if n_rows == 0:
        raise ValueError("X has no rows to give intervals for")
    entries_per_row = max(len(fitted_folds) * residuals.shape[1], models.width)
    ends: list[FloatArray] = []
    for rows in split_evenly(indices(n_rows), batch_sizes.MAX_ENTRIES // entries_per_row):
        predictions = models.predict(X if len(rows) == n_rows else take_rows(X, rows), fitted_folds)
        parts = split_evenly(indices(len(rows)), batch_sizes.CORE_CACHE_ENTRIES // residuals.size)
        with start_workers(models.n_jobs) as workers:
            ends += workers.map(ends_of, [predictions[part[0] : part[-1] + 1] for part in parts])
    low, high = np.concatenate(ends, axis=1)
    return low, high


def _rank(unit_of_residual: IntArray, level: float, units: str) -> int:
    """Return the rank of an interval's end among the residuals, from 1.

    A row that is held out again is no new evidence, nor is another row of its group. So the rank is
    found for the distinct `units`, which are rows or groups, and that share of all residuals is
    taken.
    """
    n_distinct = np.count_nonzero(np.bincount(unit_of_residual))
    rank = math.ceil(round(level * (n_distinct + 1), _RANK_DIGITS))
    if rank > n_distinct:
        n_needed = math.ceil(round(level / (1 - level), _RANK_DIGITS))
        raise ValueError(
            f"level={level} needs at least {n_needed:,} held-out {units}, and there are "
            f"{n_distinct:,}; use a lower level"
        )
    return math.ceil(rank * len(unit_of_residual) / n_distinct)


def _ends(
    residuals: FloatArray, fold_of_residual: IntArray | None, rank: int, predictions: FloatArray
) -> FloatArray:
    """Return the low and high ends, (2, rows, targets), from predictions of (rows, folds, targets).

    The absolute `residuals` are (held-out rows, targets). `fold_of_residual` is None if each fold
    has one.
    """
    centres = predictions
    if fold_of_residual is not None:
        centres = predictions.take(fold_of_residual, axis=1)
    ends = np.empty((2, len(centres), residuals.shape[1]))
    ends[0] = _order_statistic(centres - residuals, position=-rank)
    ends[1] = _order_statistic(centres + residuals, position=rank - 1)
    return ends


def _order_statistic(values: FloatArray, position: int) -> FloatArray:
    """Return what sorting along the second axis would put at `position`. It reorders `values`."""
    values.partition(position, axis=1)
    return values[:, position]
