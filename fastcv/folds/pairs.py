"""Reads and checks the (train, test) pairs that any splitter or user can give."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fastcv.arrays import IntArray, indices
from fastcv.folds.windows import Windows, is_window

# Leave-pair-out on 1,000 rows just fits, and 1000 × 10 folds are a fiftieth of it.
_MAX_FOLDS = 500_000


def check_count(n_folds: int, n_rows: int) -> None:
    """Raise `ValueError` for more folds than the limit, unless there is a row for each of them."""
    if n_folds > max(_MAX_FOLDS, n_rows):
        raise ValueError(
            f"cv gives more folds than the limit of {_MAX_FOLDS:,}, or of one for each row. "
            "Use fewer repeats or splits: cv='10x10' is 10 repeats of 10 folds."
        )


@dataclass
class ListedSplits:
    """What `read_pairs` found. The flags mean what they do in `Folds`."""

    n_rows: int
    test_sets: list[IntArray] = field(default_factory=list)
    """The held-out rows of each fold."""
    stored_trains: dict[int, IntArray] = field(default_factory=dict)
    """The training rows of the folds that train on neither a window nor all other rows."""
    window_ends: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The start and the stop of each fold that trains on a run of consecutive rows."""
    repeat_starts: list[int] = field(default_factory=lambda: [0])
    """The number of each repeat's first fold."""
    complementary: bool = True
    has_empty_training: bool = False
    in_time_order: bool = False

    def train(self, fold: int) -> IntArray:
        """Return the numbers of one fold's training rows."""
        if fold in self.stored_trains:
            return self.stored_trains[fold]
        if fold in self.window_ends:
            return np.arange(*self.window_ends[fold], dtype=np.int64)
        return other_rows(self.test_sets[fold], self.n_rows)

    def windows(self) -> Windows | None:
        """Return the folds' windows, or None unless every fold trains on one."""
        if len(self.window_ends) < len(self.test_sets):
            return None
        starts, stops = np.array(list(self.window_ends.values()), dtype=np.int64).T
        return Windows(starts, stops)


def read_pairs(pairs: Iterable[tuple[ArrayLike, ArrayLike]], n_rows: int) -> ListedSplits:
    """Go once through the (train, test) pairs, keep their rows, and find out how they are laid out.

    Raises `ValueError` if a pair is malformed, or if there are none or too many.
    """
    splits = ListedSplits(n_rows)
    is_held_out_in_repeat = np.zeros(n_rows, dtype=bool)
    tests_follow_training = True
    for fold, (raw_train, raw_test) in enumerate(pairs):
        check_count(fold + 1, n_rows)
        train, trains_on_a_window = _training_rows(raw_train, n_rows)
        test = _row_numbers(raw_test, n_rows)
        splits.test_sets.append(test)

        if is_held_out_in_repeat[test].any():
            splits.repeat_starts.append(fold)
            is_held_out_in_repeat[:] = False
        is_held_out_in_repeat[test] = True

        if len(train) == 0:
            splits.has_empty_training = True
        if tests_follow_training:
            last_trained = train[-1] if trains_on_a_window else train.max(initial=-1)
            tests_follow_training = bool(last_trained < test.min(initial=n_rows))

        if trains_on_a_window:
            splits.window_ends[fold] = (int(train[0]), int(train[-1]) + 1)
            if not splits.complementary:
                continue  # what follows would cost a pass over all rows
        not_held_out = other_rows(test, n_rows)
        if len(not_held_out) + len(test) != n_rows:  # the test part lists a row twice
            splits.complementary = False
        trains_on_the_rest = np.array_equal(train, not_held_out)
        if not (trains_on_a_window or trains_on_the_rest):
            splits.stored_trains[fold] = train
        if splits.complementary and not trains_on_the_rest:
            splits.complementary = np.array_equal(np.sort(train), not_held_out)

    if not splits.test_sets:
        raise ValueError(
            "No fits were performed. Was the CV iterator empty? Were there no candidates? "
            "cv gave no splits. A generator of splits can be used only once."
        )
    if tests_follow_training:
        # One holdout, however often it is listed, is no series of forecasts.
        first_test = splits.test_sets[0]
        splits.in_time_order = not all(
            np.array_equal(test, first_test) for test in splits.test_sets
        )
    if splits.in_time_order and len(splits.repeat_starts) > 1:  # the test windows overlap
        splits.repeat_starts = [0]
        splits.complementary = False  # the engines' shortcuts for those need disjoint tests
    return splits


def other_rows(rows: IntArray, n_rows: int) -> IntArray:
    """Return the increasing numbers below `n_rows` that are not among `rows`."""
    is_other = np.ones(n_rows, dtype=bool)
    is_other[rows] = False
    return np.flatnonzero(is_other)


def _training_rows(index: ArrayLike, n_rows: int) -> tuple[IntArray, bool]:
    """Return the row numbers of a split's training side, and whether they are a window.

    A window is read only once, and is not copied, so only its ends may be kept.
    """
    rows = np.asarray(index)
    is_list_of_numbers = rows.ndim == 1 and rows.dtype.kind in "iu"
    if is_list_of_numbers and is_window(rows) and rows[0] >= 0 and int(rows[-1]) < n_rows:
        return rows, True
    rows = _row_numbers(rows, n_rows)
    return rows, is_window(rows)


def _row_numbers(index: ArrayLike, n_rows: int) -> IntArray:
    """Return a new array of row numbers from 0, for one side of a split.

    `index` is a boolean mask, or row numbers that may count from the end. Anything else raises
    `ValueError`.
    """
    rows = np.asarray(index)
    if rows.dtype == bool and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.size == 0:
        return indices(0)
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError("each split in cv must be a pair (train, test) of lists of row numbers")
    lowest = int(rows.min())
    highest = int(rows.max())
    if lowest < -n_rows or highest >= n_rows:
        bad_row = highest if highest >= n_rows else lowest
        raise ValueError(f"a split in cv names row {bad_row}, but X has {n_rows} rows")
    rows = rows.astype(np.int64)  # a copy: a generator may reuse its buffer
    if lowest < 0:
        rows %= n_rows
    return rows
