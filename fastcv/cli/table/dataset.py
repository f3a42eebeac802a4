"""What the commands ask of a data file, and what they get."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fastcv.arrays import Array, FloatArray, IntArray


@dataclass(frozen=True)
class Reading:
    """The reading and column flags, as they were typed."""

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
class Source:
    """The file's own text, for writing some of its rows to another file."""

    header: bytes
    records: Sequence[bytes]
    """One for each row of X, with its line end."""
    suffix: str


@dataclass(frozen=True)
class Dataset:
    X: Any
    """Float64, with text columns one-hot encoded. NaN stands for a cell that is to be imputed."""
    n_features: int
    """Before the encoding."""
    label: str
    """The label column's name."""
    classes: Array | None
    """The label as whole numbers or text. None if it has fractions or several columns."""
    numbers: FloatArray | None
    """The label as numbers, (rows,) or (rows, targets). None if it is text."""
    continuous: bool
    """Whether the label looks like a quantity, and not like classes."""
    positive: Any
    """The positive class of two, or None."""
    groups: Array | None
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
    """SHA-256 of the file."""
    source: Callable[[], Source]
