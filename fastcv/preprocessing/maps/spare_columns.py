"""Columns that a step makes in some folds, but not when it is fitted on all rows.

A one-hot encoder's infrequent column has other levels in some folds. The source matrix A then has a
*spare* column for each such variant, and each fold keeps the one that is its own. A fold is
*recoded* if it keeps other columns than all rows do, and does not just lack empty ones.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastcv.arrays import BoolArray, IntArray
from fastcv.errors import Declined
from fastcv.preprocessing.maps.trace import Operation

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns

# The most entries that spare columns may store: 256 MB as float64.
_MAX_ENTRIES = 2**25


class TooManySpareColumns(Declined):
    """The folds' own columns don't fit in one matrix, so scikit-learn must fit each one's steps."""


def check_room(n_entries: int) -> None:
    """Raise `TooManySpareColumns` if spare columns of so many entries take too much memory."""
    if n_entries > _MAX_ENTRIES:
        raise TooManySpareColumns("the folds have too many different infrequent categories")


@dataclass(frozen=True)
class KeepCoding(Operation):
    """Keeps, of the columns that any fold makes of one input, those that each fold makes."""

    ids: IntArray
    kept: BoolArray
    """(codings, ids): the distinct choices of columns."""
    coding_of_fold: IntArray
    """(folds,)."""

    def fit(self, columns: FoldColumns) -> None:
        positions = columns.layout.position_by_id[self.ids]
        is_laid_out = positions >= 0
        kept = self.kept[self.coding_of_fold[columns.fold_numbers]]
        columns.kept[:, positions[is_laid_out]] &= kept[:, is_laid_out]
