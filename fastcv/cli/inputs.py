"""The data and the folds that a command's flags ask for."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.arrays import Array
from fastcv.cli.fold_files import read_folds, read_manifest
from fastcv.cli.table import read_dataset
from fastcv.cli.table.dataset import Dataset, Reading
from fastcv.cli.terminal import printable
from fastcv.folds.folds import Folds
from fastcv.folds.splitters import make_folds
from fastcv.folds.strings import splitter_for
from fastcv.folds.undersampled import Undersampled

# Classes that are listed before the rest are only counted.
_LISTED_CLASSES = 30
# Flags that are written down only when used, so that results stored without them keep their names.
_STORED_IF_USED = {"spellings", "keep", "categorical", "missing_values"}


def reading_of(args: Namespace) -> Reading:
    return Reading(**{field.name: getattr(args, field.name) for field in fields(Reading)})


def stored_reading(args: Namespace) -> dict[str, Any]:
    """The flags as they are written down."""
    flags = asdict(reading_of(args))
    return {name: value for name, value in flags.items() if value or name not in _STORED_IF_USED}


def load(args: Namespace) -> Dataset:
    if args.folds and (args.cv or args.undersample):
        raise ValueError(
            "--folds already fixes the folds, so it can't go with --cv or --undersample"
        )
    for name, value in (read_manifest(args.folds)["reading"] if args.folds else {}).items():
        if getattr(args, name) in (None, []):  # the file is read as `split` read it
            setattr(args, name, value)
    return read_dataset(args.file, reading_of(args))


@dataclass(frozen=True)
class Inputs:
    """A command's flags and its data set, with the label read as classes or as numbers."""

    args: Namespace
    data: Dataset
    numbers: bool

    @property
    def y(self) -> Array:
        y = self.data.numbers if self.numbers else self.data.classes
        if y is None:
            raise ValueError(
                f"the label {self.data.label!r} is text; name a numeric one with --label"
            )
        return y

    @property
    def positive(self) -> Any:
        return None if self.numbers else self.data.positive

    @property
    def reading(self) -> dict[str, Any]:
        """What decides the table that the file gives, for the digest of a result."""
        reading = stored_reading(self.args)
        if self.args.spellings == "merge":  # a file that reads without it reads the same with it
            del reading["spellings"]
        if self.data.numeric_ids:  # a stored result that had them as features is another result
            reading["numeric_ids"] = self.data.numeric_ids
        return reading

    def splitter(self, cv: str) -> Any:
        args = self.args
        if args.undersample and self.numbers:
            label = self.data.label
            raise ValueError(f"--undersample needs classes, and the label {label!r} is a quantity")
        options = {"stratified": not self.numbers, "grouped": self.data.groups is not None}
        splitter = splitter_for(cv, random_state=args.seed, **options)
        return Undersampled(splitter, random_state=args.seed) if args.undersample else splitter

    def folds(self, cv: str) -> Folds:
        data = self.data
        y = self.y
        if self.args.folds:
            return read_folds(self.args.folds, data)
        codes = None if self.numbers else np.unique(y, return_inverse=True)[1]
        return make_folds(self.splitter(cv), data.X, y, len(y), codes, {"groups": data.groups})

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What was read, as JSON."""
        data = self.data
        counts = None
        if not self.numbers:
            names, sizes = np.unique(self.y, return_counts=True)
            counts = dict(zip(map(str, names), sizes.tolist(), strict=True))
        return {
            "rows": data.X.shape[0],
            "features": data.n_features,
            "encoded_features": data.X.shape[1],
            "label": data.label,
            "task": "regression" if self.numbers else "classification",
            "classes": counts,
            "positive": None if self.positive is None else str(self.positive),
            "groups": None if data.groups is None else len(np.unique(data.groups)),
            "sha256": data.checksum,
            "notices": list(data.notices),
        }

    def describe(self) -> str:
        """What was read, in words."""
        facts = self.facts
        size = f"{self.args.file}: {facts['rows']:,} rows, {facts['features']:,} features"
        if facts["encoded_features"] != facts["features"]:
            size += f" ({facts['encoded_features']:,} after one-hot encoding)"
        if facts["groups"]:
            size += f", {facts['groups']:,} groups"
        label = f"Label: {facts['label']}, continuous"
        if (classes := facts["classes"]) is not None:
            listed = [f"{name} ({count:,})" for name, count in classes.items()][:_LISTED_CLASSES]
            listed += ["..."] * (len(classes) > _LISTED_CLASSES)
            label = f"Label: {facts['label']}, {len(classes)} classes: {', '.join(listed)}"
        positive = [] if self.positive is None else [f"Positive class: {facts['positive']}"]
        return printable(size, label, *positive, *facts["notices"])
