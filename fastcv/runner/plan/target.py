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
    values: Array
    """Class numbers (rows,), or floats (rows, targets)."""
    classes: Array | None
    """The sorted labels, or None for a numeric target."""
    flat: bool
    """Whether y has one dimension."""

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    def as_given(self, values: Array) -> Array:
        """Values or predictions, back in y's own labels or shape."""
        if self.classes is not None:
            return self.classes[values]
        return values[:, 0] if self.flat else values

    def position_of(self, label: Any) -> int | None:
        labels = [] if self.classes is None else self.classes.tolist()
        return labels.index(label) if label in labels else None

    @property
    def codes(self) -> IntArray | None:
        return self.values if self.n_classes else None

    @property
    def positive(self) -> int:
        """The default positive class: the label 1 if there is one, or else the second."""
        position = self.position_of(1)
        return 1 if position is None else position

    def on_rows(self, rows: IntArray) -> Target:
        return replace(self, values=self.values[rows])

    def held_out(self, folds: Segments, responses: Mapping[str, Array]) -> HeldOut:
        truth = self.values[folds.rows]
        return HeldOut(folds, truth, responses, None, self.n_classes, self.positive)


def read_target(estimator: Any, y: Any) -> Target | None:
    """None where y is anything but one column of labels or columns of finite numbers."""
    if y is None or not hasattr(estimator, "__sklearn_tags__"):
        return None
    values = np.asarray(on_host(y))
    if values.ndim not in (1, 2) or values.size == 0:
        return None
    if is_classifier(estimator) and values.size == len(values):
        return _labels(values.ravel(), values.ndim == 1)
    if not is_regressor(estimator) or values.dtype.kind not in "biufO":
        return None
    try:  # pandas gives several nullable columns as objects
        columns = np.ascontiguousarray(values.reshape(len(values), -1), dtype=np.float64)
    except (TypeError, ValueError):
        return None
    return Target(columns, None, values.ndim == 1) if np.isfinite(columns).all() else None


def _labels(values: Array, flat: bool) -> Target | None:
    if values.dtype == object:
        distinct = set(values)
        if not all(isinstance(label, str) for label in distinct):
            return None
        number = {label: i for i, label in enumerate(sorted(distinct))}
        codes = np.fromiter(map(number.get, values), dtype=np.int64, count=len(values))
        return Target(codes, np.array(list(number), dtype=object), flat)
    if values.dtype.kind in "iu" and values.min() == 0 and values.max() == 1:  # spares a sort
        return Target(values.astype(np.int64, copy=False), np.arange(2, dtype=values.dtype), flat)
    classes = np.unique(values)
    whole = classes.dtype.kind == "f" and np.isfinite(classes).all() and not (classes % 1).any()
    if not whole and classes.dtype.kind not in "biuU":
        return None
    codes = values == classes[-1] if len(classes) == 2 else np.searchsorted(classes, values)
    return Target(codes.astype(np.int64, copy=False), classes, flat)
