"""Encoders and row-wise steps, which scikit-learn applies once to all rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fastcv.arrays import BoolArray, IntArray, as_run
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.columns import Columns
from fastcv.preprocessing.maps.table import Gap, Notes, Table, Varies
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.transform import apply_one, elementwise_function

# A relative change of a filling that is as large as the tightest tolerance.
_JUMP = 1e-9


def encode(step: Step, table: Table, notes: Notes) -> Table:
    """An encoded column keeps its gaps: a donor row fills them, whatever the code."""
    table = table.fixed(step, notes, Varies.BY_DONOR)
    encoder = clone(step.estimator)
    encoded = notes.table_of(encoder.fit_transform(table.data))
    widths = np.ones(len(table.ids), dtype=np.int64)
    if one_hot := hasattr(encoder, "drop_idx_"):
        dropped = [None] * len(widths) if encoder.drop_idx_ is None else encoder.drop_idx_
        pairs = zip(encoder.categories_, dropped, strict=True)
        widths = np.array([len(categories) - (drop is not None) for categories, drop in pairs])
    encoded = replace(encoded, varies=table.varies.repeat(widths), gaps=table.gaps.repeat(widths))
    if not isinstance(encoder.categories, str):
        return encoded
    lacking = np.zeros(len(notes.folds), dtype=bool)
    data = np.asarray(table.data, dtype=object) if isinstance(table.data, list) else table.data
    for column, categories in enumerate(encoder.categories_):
        values = np.asarray(_safe_indexing(data, column, axis=1))
        codes, levels = pd.factorize(values, use_na_sentinel=False)
        if len(levels) != len(categories):
            raise Declined("a column marks its gaps both by None and by NaN; use one of them")
        lacking |= ~notes.folds.trains_on_all(codes, len(levels))
        if table.gaps[column] >= 0:  # the gaps hold a category that may be only theirs
            gaps = notes.gaps[table.gaps[column]].rows
            lacking |= ~notes.folds.trains_on_any((codes == codes[gaps.argmax()]) & ~gaps)
    ignores = encoder.handle_unknown in ("ignore", "infrequent_if_exist")
    if one_hot and ignores and encoder.drop is None:
        return note_optional(encoded, lacking, notes)
    notes.doubtful |= lacking
    return encoded


def note_optional(table: Table, lacking: BoolArray, notes: Notes) -> Table:
    """For indicators that a fold has only if one of its training rows is 1."""
    if not lacking.any():
        return table
    notes.operations.append(DropEmpty(table.ids, notes.folds, lacking))
    return replace(table, lacking=lacking)


@dataclass(frozen=True)
class DropEmpty:
    ids: IntArray
    folds: Folds
    lacking: BoolArray

    def __call__(self, columns: Columns) -> None:
        if len(at := columns.layout.of(self.ids)) and self.lacking[columns.chosen].any():
            found = columns.moments(as_run(at), self.folds)
            columns.kept[:, at] &= found.mean * found.weight[:, None] > 0.5


def apply_rowwise(step: Step, table: Table, notes: Notes) -> Table:
    """A function of each cell alone may follow an imputer, as it maps the fillings too."""
    if (function := elementwise_function(step.estimator)) is None:
        return notes.table_of(apply_one(step, table.fixed(step, notes, Varies.NOT).data))
    table = table.fixed(step, notes, Varies.BY_FILL)
    for number in table.gaps[table.varies == Varies.BY_FILL]:
        notes.gaps[number], jumps = _mapped_fills(function, notes.gaps[number])
        notes.doubtful |= jumps
    applied = notes.table_of(apply_one(step, table.data))
    return replace(applied, varies=table.varies, gaps=table.gaps)


def _mapped_fills(function: np.ufunc, gap: Gap) -> tuple[Gap, BoolArray]:
    """Return the gap with the function of its fillings, and the folds where rounding changes that.

    `floor` jumps at a mean of 3, and `sign` at one of 0.
    """
    with np.errstate(all="ignore"):
        below, fills, above = (1.0 * function(gap.fills + side * gap.error) for side in (-1, 0, 1))
        errors = np.abs(above - below)
    jumps = ~(errors <= _JUMP * np.maximum(np.abs(fills), 1))
    return Gap(gap.rows, fills, errors), jumps
