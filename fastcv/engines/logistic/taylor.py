"""A third-order model of the objective, and the steps that a fold of a few rows takes on it.

Rows of small reach enter through one shared tensor. The few *heavy* rows of large reach, for
which a Taylor series is poor, are evaluated exactly. The model holds no other rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit

from fastcv.arrays import Array, BoolArray, FloatArray, Segments, indices, row_norms
from fastcv.blocks.rows import Sums, cut
from fastcv.engines.linear import design
from fastcv.engines.logistic.base import Base
from fastcv.engines.logistic.binary import Binary, removals
from fastcv.engines.logistic.frames import LowRankFrames
from fastcv.engines.logistic.solution import allowed_distance, distance_bound
from fastcv.kernels import logistic, tensor

_MOST_STEPS = 3


def tensor_cost(q: int) -> float:
    """Work for one row. Single precision halves the cost of its q³ / 6 multiply-adds."""
    return q**3 / 8 + 3 * q**2


def skews(logits: FloatArray, curvatures: FloatArray) -> FloatArray:
    """Weighted σ''."""
    return -curvatures * np.tanh(logits / 2)


class TaylorModel:
    """The loss gradient over all rows: exact for the heavy ones, a Taylor series for the rest."""

    def __init__(self, base: Base, problem: Binary, n_heavy: int, rtol: float) -> None:
        self.centre, self._point, self._rtol = problem.centre, base.without_rows(), rtol
        self._widest = base.widest_reach
        self.light_reach = float(np.partition(base.reach, -1 - n_heavy)[-1 - n_heavy])
        self.heavy = np.flatnonzero(base.reach > self.light_reach)
        X = problem.rows.take(self.heavy)
        per_row = [problem.sign, problem.weight, base.curvatures, base.reach]
        self._heavy_data: Any = [X, *cut(per_row, self.heavy)]
        logits, residuals, curvatures = cut(
            [base.logits, base.residuals, base.curvatures], self.heavy
        )
        self._heavy_skews = skews(logits, curvatures)

        # The light rows' gradient and Hessian are the base's, less the penalty and heavy rows.
        Z = design(X, self.centre, problem.size)
        self._gradient = base.gradient - base.penalty * base.coef - residuals @ Z
        light_hessian = base.hessian - np.diag(base.penalty) - Z.T @ (Z * curvatures[:, None])
        self._hessian = base.whitener.T @ light_hessian

        per_row = [base.logits, base.curvatures, base.reach]
        arguments = self.light_reach, self.centre, base.whitener
        (sums,) = problem.rows.sum(_light_sums, per_row, *arguments, cost=tensor_cost(problem.size))
        self._table = _half_contraction(sums, problem.size)

    def places(self, n_rows: int) -> Array:
        """Each row's position among the heavy ones, or −1."""
        places = np.full(n_rows, -1, dtype=np.int32)
        places[self.heavy] = indices(len(self.heavy))
        return places

    def cubic_form(self) -> Array:
        """The table with which `tensor.cubes` gives T(u, u, u), the heavy rows included."""
        whitener = self._point.whitener
        (heavy,) = tensor.accumulate(self._heavy_data[0], self._heavy_skews, self.centre, whitener)
        b, c = (column[:, None] for column in np.triu_indices(len(whitener)))
        a = indices(len(whitener))
        sums = self._table * np.where(b == c, 2.0, 1.0) + heavy[:, : len(a)]
        orders = np.where(a == c, 1, np.where((a == b) | (b == c), 3, 6))
        return np.where(a <= b, orders * sums, 0.0).astype(np.float32)

    def solve(
        self,
        tests: Segments,
        penalties: FloatArray,
        X: FloatArray,
        places: Array,
        sign: FloatArray,
        weight: FloatArray,
        *terms: FloatArray,
    ) -> tuple[FloatArray, BoolArray]:
        """The logit of each held-out row, and which folds are proved.

        X and what follows it have an entry for each held-out row, and `terms` are its `RowTerms`.
        The true gradient is bounded after each step without being evaluated.
        """
        point, (base_logits, residuals, curvatures, own_reach) = self._point, terms
        logits, proved = np.zeros(len(X)), np.zeros(len(tests), dtype=bool)
        extremes = (
            tests.reduce(own_reach, np.maximum),
            tests.reduce(np.abs(base_logits), np.minimum),
        )
        Z, active = design(X, self.centre, len(point.coef)), indices(len(tests))
        own, deltas = Segments(indices(len(X)), tests.starts), None
        for _ in range(_MOST_STEPS):
            rows, everyone = own.rows, indices(len(active))
            removed = removals(Z, residuals[rows], curvatures[rows], point.whitener)
            frames = LowRankFrames(point, own, removed, penalties)
            if deltas is None:
                first = frames.gradients(everyone, frames.first_gradient)
                deltas = -frames.to_whitened(everyone, first)
            whitened, drift = self._gradients(
                frames, deltas, own, Z, places[rows], sign[rows], weight[rows]
            )
            gradients = frames.from_whitened(everyone, whitened)
            model_error, wobble, distance = self._bounds(frames, deltas, gradients, drift)
            deltas = deltas - frames.to_whitened(everyone, gradients)

            allowed = allowed_distance(
                self._rtol, extremes[0][active], extremes[1][active], row_norms(deltas)
            )
            proved[active] = distance < allowed
            logits[rows] = np.einsum("jk,jk->j", Z, own.spread(frames.coefs(deltas)))
            again = np.flatnonzero(~proved[active] & (wobble < 0.5) & (2 * model_error < allowed))
            if len(again) == 0:
                break
            Z, own = Z[own.positions(again)], own.select(again)
            active, penalties, deltas = active[again], penalties[again], deltas[again]
        return logits, proved

    def _bounds(
        self, frames: LowRankFrames, deltas: FloatArray, gradients: FloatArray, drift: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For a step from `deltas`: the model's part of the distance, ω, and the whole distance."""
        point, stretch = self._point, frames.floor**-0.5
        moved, step = row_norms(deltas), row_norms(gradients)
        shift = self.light_reach * moved  # no light row's logit has moved by more
        relative_error = (
            shift**2 * np.exp(shift) / 6 + tensor.SINGLE_PRECISION * shift + point.noise
        )
        model_error = relative_error * moved * stretch
        penalty_change = np.abs(frames.penalties - frames.assumed_penalties) @ point.variances
        # Along the step, the Hessian in the frame is within `wobble` of the identity.
        wobble = (np.expm1(shift) + drift + penalty_change + point.noise) * stretch**2
        reach = self._widest * stretch
        wobble += (1 + wobble) * np.expm1(reach * step)
        distance = distance_bound(model_error + wobble * step, 1 - wobble, reach)
        return model_error * stretch, wobble, distance * stretch

    def _gradients(
        self,
        frames: LowRankFrames,
        deltas: FloatArray,
        tests: Segments,
        Z: FloatArray,
        places: Array,
        sign: FloatArray,
        weight: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Each fold's whitened gradient, and the drift in its heavy rows' curvature."""
        coefs = frames.coefs(deltas)
        logits = np.einsum("jk,jk->j", Z, tests.spread(coefs))
        held_out = -sign * expit(-sign * logits) * weight * (places < 0)
        raw = self._gradient + deltas @ self._hessian + frames.penalties * coefs
        raw -= tests.reduce(Z * held_out[:, None])
        drift = np.zeros(len(tests))
        if len(self.heavy):
            exact, drift = self._heavy_gradients(tests, places, coefs)
            raw += exact
        return raw @ self._point.whitener + tensor.contract(self._table, deltas), drift

    def _heavy_gradients(self, tests: Segments, places: Array, coefs: FloatArray) -> Sums:
        # Folds of different repeats can share a row, so each fold that has one gets its own line.
        entries = np.flatnonzero(places >= 0)
        owners = tests.owners[entries]
        layer = np.zeros(len(tests), dtype=np.int64)
        layer[owners] = 1 + indices(len(owners))
        holder = np.full((1 + len(owners), len(self.heavy)), -1, dtype=np.int32)
        holder[layer[owners], places[entries]] = owners
        arguments: list[Any] = [*self._heavy_data, holder, layer, indices(len(tests)), self.centre]
        arguments += [coefs, np.ones((len(tests), 2)), 1.0, 1.0]
        return logistic.fold_gradients(*arguments)


def _light_sums(
    X: FloatArray,
    logits: FloatArray,
    curvatures: FloatArray,
    reach: FloatArray,
    light_reach: float,
    centre: FloatArray,
    whitener: FloatArray,
) -> Sums:
    return tensor.accumulate(
        X, skews(logits, curvatures) * (reach <= light_reach), centre, whitener
    )


def _half_contraction(sums: FloatArray, q: int) -> Array:
    """From the entries a ≤ b ≤ c of T, the table with which `tensor.contract` gives ½ T(v, v)."""
    b, c = (column[:, None] for column in np.triu_indices(q))
    a = indices(q)
    low, high = np.minimum(a, b), np.maximum(a, c)
    middle = a + b + c - low - high
    pair = middle * q - middle * (middle + 1) // 2 + high
    return (sums[pair, low] * np.where(b == c, 0.5, 1.0)).astype(np.float32)
