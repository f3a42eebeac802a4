"""Deals with empty rows, markers of missing cells, and what --missing does about those cells."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from fastcv.arrays import BoolArray, FloatArray
from fastcv.cli.table.columns import Column
from fastcv.cli.table.raw_table import RawTable, comma_list, count_of, holds_numbers
from fastcv.cli.table.spelling import comparison_key, parse_number, tidy
from fastcv.cli.table.text_columns import TextColumn

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
# Numbers that loggers and surveys write for a missing value: 99, -999.9, -9999 and so on.
_SENTINELS = frozenset(
    float(sign + "9" * n_digits + fraction)
    for sign in "+-"
    for n_digits in range(2, 10)
    for fraction in ("", ".9", ".99", ".999")
)


def drop_empty_rows(table: RawTable) -> tuple[RawTable, list[int]]:
    """Return the table without its empty rows, and the columns that hold something.

    Fewer than two rows, or a last row of totals, is a ValueError.
    """
    frame = table.frame
    is_empty = frame.isna().to_numpy(copy=True)
    for column, cells in frame.items():
        if not holds_numbers(cells):
            is_empty[:, column] |= (cells.astype(str).str.strip() == "").to_numpy(dtype=bool)
    is_empty_row = is_empty.all(axis=1)
    filled_columns = np.flatnonzero(~is_empty.all(axis=0)).tolist()
    if is_empty_row.any():
        frame = frame[~is_empty_row]
    if len(frame) < 2:
        raise ValueError(f"the file has {count_of(len(frame), 'row')}; cross-validation needs more")
    if _ends_with_total(frame[filled_columns[0]]):
        raise ValueError(f"{table.locate_record(frame.index[-1])} is a row of totals; delete it")
    return replace(table, frame=frame), filled_columns


def _ends_with_total(cells: pd.Series) -> bool:
    """Return whether a column's last cell is a word such as "Total", which no other cell is."""
    last = cells.iloc[-1]
    return bool(_TOTAL.fullmatch(str(last).strip())) and (cells == last).sum() == 1


def blank_markers(table: RawTable, markers: dict[int, list[str]]) -> RawTable:
    """Return the table with NaN in each cell that equals one of its column's `markers`."""
    if not markers:
        return table
    columns = {
        column: _without_markers(cells, markers.get(column, []), table.decimal)
        for column, cells in table.frame.items()
    }
    return replace(table, frame=pd.DataFrame(columns, index=table.frame.index))


def _without_markers(cells: pd.Series, markers: list[str], decimal: str) -> pd.Series:
    """Return the cells with NaN for those that equal a marker, as text or as a number."""
    marker_values = set()
    for marker in markers:
        # A marker may be typed with a decimal point, whatever mark the file has.
        marker_decimal = decimal if "," in marker else "."
        marker_values.add(parse_number(tidy(marker), marker_decimal))
    if holds_numbers(cells):
        for value in marker_values:
            cells = cells.mask(cells == value)  # `isin` would miss -999.9 in float32
        return cells
    marker_keys = set(map(comparison_key, markers))
    marked = [
        cell
        for cell in cells.dropna().unique()
        if comparison_key(str(cell)) in marker_keys
        or parse_number(tidy(str(cell)), decimal) in marker_values
    ]
    return cells.mask(cells.isin(marked))


def report_sentinels(table: RawTable, columns: dict[int, Column]) -> list[str]:
    """Return a notice for each number such as -9999 that lies apart from its column's values."""
    places_by_value: dict[float, list[str]] = {}
    for index, column in columns.items():
        if isinstance(column, TextColumn):
            continue
        for value in _outlying_sentinels(column):
            cells = count_of(int((column == value).sum()), "cell")
            places_by_value.setdefault(value, []).append(f"{table.name(index)} ({cells})")
    return [
        f"Warning: {value:.12g} is read as a number in {comma_list(places)}; if it marks a missing "
        f"cell, give --missing-value {value:.12g}."
        for value, places in places_by_value.items()
    ]


def _outlying_sentinels(column: FloatArray) -> list[float]:
    """Return the numbers such as -9999 in a column that lie apart from its other values.

    One does if it is negative and they are not, or is further from them than their whole range.
    """
    extremes = (np.fmin.reduce(column), np.fmax.reduce(column))
    if _SENTINELS.isdisjoint(extremes):  # spares a sort
        return []
    values = np.unique(column[~np.isnan(column)]).tolist()
    sentinels = [value for value in values if value in _SENTINELS]
    ordinary = [value for value in values if value not in _SENTINELS]
    if not ordinary:
        return sentinels
    low = ordinary[0]
    high = ordinary[-1]
    span = high - low
    return [
        value for value in sentinels if value < 0 <= low or not low - span <= value <= high + span
    ]


def rows_to_keep(
    table: RawTable,
    features: dict[int, Column],
    required: dict[int, Column],
    policy: str | None,
    notices: list[str],
) -> BoolArray:
    """Return whether each row is kept, (rows,), and add to `notices` what is dropped or imputed.

    `policy` is the value of --missing, without which a missing cell is a ValueError. The `required`
    columns, such as the label and the group, can't be imputed.
    """
    gaps = _find_gaps(features | required)
    is_dropped = np.zeros(len(table.frame), dtype=bool)
    for index, is_missing in gaps.items():
        if policy != "impute" or index in required:
            is_dropped |= is_missing
    if gaps and policy is None:
        raise _unhandled_gaps(table, gaps, is_incomplete=is_dropped)

    is_kept = ~is_dropped
    if is_kept.sum() < 2:
        worst = max(gaps, key=lambda index: gaps[index].sum())
        raise ValueError(
            f"too few rows are complete, and {table.name(worst)} lacks most; leave that column "
            "out, or fill features in with --missing impute"
        )
    if is_dropped.any():
        reason = "with missing cells" if policy == "drop" else "without a label or group"
        notices.append(f"Dropped {count_of(is_dropped.sum(), 'row')} {reason}.")
    notices += _report_imputed(table, features, gaps, is_kept)
    return is_kept


def _find_gaps(columns: dict[int, Column]) -> dict[int, BoolArray]:
    """Return, for each column that has missing cells, whether each row is missing, (rows,)."""
    gaps = {}
    for index, column in columns.items():
        if isinstance(column, TextColumn):
            is_missing = column.codes < 0
        else:
            is_missing = np.isnan(column)
        if is_missing.any():
            gaps[index] = is_missing
    return gaps


def _unhandled_gaps(
    table: RawTable, gaps: dict[int, BoolArray], is_incomplete: BoolArray
) -> ValueError:
    """Return the error that counts the missing cells, names the first, and asks for --missing."""
    first_row = is_incomplete.argmax()
    first_column = min(index for index, is_missing in gaps.items() if is_missing[first_row])
    location = table.locate_cell(table.frame.index[first_row], first_column)
    cells = count_of(sum(is_missing.sum() for is_missing in gaps.values()), "missing cell")
    rows = count_of(is_incomplete.sum(), "row")
    return ValueError(
        f"{cells} in {rows}, the first at {location}; use --missing drop or --missing impute"
    )


def _report_imputed(
    table: RawTable, features: dict[int, Column], gaps: dict[int, BoolArray], is_kept: BoolArray
) -> list[str]:
    """Return notices of the features' missing cells in the kept rows: numbers, and then text."""
    numeric_counts = {}
    text_counts = {}
    for index, column in features.items():
        if index not in gaps:
            continue
        n_missing = int(gaps[index][is_kept].sum())
        if n_missing and isinstance(column, TextColumn):
            text_counts[index] = n_missing
        elif n_missing:
            numeric_counts[index] = n_missing
    n_rows = int(is_kept.sum())
    notices = []
    if numeric_counts:
        notices.append(
            f"Imputed inside each fold: {_describe_gaps(table, numeric_counts, n_rows)}."
        )
    if text_counts:
        notices.append(f"In no category (all zeros): {_describe_gaps(table, text_counts, n_rows)}.")
    return notices


def _describe_gaps(table: RawTable, counts: dict[int, int], n_rows: int) -> str:
    """Return the number of missing cells in words, with each column's share, the largest first."""
    worst_first = sorted(counts, key=lambda index: counts[index], reverse=True)
    shares = [
        f"{table.name(index)} ({counts[index]:,}, {100 * counts[index] / n_rows:.3g}%)"
        for index in worst_first
    ]
    return f"{count_of(sum(counts.values()), 'missing cell')}, in {comma_list(shares)}"
