"""Finds the held-out linear predictors of any folds, by ever dearer methods, the *tiers*.

All start from the *base*, which is the fit on all rows. A fold is *settled* by the first tier that
proves it close to its own optimum.
"""

from __future__ import annotations

import math

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks import batch_sizes
from fastcv.models.contract import Status
from fastcv.models.glm.descent import batched_descent
from fastcv.models.glm.measured_step import measured_step
from fastcv.models.glm.newton import fit_folds
from fastcv.models.glm.one_step import newton_step
from fastcv.models.glm.solution import CascadeSolution, WarmStart
from fastcv.models.glm.third_order import third_order_step

# Multiply-adds per Newton step that make it worth giving a thread a batch of its own.
_MIN_WORK_PER_THREAD = 1e8


def settle_folds(solution: CascadeSolution, fittable: BoolArray) -> None:
    """Fill in `solution` for the `fittable` folds, each within `rtol` of a converged refit.

    All tiers but the last need folds that train on all rows but their own. Behind fitted pipeline
    steps there is no last tier, and the caller takes on the folds that remain. Otherwise such a
    fold is left to scikit-learn, and marked `NO_OPTIMUM` if there is no penalty.
    """
    tiers = []
    if solution.folds.complementary:
        tiers += [newton_step, third_order_step, measured_step, batched_descent]
    if solution.mapped is None:
        tiers.append(full_newton)
    pending = np.flatnonzero(fittable)
    for tier in tiers:
        if len(pending):
            tier(solution, pending)
            pending = pending[solution.status[pending] != Status.SOLVED]
    if solution.base.problem.penalty.strength == 0 and solution.mapped is None:
        solution.status[pending] = Status.NO_OPTIMUM


def full_newton(solution: CascadeSolution, pending: IntArray) -> None:
    """Run tier 4 on the pending folds: Newton's method on each one's own training rows.

    A fold starts from its optimum under the previous penalty, or else where descent converged, or
    else from the base. Those that are proved are recorded in `solution`.
    """
    base = solution.base
    folds = solution.folds
    problem = base.problem
    cholesky = base.cholesky
    decay_rate = base.decay_rate

    def solve_batch(batch: IntArray) -> None:
        def is_close(active: IntArray, coefs: FloatArray, distance: FloatArray) -> BoolArray:
            moved = row_norms((coefs - base.coef) @ cholesky)
            return solution.is_within_tolerance(batch[active], moved, distance)

        key = batch.tobytes()
        if key in solution.warm_starts:
            start = solution.warm_starts[key].coefs
        else:
            start = np.array([solution.unproved_coefs.get(fold, base.coef) for fold in batch])
        penalties = problem.penalty.of_folds(batch)
        coefs, is_proved = fit_folds(
            problem,
            trains=folds.train_lists(batch),
            penalties=penalties,
            factors=problem.factors_of(batch),
            start=start,
            metric_root=cholesky,
            decay_rates=np.full(len(batch), decay_rate),
            is_close=is_close,
            budget=solution.budget,
        )
        if is_proved.all() and not folds.complementary:
            solution.warm_starts[key] = WarmStart.at_optimum(coefs, penalties)
        solution.accept_coefs(batch[is_proved], coefs[is_proved])

    # A fold holds its list of training rows, and a Hessian and a whitener for each of two iterates.
    entries_per_fold = len(folds.train(pending[0])) + 4 * problem.n_coefs**2
    worth_a_thread = int(_MIN_WORK_PER_THREAD / (entries_per_fold * problem.n_coefs**2))
    per_thread = math.ceil(len(pending) / problem.rows.workers.n_threads)
    in_memory = batch_sizes.MEMORY_ENTRIES // entries_per_fold
    solution.in_batches(solve_batch, pending, min(max(worth_a_thread, per_thread), in_memory))
