"""Leave-one-out in closed form: the held-out residual is e / (1 − h)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, chunks, indices, row_norms
from fastcv.engines.linear import design
from fastcv.engines.ridge.basis import Basis
from fastcv.engines.ridge.problem import Problem

# Where 1 − h is under this, or under 1e9 times the basis's noise, the subtraction has cancelled.
_LEAST_KEPT = 1e-5
# What the scaler's series may leave, as a part of y's spread: a hundredth of the tolerance.
_SERIES_ERROR = 1e-11
# A series that shrinks more slowly than this is no cheaper than a direct solve.
_MOST_RATIO = 0.25
# Entries per batch in the (rows, columns) temporaries, so that they stay in cache.
_BATCH_ENTRIES = 2**16


def leave_one_out(problem: Problem, basis: Basis) -> tuple[FloatArray, BoolArray, FloatArray]:
    """Predictions (alphas, folds, targets), which are solved, and the first alpha's leverages."""
    held_out, n_alphas, n_targets = (
        problem.folds.tests.rows,
        len(basis.alphas),
        len(problem.targets),
    )
    values, leverage = np.empty((n_alphas, len(held_out), n_targets)), np.empty(len(held_out))
    solved = np.empty((n_alphas, len(held_out)), dtype=bool)
    coefs = (basis.gains[:, None] * basis.cross).reshape(n_alphas * n_targets, -1)
    least_kept = max(_LEAST_KEPT, 1e9 * basis.noise)
    rescalings = []
    if problem.scales is not None and basis.anchor > 0:
        spread = np.where((std := problem.targets.std(axis=1)) > 0, std, 1.0)
        rescalings = [_Rescaling.of(problem, basis, c, spread) for c in range(n_alphas)]

    def work(batch: IntArray) -> None:
        rows, run = held_out[batch], slice(batch[0], batch[-1] + 1)
        U = design(problem.rows.take(rows), problem.centre, problem.size) @ basis.W
        weight, targets = problem.weight[rows], problem.targets[:, rows]
        reach = basis.gains @ np.square(U).T
        kept = 1 - weight * reach
        residuals = (coefs @ U.T).reshape(n_alphas, n_targets, -1)
        np.subtract(targets, residuals, out=residuals)
        residuals /= kept[:, None]
        good, scales = kept > least_kept, problem.fold_scales(batch)
        if basis.anchor == 0:
            good &= basis.keeps_rank(
                kept, None if problem.scales is None else scales / problem.squared_scales
            )
        change = scales - problem.squared_scales if rescalings else scales
        for c, rescaling in enumerate(rescalings):
            good[c] &= rescaling.correct(residuals[c], U, change, weight, reach[c])
        np.subtract(targets, residuals, out=values[:, run].transpose(0, 2, 1))
        solved[:, run], leverage[run] = good, weight * reach[0]

    size = max(256, _BATCH_ENTRIES // max(problem.size, n_alphas * n_targets))
    for _ in problem.rows.workers.map(work, chunks(indices(len(held_out)), size)):
        pass
    return values, solved, leverage


@dataclass(frozen=True)
class _Rescaling:
    """Corrects one alpha's residuals for the change E of penalty that a fold's own scaler makes.

    With P the fold's matrix before that change and β its solution, the prediction falls by xᵀEβ,
    where x = (P + E)⁻¹z is summed as a geometric series.
    """

    alpha: float
    to_columns: FloatArray
    """u @ to_columns is A⁻¹z, without the intercept's entry. A is the full data's matrix."""
    inverse: FloatArray
    coefs: FloatArray
    spread: FloatArray
    squared_scales: FloatArray

    @classmethod
    def of(cls, problem: Problem, basis: Basis, candidate: int, spread: FloatArray) -> _Rescaling:
        W = basis.W[: problem.rows.n_columns]
        to_columns = (W * basis.gains[candidate]).T
        inverse, coefs = W @ to_columns, basis.cross @ to_columns
        return cls(
            basis.alphas[candidate], to_columns, inverse, coefs, spread, problem.squared_scales
        )

    def correct(
        self,
        residuals: FloatArray,
        U: FloatArray,
        change: FloatArray,
        weight: FloatArray,
        reach: FloatArray,
    ) -> BoolArray:
        """Updates `residuals` (targets, rows) in place, and says which rows' series converged."""
        E, kept, variances = self.alpha * change, 1 - weight * reach, np.diag(self.inverse)
        size = np.abs(E)
        # The series shrinks by at most `ratio` a term: E's norm relative to P.
        ratio = np.minimum(size @ variances, row_norms(change / self.squared_scales)) / kept
        largest_coefs = np.abs(self.coefs.T / self.spread).max(axis=1)
        largest_residual = np.abs(residuals.T / self.spread).max(axis=1)
        pull = size @ (largest_coefs * np.sqrt(variances)) / np.sqrt(kept)
        pull += ratio * np.sqrt(reach * kept) * weight * largest_residual
        error = np.sqrt(reach / kept) * pull * ratio / (1 - ratio)
        converges = (ratio >= 0) & (ratio < _MOST_RATIO) & np.isfinite(error)

        solved = U @ self.to_columns
        first = solved / kept[:, None]
        pushed = E * first
        active = np.flatnonzero(converges & (error > _SERIES_ERROR))
        while len(active):
            term, own = pushed[active], first[active]
            along = weight[active] * np.einsum("jk,jk->j", solved[active], term)
            pushed[active] = E[active] * (own - term @ self.inverse - own * along[:, None])
            error[active] *= ratio[active]
            active = active[error[active] > _SERIES_ERROR]
        residuals *= 1 - weight * np.einsum("jk,jk->j", pushed, solved)
        residuals += self.coefs @ pushed.T
        return converges
