"""Bounds how far a fold's predictors are from those of its optimum, with no Hessian.

The penalty Λ is the lower bound on curvature. With r a bound on how far a step of unit length in
the Hessian's norm can move a predictor, g a bound on the gradient's length in the inverse norm,
and M the loss's steepness, no predictor is wrong by more than

    r g / (1 − M r g)

docs/methods/conjugate-gradients.md has the proof. It calls the longest row's norm in Λ⁻¹ ρ.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, FloatArray, row_norms
from fastcv.fold_stats.linear import design, whiteners
from fastcv.fold_stats.products import Products

# A column is large where its mean square is this many times its squared scale.
_LARGE_MEAN_SQUARE = 100
# Up to this many large columns are bounded by the data, and not by the penalty.
_MAX_LARGE_COLUMNS = 32
# The products round away a column whose mean is this many standard deviations.
_MAX_OFFSET = 1e3
# The relative rounding error that the large columns' block of the Hessian may have.
_MAX_NOISE = 1e-3


@dataclass(frozen=True)
class BatchDerivatives:
    """The derivatives of a batch of folds' objectives, at their current coefficients."""

    gradient: FloatArray
    """(folds, predictors, columns + 1), with the penalty's part."""
    weighted_slopes: FloatArray
    """(folds, predictors, rows): the loss's first derivative, times the row's weight."""
    curvatures: FloatArray
    """(folds, predictors, rows): its second derivative or, with several predictors, the
    probabilities p, where a row's Hessian is diag(p) − ppᵀ."""
    weighted_curvatures: FloatArray
    penalties: FloatArray
    """(folds, 1, columns + 1): the diagonal of Λ."""

    def intercept_curvatures(self) -> FloatArray:
        """Return the loss's second derivative in each intercept, (folds, predictors)."""
        totals = self.weighted_curvatures.sum(axis=2)
        if self.curvatures.shape[1] == 1:
            return totals
        return totals - np.einsum("fkj,fkj->fk", self.weighted_curvatures, self.curvatures)


class PredictorBound:
    """The parts of the bound that all folds of one matrix share.

    The penalty says nothing of the intercept, and little of a few *large* columns, such as raw
    amounts beside a one-hot code. Those coefficients are bounded by the data's curvature instead.
    """

    def __init__(
        self,
        products: Products,
        *,
        mean: FloatArray,
        variance: FloatArray,
        squared_scales: FloatArray,
        has_intercept: bool,
        n_predictors: int,
        steepness: float,
    ) -> None:
        """Find the large columns, from each column's `mean`, `variance` and `squared_scales`."""
        self._squared_scales = squared_scales
        self._has_intercept = has_intercept
        self._n_predictors = n_predictors
        self._steepness = steepness

        keeps_digits = mean**2 < _MAX_OFFSET**2 * variance
        is_large = variance + mean**2 > _LARGE_MEAN_SQUARE * squared_scales
        large = np.flatnonzero(is_large & keeps_digits)
        if n_predictors > 1 or len(large) > _MAX_LARGE_COLUMNS:
            large = large[:0]
        self._large_columns = large
        self._large_means = mean[large]
        width = len(large) + int(has_intercept)
        self._large_design = design(products.columns(large), mean[large], width)

        column_weights = 1 / squared_scales
        column_weights[large] = 0.0
        self._longest_squared_row = float(products.row_squares(column_weights).max())

    def longest_rows(self, penalties: FloatArray) -> FloatArray:
        """Return ρ for each fold, without the large columns, from Λ as (folds, columns + 1)."""
        weakest = (self._squared_scales / penalties[:, :-1]).max(axis=1)
        return np.sqrt(self._longest_squared_row * weakest)

    def errors(
        self, derivatives: BatchDerivatives, longest_rows: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return a bound on any predictor's error, and the part that rounding adds, both (folds,).

        The bound is infinite where the fold is too far from its optimum for the proof to hold.
        """
        total_curvature = derivatives.intercept_curvatures().sum(axis=1)
        # The penalised coefficients can cancel part of a move of the others, by up to this factor.
        slack = 1 + longest_rows * np.sqrt(total_curvature)
        penalised_gradient = derivatives.gradient[..., :-1].copy()
        if len(self._large_columns):
            free_move, free_gradient = self._large_column_terms(derivatives, slack)
            penalised_gradient[..., self._large_columns] = 0.0
        elif self._has_intercept:
            min_curvature = total_curvature
            if self._n_predictors > 1:
                min_curvature = _min_curvature_of_contrasts(derivatives)
            free_move = slack / np.sqrt(min_curvature + derivatives.penalties[:, 0, -1])
            free_gradient = free_move * row_norms(derivatives.gradient[..., -1])
        else:
            free_move = np.zeros(len(longest_rows))
            free_gradient = np.zeros(len(longest_rows))

        max_move = longest_rows + free_move
        slopes = derivatives.weighted_slopes
        rounding = 4 * EPS * max_move * np.sqrt(fold_dot(slopes, slopes))
        scaled_gradient = penalised_gradient / derivatives.penalties[..., :-1]
        penalised_norm = np.sqrt(fold_dot(scaled_gradient, penalised_gradient))
        gradient_norm = penalised_norm + free_gradient + rounding
        margin = 1 - self._steepness * max_move * gradient_norm
        error = np.where(margin > 0, max_move * gradient_norm / margin, np.inf)
        return error, max_move * rounding

    def _large_column_terms(
        self, derivatives: BatchDerivatives, slack: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the parts of r and of g that the large columns and the intercept make, (folds,).

        Both come from those columns' own block of the Hessian, and are infinite where rounding
        spoils that block.
        """
        large = self._large_columns
        Z = self._large_design
        block = (Z.T * derivatives.weighted_curvatures) @ Z
        np.einsum("fkk->fk", block)[:, : len(large)] += derivatives.penalties[:, 0, large]
        whitener = whiteners(block)
        noise = 8 * EPS * np.einsum("fkk,fk->f", block, row_norms(whitener) ** 2)
        slack = np.where(noise < _MAX_NOISE, slack + 1, np.inf)

        centred_gradient = derivatives.gradient[..., [*large, -1]]
        centred_gradient[..., :-1] -= centred_gradient[..., -1:] * self._large_means
        whitened_gradient = centred_gradient[..., : Z.shape[1]] @ whitener
        longest_row = row_norms(Z @ whitener).max(axis=1)
        return slack * longest_row, slack * row_norms(whitened_gradient)[:, 0]


def _min_curvature_of_contrasts(derivatives: BatchDerivatives) -> FloatArray:
    """Return the second smallest eigenvalue of the intercepts' Hessian, (folds,).

    The smallest is zero, because adding one number to every class's logit changes nothing.
    """
    hessian = -derivatives.weighted_curvatures @ derivatives.curvatures.swapaxes(1, 2)
    np.einsum("fkk->fk", hessian)[:] -= hessian.sum(axis=2)
    return np.linalg.eigvalsh(np.nan_to_num(hessian))[:, 1]


def fold_dot(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return each fold's inner product of two arrays of (folds, predictors, anything)."""
    return np.einsum("fkj,fkj->f", a, b)
