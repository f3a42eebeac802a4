"""The data that all folds share, and what a block of folds starts from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import lapack, qr

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import FoldMoments, Moments, robust_centre
from fastcv.folds.folds import Folds
from fastcv.models.contract import Task
from fastcv.models.pls import kernels
from fastcv.preprocessing.maps.fold_map import Map

# A variance within this factor of scikit-learn's test for a constant may fall on either side.
_CONSTANT_MARGIN = 100.0
# scikit-learn takes residuals under 10 eps for zero, which shows at 1e-9 of a spread this small.
_FAINTEST_TARGET = 2e-6
# A rotation errs by eps of a whole row. Adding this part of a row's square to each column's
# magnitude makes the error estimate overtake that before it reaches 1e-10.
_ROTATION_NOISE = 1e-6
# The same among singular vectors, where on spectra the estimate overtakes the error at 1e-11.
_SINGULAR_NOISE = 3e-8
# A sum of squares under this part of the sums that it came from has lost 5 digits.
_CANCELLED = 1e-5
# Columns per panel of the QR factorisation: LAPACK's usual block.
_PANEL = 32
# A product of X with fewer vectors than this takes no less time.
_LEAST_LANES = 16

Product = Callable[[FloatArray, FloatArray, FloatArray], None]
"""Takes each fold's r and its held-out rows' x·r, and writes the training rows' XᵀX r."""


@dataclass(frozen=True)
class Block:
    """Some folds before their first component. Arrays have the folds on their first axis."""

    X: FloatArray
    tests: Segments
    multiply: Product
    count: FloatArray
    mean: FloatArray
    scale: Callable[[FloatArray], FloatArray]
    """From S to DS, where D has one over each column's variance, or ones."""
    magnitude: FloatArray
    """Each column's sum of squares before anything is subtracted, which rounding scales with."""
    cross: FloatArray
    """S: (folds, targets, columns), of the centred X and the centred, scaled y."""
    y_mean: FloatArray
    y_scale: FloatArray
    y_magnitude: FloatArray
    regular: BoolArray
    """False where scikit-learn's answer hangs on how it rounds a constant."""


class Problem:
    """X and Y about a robust centre. X may be rotated, to fewer columns or to more exact ones."""

    def __init__(self, task: Task, depth: int, singular: bool = False) -> None:
        """With `singular`, X is rotated to its singular vectors: see docs/methods/pls.md."""
        rows = task.rows
        scaler = task.scaler
        self._scales_y = task.models[0].scale
        self._scales_x = self._scales_y or (scaler is not None and scaler.scales)
        self.y_centre = robust_centre(Rows(task.target, rows.workers))
        self.Y = np.ascontiguousarray(task.target - self.y_centre)
        self.spread = self.Y.std(axis=0)
        self._y_moments = FoldMoments(Rows(self.Y, rows.workers), None)
        self._targets = np.ascontiguousarray(self.Y.T)
        self.wants_coefficients = task.wants_coefficients
        self._to_columns: FloatArray | None = None
        if not task.maps:
            self._share_rows(rows, task.folds, depth, singular)

    def _share_rows(self, rows: Rows, folds: Folds, depth: int, singular: bool) -> None:
        self._x_centre = robust_centre(rows)
        self._noise = 0.0
        self._basis: FloatArray | None = None
        self.X = rows.take(slice(None)) - self._x_centre
        self._x_moments = self._given_moments = FoldMoments(Rows(self.X, rows.workers), None)
        self._varies = self._x_moments.overall.variance[0] > 0
        n_products = max(len(folds), _LEAST_LANES) * depth
        if singular or rows.n_rows < min(rows.n_columns, n_products // (1 + self._scales_x)):
            self._rotate(singular)
            share = _SINGULAR_NOISE if singular else _ROTATION_NOISE
            self._noise = share * float(np.vdot(self.X, self.X)) / rows.n_rows
            self._x_moments = FoldMoments(Rows(self.X, rows.workers), None)
        centred = Rows(self.X, rows.workers)
        width = self.X.shape[1]
        self.gram: FloatArray | None = None
        if folds.complementary and width <= min(2 * rows.n_rows, 2 * n_products):
            self.gram, self._cross = centred.sum(
                lambda X, Y: (X.T @ X, Y @ X), [self.Y.T], cost=width**2 / 2
            )

    def _rotate(self, singular: bool) -> None:
        """A rotation does not commute with a fold's own scales, so `_basis` leads back to them."""
        if not (singular or self._scales_x or self.wants_coefficients):
            self.X = _in_row_space(self.X.copy())
            return
        scales = np.ones(self.X.shape[1])
        if self._scales_x:
            scales = np.sqrt(self._given_moments.overall.squared_scales()[0])
        Z = self.X / scales
        if singular:
            Z -= Z.mean(axis=0)  # a median lies outside the span that matters
            axes = np.linalg.svd(Z, full_matrices=False).Vh.T
        else:
            axes = qr(Z.T, mode="economic", check_finite=False)[0]
        self.X = Z @ axes
        self._basis = np.ascontiguousarray(axes * scales[:, None])
        self._to_columns = axes.T / scales

    def unrotated(self, coefs: FloatArray) -> FloatArray:
        return coefs if self._to_columns is None else coefs @ self._to_columns

    def block(self, folds: Folds, chosen: IntArray) -> Block:
        tests = folds.tests.select(chosen)
        x, y = (moments.of_folds(folds, chosen) for moments in (self._x_moments, self._y_moments))
        if self.gram is not None and folds.complementary:
            multiply, cross = self._by_downdating(self.gram, tests)
            magnitude, y_magnitude = map(
                _squares, (self._x_moments.overall, self._y_moments.overall)
            )
        else:
            multiply, cross = self._by_masking(folds, chosen)
            magnitude = _squares(x)
            y_magnitude = _squares(y)
        y_scale, regular = self._scale_of(y)
        cross -= (x.weight[:, None] * y.mean)[:, :, None] * x.mean[:, None]
        cross /= y_scale[:, :, None]
        metric = None
        if self._scales_x:
            given = x if self._basis is None else self._given_moments.of_folds(folds, chosen)
            constant = _is_constant(given, self._x_centre)
            regular &= ~(constant & self._varies).any(axis=1)
            metric = np.where(constant, 0.0, 1 / given.variance)
        return Block(
            X=self.X,
            tests=tests,
            multiply=multiply,
            count=x.weight,
            mean=x.mean,
            scale=partial(_scaled, metric, self._basis),
            magnitude=magnitude + np.full_like(x.mean, self._noise),
            cross=cross,
            y_mean=y.mean,
            y_scale=y_scale,
            y_magnitude=y_magnitude,
            regular=regular,
        )

    def mapped(self, folds: Folds, fitted: Map) -> Block:
        """From each fold's own Gram matrix. Its X is the held-out rows, less their fold's mean."""
        tests = folds.tests.select(fitted.folds)
        y = self._y_moments.of_folds(folds, fitted.folds)
        sums = fitted.unshifted().scatter(folds, None, self._targets)
        (y_scale, regular) = self._scale_of(y)
        squares = np.einsum("fkk->fk", sums.matrix)
        x = Moments(sums.weight, sums.mean, squares / sums.weight[:, None])
        constant = _is_constant(x, fitted.shift) | (squares <= _CANCELLED * sums.sizes**2)
        metric = None
        if self._scales_x:
            regular &= ~(constant & (sums.sizes > 0)).any(axis=1)
            metric = np.where(constant, 0.0, 1 / x.variance)

        def multiply(rotation: FloatArray, _held_out: FloatArray, out: FloatArray) -> None:
            np.matmul(rotation[:, None], sums.matrix, out=out[:, None])

        return Block(
            X=fitted.unshifted().rows(tests) - tests.spread(sums.mean),
            tests=Segments(indices(len(tests.rows)), tests.starts),
            multiply=multiply,
            count=y.weight,
            mean=np.zeros_like(sums.mean),
            scale=partial(_scaled, metric, None),
            magnitude=sums.sizes**2,
            cross=np.ascontiguousarray(sums.cross / y_scale[:, :, None]),
            y_mean=y.mean,
            y_scale=y_scale,
            y_magnitude=_squares(self._y_moments.overall),
            regular=regular,
        )

    def _scale_of(self, y: Moments) -> tuple[FloatArray, BoolArray]:
        """What each fold divides y by, and whether that is regular."""
        scale = np.sqrt(y.variance) if self._scales_y else np.ones_like(y.variance)
        doubtful = _is_constant(y, self.y_centre) | (y.variance < (_FAINTEST_TARGET * scale) ** 2)
        return scale, ~np.asarray(doubtful.any(axis=1))

    def _by_downdating(self, gram: FloatArray, tests: Segments) -> tuple[Product, FloatArray]:
        """The product and YᵀX, as those of all rows less those of the held-out rows."""

        def multiply(rotation: FloatArray, held_out: FloatArray, out: FloatArray) -> None:
            np.matmul(rotation, gram, out=out)
            kernels.subtract_rows(self.X, tests.rows, tests.starts, held_out, out)

        cross = np.repeat(self._cross[:, None], len(tests), axis=1)
        for y, totals in zip(self.Y.T, cross, strict=True):
            kernels.subtract_rows(self.X, tests.rows, tests.starts, y[tests.rows], totals)
        return multiply, np.ascontiguousarray(cross.transpose(1, 0, 2))

    def _by_masking(self, folds: Folds, chosen: IntArray) -> tuple[Product, FloatArray]:
        """The same from X itself, with each row counted as often as the fold trains on it."""
        uses = folds.train_counts(chosen).astype(np.float64)

        def multiply(rotation: FloatArray, _held_out: FloatArray, out: FloatArray) -> None:
            scores = rotation @ self.X.T
            scores *= uses
            np.matmul(scores, self.X, out=out)

        return multiply, np.stack([(uses * y) @ self.X for y in self.Y.T], axis=1)


def _scaled(metric: FloatArray | None, basis: FloatArray | None, cross: FloatArray) -> FloatArray:
    if metric is None or basis is None:
        return cross if metric is None else cross * metric[:, None]
    given = (cross.reshape(-1, cross.shape[2]) @ basis.T).reshape(*cross.shape[:2], -1)
    given *= metric[:, None]
    return (given.reshape(-1, len(basis)) @ basis).reshape(cross.shape)


def _in_row_space(X: FloatArray) -> FloatArray:
    """The square L of X = L Qᵀ, whose rows have the same inner products as those of X."""
    factored = lapack.dgeqrt(min(_PANEL, len(X)), X.T, overwrite_a=True)[0]
    return np.ascontiguousarray(np.triu(factored[: len(X)]).T)


def _squares(moments: Moments) -> FloatArray:
    return moments.weight[:, None] * (moments.variance + moments.mean**2)


def _is_constant(moments: Moments, centre: FloatArray) -> BoolArray:
    return replace(moments, mean=moments.mean + centre).is_constant(_CONSTANT_MARGIN)
