"""Writes files that appear whole or not at all, and tables whose text stays text."""

from __future__ import annotations

import csv
import io
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd

FORMAT_VERSION = 1

# A spreadsheet takes a cell that starts like this for a formula, unless it is a number or a dash.
_FORMULA = r"^(?!-$|[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$)(?=\s*[=+\-@]|[\t\r])"
# What a file manager leaves in a folder that was only looked at.
_FILE_MANAGERS = re.compile(
    r"\.DS_Store|\._.+|\.localized|\.directory|(eh)?thumbs\.db|desktop\.ini", re.IGNORECASE
)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes a failed write name `path`: the system names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(f"can't write {path}: {error.strerror or error}") from error


def require_writable(folder: Path) -> None:
    """Tries the folder out, so that no work is done whose results can't be kept."""
    with naming(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """A path to write a file or folder at, which replaces `target` if the block ends well."""
    with naming(target), ExitStack() as cleanup:
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(ImportError, OSError):  # without locks, leftovers are left alone
            _clear_leftovers(target.parent, cleanup)
        staging = target.parent / f".partial-{uuid.uuid4().hex[:8]}"
        staging.mkdir()
        cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
        yield staging / target.name
        if target.is_dir():
            target.rename(staging / f"{target.name}.replaced")
        os.replace(staging / target.name, target)


def _clear_leftovers(folder: Path, held: ExitStack) -> None:
    """Writers share a lock on the folder, so one who is alone may remove what killed ones left."""
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    held.callback(os.close, handle)
    with suppress(BlockingIOError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for leftover in folder.glob(".partial-" + "[0-9a-f]" * 8):
            shutil.rmtree(leftover, ignore_errors=True)
    fcntl.flock(handle, fcntl.LOCK_SH)


def contents(folder: Path) -> list[Path]:
    """Return every path under the folder, except the traces of a file manager."""
    paths = folder.rglob("*")
    return [path for path in paths if not (_FILE_MANAGERS.fullmatch(path.name) and path.is_file())]


def refuse_to_overwrite(path: Path, force: bool) -> None:
    if path.exists() and not force:
        raise ValueError(f"{path} exists; choose another --out, or replace it with --force")


def to_json(content: Any) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    """A file that fastcv wrote."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by fastcv") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, and needs a newer fastcv")
    return content


def as_text(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before any text that a spreadsheet would run."""

    def guarded(cells: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(cells):
            return cells
        return cells.astype(str).astype(object).str.replace(_FORMULA, "'", regex=True)

    if not table.shape[1]:
        return table
    columns = [guarded(table.iloc[:, k]) for k in range(table.shape[1])]
    return pd.concat(columns, axis=1).set_axis(guarded(pd.Series(table.columns)), axis=1)


def csv_lines(table: pd.DataFrame) -> Iterator[str]:
    """Each row as one string of CSV, even where a cell holds line breaks."""
    for row in table.to_numpy(dtype=object):
        csv.writer(line := io.StringIO()).writerow(row)
        yield line.getvalue().removesuffix("\r\n") + "\n"


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def save_plot(path: Path, draw: Callable[..., object]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(ax=figure.subplots())
    figure.savefig(path, dpi=120)
