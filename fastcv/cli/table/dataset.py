"""Defines what the commands ask of a data file, and what they get."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd
from scipy import sparse

from fastcv.arrays import Array, FloatArray, IntArray


@dataclass(frozen=True)
class Reading:
    """The reading and column flags, as they were typed. Each field has its flag's name."""

    sep: str | None = None
    skip_rows: int | None = None
    header: bool | None = None
    encoding: str | None = None
    label: str | None = None
    ignore: Sequence[str] = ()
    group: str | None = None
    positive: str | None = None
    missing: str | None = None
    spellings: str | None = None
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing_values: Sequence[str] = ()


@dataclass(frozen=True)
class FileText:
    """A data file's text, cut into records so that some of them can be written to another file."""

    header: bytes
    """Everything above the first data row."""
    records: Sequence[bytes]
    """The text of each row, with its line end."""
    suffix: str
    """The extension for a file that is made of these, such as ".csv"."""


@dataclass(frozen=True)
class Dataset:
    """A data file as a matrix of features and a label, with what was assumed in reading it."""

    X: FloatArray | sparse.csr_matrix
    """The features, with text one-hot encoded. NaN stands for a cell that is to be imputed."""
    n_features: int
    """The number of features before one-hot encoding."""
    feature_name: Callable[[int], str]
    """Returns the name of a column of X, such as "age", "colour=red" or "column 3"."""
    label: str
    """The label column's name."""
    targets: tuple[str, ...]
    """The name of each of the label's columns, of which there may be several."""
    classes: Array | None
    """The label as whole numbers or text, (rows,). None if it has fractions or several columns."""
    numbers: FloatArray | None
    """The label as numbers, (rows,) or (rows, targets). None if it is text."""
    continuous: bool
    """Whether the label looks like a quantity, and not like classes."""
    positive: int | str | None
    """The positive class. None unless there are exactly two classes."""
    groups: Array | None
    """Each row's value of the --group column, as text, (rows,)."""
    ids: pd.DataFrame
    """The ignored columns, as text."""
    numeric_ids: list[int]
    """The columns of numbers that were left out for counting the rows or naming an id, from 1."""
    rows: IntArray
    """Each row's number among the file's data rows, from 1."""
    has_missing: bool
    """Whether X holds NaN."""
    notices: Sequence[str]
    """What was assumed or left out, a sentence each."""
    checksum: str
    """The SHA-256 of the file."""
    source: Callable[[], FileText]
    """Returns the file's text, with one record for each row of X."""
