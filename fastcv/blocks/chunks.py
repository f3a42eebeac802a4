"""`Rows` of a Dask array: each pass runs where the chunks are.

A worker runs the pass on `Rows` of its own chunk. Values that are given for each row are sent as
tasks and not scattered, so the scheduler can make them again when a worker dies.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import Combine, Function, Pass, Pieces, Positions, Rows, Sums, add_up
from fastcv.blocks.workers import Workers, start_workers

# Results that are fetched in one request, and so held at once.
_FETCHED = 32


class _Cluster:
    """The chunks on a distributed client's workers."""

    def __init__(self, X: Any, client: Any) -> None:
        from distributed import futures_of

        self._client = client
        self.X = client.persist(X)
        by_key = {future.key: future for future in futures_of(self.X)}
        self._chunks = [by_key[key] for (key,) in self.X.__dask_keys__()]

    def send(self, chunk: int, values: Array) -> Any:
        return self._submit(partial(_unpack, _packed(values), values.shape, values.dtype), chunk)

    def run(self, job: Function, inputs: dict[int, list[Any]]) -> Iterator[Any]:
        futures = [
            self._submit(partial(_on_chunk, job, _shape(self.X, chunk)), chunk, *sent)
            for chunk, sent in inputs.items()
        ]
        while futures:
            yield from self._client.gather(futures[:_FETCHED])
            del futures[:_FETCHED]

    def _submit(self, job: Function, chunk: int, *sent: Any) -> Any:
        """Depending on the chunk, which is the largest input, places the job beside it."""
        return self._client.submit(job, self._chunks[chunk], *sent, pure=False)


class _Threads:
    """Without a client, this process computes a chunk whenever a pass needs it."""

    def __init__(self, X: Any, workers: Workers) -> None:
        self.X = X
        self._workers = workers
        self._chunks = X.to_delayed().ravel()

    def send(self, chunk: int, values: Array) -> Any:
        return values

    def run(self, job: Function, inputs: dict[int, list[Any]]) -> Iterator[Any]:
        def work(chunk: int) -> Any:
            values = self._chunks[chunk].compute(scheduler="sync")
            return _on_chunk(job, _shape(self.X, chunk), values, *inputs[chunk])

        return self._workers.map(work, list(inputs))


class ChunkedRows(Rows):
    is_remote = True

    def __init__(self, X: Any, workers: Workers) -> None:
        client = _running_client()
        self._host = _Threads(X, workers) if client is None else _Cluster(X, client)
        super().__init__(self._host.X, workers)
        self._edges = np.cumsum([0, *X.chunks[0]])
        spans = enumerate(pairwise(self._edges.tolist()))
        self._spans = {chunk: slice(first, stop) for chunk, (first, stop) in spans if stop > first}
        self._known: dict[int, Any] = {}

    def every(self, stride: int) -> Rows:
        return ChunkedRows(self.X[::stride], self.workers)

    def take(self, rows: Positions) -> FloatArray:
        chosen = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        if len(chosen) == 0:
            return np.empty((0, self.n_columns))
        return np.ascontiguousarray(self.each_row(_columns, [], cost=1, chosen=chosen)[0].T)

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
        places: dict[int, Any] = self._spans if chosen is None else self._places(chosen)
        inputs = self._inputs(per_row, places)
        for chunk, sent in inputs.items():
            sent.insert(0, None if chosen is None else self._within(chunk, chosen[places[chunk]]))
        job = partial(_each_row, Pass(function, args, cost), size)
        for positions, piece in zip(places.values(), self._host.run(job, inputs), strict=True):
            receive(positions, piece)

    def _over_all(self, combine: Combine, job: Pass, per_row: Sequence[Array]) -> Sums:
        inputs = self._inputs(per_row, self._spans)
        return combine(self._host.run(partial(_over_all, combine, job), inputs))

    def _sum_lists(self, job: Pass, lists: Segments, per_row: Sequence[Array]) -> Sums:
        pieces = self._with_lists(partial(_sum_lists, job), lists, per_row)
        return add_up(part for _, part in pieces)

    def _over_lists(self, job: Pass, lists: Segments, per_row: Sequence[Array]) -> Pieces:
        return self._with_lists(partial(_list_values, job), lists, per_row)

    def _with_lists(self, job: Function, lists: Segments, per_row: Sequence[Array]) -> Pieces:
        def split() -> dict[int, Any]:
            return {
                chunk: (p, self._within(chunk, lists.rows[p]), np.searchsorted(p, lists.starts))
                for chunk, p in self._places(lists.rows).items()
            }

        parts = self._remembered(lists, split)
        inputs = self._inputs(per_row, parts)
        results = self._host.run(job, {c: [*parts[c][1:], *inputs[c]] for c in parts})
        return zip((part[0] for part in parts.values()), results, strict=True)

    def _places(self, rows: IntArray) -> dict[int, IntArray]:
        """For each chunk that has some of these rows, their increasing positions in the list."""
        home = np.searchsorted(self._edges, rows, side="right") - 1
        by_chunk = Segments.by_code(home, len(self._edges))
        found = {chunk: by_chunk[chunk] for chunk in np.flatnonzero(by_chunk.sizes).tolist()}
        return found or {next(iter(self._spans)): indices(0)}

    def _within(self, chunk: int, rows: IntArray) -> Any:
        return self._host.send(chunk, rows - self._edges[chunk])

    def _inputs(self, per_row: Sequence[Array], chunks: Iterable[int]) -> dict[int, list[Any]]:
        """Each chunk's share of these arrays. A share is sent once, however many passes use it."""
        inputs: dict[int, list[Any]] = {chunk: [] for chunk in chunks}
        for values in per_row:
            shares = self._remembered(values, dict)
            for chunk, sent in inputs.items():
                if chunk not in shares:
                    shares[chunk] = self._host.send(chunk, values[..., self._spans[chunk]])
                sent.append(shares[chunk])
        return inputs

    def _remembered(self, source: Any, make: Callable[[], Any]) -> Any:
        """What is made from an object that never changes, for as long as both it and X live."""
        key = id(source)
        known = self._known
        if key not in known or known[key][0]() is not source:
            known[key] = weakref.ref(source), make()
            for stale in [other for other, (alive, _) in list(known.items()) if alive() is None]:
                known.pop(stale, None)
        return known[key][1]


def _running_client() -> Any:
    """None if there is no client. A program that has one has imported `distributed`."""
    distributed = sys.modules.get("distributed")
    try:
        return distributed and distributed.get_client()
    except ValueError:
        return None


def _shape(X: Any, chunk: int) -> tuple[int, int]:
    return X.chunks[0][chunk], X.shape[1]


def _on_chunk(job: Function, shape: tuple[int, int], chunk: Any, *sent: Any) -> Any:
    """Calls `job` with the chunk as `Rows`, and with what was sent for it."""
    # Dask takes a chunk's declared shape on trust, and the kernels don't check their bounds.
    if chunk.shape != shape:
        raise ValueError(
            f"a chunk of X has the shape {chunk.shape}, but the Dask array declares {shape}; "
            "X.compute_chunk_sizes() corrects that"
        )
    with start_workers(1) as workers:
        return job(Rows(chunk, workers), *sent)


def _packed(values: Array) -> Array:
    """The same values in as few bytes as hold them exactly: labels and weights take 1 or none."""
    if values.size and values.min() == values.max():
        return values.flat[:1]
    for narrow in (np.int8, np.int32) if values.itemsize > 1 else ():
        if np.array_equal(small := values.astype(narrow), values):
            return small
    return np.ascontiguousarray(values)


def _unpack(packed: Array, shape: tuple[int, ...], dtype: Any, _chunk: Any) -> Array:
    return np.broadcast_to(packed, shape).astype(dtype, order="C")


def _columns(X: FloatArray) -> Sums:
    return (X.T,)


def _over_all(combine: Combine, job: Pass, rows: Rows, *per_row: Array) -> Sums:
    return rows._over_all(combine, job, per_row)


def _each_row(job: Pass, size: int | None, rows: Rows, chosen: Any, *per_row: Array) -> Sums:
    return rows.each_row(job, per_row, cost=job.cost, chosen=chosen, size=size)


def _sum_lists(job: Pass, rows: Rows, listed: IntArray, starts: IntArray, *per_row: Array) -> Sums:
    return rows._sum_lists(job, Segments(listed, starts), per_row)


def _list_values(job: Pass, rows: Rows, listed: IntArray, starts: IntArray) -> FloatArray:
    return rows.list_values(job, Segments(listed, starts), cost=job.cost)
