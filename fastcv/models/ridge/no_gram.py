"""Solves the folds of sparse or very large data by conjugate gradients."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.products import Products
from fastcv.fold_stats.sparsity import is_worth_skipping_zeros
from fastcv.models.conjugate import ConjugateGradients
from fastcv.models.conjugate_cost import StepAllowance
from fastcv.models.conjugate_rows import Derivatives
from fastcv.models.contract import Batch, Status
from fastcv.models.family import MAX_FACTORED
from fastcv.models.links import IDENTITY
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.sparse_gram import SparseGram, factoring_cost
from fastcv.routes import OverBudget

# The error that a prediction may have, relative to std(y): half of the tolerance.
_MAX_ERROR = 5e-10
# A step of refinement only samples the rounding error, so it must be within this share of that.
_LAST_STEP_SHARE = 0.1
# A fold is factored once its steps have cost as much as that would, but not before so many.
_MIN_STEPS = 40


def solve(problem: RidgeProblem, alphas: FloatArray, allowance: StepAllowance) -> Batch:
    """Return all folds for these increasing, positive alphas, without y's centre, the `offset`.

    Raises `OverBudget` as soon as a fold is not proved close to its optimum within its allowance of
    conjugate-gradient steps, and the task then takes another route. On sparse rows of few enough
    columns, that fold alone is first solved from its Gram matrix.
    """
    rows = problem.rows
    folds = problem.folds
    n_targets = len(problem.targets)
    values = np.zeros((len(alphas), len(folds.test_sets.rows), n_targets))
    coefficients = None
    if problem.wants_coefficients:
        shape = (len(alphas), len(folds), n_targets, rows.n_columns + 1)
        coefficients = Coefficients(np.zeros(rows.n_columns), np.zeros(shape))

    may_factor = is_worth_skipping_zeros(rows.X) and rows.n_columns <= MAX_FACTORED
    factoring = factoring_cost(rows.n_columns)
    sparse_gram = cache(partial(SparseGram, problem))
    if may_factor:
        n_steps = max(_MIN_STEPS, int(factoring.seconds / allowance.cost_per_fit.seconds))
        allowance = replace(allowance, max_steps=min(allowance.max_steps, n_steps))

    def solve_batch(solver: ConjugateGradients, target: int, batch: IntArray) -> None:
        """Fill in one target on some folds. Each alpha starts from the next larger one's fit."""
        weights = folds.train_counts(batch) * problem.weight
        test_sets = folds.test_sets.select(batch)
        batch_rows = solver.batch(weights, test_sets)
        squared_scales = np.pad(problem.fold_scales(batch), ((0, 0), (0, 1)))  # a free intercept
        tolerance = _MAX_ERROR * (problem.targets[target].std() or 1.0)
        coefs = np.zeros((len(batch), 1, rows.n_columns + 1))
        for candidate in reversed(range(len(alphas))):
            fit = solver.solve(
                batch_rows,
                penalties=alphas[candidate] * squared_scales,
                start=coefs,
                tolerances=lambda active, _: np.full(len(active), tolerance),
                allowance=allowance,
            )
            coefs = fit.coefs
            for i in np.flatnonzero(~fit.proved).tolist():
                if not may_factor:
                    raise OverBudget
                allowance.budget.spend(factoring)
                positions = slice(test_sets.starts[i], test_sets.starts[i + 1])
                fit.held_out[positions, 0], coefs[i, 0] = sparse_gram().solve(
                    problem.targets[target],
                    weight=weights[i],
                    penalty=alphas[candidate] * squared_scales[i],
                    held_out=test_sets[i],
                    tolerance=_LAST_STEP_SHARE * tolerance,
                )
            values[candidate, folds.test_sets.positions(batch), target] = fit.held_out[:, 0]
            if coefficients is not None:
                coefficients.values[candidate, batch, target] = coefs[:, 0]

    products = Products(
        rows,
        weight=problem.weight,
        squared_scales=problem.squared_scales,
        intercept_penalty=0.0 if problem.model.intercept else None,
    )
    for target in range(n_targets):
        solver = ConjugateGradients(
            products,
            partial(_squared_error, problem.targets[target]),
            steepness=0.0,  # the squared error's curvature never changes
            weight=problem.weight,
            n_fits=len(alphas) * len(folds),
        )
        solver.in_batches(partial(solve_batch, solver, target), indices(len(folds)))
    return Batch(
        candidates=indices(len(alphas)),
        folds=indices(len(folds)),
        values=values,
        link=IDENTITY,
        status=np.full((len(alphas), len(folds)), Status.SOLVED),
        coefficients=coefficients,
    )


def _squared_error(target: FloatArray, rows: IntArray) -> Derivatives:
    """Return what gives the first and second derivatives of ½ (predictor − target)² on the rows."""
    own_target = target[rows]
    return lambda predictors: (predictors - own_target, np.ones_like(predictors))
