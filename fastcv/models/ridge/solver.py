"""Runs ridge regression by the task's route, for one group of similar alphas at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.errors import Declined
from fastcv.models.class_weights import with_class_weights
from fastcv.models.conjugate_cost import StepAllowance
from fastcv.models.contract import Batch, Status, Task, Workload
from fastcv.models.links import IDENTITY, SCORES
from fastcv.models.ridge import mapped, no_gram, tall, wide, windows
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.routes import solves_by_windows, step_of_all_fits
from fastcv.models.ridge.spec import Ridge
from fastcv.routes import OverBudget, RouteName

# One decomposition covers alphas up to this factor apart: each is then within 1e4 of the middle
# one, and loses at most 4 digits.
_ALPHA_SPAN = 1e8


def solve(task: Task[Ridge]) -> Iterator[Batch]:
    """Yield the held-out predictions, or a classifier's scores, of every fold and alpha.

    A classifier's fold whose training rows lack a class is marked `RESCUE`, for scikit-learn to
    refit.
    """
    if task.n_classes == 1:
        raise Declined("y has only one class")
    if task.models[0].class_weight:
        yield from with_class_weights(task)
        return
    problem = RidgeProblem.of(task)
    link = SCORES if task.n_classes else IDENTITY
    has_every_class = None
    if task.n_classes and task.target.ndim == 1:
        has_every_class = task.folds.trains_on_all(task.target, task.n_classes)
    alphas = np.array([model.alpha for model in task.models])
    if task.route == RouteName.CONJUGATE_GRADIENTS:
        batches = _by_conjugate_gradients(task, problem, alphas)
    else:
        batches = _by_the_direct_method(task, problem, alphas)
    for batch in batches:
        if has_every_class is not None:
            batch.status[:, ~has_every_class[batch.folds]] = Status.RESCUE
        yield replace(batch, link=link)


def _by_the_direct_method(
    task: Task[Ridge], problem: RidgeProblem, alphas: FloatArray
) -> Iterator[Batch]:
    """Yield batches by factoring matrices, for one group of similar alphas at a time.

    Behind fitted pipeline steps (`maps`) each fold has its own Gram matrix. Otherwise the folds
    share the kernel matrix of X's rows if X is wide, or the Gram matrix of its columns if it is
    tall. The folds of a backtest on tall X share running sums.
    """
    is_wide = problem.model.is_wide(task.rows.n_rows, task.rows.n_columns)
    for candidates in _similar_alphas(alphas):
        if task.maps:
            models = [task.models[candidate] for candidate in candidates]
            batches = mapped.solve(replace(task, models=models), problem)
        elif is_wide:
            batches = map(problem.with_offset, wide.solve(problem, alphas[candidates]))
        elif solves_by_windows(task.folds):
            batches = map(problem.with_offset, windows.solve(problem, alphas[candidates]))
        else:
            batches = map(problem.with_offset, tall.solve(problem, alphas[candidates]))
        for batch in batches:
            yield replace(batch, candidates=candidates)


def _by_conjugate_gradients(
    task: Task[Ridge], problem: RidgeProblem, alphas: FloatArray
) -> Iterator[Batch]:
    """Yield one batch for each group of alphas, the largest first.

    Raises `OverBudget` at the first group that it can't finish, as it never can an alpha of zero.
    """
    workload = Workload.of(task)
    allowance = StepAllowance.of(
        task.budget,
        seconds=task.budget.seconds,
        step_of_all_fits=step_of_all_fits(workload),
        n_fits=workload.n_fits * len(problem.targets),
    )
    for candidates in reversed(_similar_alphas(alphas)):
        if alphas[candidates[0]] == 0:
            raise OverBudget
        batch = no_gram.solve(problem, alphas[candidates], allowance)
        yield replace(problem.with_offset(batch), candidates=candidates)


def _similar_alphas(alphas: FloatArray) -> list[IntArray]:
    """Return groups of candidates that can share a decomposition, in order of increasing alpha.

    Zeros form a group of their own.
    """
    if not np.isfinite(alphas).all():
        raise Declined("alpha is infinite")
    groups = []
    remaining = np.argsort(alphas)
    while len(remaining):
        is_near = alphas[remaining] <= _ALPHA_SPAN * alphas[remaining[0]]
        groups.append(remaining[is_near])
        remaining = remaining[~is_near]
    return groups
