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
from fastcv.blocks.rows import Positions
from fastcv.preprocessing.maps.optional_columns import DropEmpty
from fastcv.preprocessing.maps.trace import Trace
from fastcv.preprocessing.stages import Scaler
from fastcv.preprocessing.transformers.base_scaler import Rescale

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.source import Layout

# Up to this share of folds, rescuing those that lack a column is quicker than maps for all.
_MAX_RESCUED_SHARE = 0.01


class StepsAsPenalty(NamedTuple):
    """What an engine needs, besides the shared rows, to do without maps."""

    scaler: Scaler | None
    """One stage that does the work of all the scalers, or None if there are none."""
    doubtful: BoolArray
    """(folds,): which must be refitted."""


def as_penalty(layout: Layout, trace: Trace, is_penalised: bool) -> StepsAsPenalty | None:
    """Return the traced steps as a penalty, or None if they need maps.

    A column that a fold lacks is zero in its training rows. If the model `is_penalised`, such a
    column gets a coefficient of zero and can stay. If not, the fold must be refitted, and if more
    than a few must, maps are used.
    """
    rescales = []
    fold_drops_columns = np.zeros(len(trace.doubtful), dtype=bool)
    for operation in trace.operations:
        if isinstance(operation, Rescale):
            rescales.append(operation)
        elif not isinstance(operation, DropEmpty):
            return None
        elif not is_penalised:
            fold_drops_columns |= operation.fold_drops_columns
    if fold_drops_columns.mean() > _MAX_RESCUED_SHARE:
        return None
    doubtful = trace.doubtful | fold_drops_columns

    placed = []
    for rescale in rescales:
        positions = layout.positions_of(rescale.ids)
        if len(positions):
            placed.append((rescale, slice_if_consecutive(positions)))
    if not placed:
        return StepsAsPenalty(None, doubtful)
    scaler = _merge_scalers(placed, layout.source.n_value_columns)
    if scaler is None:
        return None
    return StepsAsPenalty(scaler, doubtful)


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
