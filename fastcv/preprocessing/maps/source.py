"""The source matrix A that all folds share, and where each traced column stands in it.

Each fold's fitted steps are an affine map T of A's rows. The *trace* is the record of X's one trip
through the steps, and knows each column by an id. *Mixed* columns are linear combinations of A's,
such as principal components.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.grams import sparse_design
from fastcv.fold_stats.moments import robust_centre
from fastcv.preprocessing.maps.spare_columns import check_room
from fastcv.preprocessing.maps.trace import Trace, TracedTable
from fastcv.preprocessing.matrix import as_matrix

Cached = TypeVar("Cached")

# With under this many of A's columns for each output, the steps as a rule only fill and scale.
_SOURCE_PER_OUTPUT = 1.5
# Subtracting, centring and mapping one entry of a Gram matrix, in multiply-adds of equal time.
_COPY_WORK = 300


@dataclass
class Source:
    """The matrix A that all folds share.

    Its *value columns* come first, with a placeholder wherever a fold fills in a value of its own.
    The last of them may be *spare*: only some folds have them. Then comes an *indicator* for each
    `Imputation`, which is 1 in the rows that hold the placeholder.
    """

    rows: Rows
    indicator_column: IntArray
    """(value columns,): the column of A that is its indicator, or −1."""
    placeholder: FloatArray
    """(value columns,): what A holds where the column is missing."""
    n_spare_columns: int = 0
    _cache: dict[tuple[int, ...], tuple[Any, tuple[object, ...]]] = field(default_factory=dict)

    @property
    def n_value_columns(self) -> int:
        return len(self.indicator_column)

    @cached_property
    def centre(self) -> FloatArray:
        """A typical value of each of A's columns, and 0 for the indicators."""
        centre = robust_centre(self.rows)
        centre[self.n_value_columns :] = 0.0
        return centre

    @cached_property
    def largest_deviation(self) -> FloatArray:
        """For each of A's columns, how far its farthest value is from its centre."""
        minimum = _as_dense(self.rows.X.min(axis=0)).ravel()
        maximum = _as_dense(self.rows.X.max(axis=0)).ravel()
        return np.maximum(np.abs(minimum - self.centre), np.abs(maximum - self.centre))

    @cached_property
    def sparse_design(self) -> sparse.csr_array:
        """(a − centre, 1) for every row."""
        return sparse_design(self.rows, self.centre)

    def dense_columns(self, positions: IntArray) -> FloatArray:
        """Return some of A's columns as a dense matrix, (rows, positions)."""
        return _as_dense(self.rows.X[:, positions])

    def is_wide_for(self, width: int) -> bool:
        """Return whether A has too many columns for its Gram matrix G to be worth sharing.

        That is so if a fold's T G Tᵀ costs more than the Gram matrix of its own mapped rows, which
        have `width` columns.
        """
        # All are for one output column. Mapping an entry costs as much as 8 multiply-adds.
        size = self.rows.n_columns + 1
        from_shared_gram = 3 * size**2
        if size < _SOURCE_PER_OUTPUT * width:  # T is then nearly empty, and is not formed
            from_shared_gram = _COPY_WORK * size
        from_mapped_rows = self.rows.n_rows * (width + 8)
        return from_shared_gram > from_mapped_rows

    def cached(self, compute: Callable[[], Cached], key: tuple[object, ...]) -> Cached:
        """Return what `compute` gave at the first call whose `key` held these very objects."""
        identities = tuple(map(id, key))
        if identities not in self._cache:
            # The objects are kept alive, so that no other object can get their ids.
            self._cache[identities] = (compute(), key)
        return self._cache[identities][0]


@dataclass(frozen=True)
class Layout:
    """Gives each traced column a position: A's value columns first, and then the mixed columns."""

    source: Source
    position_by_id: IntArray
    """(ids,): the column's position, or −1 if a later step drops it."""
    imputation_numbers: IntArray
    """(value columns,): each one's position in `Trace.imputations`, or −1."""
    outputs: IntArray
    """The positions of the columns that the model sees, if a fold drops none."""

    @property
    def n_positions(self) -> int:
        """The number of value columns and mixed columns."""
        return int(self.position_by_id.max()) + 1

    def positions_of(self, ids: IntArray) -> IntArray:
        """Return the positions of these columns, without those that a later step drops."""
        positions = self.position_by_id[ids]
        return positions[positions >= 0]


def lay_out(table: TracedTable, trace: Trace) -> Layout:
    """Write the table that leaves the last step as the matrix A, and return its layout.

    Raises `Declined` if the table holds anything but finite numbers.
    """
    ids = np.concatenate([table.ids, *(spare.ids for spare in table.spare)])
    of_spare = [np.full_like(spare.ids, spare.imputation_number) for spare in table.spare]
    imputation_numbers = np.concatenate([table.imputation_numbers, *of_spare])
    source = _as_source(table, imputation_numbers, trace)
    n_values = source.n_value_columns
    position_by_id = np.full(trace.n_ids, -1)
    position_by_id[trace.mixed_ids] = n_values + indices(len(trace.mixed_ids))
    position_by_id[ids] = indices(n_values)
    return Layout(source, position_by_id, imputation_numbers, position_by_id[table.output_ids])


def _as_source(table: TracedTable, imputation_of_column: IntArray, trace: Trace) -> Source:
    """Return the table's values and spare columns, and then an indicator for each imputation.

    The table has a placeholder in each imputed row already, which is read back here. Raises
    `Declined` unless it holds only finite numbers.
    """
    try:
        values = as_matrix(table.data)
    except (TypeError, ValueError) as error:
        raise Declined(f"the model fails{trace.where_missing(table)}: {error}") from error
    n_values = len(imputation_of_column)
    n_spare = n_values - len(table.ids)
    if n_spare:
        values = _side_by_side(values, sparse.hstack([spare.data for spare in table.spare]))
    indicator_column = np.full(n_values, -1)
    placeholder = np.zeros(n_values)
    with_missing = np.flatnonzero(imputation_of_column >= 0)
    if len(with_missing) == 0:
        return Source(Rows(values, trace.workers), indicator_column, placeholder, n_spare)

    # Columns share an indicator if they share an imputation, as one encoded column's codes do.
    imputation_numbers, indicator_of = np.unique(
        imputation_of_column[with_missing], return_inverse=True
    )
    indicators = [trace.imputations[number].rows for number in imputation_numbers]
    hstack = sparse.hstack if sparse.issparse(values) else np.hstack
    matrix = as_matrix(hstack([values, np.column_stack(indicators)]), ensure_all_finite=False)
    rows = Rows(matrix, trace.workers)
    first_missing_rows = np.array([indicator.argmax() for indicator in indicators])
    indicator_column[with_missing] = n_values + indicator_of
    placeholder[with_missing] = rows.take(first_missing_rows)[indicator_of, with_missing]
    return Source(rows, indicator_column, placeholder, n_spare)


def _side_by_side(values: Any, spare: sparse.sparray) -> Any:
    """Return the values and then the spare columns, as a matrix that is sparse if the first is."""
    if sparse.issparse(values):
        return sparse.hstack([values, spare], format="csr")
    check_room(spare.shape[0] * spare.shape[1])
    return np.hstack([values, spare.toarray(order="C")])


def _as_dense(block: Any) -> FloatArray:
    """Return an array as it is, and a sparse matrix as an array."""
    if sparse.issparse(block):
        return block.toarray()
    return block
