"""Leaving out one row changes its class's mean, and the scatter by rank one."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, indices
from fastcv.models.discriminant.fit import CANCELLED, Class, Fit, squares
from fastcv.models.discriminant.spec import Discriminant

# Within this many deviations of zero, a combination of columns is zero but for rounding.
_FLAT = 1e-12


def leave_one_out(
    model: Discriminant, X: FloatArray, y: Array, n_classes: int, centre: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Each row's values, and its share h of the covariance, which is NaN where they are unsure.

    With u the row's whitened deviation, the whitened covariance becomes I − γ u uᵀ: h = γ |u|².
    """
    members = [np.flatnonzero(y == k) for k in range(n_classes)]
    classes = [Class.of(X.take(rows, axis=0)) for rows in members]
    values = np.zeros((len(X), n_classes + 1))
    shares = np.full(len(X), np.nan)
    for k, rows in enumerate(members):
        fit = Fit(model, classes, centre, without=k)
        if not fit.covariances:
            continue
        covariance = fit.covariances[k if model.quadratic else 0]
        deviations = classes[k].deviations
        off_span = np.vstack([deviations, fit.means - fit.means[k]]) @ covariance.dropped
        if (np.abs(off_span) > _FLAT).any():  # it then matters which directions a fold drops
            return values, np.full(len(X), np.nan)
        U = deviations @ covariance.whitener
        growth = len(rows) / fit.counts[k]
        left = np.ones((1, U.shape[1]))
        if model.shrinkage:  # the row also leaves the trace, and so takes δ from each eigenvalue
            share = model.shrinkage * growth * fit.priors[k] / fit.counts[k] / X.shape[1]
            left = 1 - np.outer(share * squares(deviations), squares(covariance.whitener.T))
        length = np.einsum("ij,ij->i", U, U / left)
        gamma = fit.weights[k] * growth
        kept = 1 - gamma * length
        sure = kept * left.min(axis=1) > max(CANCELLED, 1 / covariance.room)
        if model.quadratic:
            own = fit.values(X.take(rows, axis=0))
            distance = growth**2 * length / kept + np.log(kept)
            own[:, k] = np.log(fit.priors[k]) - (distance + covariance.log_det) / 2
        else:
            own, full_rank = _linear_without(fit, k, U / left, length, gamma / kept, 1 / left)
            sure &= full_rank
        values[rows] = own
        shares[rows] = np.where(sure, 1 - kept, np.nan)
    return values, shares


def _linear_without(
    fit: Fit, k: int, U: FloatArray, length: FloatArray, gain: FloatArray, metric: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """LDA's values for the rows of class k, where the whitened inverse is M + gain M u uᵀ M.

    M is the diagonal `metric`, which is I without shrinkage. `U` holds M u, and `length` uᵀM u.
    """

    def inner(A: FloatArray, a: Array | float, B: FloatArray, b: Array | float) -> FloatArray:
        """(vectors, rows) of (A + a u)ᵀ (that inverse) (B + b u)."""
        Au = A @ U.T
        Bu = B @ U.T
        along = Bu + b * length
        plain = (A * B) @ metric.T + b * Au + a * along
        return np.asarray(plain + gain * (Au + a * length) * along)

    middle = fit.priors @ fit.means
    whitener = fit.covariances[0].whitener
    means = (fit.means - middle) @ whitener
    drift = fit.priors[k] / fit.counts[k]  # the middle moves by −drift u
    steps = drift - (indices(len(means)) == k)[:, None] / fit.counts[k]
    values = np.zeros((len(U), len(means) + 1))
    scores = inner(means[k] - means / 2, 1 + drift - steps / 2, means, steps)
    values[:, :-1] = (scores + np.log(fit.priors)[:, None]).T
    if fit.model.solver != "svd":
        origin = (middle + fit.centre)[None] @ whitener
        values[:, -1] = inner(means[k] + origin / 2, 1 + drift / 2, origin, -drift)[0]
    moved = np.sqrt(fit.priors[k] * length) / fit.counts[k]
    return values, fit.keeps_directions(means, moved, 1 / (1 + gain * length))
