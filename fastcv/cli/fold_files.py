"""Writes and reads a folder of folds: the file's own lines, and a manifest of their row numbers.

docs/command-line.md has the format. Rows, repeats and folds count from 1 in it.
"""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastcv.arrays import IntArray, indices
from fastcv.cli.files import FORMAT_VERSION, atomically, read_json
from fastcv.cli.table.dataset import Dataset, FileText
from fastcv.folds.folds import Folds
from fastcv.folds.strings import names_bootstrap

MANIFEST = "folds.json"
_REQUIRED_KEYS = {"sha256", "reading", "undersample", "rows", "folds"}


def fold_numbers(folds: Folds) -> tuple[IntArray, IntArray]:
    """Return each fold's repeat, and its number within that repeat, both from 1, (folds,)."""
    all_folds = indices(len(folds))
    repeats = folds.repeat_of(all_folds)
    return repeats + 1, all_folds - folds.repeat_starts[repeats] + 1


def repeat_folder(root: Path, folds: Folds, repeat: int) -> Path:
    """Return the folder for a repeat's files, which is `root` itself if there is only one."""
    if len(folds.repeats) > 1:
        return root / f"repeat_{repeat}"
    return root


def write_folds(folder: Path, data: Dataset, folds: Folds, settings: dict[str, Any]) -> None:
    """Replace the folder with each fold's files, and a manifest that holds the `settings` too."""
    text = data.source()
    repeats, numbers = fold_numbers(folds)
    with atomically(folder) as staging:
        staging.mkdir()
        if folds.complementary:
            _require_disk_space(staging, text, n_folds=len(folds))
        entries = []
        for fold, repeat in enumerate(repeats.tolist()):
            number = int(numbers[fold])
            train = folds.train(fold)
            test = folds.test_sets[fold]
            destination = repeat_folder(staging, folds, repeat)
            destination.mkdir(exist_ok=True)
            for name, rows in (("split", test), ("train", train), ("test", test)):
                _write_rows(destination / f"{name}_{number}{text.suffix}", text, rows)

            entry = {"repeat": repeat, "fold": number, "test": data.rows[test].tolist()}
            # A reader takes all the other rows, in order, unless the training rows are listed.
            if not (folds.complementary and (np.diff(train) > 0).all()):
                entry["train"] = data.rows[train].tolist()
            entries.append(entry)
        manifest = {
            "format_version": FORMAT_VERSION,
            "sha256": data.checksum,
            **settings,
            "rows": data.rows.tolist(),
            "folds": entries,
        }
        (staging / MANIFEST).write_text(json.dumps(manifest) + "\n", encoding="utf-8")


def _require_disk_space(folder: Path, text: FileText, n_folds: int) -> None:
    """Raise a ValueError if the disk can't hold folds that each train on all the other rows."""
    # A fold's train and test files hold every row, and the split files hold one more copy.
    bytes_per_fold = sum(map(len, text.records)) + 3 * len(text.header)
    needed = (n_folds + 1) * bytes_per_fold
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise ValueError(
            f"these fold files need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
        )


def _write_rows(path: Path, text: FileText, rows: IntArray) -> None:
    """Write the data file's header and these rows of it, in the file's order."""
    records = b"".join(text.records[row] for row in np.sort(rows))
    path.write_bytes(text.header + records)


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the folder's manifest, or raise a ValueError if it is missing or damaged."""
    path = folder / MANIFEST
    if not path.is_file():
        raise ValueError(f"{folder} has no {MANIFEST}; name a folder that 'fastcv split' wrote")
    manifest = read_json(path)
    if not _REQUIRED_KEYS.issubset(manifest):
        raise ValueError(f"{path} is damaged, or was not written by fastcv")
    return manifest


def read_folds(folder: Path, data: Dataset) -> Folds:
    """Return the stored folds, or raise a ValueError if they were made for other data."""
    manifest = read_manifest(folder)
    if manifest["sha256"] != data.checksum:
        raise ValueError(
            f"the folds in {folder} were made from another file, or the file has changed"
        )
    if manifest["rows"] != data.rows.tolist():
        raise ValueError(
            f"the folds in {folder} cover other rows; give the reading flags that 'split' had"
        )
    splits = (_train_and_test(entry, data.rows) for entry in manifest["folds"])
    folds = Folds.from_pairs(splits, len(data.rows))
    if names_bootstrap(manifest.get("cv")):
        return replace(folds, repeat_starts=indices(len(folds) + 1), is_bootstrap=True)
    return folds


def _train_and_test(entry: dict[str, Any], row_numbers: IntArray) -> tuple[IntArray, IntArray]:
    """Return a stored fold as positions in X, whose rows have these numbers in the file."""
    test = np.searchsorted(row_numbers, entry["test"])
    if "train" in entry:
        return np.searchsorted(row_numbers, entry["train"]), test
    return np.delete(indices(len(row_numbers)), test), test
