"""Solves folds of a few rows on a `TaylorModel`, and bounds their true gradients without a pass.

The model is a Taylor series of the gradient at the *base*, the fit on all rows. It covers the
*light* rows, and the few *heavy* ones, of large norm, are evaluated exactly. *Whitened* lengths are
in the metric of the base's Hessian. Each step is Newton's, with the fold's own Hessian at the base.
That is the identity in the fold's *frame*, so there the step is minus the gradient.
docs/methods/logistic.md derives the bounds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.fold_stats.linear import design
from fastcv.models.glm.bounds import (
    absolute_by_row,
    allowed_by_labels,
    allowed_distance,
    distance_bound,
)
from fastcv.models.glm.frames import Frames, LowRankFrames, of_active
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.solution import RowExtreme
from fastcv.models.glm.taylor import TaylorModel

# A fold that these steps don't prove is left to the next tier.
_MAX_STEPS = 3
# Another step is tried only if the Hessian is within this of the frame's, and if the model's own
# error takes up at most this part of the allowed distance.
_MAX_HESSIAN_ERROR = 0.5
_MAX_MODEL_ERROR = 0.5


@dataclass(frozen=True)
class HeldOutRows:
    """The held-out rows of a batch of folds, end to end."""

    starts: IntArray
    """Where each fold's rows start, and the last one's end."""
    X: FloatArray
    target: Array
    weight: FloatArray
    heavy_positions: Array
    """From `TaylorModel.heavy_positions`."""


class SteppedFolds(NamedTuple):
    """Where a batch of folds stopped. An unproved fold's values are not used."""

    predictors: FloatArray
    """Of each held-out row."""
    is_proved: BoolArray
    coefs: FloatArray


class _StepBounds(NamedTuple):
    """What is known of each active fold after a step. Distances are whitened."""

    distance: FloatArray
    """From the fold's optimum."""
    model_error: FloatArray
    """The part of that distance that further steps on the model can't remove."""
    hessian_error: FloatArray
    """Along the step, the true Hessian in the frame is within this of the identity."""


@dataclass
class _ActiveSteps:
    """The state of the folds that are still stepping."""

    positions: IntArray
    """In the batch."""
    test_sets: Segments
    """Their held-out rows, as positions among those of the batch."""
    Z: FloatArray
    """Those rows, centred and with the intercept's 1."""
    factors: FloatArray
    points: FloatArray
    """In each fold's frame."""
    whitened_steps: FloatArray
    """The same points, as steps from the base."""

    def select(self, chosen: IntArray) -> _ActiveSteps:
        """Return the state of the chosen folds."""
        return _ActiveSteps(
            positions=self.positions[chosen],
            test_sets=self.test_sets.select(chosen),
            Z=self.Z[self.test_sets.positions(chosen)],
            factors=self.factors[chosen],
            points=self.points[chosen],
            whitened_steps=self.whitened_steps[chosen],
        )


@dataclass(frozen=True)
class ModelStepper:
    """A model with the tolerance to solve it to. It is small enough to send with a pass."""

    model: TaylorModel
    rtol: float
    only_labels: bool
    row_extremes: list[RowExtreme] | None
    """Given where coefficients are wanted, so that the tolerance must hold on every row."""

    def solve(
        self, held_out: HeldOutRows, frames_or_penalties: Frames | FloatArray, factors: FloatArray
    ) -> SteppedFolds:
        """Take a few steps for each fold of a batch, until a bound proves it close.

        If the folds' penalties are given in place of frames, low-rank frames are made from them.
        `factors` is (folds, strata), on the rows' weights.
        """
        point = self.model.point
        test_sets = Segments(indices(len(held_out.X)), held_out.starts)
        problem = self.model.problem_on(held_out.X, held_out.target, held_out.weight)
        at_base = problem.row_terms(point.coef, point.whitener)
        Z = design(held_out.X, problem.centre, problem.width)
        if isinstance(frames_or_penalties, Frames):
            frames = frames_or_penalties
        else:
            terms = problem.low_rank_terms(at_base, point.whitener, test_sets.rows, Z)
            frames = LowRankFrames(point, test_sets, terms, penalties=frames_or_penalties)
        max_norms = test_sets.reduce(at_base.norms, np.maximum)
        min_sizes = test_sets.reduce(absolute_by_row(at_base.predictors, np.min), np.minimum)

        result = SteppedFolds(
            predictors=np.zeros_like(at_base.predictors),
            is_proved=np.zeros(len(test_sets), dtype=bool),
            coefs=np.empty((len(test_sets), len(point.coef))),
        )
        active = self._at_newton_points(frames, test_sets, Z, factors)
        for _ in range(_MAX_STEPS):
            folds = active.positions
            rows = active.test_sets.rows
            gradients, heavy_drift = self._gradients(frames, active, held_out, problem)
            bounds = self._bounds(frames, active, row_norms(gradients), heavy_drift)
            active.points = active.points - gradients
            active.whitened_steps = active.whitened_steps - frames.to_whitened(folds, gradients)

            coefs = frames.coefs_at(active.whitened_steps)
            predictors = problem.predictors(active.test_sets, coefs)
            moved = row_norms(active.whitened_steps)
            allowed = self._allowed_distance(max_norms[folds], min_sizes[folds], moved)
            if self.only_labels:
                by_labels = allowed_by_labels(active.test_sets, predictors, at_base.norms[rows])
                allowed = np.maximum(allowed, by_labels)
            is_proved = bounds.distance < allowed
            result.predictors[rows] = predictors
            result.is_proved[folds] = is_proved
            result.coefs[folds] = coefs

            can_improve = bounds.hessian_error < _MAX_HESSIAN_ERROR
            can_improve &= bounds.model_error < _MAX_MODEL_ERROR * allowed
            going_on = np.flatnonzero(~is_proved & can_improve)
            if len(going_on) == 0:
                break
            active = active.select(going_on)
        return result

    def _at_newton_points(
        self, frames: Frames, test_sets: Segments, Z: FloatArray, factors: FloatArray
    ) -> _ActiveSteps:
        """Return all folds of the batch, one Newton step from the origins of their frames."""
        folds = indices(len(test_sets))
        gradients = frames.origin_gradients
        if self.model.has_factors:
            gradients = gradients + (factors - 1) @ self.model.stratum_gradients
        points = -frames.gradients_in_frame(folds, gradients)
        return _ActiveSteps(
            positions=folds,
            test_sets=test_sets,
            Z=Z,
            factors=factors,
            points=points,
            whitened_steps=frames.origins + frames.to_whitened(folds, points),
        )

    def _gradients(
        self, frames: Frames, active: _ActiveSteps, held_out: HeldOutRows, problem: GlmProblem
    ) -> tuple[FloatArray, FloatArray]:
        """Return each fold's modelled gradient in its frame, and its heavy rows' curvature drift.

        The drift, (folds,), bounds how much those rows have changed the whitened Hessian since the
        base. `problem` is the loss on the batch's held-out rows.
        """
        model = self.model
        test_sets = active.test_sets
        steps = active.whitened_steps
        coefs = frames.coefs_at(steps)
        heavy_positions = held_out.heavy_positions[test_sets.rows]
        gradients, drift = model.heavy_gradients(test_sets, heavy_positions, coefs, active.factors)
        penalties = of_active(frames.penalties, active.positions)
        gradients += model.light_linear_gradients(steps, active.factors) + penalties * coefs

        # The series covers all light rows, so those that the fold holds out are taken off again.
        multiples = np.where(heavy_positions < 0, 1.0, 0.0)
        if model.has_factors:
            strata = held_out.target[test_sets.rows].astype(np.int64)
            multiples *= active.factors[test_sets.list_numbers, strata]
        by_row = problem.row_gradients(
            test_sets.rows, problem.predictors(test_sets, coefs), active.Z
        )
        gradients -= test_sets.reduce(by_row * multiples[:, None])

        whitened = gradients @ model.point.whitener + model.light_quadratic_gradients(steps)
        extra = frames.extra_penalty_gradients(active.positions, active.points)
        return frames.from_whitened(active.positions, whitened) + extra, drift

    def _bounds(
        self, frames: Frames, active: _ActiveSteps, step_length: FloatArray, heavy_drift: FloatArray
    ) -> _StepBounds:
        """Bound each fold's distance from its optimum, after a step of `step_length` in its frame.

        The step cancels the modelled gradient, so what remains is the model's error and the
        Hessian's. `heavy_drift` bounds the heavy rows' change to the whitened Hessian.
        """
        model = self.model
        point = model.point
        stretch = frames.stretch(active.positions)
        moved = row_norms(active.whitened_steps)
        log_change = model.light_decay_rate * moved  # no light row's log curvature has moved more
        factor_change: FloatArray | float = 0.0
        if model.has_factors:
            factor_change = np.abs(active.factors - 1).max(axis=1)

        # The model's gradient lacks the series' remainder. Its tensor is in single precision, and
        # ignores the fold's factors.
        remainder = log_change**2 * np.exp(log_change) / 6
        relative_error = (1 + factor_change) * (remainder + point.rounding_error)
        relative_error += (tensor.SINGLE_PRECISION + factor_change / 2) * log_change
        gradient_error = relative_error * moved * stretch

        penalties = of_active(frames.penalties, active.positions)
        assumed_penalties = of_active(frames.assumed_penalties, active.positions)
        penalty_change = np.abs(penalties - assumed_penalties) @ point.inverse_diagonal
        light_drift = np.expm1(log_change) * (1 + factor_change) + factor_change
        whitened_error = light_drift + heavy_drift + penalty_change + point.rounding_error
        hessian_error = whitened_error * stretch**2
        decay_rate = model.decay_rate * stretch
        hessian_error += (1 + hessian_error) * np.expm1(decay_rate * step_length)

        gradient_norm = gradient_error + hessian_error * step_length
        distance = distance_bound(gradient_norm, 1 - hessian_error, decay_rate)
        return _StepBounds(
            distance=distance * stretch,
            model_error=gradient_error * stretch,
            hessian_error=hessian_error,
        )

    def _allowed_distance(
        self, max_norms: FloatArray, min_sizes: FloatArray, moved: FloatArray
    ) -> FloatArray:
        """Return how far each fold may be from its optimum, where it is `moved` from the base.

        `max_norms` and `min_sizes` are the extremes of its held-out rows' whitened norms and
        absolute linear predictors. If coefficients are wanted, the extremes of all rows replace
        them.
        """
        if self.row_extremes is None:
            return allowed_distance(self.rtol, max_norms, min_sizes, moved)
        by_extreme = [
            allowed_distance(self.rtol, row.norm, row.size, moved) for row in self.row_extremes
        ]
        return np.min(by_extreme, axis=0)
