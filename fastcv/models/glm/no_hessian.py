"""The way for many coefficients and few folds, where one Hessian costs more than all the passes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.products import Products
from fastcv.models.conjugate import Descent
from fastcv.models.contract import Status, Task
from fastcv.models.glm.own_rows import unsolved
from fastcv.models.glm.path import Objective, Outcome, Strength
from fastcv.models.glm.solution import SAFETY, margins

# From this many folds, it pays to start them all from the fit on all rows.
_MANY_FOLDS = 16


def solve_path(
    task: Task, objective: Objective, path: Sequence[Strength], products: Products, most_steps: int
) -> list[Outcome] | None:
    """None as soon as a fold is not proved within `most_steps`."""
    folds = task.folds
    p = task.rows.n_columns
    count = objective.n_predictors
    problems = [objective.problem(task.rows, strength) for strength in path]
    first = problems[0]
    intercept = objective.on_intercept is not None
    scales = first.penalty.overall[:p]
    strata = first.strata
    descent = Descent(
        products, first.derivatives, first.steepness, first.weight, scales, intercept, count
    )
    outcomes = [unsolved(task, objective) for _ in path]
    if task.wants_coefficients:
        shape = (1, len(folds), count, p + 1)
        centre = np.zeros(p)
        outcomes = [
            o._replace(coefficients=Coefficients(centre, np.zeros(shape))) for o in outcomes
        ]

    def with_intercept(penalties: FloatArray) -> FloatArray:
        return np.pad(penalties[:, : p + intercept], ((0, 0), (0, 1 - intercept)))

    def work(batch: IntArray) -> bool:
        weights = folds.train_counts(batch) * first.weight * first.factors_of(batch)[:, strata]
        tests = folds.tests.select(batch)
        coefs = np.repeat(base, len(batch), axis=0)

        def allowed(active: IntArray, predictors: FloatArray) -> FloatArray:
            if not task.wants_only_labels:
                return np.full(len(active), SAFETY * task.rtol)
            own = tests.select(active)
            nearest = own.reduce(margins(predictors[own.owners, :, own.rows]), np.minimum)
            return SAFETY * np.maximum(task.rtol, nearest)

        for problem, outcome in zip(problems, outcomes, strict=True):
            penalties = with_intercept(problem.penalty.of_folds(batch))
            coefs, found, proved = descent.solve(weights, penalties, coefs, allowed, most_steps)
            if not proved.all():
                return False
            held_out = found[tests.owners, :, tests.rows]
            outcome.predictors.reshape(-1, count)[folds.tests.positions(batch)] = held_out
            outcome.status[batch] = Status.SOLVED
            if outcome.coefficients:
                outcome.coefficients.values[0, batch] = coefs
            task.progress.advance(len(batch))
        return True

    base = np.zeros((1, count, p + 1))
    _ = descent.large
    if len(folds) >= _MANY_FOLDS:
        whole = first.weight[None], with_intercept(first.penalty.overall[None])
        base = descent.solve(*whole, base, lambda *_: np.full(1, task.rtol), most_steps)[0]
    batches = descent.batches(np.flatnonzero(objective.fittable))
    return outcomes if all(task.rows.workers.spread(work, batches)) else None
