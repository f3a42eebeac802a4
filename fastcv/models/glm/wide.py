"""More columns than rows: the optimum lies in the span of the rows, so n coordinates are enough."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import (
    FloatArray,
    IntArray,
    Segments,
)
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.contract import Task
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.own_rows import settle_on_own_rows, unsolved

# Added to a kernel's diagonal, relative to it, so that repeated rows don't stop Cholesky.
_JITTER = 1e-13


def row_space(X: Any, weight: FloatArray | None, looseness: float) -> FloatArray:
    """F, (rows, rows), with FFᵀ = XXᵀ.

    The jitter moves a predictor by at most its size times a row's weight over the strength.
    `looseness` is that ratio over the tolerance.
    """
    if weight is not None and not weight.all():
        # A row of F is linear in its row of X, so those of no weight can be shrunk meanwhile.
        sizes = abs(X).max(axis=1)
        sizes = sizes.toarray().ravel() if sparse.issparse(sizes) else sizes
        excess = np.maximum(1.0, sizes / (sizes[weight > 0].max(initial=0.0) or 1.0))
        excess[weight > 0] = 1.0
        return row_space(sparse.diags_array(1 / excess) @ X, None, looseness) * excess[:, None]
    kernel = X @ X.T
    kernel = kernel.toarray() if sparse.issparse(kernel) else kernel
    jitter = _JITTER * np.diag(kernel) + 1e-300
    if jitter.max() * looseness < 0.1:
        try:
            return np.linalg.cholesky(kernel + np.diag(jitter))
        except np.linalg.LinAlgError:
            pass
    if sparse.issparse(X):
        raise Declined("wide sparse data needs a stronger penalty, or smaller values")
    return np.ascontiguousarray(np.transpose(np.linalg.qr(X.T, mode="r")))


def centred(rows: Rows, weight: FloatArray | None, intercept_penalty: float | None) -> Any:
    if sparse.issparse(rows.X):
        return rows.X
    return rows.take(slice(None)) - (robust_centre(rows, weight) if intercept_penalty == 0 else 0.0)


def solve_path(
    task: Task, objective: GlmObjective, path: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    """With an in-fold scaler each fold has its own span, and gets Newton's method there."""
    if (weakest := np.min(path[-1])) == 0:
        raise Declined("with more columns than rows and no penalty there is no unique optimum")
    weight = objective.weight
    scales = objective.scales
    X = centred(task.rows, weight, objective.intercept_penalty)
    assert scales is not None
    heaviest = weight.max() * (1 if objective.factors is None else objective.factors.max())

    def span(squared_scales: FloatArray) -> FloatArray:
        inverse = squared_scales**-0.5
        scaled = X @ sparse.diags_array(inverse) if sparse.issparse(X) else X * inverse
        return row_space(scaled, weight, heaviest / (weakest * task.rtol))

    def rows_of(batch: IntArray, lists: Segments) -> FloatArray:
        pairs = zip(scales.of(batch), lists, strict=True)
        return np.vstack([span(squared_scales)[rows] for squared_scales, rows in pairs])

    outcomes = [(strength, unsolved(task, objective)) for strength in path]
    pending = np.flatnonzero(objective.fittable)
    settle_on_own_rows(task, objective, outcomes, pending, rows_of, task.rows.n_rows)
    yield from (outcome for _, outcome in outcomes)
