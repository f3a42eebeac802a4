"""The time axis of folds in time order: origins, time steps, and the blocks of an interval.

A fold's *origin* is its last training row. A *time step* is a row that was forecast, or a group of
consecutive rows such as those of one date. A step may be forecast from several origins.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import HeldOut
from fastcv.results.autocorrelation import correlation_time, count_stretches, sum_by_step

if TYPE_CHECKING:
    import pandas as pd


def origins_of(folds: Folds) -> IntArray | None:
    """Return each fold's last training row, or −1 if it has none. None unless in time order."""
    if not folds.in_time_order:
        return None
    if folds.windows is not None:
        return folds.windows.stops - 1
    return np.array([folds.train(fold).max(initial=-1) for fold in range(len(folds))])


def dates_of(X: Any, rows: IntArray | None) -> Array | None:
    """Return these rows' local dates and times, if X is a pandas table with a rising time index."""
    if rows is None:
        return None
    index = _time_index(X)
    if index is None or not index.is_monotonic_increasing:
        return None
    return np.asarray(index[rows].tz_localize(None))


def trains_on_later_dates(X: Any, folds: Folds) -> bool:
    """Return whether X has a time index by which some fold of a backtest trains on its future."""
    index = _time_index(X) if folds.in_time_order else None
    if index is None or index.is_monotonic_increasing:
        return False
    return any(
        index[folds.train(fold)].max() > index[folds.test_sets[fold]].min()
        for fold in range(len(folds))
    )


def _time_index(X: Any) -> pd.DatetimeIndex | None:
    """Return the index of a pandas table as dates and times, or None if it is something else."""
    if not hasattr(X, "iloc"):
        return None
    import pandas as pd

    index = X.index
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    return index if isinstance(index, pd.DatetimeIndex) else None


def period_of_row(groups: Any, n_rows: int) -> IntArray | None:
    """Return each row's number in time, (rows,), which the rows of one group share.

    It is None if some group's rows are not consecutive, as the groups are then no periods of time.
    """
    if groups is None:
        return np.arange(n_rows)
    from pandas import factorize

    codes = factorize(np.asarray(groups).ravel())[0]  # numbered in order of appearance
    if (np.diff(codes) < 0).any():
        return None
    return codes


def time_steps(periods: IntArray) -> IntArray:
    """Return for each forecast the rank of its period among the periods that were forecast."""
    return np.unique(periods, return_inverse=True)[1]


def blocks_in_time(held: HeldOut, periods: IntArray) -> IntArray:
    """Cut the time that was forecast into nearly independent blocks, and return each row's block.

    `periods` is what `period_of_row` gives. Rows that no fold holds out get block 0.
    """
    steps = time_steps(periods[held.folds.rows])
    n_steps = int(steps.max()) + 1
    longest = max(correlation_time(sum_by_step(values, steps)) for values in _error_series(held))
    block_of_row = np.zeros(len(periods), dtype=np.int64)
    block_of_row[held.folds.rows] = steps * count_stretches(n_steps, longest) // n_steps
    return block_of_row


def _error_series(held: HeldOut) -> list[FloatArray]:
    """Return the values of each forecast whose dependence in time the metrics inherit.

    The sizes of a regressor's errors can come in spells even where their signs are random.
    """
    if held.n_classes == 0:
        residuals = held.truth - held.responses["predict"]
        return [residuals, np.abs(residuals)]
    is_wrong = held.truth != held.responses["predict"]
    is_commonest_class = held.truth == np.bincount(held.truth).argmax()
    series = [is_wrong.astype(float), is_commonest_class.astype(float)]
    if "predict_proba" in held.responses:
        series.append(held.responses["predict_proba"][np.arange(len(held.truth)), held.truth])
    return series
