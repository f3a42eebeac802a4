"""Recognises pipeline steps that only encode and scale, and so come to a diagonal penalty.

Dividing a column by s is the same as penalising its coefficient times s. Before a linear model,
that is many times quicker than a *map*, an affine transform of the rows for each fold. A fold that
is *doubtful*, or *rescued*, is refitted by scikit-learn.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, slice_if_consecutive
from fastcv.blocks.rows import Positions, Rows
from fastcv.preprocessing.maps.optional_columns import DropEmpty
from fastcv.preprocessing.maps.spare_columns import KeepCoding
from fastcv.preprocessing.maps.trace import Trace, TracedTable
from fastcv.preprocessing.matrix import as_matrix
from fastcv.preprocessing.stages import Scaler
from fastcv.preprocessing.transformers.base_scaler import Rescale

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.source import Layout

# With more than this share of folds left to maps, a run of their own for the rest saves too little.
_MAX_MAPPED_SHARE = 0.5


class StepsAsPenalty(NamedTuple):
    """What an engine needs to do without maps, in most folds."""

    rows: Rows
    """The columns that the steps make when they are fitted on all rows, before any scaler."""
    scaler: Scaler | None
    """One stage that does the work of all the scalers, or None if there are none."""
    doubtful: BoolArray
    """(folds,): which must be refitted."""
    needs_map: BoolArray
    """(folds,): which of the others have columns of their own."""


def as_penalty(
    table: TracedTable, layout: Layout, trace: Trace, is_penalised: bool
) -> StepsAsPenalty | None:
    """Return the traced steps as a penalty, or None if most folds need maps.

    `table` is the last step's output. A column that a fold lacks is zero in its training rows. If
    the model `is_penalised`, such a column gets a coefficient of zero and can stay. If not, the
    fold needs its map, as does one whose encoder pools or drops other levels than on all rows.
    """
    rescales = []
    needs_map = trace.recoded.copy()
    for operation in trace.operations:
        if isinstance(operation, Rescale):
            rescales.append(operation)
        elif not isinstance(operation, DropEmpty | KeepCoding):
            return None
        elif isinstance(operation, DropEmpty) and not is_penalised:
            needs_map |= operation.fold_drops_columns
    needs_map &= ~trace.doubtful
    if needs_map.mean() > _MAX_MAPPED_SHARE:
        return None

    n_columns = len(table.ids)
    placed = []
    for rescale in rescales:
        positions = layout.positions_of(rescale.ids)
        positions = positions[positions < n_columns]  # spare columns come after these
        if len(positions):
            placed.append((rescale, slice_if_consecutive(positions)))
    scaler = None
    if placed:
        scaler = _merge_scalers(placed, n_columns)
        if scaler is None:
            return None
    rows = layout.source.rows
    if table.spare:
        rows = Rows(as_matrix(table.data), trace.workers)
    return StepsAsPenalty(rows, scaler, trace.doubtful.copy(), needs_map)


def _merge_scalers(placed: Sequence[tuple[Rescale, Positions]], n_columns: int) -> Scaler | None:
    """Return one `Scaler` stage for several scalers, each given with the columns that it scales.

    Return None unless each can be a penalty, on adjacent columns that no other scales, and all are
    fitted on the same folds with the same weights.
    """
    first, _ = placed[0]
    is_taken = np.zeros(n_columns, dtype=bool)
    parts = []
    for rescale, columns in placed:
        scaling = rescale.scaler.scaling
        if scaling is None or not isinstance(columns, slice) or is_taken[columns].any():
            return None
        if rescale.folds is not first.folds or rescale.weight is not first.weight:
            return None
        is_taken[columns] = True
        if columns == slice(0, n_columns):
            columns = slice(None)  # as a lone scaler has it, which `Scaler.is_standard` looks for
        if rescale.scaler.scales:
            parts.append(replace(scaling, columns=columns))
    return Scaler(
        step=first.scaler.step,
        shifts=any(rescale.scaler.shifts for rescale, _ in placed),
        scales=bool(parts),
        weight=first.weight,
        parts=tuple(parts),
        folds=first.folds,
    )
