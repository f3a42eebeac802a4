"""Leave-one-out in closed form: the held-out residual is e / (1 − h).

A is the penalised Gram matrix of all rows. A row z of weight w has the residual e and the leverage
h = w zᵀA⁻¹z in the fit on all rows. Its fold has the matrix P = A − w zzᵀ, and its own scaler adds
a small diagonal matrix E to that. E is α times the change in the squared column scales s². A row's
*unit leverage* is zᵀA⁻¹z. A *basis* gives coordinates u = zW in which A is diagonal for every
alpha. A fold that is not *solved* here is solved by the caller, from its own normal equations.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks import batch_sizes
from fastcv.fold_stats.linear import design
from fastcv.fold_stats.moments import RowScales
from fastcv.models.ridge import kernels
from fastcv.models.ridge.basis import Basis, refine_basis
from fastcv.models.ridge.problem import RidgeProblem

# 1 − h has lost too many digits if it is under the first of these, or under the second times the
# error of the Gram matrix. The second is 1 / tolerance.
_MIN_ONE_MINUS_H = 1e-5
_GRAM_ERROR_MARGIN = 1e9
# What the scaler's series may leave, relative to std(y): a hundredth of the tolerance.
_SERIES_ERROR = 1e-11
# A series that shrinks more slowly than this is no cheaper than a direct solve.
_MAX_RATIO = 0.25
# At that ratio, this many terms leave under 1e-12.
_MAX_TERMS = 20
# With fewer rows in a block, the calls from Python cost more than staying in cache saves.
_MIN_BLOCK_ROWS = 256
# A row's work for each coefficient, beside the products, in multiply-adds.
_ROW_OVERHEAD = 100


def leave_one_out(problem: RidgeProblem, basis: Basis) -> tuple[FloatArray, BoolArray, FloatArray]:
    """Return the held-out predictions of folds that each leave out one row.

    Returns
    -------
    values : (alphas, folds, targets)
        Less the problem's offset, which is the centre of y.
    solved : (alphas, folds)
        False where the closed form has lost too many digits, so the value must not be used.
    leverage : (folds,)
        Of each held-out row, at the first alpha.
    """
    scales = problem.scales
    n_alphas = len(basis.alphas)
    n_outputs = n_alphas * len(problem.targets)
    target_std = problem.target_std()
    corrections = []
    if scales is not None and basis.is_penalised:  # scales don't change a fit with no penalty
        corrections = [_ScalerCorrection.of(problem, basis, i, target_std) for i in range(n_alphas)]
    refinement = refine_basis(problem, basis)
    final_basis = refinement or basis
    predict_block = _LeaveOneOutPredictor(
        basis=basis,
        refinement=refinement,
        centre=problem.centre,
        coefs=(final_basis.inverse_eigenvalues[:, None] * final_basis.Xty).reshape(n_outputs, -1),
        squared_scales=problem.squared_scales,
        scales_without_row=scales.leave_one_out_scales() if scales else None,
        corrections=corrections,
        target_std=target_std,
    )
    # What is counted is a row's widest temporary. Only a scaler needs one for each coefficient.
    row_entries = max(problem.size, n_outputs) if scales else n_outputs
    values, solved, leverage = problem.rows.each_row(
        predict_block,
        _per_row_arguments(problem),
        cost=problem.size * (problem.size + n_outputs + _ROW_OVERHEAD),
        chosen=_held_out_rows(problem),
        size=max(_MIN_BLOCK_ROWS, batch_sizes.CORE_CACHE_ENTRIES // row_entries),
    )
    return np.ascontiguousarray(values.transpose(0, 2, 1)), solved, leverage


def coefficients_without_one(problem: RidgeProblem, basis: Basis) -> FloatArray:
    """Return each fold's coefficients at the basis's one alpha, (folds, targets, coefficients).

    They hold only for the folds that `leave_one_out` has solved.
    """
    fit_block = _LeaveOneOutFitter(
        alpha=basis.alphas[0],
        centre=problem.centre,
        inverse=(basis.W * basis.inverse_eigenvalues[0]) @ basis.W.T,
        coefs=basis.coefs,
        squared_scales=problem.squared_scales,
        scales_without_row=problem.scales.leave_one_out_scales() if problem.scales else None,
    )
    fold_coefs = np.empty((len(problem.folds), *basis.coefs.shape))

    def store(positions: IntArray | slice, block_results: Sequence[FloatArray]) -> None:
        fold_coefs[positions] = block_results[0].T

    problem.rows.visit(
        store,
        fit_block,
        _per_row_arguments(problem),
        cost=2 * fit_block.inverse.size,
        chosen=_held_out_rows(problem),
        size=max(_MIN_BLOCK_ROWS, batch_sizes.CORE_CACHE_ENTRIES // basis.coefs.size),
    )
    return fold_coefs


def _per_row_arguments(problem: RidgeProblem) -> list[FloatArray]:
    """Return what a pass reads beside X: the weights, the targets and any scaler's weights."""
    arguments = [problem.weight, problem.targets]
    if problem.scales:
        arguments.append(problem.scales.weight)
    return arguments


def _held_out_rows(problem: RidgeProblem) -> IntArray | None:
    """Return the row that each fold holds out, or None if that is every row in order."""
    if problem.folds.is_leave_one_out:
        return None
    return problem.folds.test_sets.rows


@dataclass(frozen=True)
class _LeaveOneOutPredictor:
    """Leaves out each row of a block in turn. It holds no rows, so Dask can send it to them."""

    basis: Basis
    refinement: Basis | None
    """A second basis that mends the first one's rounding, if that is large."""
    centre: FloatArray
    coefs: FloatArray
    """(alphas × targets, rank): the fits on all rows, in `refinement` if there is one."""
    squared_scales: FloatArray
    scales_without_row: RowScales | None
    corrections: Sequence[_ScalerCorrection]
    """One for each alpha, where there is a scaler and a penalty."""
    target_std: FloatArray

    def __call__(
        self,
        X: FloatArray,
        weight: FloatArray,
        targets: FloatArray,
        scaler_weight: FloatArray | None = None,
    ) -> tuple[FloatArray, BoolArray, FloatArray]:
        """Return the held-out predictions, a mask of the solved folds, and the leverages.

        Their shapes are (alphas, targets, rows), (alphas, rows) and, at the first alpha, (rows,).
        With a penalty, a fold's own scaler changes its fit, which is corrected for. With none, a
        fold is solved only if scikit-learn would find it of the same rank as all rows.
        """
        basis = self.basis
        values, unit_leverage, solved = self._without_scaler(X, weight, targets)
        fold_scales = None  # squared, as all scales are here
        if self.scales_without_row is not None and scaler_weight is not None:
            fold_scales = self.scales_without_row(X, scaler_weight)

        if not basis.is_penalised:
            scale_ratios = None if fold_scales is None else fold_scales / self.squared_scales
            solved &= basis.keeps_rank(1 - weight * unit_leverage, scale_ratios)
        elif fold_scales is not None:
            coordinates = self._coordinates(X)
            residuals = targets - values
            scale_changes = np.subtract(fold_scales, self.squared_scales, out=fold_scales)
            for candidate, correction in enumerate(self.corrections):
                solved[candidate] &= correction.apply(
                    residuals[candidate],
                    coordinates=coordinates,
                    scale_changes=scale_changes,
                    weight=weight,
                    unit_leverage=unit_leverage[candidate],
                )
            np.subtract(targets, residuals, out=values)
        leverage = np.where(weight > 0, weight * unit_leverage[0], 0.0)
        return values, solved, leverage

    def _without_scaler(
        self, X: FloatArray, weight: FloatArray, targets: FloatArray
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return the held-out predictions, as if every fold had the scales of all rows.

        The other results are (alphas, rows): zᵀA⁻¹z, and whether 1 − h has kept enough digits.
        """
        min_one_minus_h = max(_MIN_ONE_MINUS_H, _GRAM_ERROR_MARGIN * self.basis.gram_error)
        basis = self.basis
        centre = self.centre
        if self.refinement is not None:
            X = self._coordinates(X)
            basis = self.refinement
            centre = np.zeros(len(basis.W))
        return kernels.held_out(
            X,
            weight,
            targets,
            centre,
            basis.transposed,
            basis.inverse_eigenvalues,
            self.coefs,
            min_one_minus_h,
            self.target_std,
        )

    def _coordinates(self, X: FloatArray) -> FloatArray:
        """Return the rows in the first basis, (rows, rank)."""
        return design(X, self.centre, len(self.basis.W)) @ self.basis.W


@dataclass(frozen=True)
class _ScalerCorrection:
    """Corrects one alpha's held-out residuals for the change E that a fold's own scaler makes.

    With β the fold's solution before that change, its prediction falls by xᵀEβ, where
    x = (P + E)⁻¹z. That is summed as the geometric series x ← P⁻¹(z − Ex). E has no entry for the
    intercept, so the arrays here have none either.
    """

    alpha: float
    solve_coordinates: FloatArray
    """(rank, columns): takes a row's coordinates u to A⁻¹z."""
    inverse: FloatArray
    """(columns, columns): A⁻¹."""
    coefs: FloatArray
    """(targets, columns): the fit on all rows."""
    target_std: FloatArray
    squared_scales: FloatArray

    @classmethod
    def of(
        cls, problem: RidgeProblem, basis: Basis, candidate: int, target_std: FloatArray
    ) -> _ScalerCorrection:
        """Return the correction for the alpha at the position `candidate` of the basis."""
        W = basis.W[: problem.rows.n_columns]
        solve_coordinates = (W * basis.inverse_eigenvalues[candidate]).T
        return cls(
            alpha=basis.alphas[candidate],
            solve_coordinates=solve_coordinates,
            inverse=W @ solve_coordinates,
            coefs=basis.Xty @ solve_coordinates,
            target_std=target_std,
            squared_scales=problem.squared_scales,
        )

    def apply(
        self,
        residuals: FloatArray,
        *,
        coordinates: FloatArray,
        scale_changes: FloatArray,
        weight: FloatArray,
        unit_leverage: FloatArray,
    ) -> BoolArray:
        """Correct `residuals`, (targets, rows), in place, and return whose series has converged.

        A row whose series would shrink too slowly gets False, and its residuals must not be used.
        `scale_changes`, (rows, columns), is each fold's s² less that of all rows, and
        `unit_leverage` is zᵀA⁻¹z.
        """
        E = self.alpha * scale_changes
        one_minus_h = 1 - weight * unit_leverage
        ratio, error = self._series_bounds(
            residuals,
            E=E,
            scale_changes=scale_changes,
            weight=weight,
            unit_leverage=unit_leverage,
            one_minus_h=one_minus_h,
        )
        converges = (ratio >= 0) & (ratio < _MAX_RATIO) & np.isfinite(error)

        A_inverse_z = coordinates @ self.solve_coordinates
        P_inverse_z = A_inverse_z / one_minus_h[:, None]
        Ex = E * P_inverse_z
        active = np.flatnonzero(converges & (error > _SERIES_ERROR))
        while len(active):
            # By Sherman and Morrison, P⁻¹v = A⁻¹v + P⁻¹z · w zᵀA⁻¹v. Here v is Ex.
            active_Ex = Ex[active]
            first_term = P_inverse_z[active]
            along_z = weight[active] * np.einsum("jk,jk->j", A_inverse_z[active], active_Ex)
            x = first_term - active_Ex @ self.inverse - first_term * along_z[:, None]
            Ex[active] = E[active] * x
            error[active] *= ratio[active]
            active = active[error[active] > _SERIES_ERROR]
        # β is the fit on all rows less A⁻¹z · w r, for the held-out residual r.
        residuals *= 1 - weight * np.einsum("jk,jk->j", Ex, A_inverse_z)
        residuals += self.coefs @ Ex.T
        return converges

    def _series_bounds(
        self,
        residuals: FloatArray,
        *,
        E: FloatArray,
        scale_changes: FloatArray,
        weight: FloatArray,
        unit_leverage: FloatArray,
        one_minus_h: FloatArray,
    ) -> tuple[FloatArray, FloatArray]:
        """Bound the ratio of each row's series, and the error that its first term alone leaves.

        The ratio is ρ = ‖P^(−½) E P^(−½)‖. The error, relative to std(y), is at most
        ‖P^(−½) z‖ ‖P^(−½) Eβ‖ ρ / (1 − ρ). P is at least (1 − h) A.
        """
        inverse_diagonal = np.diag(self.inverse)
        abs_E = np.abs(E)
        # Two bounds on E relative to A: from a trace, and from A ≥ its own penalty.
        trace_bound = abs_E @ inverse_diagonal
        penalty_bound = row_norms(scale_changes / self.squared_scales)
        ratio = np.minimum(trace_bound, penalty_bound) / one_minus_h

        # ‖P^(−½) Eβ‖ has a part from the fit on all rows, and a part from leaving out the row.
        largest_coefs = np.abs(self.coefs.T / self.target_std).max(axis=1)
        largest_residual = np.abs(residuals.T / self.target_std).max(axis=1)
        E_beta_norm = abs_E @ (largest_coefs * np.sqrt(inverse_diagonal)) / np.sqrt(one_minus_h)
        E_beta_norm += ratio * np.sqrt(unit_leverage * one_minus_h) * weight * largest_residual
        z_norm = np.sqrt(unit_leverage / one_minus_h)
        return ratio, z_norm * E_beta_norm * ratio / (1 - ratio)


@dataclass(frozen=True)
class _LeaveOneOutFitter:
    """Gives the coefficients of the fit without each row of a block, at one alpha."""

    alpha: float
    centre: FloatArray
    inverse: FloatArray
    """(coefficients, coefficients): A⁻¹."""
    coefs: FloatArray
    """(targets, coefficients): the fit on all rows."""
    squared_scales: FloatArray
    scales_without_row: RowScales | None

    def __call__(
        self,
        X: FloatArray,
        weight: FloatArray,
        targets: FloatArray,
        scaler_weight: FloatArray | None = None,
    ) -> tuple[FloatArray]:
        """Return (coefficients, targets, rows). Leaving out z moves β by −w A⁻¹z e / (1 − h)."""
        Z = design(X, self.centre, len(self.inverse))
        A_inverse_z = Z @ self.inverse
        # P⁻¹ = A⁻¹ + update_factor · (A⁻¹z)(A⁻¹z)ᵀ
        update_factor = weight / (1 - weight * np.einsum("jk,jk->j", Z, A_inverse_z))
        step_lengths = update_factor * (self.coefs @ Z.T - targets)
        fold_coefs = A_inverse_z[:, None] * step_lengths.T[:, :, None]
        fold_coefs += self.coefs
        if self.scales_without_row is not None and scaler_weight is not None:
            fold_scales = self.scales_without_row(X, scaler_weight)
            minus_E = self.alpha * (self.squared_scales - fold_scales)
            self._add_scaler_series(fold_coefs, minus_E, A_inverse_z, update_factor)
        return (fold_coefs.T,)

    def _add_scaler_series(
        self,
        fold_coefs: FloatArray,
        minus_E: FloatArray,
        A_inverse_z: FloatArray,
        update_factor: FloatArray,
    ) -> None:
        """Turn each fold's β, (rows, targets, coefficients), into Σ_k (−P⁻¹E)^k β, in place.

        That is the solution under the fold's own scaler. `minus_E` is (rows, columns).
        """
        n_columns = len(self.centre)
        negligible = _SERIES_ERROR * np.abs(self.coefs[:, :n_columns]).max(axis=0)
        term = fold_coefs
        for _ in range(_MAX_TERMS):
            right_side = minus_E[:, None] * term[..., :n_columns]
            z_products = np.einsum("jtk,jk->jt", right_side, A_inverse_z[:, :n_columns])
            along_z = update_factor[:, None] * z_products
            term = right_side.reshape(-1, n_columns) @ self.inverse[:n_columns]
            term = term.reshape(fold_coefs.shape)
            term += along_z[:, :, None] * A_inverse_z[:, None]
            fold_coefs += term
            if not (np.abs(term[..., :n_columns]) > negligible).any():
                break
