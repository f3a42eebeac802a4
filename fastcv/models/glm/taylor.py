"""A third-order model of the objective, and the steps that a fold of a few rows takes on it.

Rows of small reach enter through one shared tensor. The few *heavy* rows of large reach, for
which a Taylor series is poor, are evaluated exactly. The model holds no other rows.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.blocks.rows import Rows, Sums
from fastcv.blocks.workers import own_thread
from fastcv.fold_stats.linear import design
from fastcv.models.glm.frames import Frames, LowRankFrames
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.solution import (
    Solution,
    allowed_by_labels,
    allowed_distance,
    distance_bound,
    over_predictors,
)

_MOST_STEPS = 3


class TaylorModel:
    """The loss gradient over all rows: exact for the heavy ones, a Taylor series for the rest."""

    def __init__(self, solution: Solution, n_heavy: int) -> None:
        base = solution.base
        problem = solution.base.problem
        whitener = solution.base.whitener
        self._point = base.without_rows()
        self._rate = base.decay_rate
        self._rtol = solution.rtol
        penalty = problem.penalty.without_folds()
        self._only_labels = solution.only_labels
        self._every_row: list[Any] = [] if solution.coefs is None else solution.extremes
        self._kind = partial(type(problem), centre=problem.centre, penalty=penalty)
        reach = base.training_reach
        self.light_reach = float(np.partition(reach, -1 - n_heavy)[-1 - n_heavy])
        self._light_rate = problem.steepness * self.light_reach
        self.heavy = np.flatnonzero(reach > self.light_reach)
        sums = problem.skew_sums(base, whitener, self.light_reach)
        self._table = _half_contraction(sums, problem.size)

        # The light rows' gradient and Hessian are the base's, less the penalty and heavy rows.
        self._gradient = base.gradient - base.penalty * base.coef
        hessian = base.hessian - np.diag(base.penalty)
        if len(self.heavy):
            X = problem.rows.take(self.heavy)
            self._heavy_data = X, problem.target[self.heavy], problem.weight[self.heavy]
            heavy = self._on(*self._heavy_data)
            self._heavy_terms = heavy.row_terms(base.coef, whitener)
            terms = heavy.newton_terms(None, base.coef[None], heavy.unit_factors(1))
            self._gradient = self._gradient - terms[1][0]
            hessian = hessian - terms[2][0]
        self._hessian = whitener.T @ hessian

        self._by_stratum: Sums = ()
        """The same for the light rows of each stratum, if the folds have their own factors."""
        if problem.factors is not None:
            light = reach <= self.light_reach
            strata = range(problem.factors.shape[1])
            lists = Segments.of([np.flatnonzero(light & (problem.target == c)) for c in strata])
            coefs = np.tile(base.coef, (len(lists), 1))
            terms = problem.newton_terms(lists, coefs, problem.unit_factors(len(lists)))
            self._by_stratum = terms[1], whitener.T @ terms[2]

    def _on(self, X: FloatArray, target: Array, weight: FloatArray) -> GlmProblem:
        """The problem on a few rows."""
        return self._kind(Rows(X, own_thread()), target, weight)

    def places(self, n_rows: int) -> Array:
        """Each row's position among the heavy ones, or −1."""
        places = np.full(n_rows, -1, dtype=np.int32)
        places[self.heavy] = indices(len(self.heavy))
        return places

    def contraction(self) -> Array:
        """The table with which `tensor.contract` gives ½ T(u, u), the heavy rows included."""
        if len(self.heavy) == 0:
            return self._table
        whitener = self._point.whitener
        sums = self._on(*self._heavy_data).skew_sums(self._heavy_terms, whitener, np.inf)
        return self._table + _half_contraction(sums, len(whitener))

    def cubic_form(self) -> Array:
        """The same for `tensor.cubes` and T(u, u, u)."""
        a = indices(len(self._point.whitener))
        b, c = (column[:, None] for column in np.triu_indices(len(a)))
        orders = np.where(a == c, 1, np.where((a == b) | (b == c), 3, 6))
        sums = self.contraction() * np.where(b == c, 2.0, 1.0)
        return np.where(a <= b, orders * sums, 0.0).astype(np.float32)

    def solve(
        self,
        tests: Segments,
        frames: Frames | FloatArray,
        factors: FloatArray,
        X: FloatArray,
        *per_row: Array,
    ) -> Sums:
        """The predictors of each held-out row, which folds are proved, and any wanted coefficients.

        Low-rank `frames` are made here from the folds' penalties. `factors` are each fold's factors
        on the strata. X has the held-out rows, and `per_row` their places, targets and weights.
        The true gradient is bounded without being evaluated.
        """
        point = self._point
        (places, target, weight) = per_row
        own = Segments(indices(len(X)), tests.starts)
        active = indices(len(tests))
        held = self._on(X, target, weight)
        terms = held.row_terms(point.coef, point.whitener)
        Z = design(X, held.centre, held.width)
        reach = tests.reduce(terms.reach, np.maximum)
        least = tests.reduce(over_predictors(terms.predictors, np.min), np.minimum)
        predictors = np.zeros_like(terms.predictors)
        proved = np.zeros(len(tests), dtype=bool)
        final = np.empty((len(tests), len(point.coef)))
        if not isinstance(frames, Frames):
            frames = LowRankFrames(
                point, own, held.removals(terms, point.whitener, own.rows, Z), frames
            )
        first = frames.first_gradient
        if self._by_stratum:
            first = first + (factors - 1) @ self._by_stratum[0]
        points = -frames.gradients(active, first)
        deltas = frames.origins + frames.to_whitened(active, points)
        for _ in range(_MOST_STEPS):
            rows = own.rows
            penalties = frames.of(frames.penalties, active)
            coefs = frames.coefs(deltas)
            raw, drift = self._heavy_gradients(own, places[rows], coefs, factors)
            raw += self._linear_terms(deltas, factors) + penalties * coefs
            counted: Array = places[rows] < 0
            if self._by_stratum:
                counted = counted * factors[own.owners, target[rows].astype(np.int64)]
            held_out = held.row_gradients(rows, held.predictors(own, coefs), Z)
            raw -= own.reduce(held_out * counted[:, None])
            whitened = raw @ point.whitener + tensor.contract(self._table, deltas)
            gradients = frames.from_whitened(active, whitened) + frames.pull(active, points)
            found = self._bounds(frames, active, deltas, gradients, drift, factors)
            model_error, wobble, distance = found
            points = points - gradients
            deltas = deltas - frames.to_whitened(active, gradients)

            extremes = self._every_row or [(reach[active], least[active])]
            moved = row_norms(deltas)
            allowed = np.min([allowed_distance(self._rtol, r, t, moved) for r, t in extremes], 0)
            final[active] = coefs = frames.coefs(deltas)
            predictors[rows] = held.predictors(own, coefs)
            if self._only_labels:
                by_labels = allowed_by_labels(own, predictors[rows], terms.reach[rows])
                allowed = np.maximum(allowed, by_labels)
            proved[active] = distance < allowed
            again = np.flatnonzero(~proved[active] & (wobble < 0.5) & (2 * model_error < allowed))
            if len(again) == 0:
                break
            Z = Z[own.positions(again)]
            own = own.select(again)
            active = active[again]
            points = points[again]
            deltas = deltas[again]
            factors = factors[again]
        return (predictors, proved, final) if self._every_row else (predictors, proved)

    def _bounds(
        self,
        frames: Frames,
        active: IntArray,
        deltas: FloatArray,
        gradients: FloatArray,
        drift: FloatArray,
        factors: FloatArray,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """For a step from `deltas`: the model's part of the distance, ω, and the whole distance."""
        point = self._point
        stretch = frames.floor[active] ** -0.5
        moved = row_norms(deltas)
        step = row_norms(gradients)
        shift = self._light_rate * moved  # τ: no light row's log curvature has moved by more
        reweighed = np.abs(factors - 1).max(axis=1) if self._by_stratum else 0.0
        relative_error = (1 + reweighed) * (shift**2 * np.exp(shift) / 6 + point.noise)
        relative_error += (tensor.SINGLE_PRECISION + reweighed / 2) * shift
        model_error = relative_error * moved * stretch
        own, assumed = (frames.of(v, active) for v in (frames.penalties, frames.assumed_penalties))
        penalty_change = np.abs(own - assumed) @ point.variances
        # Along the step, the Hessian in the frame is within `wobble` of the identity.
        light_drift = np.expm1(shift) * (1 + reweighed) + reweighed
        wobble = (light_drift + drift + penalty_change + point.noise) * stretch**2
        rate = self._rate * stretch
        wobble += (1 + wobble) * np.expm1(rate * step)
        distance = distance_bound(model_error + wobble * step, 1 - wobble, rate)
        return model_error * stretch, wobble, distance * stretch

    def _linear_terms(self, deltas: FloatArray, factors: FloatArray) -> FloatArray:
        """The light rows' gradient to first order."""
        total = self._gradient + deltas @ self._hessian
        for c, (gradient, hessian) in enumerate(zip(*self._by_stratum, strict=True)):
            total += (factors[:, [c]] - 1) * (gradient + deltas @ hessian)
        return total

    def _heavy_gradients(
        self, tests: Segments, places: Array, coefs: FloatArray, factors: FloatArray
    ) -> Sums:
        """The gradient of each fold's heavy training rows, and the drift in their curvature."""
        if len(self.heavy) == 0:
            return np.zeros_like(coefs), np.zeros(len(coefs))
        # Folds of different repeats can share a row, and then each that has one gets its own line.
        entries = np.flatnonzero(places >= 0)
        owners = tests.owners[entries]
        layer = np.zeros(len(tests), dtype=np.int64)
        if len(np.unique(places[entries])) < len(entries):
            layer[owners] = 1 + indices(len(owners))
        holder = np.full((1 + layer.max(), len(self.heavy)), -1, dtype=np.int32)
        holder[layer[owners], places[entries]] = owners
        heavy = replace(self._on(*self._heavy_data), factors=factors)
        everyone = indices(len(tests))
        return heavy.fold_gradients(self._heavy_terms, (holder, layer), everyone, coefs, (1.0, 1.0))


def _half_contraction(sums: FloatArray, q: int) -> Array:
    """From the entries a ≤ b ≤ c of T, the table with which `tensor.contract` gives ½ T(v, v)."""
    b, c = (column[:, None] for column in np.triu_indices(q))
    a = indices(q)
    low = np.minimum(a, b)
    high = np.maximum(a, c)
    middle = a + b + c - low - high
    pair = middle * q - middle * (middle + 1) // 2 + high
    return (sums[pair, low] * np.where(b == c, 0.5, 1.0)).astype(np.float32)
