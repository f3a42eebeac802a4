"""Solves a GLM by conjugate gradients, for where one Hessian costs more than all the passes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.products import Products
from fastcv.models.conjugate import ConjugateGradients
from fastcv.models.conjugate_cost import StepAllowance
from fastcv.models.contract import Status, Task
from fastcv.models.glm.bounds import SAFETY, margins
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.routes import OverBudget

# From this many folds, it pays to start them all from the fit on all rows.
_MANY_FOLDS = 16


def solve_path(
    task: Task,
    objective: GlmObjective,
    strengths: Sequence[Strength],
    products: Products,
    allowance: StepAllowance,
) -> Iterator[GlmOutcome]:
    """Yield all folds for each strength, once the whole path is solved.

    Raises `OverBudget` as soon as a fold is not proved close to its optimum within its allowance of
    conjugate-gradient steps, and the task then takes another route.
    """
    folds = task.folds
    n_columns = task.rows.n_columns
    n_predictors = objective.n_predictors
    has_intercept = objective.intercept_penalty is not None
    problems = [objective.problem(task.rows, strength) for strength in strengths]
    outcomes = [_empty_outcome(task, n_predictors) for _ in strengths]
    first = problems[0]  # they differ only in their penalties
    strata = first.strata
    solver = ConjugateGradients(
        products,
        first.derivatives,
        steepness=first.steepness,
        weight=first.weight,
        squared_scales=first.penalty.overall[:n_columns],
        has_intercept=has_intercept,
        n_predictors=n_predictors,
    )

    def for_one_predictor(penalties: FloatArray) -> FloatArray:
        """Return the penalties as (folds, columns + 1), with a 0 for a missing intercept."""
        if has_intercept:
            return np.array(penalties[:, : n_columns + 1], order="C")
        return np.pad(penalties[:, :n_columns], ((0, 0), (0, 1)))

    start = np.zeros((1, n_predictors, n_columns + 1))
    if len(folds) >= _MANY_FOLDS:
        start = solver.solve(
            weights=first.weight[None],
            penalties=for_one_predictor(first.penalty.overall[None]),
            start=start,
            tolerances=lambda _active, _predictors: np.full(1, task.rtol),
            allowance=allowance,
        ).coefs

    def solve_batch(batch: IntArray) -> None:
        """Fill in some folds. Each strength starts from their fits under the one before."""
        weights = folds.train_counts(batch) * first.weight * first.factors_of(batch)[:, strata]
        test_sets = folds.test_sets.select(batch)
        coefs = np.repeat(start, len(batch), axis=0)
        for problem, outcome in zip(problems, outcomes, strict=True):
            fit = solver.solve(
                weights=weights,
                penalties=for_one_predictor(problem.penalty.of_folds(batch)),
                start=coefs,
                tolerances=partial(_tolerances, task, test_sets),
                allowance=allowance,
            )
            if not fit.proved.all():
                raise OverBudget
            coefs = fit.coefs
            held_out = fit.predictors[test_sets.list_numbers, :, test_sets.rows]
            outcome.predictors.reshape(-1, n_predictors)[folds.test_sets.positions(batch)] = (
                held_out
            )
            outcome.status[batch] = Status.SOLVED
            if outcome.coefficients:
                outcome.coefficients.values[0, batch] = coefs
            task.progress.advance(len(batch))

    batches = solver.batches(np.flatnonzero(objective.fittable))
    for _ in task.rows.workers.map_nested(solve_batch, batches):
        pass
    return iter(outcomes)


def _empty_outcome(task: Task, n_predictors: int) -> GlmOutcome:
    """Return an outcome to fill in, with room for the coefficients if they are wanted."""
    coefficients = None
    if task.wants_coefficients:
        n_columns = task.rows.n_columns
        values = np.zeros((1, len(task.folds), n_predictors, n_columns + 1))
        coefficients = Coefficients(np.zeros(n_columns), values)
    return GlmOutcome.unsolved(task.folds, n_predictors, coefficients)


def _tolerances(
    task: Task, test_sets: Segments, active: IntArray, predictors: FloatArray
) -> FloatArray:
    """Return the error that each active fold's linear predictors may have, (active folds,).

    `test_sets` has the held-out rows of the whole batch. If only their labels are wanted, the error
    may be as large as the smallest move that would change one.
    """
    if not task.wants_only_labels:
        return np.full(len(active), SAFETY * task.rtol)
    active_tests = test_sets.select(active)
    held_out = predictors[active_tests.list_numbers, :, active_tests.rows]
    smallest_margins = active_tests.reduce(margins(held_out), np.minimum)
    return SAFETY * np.maximum(task.rtol, smallest_margins)
