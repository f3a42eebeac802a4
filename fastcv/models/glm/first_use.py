"""Spares a new installation's first small jobs the compiling of the cascade's quick tiers.

Newton's method on each fold's own rows needs only the kernels of the fit on all rows. The tiers
before it take longer to compile than those, and on a small job they save a fraction of a second.
"""

from __future__ import annotations

import numpy as np

from fastcv import kernel_cache
from fastcv.arrays import BoolArray
from fastcv.models.contract import Status, Task
from fastcv.models.glm.cascade import full_newton
from fastcv.models.glm.routes import hessian_work
from fastcv.models.glm.solution import CascadeSolution
from fastcv.routes import Budget, Cost, KernelState

# The tiers are compiled once their lack has cost all jobs this long: about half of what it takes.
_MAX_SECONDS_LOST = 3.0
# The Hessians that a fold takes from the fit on all rows, as counted on wdbc.
_HESSIANS = 5


def settle_while_uncompiled(
    task: Task, solution: CascadeSolution, fittable: BoolArray
) -> BoolArray:
    """Run Newton's method on the `fittable` folds, if compiling the other tiers would not repay.

    Returns the folds that are left for the cascade, (folds,).
    """
    pending = np.flatnonzero(fittable)
    is_taken_as_compiled = task.planner.kernels in (KernelState.LOADED, KernelState.CACHED)
    if is_taken_as_compiled or not task.folds.complementary or not len(pending):
        return fittable
    problem = solution.base.problem
    kind = f"{type(problem).__name__}-cascade"
    if task.folds.test_sets.single_rows:
        kind += "-loo"
    work = hessian_work(problem.rows.n_rows, problem.n_coefs, problem.penalty.n_predictors)
    seconds = Cost.of_work(_HESSIANS * len(pending) * work).seconds
    if kernel_cache.is_compiled(kind):
        return fittable
    if kernel_cache.seconds_lost(kind) + seconds > _MAX_SECONDS_LOST:
        kernel_cache.mark_compiled(kind)
        return fittable

    kernel_cache.add_seconds_lost(kind, seconds)
    # The route's budget is for the quick tiers. This work must not make it hand over to another.
    solution.budget = Budget()
    full_newton(solution, pending)
    solution.budget = task.budget
    return fittable & (solution.status != Status.SOLVED)
