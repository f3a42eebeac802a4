"""`Rows`: the matrix X as the engines see it, which they read a block of rows at a time.

A *pass* calls one function on each block of rows, on several threads, and combines the results.
An engine that reads X only through passes also runs on a memory map or a Dask array. The methods
of `Rows` differ in how they combine the results, and share these parameters:

function
    It is called as `function(X_block, *per_row_blocks, *args)`, where `X_block` is (block's rows,
    columns) of C-ordered float64. It must not change them. For a Dask array it must be picklable.
per_row
    Arrays of shape (..., rows), such as the weights, which are cut into blocks along with X.
args
    Arguments that are the same for every block.
cost
    The function's work for one row, in multiply-adds. The blocks are sized from it.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.blocks.workers import Workers

# Multiply-adds per block. The most takes about 0.03 s, so that Ctrl-C and progress are prompt;
# under the least, handing a block to a thread costs more than it saves.
_MAX_WORK = 5e8
_MIN_WORK = 8e6
# Entries of X per block, which bounds the copy made of a block that is not C-ordered float64.
_MAX_ENTRIES = 2**21
# A sample of up to this many blocks is copied once, which spares each of its passes a copy.
_MAX_COPIED_BLOCKS = 4
# Up to this many blocks, each thread's own scan of the lists beats one sort of them.
_FEW_BLOCKS = 12

DenseOrSparse: TypeAlias = Array | sparse.csr_array | sparse.csr_matrix
Sums = tuple[Array, ...]
"""The arrays that a pass's function returns for one block, or their combination over all blocks."""
Positions = IntArray | slice
"""An index that picks some rows, or some entries of a list of rows."""
Combine = Callable[[Iterator[Sums]], Sums]
"""Makes one result out of those of all blocks, as `add_up` and `stacked` do."""
BlockResult = TypeVar("BlockResult")


@dataclass(frozen=True)
class Pass(Generic[BlockResult]):
    """A pass's `function`, `args` and `cost`, as one object that can be sent to a Dask worker."""

    function: Callable[..., BlockResult]
    args: Sequence[object]
    cost: float

    def __call__(self, *block: Array) -> BlockResult:
        """Call the function on one block's arrays, followed by the arguments that all share."""
        return self.function(*block, *self.args)


class Rows:
    """A matrix that is only read a block of rows, or a few chosen rows, at a time.

    The module's docstring describes `function`, `per_row`, `args` and `cost`.

    Attributes
    ----------
    X : array or CSR matrix of shape (n_rows, n_columns)
        An array may have any numeric type and order, and only what is read is converted. A sparse
        matrix that fits in one block is made dense at once. If `is_remote`, X is a Dask array.
    came_sparse : bool
        Whether X was given as a sparse matrix, on which scikit-learn may round differently.
    workers : Workers
        The threads on which the passes run.
    """

    is_remote = False
    """Whether X is a Dask array, so that `take` fetches rows from other processes."""

    def __init__(self, X: DenseOrSparse, workers: Workers) -> None:
        self.workers = workers
        self.came_sparse = sparse.issparse(X)
        self.n_rows: int = X.shape[0]
        self.n_columns: int = X.shape[1]
        if self._fits_one_block(self.n_rows) and sparse.issparse(X):
            X = _dense(X)
        self.X: DenseOrSparse = X

    @property
    def max_block_rows(self) -> int:
        """The most rows that should be copied out of X at a time."""
        return max(1, _MAX_ENTRIES // self.n_columns)

    def of_rows(self, rows: Positions) -> Rows:
        """Return only these rows, numbered from 0. X must not be a Dask array.

        If they fit in one block they are converted to float64 now, which spares each pass a copy.
        Otherwise each pass reads them from X, a block at a time.
        """
        chosen: Rows
        if isinstance(rows, slice):
            chosen = Rows(self.X[rows], self.workers)
        else:
            chosen = _ListedRows(self, rows)
        if self._fits_one_block(chosen.n_rows):
            return Rows(chosen.take(slice(None)), self.workers)
        return chosen

    def of_columns(self, columns: slice) -> Rows:
        """Return the same rows with only a range of the columns."""
        if columns == slice(None):
            return self
        return Rows(self.X[:, columns], self.workers)

    def every(self, stride: int) -> Rows:
        """Return rows 0, `stride`, 2 `stride` and so on, as a sample to pass over several times."""
        sample = self.X[::stride]
        if sample.size <= _MAX_COPIED_BLOCKS * _MAX_ENTRIES and not sparse.issparse(sample):
            sample = _dense(sample)
        return Rows(sample, self.workers)

    def take(self, rows: Positions) -> FloatArray:
        """Return some rows, (those rows, columns), as the C-ordered float64 that kernels take.

        For a slice the result may be a view of the user's X, so don't write to it.
        """
        return _dense(self.X[rows])

    def sum(
        self, function: Callable[..., Sums], per_row: Sequence[Array], *args: object, cost: float
    ) -> Sums:
        """Run a pass over all rows, and return the sum over the blocks of each returned array.

        `function` returns a tuple of new arrays, whose shapes are the same for every block.
        """
        return self._combine_blocks(add_up, Pass(function, args, cost), per_row)

    def stack(
        self, function: Callable[..., Sums], per_row: Sequence[Array], *args: object, cost: float
    ) -> Sums:
        """Run a pass over all rows, and concatenate each returned array on its first axis.

        `function` returns a tuple of arrays, whose first axes may have any length.
        """
        return self._combine_blocks(stacked, Pass(function, args, cost), per_row)

    def each_row(
        self,
        function: Callable[..., Sums],
        per_row: Sequence[Array],
        *args: object,
        cost: float,
        chosen: IntArray | None = None,
        size: int | None = None,
    ) -> Sums:
        """Run a pass that has results for each row, and return them as arrays of (..., rows).

        `function` returns a tuple of arrays of (..., block's rows). If row numbers are `chosen`,
        only those rows are read, and the results are (..., chosen rows). The arrays in `per_row`
        still cover all rows. A block has at most `size` rows.
        """
        n_results = self.n_rows if chosen is None else len(chosen)
        results = _PerRowResults(n_results)
        self.visit(results.put, function, per_row, *args, cost=cost, chosen=chosen, size=size)
        return results.arrays

    def visit(
        self,
        receive: Callable[[Positions, Sums], None],
        function: Callable[..., Sums],
        per_row: Sequence[Array],
        *args: object,
        cost: float,
        chosen: IntArray | None = None,
        size: int | None = None,
    ) -> None:
        """Run the pass of `each_row`, but hand each block's results to `receive` and keep none.

        It calls `receive(positions, results)` in this process, from any thread and in any order.
        `positions` says where the block's rows stand in `chosen`, or else among all rows.
        """

        def visit_block(block: slice) -> None:
            rows = block if chosen is None else chosen[block]
            results = function(self.take(rows), *cut(per_row, rows), *args)
            receive(block, results)

        n_visited = self.n_rows if chosen is None else len(chosen)
        blocks = self._plan_blocks(n_visited, cost, max_rows=size)
        for _ in self.workers.map(visit_block, blocks):
            pass

    def sum_lists(
        self,
        function: Callable[..., Sums],
        lists: Segments | None,
        per_row: Sequence[Array],
        *args: object,
        cost: float,
    ) -> Sums:
        """Return sums over each of several lists of rows, such as each fold's held-out rows.

        It calls `function(X_block, *per_row_blocks, rows, starts, *args)`. `rows` and `starts` are
        the lists as in `Segments`, cut down to the block and numbered within it, so a list may be
        empty. The function returns a tuple of new arrays, usually (lists, ...), which are added up
        over the blocks. `lists=None` stands for one list of all rows.
        """
        if lists is None:
            on_whole_block = partial(_call_with_one_list, function, len(per_row))
            return self.sum(on_whole_block, per_row, *args, cost=cost)
        return self._sum_lists(Pass(function, args, cost), lists, per_row)

    def list_values(
        self, function: Callable[..., FloatArray], lists: Segments, *args: object, cost: float
    ) -> FloatArray:
        """Return values for each entry of `lists`, (entries, ...), such as held-out predictions.

        It calls `function(X_block, rows, starts, *args)`, with `rows` and `starts` as in
        `sum_lists`. The function returns one array, (len(rows), ...).
        """
        n_entries = len(lists.rows)
        values = None
        for positions, block_values in self._map_lists(Pass(function, args, cost), lists, ()):
            if len(block_values) == n_entries:
                return block_values
            if values is None:
                values = np.empty((n_entries, *block_values.shape[1:]))
            values[positions] = block_values
        assert values is not None
        return values

    @property
    def _needs_converting(self) -> bool:
        """Whether `take` makes a copy even of a slice."""
        return sparse.issparse(self.X) or not _suits_kernels(self.X)

    def _fits_one_block(self, n_rows: int) -> bool:
        """Return whether so many rows are few enough to copy at once."""
        return n_rows * self.n_columns <= _MAX_ENTRIES

    def _plan_blocks(self, n_rows: int, cost: float, max_rows: int | None = None) -> list[slice]:
        """Cut `n_rows` rows into blocks of one size, with as many for each thread that is used."""
        work = n_rows * cost
        n_entries = n_rows * self.n_columns
        n_blocks = int(max(work / _MAX_WORK, n_entries / _MAX_ENTRIES)) + 1
        if max_rows:
            n_blocks = max(n_blocks, math.ceil(n_rows / max_rows))
        n_worthwhile_threads = max(1, int(work / _MIN_WORK))
        n_threads = min(self.workers.n_threads, n_worthwhile_threads)
        blocks_per_thread = math.ceil(n_blocks / n_threads)
        block_size = math.ceil(n_rows / (blocks_per_thread * n_threads))
        return [slice(first, first + block_size) for first in range(0, n_rows, block_size)]

    # `ChunkedRows` overrides the next three methods, and calls them on the `Rows` of each chunk.

    def _combine_blocks(self, combine: Combine, job: Pass[Sums], per_row: Sequence[Array]) -> Sums:
        """Run a pass over all rows, and `combine` the results of its blocks."""

        def run_block(block: slice) -> Sums:
            return job(self.take(block), *cut(per_row, block))

        blocks = self._plan_blocks(self.n_rows, job.cost)
        return combine(self.workers.map(run_block, blocks))

    def _sum_lists(self, job: Pass[Sums], lists: Segments, per_row: Sequence[Array]) -> Sums:
        """Run a pass over the listed rows, and add up the results of its blocks."""
        return add_up(sums for _, sums in self._map_lists(job, lists, per_row))

    def _map_lists(
        self, job: Pass[BlockResult], lists: Segments, per_row: Sequence[Array]
    ) -> Iterable[tuple[Positions, BlockResult]]:
        """Run a pass over the listed rows, and return a pair for each block.

        A pair has the positions in `lists.rows` of the block's entries, and the block's result.
        """

        def run_on_copy(rows: IntArray, starts: IntArray) -> BlockResult:
            """Copy out only the listed rows, which are then numbered from 0."""
            return job(self.take(rows), *cut(per_row, rows), indices(len(rows)), starts)

        n_listed = len(lists.rows)
        lists_few_rows = 2 * n_listed < self.n_rows
        if lists_few_rows and self._fits_one_block(n_listed) and n_listed * job.cost < _MAX_WORK:
            return [(slice(None), run_on_copy(lists.rows, lists.starts))]

        blocks = self._plan_blocks(self.n_rows, cost=job.cost * n_listed / self.n_rows)
        if len(blocks) == 1 and not self._needs_converting:
            result = job(self.X, *cut(per_row, blocks[0]), lists.rows, lists.starts)
            return [(slice(None), result)]

        positions_in = _position_finder(lists, blocks)

        def run_block(block: slice) -> tuple[IntArray, BlockResult]:
            positions = positions_in(block)
            rows = lists.rows[positions]
            starts = np.searchsorted(positions, lists.starts)
            # Converting the whole block is wasteful if under half of its rows are listed.
            if self._needs_converting and 2 * len(rows) < block.stop - block.start:
                return positions, run_on_copy(rows, starts)
            rows_in_block = rows - block.start
            return positions, job(self.take(block), *cut(per_row, block), rows_in_block, starts)

        return self.workers.map(run_block, blocks)


class _ListedRows(Rows):
    """Some rows of a matrix, which are read from it only when they are needed.

    `take` and the passes work as usual. There is no attribute `X`, as that would be a copy.
    """

    def __init__(self, source: Rows, listed: IntArray) -> None:
        self.workers = source.workers
        self.came_sparse = source.came_sparse
        self.n_rows = len(listed)
        self.n_columns = source.n_columns
        self._source = source
        self._listed = listed

    def take(self, rows: Positions) -> FloatArray:
        return self._source.take(self._listed[rows])

    @property
    def _needs_converting(self) -> bool:
        return True


class _PerRowResults:
    """Arrays of (..., rows) that several threads fill in, a block at a time."""

    def __init__(self, n_rows: int) -> None:
        self._n_rows = n_rows
        self._lock = threading.Lock()
        self.arrays: Sums = ()

    def put(self, positions: Positions, block_results: Sums) -> None:
        """Store one block's results. The first block to arrive decides the shapes and types."""
        with self._lock:
            if not self.arrays:
                self.arrays = tuple(
                    np.empty((*result.shape[:-1], self._n_rows), result.dtype)
                    for result in block_results
                )
        for array, result in zip(self.arrays, block_results, strict=True):
            array[..., positions] = result


def _position_finder(lists: Segments, blocks: Sequence[slice]) -> Callable[[slice], IntArray]:
    """Return a function that gives the increasing positions in `lists.rows` of a block's rows."""
    if len(blocks) <= _FEW_BLOCKS:
        return lambda block: np.flatnonzero((lists.rows >= block.start) & (lists.rows < block.stop))
    block_size = blocks[0].stop
    positions_by_block = Segments.by_code(lists.rows // block_size, len(blocks))
    return lambda block: positions_by_block[block.start // block_size]


def _call_with_one_list(
    function: Callable[..., Sums], n_per_row: int, X: FloatArray, *arguments: object
) -> Sums:
    """Call a function for `sum_lists` with a single list, which has all rows of the block X.

    `arguments` are the `n_per_row` blocks of `per_row`, followed by `args`.
    """
    per_row_blocks = arguments[:n_per_row]
    args = arguments[n_per_row:]
    starts = np.array([0, len(X)], dtype=np.int64)
    return function(X, *per_row_blocks, indices(len(X)), starts, *args)


def _suits_kernels(X: Array) -> bool:
    """Return whether a kernel can read this array as it is."""
    return X.dtype == np.float64 and X.flags.c_contiguous and X.flags.aligned


def _dense(block: DenseOrSparse) -> FloatArray:
    """Return a block as C-ordered float64, without a copy if it is that already."""
    if sparse.issparse(block):
        array = block.toarray()  # type: ignore[union-attr]
    else:
        array = np.asarray(block)
    if _suits_kernels(array):
        return array
    return np.array(array, dtype=np.float64, order="C")


def cut(per_row: Sequence[Array], rows: Positions) -> list[Array]:
    """Cut each array of (..., all rows) down to (..., these rows), in C order."""
    return [np.ascontiguousarray(values[..., rows]) for values in per_row]


def add_up(parts: Iterator[Sums]) -> Sums:
    """Add tuples of arrays, member by member. The first tuple's arrays may be overwritten."""
    totals = tuple(np.require(array, requirements="W") for array in next(parts))
    for part in parts:
        for total, term in zip(totals, part, strict=True):
            total += term
    return totals


def stacked(parts: Iterator[Sums]) -> Sums:
    """Concatenate tuples of arrays, member by member, on their first axis."""
    return tuple(np.concatenate(arrays) for arrays in zip(*parts, strict=True))
