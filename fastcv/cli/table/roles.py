"""The columns that the flags name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fastcv.cli.table.dataset import Reading
from fastcv.cli.table.grid import Grid, listed
from fastcv.cli.table.spelling import key, tidy


class Roles(NamedTuple):
    labels: list[int]
    group: int | None
    ignored: list[int]
    features: list[int]
    keep: set[int]
    categorical: set[int]


def assign_roles(grid: Grid, reading: Reading, filled: list[int]) -> Roles:
    ignored = sorted(_find_all(grid, reading.ignore, "--ignore"))
    groups = [] if reading.group is None else _find(grid, reading.group, "--group")
    if len(groups) > 1:
        raise ValueError(f"--group takes one column, and {reading.group!r} names {len(groups)}")
    taken = {*ignored, *groups}
    free = [column for column in filled if column not in taken]
    labels = free[-1:] if reading.label is None else _find(grid, reading.label, "--label")
    if not labels:
        raise ValueError("no column is left for the label; --ignore fewer")
    for column in [*labels, *groups]:
        if column not in filled:
            raise ValueError(f"{grid.name(column)} is empty; name another column")
    if both := [column for column in labels if column in taken]:
        raise ValueError(f"{grid.listed(both)} is the label, so take it out of --ignore or --group")
    features = [column for column in free if column not in labels]
    keep = _find_all(grid, reading.keep, "--keep")
    if both := sorted(keep & {*taken, *labels}):
        raise ValueError(
            f"--keep makes {grid.listed(both)} a feature, so it can't be the label, the group or "
            "ignored; check --label, --group and --ignore"
        )
    categorical = _find_all(grid, reading.categorical, "--categorical")
    if len(labels) > 1 and categorical.intersection(labels):
        raise ValueError("several labels must all be numeric; take them out of --categorical")
    return Roles(
        labels=labels,
        group=groups[0] if groups else None,
        ignored=ignored,
        features=features,
        keep=keep,
        categorical=categorical,
    )


def missing_markers(grid: Grid, reading: Reading) -> dict[int, list[str]]:
    """Return the values that --missing-value names for each column."""
    markers = defaultdict(list)
    for typed in reading.missing_values:
        columns, _, marker = typed.rpartition("=")
        for column in _find(grid, columns, "--missing-value") if columns else grid.frame:
            markers[column].append(marker)
    return dict(markers)


def _find_all(grid: Grid, uses: Sequence[str], flag: str) -> set[int]:
    return {column for typed in uses for column in _find(grid, typed, flag)}


def _find(grid: Grid, typed: str, flag: str) -> list[int]:
    names = grid.names or []
    width = grid.frame.shape[1]
    span = re.fullmatch(r"\s*([0-9]+)(?:\s*-\s*([0-9]+))?\s*", typed)
    first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
    numbered = list(range(first - 1, last)) if 1 <= first <= last <= width else []
    named = [i for i, name in enumerate(names) if name and name == tidy(typed)]
    named = named or [i for i, name in enumerate(names) if name and key(name) == key(typed)]
    if len(named) > 1:
        numbers = listed([str(column + 1) for column in named])
        raise ValueError(f"{flag} {typed!r} fits columns {numbers}; give the column's number")
    if numbered or named:
        return numbered or named
    if "," in typed.strip(","):
        parts = (part for part in typed.split(",") if part.strip())
        return list(dict.fromkeys(c for part in parts for c in _find(grid, part, flag)))
    known = f"or one of {listed([n for n in names if n])}" if names else "as there is no header"
    raise ValueError(f"{flag} {typed!r} is no column; give a number from 1 to {width}, {known}")
