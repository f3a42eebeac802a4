"""Array types, and `Segments`: one list of rows for each of several folds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]

EPS = float(np.finfo(np.float64).eps)


def indices(n: int) -> IntArray:
    """0 to n − 1, as the integer type that the kernels take."""
    return np.arange(n, dtype=np.int64)


def unit_weights(n: int) -> FloatArray:
    """A read-only 1 for each row, which takes no memory."""
    return np.broadcast_to(1.0, n)


def row_norms(matrix: FloatArray) -> FloatArray:
    """Euclidean length along the last axis."""
    return np.sqrt(np.einsum("...k,...k->...", matrix, matrix))


def as_run(increasing: IntArray) -> IntArray | slice:
    """A slice if these numbers are consecutive, as it indexes without a copy."""
    if len(increasing) and increasing[-1] - increasing[0] == len(increasing) - 1:
        return slice(increasing[0], increasing[-1] + 1)
    return increasing


def split_evenly(items: IntArray, size: int) -> list[IntArray]:
    """`items` cut into nearly equal runs of at most `size`."""
    return np.array_split(items, -(-len(items) // max(1, size))) if len(items) else []


@dataclass(frozen=True)
class Segments:
    """Lists of row numbers laid end to end: list i is `rows[starts[i]:starts[i + 1]]`."""

    rows: IntArray
    starts: IntArray

    @classmethod
    def of(cls, lists: Sequence[Array]) -> Segments:
        return cls.sized(np.concatenate(lists), np.array([len(rows) for rows in lists]))

    @classmethod
    def sized(cls, rows: Array, sizes: Array) -> Segments:
        starts = np.zeros(len(sizes) + 1, dtype=np.int64)
        np.cumsum(sizes, out=starts[1:])
        return cls(rows.astype(np.int64, copy=False), starts)

    @classmethod
    def by_code(cls, codes: Array, n_codes: int) -> Segments:
        """For each code, the increasing positions at which it occurs."""
        codes = codes.astype(np.min_scalar_type(n_codes), copy=False)  # small types sort by radix
        return cls.sized(np.argsort(codes, kind="stable"), np.bincount(codes, minlength=n_codes))

    @classmethod
    def each_alone(cls, n_rows: int) -> Segments:
        """A list for each row."""
        starts = indices(n_rows + 1)
        lists = cls(starts[:-1], starts)
        vars(lists).update(sizes=np.broadcast_to(np.int64(1), n_rows), single_rows=True)
        return lists

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, i: int) -> IntArray:
        return self.rows[self.starts[i] : self.starts[i + 1]]

    def __iter__(self) -> Iterator[IntArray]:
        return (self[i] for i in range(len(self)))

    @cached_property
    def sizes(self) -> IntArray:
        return np.diff(self.starts)

    @cached_property
    def single_rows(self) -> bool:
        """Whether every list has one row, as under leave-one-out."""
        return len(self.rows) == len(self) and bool((self.sizes == 1).all())

    @cached_property
    def largest(self) -> int:
        return 1 if self.single_rows else int(self.sizes.max())

    @property
    def owners(self) -> IntArray:
        """For each entry of `rows`, the list that it is in."""
        return self.spread(indices(len(self)))

    def spread(self, per_list: Array) -> Array:
        """One value per list, repeated for each of its entries."""
        return per_list if self.single_rows else np.repeat(per_list, self.sizes, axis=0)

    def positions(self, chosen: IntArray) -> IntArray:
        """Where the entries of the chosen lists stand in `rows`."""
        if self.single_rows:
            return chosen
        sizes = self.sizes[chosen]
        shift = self.starts[chosen] - (np.cumsum(sizes) - sizes)
        return np.repeat(shift, sizes) + indices(int(sizes.sum()))

    def select(self, chosen: IntArray) -> Segments:
        """The chosen lists, whose numbers are increasing."""
        if len(chosen) == len(self):
            return self
        return Segments.sized(self.rows[self.positions(chosen)], self.sizes[chosen])

    def reduce(self, values: Array, operation: np.ufunc = np.add) -> Array:
        """Sum (or otherwise reduce) one value per entry over each list. No list may be empty."""
        return values if self.single_rows else operation.reduceat(values, self.starts[:-1], axis=0)

    def tally(self, codes: Array, n_codes: int, weight: FloatArray | None = None) -> Array:
        """(lists, n_codes): how often, or with what weight, each code occurs in each list."""
        cells = self.owners * n_codes + codes
        return np.bincount(cells, weight, len(self) * n_codes).reshape(len(self), n_codes)
