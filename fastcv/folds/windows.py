"""`Windows`: training sets that are each one run of consecutive rows, as in a backtest."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import BoolArray, IntArray, Segments


@dataclass(frozen=True, eq=False)
class Windows:
    """Fold i trains on the rows from `starts[i]` up to `stops[i]`, once each and in order.

    No window is empty. They may come in any order, though a backtest's move forward.
    """

    starts: IntArray
    """(folds,): the first training row."""
    stops: IntArray
    """(folds,): one more than the last training row."""

    def __call__(self, fold: int) -> IntArray:
        """Return the numbers of one fold's training rows."""
        return np.arange(self.starts[fold], self.stops[fold], dtype=np.int64)

    @property
    def sizes(self) -> IntArray:
        """The number of training rows of each fold, (folds,)."""
        return self.stops - self.starts

    def select(self, chosen: IntArray) -> Windows:
        """Return the windows of the chosen folds, numbered anew from 0."""
        return Windows(self.starts[chosen], self.stops[chosen])

    def may_miss(self, lists: Segments, n_rows: int) -> BoolArray:
        """Return whether some window has none of a list's rows, (lists,).

        Each list must be increasing, and none may be empty.
        """
        # Entry r is the earliest stop of the windows that start at row r or later.
        earliest_stop = np.full(n_rows + 1, n_rows + 1)
        np.minimum.at(earliest_stop, self.starts, self.stops)
        earliest_stop = np.minimum.accumulate(earliest_stop[::-1])[::-1]
        next_rows = np.roll(lists.rows, -1)
        next_rows[lists.starts[1:] - 1] = n_rows
        fits_before_first = earliest_stop[0] <= lists.rows[lists.starts[:-1]]
        fits_after = earliest_stop[lists.rows + 1] <= next_rows
        return np.asarray(fits_before_first | lists.reduce(fits_after, np.logical_or))

    def lists(self) -> Segments:
        """Return the numbers of the training rows, with one list for each fold."""
        sizes = self.sizes
        lists = Segments.sized(np.arange(sizes.sum(), dtype=np.int64), sizes)
        lists.rows[:] += lists.spread(self.starts - lists.starts[:-1])
        return lists


def is_window(rows: IntArray) -> bool:
    """Return whether there are rows, and each is the one after the row before it."""
    if len(rows) == 0 or int(rows[-1]) - int(rows[0]) != len(rows) - 1:
        return False
    return bool((rows[1:] > rows[:-1]).all())
