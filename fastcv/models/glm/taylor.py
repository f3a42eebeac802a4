"""Models the gradient of the loss over all rows to third order, for folds of a few rows.

The *base* is the fit on all rows. A row is *whitened* as u = zW, and a step δ likewise, where WWᵀ
is the inverse of the base's Hessian. *Light* rows, whose norm |u| is small, enter through their
Taylor series at the base. Its third-order term is one shared tensor T. The few *heavy* rows, of
large norm, for which that series is poor, are evaluated exactly. The model holds no other rows, so
a pass can carry it to wherever the rows of X are. `model_steps.py` takes the steps on it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import serial_workers
from fastcv.models.glm.base import BaseFit
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.problem import GlmProblem

# The band of curvatures outside which a heavy row counts as having drifted: any change does.
_ANY_CHANGE = (1.0, 1.0)


class TaylorModel:
    """The loss gradient over all rows: exact for the heavy ones, a Taylor series for the rest."""

    def __init__(self, base: BaseFit, n_heavy: int) -> None:
        """Build the model with at most `n_heavy` heavy rows, which takes a pass over X."""
        problem = base.problem
        whitener = base.whitener
        self.point = base.without_rows()
        self.decay_rate = base.decay_rate
        self._new_problem = partial(
            type(problem),
            centre=problem.centre,
            penalty=problem.penalty.without_folds(),
            loss_parameter=problem.loss_parameter,
        )
        norms = base.training_norms
        self.max_light_norm = float(np.partition(norms, -1 - n_heavy)[-1 - n_heavy])
        self.light_decay_rate = problem.steepness * self.max_light_norm
        self.heavy_rows = np.flatnonzero(norms > self.max_light_norm)
        sums = problem.third_derivative_sums(base, whitener, self.max_light_norm)
        self._light_table = _contraction_table(sums, problem.n_coefs)

        # The light rows' gradient and Hessian are the base's, less the penalty and heavy rows.
        gradient = base.gradient - base.penalty * base.coef
        hessian = base.hessian - np.diag(base.penalty)
        if len(self.heavy_rows):
            self._heavy_X = problem.rows.take(self.heavy_rows)
            self._heavy_target = problem.target[self.heavy_rows]
            self._heavy_weight = problem.weight[self.heavy_rows]
            heavy = self._heavy_problem()
            self._heavy_terms = heavy.row_terms(base.coef, whitener)
            heavy_sums = heavy.newton_terms_at(None, base.coef)
            gradient = gradient - heavy_sums.gradient[0]
            hessian = hessian - heavy_sums.hessian[0]
        self._light_gradient = gradient
        self._light_hessian = whitener.T @ hessian  # from a whitened step to a gradient in β

        self.has_factors = problem.factors is not None
        """Whether each fold has its own factors on the weights of the strata."""
        if problem.factors is not None:
            is_light = norms <= self.max_light_norm
            strata = range(problem.factors.shape[1])
            lists = [np.flatnonzero(is_light & (problem.target == stratum)) for stratum in strata]
            by_stratum = problem.newton_terms_at(Segments.of(lists), base.coef)
            self.stratum_gradients = by_stratum.gradient
            self._stratum_hessians = whitener.T @ by_stratum.hessian

    def problem_on(self, X: FloatArray, target: Array, weight: FloatArray) -> GlmProblem:
        """Return the model's loss on a few rows, whose passes run on the caller's thread."""
        return self._new_problem(rows=Rows(X, serial_workers()), target=target, weight=weight)

    def heavy_positions(self, n_rows: int) -> Array:
        """Return each row's position among the heavy ones, or −1 for a light row, (rows,)."""
        positions = np.full(n_rows, -1, dtype=np.int32)
        positions[self.heavy_rows] = indices(len(self.heavy_rows))
        return positions

    def contraction_table(self) -> Array:
        """Return the table with which `tensor.contract` gives ½ T(u, u), heavy rows included.

        It is (pairs b ≤ c, a), in single precision, for the closed form of leave-one-out.
        """
        if len(self.heavy_rows) == 0:
            return self._light_table
        whitener = self.point.whitener
        sums = self._heavy_problem().third_derivative_sums(self._heavy_terms, whitener, np.inf)
        return self._light_table + _contraction_table(sums, len(whitener))

    def cubic_table(self) -> Array:
        """Return the table with which `tensor.cubes` gives T(u, u, u), heavy rows included.

        Entry ((b, c), a) is T_abc times the number of orders of a, b and c, or 0 where a > b.
        """
        a, b, c = _table_indices(len(self.point.whitener))
        n_orders = np.where(a == c, 1, np.where((a == b) | (b == c), 3, 6))
        entries = self.contraction_table() * np.where(b == c, 2.0, 1.0)
        return np.where(a <= b, n_orders * entries, 0.0).astype(np.float32)

    def light_linear_gradients(self, whitened_steps: FloatArray, factors: FloatArray) -> FloatArray:
        """Return the light rows' gradient in β to first order in each step, (folds, coefficients).

        `factors` is (folds, classes): each fold's own multipliers on the weights of each class.
        """
        gradients = self._light_gradient + whitened_steps @ self._light_hessian
        if self.has_factors:
            for stratum, hessian in enumerate(self._stratum_hessians):
                of_stratum = self.stratum_gradients[stratum] + whitened_steps @ hessian
                gradients += (factors[:, [stratum]] - 1) * of_stratum
        return gradients

    def light_quadratic_gradients(self, whitened_steps: FloatArray) -> FloatArray:
        """Return the next term of the light rows' gradient, whitened: ½ T(δ, δ) for each step δ."""
        return tensor.contract(self._light_table, whitened_steps)

    def heavy_gradients(
        self, test_sets: Segments, heavy_positions: Array, coefs: FloatArray, factors: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradient of each fold's heavy training rows, and their drift in curvature.

        `heavy_positions` has an entry for each held-out row in `test_sets`. The gradient is (folds,
        coefficients). The drift, (folds,), is Σ |u|² × |the row's change in curvature since the
        base|, which bounds the change in the whitened Hessian.
        """
        if len(self.heavy_rows) == 0:
            return np.zeros_like(coefs), np.zeros(len(coefs))
        is_heavy = heavy_positions >= 0
        positions = heavy_positions[is_heavy]
        owners = test_sets.list_numbers[is_heavy]
        # The folds share one line of the table that says which fold holds out each heavy row. But
        # folds of different repeats can share a row, and then each that has one gets its own line.
        table_lines = np.zeros(len(test_sets), dtype=np.int64)
        if len(np.unique(positions)) < len(positions):
            table_lines[owners] = 1 + indices(len(owners))
        holder_table = np.full((1 + table_lines.max(), len(self.heavy_rows)), -1, dtype=np.int32)
        holder_table[table_lines[owners], positions] = owners
        heavy = replace(self._heavy_problem(), factors=factors)
        holders = (holder_table, table_lines)
        return heavy.fold_gradients(
            self._heavy_terms, holders, indices(len(test_sets)), coefs, _ANY_CHANGE
        )

    def _heavy_problem(self) -> GlmProblem:
        return self.problem_on(self._heavy_X, self._heavy_target, self._heavy_weight)


def _table_indices(n_coefs: int) -> tuple[IntArray, IntArray, IntArray]:
    """Return a, b and c for a table with a line for each pair b ≤ c, and a column for each a."""
    b, c = np.triu_indices(n_coefs)
    return indices(n_coefs), b[:, None], c[:, None]


def _contraction_table(sums: FloatArray, n_coefs: int) -> Array:
    """Return the table with which `tensor.contract` gives ½ T(v, v), in single precision.

    `sums` comes from `tensor.accumulate`, and has T_abc only for a ≤ b ≤ c. The other entries
    follow from T's symmetry. A pair b < c stands for two terms, which cancels the ½.
    """
    a, b, c = _table_indices(n_coefs)
    low = np.minimum(a, b)
    high = np.maximum(a, c)
    middle = a + b + c - low - high
    line_of_pair = middle * n_coefs - middle * (middle + 1) // 2 + high
    return (sums[line_of_pair, low] * np.where(b == c, 0.5, 1.0)).astype(np.float32)
