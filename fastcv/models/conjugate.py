"""Conjugate gradients for a batch of folds of any penalised linear model, with no Hessian.

    F_f(β) = Σ_j c_fj · loss(x_j·β + b) + ½ Σ_k Λ_fk β_k²

The penalty is the lower bound on curvature that proves a fold close to its optimum. Arrays are
(folds, predictors, rows or coefficients). docs/methods/conjugate-gradients.md has the proof.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Sums
from fastcv.fold_stats.linear import design, whiteners
from fastcv.fold_stats.products import Products
from fastcv.kernels.thin import LANES

USUAL_STEPS = 60
"""What scaled data takes, to plan by."""
MOST_STEPS = 1500
# An attempt at the proof costs about a third of a step.
_STEPS_PER_PROOF = 3
# NumPy's work on each predictor and each coefficient in a step, in multiply-adds.
_ROW_COST = 150
_COEFFICIENT_COST = 150
# Its calls from Python for one batch, likewise.
_STEP_COST = 3e6
# The steps before which the Hessian's blocks are worked out, if each time costs at most this many
# steps and X has at most this many entries to copy.
_REFRESHES = (8, 24, 72, 216)
_BLOCK_STEPS = 40
_MOST_ENTRIES = 2**23
# A column is large where its mean square is this many times its scale. So many are bounded apart.
_LARGE = 100
_MOST_LARGE = 32
# Unless its mean is this many standard deviations, which the products would round away.
_MOST_OFFSET = 1e3
# The relative rounding error that their block of the Hessian may have.
_MOST_NOISE = 1e-3


def step_cost(products: Products, n_folds: int, n_predictors: int) -> float:
    """Multiply-adds for one step of all folds."""
    rows = products.rows
    lanes = n_folds * n_predictors
    elementwise = _ROW_COST * rows.n_rows + _COEFFICIENT_COST * rows.n_columns
    return (
        _STEP_COST
        + 2 * products.cost * (max(lanes, LANES) if lanes > 1 else LANES / 2)
        + lanes * elementwise
    )


@dataclass(frozen=True)
class Descent:
    """What all batches share."""

    products: Products
    derivatives: Callable[[FloatArray], Sums]
    """From predictors to the loss's slopes and curvatures. With several predictors the curvatures
    are probabilities p, and a row's Hessian is diag(p) − ppᵀ."""
    steepness: float
    """As in the cascade: a predictor's move by t changes its curvature by at most e^(Mt) times."""
    weight: FloatArray
    """Of each row, in a typical fold."""
    scales: FloatArray
    """(columns,): what a typical fold's Λ is a multiple of."""
    intercept: bool
    n_predictors: int = 1

    def batches(self, chosen: IntArray) -> list[IntArray]:
        rows = self.products.rows
        count = self.n_predictors
        size = batch_sizes.SHARED_CACHE_ENTRIES // (count * (rows.n_rows + rows.n_columns))
        size = min(size, -(-len(chosen) // rows.workers.n_threads))
        return split_evenly(chosen, max(size, LANES // count))

    @cached_property
    def moments(self) -> tuple[FloatArray, FloatArray]:
        """Each column's mean and variance."""
        share = self.weight / self.weight.sum()
        mean = self.products.transposed_times(share)[:-1] * self.intercept
        return mean, np.maximum(self.products.column_squares(share) - mean**2, 0.0)

    @cached_property
    def large(self) -> tuple[IntArray, FloatArray, float]:
        """The few columns that the penalty hardly holds, such as raw amounts beside a one-hot code.

        With them come their z, and the largest squared length of a scaled row of the others.
        """
        mean, variance = self.moments
        keeps_digits = mean**2 < _MOST_OFFSET**2 * variance
        chosen = np.flatnonzero((variance + mean**2 > _LARGE * self.scales) & keeps_digits)
        chosen = chosen[: 0 if self.n_predictors > 1 or len(chosen) > _MOST_LARGE else None]
        by_column = 1 / self.scales
        by_column[chosen] = 0.0
        Z = design(self.products.columns(chosen), mean[chosen], len(chosen) + self.intercept)
        return chosen, Z, float(self.products.row_squares(by_column).max())

    @cached_property
    def dense(self) -> FloatArray | None:
        """Every row's z, if a Hessian for each predictor costs only some steps."""
        rows = self.products.rows
        n = rows.n_rows
        p = rows.n_columns
        step = 2 * self.products.cost + _ROW_COST * n
        if n * p > _MOST_ENTRIES or (n + 4 * p) * p * p > _BLOCK_STEPS * step:
            return None
        return design(rows.take(slice(None)), self.moments[0], p + self.intercept)

    def solve(
        self,
        weights: FloatArray,
        penalties: FloatArray,
        start: FloatArray,
        allowed: Callable[[IntArray, FloatArray], FloatArray],
        most_steps: int,
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Coefficients, predictors, and which folds are proved.

        `weights` is (folds, rows), and `penalties` (folds, columns + 1). `allowed` gives the error
        that some of the folds' predictors may have, from those predictors.
        """
        coefs = start.copy()
        predictors = self.products.times(start)
        found = (np.zeros_like(coefs), np.zeros_like(predictors))
        proved = np.zeros(len(coefs), bool)
        active = indices(len(coefs))
        weights = weights[:, None]
        penalties = penalties[:, None]
        longest = np.sqrt(self.large[2] * (self.scales / penalties[:, 0, :-1]).max(axis=1))
        direction = np.zeros_like(coefs)
        last = np.zeros_like(coefs)
        last_size = np.ones(len(coefs))
        fresh = True
        roots = np.zeros((len(coefs), 0))
        for step in range(most_steps):
            slopes, curvatures = self.derivatives(predictors)
            slopes *= weights
            gradient = self.products.transposed_times(slopes) + penalties * coefs
            gradient[:, :, -1] *= self.intercept
            bends = weights * curvatures
            if fresh or step % _STEPS_PER_PROOF == 0:
                given = gradient, slopes, bends, curvatures, penalties, longest
                error, least = self._error(*given)
                tolerance = allowed(active, predictors)
                close = error <= tolerance
                going = least < tolerance
            if (close | ~going).all() or 2 * np.count_nonzero(close) >= LANES + len(close):
                if not fresh:  # a sum of steps has drifted, so the proof takes a product of its own
                    predictors = self.products.times(coefs)
                    fresh = True
                    continue
                found[0][active] = coefs
                found[1][active] = predictors
                proved[active] = close
                if not (going := going & ~close).any():
                    break
                own: Sums = active, coefs, predictors, weights, penalties, longest
                active, coefs, predictors, weights, penalties, longest = (v[going] for v in own)
                direction = direction[going]
                last = last[going]
                last_size = last_size[going]
                roots = roots[going]
                continue
            if step in _REFRESHES and self.dense is not None:
                roots = self._roots(self.dense, bends, curvatures, penalties)
                last_size = np.zeros_like(last_size)  # so that the directions start afresh
            steepest = self._preconditioned(gradient, bends, curvatures, penalties, roots)
            size = _inner(gradient, steepest)
            keep = np.maximum(0, (size - _inner(last, steepest)) / last_size)  # Polak and Ribière
            direction *= np.where(keep < np.inf, keep, 0.0)[:, None, None]
            direction -= steepest
            moves = self.products.times(direction)
            last = gradient
            last_size = size
            length = self._length(gradient, direction, moves, bends, curvatures, penalties)
            length = np.where(going & ~close, length, 0.0)[:, None, None]
            coefs += length * direction
            predictors += length * moves
            fresh = False
        return *found, proved

    def _roots(
        self, Z: FloatArray, bends: FloatArray, curvatures: FloatArray, penalties: FloatArray
    ) -> FloatArray:
        """For each fold and predictor, the whitener of its own block of the Hessian."""
        own = bends * (1 - curvatures) if self.n_predictors > 1 else bends
        size = Z.shape[1]
        halves = (Z * np.sqrt(line)[:, None] for line in own.reshape(-1, len(Z)))
        blocks = np.array([half.T @ half for half in halves]).reshape(*own.shape[:2], size, size)
        np.einsum("fckk->fck", blocks)[:] += penalties[..., :size]
        return whiteners(blocks.reshape(-1, size, size)).reshape(blocks.shape)

    def _preconditioned(
        self,
        gradient: FloatArray,
        bends: FloatArray,
        curvatures: FloatArray,
        penalties: FloatArray,
        roots: FloatArray,
    ) -> FloatArray:
        """By `roots`, or else by the Hessian's diagonal as if all rows had one curvature."""
        (mean, variance) = self.moments
        step = gradient.copy()
        step[..., :-1] -= gradient[..., -1:] * mean
        if roots.size:
            own = step[..., : roots.shape[-1]]
            own[:] = (roots @ (own[:, :, None] @ roots).swapaxes(2, 3))[..., 0]
        else:
            total = self._diagonal(bends, curvatures)[:, :, None]
            step[..., :-1] /= penalties[..., :-1] + total * variance
            step[..., -1:] /= total + penalties[..., -1:]
        step[..., -1] -= step[..., :-1] @ mean
        return step - step.mean(axis=1, keepdims=True) if self.n_predictors > 1 else step

    def _diagonal(self, bends: FloatArray, curvatures: FloatArray) -> FloatArray:
        """(folds, predictors): that of the intercepts' Hessian."""
        shared = np.einsum("fkj,fkj->fk", bends, curvatures) if self.n_predictors > 1 else 0.0
        return bends.sum(axis=2) - shared

    def _length(
        self,
        gradient: FloatArray,
        direction: FloatArray,
        moves: FloatArray,
        bends: FloatArray,
        curvatures: FloatArray,
        penalties: FloatArray,
    ) -> FloatArray:
        """Newton's along the direction, shortened so that the objective is sure to fall."""
        pushed = bends * moves
        bend = _inner(pushed, moves) + _inner(penalties * direction, direction)
        if self.n_predictors > 1:
            means = np.einsum("fkj,fkj->fj", curvatures, moves)
            bend -= np.einsum("fkj,fj->f", pushed, means)
        length = -_inner(gradient, direction) / bend
        farthest = np.maximum(moves.max(axis=(1, 2)), -moves.min(axis=(1, 2)))
        decay = self.steepness * min(2, self.n_predictors) * farthest * np.abs(length)
        length = np.where(decay > 0, length * np.log1p(decay) / decay, length)
        return np.where(np.isfinite(length), length, 0.0)

    def _error(
        self,
        gradient: FloatArray,
        slopes: FloatArray,
        bends: FloatArray,
        curvatures: FloatArray,
        penalties: FloatArray,
        longest: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """How far any row's predictor can be from the optimum's, and what rounding alone adds."""
        (chosen, Z, _) = self.large
        slope = gradient[..., :-1].copy()
        trace = least = self._diagonal(bends, curvatures).sum(axis=1)
        freedom = 1 + longest * np.sqrt(trace)
        free_reach = free_size = np.zeros(len(gradient))
        if len(chosen):
            block = (Z.T * bends) @ Z
            np.einsum("fkk->fk", block)[:, : len(chosen)] += penalties[:, 0, chosen]
            W = whiteners(block)
            pulled = gradient[..., [*chosen, -1]]
            pulled[..., :-1] -= pulled[..., -1:] * self.moments[0][chosen]
            sound = 8 * EPS * np.einsum("fkk,fk->f", block, row_norms(W) ** 2) < _MOST_NOISE
            freedom = np.where(sound, freedom + 1, np.inf)
            free_reach = freedom * row_norms(Z @ W).max(axis=1)
            free_size = freedom * row_norms(pulled[..., : Z.shape[1]] @ W)[:, 0]
            slope[..., chosen] = 0.0
        elif self.intercept:
            if self.n_predictors > 1:
                block = -bends @ curvatures.swapaxes(1, 2)
                np.einsum("fkk->fk", block)[:] -= block.sum(axis=2)
                least = np.linalg.eigvalsh(np.nan_to_num(block))[:, 1]
            free_reach = freedom / np.sqrt(least + penalties[:, 0, -1])
            free_size = free_reach * row_norms(gradient[..., -1])
        reach = longest + free_reach
        noise = 4 * EPS * reach * np.sqrt(_inner(slopes, slopes))
        size = np.sqrt(_inner(slope / penalties[..., :-1], slope)) + free_size + noise
        margin = 1 - self.steepness * min(2, self.n_predictors) * reach * size
        return np.where(margin > 0, reach * size / margin, np.inf), reach * noise


def _inner(a: FloatArray, b: FloatArray) -> FloatArray:
    return np.einsum("fkj,fkj->f", a, b)
