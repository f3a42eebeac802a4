"""Solves one fold of sparse rows from its own Gram matrix, where conjugate gradients stop short.

Under a small alpha they take many steps, and their bound magnifies the gradient's rounding by
1 / alpha. A Cholesky factor does neither, and iterative refinement shows the error that is left.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from fastcv.arrays import FloatArray, IntArray
from fastcv.fold_stats.grams import sparse_design
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.routes import Cost, OverBudget

# Forming and copying one entry of the Gram matrix, in multiply-adds of equal time.
_ENTRY_WORK = 60
# The solve, a step that removes most of its rounding error, and one that measures the rest.
_STEPS = 3
# The second step must be this much shorter than the first, or the factor is too inexact to trust.
_MAX_CONTRACTION = 1e-3


def factoring_cost(n_columns: int) -> Cost:
    """Return the cost of one fold at one alpha."""
    return Cost.of_work(n_columns**2 * (n_columns / 6 + _ENTRY_WORK), entries=n_columns**2)


class SparseGram:
    """Holds the rows as (x − centre, 1), or as they are if the model has no intercept."""

    def __init__(self, problem: RidgeProblem) -> None:
        self._has_intercept = problem.model.intercept
        self._centre = problem.centre
        self._Z = sparse_design(problem.rows, self._centre)
        if not self._has_intercept:
            self._Z = self._Z[:, :-1]

    def solve(
        self,
        target: FloatArray,
        *,
        weight: FloatArray,
        penalty: FloatArray,
        held_out: IntArray,
        tolerance: float,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the held-out predictions, and the coefficients on X with the intercept last.

        `weight` is (rows,) and `penalty` is (columns + 1,). Raises `OverBudget` unless the last
        step of refinement moves no prediction by more than the tolerance.
        """
        train = np.flatnonzero(weight)
        Z = self._Z[train]
        penalty = penalty[: Z.shape[1]]
        weighted_columns = sparse.csr_array(Z.T * weight[train])
        gram = (weighted_columns @ Z).toarray()
        gram[np.diag_indices_from(gram)] += penalty
        try:
            factor = linalg.cho_factor(gram.T, overwrite_a=True, check_finite=False)
        except linalg.LinAlgError:
            raise OverBudget from None

        coefs = np.zeros(Z.shape[1])
        steps = []
        for _ in range(_STEPS):
            descent = weighted_columns @ (target[train] - Z @ coefs) - penalty * coefs
            steps.append(linalg.cho_solve(factor, descent, check_finite=False))
            coefs += steps[-1]
        held_out_rows = self._Z[held_out]
        contracts = np.abs(steps[1]).max() <= _MAX_CONTRACTION * np.abs(steps[0]).max()
        if not (contracts and np.abs(held_out_rows @ steps[-1]).max() <= tolerance):
            raise OverBudget

        slopes = coefs[: len(self._centre)]
        intercept = coefs[-1] - slopes @ self._centre if self._has_intercept else 0.0
        return held_out_rows @ coefs, np.append(slopes, intercept)
