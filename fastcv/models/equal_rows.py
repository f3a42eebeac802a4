"""Finds the held-out rows that a fold's model can't tell apart."""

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


class EqualRows:
    """Rows are equal if they agree in every column, or in every one that the fold can use.

    A penalty gives no coefficient to a column that is zero in all training rows, such as that of a
    category which only held-out rows have. An engine leaves it a trace of those rows' labels.
    """

    def __init__(self, task: Task) -> None:
        self._task = task

    def firsts(self, folds: IntArray, tests: Segments) -> IntArray | None:
        """Return, for each entry of `tests`, the position of the first equal row of its fold.

        `tests` has the rows of these folds. None means that no two rows are equal.
        """
        if self._hashes is None or (self._rare is None and self._all_differ):
            return None
        hashes = self._hashes[tests.rows]
        if self._rare is not None:
            hashes -= self._unseen(self._rare, folds)
        return kernels.first_equals(hashes, tests.starts, tests.largest)

    @cached_property
    def _hashes(self) -> IntArray | None:
        """A hash of each row, or None if the first columns already tell all rows apart."""
        rows = self._task.rows
        if sparse.issparse(rows.X):
            return kernels.sparse_row_hashes(rows.X)
        is_wide = rows.n_columns > _FIRST_COLUMNS and not rows.is_remote
        if is_wide and _are_distinct(_dense_hashes(rows.of_columns(slice(_FIRST_COLUMNS)))):
            return None
        return _dense_hashes(rows)

    @cached_property
    def _all_differ(self) -> bool:
        assert self._hashes is not None
        return _are_distinct(self._hashes)

    @cached_property
    def _rare(self) -> sparse.csr_matrix | None:
        """The hashes of the entries in those columns that a fold may not see, if there are any."""
        task = self._task
        rows = task.rows
        if task.maps or rows.is_remote or not all(model.penalised for model in task.models):
            return None
        columns = _rare_columns(rows, task.folds)
        if len(columns) == 0:
            return None
        if sparse.issparse(rows.X):
            rare = sparse.csr_matrix(rows.X[:, columns], dtype=np.float64)
            rare.eliminate_zeros()
        else:
            rare = _sparse_columns(rows, columns)
        hashes = kernels.entry_hashes(rare.data, columns[rare.indices])
        return sparse.csr_matrix((hashes, rare.indices, rare.indptr), shape=rare.shape)

    def _unseen(self, rare: sparse.csr_matrix, chosen: IntArray) -> IntArray:
        """Return the part of each held-out row's hash that no training row has a column for."""
        folds = self._task.folds
        columns = rare.indices.astype(np.int64)
        row_starts = rare.indptr.astype(np.int64)

        def of_folds(some: IntArray, counted: Segments, unseen_counts: IntArray) -> IntArray:
            tests = folds.tests.select(some)
            return kernels.unseen_hashes(
                rare.data,
                columns,
                row_starts,
                tests.rows,
                tests.starts,
                counted.rows,
                counted.starts,
                unseen_counts,
            )

        totals = np.bincount(columns, minlength=rare.shape[1])
        if folds.complementary:
            return of_folds(chosen, folds.tests.select(chosen), totals)
        batches = split_evenly(chosen, _BATCH_ROWS // folds.n_rows)
        none = np.zeros_like(totals)
        return np.concatenate([of_folds(some, folds.train_lists(some), none) for some in batches])


def _dense_hashes(rows: Rows) -> IntArray:
    return rows.stack(kernels.row_hashes, [], cost=8 * rows.n_columns)[0]


def _are_distinct(hashes: IntArray) -> bool:
    ordered = np.sort(hashes)
    return bool((ordered[1:] != ordered[:-1]).all())


def _rare_columns(rows: Rows, folds: Folds) -> IntArray:
    """Return the columns whose entries might all be outside some fold's training rows."""
    most = folds.tests.largest if folds.complementary else rows.n_rows // 2
    if sparse.issparse(rows.X):
        X: sparse.csr_matrix = rows.X
        counts = np.bincount(X.indices[X.data != 0], minlength=rows.n_columns)
        return np.flatnonzero((counts > 0) & (counts <= most))
    is_tall = folds.complementary and rows.n_rows > 2 * _SAMPLE_ROWS
    always_seen = _seen_in_a_sample(rows, folds.tests) if is_tall else np.False_
    if always_seen.all():
        return indices(0)
    (counts,) = rows.sum(_count_entries, [], cost=8 * rows.n_columns)
    return np.flatnonzero((counts > 0) & (counts <= most) & ~always_seen)


def _seen_in_a_sample(rows: Rows, tests: Segments) -> BoolArray:
    """Return (columns,): whether no fold holds out all of the column's entries in a sample."""
    sample = indices(rows.n_rows)[:: rows.n_rows // _SAMPLE_ROWS]
    is_sampled = np.zeros(rows.n_rows, dtype=bool)
    is_sampled[sample] = True
    positions = np.flatnonzero(is_sampled[tests.rows])
    members = np.searchsorted(sample, tests.rows[positions])
    held_out = sparse.csr_matrix(
        (np.ones(len(members)), members, np.searchsorted(positions, tests.starts)),
        shape=(len(tests), len(sample)),
    )
    entries = sparse.csr_matrix(rows.take(sample) != 0)
    return (held_out @ entries).max(axis=0).toarray()[0] < entries.getnnz(axis=0)


def _count_entries(X: FloatArray) -> tuple[IntArray]:
    return (np.count_nonzero(X, axis=0),)


def _sparse_columns(rows: Rows, columns: IntArray) -> sparse.csr_matrix:
    """Return these columns of a dense matrix, which is read a block at a time."""

    def entries(X: FloatArray, numbers: IntArray) -> tuple[FloatArray, IntArray, IntArray]:
        row, column = np.nonzero((X != 0)[:, columns])
        return X[row, columns[column]], numbers[row], column

    values, row, column = rows.stack(entries, [indices(rows.n_rows)], cost=8 * rows.n_columns)
    return sparse.csr_matrix((values, (row, column)), shape=(rows.n_rows, len(columns)))
