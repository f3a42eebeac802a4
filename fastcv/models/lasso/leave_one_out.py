"""Leave-one-out in closed form, for the rows that change neither the support nor the signs.

The *support* S is the columns that have a coefficient. With it and its signs fixed, the fit is a
ridge fit with a constant added to its gradient. Let G be the Gram matrix of the centred rows z, and
A = G_SS + l2 I. A row of weight w, residual e and leverage h then has the held-out residual r = e /
(1 − h), and leaving it out moves the coefficients by −w r A⁻¹z_S. The result stands if it meets the
optimality conditions.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, indices, row_norms
from fastcv.blocks.interrupts import interruptibly
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import whiteners
from fastcv.kernels.gram import grams
from fastcv.models.contract import Task
from fastcv.models.lasso.costs import closed_form_cost
from fastcv.models.lasso.kernels.active_set import TIED
from fastcv.models.lasso.kernels.grams import from_grams
from fastcv.models.lasso.objective import ElasticNetObjective

# Where 1 − h is under this, the subtraction has lost 4 digits.
_MIN_ONE_MINUS_H = 1e-4
# The relative rounding error that A⁻¹ may have: a hundredth of the tolerance.
_MAX_INVERSE_ERROR = 1e-11
# Entries in a block's temporaries, so that they stay in cache.
_BLOCK_ENTRIES = 2**15
# Rows that a block has beyond those, so that its products stay efficient on many columns.
_EXTRA_BLOCK_ROWS = 64


def solve_in_closed_form(
    task: Task, objective: ElasticNetObjective, _pending: IntArray, values: FloatArray
) -> None:
    """Write every fold's prediction into `values`, (candidates, folds), which starts as NaN.

    It stays NaN, for the next method to fill in, where leaving the row out would change the
    support, a sign or the L2 penalty, or where too many digits are lost.
    """
    rows = task.rows
    sums = _OverallSums.of(rows, objective)
    held_out_rows = None if task.folds.is_leave_one_out else task.folds.test_sets.rows
    for candidate, (l1, l2) in enumerate(objective.penalties):
        task.budget.spend(closed_form_cost(len(task.folds), rows.n_columns))
        formula = _SupportFormula.fit(rows, sums, l1, l2)
        if formula is None:
            continue
        (predictions,) = rows.each_row(
            formula,
            [objective.weights.overall, objective.target - sums.target_mean],
            cost=rows.n_columns**2,
            chosen=held_out_rows,
            size=_BLOCK_ENTRIES // rows.n_columns + _EXTRA_BLOCK_ROWS,
        )
        values[candidate] = sums.target_mean + predictions


@dataclass(frozen=True)
class _OverallSums:
    """Weighted sums over all rows. They are about the means if there is an intercept, or else 0."""

    centre: FloatArray
    target_mean: float
    gram: FloatArray
    """G: (columns, columns)."""
    Xty: FloatArray
    """(columns,): Σ w y z."""
    target_norm: float
    """√(Σ w y²), which sets the size of rounding errors in a gradient."""
    total_weight: float
    median_weight: float
    intercept_leverage: float
    """The intercept's part of the leverage of a row of weight 1."""

    @classmethod
    def of(cls, rows: Rows, objective: ElasticNetObjective) -> _OverallSums:
        """Return the sums, from one pass for the means and one for the rest."""
        weight = objective.weights.overall
        y = objective.target
        n_columns = rows.n_columns
        total_weight = weight.sum()
        centre = np.zeros(n_columns)
        target_mean = 0.0
        intercept_leverage = 0.0
        if objective.free_intercept:
            (column_sums,) = rows.sum(lambda X, w: (w @ X,), [weight], cost=8 * n_columns)
            centre = column_sums / total_weight
            target_mean = float(weight @ y) / total_weight
            intercept_leverage = 1 / total_weight
        per_row = [weight, y[None] - target_mean]
        gram, Xty = rows.sum_lists(grams, None, per_row, centre, n_columns, cost=n_columns**2)
        return cls(
            centre=centre,
            target_mean=target_mean,
            gram=gram[0],
            Xty=Xty[0, 0],
            target_norm=float(np.sqrt(np.square(y) @ weight)),
            total_weight=total_weight,
            median_weight=float(np.median(weight)),
            intercept_leverage=intercept_leverage,
        )


@dataclass(frozen=True)
class _SupportFormula:
    """One candidate's fit on all rows, from which each row of a block is left out in turn.

    A fold's penalties are multiplied by its own total weight. The fit has those of a fold that
    leaves out a row of the median weight, and is corrected for rows of other weights.
    """

    sums: _OverallSums
    l1: float
    l2: float
    support: IntArray
    """The columns that have a coefficient."""
    inactive: IntArray
    """The other columns."""
    solution: FloatArray
    """(columns,): the coefficients on the support, and elsewhere the loss's negative gradient."""
    influence: FloatArray
    """(columns, columns): takes z to the change in `solution` as z is added to Σ w y z. That is
    A⁻¹z_S on the support, and elsewhere the part of z that the support does not explain."""
    per_fold_weight: FloatArray
    """(columns,): the change in `solution` for each unit of weight that multiplies `l1`."""

    @classmethod
    def fit(cls, rows: Rows, sums: _OverallSums, l1: float, l2: float) -> _SupportFormula | None:
        """Solve one candidate. Return None if that fails, or if A is too ill-conditioned."""
        gram = sums.gram
        n_columns = len(gram)
        fold_weight = sums.total_weight - sums.median_weight
        no_cancellation = 1.0
        # The kernel predicts a row of zeros, which gives NaN if it has not converged.
        probe, coefs = interruptibly(
            rows.workers,
            from_grams,
            gram[None],
            sums.Xty[None],
            np.array([[fold_weight, sums.target_norm, no_cancellation]]),
            np.array([[l1, l2]]),
            np.zeros((1, n_columns)),
            indices(2),
            entries=gram.size,
        )
        support = np.flatnonzero(coefs)
        on_support = np.ix_(support, support)
        penalised_gram = gram[on_support] + l2 * fold_weight * np.eye(len(support))
        whitener = whiteners(penalised_gram[None])[0]
        inverse_error = EPS * gram.diagonal()[support] @ row_norms(whitener) ** 2
        if np.isnan(probe[0, 0]) or not inverse_error < _MAX_INVERSE_ERROR:
            return None
        influence = np.eye(n_columns)
        influence[:, support] = -gram[:, support] @ whitener @ whitener.T
        influence[on_support] = whitener @ whitener.T
        return cls(
            sums=sums,
            l1=l1,
            l2=l2,
            support=support,
            inactive=np.flatnonzero(coefs == 0),
            solution=np.where(coefs == 0, sums.Xty - gram @ coefs, coefs),
            influence=influence,
            per_fold_weight=-l1 * influence @ np.sign(coefs),
        )

    def __call__(self, X: FloatArray, weight: FloatArray, y: FloatArray) -> tuple[FloatArray]:
        """Return the held-out prediction of each row of a block. y is less its mean.

        It is NaN where the fold's solution fails the optimality conditions, or 1 − h is too small.
        """
        sums = self.sums
        support = self.support
        Z = (X - sums.centre).T
        Z_support = Z[support]
        # How much more weight each row's fold has than the one whose penalties were fitted.
        extra_weight = sums.median_weight - weight

        influence = self.influence @ Z
        slope_leverage = np.einsum("kj,kj->j", Z_support, influence[support])
        one_minus_h = 1 - weight * (sums.intercept_leverage + slope_leverage)
        fitted = self.solution[support] @ Z_support
        penalty_effect = extra_weight * (self.per_fold_weight[support] @ Z_support)
        held_out_residual = (y - fitted - penalty_effect) / one_minus_h

        # (columns, rows): `solution` in each row's fold. It takes over the memory of `influence`.
        fold_solutions = influence
        fold_solutions *= -weight * held_out_residual
        if extra_weight.any():
            fold_solutions += self.solution[:, None] + np.outer(self.per_fold_weight, extra_weight)
        else:
            fold_solutions += self.solution[:, None]

        sign_products = fold_solutions[support] * self.solution[support, None]
        keeps_signs = sign_products.min(axis=0, initial=1.0) > 0
        steepest = np.abs(fold_solutions[self.inactive]).max(axis=0, initial=-1.0)
        keeps_zeros = steepest < TIED * self.l1 * (sums.total_weight - weight)
        has_same_l2 = self.l2 * extra_weight == 0  # another would change A itself
        is_optimal = keeps_signs & keeps_zeros & has_same_l2 & (one_minus_h > _MIN_ONE_MINUS_H)
        return (np.where(is_optimal, y - held_out_residual, np.nan),)
