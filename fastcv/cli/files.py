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
"""The version of the JSON that the commands write."""

# A spreadsheet takes a cell that starts like this for a formula, unless it is a number or a dash.
_FORMULA_START = r"^(?!-$|[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$)(?=\s*[=+\-@]|[\t\r])"
# What a file manager leaves in a folder that was only looked at.
_FILE_MANAGER_TRACE = re.compile(
    r"\.DS_Store|\._.+|\.localized|\.directory|(eh)?thumbs\.db|desktop\.ini", re.IGNORECASE
)
# A write in progress is in a hidden folder with this prefix and so many random hex digits.
_STAGING_PREFIX = ".partial-"
_STAGING_DIGITS = 8
_PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


@contextmanager
def naming_in_errors(path: Path) -> Iterator[None]:
    """Make a failed write name `path`, since the system names no file, or a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(f"can't write {path}: {error.strerror or error}") from error


def require_writable(folder: Path) -> None:
    """Make the folder and try it out, so that no work is done whose results can't be kept."""
    with naming_in_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def atomically(target: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at, which replaces `target` if the block ends well."""
    with naming_in_errors(target), ExitStack() as cleanup:
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(ImportError, OSError):  # without locks, leftovers are left alone
            _lock_and_clear_leftovers(target.parent, cleanup)
        staging = target.parent / (_STAGING_PREFIX + uuid.uuid4().hex[:_STAGING_DIGITS])
        staging.mkdir()
        cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
        yield staging / target.name
        if target.is_dir():  # `os.replace` refuses a folder that isn't empty
            target.rename(staging / f"{target.name}.replaced")
        os.replace(staging / target.name, target)


def _lock_and_clear_leftovers(folder: Path, cleanup: ExitStack) -> None:
    """Hold a shared lock on the folder until `cleanup` closes, as every writer does.

    A writer that can first get the lock to itself is alone, so it removes what killed ones left.
    """
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for leftover in folder.glob(_STAGING_PREFIX + "[0-9a-f]" * _STAGING_DIGITS):
            shutil.rmtree(leftover, ignore_errors=True)
    fcntl.flock(descriptor, fcntl.LOCK_SH)


def contents(folder: Path) -> Iterator[Path]:
    """Yield every path under the folder, except the traces of a file manager."""
    for path in folder.rglob("*"):
        is_trace = _FILE_MANAGER_TRACE.fullmatch(path.name) and path.is_file()
        if not is_trace:
            yield path


def refuse_to_overwrite(path: Path, *, force: bool) -> None:
    """Raise a ValueError if the path exists, unless --force was given."""
    if path.exists() and not force:
        raise ValueError(f"{path} exists; choose another --out, or replace it with --force")


def plot_and_table_paths(
    out: Path | None, stem: str, *, force: bool
) -> tuple[Path | None, Path | None]:
    """Return where a plot and its table go. --out names a picture, or a folder for both.

    A file that exists is a ValueError, unless --force was given.
    """
    if out is None:
        return None, None
    if out.suffix.lower() in _PICTURE_SUFFIXES:
        refuse_to_overwrite(out, force=force)
        return out, None
    plot_path = out / f"{stem}.png"
    table_path = out / f"{stem}.csv"
    refuse_to_overwrite(plot_path, force=force)
    refuse_to_overwrite(table_path, force=force)
    return plot_path, table_path


def to_json(content: dict[str, Any]) -> str:
    """Return indented JSON with a line end. NaN, which JSON lacks, is a ValueError."""
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def read_json(path: Path) -> dict[str, Any]:
    """Return a JSON file that fastcv wrote. A damaged or newer one is a ValueError."""
    try:
        content = json.loads(path.read_bytes())
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by fastcv") from error
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, and needs a newer fastcv")
    return content


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with an apostrophe before any cell or name that a spreadsheet would run."""
    n_columns = table.shape[1]
    if n_columns == 0:
        return table
    # By position, because names may repeat.
    columns = [_escape_cells(table.iloc[:, position]) for position in range(n_columns)]
    names = _escape_cells(pd.Series(table.columns))
    return pd.concat(columns, axis=1).set_axis(names, axis=1)


def _escape_cells(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    # As objects, the cells go to Python's regular expressions: Arrow's have no look-ahead.
    return cells.astype(str).astype(object).str.replace(_FORMULA_START, "'", regex=True)


def csv_lines(table: pd.DataFrame) -> Iterator[str]:
    """Yield each row as one string of CSV, even where a cell holds line breaks."""
    for row in table.to_numpy(dtype=object):
        line = io.StringIO()
        csv.writer(line).writerow(row)
        yield line.getvalue().removesuffix("\r\n") + "\n"


def can_plot() -> bool:
    """Return whether Matplotlib is installed, without importing it."""
    return find_spec("matplotlib") is not None


def save_plot(path: Path, draw: Callable[..., object]) -> None:
    """Save what `draw(ax=...)` draws on a new figure, which needs no display."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    draw(ax=figure.subplots())
    figure.savefig(path, dpi=120)
