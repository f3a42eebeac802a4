"""What a block of folds starts from, and how that is made where each fold has its own map.

For a fold's centred training rows, S = XᵀY, and the diagonal matrix D holds the reciprocal of each
column's variance, or ones if nothing scales X. X itself is never scaled or deflated. A fold's map
is its fitted preprocessing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import FoldMoments, Moments, robust_centre
from fastcv.models.contract import Task
from fastcv.models.pls.spec import PLS
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.scatter import Scatter

# A variance within this factor of scikit-learn's test for a constant may fall on either side.
_CONSTANT_MARGIN = 100.0
# scikit-learn takes residuals under 10 eps for zero, which shows at 1e-9 of a standard deviation
# this small.
_MIN_TARGET_STD = 2e-6
# A sum of squares under this part of the sums that it came from has lost 5 digits.
_CANCELLED = 1e-5

GramProduct = Callable[[FloatArray, FloatArray, FloatArray], None]
"""Takes each fold's vector r and its held-out rows' x·r, and writes the training rows' uncentred
XᵀX r into its third argument."""


@dataclass(frozen=True)
class FoldBlock:
    """Some folds before their first component."""

    X: FloatArray
    """(rows, columns), which `test_sets` refers to."""
    test_sets: Segments
    multiply_by_gram: GramProduct
    n_train: FloatArray
    """(folds,)."""
    mean: FloatArray
    """(folds, columns): of the training rows."""
    origin: FloatArray
    """(folds or 1, columns): the row of X that stands for the centre of the `Coefficients`."""
    inverse_variances: FloatArray | None
    """(folds, the task's columns): the diagonal of D, with 0 for a constant. None if D is I."""
    basis: FloatArray | None
    """(the task's columns, columns), if X is rotated: takes a row of X back to the task's."""
    uncancelled_squares: FloatArray
    """(folds, columns): the sum of squares before any subtraction. Rounding grows with it."""
    Xty: FloatArray
    """(folds, targets, columns): S, of the centred X and the centred, scaled y."""
    y_mean: FloatArray
    """(folds, targets)."""
    y_scale: FloatArray
    """(folds, targets): what y is divided by."""
    y_uncancelled_squares: FloatArray
    """(folds or 1, targets): as `uncancelled_squares`, for y."""
    is_well_defined: BoolArray
    """(folds,): False where scikit-learn's answer hangs on how it rounds: those are refitted."""

    def apply_scales(self, Xty: FloatArray) -> FloatArray:
        """Return DS for an S of (folds, targets, columns).

        D is diagonal only in the task's own columns, so a rotated S goes there and back.
        """
        if self.inverse_variances is None:
            return Xty
        if self.basis is None:
            return Xty * self.inverse_variances[:, None]
        n_folds, n_targets, n_columns = Xty.shape
        unrotated = (Xty.reshape(-1, n_columns) @ self.basis.T).reshape(n_folds, n_targets, -1)
        unrotated *= self.inverse_variances[:, None]
        return (unrotated.reshape(-1, len(self.basis)) @ self.basis).reshape(Xty.shape)


class CentredTargets:
    """The targets less a robust centre, which all folds share.

    Attributes
    ----------
    centre, std : (targets,)
        What has been subtracted, and the standard deviation.
    Y : (rows, targets)
    by_target : (targets, rows)
        The same numbers, contiguous the other way.
    moments : FoldMoments
        Each fold's means and variances of `Y`.
    """

    def __init__(self, task: Task[PLS]) -> None:
        workers = task.rows.workers
        self._is_scaled = task.models[0].scale
        self.centre = robust_centre(Rows(task.target, workers))
        self.Y = np.ascontiguousarray(task.target - self.centre)
        self.by_target = np.ascontiguousarray(self.Y.T)
        self.std = self.Y.std(axis=0)
        self.moments = FoldMoments(Rows(self.Y, workers), None)

    def fold_scales(self, moments: Moments) -> tuple[FloatArray, BoolArray]:
        """Return what each fold divides y by, (folds, targets), given its moments of y.

        The second result is (folds,): whether all targets vary enough for a well-defined fit. Other
        folds are refitted.
        """
        if self._is_scaled:
            scale = np.sqrt(moments.variance)
        else:
            scale = np.ones_like(moments.variance)
        is_too_faint = moments.variance < (_MIN_TARGET_STD * scale) ** 2
        is_doubtful = may_be_constant(moments, self.centre) | is_too_faint
        return scale, ~np.asarray(is_doubtful.any(axis=1))


def scales_columns(task: Task[PLS]) -> bool:
    """Return whether each fold divides X by its standard deviations, in the model or before it."""
    return task.models[0].scale or (task.scaler is not None and task.scaler.scales)


def mapped_block(task: Task[PLS], targets: CentredTargets, fold_maps: Map) -> FoldBlock:
    """Return the block of the folds that these maps belong to, from each one's own Gram matrix.

    The block's X has only the held-out rows, each less its fold's training mean.
    """
    folds = task.folds
    test_sets = folds.test_sets.select(fold_maps.fold_numbers)
    unshifted = fold_maps.unshifted()
    return block_from_sums(
        task,
        targets,
        sums=unshifted.scatter(folds, None, targets.by_target),
        y_moments=targets.moments.of_folds(folds, fold_maps.fold_numbers),
        held_out=unshifted.rows(test_sets),
        starts=test_sets.starts,
        shift=fold_maps.shift,
    )


def block_from_sums(
    task: Task[PLS],
    targets: CentredTargets,
    sums: Scatter,
    y_moments: Moments,
    held_out: FloatArray,
    starts: IntArray,
    shift: FloatArray,
) -> FoldBlock:
    """Return the block of folds that each have their own columns, and so their own `sums`.

    `held_out`, (rows, columns), has each fold's rows from its entry of `starts` on. Both those and
    the sums lack the fold's `shift`, (folds, columns).
    """
    test_sets = Segments(indices(len(held_out)), starts)
    y_scale, is_well_defined = targets.fold_scales(y_moments)
    inverse_variances = None
    if scales_columns(task):
        squares = np.einsum("fkk->fk", sums.matrix)
        x_moments = Moments(sums.weight, sums.mean, squares / sums.weight[:, None])
        has_cancelled = squares <= _CANCELLED * sums.uncancelled_norms**2
        is_constant = may_be_constant(x_moments, shift) | has_cancelled
        # A column of exact zeros has no rounding error for scikit-learn to magnify.
        is_well_defined &= ~(is_constant & (sums.uncancelled_norms > 0)).any(axis=1)
        inverse_variances = np.where(is_constant, 0.0, 1 / x_moments.variance)

    def multiply_by_gram(rotation: FloatArray, _scores: FloatArray, out: FloatArray) -> None:
        np.matmul(rotation[:, None], sums.matrix, out=out[:, None])

    return FoldBlock(
        X=held_out - test_sets.spread(sums.mean),
        test_sets=test_sets,
        multiply_by_gram=multiply_by_gram,
        n_train=y_moments.weight,
        mean=np.zeros_like(sums.mean),
        origin=-(sums.mean + shift),
        inverse_variances=inverse_variances,
        basis=None,
        uncancelled_squares=sums.uncancelled_norms**2,
        Xty=np.ascontiguousarray(sums.Xty / y_scale[:, :, None]),
        y_mean=y_moments.mean,
        y_scale=y_scale,
        y_uncancelled_squares=uncentred_squares(targets.moments.overall),
        is_well_defined=is_well_defined,
    )


def uncentred_squares(moments: Moments) -> FloatArray:
    """Return each column's sum of squares about 0, (folds, columns)."""
    return moments.weight[:, None] * (moments.variance + moments.mean**2)


def may_be_constant(moments: Moments, centre: FloatArray) -> BoolArray:
    """Return where scikit-learn may take a column for a constant, (folds, columns).

    The moments are of the data less `centre`. Its test reads the mean, so that is added back.
    """
    return replace(moments, mean=moments.mean + centre).is_constant(_CONSTANT_MARGIN)
