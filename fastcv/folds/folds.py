"""`Folds`: every split of a cross-validation, described as a change to the full data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices, split_evenly

# Training rows that are listed at a time.
_LISTED_ROWS = 2**22
# Drawn training rows are kept for this many rows × folds: 128 MB, if none are dropped or repeated.
_KEPT_ROWS = 2**24
# Leave-pair-out on 1,000 rows just fits, and 1000 × 10 folds are a fiftieth of it.
_MOST_FOLDS = 500_000
# A weight that a subtraction leaves under this part of its total has lost 4 digits.
_CANCELLED = 1e-4
# Joined folds are each solved from their own rows. Up to this many multiply-adds for the Gram
# matrices of one cross-validation, that takes less than the 3 ms that a call of its own costs.
_MOST_JOINED_WORK = 2e7


def check_count(n_folds: int, n_rows: int) -> None:
    """Refuse more folds than the limit, unless there is a row for each, as in leave-one-out."""
    if n_folds > max(_MOST_FOLDS, n_rows):
        raise ValueError(
            f"cv gives more folds than the limit of {_MOST_FOLDS:,}, or of one for each row. "
            "Use fewer repeats or splits: cv='10x10' is 10 repeats of 10 folds."
        )


@dataclass(frozen=True)
class Folds:
    """Splits of `n_rows` rows. Training rows are stored only where they can't be inferred."""

    n_rows: int
    tests: Segments
    """The held-out rows of each fold."""
    repeat_starts: IntArray
    """Repeat r is the folds from `repeat_starts[r]` up to the next.

    Its test parts are disjoint, unless the folds are in time order.
    """
    trains: Callable[[int], IntArray] | None = None
    """A fold's training rows, unless they are all the other rows, in order."""
    complementary: bool = True
    """Whether every fold trains once on each row that it does not hold out."""
    ids: Array | None = None
    """(repeats, rows): each row's fold within its repeat, where that is at hand."""
    has_empty_training: bool = False
    """Whether some fold has no rows to train on."""
    in_time_order: bool = False
    """Whether there are several folds, and each is tested on rows after all that it trains on."""
    pools_of_parts: IntArray | None = None
    """`pool_starts`, where the folds were joined from parts that are scored apart."""

    @classmethod
    def leave_one_out(cls, n_rows: int) -> Folds:
        return cls(n_rows, Segments.each_alone(n_rows), np.array([0, n_rows]))

    @classmethod
    def from_ids(cls, ids: Array, n_splits: int) -> Folds:
        """Repeated partitions, from the fold of each row in each repeat: (repeats, rows)."""
        ids = ids.astype(np.min_scalar_type(n_splits), copy=False)  # small types sort by radix
        sizes = np.concatenate([np.bincount(repeat, minlength=n_splits) for repeat in ids])
        tests = Segments.sized(np.argsort(ids, axis=1, kind="stable").ravel(), sizes)
        return cls(ids.shape[1], tests, indices(len(ids) + 1) * n_splits, ids=ids)

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[Any, Any]], n_rows: int) -> Folds:
        """Any (train, test) pairs. A new repeat starts where a row is held out again.

        Folds in time order are one repeat, even where their test windows overlap.
        """
        tests: list[IntArray] = []
        trains: dict[int, IntArray] = {}
        repeat_starts = [0]
        complementary = True
        empty = False
        seen = np.zeros(n_rows, dtype=bool)
        looks_ahead = True
        for fold, (train, test) in enumerate(pairs):
            check_count(fold + 1, n_rows)
            train = _row_numbers(train, n_rows)
            test = _row_numbers(test, n_rows)
            if seen[test].any():
                repeat_starts.append(fold)
                seen[:] = False
            seen[test] = True
            tests.append(test)
            empty |= len(train) == 0
            looks_ahead = looks_ahead and train.max(initial=-1) < test.min(initial=n_rows)
            others = _complement(test, n_rows)
            complementary &= len(others) + len(test) == n_rows
            if not np.array_equal(train, others):
                trains[fold] = train
                complementary = complementary and np.array_equal(np.sort(train), others)
        if not tests:
            raise ValueError(
                "No fits were performed. Was the CV iterator empty? Were there no candidates? "
                "cv gave no splits. A generator of splits can be used only once."
            )

        def train_rows(fold: int) -> IntArray:
            return trains[fold] if fold in trains else _complement(tests[fold], n_rows)

        in_time_order = bool(looks_ahead) and not all(np.array_equal(t, tests[0]) for t in tests)
        if in_time_order and len(repeat_starts) > 1:
            repeat_starts = [0]
            complementary = False  # the engines' shortcuts for those need disjoint tests
        return cls(
            n_rows=n_rows,
            tests=Segments.of(tests),
            repeat_starts=np.array([*repeat_starts, len(tests)]),
            trains=train_rows,
            complementary=complementary,
            has_empty_training=empty,
            in_time_order=in_time_order,
        )

    @classmethod
    def joined(cls, parts: Sequence[Folds], numbers: Sequence[IntArray], n_rows: int) -> Folds:
        """The folds of all parts, where row i of a part is row `numbers[part][i]` of the whole."""

        def joined(lists: Sequence[Segments]) -> Segments:
            rows = [new[own.rows] for own, new in zip(lists, numbers, strict=True)]
            sizes = [own.sizes for own in lists]
            return Segments.sized(np.concatenate(rows), np.concatenate(sizes))

        trains = joined([part.train_lists(indices(len(part))) for part in parts])
        tests = joined([part.tests for part in parts])
        repeats = np.concatenate([np.diff(part.repeat_starts) for part in parts])
        pools = np.concatenate([np.diff(part.pool_starts) for part in parts])
        return cls(
            n_rows=n_rows,
            tests=tests,
            repeat_starts=np.cumsum([0, *repeats]),
            trains=trains.__getitem__,
            complementary=False,
            has_empty_training=not trains.sizes.all(),
            pools_of_parts=np.cumsum([0, *pools]),
        )

    def __len__(self) -> int:
        return len(self.tests)

    def are_worth_joining(self, n_columns: int) -> bool:
        """Whether many such cross-validations are quicker as one."""
        work = len(self) * self.n_rows * (n_columns + 8) ** 2
        return 4 * n_columns < self.n_rows and work < _MOST_JOINED_WORK

    @cached_property
    def is_leave_one_out(self) -> bool:
        """Whether fold i holds out row i alone, for every row."""
        rows = self.tests.rows
        every_row = self.complementary and self.tests.single_rows and len(rows) == self.n_rows
        return every_row and bool((rows[1:] > rows[:-1]).all())

    @property
    def are_partitions(self) -> bool:
        """Whether each repeat holds out every row once."""
        return not self.in_time_order and bool((self.repeats.sizes == self.n_rows).all())

    @property
    def pool_starts(self) -> IntArray:
        """Where each run of folds starts whose rows are pooled into one score, and the last ends.

        Those are the repeats, if each holds out every row. Random splits are pooled all together,
        as a few rows have no meaningful R² or precision.
        """
        if self.pools_of_parts is not None:
            return self.pools_of_parts
        return self.repeat_starts if self.are_partitions else self.repeat_starts[[0, -1]]

    @property
    def pools(self) -> Segments:
        """The held-out rows of each run of `pool_starts`."""
        return Segments(self.tests.rows, self.tests.starts[self.pool_starts])

    def train(self, fold: int) -> IntArray:
        if self.trains is None:
            return _complement(self.tests[fold], self.n_rows)
        return self.trains(fold)

    def train_lists(self, chosen: IntArray) -> Segments:
        return Segments.of([self.train(fold) for fold in chosen])

    def train_counts(self, chosen: IntArray) -> Array:
        """(chosen folds, rows): how often each trains on each row."""
        lists = self.tests.select(chosen) if self.complementary else self.train_lists(chosen)
        listed = lists.tally(lists.rows, self.n_rows).astype(np.int32)
        return 1 - listed if self.complementary else listed

    def by_repeat(self) -> list[IntArray]:
        """The folds of each repeat."""
        return np.split(indices(len(self)), self.repeat_starts[1:-1])

    def repeat_of(self, chosen: IntArray) -> IntArray:
        return np.searchsorted(self.repeat_starts, chosen, side="right") - 1

    @cached_property
    def repeats(self) -> Segments:
        """The held-out rows of each repeat."""
        return Segments(self.tests.rows, self.tests.starts[self.repeat_starts])

    def standard_error(self, scores: FloatArray) -> FloatArray:
        """Of the mean of one repeat's scores, averaged over the repeats. Folds are the first axis.

        Splitting the same rows again makes them no more certain. So random splits count as the
        number of their test parts that the rows would fill. One fold gives NaN.
        """
        if len(self) < 2:
            return np.full(scores.shape[1:], np.nan)
        if len(self.repeats) == 1 or (self.are_partitions and len(self) > len(self.repeats)):
            parts = np.split(scores, self.repeat_starts[1:-1])
            return np.mean([part.std(axis=0, ddof=1) / np.sqrt(len(part)) for part in parts], 0)
        n_disjoint = min(len(self), self.n_rows / self.tests.sizes.mean())
        return scores.std(axis=0, ddof=1) / np.sqrt(n_disjoint)

    def holders(self, chosen: IntArray) -> tuple[Array, IntArray]:
        """A table of which fold holds out each row, and each chosen fold's line in it.

        A row that no chosen fold holds out has −1 or another fold's number.
        """
        repeats, layer = np.unique(self.repeat_of(chosen), return_inverse=True)
        if self.ids is not None:
            return self.ids[repeats] + self.repeat_starts[repeats, None].astype(np.int32), layer
        lists = self.tests.select(chosen)
        table = np.full((len(repeats), self.n_rows), -1, dtype=np.int32)
        table.ravel()[lists.spread(layer * self.n_rows) + lists.rows] = lists.spread(chosen)
        return table, layer

    def train_tally(self, codes: IntArray, n_codes: int, weight: FloatArray | None = None) -> Array:
        """(folds, n_codes): how many training rows, or how much weight, each code has."""

        def tally(lists: Segments) -> Array:
            return lists.tally(
                codes[lists.rows], n_codes, None if weight is None else weight[lists.rows]
            )

        if not self.complementary:
            return np.vstack([tally(self.train_lists(batch)) for batch in self._batches()])
        totals = np.bincount(codes, weight, n_codes)
        left = totals - tally(self.tests)
        if weight is not None:
            for fold in np.flatnonzero((left < _CANCELLED * totals).any(axis=1)):
                left[fold] = tally(self.train_lists(np.array([fold])))[0]
        return left

    def _batches(self) -> list[IntArray]:
        return split_evenly(indices(len(self)), _LISTED_ROWS // self.n_rows)

    def spares_every_class(self, codes: IntArray, n_codes: int) -> bool:
        """Whether the held-out parts are too small to take all the rows of any code."""
        rarest = np.bincount(codes, minlength=n_codes).min()
        return self.complementary and bool(rarest > self.tests.largest)

    def trains_on_all(self, codes: IntArray, n_codes: int) -> BoolArray:
        """(folds,): whether every code occurs among the training rows."""
        if self.spares_every_class(codes, n_codes):
            return np.ones(len(self), dtype=bool)
        if not self.complementary:
            lists = map(self.train_lists, self._batches())
            return np.concatenate(
                [one.tally(codes[one.rows], n_codes).all(axis=1) for one in lists]
            )
        # A table of folds by codes could take gigabytes, so count only the pairs that occur.
        totals = np.bincount(codes, minlength=n_codes)
        held_out = codes[self.tests.rows]
        rare = (totals <= self.tests.largest)[held_out]
        pairs = self.tests.owners[rare] * n_codes + held_out[rare]
        pairs, counts = np.unique(pairs, return_counts=True)
        complete = np.full(len(self), totals.all())
        complete[pairs[counts == totals[pairs % n_codes]] // n_codes] = False
        return complete

    def trains_on_any(self, marked: BoolArray) -> BoolArray:
        """(folds,): whether a marked row is among the training rows."""
        if self.complementary and np.count_nonzero(marked) > self.tests.largest:
            return np.ones(len(self), dtype=bool)
        return self.train_tally(marked.astype(np.int64), 2)[:, 1] > 0

    def with_training_rows(self, draw: Callable[[int], IntArray]) -> Folds:
        """The same tests and repeats. `draw` must give a fold the same rows at every call."""
        kept = lru_cache(max(1, _KEPT_ROWS // self.n_rows))(draw)
        return replace(self, trains=lambda fold: kept(int(fold)), complementary=False)

    def only(self, chosen: IntArray) -> Folds:
        """Some of the folds, whose numbers are increasing."""
        starts = np.unique(np.searchsorted(chosen, self.repeat_starts))
        trains = self.trains and (lambda fold: self.train(chosen[fold]))
        tests = self.tests.select(chosen)
        return replace(self, tests=tests, repeat_starts=starts, trains=trains, ids=None)

    def pool_of(self, chosen: IntArray) -> IntArray:
        return np.searchsorted(self.pool_starts, chosen, side="right") - 1

    def testing(self, chosen: IntArray, tests: Segments) -> Folds:
        """The chosen folds, tested on other rows."""
        starts = indices(len(chosen) + 1)
        return Folds(self.n_rows, tests, starts, lambda fold: self.train(chosen[fold]), False)


def _complement(rows: IntArray, n_rows: int) -> IntArray:
    kept = np.ones(n_rows, dtype=bool)
    kept[rows] = False
    return np.flatnonzero(kept)


def _row_numbers(given: Any, n_rows: int) -> IntArray:
    """Row numbers from 0, out of numbers that may count from the end, or a mask."""
    rows = np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.size == 0:
        return indices(0)
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError("each split in cv must be a pair (train, test) of lists of row numbers")
    lowest = int(rows.min())
    highest = int(rows.max())
    if lowest < -n_rows or highest >= n_rows:
        row = highest if highest >= n_rows else lowest
        raise ValueError(f"a split in cv names row {row}, but X has {n_rows} rows")
    rows = rows.astype(np.int64)  # a copy: a generator may reuse its buffer
    return rows % n_rows if lowest < 0 else rows
