"""Factors a covariance matrix of LDA or QDA, and says whether scikit-learn would find its rank.

To pool classes is to add up their weighted scatter matrices: all classes in LDA, or one in QDA. An
uncancelled value is a sum before anything is subtracted from it, and so sets its rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray
from fastcv.models.discriminant.spec import Discriminant

CANCELLED = 1e-4
"""A Gram matrix or a downdate that keeps less than this part has lost 4 digits: use the rows."""
TOL_MARGIN = 1.02
"""How far clear of `tol` a value must be, as a ratio, for scikit-learn's rounding not to matter."""
SINGULAR = 1e-14
"""A ratio of eigenvalues under this is within 50 roundings of what LAPACK takes for zero."""
MIN_VARIANCE = np.finfo(float).tiny / EPS
"""The rounding errors of a smaller variance would underflow."""


@dataclass
class ClassMoments:
    """The count, mean and scatter of one class's training rows."""

    count: int
    mean: FloatArray
    scatter: FloatArray
    """Σ (x − mean)(x − mean)ᵀ, (columns, columns)."""
    uncancelled_diagonal: FloatArray
    """The diagonal of the sums that the scatter was worked out from, which sets its rounding."""
    read_rows: Callable[[], FloatArray]
    """Returns the rows themselves, which are seldom needed."""

    @classmethod
    def of(cls, rows: FloatArray) -> ClassMoments:
        """Return the moments of these rows, (rows, columns)."""
        mean = np.ones(len(rows)) @ rows / len(rows)
        deviations = rows - mean
        scatter = deviations.T @ deviations
        return cls(
            len(rows),
            mean,
            scatter,
            uncancelled_diagonal=scatter.diagonal(),
            read_rows=lambda: rows,
        )

    @property
    def deviations(self) -> FloatArray:
        """The rows less their mean, (rows, columns)."""
        return self.read_rows() - self.mean

    @cached_property
    def scatter_root(self) -> FloatArray:
        """R, where RᵀR is the scatter. A QR of the rows doesn't square the condition number."""
        return np.asarray(np.linalg.qr(self.deviations, mode="r"))


@dataclass(frozen=True)
class Covariance:
    """A factored covariance matrix."""

    whitener: FloatArray
    """W, (columns, rank), where W Wᵀ is the inverse of the covariance."""
    log_det: float
    rank_margin: float
    """By what factor the eigenvalues can shrink before scikit-learn might find another rank."""
    dropped: FloatArray
    """(columns, directions) in which the classes have no spread, and which W leaves out."""


@dataclass(frozen=True)
class PooledScatter:
    """A covariance matrix before it is factored: Σ weight × scatter over classes, + ridge × I."""

    classes: Sequence[ClassMoments]
    weights: FloatArray
    """(classes,)."""
    ridge: float
    uncancelled_ridge: float
    """The size of the sums that the ridge was worked out from, which sets its rounding."""

    def matrix(self) -> FloatArray:
        """Return the covariance matrix, (columns, columns)."""
        scatters = [moments.scatter for moments in self.classes]
        return self._weighted_sum(scatters) + self.ridge * np.eye(len(scatters[0]))

    def uncancelled_diagonal(self) -> FloatArray:
        """Return the size of the sums behind each diagonal entry, (columns,)."""
        uncancelled_diagonal = [moments.uncancelled_diagonal for moments in self.classes]
        return self._weighted_sum(uncancelled_diagonal) + self.uncancelled_ridge

    def _weighted_sum(self, by_class: list[FloatArray]) -> FloatArray:
        terms = (weight * term for weight, term in zip(self.weights, by_class, strict=True))
        return np.asarray(sum(terms))

    def eigenpairs_from_rows(self, scale: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the increasing eigenvalues, and the eigenvectors, with columns divided by `scale`.

        They come from an SVD of a square root, so the small ones have twice the digits of `eigh`'s.
        """
        roots = [
            np.sqrt(weight) * moments.scatter_root
            for weight, moments in zip(self.weights, self.classes, strict=True)
        ]
        roots.append(np.sqrt(self.ridge) * np.eye(len(scale)))
        _, singular_values, vectors = np.linalg.svd(np.vstack(roots) / scale, full_matrices=False)
        return singular_values[::-1] ** 2, vectors[::-1].T


def factor_covariance(
    model: Discriminant, pooled: PooledScatter, raw_means: FloatArray, n_rows: int
) -> Covariance | None:
    """Return the factored matrix, or None if it is singular or has too few correct digits.

    `raw_means` has the uncentred means of the pooled classes, (those classes, columns). `n_rows`
    counts the training rows of all classes. None leaves the fit to scikit-learn, as does a
    `rank_margin` of at most 1.
    """
    matrix = pooled.matrix()
    uncancelled_diagonal = pooled.uncancelled_diagonal()
    is_constant = _droppable_constants(model, uncancelled_diagonal, raw_means)
    if model.shrinkage:  # it moves all eigenvalues alike, so the columns must keep their units
        variance = np.full(len(matrix), matrix.max())
    else:
        variance = matrix.diagonal()
    scale = np.sqrt(np.where(is_constant, variance + 1, variance))
    if not (np.isfinite(matrix).all() and scale.min() ** 2 > MIN_VARIANCE):
        return None

    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scale / scale[:, None])
    # The eigenvalues are rounded at this size.
    rounding_scale = eigenvalues[-1] * np.max(uncancelled_diagonal / scale**2)
    cutoff = 0.0  # scikit-learn is sure to drop a direction whose eigenvalue is under this
    if model.drops_directions:
        cutoff = model.tol**2 * (1 - len(raw_means) / n_rows) / TOL_MARGIN
    rank = np.count_nonzero(np.abs(eigenvalues) + SINGULAR * rounding_scale >= cutoff)
    if eigenvalues[-rank] < CANCELLED * rounding_scale:
        if np.min(variance / uncancelled_diagonal, initial=1.0, where=~is_constant) < CANCELLED:
            return None
        eigenvalues, eigenvectors = pooled.eigenpairs_from_rows(scale)
    if eigenvalues[-rank] <= SINGULAR * eigenvalues[-1]:
        return None

    dropped, kept = np.split(eigenvectors / scale[:, None], [len(matrix) - rank], axis=1)
    eigenvalues = eigenvalues[-rank:]
    whitener = kept / np.sqrt(eigenvalues)
    # scikit-learn would take the rounding error of a mean for spread.
    mean_errors = EPS * n_rows * np.abs(raw_means).max(axis=0) * ~is_constant
    false_variance = np.max(mean_errors / scale) ** 2
    risks = [false_variance, *_rank_risks(model, eigenvalues, whitener)]
    if model.drops_directions and dropped.size:
        risks.append(false_variance / cutoff)
    return Covariance(
        whitener=whitener,
        log_det=np.log(eigenvalues).sum() + 2 * np.log(scale).sum(),
        rank_margin=1 / np.max(risks),
        dropped=dropped,
    )


def _droppable_constants(
    model: Discriminant, uncancelled_diagonal: FloatArray, raw_means: FloatArray
) -> BoolArray:
    """Return which columns LDA's svd solver is sure to drop as constant, (columns,).

    Only a whole number is sure to be its own mean, and so to leave that solver no spread.
    """
    is_one_integer = (raw_means == raw_means[0].round()).all(axis=0)
    return (uncancelled_diagonal == 0) & is_one_integer & model.drops_directions


def _rank_risks(model: Discriminant, eigenvalues: FloatArray, whitener: FloatArray) -> list[float]:
    """Return threshold / tested value for each test of rank in scikit-learn's solver.

    A ratio under 1 passes. The eigenvalues are the increasing, kept ones of the scaled matrix.
    """
    risks = [SINGULAR * eigenvalues[-1] / eigenvalues[0]]
    tests_unscaled_matrix = model.quadratic or (model.solver == "lsqr" and not model.shrinkage)
    if tests_unscaled_matrix:
        inverse_eigenvalues = np.linalg.svd(whitener, compute_uv=False) ** 2  # decreasing
        risks.append(SINGULAR * inverse_eigenvalues[0] / inverse_eigenvalues[-1])
        if model.quadratic:
            risks.append(TOL_MARGIN * model.tol * inverse_eigenvalues[0])
    elif model.solver == "svd":
        risks.append(TOL_MARGIN * model.tol**2 / eigenvalues[0])
    return risks
