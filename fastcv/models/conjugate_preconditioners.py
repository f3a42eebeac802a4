"""Approximate inverses of a batch of folds' Hessians, for conjugate gradients.

Both kinds ignore what couples one predictor to another. Predictor k's own block of the Hessian is

    H_k = Σ_j h_jk z_j z_jᵀ + Λ

where h_jk is row j's weighted curvature in that predictor. They take and give float32 arrays of
(folds, predictors, columns + 1).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray
from fastcv.blocks.rows import Sums
from fastcv.fold_stats.linear import whiteners
from fastcv.fold_stats.products import Products
from fastcv.models.conjugate_rows import BatchRows, RowBlock

# A variance from float32 sums is known to about this share of the mean square.
_VARIANCE_ROUNDING = 1e-6


@dataclass(frozen=True)
class SharedCovariance:
    """Takes H_k to be s_k G + Λ, once the rows are centred on the predictor's own mean.

    s_k = Σ_j h_jk, and the mean is weighted by h_jk too. G is the covariance of the columns, whose
    leading directions all folds, predictors and penalties share. On sparse X, G is the diagonal of
    the predictor's own covariance.
    """

    directions: Array
    """As in `Spectrum`."""
    means: Array
    """(folds, predictors, columns + 1), with a 0 for the intercept."""
    along_directions: Array
    """(folds, predictors, directions): the inverse of the curvature along each."""
    diagonal: Array
    """(folds, predictors, columns + 1): the same for each column, apart from the directions."""

    @classmethod
    def at(cls, rows: BatchRows, products: Products, penalties: FloatArray) -> SharedCovariance:
        """Return it at the rows' current curvatures. `penalties` is (folds, 1, columns + 1)."""

        def moments(block: RowBlock) -> Sums:
            curvatures = block.own_curvatures().astype(np.float32)
            vectors = curvatures.reshape(-1, curvatures.shape[2])
            sums = (curvatures.sum(axis=2, keepdims=True), block.design.transposed_times(vectors))
            if products.is_sparse:
                return *sums, block.design.transposed_squares_times(vectors)
            return sums

        totals, *by_column = rows.add_up(moments)
        sums, *squares = (np.ascontiguousarray(a).reshape(*totals.shape[:2], -1) for a in by_column)
        penalties = penalties.astype(np.float32)
        means = sums / (totals + penalties[..., -1:])
        means[..., -1] = 0.0
        if not products.has_intercept:
            means[:] = 0.0
        spectrum = products.spectrum
        if squares:
            diagonal = np.maximum(squares[0] - sums * means, _VARIANCE_ROUNDING * squares[0])
            diagonal[..., -1:] = totals
        else:
            diagonal = totals * spectrum.remainder
        along_directions = totals * spectrum.variances + penalties @ spectrum.directions.T**2
        return cls(spectrum.directions, means, 1 / along_directions, 1 / (diagonal + penalties))

    def times(self, gradient: Array) -> Array:
        """Return the approximate inverse of the Hessian times the gradient."""
        step = gradient - gradient[..., -1:] * self.means
        if len(self.directions):
            lines = step.reshape(-1, step.shape[2])
            scores = lines @ self.directions.T
            lines -= scores @ self.directions
            step *= self.diagonal
            scores *= self.along_directions.reshape(scores.shape)
            lines += (scores - lines @ self.directions.T) @ self.directions
        else:
            step *= self.diagonal
        step[..., -1] -= np.einsum("fkc,fkc->fk", step, self.means)
        return step

    def select(self, is_kept: BoolArray) -> SharedCovariance:
        """Return that of some of the folds."""
        return SharedCovariance(
            directions=self.directions,
            means=self.means[is_kept],
            along_directions=self.along_directions[is_kept],
            diagonal=self.diagonal[is_kept],
        )


@dataclass(frozen=True)
class OwnBlocks:
    """Factors each fold's and predictor's H_k, for folds that converge slowly."""

    whiteners: Array
    """(folds, predictors, columns + 1, columns + 1): W with WWᵀ = H_k⁻¹."""

    @classmethod
    def at(cls, rows: BatchRows, products: Products, penalties: FloatArray) -> OwnBlocks | None:
        """Return it at the rows' current curvatures, or None if rounding spoils a block."""

        def hessians(block: RowBlock) -> Sums:
            Z = block.design.dense()
            curvatures = block.own_curvatures()
            roots = np.sqrt(curvatures).reshape(-1, len(Z))
            weighted_designs = (Z * root[:, None] for root in roots)
            sums = np.array([weighted.T @ weighted for weighted in weighted_designs])
            return (sums.reshape(*curvatures.shape[:2], *sums.shape[1:]),)

        (blocks,) = rows.add_up(hessians)
        np.einsum("fkcc->fkc", blocks)[:] += penalties
        if not products.has_intercept:
            blocks[..., -1, -1] = 1.0
        factors = whiteners(blocks.reshape(-1, *blocks.shape[2:])).astype(np.float32)
        return cls(factors.reshape(blocks.shape)) if np.isfinite(factors).all() else None

    def times(self, gradient: Array) -> Array:
        """Return the approximate inverse of the Hessian times the gradient."""
        whitened = gradient[:, :, None] @ self.whiteners
        return (self.whiteners @ whitened.swapaxes(2, 3))[..., 0]

    def select(self, is_kept: BoolArray) -> OwnBlocks:
        """Return those of some of the folds."""
        return OwnBlocks(self.whiteners[is_kept])
