"""Finds the columns that the flags name. Columns count from 1 in flags, and from 0 here."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastcv.cli.table.dataset import Reading
from fastcv.cli.table.raw_table import RawTable, comma_list
from fastcv.cli.table.spelling import comparison_key, tidy

_NUMBER_OR_RANGE = re.compile(r"\s*(?P<first>[0-9]+)(?:\s*-\s*(?P<last>[0-9]+))?\s*")


class Roles(NamedTuple):
    """What each column is for, by its index."""

    labels: list[int]
    group: int | None
    ignored: list[int]
    features: list[int]
    """The other columns that hold something. Ids and dates among them are left out later."""
    keep: set[int]
    """The features that stay even if they look like ids or dates."""
    categorical: set[int]
    """The columns that are read as categories even if they hold numbers."""


def assign_roles(table: RawTable, reading: Reading, filled_columns: list[int]) -> Roles:
    """Return the columns' roles, or raise a ValueError if the flags conflict.

    Without --label, the label is the last of the `filled_columns` that has no other role.
    """
    ignored = sorted(_find_for_each_use(table, reading.ignore, "--ignore"))
    group = _find_group(table, reading.group)
    groups = [] if group is None else [group]
    set_aside = {*ignored, *groups}
    available = [column for column in filled_columns if column not in set_aside]

    if reading.label is None:
        labels = available[-1:]
    else:
        labels = _find_columns(table, reading.label, "--label")
    if not labels:
        raise ValueError("no column is left for the label; --ignore fewer")
    for column in [*labels, *groups]:
        if column not in filled_columns:
            raise ValueError(f"{table.name(column)} is empty; name another column")
    conflicts = [column for column in labels if column in set_aside]
    if conflicts:
        raise ValueError(
            f"{table.list_names(conflicts)} is the label, so take it out of --ignore or --group"
        )

    keep = _find_for_each_use(table, reading.keep, "--keep")
    conflicts = sorted(keep & {*set_aside, *labels})
    if conflicts:
        raise ValueError(
            f"--keep makes {table.list_names(conflicts)} a feature, so it can't be the label, the "
            "group or ignored; check --label, --group and --ignore"
        )
    categorical = _find_for_each_use(table, reading.categorical, "--categorical")
    if len(labels) > 1 and categorical.intersection(labels):
        raise ValueError("several labels must all be numeric; take them out of --categorical")
    return Roles(
        labels=labels,
        group=group,
        ignored=ignored,
        features=[column for column in available if column not in labels],
        keep=keep,
        categorical=categorical,
    )


def missing_markers(table: RawTable, reading: Reading) -> dict[int, list[str]]:
    """Return the values that --missing-value names for each column."""
    markers = defaultdict(list)
    for typed in reading.missing_values:
        typed_columns, _, marker = typed.rpartition("=")
        if typed_columns:
            columns = _find_columns(table, typed_columns, "--missing-value")
        else:
            columns = list(table.frame.columns)
        for column in columns:
            markers[column].append(marker)
    return dict(markers)


def _find_group(table: RawTable, typed: str | None) -> int | None:
    """Return the one column that --group names, or None without the flag."""
    if typed is None:
        return None
    columns = _find_columns(table, typed, "--group")
    if len(columns) > 1:
        raise ValueError(f"--group takes one column, and {typed!r} names {len(columns)}")
    return columns[0] if columns else None


def _find_for_each_use(table: RawTable, uses: Sequence[str], flag: str) -> set[int]:
    """Return the columns that any use of a repeatable flag names."""
    return {column for typed in uses for column in _find_columns(table, typed, flag)}


def _find_columns(table: RawTable, typed: str, flag: str) -> list[int]:
    """Return the columns that a flag's text names: "3", "1-3", "age", or several with commas.

    A number wins over a name, and a name that has a comma wins over a list.
    """
    names = table.names or []
    width = table.frame.shape[1]
    named = _columns_by_name(names, typed)
    if len(named) > 1:
        numbers = comma_list([str(column + 1) for column in named])
        raise ValueError(f"{flag} {typed!r} fits columns {numbers}; give the column's number")
    columns = _columns_by_number(width, typed) or named
    if columns:
        return columns

    if "," in typed.strip(","):
        for part in typed.split(","):
            if part.strip():
                columns += _find_columns(table, part, flag)
        return list(dict.fromkeys(columns))
    if names:
        hint = f"or one of {comma_list([name for name in names if name])}"
    else:
        hint = "as there is no header"
    raise ValueError(f"{flag} {typed!r} is no column; give a number from 1 to {width}, {hint}")


def _columns_by_number(width: int, typed: str) -> list[int]:
    """Return the columns of a number or a range, or none if it is neither or exceeds the table."""
    match = _NUMBER_OR_RANGE.fullmatch(typed)
    if not match:
        return []
    first = int(match["first"])
    last = int(match["last"] or first)
    if not 1 <= first <= last <= width:
        return []
    return list(range(first - 1, last))


def _columns_by_name(names: Sequence[str], typed: str) -> list[int]:
    """Return the columns with just this name, or else those whose names are spelled nearly so."""
    typed_name = tidy(typed)
    exact = [column for column, name in enumerate(names) if name and name == typed_name]
    if exact:
        return exact
    key = comparison_key(typed)
    return [column for column, name in enumerate(names) if name and comparison_key(name) == key]
