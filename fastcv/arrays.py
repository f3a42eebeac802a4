"""Array types, and `Segments`: one list of rows for each of several folds."""

from __future__ import annotations

import math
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
    """Return 0 to n − 1, in the integer type that the kernels take."""
    return np.arange(n, dtype=np.int64)


def unit_weights(n: int) -> FloatArray:
    """Return a weight of 1 for each of n rows, as a read-only array that takes no memory."""
    return np.broadcast_to(1.0, n)


def row_norms(matrix: FloatArray) -> FloatArray:
    """Return the Euclidean lengths along the last axis, so that (..., columns) gives (...)."""
    return np.sqrt(np.einsum("...k,...k->...", matrix, matrix))


def slice_if_consecutive(increasing: IntArray) -> IntArray | slice:
    """Return strictly increasing numbers as a slice if they are consecutive, and else unchanged.

    A slice indexes an array without copying it.
    """
    if len(increasing) == 0:
        return increasing
    first = increasing[0]
    last = increasing[-1]
    if last - first == len(increasing) - 1:
        return slice(first, last + 1)
    return increasing


def split_evenly(items: IntArray, size: int) -> list[IntArray]:
    """Cut `items` into consecutive batches of nearly equal length, each of at most `size`.

    A `size` under 1 counts as 1.
    """
    if len(items) == 0:
        return []
    n_batches = math.ceil(len(items) / max(1, size))
    return np.array_split(items, n_batches)


@dataclass(frozen=True)
class Segments:
    """Several lists of row numbers, laid end to end as the rows of a CSR matrix are.

    List i is `rows[starts[i]:starts[i + 1]]`. The usual lists are the held-out rows of each fold.
    An *entry* is one position in `rows`, so a row that is in two lists has two entries. Values
    that belong to the entries, such as held-out predictions, are kept in arrays of the same order.
    `spread` turns a value per list into one per entry, and `reduce` goes the other way.
    """

    rows: IntArray
    """(entries,): the row numbers of all lists."""
    starts: IntArray
    """(lists + 1,): the position in `rows` at which each list starts, and then `len(rows)`."""

    @classmethod
    def of(cls, lists: Sequence[Array]) -> Segments:
        """Join one or more arrays of row numbers, each of which becomes a list."""
        sizes = np.array([len(rows) for rows in lists])
        return cls.sized(np.concatenate(lists), sizes)

    @classmethod
    def sized(cls, rows: Array, sizes: Array) -> Segments:
        """Cut `rows`, (entries,), into consecutive lists of the given `sizes`, (lists,)."""
        starts = np.zeros(len(sizes) + 1, dtype=np.int64)
        np.cumsum(sizes, out=starts[1:])
        return cls(rows.astype(np.int64, copy=False), starts)

    @classmethod
    def by_code(cls, codes: Array, n_codes: int) -> Segments:
        """Group positions by code, so that list k has the increasing i for which `codes[i] == k`.

        `codes` holds integers from 0 to `n_codes` − 1, such as class numbers.
        """
        # NumPy sorts small integer types by radix, in linear time.
        codes = codes.astype(np.min_scalar_type(n_codes), copy=False)
        positions = np.argsort(codes, kind="stable")
        return cls.sized(positions, np.bincount(codes, minlength=n_codes))

    @classmethod
    def each_alone(cls, n_rows: int) -> Segments:
        """Return `n_rows` lists, of which list i has only row i, as in leave-one-out."""
        starts = indices(n_rows + 1)
        lists = cls(rows=starts[:-1], starts=starts)
        # Filling in these cached properties saves an array and a pass over it.
        vars(lists).update(sizes=np.broadcast_to(np.int64(1), n_rows), single_rows=True)
        return lists

    def __len__(self) -> int:
        """Return the number of lists."""
        return len(self.starts) - 1

    def __getitem__(self, i: int) -> IntArray:
        """Return the row numbers of list i, as a view."""
        return self.rows[self.starts[i] : self.starts[i + 1]]

    def __iter__(self) -> Iterator[IntArray]:
        """Yield the row numbers of each list."""
        return (self[i] for i in range(len(self)))

    @cached_property
    def sizes(self) -> IntArray:
        """The length of each list, (lists,)."""
        return np.diff(self.starts)

    @cached_property
    def single_rows(self) -> bool:
        """Whether every list has exactly one row, as under leave-one-out."""
        return len(self.rows) == len(self) and bool((self.sizes == 1).all())

    @cached_property
    def largest(self) -> int:
        """The length of the longest list."""
        if self.single_rows:
            return 1
        return int(self.sizes.max())

    @property
    def list_numbers(self) -> IntArray:
        """The number of the list that each entry is in, (entries,)."""
        return self.spread(indices(len(self)))

    def spread(self, per_list: Array) -> Array:
        """Repeat each list's value for each of its entries: (lists, ...) gives (entries, ...).

        If every list has one row, the result is `per_list` itself and not a copy.
        """
        if self.single_rows:
            return per_list
        return np.repeat(per_list, self.sizes, axis=0)

    def positions(self, chosen: IntArray) -> IntArray:
        """Return the positions in `rows` of all entries of the lists with the `chosen` numbers."""
        if self.single_rows:
            return chosen
        sizes = self.sizes[chosen]
        starts_in_result = np.cumsum(sizes) - sizes
        offsets = self.starts[chosen] - starts_in_result
        return np.repeat(offsets, sizes) + indices(int(sizes.sum()))

    def select(self, chosen: IntArray) -> Segments:
        """Return only the lists with the `chosen` numbers, which must be strictly increasing."""
        if len(chosen) == len(self):
            return self
        return Segments.sized(self.rows[self.positions(chosen)], self.sizes[chosen])

    def where(self, is_kept: BoolArray) -> Segments:
        """Return the same lists with only the rows that `is_kept`, (all rows,), marks."""
        positions = np.flatnonzero(is_kept[self.rows])
        return Segments(self.rows[positions], np.searchsorted(positions, self.starts))

    def reduce(self, values: Array, operation: np.ufunc = np.add) -> Array:
        """Sum the values of each list's entries: (entries, ...) gives (lists, ...).

        Another `operation`, such as `np.maximum`, takes the place of the sum. No list may be
        empty. If every list has one row, the result is `values` itself and not a copy.
        """
        if self.single_rows:
            return values
        return operation.reduceat(values, self.starts[:-1], axis=0)

    def tally(self, codes: Array, n_codes: int, weight: FloatArray | None = None) -> Array:
        """Count how often each code occurs in each list, and return (lists, n_codes).

        `codes`, (entries,), holds integers from 0 to `n_codes` − 1. With a `weight`, (entries,),
        the result has sums of weights in place of counts.
        """
        cells = self.list_numbers * n_codes + codes
        totals = np.bincount(cells, weights=weight, minlength=len(self) * n_codes)
        return totals.reshape(len(self), n_codes)
