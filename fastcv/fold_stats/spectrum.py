"""Approximates the covariance of a design's columns by its leading directions and a diagonal.

It serves only to precondition, so an error in it costs steps and never accuracy.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray

# All directions are found up to this many columns, which takes about 10 ms, given so many rows for
# each. With fewer rows, the weak directions of one fold are not those of another.
_MAX_FULL_COLUMNS = 256
_MIN_ROWS_PER_COLUMN = 4
# Otherwise their number is limited in all, by the rows, and by the vectors that share their cost.
_MAX_DIRECTIONS = 128
_MIN_ROWS_PER_DIRECTION = 4
_DIRECTIONS_PER_VECTOR = 6
# The sample has so many rows for each direction, which gets the variances right to about a fifth.
_SAMPLE_ROWS_PER_DIRECTION = 100
# A leading direction is worth its products if its variance is this many times the weakest one's.
_MIN_PROMINENCE = 1.5
# A column that lies this nearly within the directions has no variance of its own to measure.
_MIN_REMAINDER = 1e-3
# Directions whose squared length is under this share of the longest's are rounding.
_NEGLIGIBLE = 1e-13


@dataclass(frozen=True)
class Spectrum:
    """V diag(`variances`) Vᵀ + (I − VVᵀ) diag(`remainder`) (I − VVᵀ), all in float32.

    The last column is the intercept's. It is in no direction, and its remainder is 1.
    """

    directions: Array
    """Vᵀ, (directions, columns + 1), with orthonormal lines."""
    variances: Array
    remainder: Array

    @classmethod
    def diagonal(cls, variance: FloatArray) -> Spectrum:
        """Return the approximation with no directions, from each column's variance."""
        return cls._padded(np.zeros((0, len(variance))), np.zeros(0), variance)

    @classmethod
    def of(
        cls, Z: Array, in_use: IntArray, mean: FloatArray, variance: FloatArray, n_vectors: int
    ) -> Spectrum:
        """Return the approximation for the rows `in_use` of a dense float32 design."""
        n_columns = len(mean)
        is_full = n_columns <= min(_MAX_FULL_COLUMNS, len(in_use) / _MIN_ROWS_PER_COLUMN)
        count = n_columns
        if not is_full:
            by_rows = len(in_use) // _MIN_ROWS_PER_DIRECTION
            count = min(count, _MAX_DIRECTIONS, by_rows, _DIRECTIONS_PER_VECTOR * n_vectors)
        if count == 0 or not np.isfinite(variance).all() or not variance.any():
            return cls.diagonal(variance)
        stride = max(1, len(in_use) // (_SAMPLE_ROWS_PER_DIRECTION * count))
        sample = Z[in_use[::stride], :-1]
        sample -= mean.astype(np.float32)
        if is_full:
            sample = sample.astype(np.float64)
            variances, directions = np.linalg.eigh(sample.T @ sample / len(sample))
            return cls._padded(directions.T, np.maximum(variances, 0.0), variance)
        return cls._leading(sample, count, variance)

    @classmethod
    def _leading(cls, sample: Array, count: int, variance: FloatArray) -> Spectrum:
        """Find about `count` directions by subspace iteration, from random sums of the rows."""
        unit = float(variance.max())
        sample /= np.float32(np.sqrt(unit))  # so that no product overflows
        mixtures = np.random.default_rng(0).standard_normal((count, len(sample)), dtype=np.float32)
        basis = _orthonormal(mixtures @ sample)
        basis = _orthonormal(_orthonormal((basis @ sample.T) @ sample))
        scores = basis @ sample.T
        wide_scores = scores.astype(np.float64)
        variances, rotation = np.linalg.eigh(wide_scores @ wide_scores.T / len(sample))
        is_kept = variances > _MIN_PROMINENCE * variances.min(initial=np.inf)
        if not is_kept.any():
            return cls.diagonal(variance)
        rotation = rotation[:, is_kept].T.astype(np.float32)
        directions = rotation @ basis
        sample -= (rotation @ scores).T @ directions
        left_over = np.einsum("jk,jk->k", sample, sample) / len(sample)
        outside = np.maximum(1 - np.einsum("dk,dk->k", directions, directions), 0.0)
        remainder = (left_over + _MIN_REMAINDER * abs(variances[0])) / (outside + _MIN_REMAINDER)
        return cls._padded(directions, unit * variances[is_kept], unit * remainder)

    @classmethod
    def _padded(cls, directions: Array, variances: Array, remainder: Array) -> Spectrum:
        padded = np.zeros((len(directions), len(remainder) + 1), dtype=np.float32)
        padded[:, :-1] = directions
        with_intercept = np.append(remainder, 1.0)
        return cls(padded, variances.astype(np.float32), with_intercept.astype(np.float32))


def _orthonormal(lines: Array) -> Array:
    """Return a float32 basis of the lines' span. It is several times quicker than QR."""
    lines = lines.astype(np.float64)
    squares, rotation = np.linalg.eigh(lines @ lines.T)
    is_kept = squares > _NEGLIGIBLE * squares.max(initial=0.0)
    return ((rotation[:, is_kept] / np.sqrt(squares[is_kept])).T @ lines).astype(np.float32)
