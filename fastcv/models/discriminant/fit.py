"""One fit of LDA or QDA, from the moments of its classes.

A row's values are its score for each class, and then a term that `decision_function` adds to all of
them. That term can be huge, so the probabilities never see it. A row is whitened by a matrix W, the
whitener, for which W Wᵀ is the inverse of the covariance.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray
from fastcv.models.discriminant.covariance import (
    TOL_MARGIN,
    ClassMoments,
    Covariance,
    PooledScatter,
    factor_covariance,
)
from fastcv.models.discriminant.spec import Discriminant


class DiscriminantFit:
    """The priors, means and covariance matrices that a model fits to some classes."""

    def __init__(
        self,
        model: Discriminant,
        classes: list[ClassMoments],
        centre: FloatArray,
        short_class: int | None = None,
    ) -> None:
        """Fit classes whose rows have had `centre` subtracted.

        The `short_class` counts one row fewer, as under leave-one-out. Its moments are unchanged.
        """
        self.model = model
        self.classes = classes
        self.centre = centre
        self.counts = np.array([moments.count for moments in classes])
        if short_class is not None:
            self.counts[short_class] -= 1
        self.means = np.array([moments.mean for moments in classes])
        if model.priors is None:
            self.priors = self.counts / self.counts.sum()
        else:
            self.priors = np.array(model.priors)
        self.scatter_weights = self._scatter_weights()

    def _scatter_weights(self) -> FloatArray:
        """Return what each class's scatter is multiplied by in a covariance matrix, (classes,)."""
        model = self.model
        if model.quadratic:
            return (1 - model.reg_param) / (self.counts - model.ddof)
        if model.solver == "svd":
            n_classes = len(self.classes)
            return np.ones(n_classes) / (self.counts.sum() - model.ddof * n_classes)
        return (1 - model.shrinkage) * self.priors / self.counts

    @cached_property
    def covariances(self) -> list[Covariance]:
        """One for each class in QDA, or one for all in LDA. Empty if scikit-learn must fit it."""
        n_classes, n_columns = self.means.shape
        if self.model.quadratic:
            has_enough_rows = self.counts.min() >= max(2, n_columns)
            groups = [slice(k, k + 1) for k in range(n_classes)]
        else:
            has_enough_rows = self.counts.min() > 0 and self.counts.sum() > n_classes
            groups = [slice(None)]
        if not has_enough_rows:
            return []
        covariances = []
        for group in groups:
            covariance = self._pooled_covariance(group)
            if covariance is None or not covariance.rank_margin > 1:
                return []
            covariances.append(covariance)
        return covariances

    def _pooled_covariance(self, group: slice) -> Covariance | None:
        """Return the factored covariance that some classes share, or None if it is too inexact."""
        model = self.model
        ridge = model.reg_param
        uncancelled_ridge = model.reg_param
        if model.shrinkage:  # the ridge is a part of the mean variance
            traces = [
                (part.scatter.trace(), part.uncancelled_diagonal.sum()) for part in self.classes
            ]
            trace_weights = model.shrinkage * (self.priors / self.counts)
            ridge, uncancelled_ridge = trace_weights @ traces / len(self.centre)
        pooled = PooledScatter(
            classes=self.classes[group],
            weights=self.scatter_weights[group],
            ridge=ridge,
            uncancelled_ridge=uncancelled_ridge,
        )
        raw_means = self.means[group] + self.centre
        return factor_covariance(model, pooled, raw_means, n_rows=self.counts.sum())

    def values(self, X: FloatArray) -> FloatArray:
        """Return the values of centred rows, (rows, classes + 1). NaN asks for a refit."""
        if not self.covariances:
            return np.full((len(X), len(self.classes) + 1), np.nan)
        if self.model.quadratic:
            return self._quadratic_values(X)
        return self._linear_values(X)

    def _quadratic_values(self, X: FloatArray) -> FloatArray:
        """Return QDA's values: log prior − ½ (squared Mahalanobis distance + log-determinant)."""
        values = np.zeros((len(X), len(self.classes) + 1))
        for k, covariance in enumerate(self.covariances):
            distance = squared_norms((X - self.means[k]) @ covariance.whitener)
            values[:, k] = np.log(self.priors[k]) - (distance + covariance.log_det) / 2
        return values

    def _linear_values(self, X: FloatArray) -> FloatArray:
        """Return LDA's values: z·m − ½ |m|² + log prior, for a whitened row z and class mean m.

        Both are measured from the grand mean, as the svd solver does. The other solvers measure
        from the origin of the raw columns, which adds the shared term.
        """
        grand_mean = self.priors @ self.means
        whitener = self.covariances[0].whitener
        means = (self.means - grand_mean) @ whitener
        Z = (X - grand_mean) @ whitener
        values = np.zeros((len(X), len(self.classes) + 1))
        values[:, :-1] = Z @ means.T - squared_norms(means) / 2 + np.log(self.priors)
        if self.model.solver != "svd":
            raw_grand_mean = (grand_mean + self.centre) @ whitener
            values[:, -1] = (Z + raw_grand_mean / 2) @ raw_grand_mean
        if not self.keeps_directions(means, mean_shift=0.0, variance_ratio=1.0):
            values[:] = np.nan
        return values

    def keeps_directions(
        self, means: FloatArray, mean_shift: Array | float, variance_ratio: Array | float
    ) -> BoolArray:
        """Return whether LDA's solver is sure to drop no direction between the class means.

        `means` is (classes, rank), whitened and centred. The answer holds even if they move by
        `mean_shift` and the covariance shrinks to `variance_ratio` of itself, which may each have
        an entry per fold. Only the svd solver drops any: those under `tol` times the largest. We
        drop none, so False leaves the fit to scikit-learn.
        """
        if self.model.solver != "svd":
            return np.asarray(True)
        rank = min(len(means) - 1, means.shape[1])
        if rank == 1:  # the only direction is the largest
            return np.asarray(TOL_MARGIN * self.model.tol < 1)
        if not np.isfinite(means).all():
            return np.asarray(False)
        singular_values = np.linalg.svd(np.sqrt(self.priors)[:, None] * means, compute_uv=False)
        largest = singular_values[0] + mean_shift
        smallest = singular_values[rank - 1] - mean_shift
        cutoff = TOL_MARGIN * self.model.tol * largest / np.sqrt(variance_ratio)
        return np.asarray(smallest > cutoff)


def squared_norms(matrix: FloatArray) -> FloatArray:
    """Return each row's squared Euclidean length, (rows,)."""
    return np.asarray(np.einsum("ij,ij->i", matrix, matrix))
