"""`Rows` of a Dask array, whose passes run where the chunks are.

A worker runs the pass on the `Rows` of its own chunk. Arrays with a value for each row are sent as
tasks and not scattered, so that the scheduler can make them again when a worker dies.

Dask is an optional dependency, so its arrays, clients and futures are typed as `Any`.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import BlockResult, Combine, Pass, Positions, Rows, Sums, add_up
from fastcv.blocks.workers import Workers, start_workers

# Results that are fetched in one request, and so held at once.
_RESULTS_PER_FETCH = 32

ChunkResult = TypeVar("ChunkResult")
Cached = TypeVar("Cached")
ArgumentsByChunk = dict[int, list[object]]
"""For the number of each chunk that a job is to run on, the arguments that follow its `Rows`."""


class _Cluster:
    """Runs jobs on the chunks of X, which it keeps on the workers of a distributed client."""

    def __init__(self, X: Any, client: Any) -> None:
        from distributed import futures_of

        self._client = client
        self.X = client.persist(X)
        future_by_key = {future.key: future for future in futures_of(self.X)}
        self._chunks = [future_by_key[key] for (key,) in self.X.__dask_keys__()]

    def send(self, chunk: int, values: Array) -> object:
        """Copy an array to the chunk's worker, and return a future of it to pass to `run`."""
        rebuild = partial(_decompress, _compress(values), values.shape, values.dtype)
        return self._submit(rebuild, chunk)

    def run(
        self, job: Callable[..., ChunkResult], inputs: ArgumentsByChunk
    ) -> Iterator[ChunkResult]:
        """Yield `job(chunk's Rows, *arguments)` for each chunk in `inputs`, in order."""
        futures = []
        for chunk, arguments in inputs.items():
            checked_job = partial(_run_on_chunk, job, _declared_shape(self.X, chunk))
            futures.append(self._submit(checked_job, chunk, *arguments))
        while futures:
            yield from self._client.gather(futures[:_RESULTS_PER_FETCH])
            del futures[:_RESULTS_PER_FETCH]

    def _submit(self, job: Callable[..., object], chunk: int, *arguments: object) -> object:
        """Return a future of `job(chunk's array, *arguments)`.

        Dask runs a task where its largest input is, and that is the chunk.
        """
        return self._client.submit(job, self._chunks[chunk], *arguments, pure=False)


class _LocalThreads:
    """Stands in for `_Cluster` if there is no client, and computes a chunk anew for each pass."""

    def __init__(self, X: Any, workers: Workers) -> None:
        self.X = X
        self._workers = workers
        self._chunks = X.to_delayed().ravel()

    def send(self, chunk: int, values: Array) -> object:
        """Return the array itself, as the jobs run in this process."""
        return values

    def run(
        self, job: Callable[..., ChunkResult], inputs: ArgumentsByChunk
    ) -> Iterator[ChunkResult]:
        """Yield `job(chunk's Rows, *arguments)` for each chunk in `inputs`, in order."""

        def run_chunk(chunk: int) -> ChunkResult:
            X_chunk = self._chunks[chunk].compute(scheduler="sync")
            return _run_on_chunk(job, _declared_shape(self.X, chunk), X_chunk, *inputs[chunk])

        return self._workers.map(run_chunk, list(inputs))


class _ListsInChunk(NamedTuple):
    """The part of a `Segments` whose rows lie in one chunk."""

    positions: IntArray
    """Where its entries stand in the whole `Segments`."""
    sent_rows: object
    """Their row numbers within the chunk, as the host's `send` returned them."""
    starts: IntArray


class ChunkedRows(Rows):
    """A Dask array whose chunks are blocks of whole rows. See `Rows` for the methods."""

    is_remote = True

    def __init__(self, X: Any, workers: Workers) -> None:
        client = _running_client()
        self._host: _LocalThreads | _Cluster
        if client is None:
            self._host = _LocalThreads(X, workers)
        else:
            self._host = _Cluster(X, client)
        super().__init__(self._host.X, workers)
        self._chunk_starts = np.cumsum([0, *X.chunks[0]])
        # Empty chunks are left out, and no job runs on them.
        self._rows_by_chunk = {
            chunk: slice(first, stop)
            for chunk, (first, stop) in enumerate(pairwise(self._chunk_starts.tolist()))
            if stop > first
        }
        self._cache: dict[int, tuple[weakref.ref[object], Any]] = {}

    def every(self, stride: int) -> Rows:
        return ChunkedRows(self.X[::stride], self.workers)

    def take(self, rows: Positions) -> FloatArray:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(self.n_rows))
        if len(rows) == 0:
            return np.empty((0, self.n_columns))
        (transposed,) = self.each_row(_transpose, per_row=[], cost=1, chosen=rows)
        return np.ascontiguousarray(transposed.T)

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
        positions_by_chunk: dict[int, slice] | dict[int, IntArray]
        if chosen is None:
            positions_by_chunk = self._rows_by_chunk
        else:
            positions_by_chunk = self._group_by_chunk(chosen)
        inputs = self._send_per_row(per_row, positions_by_chunk)
        for chunk, arguments in inputs.items():
            chosen_in_chunk = None
            if chosen is not None:
                chosen_in_chunk = self._send_row_numbers(chunk, chosen[positions_by_chunk[chunk]])
            arguments.insert(0, chosen_in_chunk)
        chunk_job = partial(_each_row_of_chunk, Pass(function, args, cost), size)
        results = self._host.run(chunk_job, inputs)
        for chunk, chunk_results in zip(inputs, results, strict=True):
            receive(positions_by_chunk[chunk], chunk_results)

    def _combine_blocks(self, combine: Combine, job: Pass[Sums], per_row: Sequence[Array]) -> Sums:
        inputs = self._send_per_row(per_row, self._rows_by_chunk)
        chunk_job = partial(_combine_blocks_of_chunk, combine, job)
        return combine(self._host.run(chunk_job, inputs))

    def _sum_lists(self, job: Pass[Sums], lists: Segments, per_row: Sequence[Array]) -> Sums:
        results = self._run_on_lists(partial(_sum_lists_of_chunk, job), lists, per_row)
        return add_up(sums for _, sums in results)

    def _map_lists(
        self, job: Pass[BlockResult], lists: Segments, per_row: Sequence[Array]
    ) -> Iterable[tuple[Positions, Any]]:
        """Return a pair for each chunk. Here only `list_values` calls it, so results are arrays."""
        return self._run_on_lists(partial(_list_values_of_chunk, job), lists, per_row)

    def _run_on_lists(
        self, chunk_job: Callable[..., ChunkResult], lists: Segments, per_row: Sequence[Array]
    ) -> Iterable[tuple[Positions, ChunkResult]]:
        """Call `chunk_job(chunk's Rows, rows, starts, *per_row)` on each chunk with listed rows.

        Returns a pair for each: the positions of its entries in `lists.rows`, and its result.
        """
        parts = self._cached(lists, make=partial(self._send_lists, lists))
        sent_per_row = self._send_per_row(per_row, parts)
        inputs = {
            chunk: [part.sent_rows, part.starts, *sent_per_row[chunk]]
            for chunk, part in parts.items()
        }
        positions = (part.positions for part in parts.values())
        return zip(positions, self._host.run(chunk_job, inputs), strict=True)

    def _send_lists(self, lists: Segments) -> dict[int, _ListsInChunk]:
        """Send each chunk its part of the lists, and return those parts by the chunks' numbers."""
        return {
            chunk: _ListsInChunk(
                positions=positions,
                sent_rows=self._send_row_numbers(chunk, lists.rows[positions]),
                starts=np.searchsorted(positions, lists.starts),
            )
            for chunk, positions in self._group_by_chunk(lists.rows).items()
        }

    def _group_by_chunk(self, rows: IntArray) -> dict[int, IntArray]:
        """Return, for each chunk that has some of `rows`, their increasing positions in `rows`."""
        chunk_of_row = np.searchsorted(self._chunk_starts, rows, side="right") - 1
        positions = Segments.by_code(chunk_of_row, len(self._chunk_starts))
        chunks_with_rows = np.flatnonzero(positions.sizes).tolist()
        if not chunks_with_rows:  # one chunk must still run, to give results of the right shape
            first_chunk = next(iter(self._rows_by_chunk))
            return {first_chunk: indices(0)}
        return {chunk: positions[chunk] for chunk in chunks_with_rows}

    def _send_row_numbers(self, chunk: int, rows: IntArray) -> object:
        """Send a chunk some of its row numbers, counted from its own first row."""
        return self._host.send(chunk, rows - self._chunk_starts[chunk])

    def _send_per_row(self, per_row: Sequence[Array], chunks: Iterable[int]) -> ArgumentsByChunk:
        """Send these chunks their slices of arrays of (..., rows), and return them as arguments.

        A slice is sent once, however many passes use it.
        """
        inputs: ArgumentsByChunk = {chunk: [] for chunk in chunks}
        for values in per_row:
            sent: dict[int, object] = self._cached(values, make=dict)
            for chunk, arguments in inputs.items():
                if chunk not in sent:
                    sent[chunk] = self._host.send(chunk, values[..., self._rows_by_chunk[chunk]])
                arguments.append(sent[chunk])
        return inputs

    def _cached(self, source: object, make: Callable[[], Cached]) -> Cached:
        """Return `make()`, which is called only once for each `source`.

        The source must never change. It is known by its identity and held weakly, and what was
        made for sources that have died is dropped when the next one is added.
        """
        key = id(source)
        if key in self._cache:
            reference, value = self._cache[key]
            if reference() is source:  # a dead object's id can be used again
                return value
        value = make()
        self._cache[key] = (weakref.ref(source), value)
        for other_key, (reference, _) in list(self._cache.items()):
            if reference() is None:
                self._cache.pop(other_key, None)
        return value


def _running_client() -> Any:
    """Return the current distributed client, or None if there is none."""
    distributed = sys.modules.get("distributed")
    if distributed is None:  # a program that has a client has imported it
        return None
    try:
        return distributed.get_client()
    except ValueError:
        return None


def _declared_shape(X: Any, chunk: int) -> tuple[int, int]:
    """Return the shape that the Dask array X says this chunk has."""
    return X.chunks[0][chunk], X.shape[1]


def _compress(values: Array) -> Array:
    """Return the same values in as few bytes as hold them exactly, to send them to a worker.

    A constant array becomes one number, and labels or whole weights take a byte each.
    """
    if values.size and values.min() == values.max():
        return values.flat[:1]
    if values.itemsize > 1:
        for dtype in (np.int8, np.int32):
            narrowed = values.astype(dtype)
            if np.array_equal(narrowed, values):
                return narrowed
    return np.ascontiguousarray(values)


# The rest of this file runs on the workers.


def _decompress(compressed: Array, shape: tuple[int, ...], dtype: np.dtype, _chunk: Array) -> Array:
    """Undo `_compress`. The chunk is an argument only so that this runs on its worker."""
    return np.broadcast_to(compressed, shape).astype(dtype, order="C")


def _run_on_chunk(
    job: Callable[..., ChunkResult],
    declared_shape: tuple[int, int],
    X_chunk: Array,
    *arguments: object,
) -> ChunkResult:
    """Return `job(chunk's Rows, *arguments)`, or raise `ValueError` if the shape is wrong."""
    # Dask takes a chunk's declared shape on trust, and the kernels don't check their bounds.
    if X_chunk.shape != declared_shape:
        raise ValueError(
            f"a chunk of X has the shape {X_chunk.shape}, but the Dask array declares "
            f"{declared_shape}; X.compute_chunk_sizes() corrects that"
        )
    with start_workers(n_jobs=1) as workers:
        return job(Rows(X_chunk, workers), *arguments)


def _transpose(X: FloatArray) -> Sums:
    """Return a block with its rows on the last axis, where `each_row` expects them."""
    return (X.T,)


def _combine_blocks_of_chunk(
    combine: Combine, job: Pass[Sums], chunk: Rows, *per_row: Array
) -> Sums:
    """Do one chunk's part of `Rows.sum` or `Rows.stack`."""
    return chunk._combine_blocks(combine, job, per_row)


def _each_row_of_chunk(
    job: Pass[Sums], size: int | None, chunk: Rows, chosen: IntArray | None, *per_row: Array
) -> Sums:
    """Do one chunk's part of `Rows.visit`."""
    return chunk.each_row(job, per_row, cost=job.cost, chosen=chosen, size=size)


def _sum_lists_of_chunk(
    job: Pass[Sums], chunk: Rows, rows: IntArray, starts: IntArray, *per_row: Array
) -> Sums:
    """Do one chunk's part of `Rows.sum_lists`."""
    return chunk._sum_lists(job, Segments(rows, starts), per_row)


def _list_values_of_chunk(
    job: Pass[Any], chunk: Rows, rows: IntArray, starts: IntArray
) -> FloatArray:
    """Do one chunk's part of `Rows.list_values`."""
    return chunk.list_values(job, Segments(rows, starts), cost=job.cost)
