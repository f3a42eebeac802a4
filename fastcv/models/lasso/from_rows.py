"""Each fold by Newton's method on a working set of columns, from the fit on all rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.interrupts import interruptibly
from fastcv.blocks.workers import Workers
from fastcv.errors import Declined, NeedsOracle
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.glm.wide import row_space
from fastcv.models.lasso.kernels.newton import MOST_ACTIVE, fit_folds
from fastcv.preprocessing.maps.fold_map import Map


@dataclass(frozen=True)
class Objective:
    loss: int
    target: FloatArray
    weights: FoldWeights
    penalties: FloatArray
    """(candidates, 2): l1 and l2, against the summed loss."""
    height: float
    """Of the column that stands for the intercept, or 0 if there is none."""
    free_intercept: bool
    rtol: float
    by_mean: bool = False
    """Whether the penalties are against the mean loss."""

    def fit(
        self,
        Z: FloatArray,
        weights: FloatArray,
        chosen: slice,
        starts: FloatArray,
        asked: Segments,
        workers: Workers,
    ) -> tuple[FloatArray, FloatArray]:
        """`fit_folds` for the chosen candidates."""
        return interruptibly(
            workers,
            fit_folds,
            Z,
            self.target,
            weights,
            self.penalties[chosen],
            starts,
            asked.rows,
            asked.starts,
            self.loss,
            self.height,
            self.free_intercept,
            self.by_mean,
            self.rtol,
            entries=len(starts) * len(weights) * Z[0].size,
        )


def from_rows(task: Task, objective: Objective, pending: IntArray, values: FloatArray) -> Any:
    """Fills in `values` (candidates, held-out rows) for these folds, with NaN if it is unsure.

    Gives the slopes (folds, columns), if they are wanted.
    """
    folds = task.folds
    maps = task.maps
    weights = objective.weights
    workers = task.rows.workers
    width = len(maps.layout.outputs) if maps else task.rows.n_columns
    slopes = np.full((len(folds), width), np.nan) if task.wants_coefficients else None

    def matrices(fitted: Map | None) -> FloatArray:
        if fitted:
            Z = (fitted.unshifted() if objective.free_intercept else fitted).all_rows()
        else:
            Z = task.rows.take(slice(None))[None]
            Z = Z - robust_centre(task.rows, task.weight) if objective.free_intercept else Z
        # With no L1 penalty the optimum lies in the span of the rows.
        is_wide = Z.shape[2] > Z.shape[1] and not objective.penalties[:, 0].any()
        if is_wide and slopes is not None:
            raise NeedsOracle("with no L1 penalty, this engine gives no coefficients on wide data")
        return np.array([row_space(own, weights.overall, np.inf) for own in Z]) if is_wide else Z

    X = matrices(maps.typical if maps else None)
    nothing = Segments.of([indices(0)])
    starts = np.empty((len(values), X.shape[2] + 1))
    start = np.zeros((1, X.shape[2] + 1))
    for c in np.argsort(-objective.penalties.sum(axis=1)):
        starts[c] = start = objective.fit(
            X, weights.overall[None], slice(c, c + 1), start, nothing, workers
        )[1]
        if start[0, -1] == np.inf:
            raise Declined(f"the fit has over {MOST_ACTIVE:,} columns in play, too many to factor")
        if not np.isfinite(start).all():
            raise Declined(
                "the fit is too ill-conditioned to vouch for; scale the columns, or penalise more"
            )

    def work(batch: IntArray) -> None:
        Z = matrices(maps.of(batch)) if maps else X
        own = starts if Z.shape[2] == X.shape[2] else np.zeros((len(starts), Z.shape[2] + 1))
        tests = folds.tests.select(batch)
        found, last = objective.fit(Z, weights.of(batch), slice(None), own, tests, workers)
        values[:, folds.tests.positions(batch)] = found
        if slopes is not None:
            slopes[batch, : Z.shape[2]] = last[0, :-1]
        task.progress.advance(len(batch))

    pending = pending[weights.fittable[pending]]
    size = min(
        max(1, batch_sizes.SHARED_CACHE_ENTRIES // X.size),
        -(-len(pending) // (2 * workers.n_threads)),
    )
    list(workers.map(work, split_evenly(pending, size if slopes is None else 1)))
    return slopes
