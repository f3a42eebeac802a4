"""Approximate inverses of a batch of folds' Hessians, for conjugate gradients.

Predictor k's own block of the Hessian is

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
from fastcv.fold_stats.products import Products, SparseBlock
from fastcv.fold_stats.spectrum import Spectrum
from fastcv.models.conjugate_rows import BatchRows, RowBlock, intercept_hessians

# A variance from float32 sums is known to about this share of the mean square.
_VARIANCE_ROUNDING = 1e-6
# The least eigenvalue of S, as a share of the largest, that a float32 rotation can tell from it.
_MIN_CLASS_CURVATURE = 1e-10
# Sparse X counts as wide from this many columns for each row. Its columns are large beyond this
# quantile of their variances, which is judged from a sample.
_WIDE_SHARE = 0.5
_USUAL_QUANTILE = 0.98
_SAMPLE_COLUMNS = 1000
# No column's curvature is then put under that of so many rows. From 1 to 3 do about as well.
_LEAST_ROWS = 2


@dataclass(frozen=True)
class SharedCovariance:
    """Takes the Hessian to be S ⊗ G + Λ, once each predictor's rows are centred on its own mean.

    That mean is weighted by h_jk, and S is the Hessian in the intercepts. G is the covariance of
    the columns, which all folds, predictors and penalties share. On sparse X, H_k is instead taken
    to be its own diagonal on those centred rows.
    """

    spectrum: Spectrum
    means: Array
    """(folds, predictors, columns + 1), with a 0 for the intercept."""
    stretches: Array | None
    """(folds, 1, columns + 1): from the design's scales to a fold's own, in which G fits it better.
    It is None if they are the same, or if the spectrum has no directions."""
    rotations: Array | None
    """(folds, predictors, predictors): the eigenvectors of S, unless it is taken to be diagonal."""
    along_directions: Array
    """(folds, predictors, directions): the inverse of the curvature along each of them."""
    diagonal: Array
    """(folds, predictors, columns + 1): the same for each column, apart from those directions."""

    @classmethod
    def at(
        cls, rows: BatchRows, products: Products, spectrum: Spectrum, penalties: FloatArray
    ) -> SharedCovariance:
        """Return it at the rows' current curvatures. `penalties` is (folds, 1, columns + 1)."""
        totals, sums, *squares = rows.add_up(_moments)
        penalties = penalties.astype(np.float32)
        means = sums / (totals + penalties[..., -1:])
        means[..., -1] = 0.0
        if not products.has_intercept:
            means[:] = 0.0
        stretches = None
        if len(spectrum.directions) and np.ptp(penalties[..., :-1], axis=2).any():
            stretches, penalties = _stretched(spectrum, totals, penalties)
        rotations = None
        if squares:
            diagonal = np.maximum(squares[0] - sums * means, _VARIANCE_ROUNDING * squares[0])
            if products.rows.n_columns > _WIDE_SHARE * products.rows.n_rows:
                diagonal = _levelled(diagonal, products.rows.n_rows)
            diagonal[..., -1:] = totals
        else:
            if totals.shape[1] > 1:
                totals, rotations = _class_curvatures(rows)
            diagonal = totals * spectrum.remainder
        along_directions = totals * spectrum.variances + penalties[..., :1]
        return cls(
            spectrum=spectrum,
            means=means,
            stretches=stretches,
            rotations=rotations,
            along_directions=1 / along_directions,
            diagonal=1 / (diagonal + penalties),
        )

    def times(self, gradient: Array) -> Array:
        """Return the approximate inverse of the Hessian times the gradient."""
        step = gradient - gradient[..., -1:] * self.means
        if self.stretches is not None:
            step *= self.stretches
        if self.rotations is None:
            step = self._divided(step)
        else:
            step = self.rotations @ self._divided(self.rotations.swapaxes(1, 2) @ step)
        if self.stretches is not None:
            step *= self.stretches
        step[..., -1] -= np.einsum("fkc,fkc->fk", step, self.means)
        return step

    def select(self, is_kept: BoolArray) -> SharedCovariance:
        """Return that of some of the folds."""
        return SharedCovariance(
            spectrum=self.spectrum,
            means=self.means[is_kept],
            stretches=None if self.stretches is None else self.stretches[is_kept],
            rotations=None if self.rotations is None else self.rotations[is_kept],
            along_directions=self.along_directions[is_kept],
            diagonal=self.diagonal[is_kept],
        )

    def _divided(self, step: Array) -> Array:
        """Return each line of `step`, which is overwritten, times the inverse of its s G + Λ."""
        directions = self.spectrum.directions
        if not len(directions):
            return np.multiply(step, self.diagonal, out=step)
        lines = step.reshape(-1, step.shape[2])
        diagonal = self.diagonal.reshape(lines.shape)
        scores = lines @ directions.T
        divided_scores = scores * self.along_directions.reshape(scores.shape)
        if self.spectrum.is_full:
            lines[:, :-1] = 0.0
            lines[:, -1] *= diagonal[:, -1]
        else:
            lines -= scores @ directions
            lines *= diagonal
            divided_scores -= lines @ directions.T
        lines += divided_scores @ directions
        return lines.reshape(step.shape)


def _moments(block: RowBlock) -> Sums:
    """Return the sums of h, of h z and, if Z is sparse, of h z², each (folds, predictors, ...)."""
    curvatures = block.own_curvatures().astype(np.float32)
    vectors = curvatures.reshape(-1, curvatures.shape[2])
    sums = [vectors.sum(axis=1), block.design.transposed_times(vectors)]
    if isinstance(block.design, SparseBlock):
        sums.append(block.design.transposed_squares_times(vectors))
    return tuple(values.reshape(*curvatures.shape[:2], -1) for values in sums)


def _stretched(spectrum: Spectrum, totals: Array, penalties: Array) -> tuple[Array, Array]:
    """Return each fold's stretches, and the one penalty for all columns that goes with them.

    A fold's scaler multiplies a column's penalty by v, which is about its variance in that fold.
    The stretch takes the diagonal of s G + Λ to the fold's own, in which no variance exceeds v.
    """
    typical = np.median(penalties[..., :-1], axis=2, keepdims=True)
    curvature = totals.mean(axis=1, keepdims=True)
    variance = spectrum.column_variances
    own = curvature * np.minimum(variance, penalties / typical) + penalties
    stretches = np.sqrt((curvature * variance + typical) / own)
    stretches[..., -1] = 1.0
    levelled = penalties.copy()
    levelled[..., :-1] = typical
    return stretches, levelled


def _levelled(diagonal: Array, n_rows: int) -> Array:
    """Return the diagonal of wide data's Hessian, with no entry under what a few rows add to it.

    Rare columns share their few rows, so along their span the curvature is that of a whole row.
    Weighting them unequally would also lead the steps out of that span, where only the penalty
    brings them back. A few large columns are not counted in a row.
    """
    sample = diagonal[..., :: 1 + diagonal.shape[2] // _SAMPLE_COLUMNS]
    largest_usual = np.sort(sample)[..., [int(_USUAL_QUANTILE * sample.shape[2])]]
    of_one_row = np.minimum(diagonal, largest_usual).sum(axis=2, keepdims=True) / n_rows
    return np.maximum(diagonal, _LEAST_ROWS * of_one_row)


def _class_curvatures(rows: BatchRows) -> tuple[Array, Array]:
    """Return the eigenvalues of S, (folds, classes, 1), and its eigenvectors, in float32."""
    (couplings,) = rows.add_up(lambda block: (block.class_couplings(),))
    values, vectors = np.linalg.eigh(intercept_hessians(couplings))
    values[:, 0] = values[:, 1]  # for the zero, along which no step goes
    values = np.maximum(values, _MIN_CLASS_CURVATURE * values[:, -1:])
    return values[:, :, None].astype(np.float32), vectors.astype(np.float32)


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
