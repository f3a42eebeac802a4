"""`Folds`: every split of a cross-validation, described as a change to the full data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.folds.pairs import other_rows, read_pairs
from fastcv.folds.running import Run, by_runs, is_worth_running, rows_to_sum
from fastcv.folds.windows import Windows

# Training rows that are listed at a time: 32 MB of row numbers.
_LISTED_ROWS = 2**22
# Drawn training rows are kept for this many rows × folds: 128 MB, if none are dropped or repeated.
_CACHED_ROWS = 2**24
# A weight that a subtraction leaves under this part of its total has lost 4 digits.
_CANCELLED = 1e-4


@dataclass(frozen=True)
class Folds:
    """Splits of `n_rows` rows. Training rows are stored only where they can't be inferred.

    A *fold* is one split into training rows and held-out rows. Consecutive folds that hold out no
    row twice make a *repeat*, so 10 × 10-fold has 100 folds in 10 repeats. A *pool* is the
    consecutive folds whose held-out rows make one pooled score.

    In the methods, `chosen` is an array of fold numbers. `codes`, (rows,), gives each row an
    integer from 0 to `n_codes` − 1, such as its class number.
    """

    n_rows: int
    """The number of rows of X."""
    test_sets: Segments
    """The held-out rows of each fold."""
    repeat_starts: IntArray
    """(repeats + 1,): repeat r is the folds from `repeat_starts[r]` up to the next.

    A repeat's held-out parts are disjoint, unless the folds are in time order.
    """
    trains: Callable[[int], IntArray] | None = None
    """Gives a fold's training rows. It is None if they are always all the other rows, in order."""
    complementary: bool = True
    """Whether every fold trains exactly once on each row that it does not hold out.

    A sum over a fold's training rows is then the sum over all rows, less that over its held-out.
    """
    ids: Array | None = None
    """(repeats, rows): the fold that holds out each row, counted within the repeat, if at hand."""
    has_empty_training: bool = False
    """Whether some fold has no rows to train on."""
    in_time_order: bool = False
    """Whether there are several folds, and each is tested on rows after all that it trains on."""
    pools_of_parts: IntArray | None = None
    """The value of `pool_starts`, if the folds were `joined` from parts that are scored apart."""
    is_bootstrap: bool = False
    """Whether each fold trains on a resample with replacement, and holds out the rows it missed."""

    @classmethod
    def leave_one_out(cls, n_rows: int) -> Folds:
        """Return one repeat of `n_rows` folds, of which fold i holds out row i."""
        return cls(
            n_rows, test_sets=Segments.each_alone(n_rows), repeat_starts=np.array([0, n_rows])
        )

    @classmethod
    def from_ids(cls, ids: Array, n_splits: int) -> Folds:
        """Return repeated k-fold splits, where k is `n_splits`.

        `ids`, (repeats, rows), has the fold from 0 to k − 1 that holds out each row in each repeat.
        """
        n_repeats, n_rows = ids.shape
        # NumPy sorts small integer types by radix, in linear time.
        ids = ids.astype(np.min_scalar_type(n_splits), copy=False)
        sizes = np.concatenate([np.bincount(repeat, minlength=n_splits) for repeat in ids])
        test_sets = Segments.sized(np.argsort(ids, axis=1, kind="stable").ravel(), sizes)
        return cls(n_rows, test_sets, repeat_starts=indices(n_repeats + 1) * n_splits, ids=ids)

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[ArrayLike, ArrayLike]], n_rows: int) -> Folds:
        """Return the folds of any (train, test) pairs, which are row numbers or boolean masks.

        A new repeat starts where a row is held out again. Folds in time order are one repeat, even
        where their test windows overlap. Raises `ValueError` if a pair is malformed, or if there
        are none or too many.
        """
        splits = read_pairs(pairs, n_rows)
        return cls(
            n_rows=n_rows,
            test_sets=Segments.of(splits.test_sets),
            repeat_starts=np.array([*splits.repeat_starts, len(splits.test_sets)]),
            trains=splits.windows() or splits.train,
            complementary=splits.complementary,
            has_empty_training=splits.has_empty_training,
            in_time_order=splits.in_time_order,
        )

    @classmethod
    def joined(cls, parts: Sequence[Folds], numbers: Sequence[IntArray], n_rows: int) -> Folds:
        """Return the folds of several cross-validations as one, on a matrix of `n_rows` rows.

        Row i of `parts[k]` is row `numbers[k][i]` of that matrix. The parts keep their own repeats
        and pools.
        """

        def renumber_and_join(lists_by_part: Sequence[Segments]) -> Segments:
            rows = [
                new_numbers[lists.rows]
                for lists, new_numbers in zip(lists_by_part, numbers, strict=True)
            ]
            sizes = [lists.sizes for lists in lists_by_part]
            return Segments.sized(np.concatenate(rows), np.concatenate(sizes))

        trains = renumber_and_join([part.train_lists(indices(len(part))) for part in parts])
        folds_per_repeat = np.concatenate([np.diff(part.repeat_starts) for part in parts])
        folds_per_pool = np.concatenate([np.diff(part.pool_starts) for part in parts])
        return cls(
            n_rows=n_rows,
            test_sets=renumber_and_join([part.test_sets for part in parts]),
            repeat_starts=np.cumsum([0, *folds_per_repeat]),
            trains=trains.__getitem__,
            complementary=False,
            has_empty_training=not trains.sizes.all(),
            pools_of_parts=np.cumsum([0, *folds_per_pool]),
        )

    def __len__(self) -> int:
        """Return the number of folds, over all repeats."""
        return len(self.test_sets)

    @cached_property
    def is_leave_one_out(self) -> bool:
        """Whether there is a fold for each row, and fold i trains on all rows but row i."""
        if not (self.complementary and self.test_sets.single_rows):
            return False
        rows = self.test_sets.rows
        return len(rows) == self.n_rows and bool((rows[1:] > rows[:-1]).all())

    @property
    def are_partitions(self) -> bool:
        """Whether each repeat holds out every row once, as in k-fold."""
        return not self.in_time_order and bool((self.repeats.sizes == self.n_rows).all())

    # Repeats and pools.

    @cached_property
    def repeats(self) -> Segments:
        """The held-out rows of each repeat, in the order of `test_sets.rows`."""
        return Segments(self.test_sets.rows, self.test_sets.starts[self.repeat_starts])

    @property
    def n_passes(self) -> float:
        """What a sum over all held-out rows is divided by, to give that of one repeat, as PRESS is.

        A bootstrap resample holds out about a third of the rows, and its sum is scaled up to all.
        """
        if self.is_bootstrap:
            return len(self.test_sets.rows) / self.n_rows
        return len(self.repeats)

    def by_repeat(self) -> list[IntArray]:
        """Return, for each repeat, the numbers of its folds."""
        return np.split(indices(len(self)), self.repeat_starts[1:-1])

    def repeat_of(self, chosen: IntArray) -> IntArray:
        """Return the number of the repeat that each chosen fold is in, (chosen,)."""
        return np.searchsorted(self.repeat_starts, chosen, side="right") - 1

    @property
    def pool_starts(self) -> IntArray:
        """The number of each pool's first fold, and then the number of folds, (pools + 1,).

        The pools are the repeats, if each of those holds out every row. Random splits are pooled
        all together, as a few rows have no meaningful R² or precision.
        """
        if self.pools_of_parts is not None:
            return self.pools_of_parts
        if self.are_partitions:
            return self.repeat_starts
        return self.repeat_starts[[0, -1]]

    @property
    def pools(self) -> Segments:
        """The held-out rows of each pool, in the order of `test_sets.rows`."""
        return Segments(self.test_sets.rows, self.test_sets.starts[self.pool_starts])

    def pool_of(self, chosen: IntArray) -> IntArray:
        """Return the number of the pool that each chosen fold is in, (chosen,)."""
        return np.searchsorted(self.pool_starts, chosen, side="right") - 1

    def standard_error(self, scores: FloatArray) -> FloatArray:
        """Return the standard error of the folds' mean score: (folds, ...) gives (...).

        Splitting the same rows again makes them no more certain. So for repeated k-fold it is the
        standard error within one repeat, averaged over the repeats. Random splits count as the
        number of their test parts that the rows would fill. One fold gives NaN.
        """
        if len(self) < 2:
            return np.full(scores.shape[1:], np.nan)
        n_repeats = len(self.repeats)
        if n_repeats == 1 or (self.are_partitions and len(self) > n_repeats):
            errors = [
                repeat_scores.std(axis=0, ddof=1) / np.sqrt(len(repeat_scores))
                for repeat_scores in np.split(scores, self.repeat_starts[1:-1])
            ]
            return np.mean(errors, axis=0)
        n_disjoint = min(len(self), self.n_rows / self.test_sets.sizes.mean())
        return scores.std(axis=0, ddof=1) / np.sqrt(n_disjoint)

    def fold_of_row_table(self, chosen: IntArray) -> tuple[Array, IntArray]:
        """Tabulate which fold holds out each row, in each repeat that has a chosen fold.

        Returns
        -------
        table : array of shape (those repeats, rows)
            Fold numbers. A row that no chosen fold holds out has −1 or another fold's number.
        layers : array of shape (chosen,)
            Each chosen fold's line in the table. So `chosen[i]` holds out the rows where
            `table[layers[i]] == chosen[i]`.
        """
        repeats, layers = np.unique(self.repeat_of(chosen), return_inverse=True)
        if self.ids is not None:
            first_folds = self.repeat_starts[repeats, None].astype(np.int32)
            return self.ids[repeats] + first_folds, layers
        test_sets = self.test_sets.select(chosen)
        table = np.full((len(repeats), self.n_rows), -1, dtype=np.int32)
        cells = test_sets.spread(layers * self.n_rows) + test_sets.rows
        table.ravel()[cells] = test_sets.spread(chosen)
        return table, layers

    # Training rows.

    @property
    def windows(self) -> Windows | None:
        """The folds' training rows if each fold's are consecutive, as in a backtest, or None."""
        return self.trains if isinstance(self.trains, Windows) else None

    def overlapping_windows(self, chosen: IntArray) -> Windows | None:
        """Return the chosen folds' windows if running sums would save time on them, or None."""
        if self.windows is None or self.complementary:
            return None
        windows = self.windows.select(chosen)
        return windows if is_worth_running(windows) else None

    @cached_property
    def rows_listed_for_sums(self) -> int:
        """About the most rows that summing one more fold's training rows lists, to size batches."""
        if self.complementary or self.overlapping_windows(indices(len(self))) is not None:
            return self.test_sets.largest
        return self.n_rows

    @cached_property
    def passes_for_sums(self) -> float:
        """The work of summing every fold's training rows, in passes over all rows, for estimates.

        It leaves out the one pass that all folds share.
        """
        if self.complementary:
            return 1.0
        if self.windows is None:
            return float(len(self))
        return min(rows_to_sum(self.windows), int(self.windows.sizes.sum())) / self.n_rows

    def train(self, fold: int) -> IntArray:
        """Return the numbers of one fold's training rows. They may be unsorted, and repeat."""
        if self.trains is None:
            return other_rows(self.test_sets[fold], self.n_rows)
        return self.trains(fold)

    def train_lists(self, chosen: IntArray) -> Segments:
        """Return the training rows of the chosen folds, with one list for each."""
        if self.windows is not None:
            return self.windows.select(chosen).lists()
        return Segments.of([self.train(fold) for fold in chosen])

    def train_counts(self, chosen: IntArray) -> Array:
        """Return how many times each chosen fold trains on each row, (chosen, rows) of int32."""
        if self.complementary:
            test_sets = self.test_sets.select(chosen)
            return 1 - test_sets.tally(test_sets.rows, self.n_rows).astype(np.int32)
        trains = self.train_lists(chosen)
        return trains.tally(trains.rows, self.n_rows).astype(np.int32)

    def train_tally(self, codes: IntArray, n_codes: int, weight: FloatArray | None = None) -> Array:
        """Count each fold's training rows by code, and return (folds, n_codes).

        With a `weight`, (rows,), the result has sums of weights in place of counts.
        """

        def tally(lists: Segments) -> Array:
            entry_weight = None if weight is None else weight[lists.rows]
            return lists.tally(codes[lists.rows], n_codes, entry_weight)

        def running_tally(run: Run) -> tuple[Array]:
            return (run.totals(tally(run.pieces)),)

        if windows := self.overlapping_windows(indices(len(self))):
            return by_runs(windows, running_tally)[0]
        if not self.complementary:
            return np.vstack([tally(trains) for trains in self._train_lists_in_batches()])
        totals = np.bincount(codes, weights=weight, minlength=n_codes)
        in_training = totals - tally(self.test_sets)
        if weight is not None:
            lost_digits = (in_training < _CANCELLED * totals).any(axis=1)
            for fold in np.flatnonzero(lost_digits):
                in_training[fold] = tally(self.train_lists(np.array([fold])))[0]
        return in_training

    def _train_lists_in_batches(self) -> Iterator[Segments]:
        """Yield the training rows of all folds, for as many folds at a time as memory allows."""
        batches = split_evenly(indices(len(self)), _LISTED_ROWS // self.n_rows)
        return map(self.train_lists, batches)

    def spares_every_class(self, codes: IntArray, n_codes: int) -> bool:
        """Return whether every code has more rows than any fold leaves out of its training.

        Every fold then trains on every code. If not, they still may: `trains_on_all` tells.
        """
        rarest_count = np.bincount(codes, minlength=n_codes).min()
        return self.complementary and bool(rarest_count > self.test_sets.largest)

    def trains_on_all(self, codes: IntArray, n_codes: int) -> BoolArray:
        """Return whether every code occurs among each fold's training rows, (folds,)."""
        if self.spares_every_class(codes, n_codes):
            return np.ones(len(self), dtype=bool)
        if not self.complementary:
            if self.windows is not None and len(self) * n_codes <= _LISTED_ROWS:
                return np.asarray(self.train_tally(codes, n_codes).all(axis=1))
            by_batch = [
                trains.tally(codes[trains.rows], n_codes).all(axis=1)
                for trains in self._train_lists_in_batches()
            ]
            return np.concatenate(by_batch)
        # A fold lacks a code if it holds out all of its rows. A table of folds by codes could take
        # gigabytes, so count only the cells that occur, of the codes that are rare enough.
        totals = np.bincount(codes, minlength=n_codes)
        held_out_codes = codes[self.test_sets.rows]
        is_rare = (totals <= self.test_sets.largest)[held_out_codes]
        cells = self.test_sets.list_numbers[is_rare] * n_codes + held_out_codes[is_rare]
        cells, n_held_out = np.unique(cells, return_counts=True)
        fold_of_cell, code_of_cell = np.divmod(cells, n_codes)
        has_all_codes = np.full(len(self), totals.all())
        has_all_codes[fold_of_cell[n_held_out == totals[code_of_cell]]] = False
        return has_all_codes

    def trains_on_any(self, marked: BoolArray) -> BoolArray:
        """Return whether each fold trains on any marked row: `marked`, (rows,), gives (folds,)."""
        if self.complementary and np.count_nonzero(marked) > self.test_sets.largest:
            return np.ones(len(self), dtype=bool)
        n_marked = self.train_tally(marked.astype(np.int64), n_codes=2)[:, 1]
        return n_marked > 0

    # Other folds that are made from these.

    def with_training_rows(self, draw: Callable[[int], IntArray]) -> Folds:
        """Return folds with the same held-out rows and repeats, which train on `draw(fold)`.

        `draw` must give a fold the same rows at every call, as only the latest draws are cached.
        """
        cached_draw = lru_cache(maxsize=max(1, _CACHED_ROWS // self.n_rows))(draw)
        # A NumPy integer would have a cache entry apart from the equal int's.
        return replace(self, trains=lambda fold: cached_draw(int(fold)), complementary=False)

    def only(self, chosen: IntArray) -> Folds:
        """Return only the chosen folds, numbered anew from 0. `chosen` must be increasing."""
        return replace(
            self,
            test_sets=self.test_sets.select(chosen),
            repeat_starts=np.unique(np.searchsorted(chosen, self.repeat_starts)),
            trains=None if self.trains is None else self._trains_of(chosen),
            ids=None,
        )

    def tested_on(self, chosen: IntArray, test_sets: Segments) -> Folds:
        """Return folds that train as the chosen ones do, but are tested on `test_sets`.

        `test_sets` has one list for each chosen fold. Each new fold is a repeat of its own.
        """
        return Folds(
            n_rows=self.n_rows,
            test_sets=test_sets,
            repeat_starts=indices(len(chosen) + 1),
            trains=self._trains_of(chosen),
            complementary=False,
        )

    def _trains_of(self, chosen: IntArray) -> Callable[[int], IntArray]:
        """Return a function that gives, for i, the training rows of the fold `chosen[i]`."""
        if self.windows is not None:
            return self.windows.select(chosen)
        return lambda position: self.train(chosen[position])
