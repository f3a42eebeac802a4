"""A folder of fold files: the source's own lines, and `folds.json` with their row numbers."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from fastcv.arrays import IntArray, indices
from fastcv.cli.files import FORMAT_VERSION, atomically, read_json
from fastcv.cli.table.dataset import Dataset
from fastcv.folds.folds import Folds

MANIFEST = "folds.json"


def write_folds(folder: Path, data: Dataset, folds: Folds, settings: dict[str, Any]) -> None:
    source = data.source()
    everyone = indices(len(folds))
    with atomically(folder) as staging:
        staging.mkdir()
        needed = (len(folds) + 1) * (sum(map(len, source.records)) + 3 * len(source.header))
        if folds.complementary and needed > (free := shutil.disk_usage(staging).free):
            raise ValueError(
                f"these fold files need {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free"
            )
        entries = []
        for fold, repeat in zip(everyone, folds.repeat_of(everyone), strict=True):
            home = staging / f"repeat_{repeat + 1}" if len(folds.repeats) > 1 else staging
            home.mkdir(exist_ok=True)
            number = fold - folds.repeat_starts[repeat] + 1
            train = folds.train(fold)
            test = folds.tests[fold]
            for name, rows in (("split", test), ("train", train), ("test", test)):
                lines = (source.records[row] for row in np.sort(rows))
                (home / f"{name}_{number}{source.suffix}").write_bytes(
                    source.header + b"".join(lines)
                )
            entry = {
                "repeat": int(repeat) + 1,
                "fold": int(number),
                "test": data.rows[test].tolist(),
            }
            inferred = folds.complementary and bool((np.diff(train) > 0).all())
            entries.append(entry if inferred else {**entry, "train": data.rows[train].tolist()})
        manifest = {"format_version": FORMAT_VERSION, "sha256": data.checksum, **settings}
        manifest |= {"rows": data.rows.tolist(), "folds": entries}
        (staging / MANIFEST).write_text(json.dumps(manifest) + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} has no {MANIFEST}; name a folder that 'fastcv split' wrote")
    manifest = read_json(folder / MANIFEST)
    if not {"sha256", "reading", "undersample", "rows", "folds"} <= manifest.keys():
        raise ValueError(f"{folder / MANIFEST} is damaged, or was not written by fastcv")
    return manifest


def read_folds(folder: Path, data: Dataset) -> Folds:
    manifest = read_manifest(folder)
    if manifest.get("sha256") != data.checksum:
        raise ValueError(
            f"the folds in {folder} were made from another file, or the file has changed"
        )
    if manifest["rows"] != data.rows.tolist():
        raise ValueError(
            f"the folds in {folder} cover other rows; give the reading flags that 'split' had"
        )

    def pair(entry: dict[str, Any]) -> tuple[IntArray, IntArray]:
        test = np.searchsorted(data.rows, entry["test"])
        if "train" in entry:
            return np.searchsorted(data.rows, entry["train"]), test
        return np.delete(indices(len(data.rows)), test), test

    return Folds.from_pairs(map(pair, manifest["folds"]), len(data.rows))
