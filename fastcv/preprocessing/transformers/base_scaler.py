"""What the scalers share. Each turns a column's value x into (x − centre) / scale + low.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. A column's *raw* values are
those before any fitted scaler, and its *current* values those that this step gets. A fold that is
marked *doubtful* is refitted by scikit-learn.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse

from fastcv.arrays import EPS, FloatArray, IntArray, slice_if_consecutive
from fastcv.errors import Declined
from fastcv.fold_stats.scaling import Scaling
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.trace import Operation, Trace, TracedTable
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.stages import Mapped, Scaler, Stage
from fastcv.preprocessing.transformers.base import TransformerSpec

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns

# scikit-learn takes a column whose range is under this for constant, and does not scale it.
_CONSTANT_RANGE = 10 * EPS
# A range under this part of the values could be only the rounding of earlier steps.
_ROUNDED_RANGE = 1e5 * EPS


class ScalerFit(NamedTuple):
    """A scaler that is fitted on a batch of folds. Each field is a number, or (folds, columns)."""

    centre: FloatArray | float
    scale: FloatArray | float
    low: float = 0.0
    zero: FloatArray | float = np.nan
    """If the scaler shifts: the raw value that it turns into exactly 0, where that is known."""


class ScalerSpec(TransformerSpec):
    """A transformer that shifts and scales each column. A subclass gives `shifts` and `fit`."""

    only_rescales = True
    treats_new_rows_alike = True

    @property
    def shifts(self) -> bool:
        """Whether it adds anything to a column, so that 0 does not stay 0."""
        raise NotImplementedError

    @property
    def scales(self) -> bool:
        """Whether it divides the columns by anything."""
        return True

    @property
    def is_symmetric(self) -> bool:
        """Whether negating a column only negates its scaled values, which few models can tell."""
        return True

    @property
    def scaling(self) -> Scaling | None:
        """What it divides by, if `fold_stats/scales.py` can give that to an engine as a penalty."""
        return None

    def fit(self, rescale: Rescale, columns: FoldColumns, positions: IntArray) -> ScalerFit:
        """Fit the scaler on the current values of some columns, in each fold of the batch.

        `rescale` is the operation that asks, and has the folds and the weights to fit with.
        """
        raise NotImplementedError

    def stage(self, n_rows: int, *, has_shared_input: bool) -> Stage:
        """Return a `Scaler`, which engines take as a penalty, or `Mapped` if `scaling` is None."""
        if self.scaling is None:
            return Mapped(self.step)
        return Scaler(
            step=self.step,
            shifts=self.shifts,
            scales=self.scales,
            weight=self.step.sample_weight(n_rows),
            parts=(self.scaling,),
        )

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Record the scaler to be fitted in each fold, and leave the table's values alone."""
        if sparse.issparse(table.data) and self.shifts:
            raise Declined(
                f"{self.step.title} gets sparse columns, which scikit-learn refuses to shift"
            )
        weight = self.step.sample_weight(trace.folds.n_rows)
        trace.operations.append(Rescale(self, table.output_ids, trace.folds, weight))
        return trace.vary_all_values(self.step, table, allow_nan=True)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        return sketch

    def check_range(self, parameter: str, least: float, most: float) -> None:
        """Raise `Declined` unless the parameter is two increasing numbers within these limits."""
        value = getattr(self.estimator, parameter)
        ends = np.asarray(value)
        is_pair = ends.shape == (2,) and ends.dtype.kind in "iuf" and np.isfinite(ends).all()
        if not (is_pair and least <= ends[0] < ends[1] <= most):
            raise Declined(f"{parameter}={value} is not two increasing numbers")


@dataclass(frozen=True)
class Rescale(Operation):
    """Fits a scaler on columns that earlier steps may have filled in or mixed, and applies it."""

    scaler: ScalerSpec
    ids: IntArray
    folds: Folds
    weight: FloatArray | None

    def fit(self, columns: FoldColumns) -> None:
        """Fit the scaler in each fold, and compose it with the columns' scale and shift so far.

        If rounding picked a column's sign, as it may a principal component's, and the scaler's
        result depends on that, the fold becomes doubtful.
        """
        positions = columns.layout.positions_of(self.ids)
        if len(positions) == 0:
            return
        fitted = self.scaler.fit(self, columns, positions)
        selection = slice_if_consecutive(positions)
        columns.shift[:, selection] = (
            columns.shift[:, selection] - fitted.centre
        ) / fitted.scale + fitted.low
        columns.scale[:, selection] /= fitted.scale
        columns.is_scaled[selection] = True
        if self.scaler.shifts:
            columns.zero[:, selection] = fitted.zero
        if not self.scaler.is_symmetric:
            columns.mark_doubtful(selection, columns.has_arbitrary_sign[:, selection])


def range_as_scale(
    columns: FoldColumns, positions: IntArray, low: FloatArray | float, high: FloatArray
) -> FloatArray:
    """Return high − low, (folds, positions), or 1 where scikit-learn takes a column for constant.

    Folds in which rounding could tip that test are marked as doubtful: those with a range that is
    tiny but not 0, or that is 0 at a fraction which an imputer's rounded mean may have filled in.
    """
    span = high - low
    is_tiny = span <= _ROUNDED_RANGE * np.abs(high)
    has_fills = columns.offset[:, positions] != 0
    may_be_rounded_fill = has_fills & (np.abs(high) % 1 > 0)
    columns.mark_doubtful(positions, is_tiny & ((span > 0) | may_be_rounded_fill))
    return np.where(span < _CONSTANT_RANGE, 1.0, span)


def exact_zero(columns: FoldColumns, positions: IntArray, raw_centre: FloatArray) -> FloatArray:
    """Return the raw value that becomes exactly 0 when a scaler subtracts `raw_centre`.

    That is the centre itself, or NaN where an earlier shift may have rounded other values onto it.
    A model that thresholds at 0 needs it, to treat such values as scikit-learn does.
    """
    return np.where(columns.zero[:, positions] == 0, raw_centre, np.nan)
