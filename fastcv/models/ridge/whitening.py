"""Whitens each fold's normal equations: by Cholesky for ridge, and for least squares by G⁺.

G is a fold's Gram matrix, and P is G plus the penalty. A whitener is a W with WWᵀ = P⁻¹, so the
slopes are WWᵀXᵀy. With no penalty, scikit-learn drops the directions whose singular value is under
a *cutoff*, and the slopes are the shortest that fit.

Rounding turns a dropped direction towards the weakest of those that are kept. So it adds nothing to
the slopes, but W has a column for it, and it counts in their error as if it had that eigenvalue.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms
from fastcv.fold_stats.linear import whiteners
from fastcv.models.ridge.basis import CUTOFF_ABOVE, CUTOFF_BELOW
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.routes import MIN_PIVOTED_COLUMNS
from fastcv.preprocessing.maps.scatter import Scatter

# An eigenvalue is off by at most about this many roundings of the sums behind the Gram matrix.
_EIGENVALUE_ROUNDINGS = 8
# A column is taken for a combination of others once they leave this part of its sum of squares.
# Whether it really is one is checked afterwards.
_PIVOT_TOLERANCE = 1e-11
# Steps of the power method, for an estimate of the weakest direction's eigenvalue.
_POWER_STEPS = 4


class WhitenedEquations(NamedTuple):
    """Each fold's normal equations at one alpha."""

    W: FloatArray
    """(folds, columns, columns). It is NaN where P can't be inverted safely."""
    Xty: FloatArray
    """(folds, targets, columns): WᵀXᵀy."""
    uncancelled_norms: FloatArray
    """(folds, columns): entry i, j of P is off by about ε times the product of norms i and j."""


def whiten_penalised(sums: Scatter, alpha: float) -> WhitenedEquations:
    """Return each fold's equations for an alpha above 0, by Cholesky's factorisation."""
    n_columns = sums.matrix.shape[1]
    W = whiteners(sums.matrix + alpha * np.eye(n_columns))
    return WhitenedEquations(W, sums.Xty @ W, sums.uncancelled_norms)


def whiten_least_squares(
    problem: RidgeProblem, sums: Scatter, is_real_column: BoolArray
) -> WhitenedEquations:
    """Return each fold's equations for an alpha of 0, solved by the pseudo-inverse.

    A fold with fewer columns than others is padded with zeros, where `is_real_column` is false,
    and that part of the diagonal of `sums.matrix` is overwritten. W is NaN for a fold where
    rounding could change which directions are dropped.
    """
    grams = sums.matrix
    if not np.isfinite(grams).all():
        grams = np.nan_to_num(grams, posinf=0.0, neginf=0.0)
    # The padding must not count as a loss of rank.
    diagonal = np.einsum("fkk->fk", grams)
    diagonal[:] = np.where(is_real_column, diagonal, diagonal.max(axis=1, keepdims=True))
    n_folds, n_columns = diagonal.shape
    norms = sums.uncancelled_norms.copy()
    W = np.empty_like(grams)
    is_kept = np.zeros((n_folds, n_columns), dtype=bool)
    needs_spectrum = np.ones(n_folds, dtype=bool)
    if n_columns >= MIN_PIVOTED_COLUMNS:
        for fold in range(n_folds):
            if rank := _by_pivoted_cholesky(problem, grams[fold], norms[fold], W[fold]):
                is_kept[fold, :rank] = True
                needs_spectrum[fold] = False
    if needs_spectrum.any():
        spectral = _by_eigenvectors(problem, grams[needs_spectrum], norms[needs_spectrum])
        W[needs_spectrum], is_kept[needs_spectrum], largest_eigenvalues = spectral
        # An eigendecomposition rounds every entry at the scale of the whole matrix.
        norms[needs_spectrum] += np.sqrt(largest_eigenvalues)
    return WhitenedEquations(W, (sums.Xty @ W) * is_kept[:, None], norms)


def _by_eigenvectors(
    problem: RidgeProblem, grams: FloatArray, norms: FloatArray
) -> tuple[FloatArray, BoolArray, FloatArray]:
    """Return each fold's W, which of its columns are kept, and its largest eigenvalue."""
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    noise = _EIGENVALUE_ROUNDINGS * EPS * row_norms(norms)[:, None] ** 2
    largest = eigenvalues[:, -1:]
    is_kept = eigenvalues - noise > (CUTOFF_ABOVE * problem.cutoff) ** 2 * largest
    is_dropped = eigenvalues + noise < (CUTOFF_BELOW * problem.cutoff) ** 2 * largest
    is_dropped &= problem.model.minimum_norm
    min_kept = np.where(is_kept, eigenvalues, largest).min(axis=1, keepdims=True)
    stand_ins = np.where(is_dropped, min_kept, np.nan)
    W = eigenvectors / np.sqrt(np.where(is_kept, eigenvalues, stand_ins))[:, None]
    return W, is_kept, largest


def _by_pivoted_cholesky(
    problem: RidgeProblem, gram: FloatArray, norms: FloatArray, W: FloatArray
) -> int | None:
    """Fill in one fold's W, with the kept directions first, and return their number.

    Pivoting picks independent columns. Their inverse gives a least-squares solution, and taking
    out its part in the null space gives the shortest. Returns None unless the other columns depend
    on them to within rounding, and the cutoff clearly lies between the two kinds of direction.
    """
    scales = np.maximum(norms, np.sqrt(np.abs(gram.diagonal())))
    if not scales.all():
        scales = np.where(scales > 0, scales, 1.0)
    inverse_factor, independent, null_vectors = _pivoted_inverse(gram, scales)
    rank = len(independent)
    if rank == 0:
        return None
    rounding = _EIGENVALUE_ROUNDINGS * EPS * np.abs(null_vectors).sum(axis=0) ** 2
    null_vectors /= scales[:, None]
    leftovers = np.einsum("kd,kd->d", null_vectors, gram @ null_vectors)
    if not (np.abs(leftovers) <= rounding).all():
        return None

    null_space = np.linalg.qr(null_vectors)[0]
    inverse_factor /= scales[independent, None]
    in_null_space = null_space[independent].T @ inverse_factor
    kept = W[:, :rank]
    kept[:] = 0.0
    kept[independent] = inverse_factor
    del inverse_factor  # the next line needs as much memory
    kept -= null_space @ in_null_space
    if not _cutoff_separates(problem, gram, norms, kept, null_space):
        return None
    W[:, rank:] = null_space * _largest_singular_value(kept)
    return rank


def _pivoted_inverse(
    gram: FloatArray, scales: FloatArray
) -> tuple[FloatArray, IntArray, FloatArray]:
    """Factor the Gram matrix of the columns over their `scales`, as far as they are independent.

    Returns the inverse of the upper factor, the numbers of its columns, and a null vector for each
    other column, (columns, those).
    """
    scaled = gram / scales
    scaled /= scales[:, None]
    # The transpose is in Fortran's order, so LAPACK makes no copy.
    factor, pivots, rank, _ = dpstrf(scaled.T, tol=_PIVOT_TOLERANCE, overwrite_a=True)
    independent, dependent = np.split(pivots.astype(np.int64) - 1, [rank])
    inverse_factor = np.tril(factor[:rank, :rank].T).T
    if rank:
        inverse_factor = dtrtri(inverse_factor, overwrite_c=True)[0]
    null_vectors = np.zeros((len(gram), len(dependent)))
    null_vectors[independent] = inverse_factor @ -factor[:rank, rank:]
    null_vectors[dependent, indices(len(dependent))] = 1.0
    return inverse_factor, independent, null_vectors


def _cutoff_separates(
    problem: RidgeProblem,
    gram: FloatArray,
    norms: FloatArray,
    whitener: FloatArray,
    null_space: FloatArray,
) -> bool:
    """Return whether scikit-learn is sure to drop the null space, and to keep all the rest.

    The largest eigenvalue lies between the largest diagonal entry and the trace, and the least of
    those that are kept is at least 1 / trace(G⁺).
    """
    noise = _EIGENVALUE_ROUNDINGS * EPS * (norms @ norms)
    min_kept = 1 / np.einsum("kr,kr->", whitener, whitener) - noise
    if not min_kept > (CUTOFF_ABOVE * problem.cutoff) ** 2 * gram.trace():
        return False
    if null_space.shape[1] == 0:
        return True
    max_dropped = np.abs(np.einsum("kd,kd->d", null_space, gram @ null_space)).sum() + noise
    is_dropped = max_dropped < (CUTOFF_BELOW * problem.cutoff) ** 2 * gram.diagonal().max()
    return bool(is_dropped) and problem.model.minimum_norm


def _largest_singular_value(matrix: FloatArray) -> float:
    """Estimate it by the power method, from the longest row."""
    vector = matrix[row_norms(matrix).argmax()]
    for _ in range(_POWER_STEPS):
        vector = (matrix @ (vector / row_norms(vector))) @ matrix
    return float(np.sqrt(row_norms(vector)))
