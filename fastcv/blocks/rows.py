"""The rows of X, and the ways to pass over them a block at a time.

A pass is a function of one block: `function(X_block, *per_row_blocks, *args)`. Arrays in
`per_row` have the rows on their last axis and are cut along with X. `cost` is the work per row
in multiply-adds, from which the blocks are sized.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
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
# From this many rows, even copying one value for each is worth a thread.
_MANY_ROWS = 2**18
# Up to this many blocks, each thread's own scan of the lists beats one sort of them.
_FEW_BLOCKS = 12

Pass = Callable[..., Any]
Sums = tuple[Array, ...]


class Rows:
    """A matrix that is only read a block of rows, or a few chosen rows, at a time.

    It is an array, or a CSR matrix of which only what is read is made dense.
    """

    def __init__(self, X: Any, workers: Workers) -> None:
        self.workers = workers
        self.n_rows, self.n_columns = X.shape
        one_block = self.n_rows * self.n_columns <= _MOST_ENTRIES
        self.X = _dense(X) if one_block and sparse.issparse(X) else X

    def of_columns(self, columns: slice) -> Rows:
        return self if columns == slice(None) else Rows(self.X[:, columns], self.workers)

    def take(self, rows: IntArray | slice) -> FloatArray:
        """Some rows, as the C-ordered float64 that kernels take."""
        return _dense(self.X[rows])

    def sum(self, function: Pass, per_row: Sequence[Array], *args: Any, cost: float) -> Sums:
        """Add up the tuples of arrays that `function` gives for each block."""
        return _add_up(self._over_all(function, per_row, args, cost))

    def stack(self, function: Pass, per_row: Sequence[Array], *args: Any, cost: float) -> Sums:
        """Join the tuples of per-row arrays that `function` gives for each block."""
        pieces = list(zip(*self._over_all(function, per_row, args, cost), strict=True))
        join = self.workers.map if self.n_rows > _MANY_ROWS else map
        return tuple(join(np.concatenate, pieces))

    def sum_lists(
        self,
        function: Pass,
        lists: Segments | None,
        per_row: Sequence[Array],
        *args: Any,
        cost: float,
    ) -> Sums:
        """`sum` for a function that also takes `rows, starts`: lists of rows within the block.

        None stands for one list of all rows.
        """
        if lists is None:
            return self.sum(_AllRows(function, len(per_row)), per_row, *args, cost=cost)
        return _add_up(part for _, part in self._over_lists(function, lists, per_row, args, cost))

    def list_values(self, function: Pass, lists: Segments, *args: Any, cost: float) -> FloatArray:
        """One value for each entry of `lists`, from a function like that of `sum_lists`."""
        values = None
        for positions, part in self._over_lists(function, lists, (), args, cost):
            if values is None:
                values = np.empty((len(lists.rows), *part.shape[1:]))
            values[positions] = part
        assert values is not None
        return values

    def _blocks(self, cost: float) -> list[slice]:
        work = self.n_rows * cost
        count = int(max(work / _MOST_WORK, self.n_rows * self.n_columns / _MOST_ENTRIES)) + 1
        threads = min(self.workers.n_threads, int(work / _LEAST_WORK) or 1)
        size = -(-self.n_rows // (-(-count // threads) * threads))
        return [slice(first, first + size) for first in range(0, self.n_rows, size)]

    def _map(
        self, function: Pass, blocks: Sequence[slice], arguments: Callable[[slice], Sequence[Any]]
    ) -> Iterator[Any]:
        return self.workers.map(lambda block: function(self.take(block), *arguments(block)), blocks)

    def _over_all(
        self, function: Pass, per_row: Sequence[Array], args: Sequence[Any], cost: float
    ) -> Iterator[Any]:
        return self._map(function, self._blocks(cost), lambda block: (*_cut(per_row, block), *args))

    def _over_lists(
        self,
        function: Pass,
        lists: Segments,
        per_row: Sequence[Array],
        args: Sequence[Any],
        cost: float,
    ) -> Iterable[tuple[IntArray | slice, Any]]:
        """For each block, which entries of `lists` lie in it and what `function` makes of them."""
        count = len(lists.rows)
        fits = count * self.n_columns <= _MOST_ENTRIES or not sparse.issparse(self.X)
        if fits and 2 * count < self.n_rows and count * cost < _MOST_WORK:
            few = self.take(lists.rows), *_cut(per_row, lists.rows)
            return [(slice(None), function(*few, indices(count), lists.starts, *args))]
        blocks = self._blocks(cost * count / self.n_rows)
        positions_in = _positions_by_block(lists, blocks)
        found: dict[int, IntArray] = {}

        def arguments(block: slice) -> Sequence[Any]:
            positions = found[block.start] = positions_in(block)
            rows = lists.rows[positions] - block.start
            return (*_cut(per_row, block), rows, np.searchsorted(positions, lists.starts), *args)

        parts = self._map(function, blocks, arguments)
        return ((found.pop(block.start), part) for block, part in zip(blocks, parts, strict=True))


def _positions_by_block(lists: Segments, blocks: Sequence[slice]) -> Callable[[slice], IntArray]:
    """Finds the entries of `lists` that lie in a block, in increasing order."""
    if len(blocks) <= _FEW_BLOCKS:
        return lambda block: np.flatnonzero((lists.rows >= block.start) & (lists.rows < block.stop))
    size = blocks[0].stop
    home = (lists.rows // size).astype(np.min_scalar_type(len(blocks)))
    by_block = Segments.sized(
        np.argsort(home, kind="stable"), np.bincount(home, minlength=len(blocks))
    )
    return lambda block: by_block[block.start // size]


class _AllRows:
    """Calls a function of lists of rows with one list: the whole block."""

    def __init__(self, function: Pass, n_per_row: int) -> None:
        self.function, self.n_per_row = function, n_per_row

    def __call__(self, X: FloatArray, *args: Any) -> Any:
        whole = indices(len(X)), np.array([0, len(X)], dtype=np.int64)
        return self.function(X, *args[: self.n_per_row], *whole, *args[self.n_per_row :])


def _dense(block: Any) -> FloatArray:
    block = block.toarray() if sparse.issparse(block) else block
    return np.ascontiguousarray(block, dtype=np.float64)


def _cut(per_row: Sequence[Array], rows: IntArray | slice) -> list[Array]:
    return [np.ascontiguousarray(values[..., rows]) for values in per_row]


def _add_up(parts: Iterator[Sums]) -> Sums:
    totals = next(parts)
    for part in parts:
        for total, term in zip(totals, part, strict=True):
            total += term
    return totals
