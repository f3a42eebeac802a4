"""The rows of X, and the ways to pass over them a block at a time.

A pass is a function of one block: `function(X_block, *per_row_blocks, *args)`. Arrays in
`per_row` have the rows on their last axis and are cut along with X. `cost` is the work per row
in multiply-adds, from which the blocks are sized.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.blocks.workers import Workers

# Multiply-adds per block. The most takes about 0.03 s, so that Ctrl-C and progress are prompt;
# under the least, handing a block to a thread costs more than it saves.
_MOST_WORK = 5e8
_LEAST_WORK = 8e6
# Entries of X per block, which bounds the copy made of a block that is not C-ordered float64.
_MOST_ENTRIES = 2**21
# Up to this many blocks, each thread's own scan of the lists beats one sort of them.
_FEW_BLOCKS = 12

Function = Callable[..., Any]
Sums = tuple[Array, ...]
Positions = IntArray | slice
Pieces = Iterable[tuple[Positions, Any]]
Combine = Callable[[Iterator[Sums]], Sums]


@dataclass(frozen=True)
class Pass:
    """A function of one block, with the arguments that are the same for every block."""

    function: Function
    args: Sequence[Any]
    cost: float

    def __call__(self, *block: Array) -> Any:
        return self.function(*block, *self.args)


class Rows:
    """A matrix that is only read a block of rows, or a few chosen rows, at a time.

    It is an array of any numeric type and order, or a CSR matrix. Only what is read is converted.
    """

    is_remote = False
    """Whether `take` fetches rows from other processes."""

    def __init__(self, X: Any, workers: Workers) -> None:
        self.workers = workers
        self.n_rows, self.n_columns = X.shape
        one_block = self.n_rows * self.n_columns <= _MOST_ENTRIES
        self.X = _dense(X) if one_block and sparse.issparse(X) else X

    def of_columns(self, columns: slice) -> Rows:
        return self if columns == slice(None) else Rows(self.X[:, columns], self.workers)

    def every(self, stride: int) -> Rows:
        """A sample of the rows, to pass over several times."""
        sample = self.X[::stride]
        fits = sample.size <= 4 * _MOST_ENTRIES and not sparse.issparse(sample)
        return Rows(_dense(sample) if fits else sample, self.workers)

    def take(self, rows: Positions) -> FloatArray:
        """Some rows, as the C-ordered float64 that kernels take."""
        return _dense(self.X[rows])

    def sum(self, function: Function, per_row: Sequence[Array], *args: Any, cost: float) -> Sums:
        """Add up the tuples of arrays that `function` gives for each block."""
        return self._over_all(add_up, Pass(function, args, cost), per_row)

    def stack(self, function: Function, per_row: Sequence[Array], *args: Any, cost: float) -> Sums:
        """Join the tuples of arrays that `function` gives for each block, on their first axis."""
        return self._over_all(stacked, Pass(function, args, cost), per_row)

    def each_row(
        self,
        function: Function,
        per_row: Sequence[Array],
        *args: Any,
        cost: float,
        chosen: IntArray | None = None,
        size: int | None = None,
    ) -> Sums:
        """The arrays that `function` gives, with all rows, or the chosen, on their last axis."""
        results = _PerRow(self.n_rows if chosen is None else len(chosen))
        self.visit(results.put, function, per_row, *args, cost=cost, chosen=chosen, size=size)
        return results.arrays

    def visit(
        self,
        receive: Callable[[Positions, Sums], None],
        function: Function,
        per_row: Sequence[Array],
        *args: Any,
        cost: float,
        chosen: IntArray | None = None,
        size: int | None = None,
    ) -> None:
        """`each_row`, but `receive` gets each piece, on any thread, with its place among the rows.

        A block has at most `size` rows.
        """

        def work(block: slice) -> None:
            rows = block if chosen is None else chosen[block]
            receive(block, function(self.take(rows), *cut(per_row, rows), *args))

        count = self.n_rows if chosen is None else len(chosen)
        for _ in self.workers.map(work, self._blocks(count, cost, size)):
            pass

    def sum_lists(
        self,
        function: Function,
        lists: Segments | None,
        per_row: Sequence[Array],
        *args: Any,
        cost: float,
    ) -> Sums:
        """`sum` for a function that also takes `rows, starts`: lists of rows within the block.

        None stands for one list of all rows.
        """
        if lists is None:
            return self.sum(partial(_on_all, function, len(per_row)), per_row, *args, cost=cost)
        return self._sum_lists(Pass(function, args, cost), lists, per_row)

    def list_values(
        self, function: Function, lists: Segments, *args: Any, cost: float
    ) -> FloatArray:
        """One value for each entry of `lists`, from a function like that of `sum_lists`."""
        values = None
        for positions, part in self._over_lists(Pass(function, args, cost), lists, ()):
            if len(part) == len(lists.rows):
                return part
            if values is None:
                values = np.empty((len(lists.rows), *part.shape[1:]))
            values[positions] = part
        assert values is not None
        return values

    def _sum_lists(self, job: Pass, lists: Segments, per_row: Sequence[Array]) -> Sums:
        return add_up(part for _, part in self._over_lists(job, lists, per_row))

    def _blocks(self, n_rows: int, cost: float, most: int | None = None) -> list[slice]:
        work = n_rows * cost
        by_size = n_rows * self.n_columns / _MOST_ENTRIES
        count = max(int(max(work / _MOST_WORK, by_size)) + 1, -(-n_rows // (most or n_rows)))
        threads = min(self.workers.n_threads, int(work / _LEAST_WORK) or 1)
        size = -(-n_rows // (-(-count // threads) * threads))
        return [slice(first, first + size) for first in range(0, n_rows, size)]

    def _over_all(self, combine: Combine, job: Pass, per_row: Sequence[Array]) -> Sums:
        def work(block: slice) -> Sums:
            return job(self.take(block), *cut(per_row, block))

        return combine(self.workers.map(work, self._blocks(self.n_rows, job.cost)))

    def _over_lists(self, job: Pass, lists: Segments, per_row: Sequence[Array]) -> Pieces:
        """For each block, which entries of `lists` lie in it and what `job` makes of them."""

        def on_a_copy(rows: IntArray, starts: IntArray) -> Any:
            return job(self.take(rows), *cut(per_row, rows), indices(len(rows)), starts)

        count = len(lists.rows)
        few = 2 * count < self.n_rows
        if few and count * self.n_columns <= _MOST_ENTRIES and count * job.cost < _MOST_WORK:
            return [(slice(None), on_a_copy(lists.rows, lists.starts))]
        blocks = self._blocks(self.n_rows, job.cost * count / self.n_rows)
        converts = sparse.issparse(self.X) or not _suits_kernels(self.X)
        if len(blocks) == 1 and not converts:
            return [(slice(None), job(self.X, *cut(per_row, blocks[0]), lists.rows, lists.starts))]
        positions_in = _positions_by_block(lists, blocks)

        def work(block: slice) -> tuple[IntArray, Any]:
            positions = positions_in(block)
            rows = lists.rows[positions]
            starts = np.searchsorted(positions, lists.starts)
            if converts and 2 * len(rows) < block.stop - block.start:
                return positions, on_a_copy(rows, starts)
            within = *cut(per_row, block), rows - block.start, starts
            return positions, job(self.take(block), *within)

        return self.workers.map(work, blocks)


class _PerRow:
    """Arrays that several threads fill in, and that are made when the first piece comes."""

    def __init__(self, n_rows: int) -> None:
        self._n_rows = n_rows
        self._lock = threading.Lock()
        self.arrays: Sums = ()

    def put(self, positions: Positions, piece: Sums) -> None:
        with self._lock:
            self.arrays = self.arrays or tuple(
                np.empty((*part.shape[:-1], self._n_rows), part.dtype) for part in piece
            )
        for whole, part in zip(self.arrays, piece, strict=True):
            whole[..., positions] = part


def _positions_by_block(lists: Segments, blocks: Sequence[slice]) -> Callable[[slice], IntArray]:
    """Finds the entries of `lists` that lie in a block, in increasing order."""
    if len(blocks) <= _FEW_BLOCKS:
        return lambda block: np.flatnonzero((lists.rows >= block.start) & (lists.rows < block.stop))
    size = blocks[0].stop
    by_block = Segments.by_code(lists.rows // size, len(blocks))
    return lambda block: by_block[block.start // size]


def _on_all(function: Function, n_per_row: int, X: FloatArray, *args: Any) -> Any:
    """Calls a function of lists of rows with one list: the whole block."""
    whole = indices(len(X)), np.array([0, len(X)], dtype=np.int64)
    return function(X, *args[:n_per_row], *whole, *args[n_per_row:])


def _suits_kernels(X: Array) -> bool:
    return X.dtype == np.float64 and X.flags.c_contiguous and X.flags.aligned


def _dense(block: Any) -> FloatArray:
    block = block.toarray() if sparse.issparse(block) else np.asarray(block)
    return block if _suits_kernels(block) else np.array(block, dtype=np.float64, order="C")


def cut(per_row: Sequence[Array], rows: Positions) -> list[Array]:
    return [np.ascontiguousarray(values[..., rows]) for values in per_row]


def add_up(parts: Iterator[Sums]) -> Sums:
    totals = tuple(np.require(total, requirements="W") for total in next(parts))
    for part in parts:
        for total, term in zip(totals, part, strict=True):
            total += term
    return totals


def stacked(parts: Iterator[Sums]) -> Sums:
    return tuple(np.concatenate(pieces) for pieces in zip(*parts, strict=True))
