"""Leave-one-out in closed form: the held-out residual is e / (1 − h)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, row_norms
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Sums
from fastcv.fold_stats.linear import design
from fastcv.fold_stats.moments import RowScales
from fastcv.models.ridge import kernels
from fastcv.models.ridge.basis import Basis, second_basis
from fastcv.models.ridge.problem import Problem

# Where 1 − h is under this, or under 1e9 times the basis's noise, the subtraction has cancelled.
_LEAST_KEPT = 1e-5
# What the scaler's series may leave, as a part of y's spread: a hundredth of the tolerance.
_SERIES_ERROR = 1e-11
# A series that shrinks more slowly than this is no cheaper than a direct solve.
_MOST_RATIO = 0.25
# At that ratio, this many terms leave under 1e-12.
_MOST_TERMS = 20


def leave_one_out(problem: Problem, basis: Basis) -> tuple[FloatArray, BoolArray, FloatArray]:
    """Predictions (alphas, folds, targets), which are solved, and the first alpha's leverages."""
    folds = problem.folds
    scales = problem.scales
    n_outputs = len(basis.alphas) * len(basis.cross)
    rescalings = []
    spread = np.where((std := problem.targets.std(axis=1)) > 0, std, 1.0)
    if scales is not None and basis.anchor > 0:
        rescalings = [_Rescaling.of(problem, basis, c, spread) for c in range(len(basis.alphas))]
    second = second_basis(problem, basis)
    last = second or basis
    coefs = (last.gains[:, None] * last.cross).reshape(n_outputs, -1)
    without_one = scales.without_one() if scales else None
    values, solved, leverage = problem.rows.each_row(
        _Formula(
            basis,
            second,
            problem.centre,
            coefs,
            problem.squared_scales,
            without_one,
            rescalings,
            spread,
        ),
        [problem.weight, problem.targets, *([scales.weight] if scales else [])],
        cost=problem.size * (problem.size + n_outputs + 100),
        chosen=None if folds.is_leave_one_out else folds.tests.rows,
        size=max(
            256, batch_sizes.CORE_CACHE_ENTRIES // max(problem.size if scales else 1, n_outputs)
        ),
    )
    return np.ascontiguousarray(values.transpose(0, 2, 1)), solved, leverage


def coefficients_without_one(problem: Problem, basis: Basis) -> FloatArray:
    """(folds, targets, coefficients) for one alpha, where `leave_one_out` solves the fold."""
    folds = problem.folds
    scales = problem.scales
    p = problem.rows.n_columns
    inverse = (basis.W * basis.gains[0]) @ basis.W.T
    coefs = basis.coefs
    centre = problem.centre
    found = np.empty((len(folds), *coefs.shape))
    without_one = scales.without_one() if scales else None
    overall = problem.squared_scales

    def block(X: FloatArray, weight: FloatArray, y: FloatArray, *more: FloatArray) -> Sums:
        Z = design(X, centre, len(inverse))
        V = Z @ inverse
        gain = weight / (1 - weight * np.einsum("jk,jk->j", Z, V))  # P⁻¹ = A⁻¹ + gain · vvᵀ
        own = V[:, None] * (gain * (coefs @ Z.T - y)).T[:, :, None]
        own += coefs
        if without_one:
            E = basis.alphas[0] * (overall - without_one(X, *more))[:, None]
            term = own
            least = _SERIES_ERROR * np.abs(coefs[:, :p]).max(axis=0)
            for _ in range(_MOST_TERMS):
                pushed = E * term[..., :p]
                along = gain[:, None] * np.einsum("jtk,jk->jt", pushed, V[:, :p])
                term = (pushed.reshape(-1, p) @ inverse[:p]).reshape(own.shape)
                term += along[:, :, None] * V[:, None]
                own += term
                if not (np.abs(term[..., :p]) > least).any():
                    break
        return (own.T,)

    problem.rows.visit(
        lambda positions, piece: found.__setitem__(positions, piece[0].T),
        block,
        [problem.weight, problem.targets, *([scales.weight] if scales else [])],
        cost=2 * inverse.size,
        chosen=None if folds.is_leave_one_out else folds.tests.rows,
        size=max(256, batch_sizes.CORE_CACHE_ENTRIES // coefs.size),
    )
    return found


@dataclass(frozen=True)
class _Formula:
    """The pass over a block of rows, each of which is left out in turn."""

    basis: Basis
    second: Basis | None
    centre: FloatArray
    coefs: FloatArray
    """(alphas × targets, basis)."""
    squared_scales: FloatArray
    scales_without: RowScales | None
    rescalings: Sequence[_Rescaling]
    spread: FloatArray

    def __call__(
        self, X: FloatArray, weight: FloatArray, targets: FloatArray, *scaler_weight: FloatArray
    ) -> tuple[FloatArray, BoolArray, FloatArray]:
        basis = self.basis
        least_kept = max(_LEAST_KEPT, 1e9 * self.basis.noise)
        given = X
        centre = self.centre
        last = self.second or basis
        if self.second:
            given = design(X, centre, len(basis.W)) @ basis.W
            centre = np.zeros(len(last.W))
        arguments = centre, last.transposed, last.gains, self.coefs, least_kept
        values, reach, good = kernels.held_out(given, weight, targets, *arguments, self.spread)
        scales = self.scales_without(X, *scaler_weight) if self.scales_without else None
        if basis.anchor == 0:
            ratios = None if scales is None else scales / self.squared_scales
            good &= basis.keeps_rank(1 - weight * reach, ratios)
        elif scales is not None:
            U = design(X, self.centre, len(basis.W)) @ basis.W
            residuals = targets - values
            scales -= self.squared_scales
            for c, rescaling in enumerate(self.rescalings):
                good[c] &= rescaling.correct(residuals[c], U, scales, weight, reach[c])
            np.subtract(targets, residuals, out=values)
        return values, good, np.where(weight > 0, weight * reach[0], 0.0)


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
        inverse = W @ to_columns
        coefs = basis.cross @ to_columns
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
        E = self.alpha * change
        kept = 1 - weight * reach
        variances = np.diag(self.inverse)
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
            term = pushed[active]
            own = first[active]
            along = weight[active] * np.einsum("jk,jk->j", solved[active], term)
            pushed[active] = E[active] * (own - term @ self.inverse - own * along[:, None])
            error[active] *= ratio[active]
            active = active[error[active] > _SERIES_ERROR]
        residuals *= 1 - weight * np.einsum("jk,jk->j", pushed, solved)
        residuals += self.coefs @ pushed.T
        return converges
