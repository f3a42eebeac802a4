"""Evaluates the gradients of a batch of folds for descent, with what a proof needs to know.

The *base* is the fit on all rows, and *whitened* lengths are in the metric of its Hessian. A fold's
*frame* has coordinates in which its own Hessian at the base is the identity. A *pass* reads each
row of X once, and is counted against the budget.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, row_norms
from fastcv.models.glm.frames import Frames, SharedRowFrames, of_active
from fastcv.models.glm.remainder import SingleRows
from fastcv.models.glm.routes import gradient_work
from fastcv.models.glm.solution import CascadeSolution
from fastcv.routes import Cost

SINGLE_PASS_SHARE = 0.35
"""The time of a pass in single precision, as a part of one in double, by measurement."""
KEPT_CURVATURE = 1 / 8
"""A row may lose curvature down to this part of the base's before it counts against the bound."""
# Curvature that a row gains never counts. The kernels multiply by this, so it is finite.
_NO_UPPER_LIMIT = 1e300


class Evaluation(NamedTuple):
    """Some folds at their trial points. Everything is in each fold's frame."""

    gradients: FloatArray
    errors: FloatArray
    """Of the gradients' length. Where `min_curvatures` is not positive, only an estimate."""
    min_curvatures: FloatArray
    """A lower bound on the Hessian."""
    hessian_changes: FloatArray
    """The Hessian is within this of the identity. It may be infinite."""


class Batch:
    """One batch of folds, with what all of its passes share."""

    def __init__(self, solution: CascadeSolution, folds: IntArray, frames: Frames) -> None:
        base = solution.base
        problem = base.problem
        self.solution = solution
        self.folds = folds
        self.frames = frames
        self._holder_table, self._table_lines = solution.folds.fold_of_row_table(folds)
        self._work_per_fold = gradient_work(
            problem.rows.n_rows, problem.n_coefs, problem.penalty.n_predictors
        )
        self.rounding_errors = np.full(len(folds), base.rounding_error) + frames.rounding.hessians
        """The whitened error of the Hessian that each frame was built from."""
        self._penalty_changes = frames.penalties - frames.assumed_penalties
        weakening = np.maximum(-self._penalty_changes, 0) @ base.inverse_diagonal
        self._lost = weakening + self.rounding_errors
        self._changed = np.abs(self._penalty_changes) @ base.inverse_diagonal + self.rounding_errors

    def begin_pass(self, active: IntArray, share: float) -> tuple[Array, IntArray]:
        """Count this share of a pass in double precision, and return the active folds' holders."""
        self.solution.budget.spend(Cost.of_work(share * len(active) * self._work_per_fold))
        return self._holder_table, self._table_lines[active]

    def penalty_gradients(self, active: IntArray, coef_steps: FloatArray) -> FloatArray:
        """Return what the gradients in β gain, as the penalties are not what the frames assume."""
        return of_active(self._penalty_changes, active) * coef_steps

    def hessian_bounds(self, active: IntArray, log_changes: FloatArray) -> tuple[FloatArray, ...]:
        """Return a lower bound on each Hessian in its frame, and how far it is from the identity.

        No training row's Hessian differs from the base's by more than e^`log_changes` times.
        """
        min_eigenvalues = self.frames.min_eigenvalues[active]
        growth = np.exp(log_changes)
        min_curvatures = 1 / growth - self._lost[active] / min_eigenvalues
        return min_curvatures, growth - 1 + growth * self._changed[active] / min_eigenvalues


class Passes(ABC):
    """One way to evaluate the folds of a batch."""

    @abstractmethod
    def evaluate(
        self, active: IntArray, points: FloatArray, whitened_steps: FloatArray
    ) -> Evaluation:
        """Evaluate the active folds in one pass. Their points are given in both coordinates."""


class SinglePasses(Passes):
    """Takes the gradient's linear part from the frames, and the rest in single precision."""

    def __init__(self, batch: Batch, frames: SharedRowFrames, rows: SingleRows) -> None:
        self._batch = batch
        self._frames = frames
        self._rows = rows
        self._linear_gradients = frames.linear_gradients()
        self._gradient_errors = np.broadcast_to(frames.rounding.gradients, len(batch.folds))
        self._errors_per_step = np.broadcast_to(frames.rounding.per_step, frames.penalties.shape)
        self._last_steps = np.zeros(frames.penalties.shape)
        self._last_log_changes = np.zeros(len(batch.folds))

    def evaluate(
        self, active: IntArray, points: FloatArray, whitened_steps: FloatArray
    ) -> Evaluation:
        batch = self._batch
        frames = self._frames
        base = batch.solution.base
        coef_steps = whitened_steps @ base.whitener.T
        holders = batch.begin_pass(active, SINGLE_PASS_SHARE)
        remainders = self._rows.remainders(base, holders, batch.folds[active], coef_steps)
        self._last_steps[active] = whitened_steps
        self._last_log_changes[active] = remainders.log_changes

        others = remainders.gradients + batch.penalty_gradients(active, coef_steps)
        gradients = of_active(self._linear_gradients, active) + points
        gradients += frames.gradients_in_frame(active, others)
        errors = remainders.errors + self._gradient_errors[active]
        errors += np.einsum("fk,fk->f", self._errors_per_step[active], np.abs(coef_steps))
        errors += base.rounding_error * row_norms(whitened_steps)
        errors *= frames.stretch(active)
        return Evaluation(gradients, errors, *batch.hessian_bounds(active, remainders.log_changes))

    def log_changes_at(self, active: IntArray, whitened_steps: FloatArray) -> FloatArray:
        """Bound the change in any row's log curvature, from the last that a pass has measured."""
        further = row_norms(whitened_steps - self._last_steps[active])
        return self._last_log_changes[active] + self._batch.solution.base.decay_rate * further


class DoublePasses(Passes):
    """Sums the whole gradient in double precision, and the curvature that the rows have lost."""

    def __init__(self, batch: Batch, earlier: SinglePasses | None) -> None:
        frames = batch.frames
        base = batch.solution.base
        self._batch = batch
        self._earlier = earlier
        # A penalty that is far weaker than the frame assumes loses curvature, and so does rounding.
        shortfall = np.maximum(KEPT_CURVATURE * frames.assumed_penalties - frames.penalties, 0)
        self._lost_at_start = shortfall @ base.inverse_diagonal + batch.rounding_errors

    def provable_folds(self) -> IntArray:
        """Return the positions of the folds that start with enough curvature for a proof."""
        kept = self._batch.frames.min_eigenvalues * KEPT_CURVATURE
        return np.flatnonzero(kept > self._lost_at_start)

    def evaluate(
        self, active: IntArray, points: FloatArray, whitened_steps: FloatArray
    ) -> Evaluation:
        batch = self._batch
        frames = batch.frames
        base = batch.solution.base
        coefs = frames.coefs_at(whitened_steps)
        band = (KEPT_CURVATURE, _NO_UPPER_LIMIT)
        loss_gradients, lost_by_rows = base.problem.fold_gradients(
            base, batch.begin_pass(active, 1.0), batch.folds[active], coefs, band
        )
        gradients = loss_gradients + frames.penalties[active] * coefs
        gradients = frames.gradients_in_frame(active, gradients)
        gradients += frames.extra_penalty_gradients(active, points)
        lost = (lost_by_rows + self._lost_at_start[active]) / frames.min_eigenvalues[active]
        min_curvatures = KEPT_CURVATURE - lost
        errors = np.zeros(len(active))
        if self._earlier is None:
            return Evaluation(gradients, errors, min_curvatures, np.full(len(active), np.inf))
        log_changes = self._earlier.log_changes_at(active, whitened_steps)
        by_changes, hessian_changes = batch.hessian_bounds(active, log_changes)
        return Evaluation(gradients, errors, np.fmax(min_curvatures, by_changes), hessian_changes)
