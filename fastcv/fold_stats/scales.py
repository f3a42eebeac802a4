"""The scale that each fold's scaler gives each column, without fitting a scaler in each fold.

A *scale* is what the scaler divides a column by, such as its standard deviation.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from fastcv.arrays import FloatArray, IntArray, unit_weights
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.extremes import FoldExtremes
from fastcv.fold_stats.moments import FoldMoments, RowScales
from fastcv.fold_stats.scaling import InFoldScaler
from fastcv.folds.folds import Folds
from fastcv.kernels import columns

# A variance within this factor of scikit-learn's bound for a constant column could fall on either
# side of it in a fold.
_NEARLY_CONSTANT_MARGIN = 16.0


class _FoldVariances:
    """The squared scales of each fold's `StandardScaler`, for `FoldScales`."""

    def __init__(self, rows: Rows, weight: FloatArray, folds: Folds) -> None:
        self._moments = FoldMoments(rows, weight)
        self._folds = folds
        if not np.isfinite(self._moments.overall.variance).all():
            raise Declined("X is so large that the scaler's variances overflow")
        self.overall: FloatArray = self._moments.overall.squared_scales()[0]

    def of(self, chosen: IntArray) -> FloatArray:
        """Return the squared scales of the chosen folds, (chosen, columns)."""
        return self._moments.of_folds(self._folds, chosen).squared_scales()

    def leave_one_out_scales(self) -> RowScales:
        """Return a function that gives the squared scales with each of some rows left out."""
        return self._moments.leave_one_out_scales()

    def change_bounds(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        """Return the bounds of `FoldScales.change_bounds`, by one pass over the rows."""
        rows = self._moments.rows
        overall = self._moments.overall
        varies = overall.variance[0] > 0
        if (varies & overall.is_constant(margin=_NEARLY_CONSTANT_MARGIN)[0]).any():
            # A fold's scaler may or may not take such a column for constant.
            unbounded = np.broadcast_to(np.inf, rows.n_rows)
            return unbounded, unbounded
        inverse_variance = np.where(varies, 1 / overall.variance[0], 0.0)
        return rows.each_row(
            columns.variance_shifts,
            [self._moments.weight],
            overall.weight[0],
            overall.mean[0],
            inverse_variance,
            a * varies,
            b * varies,
            cost=8 * rows.n_columns,
        )


class FoldScales:
    """The square of what each fold's scaler divides each column by, or 1 if it doesn't scale it.

    For a linear model, scaling a column is the same as multiplying its L2 penalty by that square.

    Attributes
    ----------
    overall : array of shape (columns,)
        The squared scales of a scaler that is fitted on all rows.
    weight : array of shape (rows,)
        The sample weights that the scaler is fitted with, or else ones.
    """

    def __init__(self, rows: Rows, scaler: InFoldScaler, folds: Folds) -> None:
        if scaler.folds is not None:
            folds = scaler.folds
        self.overall: FloatArray = np.ones(rows.n_columns)
        self.weight = unit_weights(rows.n_rows) if scaler.weight is None else scaler.weight
        # Each range of columns may have a scaler of another kind.
        self._parts: list[tuple[slice, _FoldVariances | FoldExtremes]] = []
        for scaling in scaler.parts:
            scaled_columns = rows.of_columns(scaling.columns)
            part: _FoldVariances | FoldExtremes
            if scaling.statistic == "deviation":
                part = _FoldVariances(scaled_columns, self.weight, folds)
            else:
                part = FoldExtremes(scaled_columns, self.weight, folds, scaling)
            self._parts.append((scaling.columns, part))
            self.overall[scaling.columns] = part.overall

    def of(self, chosen: IntArray) -> FloatArray:
        """Return the squared scales of the folds with the `chosen` numbers, (chosen, columns)."""
        pieces = [(span, part.of(chosen)) for span, part in self._parts]
        return _join_columns(pieces, n_columns=len(self.overall))

    def leave_one_out_scales(self) -> RowScales:
        """Return a function that gives the squared scales with each of some rows left out."""
        functions = [(span, part.leave_one_out_scales()) for span, part in self._parts]
        return partial(_squared_scales_without, functions)

    def change_bounds(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        """Bound how much leaving out each row alone changes the squared scales.

        Say that it multiplies column k's squared scale by v_k. For two sets of weights on the
        columns, `a` and `b`, this returns two arrays of (rows,): upper bounds on Σ_k a_k |v_k − 1|
        and on Σ_k b_k |v_k − 1|. They may be infinite.
        """
        bounds_by_part = [part.change_bounds(a[span], b[span]) for span, part in self._parts]
        a_bounds, b_bounds = zip(*bounds_by_part, strict=True)
        return reduce(np.add, a_bounds), reduce(np.add, b_bounds)


def _squared_scales_without(
    functions: Sequence[tuple[slice, RowScales]], X: FloatArray, weight: FloatArray
) -> FloatArray:
    """Apply each `RowScales` to its own range of X's columns, and return (rows, columns)."""
    pieces = [(span, row_scales(X[:, span], weight)) for span, row_scales in functions]
    return _join_columns(pieces, n_columns=X.shape[1])


def _join_columns(pieces: Sequence[tuple[slice, FloatArray]], n_columns: int) -> FloatArray:
    """Put each piece in its range of columns of a matrix, whose other columns are 1."""
    _, first_piece = pieces[0]
    if first_piece.shape[1] == n_columns:
        return first_piece
    scales = np.ones((len(first_piece), n_columns))
    for span, piece in pieces:
        scales[:, span] = piece
    return scales


def fold_scales(rows: Rows, scaler: InFoldScaler | None, folds: Folds) -> FoldScales | None:
    """Return the `FoldScales` of a scaler, or None if there is none or it scales no column."""
    if scaler is None or not scaler.scales:
        return None
    return FoldScales(rows, scaler, folds)
