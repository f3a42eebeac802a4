"""One fit of LDA or QDA, from the moments of its classes.

A row's values are its score for each class, and then a term that `decision_function` adds to
all of them. That term can be huge, so the probabilities never see it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import EPS, Array, BoolArray, FloatArray, IntArray, indices
from fastcv.models.discriminant.spec import Discriminant

CANCELLED = 1e-4
"""A Gram matrix or a downdate that keeps less than this part has lost 4 digits: use the rows."""
# A ratio of eigenvalues under this is within 50 roundings of what LAPACK takes for zero.
_SINGULAR = 1e-14
# How far clear of `tol` a value must be for scikit-learn's rounding not to matter.
_MARGIN = 1.02


@dataclass
class Class:
    """The training rows of one class."""

    count: int
    mean: FloatArray
    scatter: FloatArray
    sizes: FloatArray
    """The diagonal of the sums that the scatter was worked out from."""
    rows: Callable[[], FloatArray]

    @classmethod
    def of(cls, rows: FloatArray) -> Class:
        mean = np.ones(len(rows)) @ rows / len(rows)
        scatter = (deviations := rows - mean).T @ deviations
        return cls(len(rows), mean, scatter, scatter.diagonal(), lambda: rows)

    @property
    def deviations(self) -> FloatArray:
        return self.rows() - self.mean

    @cached_property
    def root(self) -> FloatArray:
        """R, where RᵀR is the scatter, without squaring the condition number."""
        return np.asarray(np.linalg.qr(self.deviations, mode="r"))


@dataclass(frozen=True)
class Covariance:
    whitener: FloatArray
    """W, where W Wᵀ is the inverse."""
    log_det: float
    room: float
    """By what factor the eigenvalues can shrink before their rank is in doubt."""
    dropped: FloatArray
    """(columns, directions) in which the classes have no spread, and which W leaves out."""


class Fit:
    """The model of some classes. With `without`, the counts are one short in that class."""

    def __init__(
        self, model: Discriminant, classes: list[Class], centre: FloatArray, without: int = -1
    ) -> None:
        self.model = model
        self.classes = classes
        self.centre = centre
        self.counts = np.array([c.count - (k == without) for k, c in enumerate(classes)])
        self.means = np.array([c.mean for c in classes])
        total = self.counts.sum()
        self.priors = self.counts / total if model.priors is None else np.array(model.priors)
        # What each class's scatter is multiplied by in a covariance matrix.
        if model.quadratic:
            self.weights = (1 - model.reg_param) / (self.counts - model.ddof)
        elif model.solver == "svd":
            self.weights = np.ones(len(classes)) / (total - model.ddof * len(classes))
        else:
            self.weights = (1 - model.shrinkage) * self.priors / self.counts

    @cached_property
    def covariances(self) -> list[Covariance]:
        """One for each class, or one for all. Empty if the fit has to be left to scikit-learn."""
        n_classes, n_columns = self.means.shape
        if self.model.quadratic:
            enough = self.counts.min() >= max(2, n_columns)
            groups = indices(n_classes)[:, None]
        else:
            enough = self.counts.min() > 0 and self.counts.sum() > n_classes
            groups = indices(n_classes)[None]
        found = [self._pool(group) for group in groups] if enough else []
        sound = [one for one in found if one is not None and one.room > 1]
        return sound if len(sound) == len(groups) else []

    def _pool(self, group: IntArray) -> Covariance | None:
        model = self.model
        identity = np.eye(len(self.centre))
        total = self.counts.sum()
        parts = [(self.weights[k], self.classes[k]) for k in group]
        ridge = model.reg_param
        rounded = ridge
        if model.shrinkage:
            traces = [(one.scatter.trace(), one.sizes.sum()) for one in self.classes]
            ridge, rounded = model.shrinkage * (self.priors / self.counts) @ traces / len(identity)
        matrix = sum(w * c.scatter for w, c in parts) + ridge * identity
        sizes = sum(w * c.sizes for w, c in parts) + rounded
        raw = self.means[group] + self.centre
        # Shrinkage moves all eigenvalues alike, so it needs the columns' own units.
        variance = np.full(len(matrix), matrix.max()) if model.shrinkage else matrix.diagonal()
        # Only a whole number is sure to be its own mean, and leave the svd solver no spread.
        flat = (sizes == 0) & (raw == raw[0].round()).all(axis=0) & model.drops_directions
        scale = np.sqrt(variance + flat)
        if not (np.isfinite(matrix).all() and scale.min() ** 2 > np.finfo(float).tiny / EPS):
            return None
        spectrum, basis = np.linalg.eigh(matrix / scale / scale[:, None])
        size = spectrum[-1] * np.max(sizes / scale**2)
        cutoff = model.drops_directions * model.tol**2 * (1 - len(group) / total) / _MARGIN
        rank = np.count_nonzero(np.abs(spectrum) + _SINGULAR * size >= cutoff)
        if spectrum[-rank] < CANCELLED * size:
            if np.min(variance / sizes, initial=1.0, where=~flat) < CANCELLED:
                return None
            roots = [np.sqrt(w) * c.root for w, c in parts] + [np.sqrt(ridge) * identity]
            _, singular, right = np.linalg.svd(np.vstack(roots) / scale, full_matrices=False)
            spectrum = singular[::-1] ** 2
            basis = right[::-1].T
        if spectrum[-rank] <= _SINGULAR * spectrum[-1]:
            return None
        dropped, basis = np.split(basis / scale[:, None], [len(basis) - rank], axis=1)
        whitener = basis / np.sqrt(spectrum[-rank:])
        spectrum = spectrum[-rank:]
        # scikit-learn would take the rounding error of a mean for spread.
        noise = np.max(EPS * total * np.abs(raw).max(axis=0) * ~flat / scale) ** 2
        limits = [noise, _SINGULAR * spectrum[-1] / spectrum[0]]
        if model.quadratic or (model.solver == "lsqr" and not model.shrinkage):
            inverse = np.linalg.svd(whitener, compute_uv=False) ** 2  # of the unscaled matrix
            limits.append(_SINGULAR * inverse[0] / inverse[-1])
            limits.append(_MARGIN * model.tol * inverse[0] if model.quadratic else 0.0)
        elif model.solver == "svd":
            limits.append(_MARGIN * model.tol**2 / spectrum[0])
            limits.append(noise / cutoff if dropped.size else 0.0)
        log_det = np.log(spectrum).sum() + 2 * np.log(scale).sum()
        return Covariance(whitener, log_det, 1 / np.max(limits), dropped)

    def values(self, X: FloatArray) -> FloatArray:
        """(rows, classes + 1), or NaN."""
        values = np.zeros((len(X), len(self.classes) + 1))
        if not self.covariances:
            return values + np.nan
        if self.model.quadratic:
            for k, covariance in enumerate(self.covariances):
                distance = squares((X - self.means[k]) @ covariance.whitener)
                values[:, k] = np.log(self.priors[k]) - (distance + covariance.log_det) / 2
            return values
        middle = self.priors @ self.means
        whitener = self.covariances[0].whitener
        means = (self.means - middle) @ whitener
        Z = (X - middle) @ whitener
        values[:, :-1] = Z @ means.T - squares(means) / 2 + np.log(self.priors)
        if self.model.solver != "svd":
            origin = (middle + self.centre) @ whitener
            values[:, -1] = (Z + origin / 2) @ origin
        return values if self.keeps_directions(means, 0.0, 1.0) else values + np.nan

    def keeps_directions(
        self, means: FloatArray, moved: Array | float, kept: Array | float
    ) -> BoolArray:
        """Whether LDA's svd solver is sure to drop no direction between the whitened means.

        They may move by `moved`, and the covariance may shrink to `kept` of itself.
        """
        rank = min(len(means) - 1, means.shape[1])
        if self.model.solver != "svd" or rank == 1:
            return np.asarray(self.model.solver != "svd" or _MARGIN * self.model.tol < 1)
        if not np.isfinite(means).all():
            return np.asarray(False)
        singular = np.linalg.svd(np.sqrt(self.priors)[:, None] * means, compute_uv=False)
        cutoff = _MARGIN * self.model.tol * (singular[0] + moved) / np.sqrt(kept)
        return np.asarray(singular[rank - 1] - moved > cutoff)


def squares(matrix: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", matrix, matrix))
