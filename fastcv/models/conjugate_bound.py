"""Bounds how far a fold's predictors are from those of its optimum, with no Hessian.

The penalty Λ is the lower bound on curvature. With r a bound on how far a step of unit length in
the Hessian's norm can move a predictor, g a bound on the gradient's length in the inverse norm,
and M the loss's steepness, no predictor is wrong by more than

    r g / (1 − M r g)

docs/methods/conjugate-gradients.md has the proof. It calls the longest row's norm in Λ⁻¹ ρ.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcv.arrays import EPS, Array, FloatArray, row_norms
from fastcv.blocks.rows import Sums
from fastcv.fold_stats.linear import design, whiteners
from fastcv.fold_stats.products import Products
from fastcv.models.conjugate_rows import BatchRows, RowBlock, intercept_hessians

# A column is large where its mean square is this many times its penalty.
_LARGE_MEAN_SQUARE = 100
# Up to this many large columns are bounded by the data, and not by the penalty.
_MAX_LARGE_COLUMNS = 32
# The products round away a column whose mean is this many standard deviations.
_MAX_OFFSET = 1e3
# The relative rounding error that the large columns' block of the Hessian may have.
_MAX_NOISE = 1e-3


class Bound(NamedTuple):
    """How far any predictor can be from the optimum's. Each field is (folds,)."""

    error: FloatArray
    """Infinite where the fold is too far from its optimum for the proof to hold."""
    first_order: FloatArray
    """r g, which the error tends to near the optimum."""
    rounding: FloatArray
    """The part of that which rounding adds."""


class PredictorBound:
    """The parts of the bound that all folds of one matrix share.

    The penalty says nothing of the intercept, and little of a few *large* columns, such as raw
    amounts beside a one-hot code. Those coefficients are bounded by the data's curvature instead.
    Gradients and penalties are those on the design of `Products`.
    """

    def __init__(
        self, products: Products, *, strength: float, n_predictors: int, steepness: float
    ) -> None:
        """Find the large columns, under a typical penalty of this `strength` on each."""
        self._has_intercept = products.has_intercept
        self._n_predictors = n_predictors
        self._steepness = steepness

        mean = products.mean
        keeps_digits = mean**2 < _MAX_OFFSET**2 * products.variance
        is_large = keeps_digits & (products.variance + mean**2 > _LARGE_MEAN_SQUARE * strength)
        if n_predictors > 1 or np.count_nonzero(is_large) > _MAX_LARGE_COLUMNS:
            is_large[:] = False
        large = np.flatnonzero(is_large)
        self._large_columns = large
        self._large_means = mean[large]
        if len(large):
            width = len(large) + int(products.has_intercept)
            self._large_design = design(products.columns(large), mean[large], width)
        self._squared_lengths = products.squared_row_lengths(~is_large)
        self._longest_squared_row = self._squared_lengths.max()

    def at(self, rows: BatchRows, gradient: FloatArray, penalties: FloatArray) -> Bound:
        """Return the bound where the rows now are. `penalties` is (folds, 1, columns + 1)."""
        squared_slopes, squared_terms, trace, free_hessian = rows.add_up(self._sums)
        least_penalty = penalties[:, 0, :-1].min(axis=1)
        longest_rows = np.sqrt(self._longest_squared_row / least_penalty)
        if self._n_predictors > 1:
            min_curvature, max_curvature = _curvatures_of_contrasts(free_hessian)
            trace = max_curvature * self._longest_squared_row
        else:
            min_curvature = free_hessian[:, -1, -1]
        # The penalised coefficients can cancel part of a move of the others, by up to this factor.
        slack = 1 + np.sqrt(trace / least_penalty)
        scaled_gradient = gradient[..., :-1] / penalties[..., :-1]
        if len(self._large_columns):
            free_move, free_gradient = self._large_column_terms(
                free_hessian, gradient, penalties, slack
            )
            scaled_gradient[..., self._large_columns] = 0.0
        elif self._has_intercept:
            free_move = slack / np.sqrt(min_curvature + penalties[:, 0, -1])
            free_gradient = free_move * row_norms(gradient[..., -1])
        else:
            free_move = np.zeros(len(longest_rows))
            free_gradient = np.zeros(len(longest_rows))

        max_move = longest_rows + free_move
        size_of_terms = np.sqrt(squared_terms / least_penalty) + free_move * np.sqrt(squared_slopes)
        rounding = 4 * EPS * max_move * size_of_terms
        penalised_norm = np.sqrt(fold_dot(scaled_gradient, gradient[..., :-1]))
        first_order = max_move * (penalised_norm + free_gradient) + rounding
        margin = 1 - self._steepness * first_order
        return Bound(np.where(margin > 0, first_order / margin, np.inf), first_order, rounding)

    def _sums(self, block: RowBlock) -> Sums:
        """Return four sums over a block's rows, each with the folds on its first axis.

        They are the squared weighted slopes, the same times the rows' squared lengths, the trace of
        the Hessian in the penalised columns, and the Hessian in the free ones. With one predictor
        those are the large columns and then a column of ones. With several they are the intercepts,
        whose couplings stand for their Hessian, and the trace is left at 0.
        """
        lengths = self._squared_lengths[block.design.rows]
        squares = (block.slopes * block.slopes).sum(axis=1) * block.weights**2
        of_slopes = squares.sum(axis=1), squares @ lengths
        if self._n_predictors > 1:
            return *of_slopes, np.zeros(len(squares)), block.class_couplings()
        weighted = block.curvatures * block.weights[:, None]
        trace = weighted[:, 0] @ lengths
        if not len(self._large_columns):
            return *of_slopes, trace, weighted.sum(axis=2, keepdims=True)
        Z = np.ones((len(block.design.rows), len(self._large_columns) + 1))
        Z[:, : self._large_design.shape[1]] = self._large_design[block.design.rows]
        return *of_slopes, trace, (Z.T * weighted) @ Z

    def _large_column_terms(
        self, hessian: FloatArray, gradient: FloatArray, penalties: FloatArray, slack: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the parts of r and of g that the large columns and the intercept make, (folds,).

        Both come from those columns' own block of the Hessian, and are infinite where rounding
        spoils that block.
        """
        large = self._large_columns
        Z = self._large_design
        width = Z.shape[1]
        block = hessian[:, :width, :width].copy()
        np.einsum("fkk->fk", block)[:, : len(large)] += penalties[:, 0, large]
        whitener = whiteners(block)
        noise = 8 * EPS * np.einsum("fkk,fk->f", block, row_norms(whitener) ** 2)
        slack = np.where(noise < _MAX_NOISE, slack + 1, np.inf)

        centred_gradient = gradient[..., [*large, -1]]
        centred_gradient[..., :-1] -= centred_gradient[..., -1:] * self._large_means
        whitened_gradient = centred_gradient[..., :width] @ whitener
        longest_row = row_norms(Z @ whitener).max(axis=1)
        return slack * longest_row, slack * row_norms(whitened_gradient)[:, 0]


def _curvatures_of_contrasts(couplings: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the least curvature in the intercepts of several classes, and W, both (folds,).

    The first is their Hessian's second smallest eigenvalue, as the smallest is always zero.
    """
    hessians = intercept_hessians(couplings)
    max_curvature = 2 * np.einsum("fkk->fk", hessians).max(axis=1)
    rounding = hessians.shape[1] * EPS * max_curvature
    return np.linalg.eigvalsh(hessians)[:, 1] - rounding, max_curvature


def fold_dot(a: Array, b: Array) -> Array:
    """Return each fold's inner product of two arrays of (folds, predictors, anything)."""
    return (a.reshape(len(a), 1, -1) @ b.reshape(len(b), -1, 1))[:, 0, 0]
