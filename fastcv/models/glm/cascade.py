"""Held-out predictors for any folds. A fold stops at the first tier that can vouch for it."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks import batch_sizes
from fastcv.models.contract import Status
from fastcv.models.glm.descent import batched_descent
from fastcv.models.glm.newton import Iterates, minimise
from fastcv.models.glm.one_step import newton_step
from fastcv.models.glm.solution import Solution, distance_bound
from fastcv.models.glm.third_order import third_order_step

# Multiply-adds per Newton step that make it worth giving a thread a batch of its own.
_LEAST_SHARE = 1e8
# The proof costs as much as a step, and above this decrement it seldom holds.
_HOPEFUL_DECREMENT = 1e-3


def settle_folds(solution: Solution, fittable: BoolArray) -> None:
    """Find the predictor of every held-out row, each within `rtol` of a converged refit."""
    base = solution.base
    folds = solution.folds
    pending = np.flatnonzero(fittable)
    tiers = [newton_step, third_order_step, batched_descent] if folds.complementary else []
    for tier in tiers if solution.mapped else [*tiers, full_newton]:
        if len(pending):
            tier(solution, pending)
            pending = pending[solution.status[pending] != Status.SOLVED]
    if base.problem.penalty.strength == 0 and not solution.mapped:
        solution.status[pending] = Status.NO_OPTIMUM


def full_newton(solution: Solution, pending: IntArray) -> None:
    """Tier 4: Newton's method on each fold's own training rows."""
    base = solution.base
    folds = solution.folds
    problem = base.problem
    root = base.root

    def work(batch: IntArray) -> None:
        def is_settled(active: IntArray, now: Iterates) -> BoolArray:
            if not (now.decrement < _HOPEFUL_DECREMENT).any():
                return np.zeros(len(active), dtype=bool)
            # A unit step in the fold's own metric is at most this long in the base's.
            stretch: FloatArray = row_norms((root.T @ now.whitener).reshape(len(active), -1))
            own = distance_bound(now.decrement, 1 - now.noise, base.decay_rate * stretch)
            moved = row_norms((now.coefs - base.coef) @ root)
            return solution.is_within_tolerance(batch[active], moved, own * stretch)

        lists = folds.train_lists(batch)
        penalties = problem.penalty.of_folds(batch)
        start = np.array([solution.starts.get(fold, base.coef) for fold in batch])
        start = solution.optima.get(batch.tobytes(), (start,))[0]
        factors = problem.factors_of(batch)
        fits, settled = minimise(problem, lists, penalties, factors, start, is_settled)
        if settled.all() and not folds.complementary:
            solution.optima[batch.tobytes()] = fits.coefs, -penalties * fits.coefs
        solution.settle_at(batch[settled], fits.coefs[settled])

    per_fold = len(folds.train(pending[0])) + 4 * problem.size**2
    share = max(
        int(_LEAST_SHARE / (per_fold * problem.size**2)),
        -(-len(pending) // problem.rows.workers.n_threads),
    )
    solution.in_batches(work, pending, min(share, batch_sizes.MEMORY_ENTRIES // per_fold))
