"""Tier 3: a batch of folds descends together on the true gradient, one pass over X a step."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks import batch_sizes
from fastcv.kernels import batched
from fastcv.models.glm.frames import MOST_LOW_RANK_ROWS, DenseFrames, Frames, LowRankFrames
from fastcv.models.glm.solution import Solution, distance_bound

# Real data sets need up to about 20 passes. A fold that needs more is left to Newton's method.
_MOST_PASSES = 30
# A row may lose curvature down to this part of the base's before it counts against the bound.
_KEPT_CURVATURE = 1 / 8
# Folds per pass: enough for an efficient GEMM, few enough for their tile to stay in cache.
_BATCH = 256


def batched_descent(solution: Solution, pending: IntArray) -> None:
    base = solution.base
    problem = solution.base.problem
    folds = solution.folds
    if solution.mapped:
        frames_of, most = solution.mapped
        solution.in_batches(
            lambda batch: _descend(solution, batch, frames_of(batch)), pending, min(most, _BATCH)
        )
        return
    small = folds.tests.sizes[pending] <= max(1, MOST_LOW_RANK_ROWS // problem.penalty.n_vectors)
    if problem.rows.is_remote:  # a low-rank frame would fetch the fold's rows
        small &= folds.tests.single_rows
    layers = (len(folds.repeat_starts) - 1) / len(folds)
    dense_size = batch_sizes.MOST_ENTRIES / (4 * problem.size**2 + layers * folds.n_rows)

    def from_the_base(batch: IntArray) -> None:
        tests = folds.tests.select(batch)
        removals = problem.removals(base, base.whitener, tests.rows, problem.design(tests.rows))
        frames = LowRankFrames(base, tests, removals, problem.penalty.of_folds(batch))
        _descend(solution, batch, frames)

    def along_the_path(batch: IntArray) -> None:
        key = batch.tobytes()
        penalties = problem.penalty.of_folds(batch)
        at_base = np.tile(base.coef, (len(batch), 1))
        terms = base.held_out_terms.get(key) or problem.newton_terms(
            folds.tests.select(batch), at_base, problem.unit_factors(len(batch))
        )
        if np.count_nonzero(~small) <= dense_size:  # more would hold the Hessians of all folds
            base.held_out_terms[key] = terms
        frames = DenseFrames(base, terms, penalties)
        start, gradient = solution.optima.get(key, (at_base, None))
        gradient = frames.first_gradient if gradient is None else gradient + penalties * start
        frames.origins = (start - base.coef) @ base.root
        frames.first_gradient = gradient
        coefs, solved = _descend(solution, batch, frames)
        solution.optima.pop(key, None)
        if solved.all():
            solution.optima[key] = coefs, -penalties * coefs

    solution.in_batches(from_the_base, pending[small], _BATCH)
    solution.in_batches(along_the_path, pending[~small], int(min(_BATCH, dense_size)))


def _settle_labels(
    solution: Solution, batch: IntArray, frames: LowRankFrames, active: IntArray
) -> BoolArray:
    """Those of the active folds whose labels are sure after the first step, which takes no pass."""
    base = solution.base
    deltas = -frames.to_whitened(active, frames.gradients(active, frames.first_gradient[active]))
    moved = row_norms(deltas)
    coefs = frames.coefs(deltas)
    wobble = np.abs(frames.penalties[active] - base.penalty) @ base.variances + base.noise
    shift = base.decay_rate * moved
    left = (np.expm1(shift) - shift) / base.decay_rate + wobble * moved
    floor = frames.floor[active] * np.exp(-shift) - wobble
    distance = distance_bound(left, floor, base.decay_rate)
    sure = solution.has_sure_labels(batch[active], coefs, distance)
    solution.settle_at(batch[active[sure]], coefs[sure])
    return sure


def _descend(solution: Solution, batch: IntArray, frames: Frames) -> tuple[FloatArray, BoolArray]:
    """BFGS in each fold's frame. A fold leaves the batch once its gradient proves it close."""
    base = solution.base
    problem = solution.base.problem
    holder, layer = solution.folds.holders(batch)
    shortfall = np.maximum(_KEPT_CURVATURE * frames.assumed_penalties - frames.penalties, 0)
    lost_penalty = shortfall @ base.variances + base.noise

    def evaluate(active: IntArray, coefs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The gradient, and a lower bound on the Hessian, in the frame."""
        holders = (holder, layer[active])
        band = (_KEPT_CURVATURE, 1e300)
        raw, lost = problem.fold_gradients(base, holders, batch[active], coefs, band)
        gradients = frames.gradients(active, raw + frames.penalties[active] * coefs)
        return gradients, _KEPT_CURVATURE - (lost + lost_penalty[active]) / frames.floor[active]

    active = np.flatnonzero(frames.floor * _KEPT_CURVATURE > lost_penalty)
    if solution.only_labels and isinstance(frames, LowRankFrames) and problem.factors is None:
        active = active[~_settle_labels(solution, batch, frames, active)]
    gradients = frames.gradients(active, frames.first_gradient[active])
    points = np.zeros_like(gradients)
    final = np.empty((len(batch), problem.size))
    steps, changes = np.empty((2, _MOST_PASSES, len(batch), gradients.shape[1]))
    solved, converged = np.zeros((2, len(batch)), dtype=bool)
    for t in range(_MOST_PASSES):
        if len(active) == 0:
            break
        step = batched.bfgs_steps(steps[:t], changes[:t], active, gradients)
        deltas = frames.origins[active] + frames.to_whitened(active, points + step)
        final[active] = coefs = frames.coefs(deltas)
        new_gradients, floor = evaluate(active, coefs)
        new_gradients += frames.pull(active, points + step)
        steps[t, active] = step
        changes[t, active] = new_gradients - gradients

        stretch = frames.floor[active] ** -0.5
        moved = row_norms(deltas)
        length = row_norms(new_gradients)
        rate = base.decay_rate * stretch
        distance = distance_bound(length, floor, rate) * stretch
        solved[active] = solution.is_within_tolerance(batch[active], moved, distance)
        if solution.only_labels:
            solved[active] |= solution.has_sure_labels(batch[active], coefs, distance)
        # A fold that has converged but lost too much curvature can't be proved here.
        if_kept = distance_bound(length, np.full_like(floor, _KEPT_CURVATURE), rate) * stretch
        converged[active] = (floor <= 0) & solution.is_within_tolerance(
            batch[active], moved, if_kept
        )
        going = ~solved[active] & ~converged[active] & np.isfinite(length)

        # A step that ends steeper uphill than it began downhill only teaches BFGS the curvature.
        taken = (np.einsum("fk,fk->f", new_gradients + gradients, step) <= 0)[:, None]
        points = (points + taken * step)[going]
        gradients = np.where(taken, new_gradients, gradients)[going]
        active = active[going]
    solution.settle_at(batch[solved], final[solved])
    solution.starts.update(zip(batch[converged], final[converged], strict=True))
    return final, solved
