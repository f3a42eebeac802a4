"""Reads a data file as a data set. docs/data-files.md gives the rules.

`formats` turns the bytes into a `RawTable` of cells. The flags give its columns their roles, each
column is read as numbers or as text, and the features are encoded as one matrix.
"""

from __future__ import annotations

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from fastcv.arrays import BoolArray
from fastcv.cli.table.columns import Column, read_column
from fastcv.cli.table.dataset import Dataset, FileText, Reading
from fastcv.cli.table.features import read_features
from fastcv.cli.table.formats import read_cells
from fastcv.cli.table.label import positive_class, read_label
from fastcv.cli.table.matrix import feature_matrix, feature_namer
from fastcv.cli.table.missing import blank_markers, drop_empty_rows, report_sentinels, rows_to_keep
from fastcv.cli.table.raw_table import RawTable
from fastcv.cli.table.roles import Roles, assign_roles, missing_markers
from fastcv.cli.table.text_columns import TextColumn, read_categories, read_text, report_merges


def read_dataset(path: Path, reading: Reading) -> Dataset:
    """Read a data file as the flags ask. A mistake in its content or in them is a ValueError."""
    table, checksum = _read_file(path, reading)
    table, filled_columns = drop_empty_rows(table)
    roles = assign_roles(table, reading, filled_columns)
    table = blank_markers(table, missing_markers(table, reading))
    notices = [*table.notices, *_report_empty_columns(table, filled_columns)]

    labels = _read_label_columns(table, roles, reading.spellings, notices)
    features, numeric_ids = read_features(table, roles, reading.spellings, notices)
    ignored = sorted({*roles.ignored, *roles.features} - set(features))
    ignored_text, group = _read_ignored_and_group(table, ignored, roles.group, reading.spellings)

    required = dict(labels)  # the columns whose missing cells can't be imputed
    if roles.group is not None and group is not None:
        required[roles.group] = group
    for index, column in (features | required).items():
        if isinstance(column, TextColumn):
            notices += report_merges(column, table.name(index), reading.spellings)
    notices += report_sentinels(table, features | labels)
    if reading.missing == "drop":
        required |= numeric_ids  # so --keep changes no rows, and one set of fold files serves both
    is_kept = rows_to_keep(table, features, required, reading.missing, notices)

    label_name = table.list_names(roles.labels)
    is_categorical = roles.labels[0] in roles.categorical
    label = read_label(list(labels.values()), is_kept, label_name, is_categorical=is_categorical)
    X = feature_matrix(table, features, is_kept)
    return Dataset(
        X=X,
        n_features=len(features) or X.shape[1],  # a libsvm file's features are not in its frame
        feature_name=feature_namer(table, features, is_kept),
        label=label_name,
        targets=tuple(map(table.name, roles.labels)),
        classes=label.classes,
        numbers=label.numbers,
        continuous=label.continuous,
        positive=positive_class(label, reading.positive),
        groups=None if group is None else group.strings(is_kept),
        ids=_id_table(table, ignored_text, is_kept),
        numeric_ids=[index + 1 for index in numeric_ids],
        rows=np.flatnonzero(is_kept) + 1,
        has_missing=bool(features) and reading.missing == "impute" and bool(np.isnan(X).any()),
        notices=notices,
        checksum=checksum,
        source=partial(_text_of_kept_rows, table, is_kept),
    )


def _read_file(path: Path, reading: Reading) -> tuple[RawTable, str]:
    """Return the file's cells, and its SHA-256, which another thread computes meanwhile."""
    content = path.read_bytes()
    with ThreadPoolExecutor(max_workers=1) as pool:
        digest = pool.submit(hashlib.sha256, content)
        table = read_cells(path, content, reading)
    return table, digest.result().hexdigest()


def _report_empty_columns(table: RawTable, filled_columns: list[int]) -> list[str]:
    """Return a notice of the empty columns that have a name, if there are any.

    Without a header, it is of those that lie between filled columns.
    """
    if table.names:
        expected = {index for index, name in enumerate(table.names) if name}
    else:
        expected = set(range(filled_columns[0], filled_columns[-1]))
    empty = sorted(expected - set(filled_columns))
    if not empty:
        return []
    return [f"Ignored as empty: {table.list_names(empty)}."]


def _read_label_columns(
    table: RawTable, roles: Roles, spellings: str | None, notices: list[str]
) -> dict[int, Column]:
    """Return the label's columns by their index, and add to the `notices`."""
    labels: dict[int, Column] = {}
    for index in roles.labels:
        if index in roles.categorical:
            labels[index] = read_categories(table, index, spellings)
        else:
            labels[index] = read_column(
                table, index, spellings, remedy="name another --label", notices=notices
            )
    return labels


def _read_ignored_and_group(
    table: RawTable, ignored: list[int], group: int | None, spellings: str | None
) -> tuple[pd.DataFrame, TextColumn | None]:
    """Return the ignored columns and the group column, if any, as the file spells them.

    They are read together because getting the spelling can mean parsing the file again.
    """
    columns = ignored if group is None else sorted({*ignored, group})
    if columns:
        text = table.text(columns).loc[table.frame.index]
    else:
        text = table.frame[[]]
    if group is None:
        return text[ignored], None
    cells = table.frame[group]
    if cells.dtype != "category":
        cells = text[group].where(cells.notna())
    return text[ignored], read_text(cells, spellings)


def _id_table(table: RawTable, ignored_text: pd.DataFrame, is_kept: BoolArray) -> pd.DataFrame:
    """Return the kept rows of the ignored columns. A name that repeats gets its column's number."""
    names = table.distinct_names(list(ignored_text.columns))
    return ignored_text[is_kept].set_axis(names, axis=1).reset_index(drop=True)


def _text_of_kept_rows(table: RawTable, is_kept: BoolArray) -> FileText:
    """Return the file's text with only the records that became rows of X."""
    file_text = table.source()
    records = [file_text.records[record] for record in table.frame.index[is_kept]]
    return replace(file_text, records=records)
