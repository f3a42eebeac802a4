"""Three ways to a fold's principal components, each with an estimate of its error.

Z stands for centred rows, and ZᵀZ for their scatter matrix, whose eigenvectors are the axes. A
downdate gets a fold's components by subtracting its held-out rows from sums over all rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, row_norms
from fastcv.models.pcr.kernels import downdated_eigenpairs
from fastcv.models.pcr.regression import TOLERANCE, PrincipalComponents, RegressionSums
from fastcv.models.pcr.sensitivity import EXTRA_COMPONENTS, SvdRounding

# A fold's eigenvalues lie closer than those of all rows. With this margin few are done twice.
_GRAM_MARGIN = 100
# Sums of squares near this size have lost digits to underflow.
_UNDERFLOW = 1e-300


@dataclass(frozen=True)
class RegressionData:
    """All rows of a task. The weights reach the regression, but not the PCA."""

    X: FloatArray
    y: FloatArray
    """(rows, targets)."""
    weight: FloatArray | None
    intercept: bool


class PrincipalAxes(NamedTuple):
    """An eigendecomposition of ZᵀZ."""

    eigenvalues: FloatArray
    """(the lesser of rows and columns,), decreasing."""
    axes: FloatArray
    """(components, columns): the leading eigenvectors."""
    noise: FloatArray
    """(components,): the rounding error of ZᵀZ that each of those eigenvectors meets."""
    scores: FloatArray
    """(rows, components)."""
    entry_error: float | None = None
    """If they come from an SVD: its `SvdRounding.entry`."""


Decompose = Callable[[FloatArray, int], PrincipalAxes]


def decompose_by_svd(Z: FloatArray, n_components: int) -> PrincipalAxes:
    """Return the first `n_components` axes of Z from its SVD, which is the most exact way.

    The scores are the left singular vectors, scaled. Those are orthogonal to rounding, where the
    product of Z with a late axis would hold a trace of the first.
    """
    left_vectors, singular_values, axes = np.linalg.svd(Z, full_matrices=False)
    leading = singular_values[:n_components]
    return PrincipalAxes(
        eigenvalues=singular_values**2,
        axes=axes[:n_components],
        noise=2 * EPS * singular_values[0] * leading,
        scores=left_vectors[:, :n_components] * leading,
        entry_error=SvdRounding.entry_for(singular_values[0] ** 2, Z.shape),
    )


def with_extra_components(data: RegressionData, n_components: int, n_train: int) -> int:
    """Return how many components to take from an SVD, so that the last one's error can be told."""
    if data.weight is not None:
        return n_components
    return min(n_components + EXTRA_COMPONENTS, n_train - 1, data.X.shape[1])


def decompose_by_gram(Z: FloatArray, n_components: int) -> PrincipalAxes:
    """Return the first `n_components` axes of Z from the smaller of ZᵀZ and ZZᵀ.

    That is quicker than the SVD, but it squares the condition number.
    """
    if len(Z) > Z.shape[1]:
        eigenvalues, axes = _leading_eigenpairs(Z.T @ Z, n_components)
    else:
        eigenvalues, left_vectors = _leading_eigenpairs(Z @ Z.T, n_components)
        singular_values = np.sqrt(
            np.maximum(eigenvalues[:n_components, None], EPS * eigenvalues[0])
        )
        axes = left_vectors @ Z / singular_values
    noise = np.full(n_components, EPS * eigenvalues[0])
    return PrincipalAxes(eigenvalues, axes, noise, scores=Z @ axes.T)


def components_from_rows(
    data: RegressionData,
    *,
    train: IntArray,
    test: IntArray,
    scale: FloatArray,
    n_components: int,
    decompose: Decompose,
) -> PrincipalComponents:
    """Return the leading components of one fold, from its own rows and no shared sums.

    This is used where no downdate applies, and as the second try where one is too inexact. The
    columns are centred, and then divided by `scale`.
    """
    Z = data.X[train]
    held_out = data.X[test]
    for shift in _centre_in_place(Z):
        held_out -= shift
    Z /= scale
    held_out /= scale
    eigenvalues, axes, noise, scores, entry_error = decompose(Z, n_components)
    rounding = None
    if entry_error is not None:
        rounding = SvdRounding(entry_error, squared_norms=row_norms(held_out)[None] ** 2)
    # An outlying held-out row meets the axes' error even where its own scores are small.
    typical_norm = np.sqrt(eigenvalues.sum() / len(Z))
    magnification = np.maximum(1.0, row_norms(held_out).max() / typical_norm)
    leading = _leading_and_next(eigenvalues, n_components)[None]
    weight = None if data.weight is None else data.weight[train]
    # The sums are over the training scores, so the axes are those of the identity.
    return PrincipalComponents(
        sums=RegressionSums.of(scores, data.y[train], weight, intercept=data.intercept),
        n_train=len(train),
        axes=np.eye(n_components)[None],
        eigenvalues=leading,
        angle_error=magnification * _angle_errors(leading, noise),
        mean_score=np.zeros((1, n_components)),
        scores=(held_out @ axes.T)[None],
        weight_to_subtract=np.zeros((1, len(test))),
        target=data.y[test][None],
        rounding=rounding,
    )


class _SumsOfAllRows:
    """Sums over all centred rows Z, from which a fold's held-out rows are taken away."""

    def __init__(self, data: RegressionData, Z: FloatArray) -> None:
        self.data = data
        self.Z = Z
        self.column_sums = Z.sum(axis=0)
        self.sums = RegressionSums.of(Z, data.y, data.weight, intercept=data.intercept)

    def _components(
        self,
        test_sets: IntArray,
        axes: FloatArray,
        eigenvalues: FloatArray,
        angle_error: FloatArray,
        rounding: SvdRounding | None = None,
    ) -> PrincipalComponents:
        """Return some folds' components, given their axes, (folds, components, columns of Z).

        `test_sets` is (folds, held-out rows) of row numbers.
        """
        n_train = len(self.Z) - test_sets.shape[1]
        weight = self.data.weight
        scores = self.Z[test_sets] @ axes.swapaxes(1, 2)
        return PrincipalComponents(
            sums=self.sums,
            n_train=n_train,
            axes=axes,
            eigenvalues=eigenvalues,
            angle_error=angle_error,
            mean_score=(axes @ self.column_sums - scores.sum(axis=1)) / n_train,
            scores=scores,
            weight_to_subtract=np.ones(test_sets.shape) if weight is None else weight[test_sets],
            target=self.data.y[test_sets],
            rounding=rounding,
        )


class ScatterDowndate(_SumsOfAllRows):
    """Decomposes, for each fold, the scatter matrix of all rows less the held-out rows' part."""

    def __init__(self, data: RegressionData) -> None:
        super().__init__(data, _centred(data.X))
        self.scatter = self.Z.T @ self.Z

    def angle_error(self, scale: FloatArray, n_components: int) -> float:
        """Return the largest error in the leading axes of all rows, with columns over `scale`."""
        eigenvalues = np.asarray(np.linalg.eigvalsh(self.scatter / scale[:, None] / scale))[::-1]
        leading = _leading_and_next(eigenvalues, n_components)
        return float(_angle_errors(leading, EPS * eigenvalues[:1]).max())

    def without(
        self, test_sets: IntArray, scale: FloatArray, n_components: int
    ) -> PrincipalComponents:
        """Return the leading components of the folds that hold out these rows.

        `test_sets` is (folds, held-out rows). Each fold divides the columns by its row of `scale`.
        """
        held_out = self.Z[test_sets]
        n_train = len(self.Z) - test_sets.shape[1]
        scatter = self.scatter - held_out.swapaxes(1, 2) @ held_out
        # This is √n times the fold's own mean, whose outer product centres its scatter matrix.
        root_n_mean = (self.column_sums - held_out.sum(axis=1)) / np.sqrt(n_train)
        scatter -= root_n_mean[..., None] * root_n_mean[:, None]
        eigenvalues, axes = _leading_eigenpairs(
            scatter / scale[..., None] / scale[:, None], n_components
        )
        # The decomposition rounds by the largest eigenvalue, and the subtraction by the largest
        # sum over all rows.
        largest_sum = (np.diag(self.scatter) / scale**2).max(axis=1)
        noise = EPS * (eigenvalues[:, 0] + largest_sum)
        leading = _leading_and_next(eigenvalues, n_components)
        angle_error = _angle_errors(leading, noise[:, None])
        return self._components(test_sets, axes / scale[:, None], leading, angle_error)


class RankOneDowndate(_SumsOfAllRows):
    """Leave-one-out without scaling, by the secular equation.

    Z is in the eigenbasis of all n rows, where their scatter matrix is a diagonal D. Leaving out
    the row z makes it D − zzᵀ n / (n − 1).
    """

    def __init__(self, data: RegressionData, n_components: int) -> None:
        """Decompose all rows: from their Gram matrix, if that is exact enough for the axes."""
        Z = _centred(data.X)
        self.from_gram = False
        if len(Z) > Z.shape[1]:
            overall = decompose_by_gram(Z, n_components=Z.shape[1])
            leading = _leading_and_next(overall.eigenvalues, n_components)
            error = _angle_errors(leading, overall.noise[:n_components]).max()
            self.from_gram = error * _GRAM_MARGIN < TOLERANCE
        if not self.from_gram:
            overall = decompose_by_svd(Z, n_components=min(Z.shape))
        self.eigenvalues = overall.eigenvalues
        self._entry_error = overall.entry_error
        super().__init__(data, overall.scores)

    def without(
        self, test_sets: IntArray, _scale: FloatArray, n_components: int
    ) -> PrincipalComponents:
        """Return the leading components of folds that hold out `test_sets`, (folds, 1)."""
        n_rows = len(self.Z)
        if not self.from_gram:
            n_components = with_extra_components(self.data, n_components, n_train=n_rows - 1)
        # The kernel works in units of the largest eigenvalue.
        unit = self.eigenvalues[0]
        downdates = self.Z[test_sets[:, 0]] * np.sqrt(n_rows / (n_rows - 1) / unit)
        relative_eigenvalues, axes, root_errors = downdated_eigenpairs(
            self.eigenvalues / unit, downdates, n_components
        )
        noise = EPS * unit
        if not self.from_gram:
            # An SVD errs in the rows, so its noise falls with the component and the row's score.
            held_out_scores = np.abs(axes @ downdates[..., None])[..., 0]
            noise = noise * (2 * (np.sqrt(relative_eigenvalues[:, :-1]) + held_out_scores))
        eigenvalues = relative_eigenvalues * unit
        root_error = np.maximum.accumulate(root_errors, axis=1)
        angle_error = root_error + _angle_errors(eigenvalues, noise)
        rounding = None
        if self._entry_error is not None:
            squared_norms = np.square(row_norms(self.Z[test_sets]) * n_rows / (n_rows - 1))
            rounding = SvdRounding(self._entry_error, squared_norms, root_error)
        return self._components(test_sets, axes, eigenvalues, angle_error, rounding)

    def in_sample(self, n_components: int) -> PrincipalComponents:
        """Return the components of all rows, as one fold that trains on every row and predicts it.

        That gives each row's leverage in the fit on all rows.
        """
        n_rows, rank = self.Z.shape
        leading = _leading_and_next(self.eigenvalues, n_components)[None]
        largest = leading[0, 0]
        if self.from_gram:
            noise = EPS * largest
        else:
            noise = EPS * (2 * np.sqrt(largest * leading[:, :-1]))
        return PrincipalComponents(
            sums=self.sums,
            n_train=n_rows,
            axes=np.eye(n_components, rank)[None],
            eigenvalues=leading,
            angle_error=_angle_errors(leading, noise),
            mean_score=np.zeros((1, n_components)),
            scores=self.Z[None, :, :n_components],
            weight_to_subtract=np.zeros((1, n_rows)),
            target=self.data.y[None],
        )


def _centre_in_place(Z: FloatArray) -> list[FloatArray]:
    """Subtract the column means from Z twice, and return both shifts.

    The second mends the rounding error of the first.
    """
    shifts = []
    for _ in range(2):
        mean = Z.mean(axis=0)
        Z -= mean
        shifts.append(mean)
    return shifts


def _centred(X: FloatArray) -> FloatArray:
    """Return a copy of X whose columns have a mean of 0."""
    Z = X.copy()
    _centre_in_place(Z)
    return Z


def _leading_eigenpairs(matrices: FloatArray, n_components: int) -> tuple[FloatArray, FloatArray]:
    """Return all eigenvalues of positive semidefinite matrices, and their leading eigenvectors.

    The eigenvalues are (..., order) and decrease. The eigenvectors are rows, (..., components,
    order).
    """
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    decreasing = eigenvectors.swapaxes(-1, -2)[..., ::-1, :]
    leading = np.ascontiguousarray(decreasing[..., :n_components, :])
    return np.maximum(eigenvalues[..., ::-1], 0.0), leading


def _leading_and_next(eigenvalues: FloatArray, n_components: int) -> FloatArray:
    """Return the first `n_components` + 1 eigenvalues on the last axis, padded with 0.

    The extra one gives the last component's distance to the next, which sets its error.
    """
    padded = np.concatenate([eigenvalues, np.zeros_like(eigenvalues[..., :1])], axis=-1)
    return padded[..., : n_components + 1]


def _angle_errors(eigenvalues: FloatArray, noise: FloatArray) -> FloatArray:
    """Return the angle by which rounding may turn the span of the first 1, 2, ... eigenvectors.

    By the theorem of Davis and Kahan, it is the noise divided by the gap to the next eigenvalue.
    `eigenvalues` is (..., components + 1), and the result is (..., components).
    """
    return (noise + _UNDERFLOW) / np.abs(np.diff(eigenvalues))
