"""Provides the passes over X for any loss of a single linear predictor z·β.

z is a centred row, with a 1 for the intercept. A row's *residual* and *curvature* are its weighted
loss's first two derivatives, and `base` holds them at the fit on all rows. A *whitener* of that
fit's Hessian H is a W with WWᵀ = H⁻¹. u = zW is the whitened row, and |u| its *norm*.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.blocks.rows import Sums, cut
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.problem import LOADING_WORK, GlmProblem, RowTerms

# Skipping zeros needs this many folds in a batch, and this many entries to be worth compiling.
_MIN_FOLDS_TO_SKIP = 16
_MIN_ENTRIES_TO_SKIP = 2**15
# An entry then costs as much as this many of a dense tile.
_SPARSE_ENTRY_COST = 3
# The intercept and the padding add about this many entries to a row.
_EXTRA_ENTRIES = 3
# The share of zeros is judged from about this many rows.
_SAMPLE_ROWS = 50


class ScalarProblem(GlmProblem):
    """A loss of one linear predictor.

    A subclass gives `third_derivatives`, `steepness` (a bound on their ratio to the curvature), and
    as `kernels` a module that specialises those of kernels/scalar.py.
    """

    @abstractmethod
    def third_derivatives(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        """Return the loss's third derivative for each row, weighted as the `curvatures` are."""

    @property
    def extra_kernel_arguments(self) -> tuple[float, ...]:
        return (self.loss_parameter,)

    @cached_property
    def _product_cost_without_zeros(self) -> float:
        """The multiply-adds of a row's two products, if the zeros of z are skipped.

        Once it is centred on its median, a one-hot column is mostly zero. The products are for the
        predictor and the gradient. The cost is infinite, which rules skipping out, for small or
        Dask data.
        """
        rows = self.rows
        if rows.is_remote or rows.n_rows * self.width < _MIN_ENTRIES_TO_SKIP:
            return np.inf
        sample = rows.take(slice(None, None, 1 + rows.n_rows // _SAMPLE_ROWS))
        n_nonzero = (sample != self.centre).sum(axis=1).mean()
        return 2 * _SPARSE_ENTRY_COST * (n_nonzero + _EXTRA_ENTRIES)

    @property
    def gradient_cost(self) -> float:
        saved_by_skipping = max(0, 2 * self.width - self._product_cost_without_zeros)
        return super().gradient_cost - saved_by_skipping

    @property
    def skips_zeros(self) -> bool:
        """Whether so much of z is zero that a pass for many folds should skip it."""
        return self._product_cost_without_zeros < 2 * self.width

    def gradient_kernel(self, n_folds: int) -> Callable[..., Sums]:
        """Return the kernel that skips the zeros of z where that pays, or else the dense one."""
        if n_folds >= _MIN_FOLDS_TO_SKIP and self.skips_zeros:
            return self.kernels.sparse_fold_gradients
        return self.kernels.fold_gradients

    def derivatives(self, predictors: FloatArray) -> Sums:
        """Return the unweighted slopes and curvatures at (folds, 1, rows) of predictors."""
        slopes, curvatures = self.kernels.slopes(predictors[:, 0], self.target, self.loss_parameter)
        return slopes[:, None], curvatures[:, None]

    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms:
        """Return every row's terms at this β, with its norm under this whitener, in one pass."""
        predictors, residuals, curvatures, norms = self.rows.each_row(
            self.kernels.row_terms,
            [self.target, self.weight],
            self.centre,
            coef,
            whitener,
            self.loss_parameter,
            cost=self.n_coefs**2 + LOADING_WORK * self.n_coefs,
        )
        return RowTerms(predictors, residuals, curvatures, norms)

    def low_rank_terms(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each row's gradient, residual × z, and its Hessian's root, √curvature × zW.

        They are (rows, coefficients) and (rows, 1, coefficients). A small fold subtracts them from
        the terms of all rows.
        """
        Z = self.zero_weightless(rows, Z)
        roots = (Z @ whitener) * np.sqrt(base.curvatures[rows, None])
        return Z * base.residuals[rows, None], roots[:, None]

    def third_derivative_sums(
        self, base: RowTerms, whitener: FloatArray, max_norm: float
    ) -> FloatArray:
        """Return T = Σ third derivative × u⊗u⊗u at `base`, over the rows with |u| ≤ `max_norm`.

        T gives a Taylor series of the gradient, so that small folds need no pass of their own. Rows
        of larger norm are evaluated exactly instead, and those of no curvature add nothing. T is
        packed: T_abc is in the line of the pair b ≤ c and in column a, and is filled in only for a
        ≤ b.
        """
        third = self.third_derivatives(base.predictors, self.target, base.curvatures)
        is_included = (base.norms <= max_norm) & (base.curvatures > 0)
        third = np.where(is_included, third, 0.0)
        (sums,) = self.rows.sum(
            tensor.accumulate, [third], self.centre, whitener, cost=self.tensor_cost
        )
        return sums

    def row_gradients(self, rows: IntArray, predictors: FloatArray, Z: FloatArray) -> FloatArray:
        """Return residual × z for each of these rows, where it has this predictor."""
        target, weight = cut([self.target, self.weight], rows)
        # The kernel gets the predictors as the one column of a model whose coefficient is 1.
        centre = np.zeros(1)
        coef = np.ones(1)
        whitener = np.eye(1)
        _, residuals, _, _ = self.kernels.row_terms(
            predictors[:, None], target, weight, centre, coef, whitener, self.loss_parameter
        )
        return Z * residuals[:, None]

    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        """Return the signed, whitened length of the Newton step that leaves out each row.

        It guides the choice of method, and enters no proof.
        """
        norms = base.norms[rows]
        leverage = base.curvatures[rows] * norms**2
        return base.residuals[rows] * norms / (1 - leverage)
