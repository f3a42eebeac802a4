"""From a data file to a data set."""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fastcv.arrays import Array
from fastcv.cli.table.columns import Column, Words, read_column, read_words
from fastcv.cli.table.dataset import Dataset, Reading, Source
from fastcv.cli.table.features import dense_if_small, encode, read_features
from fastcv.cli.table.formats import Sparse, read_cells
from fastcv.cli.table.grid import Grid
from fastcv.cli.table.label import positive_class, read_label
from fastcv.cli.table.missing import rows_to_keep, trim
from fastcv.cli.table.roles import assign_roles


def read_dataset(path: Path, reading: Reading) -> Dataset:
    """Reads a data file. Any mistake in it, or in the flags, is a ValueError of one sentence."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ValueError(f"can't read {path}: {error.strerror}") from None
    with ThreadPoolExecutor(1) as pool:
        digest = pool.submit(hashlib.sha256, data)
        cells = read_cells(path, data, reading)
    if isinstance(cells, Sparse):
        _check_libsvm(cells, reading)
    grid, filled = trim(cells.grid if isinstance(cells, Sparse) else cells)
    roles, notices = assign_roles(grid, reading, filled), list(grid.notices)
    if empty := [i for i, name in enumerate(grid.names or []) if name and i not in filled]:
        notices.append(f"Ignored as empty: {grid.listed(empty)}.")

    labels = {index: read_column(grid, index) for index in roles.labels}
    features = read_features(grid, roles.features, notices)
    ignored = sorted({*roles.ignored, *roles.features} - set(features))
    text = _text(grid, ignored if roles.group is None else sorted({*ignored, roles.group}))
    needed: dict[int, Column] = dict(labels)
    group = None
    if roles.group is not None:
        group = needed[roles.group] = read_words(text[roles.group], grid.name(roles.group))
    notices += [x for column in needed.values() if isinstance(column, Words) for x in column.merged]
    kept = rows_to_keep(grid, features, needed, reading.missing, notices)

    name = grid.listed(roles.labels)
    label = read_label(list(labels.values()), kept, name)
    if isinstance(cells, Sparse):
        X = dense_if_small(cells.X[grid.frame.index[kept]])
    elif features:
        X = encode(grid, features, kept)
    else:
        raise ValueError("no feature is left beside the label, ids and dates; check --ignore")

    def source() -> Source:
        whole = grid.source()
        return replace(whole, records=[whole.records[i] for i in grid.frame.index[kept]])

    return Dataset(
        X=X,
        n_features=len(features) or X.shape[1],
        label=name,
        classes=label.classes,
        numbers=label.numbers,
        continuous=label.continuous,
        positive=positive_class(label, reading.positive),
        groups=None if group is None else group.values.astype(str)[group.codes[kept]],
        ids=_ids(grid, text[ignored], kept),
        rows=np.flatnonzero(kept) + 1,
        has_missing=bool(features) and reading.missing == "impute" and bool(np.isnan(X).any()),
        notices=notices,
        checksum=digest.result().hexdigest(),
        source=source,
    )


def _check_libsvm(cells: Sparse, reading: Reading) -> None:
    if reading.ignore or reading.group or reading.label not in (None, "1", "label"):
        raise ValueError(
            "a libsvm file has its label first and no other columns to choose; leave out "
            "--label, --ignore and --group"
        )
    if (bad := ~np.isfinite(cells.X.data)).any():
        record = int(np.searchsorted(cells.X.indptr, bad.argmax(), side="right")) - 1
        raise ValueError(f"{cells.grid.place(record)} has a value that isn't finite; correct it")


def _text(grid: Grid, columns: list[int]) -> pd.DataFrame:
    index = grid.frame.index
    return grid.text(columns).loc[index] if columns else pd.DataFrame(index=index)


def _ids(grid: Grid, text: pd.DataFrame, kept: Array) -> pd.DataFrame:
    names = [grid.name(column) for column in text]
    unique = [
        name if names.count(name) == 1 else f"{name} ({column + 1})"
        for name, column in zip(names, text, strict=True)
    ]
    return text[kept].set_axis(unique, axis=1).reset_index(drop=True)
