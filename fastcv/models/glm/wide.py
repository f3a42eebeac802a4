"""Solves data with more columns than rows in the span of its rows, where the optimum lies.

That takes only as many coordinates as there are rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.contract import Task
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.own_rows import FoldMatrices, solve_on_own_matrices

# Added to a kernel matrix's diagonal, relative to it, so that repeated rows don't stop Cholesky.
_JITTER = 1e-13
# The same for a row of zeros.
_MIN_JITTER = 1e-300
# The part of the tolerance that the jitter may use.
_JITTER_SHARE = 0.1


def row_space(
    X: FloatArray | sparse.sparray, weight: FloatArray | None, looseness: float
) -> FloatArray:
    """Return F, (rows, rows), with FFᵀ = XXᵀ: the rows of X in a basis of their own span.

    The quick way is a Cholesky factor of XXᵀ with a jitter on its diagonal. That moves a linear
    predictor by at most the jitter times the heaviest row's weight, divided by the penalty's
    strength. `looseness` is that ratio of weight to strength, divided by the tolerance. Where the
    jitter would matter, or Cholesky fails, a QR factorisation is used, and a sparse X is declined.
    """
    if weight is not None and not weight.all():
        # A row of F is linear in its row of X, so those of no weight can be shrunk meanwhile.
        excess = _excess_of_weightless_rows(X, weight)
        shrunk = sparse.diags_array(1 / excess) @ X
        return row_space(shrunk, weight=None, looseness=looseness) * excess[:, None]
    kernel = _dense(X @ X.T)
    jitter = _JITTER * np.diag(kernel) + _MIN_JITTER
    if jitter.max() * looseness < _JITTER_SHARE:
        try:
            return np.linalg.cholesky(kernel + np.diag(jitter))
        except np.linalg.LinAlgError:
            pass
    if sparse.issparse(X):
        raise Declined("wide sparse data needs a stronger penalty, or smaller values")
    return np.ascontiguousarray(np.transpose(np.linalg.qr(X.T, mode="r")))


def _excess_of_weightless_rows(X: FloatArray | sparse.sparray, weight: FloatArray) -> FloatArray:
    """Return how many times larger each row is than any that has weight, but at least 1, (rows,).

    A row's size is its largest absolute entry. `row_space` divides by this, so that a huge row that
    no fit uses can't swamp the factorisation.
    """
    row_maxima = _dense(abs(X).max(axis=1)).ravel()
    largest_with_weight = row_maxima[weight > 0].max(initial=0.0) or 1.0
    excess = np.maximum(1.0, row_maxima / largest_with_weight)
    excess[weight > 0] = 1.0
    return excess


def _dense(matrix: FloatArray | sparse.sparray) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def centred(
    rows: Rows, weight: FloatArray | None, intercept_penalty: float | None
) -> FloatArray | sparse.sparray:
    """Return all of X, centred if it is dense and a free intercept absorbs that."""
    if sparse.issparse(rows.X):
        return rows.X
    X = rows.take(slice(None))
    if intercept_penalty == 0:
        return X - robust_centre(rows, weight)
    return X


def solve_path(
    task: Task, objective: GlmObjective, strengths: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    """Yield all folds for each strength, the strongest first, behind an in-fold scaler.

    Each fold's scaled rows have a span of their own, and it gets Newton's method there.
    """
    weakest = np.min(strengths[-1])
    if weakest == 0:
        raise Declined("with more columns than rows and no penalty there is no unique optimum")
    weight = objective.weight
    scales = objective.scales
    assert scales is not None
    X = centred(task.rows, weight, objective.intercept_penalty)
    heaviest = weight.max()
    if objective.factors is not None:
        heaviest *= objective.factors.max()
    looseness = heaviest / (weakest * task.rtol)

    def scaled_row_space(squared_scales: FloatArray) -> FloatArray:
        inverse_scales = squared_scales**-0.5
        if sparse.issparse(X):
            return row_space(X @ sparse.diags_array(inverse_scales), weight, looseness)
        return row_space(X * inverse_scales, weight, looseness)

    def matrices_of(batch: IntArray, lists: Segments) -> FoldMatrices:
        parts = [
            scaled_row_space(squared_scales)[rows]
            for squared_scales, rows in zip(scales.of(batch), lists, strict=True)
        ]
        return FoldMatrices(np.vstack(parts))

    outcomes = [GlmOutcome.unsolved(task.folds, objective.n_predictors) for _ in strengths]
    solve_on_own_matrices(
        task,
        objective,
        strengths=strengths,
        outcomes=outcomes,
        pending=np.flatnonzero(objective.fittable),
        matrices_of=matrices_of,
        width=task.rows.n_rows,
    )
    yield from outcomes
