"""Approximates the covariance of a design's columns by its leading directions and a diagonal.

The rows may belong to several classes, row j with the weight h_kj in class k. The covariance is
then the one within the classes, where μ_k is class k's weighted mean:

    G = Σ_kj h_kj (z_j − μ_k)(z_j − μ_k)ᵀ / Σ_kj h_kj

It serves only to precondition, so an error in it costs steps and never accuracy.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array
from fastcv.blocks.rows import add_up
from fastcv.blocks.workers import Workers

# With fewer rows for each direction, the weak directions of one fold are not those of another.
_MIN_ROWS_PER_DIRECTION = 4
# All directions are found if that costs at most so many products of Z with all the vectors.
_PRODUCTS_FOR_ALL = 30
# An eigendecomposition takes as long as this many products of two such matrices.
_EIGH_PRODUCTS = 8
# Otherwise their number is limited in all, and by the vectors that share their cost.
_MAX_DIRECTIONS = 128
_DIRECTIONS_PER_VECTOR = 6
# The rows that are sampled for each direction. With all directions, the sample's noise is most of
# what is left for the steps to undo.
_SAMPLE_FOR_ALL = 200
_SAMPLE_FOR_LEADING = 24
# A Gram matrix is shared between threads from this many multiply-adds, or about 2 ms.
_MIN_THREADED_WORK = 1e8
# A leading direction is worth its products if its variance is this many times the weakest one's.
_MIN_PROMINENCE = 1.5
# A column that lies this nearly within the directions has no variance of its own to measure.
_MIN_REMAINDER = 1e-3
# Directions whose squared length is under this share of the longest's are rounding.
_NEGLIGIBLE = 1e-13


def count_directions(n_rows: int, n_columns: int, n_vectors: int) -> int:
    """Return how many directions are worth finding, to solve for so many vectors in all."""
    by_rows = n_rows // _MIN_ROWS_PER_DIRECTION
    work_for_all = (n_rows / 2 + _EIGH_PRODUCTS * n_columns) * n_columns
    if n_columns <= by_rows and work_for_all <= _PRODUCTS_FOR_ALL * n_vectors * n_rows:
        return n_columns
    return min(n_columns, by_rows, _MAX_DIRECTIONS, _DIRECTIONS_PER_VECTOR * n_vectors)


@dataclass(frozen=True)
class Spectrum:
    """V diag(`variances`) Vᵀ + (I − VVᵀ) diag(`remainder`) (I − VVᵀ), all in float32.

    The last column is the intercept's. It is in no direction, and its remainder is 1.
    """

    directions: Array
    """Vᵀ, (directions, columns + 1), with orthonormal lines."""
    variances: Array
    remainder: Array

    @property
    def is_full(self) -> bool:
        """Whether the directions span all columns, so that only the intercept remains."""
        return len(self.directions) == len(self.remainder) - 1

    @property
    def column_variances(self) -> Array:
        """About the diagonal of the covariance, (columns + 1,)."""
        squares = self.directions**2
        return self.variances @ squares + self.remainder * np.abs(1 - squares.sum(axis=0))

    @classmethod
    def diagonal(cls, variance: Array) -> Spectrum:
        """Return the approximation with no directions, from each column's variance."""
        return cls._padded(np.zeros((0, len(variance))), np.zeros(0), variance)

    @classmethod
    def of(cls, Z: Array, weights: Array, count: int, workers: Workers) -> Spectrum | None:
        """Return the approximation by up to `count` directions, or None if none stands out.

        `Z` is a dense float32 design, and `weights` is h, (classes, rows). If Z's last column is
        zero there is no intercept, and the means are taken to be zero.
        """
        wants_all = count == Z.shape[1] - 1
        in_use = np.flatnonzero(weights.any(axis=0))
        n_sampled = count * (_SAMPLE_FOR_ALL if wants_all else _SAMPLE_FOR_LEADING)
        rows = in_use[:: max(1, len(in_use) // n_sampled)]
        sample, means = _weighted_sample(Z, rows, weights[:, rows])
        unit = float(max(sample.max(), -sample.min()))
        if not 0 < unit < np.inf:
            return None
        sample /= np.float32(unit)  # so that no product overflows
        means /= np.float32(unit)
        if wants_all:
            variances, directions = np.linalg.eigh(_gram(sample, workers) - means.T @ means)
            return cls._padded(directions.T, unit**2 * np.abs(variances), np.zeros(count))

        variances, directions, weakest = _leading_directions(sample, means, count)
        if not len(variances):
            return None
        sample -= (sample @ directions.T) @ directions
        left_over = np.einsum("jk,jk->k", sample, sample)
        outside = np.maximum(1 - np.einsum("dk,dk->k", directions, directions), 0.0)
        remainder = (left_over + _MIN_REMAINDER * weakest) / (outside + _MIN_REMAINDER)
        return cls._padded(directions, unit**2 * variances, unit**2 * remainder)

    @classmethod
    def _padded(cls, directions: Array, variances: Array, remainder: Array) -> Spectrum:
        padded = np.zeros((len(directions), len(remainder) + 1), dtype=np.float32)
        padded[:, :-1] = directions
        with_intercept = np.append(remainder, 1.0)
        return cls(padded, variances.astype(np.float32), with_intercept.astype(np.float32))


def _weighted_sample(Z: Array, rows: Array, weights: Array) -> tuple[Array, Array]:
    """Return A, (rows, columns), and B, (classes, columns), with G = AᵀA − BᵀB on these rows."""
    shares = (weights / weights.sum()).astype(np.float32)
    row_shares = shares.sum(axis=0)
    sample = Z[rows, :-1]
    means = np.zeros((0, sample.shape[1]), dtype=np.float32)
    if Z[0, -1]:
        sample -= row_shares @ sample
        means = shares @ sample / np.sqrt(shares.sum(axis=1, keepdims=True))
    sample *= np.sqrt(row_shares)[:, None]
    return sample, means


def _gram(sample: Array, workers: Workers) -> Array:
    """Return sampleᵀ sample in float64, from float32 products."""
    is_large = sample.size * sample.shape[1] > _MIN_THREADED_WORK
    parts = np.array_split(sample, workers.n_threads if is_large else 1)
    return add_up(workers.map(lambda part: ((part.T @ part).astype(np.float64),), parts))[0]


def _leading_directions(sample: Array, means: Array, count: int) -> tuple[Array, Array, float]:
    """Return the variances and directions that stand out, and the least variance that was found.

    They come from subspace iteration, which starts from `count` random sums of the rows.
    """
    mixtures = np.random.default_rng(0).standard_normal((count, len(sample)), dtype=np.float32)
    basis = _orthonormal(mixtures @ sample)
    basis = _orthonormal(_orthonormal((basis @ sample.T) @ sample))
    scores = (basis @ sample.T).astype(np.float64)
    mean_scores = (basis @ means.T).astype(np.float64)
    variances, rotation = np.linalg.eigh(scores @ scores.T - mean_scores @ mean_scores.T)
    variances = np.abs(variances)
    weakest = float(variances.min(initial=np.inf))
    is_kept = variances > _MIN_PROMINENCE * weakest
    return variances[is_kept], rotation[:, is_kept].T.astype(np.float32) @ basis, weakest


def _orthonormal(lines: Array) -> Array:
    """Return a float32 basis of the lines' span. It is several times quicker than QR."""
    lines = lines.astype(np.float64)
    squares, rotation = np.linalg.eigh(lines @ lines.T)
    is_kept = squares > _NEGLIGIBLE * squares.max(initial=0.0)
    return ((rotation[:, is_kept] / np.sqrt(squares[is_kept])).T @ lines).astype(np.float32)
