"""Conjugate gradients for a batch of folds of any penalised linear model, with no Hessian.

Fold f minimises

    F_f(β, b) = Σ_j c_fj · loss(x_j·β + b) + ½ Σ_k Λ_fk β_k²

where c_fj is row j's weight in the fold, and x_j·β + b is the row's linear *predictor*. Λ_f is the
diagonal penalty, and a row's *slope* and *curvature* are its loss's first two derivatives.
Coefficients are (folds, predictors, columns + 1), with the intercept last, and predictors (folds,
predictors, rows). `conjugate_bound.py` proves a fold close to its optimum.
docs/methods/conjugate-gradients.md describes both.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Sums
from fastcv.fold_stats.linear import design, whiteners
from fastcv.fold_stats.products import Products
from fastcv.kernels.thin import LANES
from fastcv.models.conjugate_bound import BatchDerivatives, PredictorBound, fold_dot
from fastcv.models.conjugate_cost import WORK_PER_ENTRY, StepAllowance

# An attempt at the proof costs about a third of a step.
_STEPS_PER_PROOF = 3
# The Hessian's blocks are worked out before these steps, to precondition by.
_REFRESH_STEPS = (8, 24, 72, 216)
# That is done only if it costs at most this many steps each time,
_BLOCK_STEPS = 40
# and X has at most this many entries to copy.
_MAX_COPIED_ENTRIES = 2**23

Tolerances = Callable[[IntArray, FloatArray], FloatArray]
"""From some folds' positions in their batch, and their predictors, to the error each may have."""


class ConjugateFit(NamedTuple):
    """Where a batch of folds stopped. A fold that ran out of steps has zeros, and is not proved."""

    coefs: FloatArray
    predictors: FloatArray
    proved: BoolArray
    """(folds,): whether every row's predictor is within the tolerance."""


@dataclass
class _ActiveFolds:
    """The state of the folds that are still iterating. Every array has them on its first axis."""

    positions: IntArray
    """In the batch."""
    weights: FloatArray
    """(folds, 1, rows)."""
    penalties: FloatArray
    """(folds, 1, columns + 1)."""
    longest_rows: FloatArray
    """From `PredictorBound.longest_rows`, for the proof."""
    coefs: FloatArray
    predictors: FloatArray
    direction: FloatArray
    last_gradient: FloatArray
    last_squared_norm: FloatArray
    """Of the last gradient, in the preconditioner's metric."""
    block_whiteners: FloatArray
    """(folds, predictors, width, width): W with WWᵀ = H⁻¹ for each predictor's block H of the
    Hessian. It is empty until the blocks are first worked out."""

    def select(self, chosen: BoolArray) -> _ActiveFolds:
        """Return the state of the chosen folds."""
        return _ActiveFolds(**{name: values[chosen] for name, values in vars(self).items()})


class ConjugateGradients:
    """Solves any batch of folds of one matrix and one loss, on any thread."""

    def __init__(
        self,
        products: Products,
        derivatives: Callable[[FloatArray], Sums],
        *,
        steepness: float,
        weight: FloatArray,
        squared_scales: FloatArray,
        has_intercept: bool,
        n_predictors: int = 1,
    ) -> None:
        """Work out the column statistics that all batches share.

        Parameters
        ----------
        derivatives
            From predictors to the loss's unweighted slopes and curvatures: see `BatchDerivatives`.
        steepness
            M, such that moving a predictor by t changes its curvature by at most e^(M|t|) times.
        weight
            (rows,): the weights of a typical fold.
        squared_scales
            (columns,): what a typical fold's Λ is a multiple of.
        """
        self._products = products
        self._loss_derivatives = derivatives
        self._has_intercept = has_intercept
        self._n_predictors = n_predictors
        # With several predictors, two can move apart by twice the largest move.
        self._steepness = steepness * min(2, n_predictors)

        shares = weight / weight.sum()
        self._mean = np.zeros(products.rows.n_columns)
        if has_intercept:
            self._mean = products.transposed_times(shares)[:-1]
        self._variance = np.maximum(products.column_squares(shares) - self._mean**2, 0.0)
        self._bound = PredictorBound(
            products,
            mean=self._mean,
            variance=self._variance,
            squared_scales=squared_scales,
            has_intercept=has_intercept,
            n_predictors=n_predictors,
            steepness=self._steepness,
        )

    def batches(self, chosen: IntArray) -> list[IntArray]:
        """Cut the chosen folds into batches whose predictors and coefficients stay in cache."""
        rows = self._products.rows
        entries_per_fold = self._n_predictors * (rows.n_rows + rows.n_columns)
        in_cache = batch_sizes.SHARED_CACHE_ENTRIES // entries_per_fold
        per_thread = math.ceil(len(chosen) / rows.workers.n_threads)
        filling_a_product = LANES // self._n_predictors
        return split_evenly(chosen, max(min(in_cache, per_thread), filling_a_product))

    def solve(
        self,
        weights: FloatArray,
        penalties: FloatArray,
        start: FloatArray,
        tolerances: Tolerances,
        allowance: StepAllowance,
    ) -> ConjugateFit:
        """Iterate from the coefficients `start` until each fold is proved, or can't be.

        `weights` is (folds, rows), and `penalties` (folds, columns + 1). A fold is proved once a
        bound on its predictors' error is within `tolerances`. It is given up if rounding alone
        exceeds that, or at the allowance's last step. Raises `OverBudget` if the allowance's budget
        is spent.
        """
        active = self._initial_state(weights, penalties, start)
        fit = ConjugateFit(
            coefs=np.zeros_like(active.coefs),
            predictors=np.zeros_like(active.predictors),
            proved=np.zeros(len(start), dtype=bool),
        )
        # Whether the predictors are a sum of steps, with its rounding, and not X times the coefs.
        is_accumulated = False
        for step in range(allowance.max_steps):
            allowance.spend(len(active.positions))
            derivatives = self._derivatives(active)
            if not is_accumulated or step % _STEPS_PER_PROOF == 0:
                error, rounding = self._bound.errors(derivatives, active.longest_rows)
                tolerance = tolerances(active.positions, active.predictors)
                is_close = error <= tolerance
                goes_on = ~is_close & (rounding < tolerance)
            is_worth_shrinking = 2 * np.count_nonzero(is_close) >= LANES + len(is_close)
            if goes_on.any() and not is_worth_shrinking:
                if step in _REFRESH_STEPS:
                    self._refresh_preconditioner(active, derivatives)
                self._take_step(active, derivatives, goes_on)
                is_accumulated = True
            elif is_accumulated:  # so the proof is repeated on a product of its own
                active.predictors = self._products.times(active.coefs)
                is_accumulated = False
            else:
                fit.coefs[active.positions] = active.coefs
                fit.predictors[active.positions] = active.predictors
                fit.proved[active.positions] = is_close
                if not goes_on.any():
                    break
                active = active.select(goes_on)
        return fit

    def _initial_state(
        self, weights: FloatArray, penalties: FloatArray, start: FloatArray
    ) -> _ActiveFolds:
        n_folds = len(start)
        return _ActiveFolds(
            positions=indices(n_folds),
            weights=weights[:, None],
            penalties=penalties[:, None],
            longest_rows=self._bound.longest_rows(penalties),
            coefs=start.copy(),
            predictors=self._products.times(start),
            direction=np.zeros_like(start),
            last_gradient=np.zeros_like(start),
            last_squared_norm=np.ones(n_folds),
            block_whiteners=np.zeros((n_folds, 0)),
        )

    def _derivatives(self, active: _ActiveFolds) -> BatchDerivatives:
        """Return the gradient and the rows' derivatives, which takes one product with Xᵀ."""
        slopes, curvatures = self._loss_derivatives(active.predictors)
        slopes *= active.weights
        gradient = self._products.transposed_times(slopes) + active.penalties * active.coefs
        if not self._has_intercept:
            gradient[:, :, -1] = 0.0
        return BatchDerivatives(
            gradient=gradient,
            weighted_slopes=slopes,
            curvatures=curvatures,
            weighted_curvatures=active.weights * curvatures,
            penalties=active.penalties,
        )

    def _take_step(
        self, active: _ActiveFolds, derivatives: BatchDerivatives, moving: BoolArray
    ) -> None:
        """Move the `moving` folds along their next conjugate direction, in place."""
        preconditioned = self._preconditioned(derivatives, active.block_whiteners)
        squared_norm = fold_dot(derivatives.gradient, preconditioned)
        # Polak and Ribière's share of the last direction. It is 0 where the last norm is.
        overlap = fold_dot(active.last_gradient, preconditioned)
        momentum = np.maximum(0, (squared_norm - overlap) / active.last_squared_norm)
        active.direction *= np.where(momentum < np.inf, momentum, 0.0)[:, None, None]
        active.direction -= preconditioned
        active.last_gradient = derivatives.gradient
        active.last_squared_norm = squared_norm

        moves = self._products.times(active.direction)
        length = self._step_length(derivatives, active.direction, moves)
        length = np.where(moving, length, 0.0)[:, None, None]
        active.coefs += length * active.direction
        active.predictors += length * moves

    def _step_length(
        self, derivatives: BatchDerivatives, direction: FloatArray, moves: FloatArray
    ) -> FloatArray:
        """Return Newton's length along `direction`, shortened so that the objective must fall.

        The curvature can grow along the step, by at most e^(`steepness` × a predictor's move)
        times. `moves` is the change in the predictors for a length of 1. The result is (folds,).
        """
        weighted_moves = derivatives.weighted_curvatures * moves
        curvature = fold_dot(weighted_moves, moves)
        curvature += fold_dot(derivatives.penalties * direction, direction)
        if self._n_predictors > 1:
            mean_moves = np.einsum("fkj,fkj->fj", derivatives.curvatures, moves)
            curvature -= np.einsum("fkj,fj->f", weighted_moves, mean_moves)
        length = -fold_dot(derivatives.gradient, direction) / curvature

        # On the way, the curvature grows by at most a factor of e to this power.
        largest_move = np.maximum(moves.max(axis=(1, 2)), -moves.min(axis=(1, 2)))
        growth = self._steepness * largest_move * np.abs(length)
        length = np.where(growth > 0, length * np.log1p(growth) / growth, length)
        return np.where(np.isfinite(length), length, 0.0)

    def _preconditioned(
        self, derivatives: BatchDerivatives, block_whiteners: FloatArray
    ) -> FloatArray:
        """Return the gradient times an approximate inverse of the Hessian on centred columns.

        That is each predictor's own block, once it has been worked out. Until then it is the
        diagonal that the Hessian would have if all rows had the same curvature.
        """
        gradient = derivatives.gradient
        penalties = derivatives.penalties
        step = gradient.copy()
        step[..., :-1] -= gradient[..., -1:] * self._mean
        if block_whiteners.size:
            in_block = step[..., : block_whiteners.shape[-1]]
            whitened = in_block[:, :, None] @ block_whiteners
            in_block[:] = (block_whiteners @ whitened.swapaxes(2, 3))[..., 0]
        else:
            total_curvature = derivatives.intercept_curvatures()[:, :, None]
            step[..., :-1] /= penalties[..., :-1] + total_curvature * self._variance
            step[..., -1:] /= total_curvature + penalties[..., -1:]
        step[..., -1] -= step[..., :-1] @ self._mean
        if self._n_predictors > 1:  # the classes' coefficients sum to zero
            return step - step.mean(axis=1, keepdims=True)
        return step

    @cached_property
    def _design_if_affordable(self) -> FloatArray | None:
        """All rows, or None if their Hessian costs too much. An intercept centres them and adds 1.

        A step is two products with X. A Hessian costs n·p² to form, and about 4p³ to factor.
        """
        rows = self._products.rows
        step_work = 2 * self._products.work + WORK_PER_ENTRY * rows.n_rows
        block_work = (rows.n_rows + 4 * rows.n_columns) * rows.n_columns**2
        is_too_large = rows.n_rows * rows.n_columns > _MAX_COPIED_ENTRIES
        if is_too_large or block_work > _BLOCK_STEPS * step_work:
            return None
        width = rows.n_columns + int(self._has_intercept)
        return design(rows.take(slice(None)), self._mean, width)

    def _refresh_preconditioner(self, active: _ActiveFolds, derivatives: BatchDerivatives) -> None:
        """Factor each fold's and predictor's own block of the Hessian, if that is affordable.

        It runs before a few set steps, so only folds that converge slowly pay for it. The factors
        go into `active`, and precondition the later steps.
        """
        Z = self._design_if_affordable
        if Z is None:
            return
        curvatures = derivatives.weighted_curvatures
        if self._n_predictors > 1:
            curvatures = curvatures * (1 - derivatives.curvatures)
        n_rows, width = Z.shape
        weighted_designs = (Z * np.sqrt(line)[:, None] for line in curvatures.reshape(-1, n_rows))
        blocks = np.array([weighted.T @ weighted for weighted in weighted_designs])
        blocks = blocks.reshape(*curvatures.shape[:2], width, width)
        np.einsum("fckk->fck", blocks)[:] += derivatives.penalties[..., :width]
        active.block_whiteners = whiteners(blocks.reshape(-1, width, width)).reshape(blocks.shape)
        # The directions start afresh, as they were conjugate under another preconditioner.
        active.last_squared_norm = np.zeros_like(active.last_squared_norm)
