"""Tier 3: a batch of folds descends together on the true gradient, one pass over X a step."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import FloatArray, IntArray, row_norms
from fastcv.engines.logistic.frames import MOST_LOW_RANK_ROWS, DenseFrames, Frames, LowRankFrames
from fastcv.engines.logistic.solution import Solution, distance_bound
from fastcv.kernels import batched, logistic

# Real data sets need up to about 20 passes. A fold that needs more is left to Newton's method.
_MOST_PASSES = 30
# A row may lose curvature down to this part of the base's before it counts against the bound.
_KEPT_CURVATURE = 1 / 8
# Folds per pass: enough for an efficient GEMM, few enough for a tile of logits to stay in cache.
_BATCH = 256
# Entries that a batch's dense frames, or its table of held-out rows, may have.
_BATCH_ENTRIES = 2**25


def batched_descent(solution: Solution, pending: IntArray) -> None:
    problem, folds = solution.base.problem, solution.folds
    small = folds.tests.sizes[pending] <= MOST_LOW_RANK_ROWS
    layers = (len(folds.repeat_starts) - 1) / len(folds)
    dense_size = _BATCH_ENTRIES / (4 * problem.size**2 + layers * folds.n_rows)

    def run(kind: type[LowRankFrames | DenseFrames], chosen: IntArray, size: int) -> None:
        def work(batch: IntArray) -> None:
            penalties = problem.penalty.of_folds(folds, batch)
            _descend(solution, batch, kind(solution.base, folds.tests.select(batch), penalties))

        solution.in_batches(work, chosen, size)

    run(LowRankFrames, pending[small], _BATCH)
    run(DenseFrames, pending[~small], int(min(_BATCH, dense_size)))


def _descend(solution: Solution, batch: IntArray, frames: Frames) -> None:
    """BFGS in each fold's frame. A fold leaves the batch once its gradient proves it close."""
    base, problem = solution.base, solution.base.problem
    holder, layer = solution.folds.holders(batch)
    per_row = [problem.sign, problem.weight, base.curvatures, base.reach, holder]
    shortfall = np.maximum(_KEPT_CURVATURE * frames.assumed_penalties - frames.penalties, 0)
    lost_penalty = shortfall @ base.variances + base.noise

    def evaluate(active: IntArray, coefs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The gradient, and a lower bound on the Hessian, in the frame."""
        raw, lost = problem.rows.sum(
            logistic.fold_gradients,
            per_row,
            *(layer[active], batch[active], problem.centre, coefs, _KEPT_CURVATURE, 1e300),
            cost=(len(active) + 4) * problem.gradient_cost,
        )
        gradients = frames.gradients(active, raw + frames.penalties[active] * coefs)
        return gradients, _KEPT_CURVATURE - (lost + lost_penalty[active]) / frames.floor[active]

    active = np.flatnonzero(frames.floor * _KEPT_CURVATURE > lost_penalty)
    points = np.zeros((len(active), problem.size))
    gradients = frames.gradients(active, frames.first_gradient[active])
    steps = np.empty((_MOST_PASSES, len(batch), problem.size))
    changes, final = np.empty_like(steps), np.empty_like(steps[0])
    solved, converged = np.zeros((2, len(batch)), dtype=bool)
    for t in range(_MOST_PASSES):
        if len(active) == 0:
            break
        step = batched.bfgs_steps(steps[:t], changes[:t], active, gradients)
        deltas = frames.to_whitened(active, points + step)
        final[active] = coefs = frames.coefs(deltas)
        new_gradients, floor = evaluate(active, coefs)
        steps[t, active], changes[t, active] = step, new_gradients - gradients

        stretch, moved = frames.floor[active] ** -0.5, row_norms(deltas)
        length, reach = row_norms(new_gradients), base.widest_reach * stretch
        distance = distance_bound(length, floor, reach) * stretch
        solved[active] = solution.is_within_tolerance(batch[active], moved, distance)
        # A fold that has converged but lost too much curvature can't be proved here.
        if_kept = distance_bound(length, np.full_like(floor, _KEPT_CURVATURE), reach) * stretch
        converged[active] = (floor <= 0) & solution.is_within_tolerance(
            batch[active], moved, if_kept
        )
        going = ~solved[active] & ~converged[active] & np.isfinite(length)

        # A step that ends steeper uphill than it began downhill only teaches BFGS the curvature.
        taken = (np.einsum("fk,fk->f", new_gradients + gradients, step) < 0)[:, None]
        points = (points + taken * step)[going]
        gradients, active = np.where(taken, new_gradients, gradients)[going], active[going]
    solution.settle_at(batch[solved], final[solved])
    solution.starts.update(zip(batch[converged], final[converged], strict=True))
