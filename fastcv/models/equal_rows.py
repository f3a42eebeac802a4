"""Finds the held-out rows that a fold's model can't tell apart.

Rows are compared by their hashes. A row's hash is the sum of those of its nonzero entries, so the
entries of some columns can be taken out of it again. `Ties` gives equal rows one value, so that no
ranking metric orders them by their rounding errors.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.rows import Rows
from fastcv.folds.folds import Folds
from fastcv.kernels import equal_rows as kernels
from fastcv.models.contract import Task

# The columns that are hashed first: half a line of cache, which tells most rows apart.
_FIRST_COLUMNS = 4
# A sample of this many rows shows most columns of a tall matrix to be seen by every fold.
_SAMPLE_ROWS = 1000
# Training rows that are listed at a time.
_BATCH_ROWS = 2**22
# Hashing or testing an entry costs about this many multiply-adds.
_ENTRY_WORK = 8


class EqualRows:
    """Finds rows that agree in every column, or in every column that their fold can use.

    A column is unseen by a fold if it is zero in all training rows, as that of a category which
    only held-out rows have. A penalty gives it no coefficient, but an engine leaves it a trace of
    those rows' labels.
    """

    def __init__(self, task: Task) -> None:
        self._task = task

    def first_equal_positions(self, folds: IntArray, test_sets: Segments) -> IntArray | None:
        """Return, for each entry of `test_sets`, the position of the first equal row of its fold.

        `test_sets` has the held-out rows of these folds. None means that no two rows are equal.
        """
        if len(self._task.folds) == 1 and sparse.issparse(self._task.rows.X):
            hashes = self._hashes_in_only_fold(test_sets)
            return kernels.first_equals(hashes, test_sets.starts, test_sets.largest)
        if self._row_hashes is None:
            return None
        if self._rare_entry_hashes is None and self._all_rows_differ:
            return None
        hashes = self._row_hashes[test_sets.rows]
        if self._rare_entry_hashes is not None:
            hashes -= self._unseen_hashes(self._rare_entry_hashes, folds)
        return kernels.first_equals(hashes, test_sets.starts, test_sets.largest)

    def _hashes_in_only_fold(self, test_sets: Segments) -> IntArray:
        """Return a hash of each held-out row of a sparse X, without hashing the training rows."""
        X: sparse.csr_matrix = self._task.rows.X
        held_out = X[test_sets.rows]
        if self._ignores_unseen_columns:
            is_trained = self._task.folds.train_counts(indices(1))[0] > 0
            is_seen = np.zeros(X.shape[1], dtype=bool)
            is_seen[X.indices[np.repeat(is_trained, np.diff(X.indptr)) & (X.data != 0)]] = True
            held_out.data[~is_seen[held_out.indices]] = 0
        held_out.eliminate_zeros()
        return kernels.sparse_row_hashes(held_out)

    @property
    def _ignores_unseen_columns(self) -> bool:
        """Whether an unseen column can be ignored: with a penalty, no maps, and X in memory."""
        task = self._task
        is_penalised = all(model.penalised for model in task.models)
        return is_penalised and not task.maps and not task.rows.is_remote

    @cached_property
    def _row_hashes(self) -> IntArray | None:
        """A hash of each row, or None if the first columns already tell all rows apart."""
        rows = self._task.rows
        if sparse.issparse(rows.X):
            return kernels.sparse_row_hashes(rows.X)
        if rows.n_columns > _FIRST_COLUMNS and not rows.is_remote:
            first_columns = rows.of_columns(slice(_FIRST_COLUMNS))
            if _are_distinct(_dense_row_hashes(first_columns)):
                return None
        return _dense_row_hashes(rows)

    @cached_property
    def _all_rows_differ(self) -> bool:
        """Whether no two rows of X are equal in all of their columns."""
        assert self._row_hashes is not None
        return _are_distinct(self._row_hashes)

    @cached_property
    def _rare_entry_hashes(self) -> sparse.csr_matrix | None:
        """The hash of each entry in the columns that some fold may not see, (rows, those columns).

        None if there are no such columns, or if an unseen one can't be ignored.
        """
        task = self._task
        rows = task.rows
        if not self._ignores_unseen_columns:
            return None
        columns = _rare_columns(rows, task.folds)
        if len(columns) == 0:
            return None
        if sparse.issparse(rows.X):
            entries = sparse.csr_matrix(rows.X[:, columns], dtype=np.float64)
            entries.eliminate_zeros()
        else:
            entries = _sparse_columns(rows, columns)
        if task.folds.windows is not None and not task.folds.complementary:
            by_column = entries.tocsc()
            rows_by_column = Segments.sized(by_column.indices, np.diff(by_column.indptr))
            if not task.folds.windows.may_miss(rows_by_column, rows.n_rows).any():
                return None
        hashes = kernels.entry_hashes(entries.data, columns[entries.indices])
        return sparse.csr_matrix((hashes, entries.indices, entries.indptr), shape=entries.shape)

    def _unseen_hashes(self, entry_hashes: sparse.csr_matrix, chosen: IntArray) -> IntArray:
        """Return the part of each held-out row's hash that lies in its fold's unseen columns.

        Subtracting it makes rows equal that differ only there. `entry_hashes` is
        `_rare_entry_hashes`.
        """
        folds = self._task.folds
        columns = entry_hashes.indices.astype(np.int64)
        row_starts = entry_hashes.indptr.astype(np.int64)

        def of_folds(batch: IntArray, counted: Segments, count_if_unseen: IntArray) -> IntArray:
            """Take a column for unseen if a fold's `counted` rows have so many entries in it."""
            test_sets = folds.test_sets.select(batch)
            return kernels.unseen_hashes(
                entry_hashes.data,
                columns,
                row_starts,
                test_sets.rows,
                test_sets.starts,
                counted.rows,
                counted.starts,
                count_if_unseen,
            )

        entries_per_column = np.bincount(columns, minlength=entry_hashes.shape[1])
        if folds.complementary:  # it is quicker to check that the held-out rows have every entry
            return of_folds(
                chosen, folds.test_sets.select(chosen), count_if_unseen=entries_per_column
            )
        no_entries = np.zeros_like(entries_per_column)
        parts = [
            of_folds(batch, folds.train_lists(batch), count_if_unseen=no_entries)
            for batch in split_evenly(chosen, _BATCH_ROWS // folds.n_rows)
        ]
        return np.concatenate(parts)


def _dense_row_hashes(rows: Rows) -> IntArray:
    """Return a hash of each row of a dense matrix, (rows,)."""
    (hashes,) = rows.stack(kernels.row_hashes, [], cost=_ENTRY_WORK * rows.n_columns)
    return hashes


def _are_distinct(hashes: IntArray) -> bool:
    """Return whether no hash occurs twice."""
    ordered = np.sort(hashes)
    return bool((ordered[1:] != ordered[:-1]).all())


def _rare_columns(rows: Rows, folds: Folds) -> IntArray:
    """Return the columns whose nonzero entries might all be outside some fold's training rows.

    Only these can be unseen by a fold: all zero in its training rows.
    """
    max_entries = folds.test_sets.largest if folds.complementary else rows.n_rows // 2
    if sparse.issparse(rows.X):
        X: sparse.csr_matrix = rows.X
        n_entries = np.bincount(X.indices[X.data != 0], minlength=rows.n_columns)
        return np.flatnonzero((n_entries > 0) & (n_entries <= max_entries))
    is_always_seen = np.zeros(rows.n_columns, dtype=bool)
    if folds.complementary and rows.n_rows > 2 * _SAMPLE_ROWS:
        is_always_seen = _seen_in_a_sample(rows, folds.test_sets)
        if is_always_seen.all():
            return indices(0)  # no columns
    (n_entries,) = rows.sum(_count_entries, [], cost=_ENTRY_WORK * rows.n_columns)
    return np.flatnonzero((n_entries > 0) & (n_entries <= max_entries) & ~is_always_seen)


def _seen_in_a_sample(rows: Rows, test_sets: Segments) -> BoolArray:
    """Return which columns a sample of the rows shows to be seen by every fold, (columns,).

    That is so if no fold holds out all of the column's nonzero entries in the sample. It spares
    tall data a pass over all rows.
    """
    sample = indices(rows.n_rows)[:: rows.n_rows // _SAMPLE_ROWS]
    is_sampled = np.zeros(rows.n_rows, dtype=bool)
    is_sampled[sample] = True
    positions = np.flatnonzero(is_sampled[test_sets.rows])
    positions_in_sample = np.searchsorted(sample, test_sets.rows[positions])
    fold_starts = np.searchsorted(positions, test_sets.starts)
    holds_out = sparse.csr_matrix(
        (np.ones(len(positions)), positions_in_sample, fold_starts),
        shape=(len(test_sets), len(sample)),
    )
    is_nonzero = sparse.csr_matrix(rows.take(sample) != 0)
    max_held_out = (holds_out @ is_nonzero).max(axis=0).toarray()[0]
    return max_held_out < is_nonzero.getnnz(axis=0)


def _count_entries(X: FloatArray) -> tuple[IntArray]:
    """Return each column's number of nonzero entries, in the tuple that `Rows.sum` adds up."""
    return (np.count_nonzero(X, axis=0),)


def _sparse_columns(rows: Rows, columns: IntArray) -> sparse.csr_matrix:
    """Return these columns of a dense matrix as a sparse one. It is read a block at a time."""

    def nonzero_entries(
        X: FloatArray, row_numbers: IntArray
    ) -> tuple[FloatArray, IntArray, IntArray]:
        """Return a block's nonzero values, with their rows and their positions among `columns`."""
        block_rows, positions = np.nonzero((X != 0)[:, columns])
        return X[block_rows, columns[positions]], row_numbers[block_rows], positions

    values, entry_rows, entry_columns = rows.stack(
        nonzero_entries, [indices(rows.n_rows)], cost=_ENTRY_WORK * rows.n_columns
    )
    shape = (rows.n_rows, len(columns))
    return sparse.csr_matrix((values, (entry_rows, entry_columns)), shape=shape)
