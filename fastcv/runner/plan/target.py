"""y as engines and metrics take it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from fastcv.arrays import Array, IntArray, Segments
from fastcv.devices import on_host
from fastcv.metrics.held_out import HeldOut


@dataclass(frozen=True)
class Target:
    """y as numbers, with what it takes to turn predictions back into y's own form."""

    values: Array
    """Class numbers (rows,), or floats (rows, targets)."""
    classes: Array | None
    """The sorted labels, or None for a numeric target."""
    flat: bool
    """Whether y has one dimension."""

    @property
    def n_classes(self) -> int:
        """The number of classes, which is 0 for a numeric target."""
        return 0 if self.classes is None else len(self.classes)

    def as_given(self, values: Array) -> Array:
        """Return class numbers as y's own labels, or (rows, targets) of numbers in y's shape."""
        if self.classes is not None:
            return self.classes[values]
        if self.flat:
            return values[:, 0]
        return values

    def position_of(self, label: Any) -> int | None:
        """Return the class number of a label, or None if y has no such class."""
        if self.classes is None or label not in self.classes.tolist():
            return None
        return int(self.classes.tolist().index(label))

    @property
    def codes(self) -> IntArray | None:
        """Each row's class number, or None for a numeric target."""
        return self.values if self.n_classes else None

    @property
    def positive(self) -> int:
        """The default positive class: the label 1 if there is one, or else the second."""
        position = self.position_of(1)
        return 1 if position is None else position

    def on_rows(self, rows: IntArray) -> Target:
        """Return the target of these rows, which keeps all of the classes."""
        return replace(self, values=self.values[rows])

    def held_out(self, folds: Segments, responses: Mapping[str, Array]) -> HeldOut:
        """Pair the responses on the folds' held-out rows with those rows' true values."""
        truth = self.values[folds.rows]
        return HeldOut(folds, truth, responses, n_classes=self.n_classes, positive=self.positive)


def read_target(estimator: Any, y: Any) -> Target | None:
    """Return y as this estimator reads it.

    Returns None unless y is one column of labels for a classifier, or finite numbers for a
    regressor.
    """
    if y is None or not hasattr(estimator, "__sklearn_tags__"):
        return None
    values = np.asarray(on_host(y))
    if values.ndim not in (1, 2) or values.size == 0:
        return None
    is_flat = values.ndim == 1
    if is_classifier(estimator) and values.size == len(values):
        return _read_labels(values.ravel(), is_flat)
    if not is_regressor(estimator) or values.dtype.kind not in "biufO":
        return None
    try:  # pandas gives several nullable columns as objects
        columns = np.ascontiguousarray(values.reshape(len(values), -1), dtype=np.float64)
    except (TypeError, ValueError):
        return None
    if not np.isfinite(columns).all():
        return None
    return Target(columns, classes=None, flat=is_flat)


def _read_labels(labels: Array, is_flat: bool) -> Target | None:
    """Number the labels in sorted order. Returns None unless they are strings or whole numbers."""
    if labels.dtype == object:
        return _read_strings(labels, is_flat)
    if labels.dtype.kind in "iu" and labels.min() == 0 and labels.max() == 1:  # spares a sort
        classes = np.arange(2, dtype=labels.dtype)
        return Target(labels.astype(np.int64, copy=False), classes, is_flat)
    classes = np.unique(labels)
    if classes.dtype.kind == "f":
        if not np.isfinite(classes).all() or (classes % 1).any():
            return None
    elif classes.dtype.kind not in "biuU":
        return None
    if len(classes) == 2:
        codes = labels == classes[-1]
    else:
        codes = np.searchsorted(classes, labels)
    return Target(codes.astype(np.int64, copy=False), classes, is_flat)


def _read_strings(labels: Array, is_flat: bool) -> Target | None:
    """Number an array of Python objects in sorted order. Returns None unless all are strings."""
    distinct = set(labels)
    if not all(isinstance(label, str) for label in distinct):
        return None
    code_of = {label: code for code, label in enumerate(sorted(distinct))}
    codes = np.fromiter(map(code_of.get, labels), dtype=np.int64, count=len(labels))
    return Target(codes, np.array(list(code_of), dtype=object), is_flat)
