"""From a data file to a data set."""

from __future__ import annotations

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fastcv.arrays import Array
from fastcv.cli.table.columns import (
    Column,
    Words,
    read_categories,
    read_column,
    read_words,
    report_merges,
)
from fastcv.cli.table.dataset import Dataset, Reading, Source
from fastcv.cli.table.features import encode, read_features
from fastcv.cli.table.formats import read_cells
from fastcv.cli.table.grid import Grid
from fastcv.cli.table.label import positive_class, read_label
from fastcv.cli.table.missing import blank_markers, report_sentinels, rows_to_keep, trim
from fastcv.cli.table.roles import Roles, assign_roles, missing_markers


def read_dataset(path: Path, reading: Reading) -> Dataset:
    """Reads a data file. A mistake in its content or in the flags is a ValueError."""
    data = path.read_bytes()
    with ThreadPoolExecutor(1) as pool:
        digest = pool.submit(hashlib.sha256, data)
        grid = read_cells(path, data, reading)
    grid, filled = trim(grid)
    roles = assign_roles(grid, reading, filled)
    markers = missing_markers(grid, reading)
    grid = replace(grid, frame=blank_markers(grid.frame, markers, grid.decimal))
    notices = list(grid.notices)
    expected = (
        {i for i, name in enumerate(grid.names) if name}
        if grid.names
        else set(range(filled[0], filled[-1]))
    )
    if empty := sorted(expected - set(filled)):
        notices.append(f"Ignored as empty: {grid.listed(empty)}.")

    spellings = reading.spellings
    labels = {
        index: _label_column(grid, index, roles, spellings, notices) for index in roles.labels
    }
    features, numeric_ids = read_features(grid, roles, spellings, notices)
    ignored = sorted({*roles.ignored, *roles.features} - set(features))
    spelled = ignored if roles.group is None else sorted({*ignored, roles.group})
    text = grid.text(spelled).loc[grid.frame.index] if spelled else grid.frame[[]]
    needed: dict[int, Column] = dict(labels)
    group = None
    if roles.group is not None:
        cells = grid.frame[roles.group]
        if cells.dtype != "category":
            cells = text[roles.group].where(cells.notna())
        group = needed[roles.group] = read_words(cells, spellings)
    for index, column in (features | needed).items():
        if isinstance(column, Words):
            notices += report_merges(column, grid.name(index), spellings)
    notices += report_sentinels(grid, features | labels)
    if reading.missing == "drop":
        needed |= numeric_ids  # --keep changes no rows, so one set of fold files serves both
    kept = rows_to_keep(grid, features, needed, reading.missing, notices)

    name = grid.listed(roles.labels)
    classes, numbers, continuous = read_label(list(labels.values()), kept, name)
    first = labels[roles.labels[0]]
    if continuous and isinstance(first, Words) and roles.labels[0] in roles.categorical:
        classes = first.values.astype(str)[first.codes[kept]]
        numbers = None
        continuous = False
    X = encode(grid, features, kept)

    def source() -> Source:
        whole = grid.source()
        return replace(whole, records=[whole.records[i] for i in grid.frame.index[kept]])

    return Dataset(
        X=X,
        n_features=len(features) or X.shape[1],
        label=name,
        classes=classes,
        numbers=numbers,
        continuous=continuous,
        positive=positive_class(classes, continuous, reading.positive),
        groups=None if group is None else group.values.astype(str)[group.codes[kept]],
        ids=_ids(grid, text[ignored], kept),
        numeric_ids=[index + 1 for index in numeric_ids],
        rows=np.flatnonzero(kept) + 1,
        has_missing=bool(features) and reading.missing == "impute" and bool(np.isnan(X).any()),
        notices=notices,
        checksum=digest.result().hexdigest(),
        source=source,
    )


def _label_column(
    grid: Grid, index: int, roles: Roles, spellings: str | None, notices: list[str]
) -> Column:
    if index in roles.categorical:
        return read_categories(grid, index, spellings)
    return read_column(grid, index, spellings, "name another --label", notices)


def _ids(grid: Grid, text: pd.DataFrame, kept: Array) -> pd.DataFrame:
    uses = Counter(map(grid.name, text))
    names = [grid.name(i) + f" ({i + 1})" * (uses[grid.name(i)] > 1) for i in text]
    return text[kept].set_axis(names, axis=1).reset_index(drop=True)
