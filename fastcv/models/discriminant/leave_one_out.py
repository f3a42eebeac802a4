"""Leave-one-out in closed form: a row changes its class's mean, and the scatter by rank one.

Let u be the row's whitened deviation from its class's mean: that times W, where W Wᵀ is the inverse
of the covariance. Without the row, the whitened covariance I becomes M⁻¹ − γ u uᵀ, where M is
diagonal, and is I unless there is shrinkage. By Sherman and Morrison, its inverse is

    M + gain · M u uᵀ M,    gain = γ / (1 − γ uᵀM u)

γ uᵀM u is the row's leverage: its share of the variance in its own direction.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, indices
from fastcv.models.discriminant.covariance import CANCELLED, ClassMoments, Covariance
from fastcv.models.discriminant.fit import DiscriminantFit, squared_norms
from fastcv.models.discriminant.spec import Discriminant

# Within this many deviations of zero, a combination of columns is zero but for rounding.
_ZERO = 1e-12


def leave_one_out(
    model: Discriminant, X: FloatArray, y: Array, n_classes: int, centre: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each row's values under the fit without it, (rows, classes + 1), and its leverage.

    X has had `centre` subtracted. The leverage is NaN where the values can't be trusted, and the
    solver fits those folds from their own rows.
    """
    rows_by_class = [np.flatnonzero(y == k) for k in range(n_classes)]
    classes = [ClassMoments.of(X.take(rows, axis=0)) for rows in rows_by_class]
    values = np.zeros((len(X), n_classes + 1))
    leverage = np.full(len(X), np.nan)
    for k, rows in enumerate(rows_by_class):
        fit = DiscriminantFit(model, classes, centre, short_class=k)
        if not fit.covariances:
            continue
        covariance = fit.covariances[k if model.quadratic else 0]
        deviations = classes[k].deviations
        along_dropped = np.vstack([deviations, fit.means - fit.means[k]]) @ covariance.dropped
        if (np.abs(along_dropped) > _ZERO).any():  # it then matters which directions a fold drops
            return values, np.full(len(X), np.nan)

        downdates = _Downdates.of(fit, k, covariance, deviations)
        is_trusted = downdates.min_eigenvalue > max(CANCELLED, 1 / covariance.rank_margin)
        if model.quadratic:
            values[rows] = _quadratic_values(fit, k, X.take(rows, axis=0), downdates)
        else:
            values[rows], keeps_directions = _linear_values(fit, k, downdates)
            is_trusted &= keeps_directions
        leverage[rows] = np.where(is_trusted, 1 - downdates.remaining, np.nan)
    return values, leverage


@dataclass(frozen=True)
class _Downdates:
    """How leaving out each row of one class changes the covariance, in the module's symbols."""

    M: FloatArray
    """The diagonal of M, (rows, rank), or one line of ones."""
    Mu: FloatArray
    """(rows, rank)."""
    uMu: FloatArray
    """(rows,), as are the next three."""
    remaining: FloatArray
    """1 − leverage."""
    gain: FloatArray
    min_eigenvalue: FloatArray
    """A lower bound on those of the new whitened covariance."""
    stretch: float
    """A row is this many times as far from the mean of its class's other rows as from the mean."""

    @classmethod
    def of(
        cls, fit: DiscriminantFit, k: int, covariance: Covariance, deviations: FloatArray
    ) -> _Downdates:
        """Return the downdates for class k, whose rows have these deviations from its mean."""
        u = deviations @ covariance.whitener
        stretch = len(deviations) / fit.counts[k]
        M_inverse = np.ones((1, u.shape[1]))
        shrinkage = fit.model.shrinkage
        if shrinkage:  # the row also leaves the trace, which takes the same from every eigenvalue
            trace_share = shrinkage * stretch * fit.priors[k] / fit.counts[k] / deviations.shape[1]
            ridge_loss = trace_share * squared_norms(deviations)
            M_inverse = 1 - np.outer(ridge_loss, squared_norms(covariance.whitener.T))
        Mu = u / M_inverse
        uMu = np.einsum("ij,ij->i", u, Mu)
        gamma = fit.scatter_weights[k] * stretch
        remaining = 1 - gamma * uMu
        return cls(
            M=1 / M_inverse,
            Mu=Mu,
            uMu=uMu,
            remaining=remaining,
            gain=gamma / remaining,
            min_eigenvalue=remaining * M_inverse.min(axis=1),
            stretch=stretch,
        )

    def inner(self, A: FloatArray, a: Array | float, B: FloatArray, b: Array | float) -> FloatArray:
        """Return (A + a u)ᵀ (M + gain M u uᵀ M) (B + b u), as (vectors, rows).

        That is an inner product under the inverse covariance without each row. A and B are
        (vectors, rank), and a and b are numbers or (vectors, 1).
        """
        AMu = A @ self.Mu.T
        BMu = B @ self.Mu.T
        left_with_u = AMu + a * self.uMu
        right_with_u = BMu + b * self.uMu
        under_M = (A * B) @ self.M.T + b * AMu + a * right_with_u
        return np.asarray(under_M + self.gain * left_with_u * right_with_u)


def _quadratic_values(
    fit: DiscriminantFit, k: int, class_rows: FloatArray, downdates: _Downdates
) -> FloatArray:
    """Return QDA's values for the rows of class k, each left out in turn, (rows, classes + 1).

    Only the distance from the row's own class changes, and that class's determinant.
    """
    values = fit.values(class_rows)
    distance = downdates.stretch**2 * downdates.uMu / downdates.remaining
    log_det_change = np.log(downdates.remaining)
    log_det = fit.covariances[k].log_det
    values[:, k] = np.log(fit.priors[k]) - (distance + log_det_change + log_det) / 2
    return values


def _linear_values(
    fit: DiscriminantFit, k: int, downdates: _Downdates
) -> tuple[FloatArray, BoolArray]:
    """Return LDA's values for the rows of class k, each left out in turn, (rows, classes + 1).

    Also return whether each row's fold is sure to keep every direction between the class means. A
    score is the product of z − m / 2 with m, for the row z and a class's mean m. Measured from the
    fold's grand mean, z is `means[k]` + (1 + grand_mean_move) u, and m is `means` + `mean_moves` u.
    """
    grand_mean = fit.priors @ fit.means
    whitener = fit.covariances[0].whitener
    means = (fit.means - grand_mean) @ whitener
    grand_mean_move = fit.priors[k] / fit.counts[k]  # the grand mean moves by −grand_mean_move u
    is_own_class = indices(len(means)) == k
    mean_moves = grand_mean_move - is_own_class[:, None] / fit.counts[k]

    values = np.zeros((len(downdates.uMu), len(means) + 1))
    scores = downdates.inner(
        A=means[k] - means / 2, a=1 + grand_mean_move - mean_moves / 2, B=means, b=mean_moves
    )
    values[:, :-1] = (scores + np.log(fit.priors)[:, None]).T
    if fit.model.solver != "svd":  # these solvers measure from the origin of the raw columns
        raw_grand_mean = (grand_mean + fit.centre)[None] @ whitener
        (values[:, -1],) = downdates.inner(
            A=means[k] + raw_grand_mean / 2,
            a=1 + grand_mean_move / 2,
            B=raw_grand_mean,
            b=-grand_mean_move,
        )
    keeps_directions = fit.keeps_directions(
        means,
        mean_shift=np.sqrt(fit.priors[k] * downdates.uMu) / fit.counts[k],
        variance_ratio=1 / (1 + downdates.gain * downdates.uMu),
    )
    return values, keeps_directions
