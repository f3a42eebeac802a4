"""Gives a command the data and the folds that its flags ask for."""

from __future__ import annotations

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from fastcv.arrays import Array
from fastcv.blocks.blas import serial_blas
from fastcv.cli.fold_files import read_folds, read_manifest
from fastcv.cli.table import read_dataset
from fastcv.cli.table.dataset import Dataset, Reading
from fastcv.cli.terminal import printable
from fastcv.folds.folds import Folds
from fastcv.folds.splitters import make_folds
from fastcv.folds.strings import splitter_for
from fastcv.folds.undersampled import Undersampled
from fastcv.results.cv_result import CVResult

# Classes that are listed before the rest are only counted.
_LISTED_CLASSES = 30
# Flags that are written down only when used, so that results stored without them keep their names.
_STORED_IF_USED = {"spellings", "keep", "categorical", "missing_values"}


def load(args: Namespace) -> Dataset:
    """Read the command's data file.

    With --folds, the reading flags that were not typed are first set in `args` to those that
    `fastcv split` had, so that the file is read as it was then.
    """
    if args.folds:
        if args.cv or args.undersample:
            raise ValueError(
                "--folds already fixes the folds, so it can't go with --cv or --undersample"
            )
        for name, value in read_manifest(args.folds)["reading"].items():
            if getattr(args, name) in (None, []):
                setattr(args, name, value)
    return read_dataset(args.file, _reading_flags(args))


def _reading_flags(args: Namespace) -> Reading:
    return Reading(**{field.name: getattr(args, field.name) for field in fields(Reading)})


def stored_reading(args: Namespace) -> dict[str, Any]:
    """Return the reading and column flags as JSON, to be written down beside folds or a result."""
    flags = asdict(_reading_flags(args))
    return {name: value for name, value in flags.items() if value or name not in _STORED_IF_USED}


def reading_in_digest(args: Namespace) -> dict[str, Any]:
    """Return the reading and column flags that tell one stored result from another."""
    flags = stored_reading(args)
    if args.spellings == "merge":  # a file that reads without it reads the same with it
        del flags["spellings"]
    return flags


@dataclass(frozen=True)
class Inputs:
    """A command's flags and its data set, with the label read as classes or as numbers."""

    args: Namespace
    data: Dataset
    is_regression: bool

    @property
    def y(self) -> Array:
        """The label: numbers for regression, and otherwise classes."""
        y = self.data.numbers if self.is_regression else self.data.classes
        if y is None:
            raise ValueError(
                f"the label {self.data.label!r} is text; name a numeric one with --label"
            )
        return y

    @property
    def positive(self) -> int | str | None:
        """The positive class, or None unless the task is to tell two classes apart."""
        return None if self.is_regression else self.data.positive

    def splitter(self, cv: str, *, grouped: bool = False) -> BaseCrossValidator | Undersampled:
        """Return the splitter for a --cv string, under --seed, --group and --undersample.

        It keeps groups whole if the data have any, or if `grouped` says that it will be given some.
        """
        if self.args.undersample and self.is_regression:
            raise ValueError(
                f"--undersample needs classes, and the label {self.data.label!r} is a quantity"
            )
        splitter = splitter_for(
            cv,
            stratified=not self.is_regression,
            grouped=grouped or self.data.groups is not None,
            random_state=self.args.seed,
        )
        if self.args.undersample:
            return Undersampled(splitter, random_state=self.args.seed)
        return splitter

    def folds(self, cv: str) -> Folds:
        """Return the folds that are stored under --folds, or else those of a --cv string."""
        y = self.y
        if self.args.folds:
            return read_folds(self.args.folds, self.data)
        class_codes = None
        if not self.is_regression:
            _, class_codes = np.unique(y, return_inverse=True)
        return make_folds(
            self.splitter(cv),
            self.data.X,
            y,
            n_rows=len(y),
            codes=class_codes,
            split_params={"groups": self.data.groups},
        )

    def with_target_names(self, result: CVResult) -> CVResult:
        """Return a result that calls its targets as the file does, if there are several."""
        if self.y.ndim == 1:
            return result
        return replace(result, _details=replace(result._details, target_names=self.data.targets))

    def workers(self) -> AbstractContextManager[None]:
        """Return a context to fit in. With BLAS on one thread, refits that use it can be spread."""
        return serial_blas.held() if self.args.jobs is None else nullcontext()

    @cached_property
    def class_counts(self) -> dict[str, int]:
        """The number of rows of each class, in the classes' order. It is empty for regression."""
        if self.is_regression:
            return {}
        classes, counts = np.unique(self.y, return_counts=True)
        return dict(zip(map(str, classes), counts.tolist(), strict=True))

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What was read, as JSON. It is the "data" of --json and of a stored result."""
        data = self.data
        return {
            "rows": data.X.shape[0],
            "features": data.n_features,
            "encoded_features": data.X.shape[1],
            "label": data.label,
            "task": "regression" if self.is_regression else "classification",
            "classes": self.class_counts or None,
            "positive": None if self.positive is None else str(self.positive),
            "groups": None if data.groups is None else len(np.unique(data.groups)),
            "sha256": data.checksum,
            "notices": list(data.notices),
        }

    def describe(self) -> str:
        """Return what was read, as lines to print."""
        lines = [self._describe_size(), self._describe_label()]
        if self.positive is not None:
            lines.append(f"Positive class: {self.positive}")
        return printable(*lines, *self.data.notices)

    def _describe_size(self) -> str:
        facts = self.facts
        line = f"{self.args.file}: {facts['rows']:,} rows, {facts['features']:,} features"
        if facts["encoded_features"] != facts["features"]:
            line += f" ({facts['encoded_features']:,} after one-hot encoding)"
        if facts["groups"]:
            line += f", {facts['groups']:,} groups"
        return line

    def _describe_label(self) -> str:
        if self.is_regression:
            return f"Label: {self.data.label}, continuous"
        classes = [f"{name} ({count:,})" for name, count in self.class_counts.items()]
        listed = ", ".join(classes[:_LISTED_CLASSES])
        if len(classes) > _LISTED_CLASSES:
            listed += ", ..."
        return f"Label: {self.data.label}, {len(classes)} classes: {listed}"
