"""Takes the closed-form step of leave-one-out on sparse rows, and measures what its proof needs.

The *base* is the fit on all rows, and u is a row *whitened* by its Hessian. Leaving out row i moves
predictor j in proportion to u_j·u_i. Tier 2 bounds that by the largest |u_j|, which one rare
category makes far too large for every fold. Here half a pass finds the largest u_j·u_i itself, and
the sum of their cubes that takes the tensor's place. docs/methods/logistic.md has the bound.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastcv.arrays import IntArray, row_norms
from fastcv.models.glm.bounds import SAFETY, distance_bound
from fastcv.models.glm.one_step import has_closed_forms
from fastcv.models.glm.remainder import SingleRows
from fastcv.models.glm.routes import gradient_work
from fastcv.models.glm.scalar import ScalarProblem
from fastcv.models.glm.solution import CascadeSolution
from fastcv.routes import Cost

MEASURING_SHARE = 0.06
"""The time of this tier for a fold, as a part of a pass in double precision, by measurement."""
# Folds per batch: enough to share the calls from Python, few enough for their vectors to be cached.
_BATCH_FOLDS = 512


def can_measure(solution: CascadeSolution, n_folds: int) -> bool:
    """Return whether this tier takes on so many folds. It gives no coefficients."""
    problem = solution.base.problem
    if not has_closed_forms(solution) or solution.coefs is not None:
        return False
    assert isinstance(problem, ScalarProblem)
    return problem.skips_zeros and solution.suits_single_precision(n_folds)


def measured_step(solution: CascadeSolution, pending: IntArray) -> None:
    """Take the step for each pending fold, if it `can_measure`, and accept those that it proves."""
    if can_measure(solution, len(pending)):
        step = partial(_take_steps, solution, solution.single_rows())
        solution.in_batches(step, pending, _BATCH_FOLDS)


def _take_steps(solution: CascadeSolution, single: SingleRows, batch: IntArray) -> None:
    """Take Newton's step d = f u for each fold, and a second that cancels what it leaves.

    That is the tensor's term, and the gradient of the fold's own penalty. Only the second step's
    effect on the held-out row is worked out.
    """
    base = solution.base
    problem = base.problem
    assert isinstance(problem, ScalarProblem)
    work = len(batch) * gradient_work(problem.rows.n_rows, problem.n_coefs, 1)
    solution.budget.spend(Cost.of_work(MEASURING_SHARE * work))
    rows = solution.folds.test_sets.rows[batch]
    norms = base.norms[rows]
    curvatures = base.curvatures[rows]
    whitened = problem.design(rows) @ base.whitener
    directions = whitened @ base.whitener.T  # H⁻¹z
    squared_norms = np.einsum("fk,fk->f", whitened, whitened)
    one_minus_leverage = 1 - curvatures * squared_norms
    f = base.residuals[rows] / one_minus_leverage
    moved = np.abs(f) * norms

    cubes = single.cubes(base, directions, norms)
    third = problem.third_derivatives(base.predictors[rows], problem.target[rows], curvatures)
    of_other_rows = cubes.sums - third * squared_norms**3
    penalty_changes = problem.penalty.of_folds(batch) - base.penalty
    gradients = base.gradient + penalty_changes * (base.coef + f[:, None] * directions)
    second_move = np.einsum("fk,fk->f", directions, gradients) + f * f * of_other_rows / 2
    predictors = base.predictors[rows] + f * squared_norms - second_move / one_minus_leverage

    log_change = problem.steepness * np.abs(f) * cubes.max_moves
    hessian_error = np.abs(penalty_changes) @ base.inverse_diagonal + base.rounding_error
    second_gradient = row_norms(gradients @ base.whitener) + log_change * moved / 2
    second_step = second_gradient / np.abs(one_minus_leverage)
    growth = np.exp(log_change + base.decay_rate * second_step)
    gradient_norm = (log_change**2 * growth / 6 + base.rounding_error) * moved
    gradient_norm += (growth - 1 + hessian_error) * second_step
    min_curvature = one_minus_leverage / growth - hessian_error
    error = norms * distance_bound(gradient_norm, min_curvature, base.decay_rate)
    error += f * f * cubes.errors / (2 * np.abs(one_minus_leverage))

    share = SAFETY * solution.rtol
    size = np.abs(predictors) / (1 + share)
    allowed = share * np.maximum(1.0, size)
    if solution.only_labels:
        allowed = np.maximum(allowed, SAFETY * size)
    solution.accept_proved(batch, predictors, error < allowed)
