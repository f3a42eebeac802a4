"""The scale that an in-fold scaler gives each column, without fitting one per fold."""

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


class _FoldVariances:
    """What `StandardScaler` divides by. See `FoldScales` for the methods."""

    def __init__(self, rows: Rows, weight: FloatArray, folds: Folds) -> None:
        self._moments = FoldMoments(rows, weight)
        self._folds = folds
        if not np.isfinite(self._moments.overall.variance).all():
            raise Declined("X is so large that the scaler's variances overflow")
        self.overall: FloatArray = self._moments.overall.squared_scales()[0]

    def of(self, chosen: IntArray) -> FloatArray:
        return self._moments.of_folds(self._folds, chosen).squared_scales()

    def without_one(self) -> RowScales:
        return self._moments.without_one()

    def shifts(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        rows = self._moments.rows
        overall = self._moments.overall
        varies = overall.variance[0] > 0
        if (varies & overall.is_constant(margin=16.0)[0]).any():
            # A fold's scaler may or may not take such a column for constant.
            return (np.broadcast_to(np.inf, rows.n_rows),) * 2
        precision = np.where(varies, 1 / overall.variance[0], 0.0)
        arguments = overall.weight[0], overall.mean[0], precision, a * varies, b * varies
        per_row = [self._moments.weight]
        cost = 8 * rows.n_columns
        return rows.each_row(columns.variance_shifts, per_row, *arguments, cost=cost)


class FoldScales:
    """The squared scale that each fold's scaler divides each column by: 1 if it is unscaled."""

    def __init__(self, rows: Rows, scaler: InFoldScaler, folds: Folds) -> None:
        folds = folds if scaler.folds is None else scaler.folds
        self._parts: list[tuple[slice, _FoldVariances | FoldExtremes]] = []
        self.overall: FloatArray = np.ones(rows.n_columns)
        self.weight = unit_weights(rows.n_rows) if scaler.weight is None else scaler.weight
        for how in scaler.parts:
            given = rows.of_columns(how.columns), self.weight, folds
            standard = how.statistic == "deviation"
            part = _FoldVariances(*given) if standard else FoldExtremes(*given, how)
            self._parts.append((how.columns, part))
            self.overall[how.columns] = part.overall

    def of(self, chosen: IntArray) -> FloatArray:
        """(folds, columns)."""
        return _placed([(where, part.of(chosen)) for where, part in self._parts], len(self.overall))

    def without_one(self) -> RowScales:
        return partial(_each_part, [(where, part.without_one()) for where, part in self._parts])

    def shifts(self, a: FloatArray, b: FloatArray) -> tuple[FloatArray, ...]:
        """For each row, bounds on Σ_k a_k |v_k − 1| and on the same for b; they may be infinite.

        v_k is the factor by which leaving out that row alone changes column k's squared scale.
        """
        pieces = [part.shifts(a[where], b[where]) for where, part in self._parts]
        return tuple(reduce(np.add, terms) for terms in zip(*pieces, strict=True))


def _each_part(
    parts: Sequence[tuple[slice, RowScales]], X: FloatArray, weight: FloatArray
) -> FloatArray:
    return _placed([(where, scales(X[:, where], weight)) for where, scales in parts], X.shape[1])


def _placed(pieces: Sequence[tuple[slice, FloatArray]], n_columns: int) -> FloatArray:
    if pieces[0][1].shape[1] == n_columns:
        return pieces[0][1]
    scales = np.ones((len(pieces[0][1]), n_columns))
    for where, piece in pieces:
        scales[:, where] = piece
    return scales


def fold_scales(rows: Rows, scaler: InFoldScaler | None, folds: Folds) -> FoldScales | None:
    """None where no column is scaled."""
    return FoldScales(rows, scaler, folds) if scaler is not None and scaler.scales else None
