"""Makes blocks of folds from one matrix that all of them share, rotated where that helps.

To rotate X is to change the basis of its columns. An argument named `rotation` is something else:
PLS's weight vector r of one component, for each fold.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack, qr

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import FoldMoments, robust_centre
from fastcv.folds.folds import Folds
from fastcv.models.contract import Task
from fastcv.models.pls import kernels
from fastcv.models.pls.blocks import (
    CentredTargets,
    FoldBlock,
    GramProduct,
    may_be_constant,
    scales_columns,
    uncentred_squares,
)
from fastcv.models.pls.spec import PLS

# A rotation errs by eps of a whole row. Adding this part of a row's square to each column's
# sum of squares makes the error estimate overtake that before it reaches 1e-10.
_ROTATION_NOISE = 1e-6
# The same among singular vectors, where on spectra the estimate overtakes the error at 1e-11.
_SINGULAR_NOISE = 3e-8
# Columns per panel of the QR factorisation: LAPACK's usual block.
_PANEL_COLUMNS = 32
# A product of X with fewer vectors than this takes no less time.
_MIN_VECTORS = 16


@dataclass(frozen=True)
class _Axes:
    """The relation between the columns that the engine works in and the task's own."""

    origin: FloatArray
    """(1, columns): the row that stands for the task's robust centre."""
    basis: FloatArray | None = None
    """(the task's columns, columns): takes a row back to the task's columns. It is None if X is
    not rotated, or if nothing needs the way back."""
    to_task_slopes: FloatArray | None = None
    """(columns, the task's columns): the same for slopes."""


class SharedMatrix:
    """X less a robust centre, from which each block of folds is made.

    PLS does not change when the columns are rotated. So wide data is rotated to as many columns as
    it has rows, and ill-conditioned data to its singular vectors: see docs/methods/pls.md.

    Attributes
    ----------
    centre : (the task's columns,)
    X : (rows, columns)
        Centred, and perhaps rotated.
    gram : (columns, columns) or None
        XᵀX of all rows, where products with it cost less than those with X.
    """

    def __init__(
        self, task: Task[PLS], targets: CentredTargets, n_components: int, *, singular: bool = False
    ) -> None:
        """Prepare X for so many components. With `singular`, rotate it to its singular vectors."""
        rows = task.rows
        self._targets = targets
        self._is_scaled = scales_columns(task)
        self.centre = robust_centre(rows)
        self.X = rows.take(slice(None)) - self.centre
        self._moments = FoldMoments(Rows(self.X, rows.workers), None)
        self._unrotated_moments = self._moments
        self._varies_overall = self._moments.overall.variance[0] > 0
        self._axes = _Axes(origin=np.zeros((1, rows.n_columns)))
        self._rotation_noise = 0.0

        # A rotation costs about a product with X for each row. With scales it saves half as much,
        # as each component must go back to the task's columns for them.
        n_products = max(len(task.folds), _MIN_VECTORS) * n_components
        n_saved = n_products // 2 if self._is_scaled else n_products
        if singular or rows.n_rows < min(rows.n_columns, n_saved):
            self._rotate(singular=singular, wants_slopes=task.wants_coefficients)
            noise = _SINGULAR_NOISE if singular else _ROTATION_NOISE
            self._rotation_noise = noise * float(np.vdot(self.X, self.X)) / rows.n_rows
            self._moments = FoldMoments(Rows(self.X, rows.workers), None)

        # The Gram matrix halves the work of a product on a square X, and costs half a product
        # for each column.
        n_columns = self.X.shape[1]
        self.gram: FloatArray | None = None
        if task.folds.complementary and n_columns <= 2 * min(rows.n_rows, n_products):
            self.gram, self._overall_Xty = Rows(self.X, rows.workers).sum(
                lambda X, Y: (X.T @ X, Y @ X), [targets.Y.T], cost=n_columns**2 / 2
            )

    def _rotate(self, *, singular: bool, wants_slopes: bool) -> None:
        """Replace X by its coordinates in its row space, or along its singular vectors.

        The way back is kept for slopes, and for a fold's own scales, which don't commute with a
        rotation.
        """
        if not (singular or self._is_scaled or wants_slopes):
            self.X = _in_row_space(self.X.copy())
            self._axes = _Axes(origin=np.zeros((1, self.X.shape[1])))
            return
        scales = np.ones(self.X.shape[1])
        if self._is_scaled:
            scales = np.sqrt(self._unrotated_moments.overall.squared_scales()[0])
        scaled = self.X / scales
        if singular:
            # The robust centre is a median, which lies outside the span that matters.
            mean = scaled.mean(axis=0)
            scaled -= mean
            axes = np.linalg.svd(scaled, full_matrices=False).Vh.T
            origin = -mean @ axes
        else:
            axes, _ = qr(scaled.T, mode="economic", check_finite=False)
            origin = np.zeros(axes.shape[1])
        self.X = scaled @ axes
        self._axes = _Axes(
            origin=origin[None],
            basis=np.ascontiguousarray(axes * scales[:, None]),
            to_task_slopes=axes.T / scales,
        )

    def unrotated(self, slopes: FloatArray) -> FloatArray:
        """Return slopes on the columns of `X`, (..., columns), as slopes on the task's columns."""
        if self._axes.to_task_slopes is None:
            return slopes
        return slopes @ self._axes.to_task_slopes

    def block(self, folds: Folds, chosen: IntArray) -> FoldBlock:
        """Return the chosen folds' means, scales, XᵀY and product with XᵀX, to start PLS from."""
        test_sets = folds.test_sets.select(chosen)
        x_moments = self._moments.of_folds(folds, chosen)
        y_moments = self._targets.moments.of_folds(folds, chosen)
        if self.gram is not None and folds.complementary:
            multiply_by_gram, Xty = self._by_downdating(self.gram, test_sets)
            uncancelled_squares = uncentred_squares(self._moments.overall)
            y_uncancelled_squares = uncentred_squares(self._targets.moments.overall)
        else:
            multiply_by_gram, Xty = self._by_masking(folds, chosen)
            uncancelled_squares = uncentred_squares(x_moments)
            y_uncancelled_squares = uncentred_squares(y_moments)

        y_scale, is_well_defined = self._targets.fold_scales(y_moments)
        y_sums = x_moments.weight[:, None] * y_moments.mean
        Xty -= y_sums[:, :, None] * x_moments.mean[:, None]  # centres it
        Xty /= y_scale[:, :, None]

        inverse_variances = None
        if self._is_scaled:
            column_moments = x_moments
            if self._axes.basis is not None:
                column_moments = self._unrotated_moments.of_folds(folds, chosen)
            is_constant = may_be_constant(column_moments, self.centre)
            is_well_defined &= ~(is_constant & self._varies_overall).any(axis=1)
            inverse_variances = np.where(is_constant, 0.0, 1 / column_moments.variance)
        return FoldBlock(
            X=self.X,
            test_sets=test_sets,
            multiply_by_gram=multiply_by_gram,
            n_train=x_moments.weight,
            mean=x_moments.mean,
            origin=self._axes.origin,
            inverse_variances=inverse_variances,
            basis=self._axes.basis,
            uncancelled_squares=uncancelled_squares
            + np.full_like(x_moments.mean, self._rotation_noise),
            Xty=Xty,
            y_mean=y_moments.mean,
            y_scale=y_scale,
            y_uncancelled_squares=y_uncancelled_squares,
            is_well_defined=is_well_defined,
        )

    def _by_downdating(
        self, gram: FloatArray, test_sets: Segments
    ) -> tuple[GramProduct, FloatArray]:
        """Return the folds' product with XᵀX, and their uncentred YᵀX, (folds, targets, columns).

        Both are those of all rows, less those of the fold's held-out rows.
        """

        def multiply_by_gram(rotation: FloatArray, scores: FloatArray, out: FloatArray) -> None:
            np.matmul(rotation, gram, out=out)
            kernels.subtract_rows(self.X, test_sets.rows, test_sets.starts, scores, out)

        Xty = np.repeat(self._overall_Xty[:, None], len(test_sets), axis=1)
        for y, target_Xty in zip(self._targets.Y.T, Xty, strict=True):
            kernels.subtract_rows(
                self.X, test_sets.rows, test_sets.starts, y[test_sets.rows], target_Xty
            )
        return multiply_by_gram, np.ascontiguousarray(Xty.transpose(1, 0, 2))

    def _by_masking(self, folds: Folds, chosen: IntArray) -> tuple[GramProduct, FloatArray]:
        """Return the folds' product with XᵀX, and their uncentred YᵀX, (folds, targets, columns).

        Both come from X itself, with each row counted as often as the fold trains on it.
        """
        counts = folds.train_counts(chosen).astype(np.float64)

        def multiply_by_gram(rotation: FloatArray, _scores: FloatArray, out: FloatArray) -> None:
            training_scores = rotation @ self.X.T
            training_scores *= counts
            np.matmul(training_scores, self.X, out=out)

        Xty = np.stack([(counts * y) @ self.X for y in self._targets.Y.T], axis=1)
        return multiply_by_gram, Xty


def _in_row_space(X: FloatArray) -> FloatArray:
    """Return the square L of a wide X = L Qᵀ, whose rows have the same inner products as X's.

    X is overwritten.
    """
    factored = lapack.dgeqrt(min(_PANEL_COLUMNS, len(X)), X.T, overwrite_a=True)[0]
    return np.ascontiguousarray(np.triu(factored[: len(X)]).T)
