"""Solves a GLM by conjugate gradients, for where one Hessian costs more than all the passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices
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
# That fit is no fold's optimum, so a closer one than this would not shorten their steps.
_START_TOLERANCE = 1e-2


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
    problems = [objective.problem(task.rows, strength, products.centre) for strength in strengths]
    outcomes = [_empty_outcome(task, n_predictors) for _ in strengths]
    first = problems[0]  # they differ only in their penalties
    strata = first.strata
    typical_weight = first.weight
    if len(folds) < _MANY_FOLDS:
        typical_weight = typical_weight * folds.train_counts(indices(len(folds))).mean(axis=0)
    solver = ConjugateGradients(
        products,
        lambda rows: replace(first, target=first.target[rows]).derivatives,
        steepness=first.steepness,
        weight=typical_weight,
        n_fits=len(folds) * len(problems),
        strength=first.penalty.strength,
        n_predictors=n_predictors,
    )

    def for_one_predictor(penalties: FloatArray) -> FloatArray:
        """Return the penalties as (folds, columns + 1), with a 0 for a missing intercept."""
        if has_intercept:
            return np.array(penalties[:, : n_columns + 1], order="C")
        return np.pad(penalties[:, :n_columns], ((0, 0), (0, 1)))

    # For each strength, what is added to a fold's last coefficients to start it.
    shifts = np.zeros((len(problems), 1, n_predictors, n_columns + 1))
    middle = problems[len(problems) // 2]
    rough = solver.pilot(for_one_predictor(middle.penalty.overall[None]))
    if len(problems) == 1:
        shifts[0] = rough
    if len(folds) >= _MANY_FOLDS:
        all_rows = solver.batch(typical_weight[None])
        last = np.zeros_like(rough)
        for problem, shift in zip(problems, shifts, strict=True):
            overall = solver.solve(
                all_rows,
                penalties=for_one_predictor(problem.penalty.overall[None]),
                start=last + shift,
                tolerances=lambda *_: np.full(1, _START_TOLERANCE),
                allowance=allowance,
            ).coefs
            shift[:] = overall - last
            last = overall

    def solve_batch(batch: IntArray) -> None:
        """Fill in some folds. Each strength starts from their fits under the one before."""
        weights = folds.train_counts(batch) * first.weight * first.factors_of(batch)[:, strata]
        rows = solver.batch(weights, folds.test_sets.select(batch))
        coefs = np.zeros((len(batch), n_predictors, n_columns + 1))
        for problem, shift, outcome in zip(problems, shifts, outcomes, strict=True):
            fit = solver.solve(
                rows,
                penalties=for_one_predictor(problem.penalty.of_folds(batch)),
                start=coefs + shift,
                tolerances=partial(_tolerances, task),
                allowance=allowance,
            )
            if not fit.proved.all():
                raise OverBudget
            coefs = fit.coefs
            positions = folds.test_sets.positions(batch)
            outcome.predictors.reshape(-1, n_predictors)[positions] = fit.held_out
            outcome.status[batch] = Status.SOLVED
            if outcome.coefficients:
                outcome.coefficients.values[0, batch] = coefs
            task.progress.advance(len(batch))

    solver.in_batches(solve_batch, np.flatnonzero(objective.fittable))
    return iter(outcomes)


def _empty_outcome(task: Task, n_predictors: int) -> GlmOutcome:
    """Return an outcome to fill in, with room for the coefficients if they are wanted."""
    coefficients = None
    if task.wants_coefficients:
        n_columns = task.rows.n_columns
        values = np.zeros((1, len(task.folds), n_predictors, n_columns + 1))
        coefficients = Coefficients(np.zeros(n_columns), values)
    return GlmOutcome.unsolved(task.folds, n_predictors, coefficients)


def _tolerances(task: Task, test_sets: Segments, held_out: Callable[[], FloatArray]) -> FloatArray:
    """Return the error that the linear predictors of each of these folds may have, (folds,).

    If only the labels of their held-out rows are wanted, the error may be as large as the smallest
    move that would change one.
    """
    if not task.wants_only_labels:
        return np.full(len(test_sets), SAFETY * task.rtol)
    smallest_margins = test_sets.reduce(margins(held_out()), np.minimum)
    return SAFETY * np.maximum(task.rtol, smallest_margins)
