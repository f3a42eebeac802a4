"""Three ways to a fold's principal components, each with an estimate of its error."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, row_norms
from fastcv.models.pcr.kernels import downdated_eigenpairs
from fastcv.models.pcr.regression import TOLERANCE, Components, Totals

# A fold's gaps are narrower than those of all rows. With this margin few folds are done twice.
_GRAM_MARGIN = 100
# Sums of squares near this size have lost digits to underflow.
_UNDERFLOW = 1e-300

Decomposition = tuple[FloatArray, FloatArray, FloatArray]
"""Falling eigenvalues of ZᵀZ, leading eigenvectors as rows, and the rounding error beside each."""


@dataclass(frozen=True)
class Data:
    X: FloatArray
    y: FloatArray
    weight: FloatArray | None
    intercept: bool


def by_svd(Z: FloatArray, depth: int) -> Decomposition:
    tall = len(Z) > 2 * Z.shape[1]
    _, singular, axes = np.linalg.svd(np.linalg.qr(Z, "r") if tall else Z, full_matrices=False)
    return singular**2, axes[:depth], 2 * EPS * singular[0] * singular[:depth]


def by_gram(Z: FloatArray, depth: int) -> Decomposition:
    """From the smaller of ZᵀZ and ZZᵀ: faster than the SVD, but it squares the condition number."""
    tall = len(Z) > Z.shape[1]
    spectrum, axes = _eigenpairs(Z.T @ Z if tall else Z @ Z.T, depth)
    if not tall:
        axes = axes @ Z / np.sqrt(np.maximum(spectrum[:depth, None], EPS * spectrum[0]))
    return spectrum, axes, np.full(depth, EPS * spectrum[0])


def from_rows(
    data: Data,
    train: IntArray,
    test: IntArray,
    scale: FloatArray,
    depth: int,
    decompose: Callable[[FloatArray, int], Decomposition],
) -> Components:
    """One fold from its own rows, with nothing subtracted."""
    Z = data.X[train]
    held_out = data.X[test]
    for shift in _centre(Z):
        held_out -= shift
    Z /= scale
    held_out /= scale
    spectrum, axes, noise = decompose(Z, depth)
    # A wild held-out row meets the axes' error even where its own scores are small.
    reach = np.maximum(1.0, row_norms(held_out).max() / np.sqrt(spectrum.sum() / len(Z)))
    spectrum = _leading(spectrum, depth)[None]
    weight = None if data.weight is None else data.weight[train]
    return Components(
        Totals.of(Z @ axes.T, data.y[train], weight, data.intercept),
        len(train),
        np.eye(depth)[None],
        spectrum,
        reach * _angles(spectrum, noise),
        np.zeros((1, depth)),
        (held_out @ axes.T)[None],
        np.zeros((1, len(test))),
        data.y[test][None],
    )


class _Shared:
    """Sums over all rows Z, from which a fold's held-out rows are taken away."""

    def __init__(self, data: Data, Z: FloatArray) -> None:
        self.data = data
        self.Z = Z
        self.total = Z.sum(axis=0)
        self.sums = Totals.of(Z, data.y, data.weight, data.intercept)

    def _components(
        self, tests: IntArray, axes: FloatArray, spectrum: FloatArray, error: FloatArray
    ) -> Components:
        n_train = len(self.Z) - tests.shape[1]
        weight = self.data.weight
        scores = self.Z[tests] @ axes.swapaxes(1, 2)
        mean = (axes @ self.total - scores.sum(axis=1)) / n_train
        surplus = np.ones(tests.shape) if weight is None else weight[tests]
        target = self.data.y[tests]
        return Components(self.sums, n_train, axes, spectrum, error, mean, scores, surplus, target)


class Scatter(_Shared):
    """Decomposes the scatter matrix of all rows less the held-out rows' part."""

    def __init__(self, data: Data) -> None:
        super().__init__(data, _centred(data.X))
        self.scatter = self.Z.T @ self.Z

    def without(self, tests: IntArray, scale: FloatArray, depth: int) -> Components:
        held_out = self.Z[tests]
        total = (self.total - held_out.sum(axis=1)) / np.sqrt(len(self.Z) - tests.shape[1])
        scatter = self.scatter - held_out.swapaxes(1, 2) @ held_out
        scatter -= total[..., None] * total[:, None]
        spectrum, axes = _eigenpairs(scatter / scale[..., None] / scale[:, None], depth)
        noise = EPS * (spectrum[:, 0] + (np.diag(self.scatter) / scale**2).max(axis=1))
        spectrum = _leading(spectrum, depth)
        error = _angles(spectrum, noise[:, None])
        return self._components(tests, axes / scale[:, None], spectrum, error)


class Secular(_Shared):
    """Leave-one-out without scaling: a rank-one change in the eigenbasis of all rows."""

    def __init__(self, data: Data, depth: int) -> None:
        Z = _centred(data.X)
        self.squared = len(Z) > Z.shape[1]
        if self.squared:
            self.spectrum, axes, noise = by_gram(Z, Z.shape[1])
            error = _angles(_leading(self.spectrum, depth), noise[:depth]).max()
            self.squared = error * _GRAM_MARGIN < TOLERANCE
        if not self.squared:
            self.spectrum, axes, _ = by_svd(Z, min(Z.shape))
        super().__init__(data, Z @ axes.T)

    def without(self, tests: IntArray, scale: FloatArray, depth: int) -> Components:
        n = len(self.Z)
        top = self.spectrum[0]
        rows = self.Z[tests[:, 0]] * np.sqrt(n / (n - 1) / top)
        values, axes, error = downdated_eigenpairs(self.spectrum / top, rows, depth)
        # An SVD errs in the rows, so its noise falls with the component and the row's score.
        size = np.sqrt(values[:, :-1]) + np.abs(axes @ rows[..., None])[..., 0]
        noise = EPS * top * (1.0 if self.squared else 2 * size)
        error = np.maximum.accumulate(error, axis=1) + _angles(values * top, noise)
        return self._components(tests, axes, values * top, error)

    def whole(self, depth: int) -> Components:
        """The fit on all rows, held out as well."""
        (n, r) = self.Z.shape
        spectrum = _leading(self.spectrum, depth)[None]
        noise = EPS * (spectrum[0, 0] if self.squared else 2 * np.sqrt(spectrum[0, 0] * spectrum))
        error = _angles(spectrum, np.broadcast_to(noise, spectrum.shape)[:, :-1])
        axes = np.eye(depth, r)[None]
        mean = np.zeros((1, depth))
        scores = self.Z[None, :, :depth]
        surplus = np.zeros((1, n))
        target = self.data.y[None]
        return Components(self.sums, n, axes, spectrum, error, mean, scores, surplus, target)


def _centre(Z: FloatArray) -> list[FloatArray]:
    """Centres Z in place, and gives the shifts. The second mends the rounding of the first."""
    shifts = []
    for _ in range(2):
        shifts.append(Z.mean(axis=0))
        Z -= shifts[-1]
    return shifts


def _centred(X: FloatArray) -> FloatArray:
    _centre(Z := X.copy())
    return Z


def _eigenpairs(matrices: FloatArray, depth: int) -> tuple[FloatArray, FloatArray]:
    values, vectors = np.linalg.eigh(matrices)
    leading = vectors.swapaxes(-1, -2)[..., ::-1, :][..., :depth, :]
    return np.maximum(values[..., ::-1], 0.0), np.ascontiguousarray(leading)


def _leading(spectrum: FloatArray, depth: int) -> FloatArray:
    """`depth` + 1 eigenvalues, with a zero after the last."""
    padded = np.concatenate([spectrum, np.zeros_like(spectrum[..., :1])], axis=-1)
    return padded[..., : depth + 1]


def _angles(spectrum: FloatArray, noise: FloatArray) -> FloatArray:
    """Davis and Kahan: a span of eigenvectors turns by the noise over the gap at its cut."""
    return (noise + _UNDERFLOW) / np.abs(np.diff(spectrum))
