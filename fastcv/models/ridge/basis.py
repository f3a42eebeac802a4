"""Finds coordinates in which the fit on all rows is diagonal for every alpha.

A centred row z, with a 1 for the intercept, has the coordinates u = zW. w is its weight, and s² the
squared column scales of an in-fold scaler, which multiply the penalty. At one middle alpha, the
anchor, W makes the penalised Gram matrix the identity. It also diagonalises the penalty, whose
share θ of each direction is between 0 and 1. For any other α the matrix is then diag(1 − θ + θ α /
anchor). `inverse_eigenvalues` is 1 / that diagonal. With an alpha of 0, scikit-learn drops the
singular values under a *cutoff*.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from fastcv.arrays import EPS, BoolArray, FloatArray, row_norms
from fastcv.errors import Declined, warn
from fastcv.fold_stats.linear import design, whiteners
from fastcv.kernels.gram import grams
from fastcv.models.ridge.problem import RidgeProblem

CUTOFF_ABOVE = 1.1
"""A singular value above this many times scikit-learn's cutoff is sure to be kept."""
CUTOFF_BELOW = 0.9
"""A singular value under this many times scikit-learn's cutoff is sure to be dropped."""

# The Gram matrix squares the condition number. It is used while that costs under 5 digits, and
# only from this many rows, below which QR is about as fast.
_MAX_GRAM_ERROR = 1e-11
_MIN_GRAM_ROWS = 2000
# Up to this relative rounding error in the coordinates, the basis needs no refinement.
_MAX_UNREFINED_ERROR = 1e-11
# Beyond this relative rounding error in the coordinates, even QR leaves too few digits.
_MAX_COORDINATE_ERROR = 1e-4
# A singular value under this part of the largest, times √columns, is an exact zero's rounding.
_ZERO_SINGULAR_VALUE = 1e-14
# Such a zero is dropped only if it is also this many times under scikit-learn's cutoff.
_ZERO_MARGIN = 4
# A row's work in the pass for the Gram matrix, for each coefficient, beside the products.
_GRAM_ROW_OVERHEAD = 20
# The cost of a row sets the height of a block. Capped at this, blocks stay much taller than wide.
_MAX_QR_ROW_COST = 2e4


@dataclass(frozen=True)
class Basis:
    """Coordinates u = zW in which Σ w u uᵀ + α Wᵀ diag(s²) W = diag(1 / inverse_eigenvalues[α])."""

    W: FloatArray
    """(coefficients, rank)."""
    alphas: FloatArray
    anchor: float
    """The geometric mean of the extreme alphas, at which that matrix is the identity."""
    inverse_eigenvalues: FloatArray
    """(alphas, rank): the diagonal of the inverse of the penalised Gram matrix."""
    Xty: FloatArray
    """(targets, rank): Σ w y u, which is Xᵀy in these coordinates."""
    gram_error: float
    """The relative rounding error of the Gram matrix, which subtracting rows can magnify."""
    coordinate_error: float
    """The relative rounding error of u."""
    headroom: float = np.inf
    """With alpha = 0: the squared factor by which the least singular value clears the cutoff."""

    @property
    def is_penalised(self) -> bool:
        """Whether it is a basis for ridge regression, and not for least squares."""
        return self.anchor > 0

    @cached_property
    def transposed(self) -> FloatArray:
        """Wᵀ, contiguous for the kernel."""
        return np.ascontiguousarray(self.W.T)

    @cached_property
    def coefs(self) -> FloatArray:
        """(targets, coefficients) of the fit on all rows, at the first alpha."""
        return (self.inverse_eigenvalues[0] * self.Xty) @ self.W.T

    def penalty_matrix(self, squared_scales: FloatArray) -> FloatArray:
        """Return anchor · Wᵀ diag(s²) W, (..., rank, rank), for an s² of (..., columns)."""
        slope_rows = self.W[: squared_scales.shape[-1]]  # the intercept has no penalty
        return self.anchor * (slope_rows.T * squared_scales[..., None, :]) @ slope_rows

    def keeps_rank(self, kept_share: FloatArray, scale_ratios: FloatArray | None) -> BoolArray:
        """Return whether each fold's least singular value still clears scikit-learn's cutoff.

        `kept_share`, (..., folds), is the least part of the Gram matrix that a fold keeps in any
        direction. `scale_ratios`, (folds, columns), is its scaler's s² divided by that of all rows.
        It is asked because scikit-learn would otherwise drop a direction in that fold, which must
        then be refitted. With a penalty there is no cutoff to clear.
        """
        if scale_ratios is not None:
            kept_share = kept_share * scale_ratios.min(axis=1) / scale_ratios.max(axis=1)
        return self.headroom * kept_share > CUTOFF_ABOVE**2


class _RowsQR(NamedTuple):
    """What is kept of the factorisation √w Z = QR of all rows."""

    R: FloatArray
    """(at most coefficients, coefficients)."""
    projected_targets: FloatArray
    """(rows of R, targets): Qᵀ√w y."""
    gram_error: float
    """The relative rounding error of RᵀR."""


def make_basis(problem: RidgeProblem, alphas: FloatArray) -> Basis:
    """Return the basis for these alphas, which are all positive or all 0.

    Raises `Declined` if the columns are so nearly collinear that rounding decides the fit.
    """
    rows_qr = _factor_by_gram(problem) or _factor_by_qr(problem)
    if alphas[0] == 0:
        return _least_squares_basis(problem, alphas, rows_qr)
    anchor = float(np.sqrt(alphas.min()) * np.sqrt(alphas.max()))
    # The penalty is the same as one more row for each column.
    penalty_roots = np.sqrt(anchor * problem.squared_scales)
    penalty_rows = np.eye(problem.rows.n_columns, problem.size) * penalty_roots[:, None]
    stacked = np.vstack([rows_qr.R, penalty_rows])
    Q, triangle = np.linalg.qr(stacked)
    W = solve_triangular(triangle, np.eye(problem.size), check_finite=False)
    coordinate_error = _checked_coordinate_error(stacked, W)
    Q_of_data, Q_of_penalty = np.split(Q, [len(rows_qr.R)])
    Xty = rows_qr.projected_targets.T @ Q_of_data
    inverse_eigenvalues = np.ones((1, problem.size))
    if len(alphas) > 1:
        penalty_shares, rotation = np.linalg.eigh(Q_of_penalty.T @ Q_of_penalty)
        inverse_eigenvalues = _inverse_eigenvalues(penalty_shares, alphas, anchor)
        Xty = Xty @ rotation
        W = W @ rotation
    return Basis(
        W=W,
        alphas=alphas,
        anchor=anchor,
        inverse_eigenvalues=inverse_eigenvalues,
        Xty=Xty,
        gram_error=rows_qr.gram_error,
        coordinate_error=coordinate_error,
    )


def diagonalise(
    fold_grams: FloatArray, penalties: FloatArray, basis: Basis
) -> tuple[FloatArray, FloatArray]:
    """Return each fold's W, (folds, rank, rank), and inverse eigenvalues, (folds, alphas, rank).

    The folds' Gram matrices, and their penalties at the anchor, are in the coordinates of `basis`.
    The new W apply to those coordinates, and are NaN for a fold whose matrix is singular.
    """
    fold_bases = whiteners(fold_grams + penalties)
    if len(basis.alphas) == 1 or not basis.is_penalised:
        return fold_bases, np.ones((len(fold_grams), *basis.inverse_eigenvalues.shape))
    whitened_penalties = fold_bases.transpose(0, 2, 1) @ penalties @ fold_bases
    whitened_penalties = np.nan_to_num(whitened_penalties, posinf=0.0, neginf=0.0)
    penalty_shares, rotation = np.linalg.eigh(whitened_penalties)
    return fold_bases @ rotation, _inverse_eigenvalues(penalty_shares, basis.alphas, basis.anchor)


def refine_basis(problem: RidgeProblem, basis: Basis) -> Basis | None:
    """Return a second basis for the rows u as they are rounded, or None if the first will do.

    With nearly collinear columns, rounding leaves the Gram matrix of the rows u not quite diagonal.
    One more pass measures it, and the second basis diagonalises that. The two are applied in turn,
    since their product would be rounded as badly as the first.
    """
    if basis.coordinate_error < _MAX_UNREFINED_ERROR:
        return None
    gram, Xty = problem.grams(basis.W).overall
    penalty = basis.penalty_matrix(problem.squared_scales)
    (W,), (inverse_eigenvalues,) = diagonalise(gram, penalty, basis)
    return replace(basis, W=W, inverse_eigenvalues=inverse_eigenvalues, Xty=Xty[0] @ W)


def _inverse_eigenvalues(
    penalty_shares: FloatArray, alphas: FloatArray, anchor: float
) -> FloatArray:
    """Return 1 / (1 − θ + θ α / anchor), (..., alphas, rank), for the shares θ of (..., rank)."""
    shares = np.clip(penalty_shares, 0, 1)[..., None, :]
    return 1 / (1 + shares * (alphas[:, None] / anchor - 1))


def _factor_by_gram(problem: RidgeProblem) -> _RowsQR | None:
    """Factor all rows by the Cholesky factor of their Gram matrix.

    Return None if there are too few rows to gain from that, or if it loses too many digits.
    """
    if problem.rows.n_rows < _MIN_GRAM_ROWS:
        return None
    size = problem.size
    gram, Xty = problem.rows.sum_lists(
        grams,
        None,
        [problem.weight, problem.targets],
        problem.centre,
        size,
        cost=size * (size / 2 + len(problem.targets) + _GRAM_ROW_OVERHEAD),
    )
    inverse_of_R = whiteners(gram)[0]
    gram_error = EPS * np.diag(gram[0]) @ row_norms(inverse_of_R) ** 2
    if not gram_error < _MAX_GRAM_ERROR:
        return None
    return _RowsQR(np.linalg.cholesky(gram[0]).T, (Xty[0] @ inverse_of_R).T, gram_error)


def _factor_by_qr(problem: RidgeProblem) -> _RowsQR:
    """Factor all rows by the QR of each block of them, and then of the stacked triangles.

    This is the stable way, for where the Gram matrix loses too many digits or saves no time.
    """
    triangles, projected_targets = problem.rows.stack(
        _factor_block,
        [problem.weight, problem.targets],
        problem.centre,
        problem.size,
        cost=min(4 * problem.size**2, _MAX_QR_ROW_COST),
    )
    R, projected_targets = _qr_and_project(triangles, projected_targets)
    return _RowsQR(R, projected_targets, gram_error=EPS)


def _factor_block(
    X: FloatArray, weight: FloatArray, targets: FloatArray, centre: FloatArray, n_coefficients: int
) -> tuple[FloatArray, FloatArray]:
    """Return R and Qᵀ√w y of the factorisation √w Z = QR of one block of rows."""
    root_weight = np.sqrt(weight)[:, None]
    return _qr_and_project(design(X, centre, n_coefficients) * root_weight, targets.T * root_weight)


def _qr_and_project(Z: FloatArray, Y: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return R and QᵀY of the factorisation Z = QR. Q is formed only if Y is wider than Z."""
    n_columns = Z.shape[1]
    if Y.shape[1] > n_columns:
        Q, R = np.linalg.qr(Z)
        return R, Q.T @ Y
    joint = np.asarray(np.linalg.qr(np.hstack([Z, Y]), mode="r"))[:n_columns]
    return joint[:, :n_columns], joint[:, n_columns:]


def _checked_coordinate_error(rows: FloatArray, W: FloatArray) -> float:
    """Return the relative rounding error of `rows @ W`, or raise `Declined` if it is too large.

    That product has orthonormal columns. Its error is ε times the condition number that `rows` has
    once its columns are scaled to length 1.
    """
    error = float(EPS * row_norms(row_norms(rows.T) * row_norms(W)))
    if not error < _MAX_COORDINATE_ERROR:
        raise Declined("the columns are too nearly collinear for so small a penalty")
    return error


def _least_squares_basis(problem: RidgeProblem, alphas: FloatArray, rows_qr: _RowsQR) -> Basis:
    """Return an orthonormal basis of the column space, for alphas of 0."""
    span, min_singular_value = _column_space(problem, rows_qr.R)
    spanned_rows = rows_qr.R @ span
    Q, triangle = np.linalg.qr(spanned_rows)
    rank = len(triangle)
    inverse = solve_triangular(triangle, np.eye(rank), check_finite=False)
    return Basis(
        W=span @ inverse,
        alphas=alphas,
        anchor=0.0,
        inverse_eigenvalues=np.ones((len(alphas), rank)),
        Xty=rows_qr.projected_targets.T @ Q,
        gram_error=rows_qr.gram_error,
        coordinate_error=_checked_coordinate_error(spanned_rows, inverse),
        headroom=(min_singular_value / np.float64(problem.cutoff)) ** 2,
    )


def _column_space(problem: RidgeProblem, R: FloatArray) -> tuple[FloatArray, float]:
    """Return the directions in which least squares has a solution, (coefficients, rank).

    Exactly collinear directions are left out. The second result is the least singular value of the
    others, as a part of the largest. Raises `Declined`, with a warning, if that is near or under
    scikit-learn's cutoff. Every fold is then refitted.
    """
    n_columns = problem.rows.n_columns
    # scikit-learn looks at the singular values of the scaled and centred X.
    scales = np.sqrt(problem.squared_scales)
    columns = R[:, :n_columns] / scales
    if problem.model.intercept:
        constant = R[:, n_columns] / row_norms(R[:, n_columns])
        columns = columns - np.outer(constant, constant @ columns)
    _, singular_values, right_vectors = np.linalg.svd(columns, full_matrices=False)
    relative = singular_values / max(singular_values[0], np.finfo(float).tiny)

    zero_level = -np.inf
    if problem.model.minimum_norm:
        zero_level = min(_ZERO_SINGULAR_VALUE * np.sqrt(n_columns), problem.cutoff / _ZERO_MARGIN)
    is_kept = relative > zero_level
    least = relative[is_kept].min(initial=np.inf)
    if least <= CUTOFF_ABOVE * problem.cutoff:
        cure = "put a StandardScaler in front" if problem.scales is None else "lower its tol"
        reason = (
            "the columns are so unlike in scale, or so nearly collinear, that scikit-learn drops "
            f"a direction or nearly does; {cure}, or use a penalty"
        )
        warn(f"Least squares: {reason}. Each fold is refitted.")
        raise Declined(reason)

    span = np.eye(problem.size)
    if not is_kept.all():
        if not (problem.weight > 0).all():  # a row without weight may lie outside the span
            raise Declined("the columns are collinear, and some rows have no weight")
        span[:n_columns, :n_columns] = right_vectors.T / scales[:, None]
        keeps_intercept = np.ones(problem.size - n_columns, dtype=bool)
        span = span[:, np.append(is_kept, keeps_intercept)]
    if span.shape[1] == 0:
        raise Declined("every column is zero")
    return span, least
