"""LDA with `shrinkage="auto"`, from the moments of its classes, for many folds at once.

scikit-learn standardises each class's n rows to z, and leaves a column that is constant in the
class at 0, with a scale of 1. With p columns, R = Σ z zᵀ / n and μ = trace(R) / p, Ledoit and
Wolf's shrinkage is

    λ = min(1, noise / distance),  noise = (Σ |z|⁴ / n − |R|²) / n,  distance = |R − μ I|²

The class's covariance C becomes (1 − λ) C + λ μ diag(scale²), and the priors weight the classes.
The second term is the ridge.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices
from fastcv.models.discriminant.covariance import MIN_VARIANCE, SINGULAR
from fastcv.models.discriminant.spec import Discriminant

# Rounding may grow by this factor in a solution. The bound is seldom within a tenth of the truth.
_MAX_ERROR_GROWTH = 1e7


@dataclass(frozen=True)
class StandardisedClass:
    """The moments of one class's training rows in each of some folds, in the module's symbols."""

    count: FloatArray
    """n, (folds,)."""
    mean: FloatArray
    """(folds, columns), less the fold's shift."""
    variance: FloatArray
    """(folds, columns), and exactly 0 for a constant column."""
    correlation: FloatArray
    """R, (folds, columns, columns)."""
    fourth_moment: FloatArray
    """Σ |z|⁴ / n, (folds,)."""
    cancellation: FloatArray
    """(folds,): how many times larger the sums behind these were, which sets their rounding. It is
    NaN if the moments are not to be trusted."""


@dataclass(frozen=True)
class PooledClasses:
    """What LDA fits in each of some folds, before it solves for the coefficients."""

    priors: FloatArray
    """(folds, classes)."""
    means: FloatArray
    """(folds, classes, columns), less the fold's shift."""
    covariance: FloatArray
    """(folds, columns, columns)."""
    is_sound: BoolArray
    """(folds,): whether scikit-learn finds full rank, and the solution will keep the tolerance."""

    @classmethod
    def of(
        cls, model: Discriminant, classes: Iterable[StandardisedClass], counts: FloatArray
    ) -> PooledClasses:
        """Shrink and pool the classes, whose `counts` are (folds, classes).

        The classes are read one at a time, so that they need not all be in memory.
        """
        n_train = counts.sum(axis=1)
        priors = counts / n_train[:, None]
        if model.priors is not None:
            priors = np.broadcast_to(model.priors, counts.shape)
        means = []
        covariance: FloatArray = np.zeros(1)
        ridge: FloatArray = np.zeros(1)
        uncancelled_diagonal: FloatArray = np.zeros(1)
        for moments, prior in zip(classes, priors.T, strict=True):
            shrinkage, shrinkage_rounding = _shrinkage(moments)
            varies = moments.variance > 0
            target = varies.mean(axis=1, keepdims=True) * np.where(varies, moments.variance, 1.0)
            deviation = np.sqrt(moments.variance)
            weighted_deviation = (prior * (1 - shrinkage))[:, None] * deviation
            term = moments.correlation * weighted_deviation[:, :, None]
            term *= deviation[:, None]
            covariance = np.add(covariance, term, out=term)
            ridge = ridge + (prior * shrinkage)[:, None] * target
            sizes = moments.variance + shrinkage_rounding[:, None] * target
            uncancelled_diagonal = (
                uncancelled_diagonal + (prior * moments.cancellation)[:, None] * sizes
            )
            means.append(moments.mean)

        columns = indices(ridge.shape[1])
        covariance[:, columns, columns] += ridge
        is_sound = _is_well_conditioned(model, covariance, ridge, uncancelled_diagonal)
        is_sound &= counts.all(axis=1) & (n_train > counts.shape[1])
        return cls(priors, np.stack(means, axis=1), covariance, is_sound)

    def values(self, X: FloatArray, fold_starts: IntArray, shift: FloatArray) -> FloatArray:
        """Return the values of held-out rows, (rows, classes + 1), with NaN in an unsound fold.

        X has each fold's rows from its entry of `fold_starts` on, less its `shift`, which is
        (folds, columns). The values are those that `DiscriminantFit` gives.
        """
        grand_mean = np.einsum("fk,fkc->fc", self.priors, self.means)
        # The last direction gives the term that all classes share.
        directions = np.concatenate(
            [self.means - grand_mean[:, None], (grand_mean + shift)[:, None]], axis=1
        )
        slopes = np.full(directions.shape, np.nan)
        slopes[self.is_sound] = _solve(self.covariance[self.is_sound], directions[self.is_sound])
        intercepts = -np.einsum("fkc,fkc->fk", slopes, directions) / 2
        intercepts[:, :-1] += np.log(self.priors)
        intercepts[:, -1] *= -1

        if len(X) == len(slopes) and np.diff(fold_starts).all():  # one row in each fold
            return np.einsum("fkc,fc->fk", slopes, X - grand_mean) + intercepts
        by_fold = np.split(X, fold_starts[1:-1])
        return np.concatenate(
            [(rows - grand_mean[i]) @ slopes[i].T + intercepts[i] for i, rows in enumerate(by_fold)]
        )


def _shrinkage(moments: StandardisedClass) -> tuple[FloatArray, FloatArray]:
    """Return λ, and its rounding error as a multiple of that of the moments. Both are (folds,)."""
    n_folds, n_columns = moments.variance.shape
    if n_columns == 1:  # any λ gives the same covariance
        return np.ones(n_folds), np.zeros(n_folds)
    n_varying = np.count_nonzero(moments.variance, axis=1)
    squares = moments.correlation**2
    columns = indices(n_columns)
    squares[:, columns, columns] = 0.0
    off_diagonal = squares.sum(axis=(1, 2))
    # R's diagonal is 1 where a column varies, and 0 elsewhere.
    distance = off_diagonal + n_varying * (1 - n_varying / n_columns)
    noise = (moments.fourth_moment - off_diagonal - n_varying) / moments.count
    divisor = np.where(n_varying > 0, np.maximum(noise, distance), 1.0)
    return noise / divisor, moments.fourth_moment / moments.count / divisor


def _is_well_conditioned(
    model: Discriminant, covariance: FloatArray, ridge: FloatArray, uncancelled_diagonal: FloatArray
) -> BoolArray:
    """Return where a solution keeps its digits, and scikit-learn's solver its rank, (folds,).

    No eigenvalue is needed. The covariance is its ridge plus a positive semi-definite matrix, so
    the ridge bounds the smallest from below, and the trace bounds the largest from above.
    """
    variance = np.einsum("fcc->fc", covariance)
    # These two are of the matrix that is scaled to a diagonal of ones.
    min_eigenvalue = (ridge / variance).min(axis=1)
    rounding_scale = (uncancelled_diagonal / variance).sum(axis=1)
    is_sound = rounding_scale < _MAX_ERROR_GROWTH * min_eigenvalue
    is_sound &= ridge.min(axis=1) > MIN_VARIANCE
    if model.solver == "lsqr":  # it finds the rank in the columns' own units
        is_sound &= ridge.min(axis=1) > SINGULAR * variance.sum(axis=1)
    return np.asarray(is_sound)


def _solve(covariance: FloatArray, directions: FloatArray) -> FloatArray:
    """Return each fold's directions, (folds, vectors, columns), times its inverse covariance.

    The covariance is overwritten. It is scaled first, so that the columns' units cost no digits.
    """
    scale = np.sqrt(np.einsum("fcc->fc", covariance))[:, None]
    covariance /= scale
    covariance /= scale.swapaxes(1, 2)
    solution = np.linalg.solve(covariance, (directions / scale).swapaxes(1, 2))
    return np.asarray(solution.swapaxes(1, 2) / scale)
