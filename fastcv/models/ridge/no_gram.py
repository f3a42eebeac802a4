"""Folds of sparse or very large data, by conjugate gradients where that costs less."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.blocks.rows import Sums
from fastcv.errors import Declined
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.products import Products
from fastcv.models import conjugate
from fastcv.models.contract import Batch, Status
from fastcv.models.family import MOST_FACTORED
from fastcv.models.links import NUMBERS
from fastcv.models.ridge.problem import Problem

# The error that a prediction may have, as a part of y's spread: half of the tolerance.
_MOST_ERROR = 5e-10
# Products of two matrices that the direct methods take for all rows, and for each large fold.
_BASIS = 12
_FRAME = 3
# The tolerance has twice the digits of a logit's.
_USUAL_STEPS = 2 * conjugate.USUAL_STEPS


def solve(problem: Problem, alphas: FloatArray) -> Batch | None:
    """All folds, or None where a direct method is quicker or is needed. The alphas increase."""
    rows = problem.rows
    folds = problem.folds
    targets = problem.targets
    if alphas[0] == 0 or rows.is_remote:
        return None
    products = Products(rows)
    p = rows.n_columns
    size = min(rows.n_rows, rows.n_columns)
    direct = size * rows.n_rows * p * (2 if folds.complementary else len(folds))
    direct += size**3 * (_BASIS + _FRAME * len(folds) * (not folds.tests.single_rows))
    step = conjugate.step_cost(products, len(folds), 1) * len(alphas) * len(targets)
    steps = int(min(direct / step, conjugate.MOST_STEPS))
    # Leverages need the inverse, and are given for as long as it takes about a second.
    if problem.wants_coefficients and problem.model.is_wide(rows.n_rows, p):
        steps = conjugate.MOST_STEPS  # the dual has no coefficients
    elif steps <= _USUAL_STEPS or (problem.wants_leverage and size <= MOST_FACTORED):
        return None
    values = np.zeros((len(alphas), len(folds.tests.rows), len(targets)))
    coefs = np.zeros((len(alphas), len(folds) * problem.wants_coefficients, len(targets), p + 1))

    def work(descent: conjugate.Descent, t: int, batch: IntArray) -> bool:
        weights = folds.train_counts(batch) * problem.weight
        tests = folds.tests.select(batch)
        scales = np.pad(problem.fold_scales(batch), ((0, 0), (0, 1)))
        own = np.zeros((len(batch), 1, p + 1))
        most = _MOST_ERROR * (targets[t].std() or 1.0)
        for c in reversed(range(len(alphas))):
            given = weights, alphas[c] * scales, own, lambda active, _: np.full(len(active), most)
            own, found, proved = descent.solve(*given, steps)
            values[c, folds.tests.positions(batch), t] = found[tests.owners, 0, tests.rows]
            if problem.wants_coefficients:
                coefs[c, batch, t] = own[:, 0]
            if not proved.all():
                return False
        return True

    for t, target in enumerate(targets):
        shared = problem.weight, problem.squared_scales, problem.model.intercept
        descent = conjugate.Descent(products, partial(_derivatives, target), 0.0, *shared)
        batches = descent.batches(indices(len(folds)))
        if not all(rows.workers.spread(partial(work, descent, t), batches)):
            if size > MOST_FACTORED and products.cost < rows.n_rows * p:
                raise Declined("large sparse data needs scaled columns, or a larger alpha")
            return None
    status = np.full((len(alphas), len(folds)), Status.SOLVED)
    wanted = Coefficients(np.zeros(p), coefs) if problem.wants_coefficients else None
    return Batch(
        indices(len(alphas)), indices(len(folds)), values, NUMBERS, status, None, None, wanted
    )


def _derivatives(target: FloatArray, predictors: FloatArray) -> Sums:
    return predictors - target, np.broadcast_to(1.0, predictors.shape)
