"""The folds of one run descend together from its anchor, with one pass over its rows a step.

Each fold takes BFGS steps in its own *frame*: coordinates in which its Hessian at the anchor is the
identity. A step of length t there moves a row's predictor by at most t times the row's *norm*. A
fold is *proved* once a bound puts it within tolerance of its optimum. anchors.py defines the core
and the fringe, and docs/methods/warm-starts.md derives the bounds.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.kernels import batched
from fastcv.models.contract import Task
from fastcv.models.glm.anchors import Anchor, Run
from fastcv.models.glm.bounds import (
    absolute_by_row,
    allowed_by_labels,
    allowed_distance,
    distance_bound,
)
from fastcv.models.glm.frames import of_active
from fastcv.models.glm.problem import GlmProblem, RowTerms
from fastcv.models.glm.routes import run_pass_work
from fastcv.routes import Cost

# Most folds take 2 to 4 passes, and short windows up to 15. Any that need more are left unproved.
_MAX_PASSES = 30
# A pass measures the curvature that lies outside a band of e^±width times the anchor's. The width
# starts at this many typical moves of a predictor, which gave the tightest bounds in trials.
_BAND_MOVES = 1.2
# It is doubled while too much lies outside, up to the band of the cascade's descent.
_MAX_BAND_WIDTH = math.log(8)


class _Part(NamedTuple):
    """The core or the fringe."""

    problem: GlmProblem
    at_anchor: RowTerms
    holder_table: Array
    """An entry is a fold's number in that fold's line, where it does not train on the row."""
    table_lines: IntArray
    """(folds,)."""


class _HeldOutRows:
    """The rows that a run's folds predict, which set how far each may be from its optimum."""

    def __init__(self, task: Task, problem: GlmProblem, run: Run, anchor: Anchor) -> None:
        """`problem` is on all rows of X."""
        test_sets = task.folds.test_sets.select(run.folds)
        self._task = task
        if task.wants_coefficients:  # they must keep the tolerance on every row of X
            self._problem = problem
            self._test_sets = test_sets
            bounded: IntArray | slice = slice(None)
        else:  # test windows may overlap, and each of their rows is read once
            distinct_rows, bounded = np.unique(test_sets.rows, return_inverse=True)
            self._problem = problem.of_rows(distinct_rows)
            self._test_sets = Segments(bounded, test_sets.starts)
        at_anchor = self._problem.row_terms(anchor.coef, anchor.core_whitener)
        self._anchor_predictors = at_anchor.predictors[self._test_sets.rows]
        self._norms = at_anchor.norms[bounded]
        self._sizes = absolute_by_row(at_anchor.predictors[bounded], np.min)

    def allowed(self, coefs: FloatArray, moved: FloatArray) -> FloatArray:
        """Return that distance in each fold's frame, once it has `moved` so far from the anchor."""
        task = self._task
        test_sets = self._test_sets
        if task.wants_coefficients:
            furthest = np.max(moved, where=np.isfinite(moved), initial=0.0, keepdims=True)
            by_row = allowed_distance(task.rtol, self._norms, self._sizes, furthest)
            return np.full(len(moved), by_row.min())
        by_row = allowed_distance(task.rtol, self._norms, self._sizes, test_sets.spread(moved))
        allowed = test_sets.reduce(by_row, np.minimum)
        if not task.wants_only_labels:
            return allowed
        return np.fmax(allowed, allowed_by_labels(test_sets, self.predictors(coefs), self._norms))

    def predictors(self, coefs: FloatArray) -> FloatArray:
        """Return those of the held-out rows, fold after fold, under each fold's coefficients."""
        return self._problem.predictors(self._test_sets, coefs)

    def largest_moves(self, predictors: FloatArray) -> FloatArray:
        """Return each fold's largest move of one of these `predictors` from the anchor's."""
        moves = absolute_by_row(predictors - self._anchor_predictors, np.max)
        return self._test_sets.reduce(moves, np.maximum)


class RunSolution(NamedTuple):
    """The folds of a run. Only the values of those that are proved mean anything."""

    is_proved: BoolArray
    coefs: FloatArray
    predictors: FloatArray
    """Of the held-out rows, fold after fold."""
    risk: FloatArray
    """Each fold's largest move of a held-out predictor from the anchor's."""


class RunDescent:
    """The state of BFGS for one run. Methods take `active`, the positions of some of its folds."""

    def __init__(self, task: Task, problem: GlmProblem, run: Run, anchor: Anchor) -> None:
        """`problem` is on all rows of X."""
        self._budget = task.budget
        self._run = run
        self._anchor = anchor
        self._held_out = _HeldOutRows(task, problem, run, anchor)
        self._parts = _core_and_fringe(run, anchor)
        max_norms = [
            np.max(part.at_anchor.norms, where=part.problem.weight > 0, initial=0.0)
            for part in self._parts
        ]
        self._decay_rate = problem.steepness * np.max(max_norms)
        self._band_width = self._first_band_width()
        self._coefs = np.tile(anchor.coef, (len(run.folds), 1))
        self._moved = np.zeros(len(run.folds))
        self._is_proved = np.zeros(len(run.folds), dtype=bool)

    def solve(self) -> RunSolution:
        """Step until each fold is proved, or has taken too many passes."""
        gradients = self._anchor.gradients.copy()
        points = np.zeros_like(gradients)
        past_steps = np.empty((_MAX_PASSES, *points.shape))
        past_changes = np.empty_like(past_steps)  # in the gradient
        active = np.flatnonzero(self._anchor.is_usable)
        for n_done in range(_MAX_PASSES):
            if len(active) == 0:
                break
            before = gradients[active]
            steps = batched.bfgs_steps(past_steps[:n_done], past_changes[:n_done], active, before)
            trials = points[active] + steps
            after = self._evaluate_and_prove(active, trials)

            # A step that ends steeper uphill than it began downhill only teaches the curvature.
            is_taken = np.einsum("fk,fk->f", after + before, steps) <= 0
            past_steps[n_done, active] = steps
            past_changes[n_done, active] = after - before
            if n_done == 0 and self._run.problem.factors is not None:
                # The anchor's gradients had the mean class weights, so they teach nothing.
                is_taken[:] = True
                past_changes[n_done] = 0.0
            points[active[is_taken]] = trials[is_taken]
            gradients[active[is_taken]] = after[is_taken]
            active = active[~self._is_proved[active] & np.isfinite(row_norms(after))]

        predictors = self._held_out.predictors(self._coefs)
        risk = self._held_out.largest_moves(predictors)
        return RunSolution(self._is_proved, self._coefs, predictors, risk)

    def _evaluate_and_prove(self, active: IntArray, points: FloatArray) -> FloatArray:
        """Return the gradients at these points, and try to prove the folds one step further on.

        That step is minus the gradient, and needs no pass. If the Hessian along it is within ω of
        the identity, it leaves at most ω times the gradient.
        """
        anchor = self._anchor
        whiteners = of_active(anchor.whiteners, active)
        coefs = anchor.coef + (whiteners @ points[:, :, None])[:, :, 0]
        high = math.exp(self._band_width)
        gradients, drift = self._gradients(active, coefs, band=(1 / high, high))
        gradients = (gradients[:, None] @ whiteners)[:, 0]
        if (drift > self._band_width).any():
            self._band_width = min(2 * self._band_width, _MAX_BAND_WIDTH)

        drift += anchor.rounding_errors[active]
        norms = row_norms(gradients)
        growth = np.exp(self._decay_rate * norms)
        hessian_changes = (high + drift) * growth - 1
        min_curvatures = (1 / high - drift) / growth
        distance = distance_bound(hessian_changes * norms, min_curvatures, self._decay_rate)

        self._coefs[active] = coefs - (whiteners @ gradients[:, :, None])[:, :, 0]
        self._moved[active] = row_norms(points - gradients)
        allowed = self._held_out.allowed(self._coefs, self._moved)
        self._is_proved[active] = distance < allowed[active]
        return gradients

    def _gradients(
        self, active: IntArray, coefs: FloatArray, band: tuple[float, float]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the gradients in β, and the drift of `GlmProblem.fold_gradients`, in one pass."""
        problem = self._run.problem
        n_predictors = problem.penalty.n_predictors
        work = run_pass_work(problem.rows.n_rows, problem.n_coefs, n_predictors, len(active))
        self._budget.spend(Cost.of_work(work))
        gradients = self._run.penalties[active] * coefs
        drift = np.zeros(len(active))
        for part in self._parts:
            holders = (part.holder_table, part.table_lines[active])
            part_gradients, part_drift = part.problem.fold_gradients(
                part.at_anchor, holders, active, coefs, band
            )
            gradients += part_gradients
            drift += part_drift
        return gradients, drift

    def _first_band_width(self) -> float:
        """Guess how far the logarithm of most rows' curvature will move from the anchor's.

        A step of length t moves the predictors by t / √(Σ curvature), as a weighted mean square.
        """
        problem = self._run.problem
        lengths = row_norms(self._anchor.gradients[self._anchor.is_usable])
        total_curvature = self._parts[0].at_anchor.curvatures.sum()
        typical_move = lengths.max(initial=0.0) / np.sqrt(total_curvature)
        width = _BAND_MOVES * problem.steepness * typical_move
        if problem.factors is not None:
            width += np.abs(np.log(problem.factors)).max()
        return float(np.fmin(width, _MAX_BAND_WIDTH))


def _core_and_fringe(run: Run, anchor: Anchor) -> list[_Part]:
    """Return the core, and the fringe if it has rows. Only that needs a line for each fold."""
    folds = indices(len(run.folds))

    def part_of(rows: slice | IntArray, holder_table: Array, table_lines: IntArray) -> _Part:
        problem = run.problem.of_rows(rows)
        at_anchor = problem.row_terms(anchor.coef, anchor.core_whitener)
        return _Part(problem, at_anchor, holder_table, table_lines)

    held_by_none = np.full((1, run.core.stop - run.core.start), -1, dtype=np.int32)
    parts = [part_of(run.core, held_by_none, np.zeros_like(folds))]
    after_core = np.arange(run.core.stop, run.problem.rows.n_rows)
    fringe = np.concatenate([indices(run.core.start), after_core])
    if len(fringe):
        is_outside = (fringe < run.windows.starts[:, None]) | (run.windows.stops[:, None] <= fringe)
        holder_table = np.where(is_outside, folds.astype(np.int32)[:, None], np.int32(-1))
        parts.append(part_of(fringe, holder_table, folds))
    return parts
