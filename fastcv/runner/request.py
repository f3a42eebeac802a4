"""One cross-validation to run, with its inputs checked."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor

from fastcv.arrays import Array, FloatArray, Segments
from fastcv.folds.folds import Folds
from fastcv.folds.splitters import heeds_groups
from fastcv.metrics.held_out import HeldOut
from fastcv.recipes.searches import is_search

DEFAULT_RTOL = 1e-6


@dataclass(frozen=True)
class Target:
    """y as engines and metrics take it."""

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

    def held_out(
        self,
        folds: Segments,
        responses: Mapping[str, Array],
        weight: FloatArray | None = None,
        positive: int = 1,
    ) -> HeldOut:
        weight = None if weight is None else weight[folds.rows]
        return HeldOut(folds, self.values[folds.rows], responses, weight, self.n_classes, positive)


def read_target(estimator: Any, y: Any) -> Target | None:
    """None where y is anything but one column of labels or columns of finite numbers."""
    if y is None or not hasattr(estimator, "__sklearn_tags__"):
        return None
    values = np.asarray(y)
    if values.ndim not in (1, 2) or values.size == 0:
        return None
    if is_classifier(estimator) and values.size == len(values):
        return _labels(values.ravel(), values.ndim == 1)
    if is_regressor(estimator) and values.dtype.kind in "biuf" and np.isfinite(values).all():
        columns = np.ascontiguousarray(values.reshape(len(values), -1), dtype=np.float64)
        return Target(columns, None, values.ndim == 1)
    return None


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


class Journal(Protocol):
    """Keeps finished steps, as JSON values, beyond the life of the process."""

    def get(self, key: str) -> Any: ...

    def put(self, key: str, value: Any) -> None: ...


@dataclass(frozen=True)
class Request:
    estimator: Any
    X: Any
    y: Any
    target: Target | None
    folds: Folds
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    score_params: Mapping[str, Any] = field(default_factory=dict)
    candidates: Sequence[Mapping[str, Any]] = ({},)
    """Parameters to set on the estimator. Plain cross-validation has one candidate."""
    splitter: Any = None
    """What made the folds, and with `split_params` can make them again."""
    split_params: Mapping[str, Any] = field(default_factory=dict)
    engine: str = "auto"
    rtol: float = DEFAULT_RTOL
    n_jobs: int | None = None
    progress: bool = True
    wants_leverage: bool = False
    wants_influence: bool = False
    journal: Journal | None = None
    error_score: Any = np.nan
    verbose: int = 0
    pre_dispatch: Any = "2*n_jobs"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.candidates), len(self.folds)

    @property
    def search_groups(self) -> dict[str, Any]:
        """The groups as a fit parameter, if the estimator is a search that splits by them."""
        groups = self.split_params.get("groups")
        takes = is_search(self.estimator) and heeds_groups(self.estimator.cv)
        return {"groups": groups} if takes and groups is not None else {}

    def candidate(self, number: int) -> Any:
        """A fresh estimator with one candidate's parameters."""
        estimator, params = clone(self.estimator), self.candidates[number]
        return estimator.set_params(**clone(params, safe=False)) if params else estimator


def in_double_precision(X: Any) -> Any:
    """The oracle runs in float64, and scikit-learn would keep float32."""
    narrow = (np.float16, np.float32)
    if hasattr(X, "iloc") and X.ndim == 2:
        return X.astype({name: np.float64 for name, kind in X.dtypes.items() if kind in narrow})
    if (polars := sys.modules.get("polars")) and isinstance(X, polars.DataFrame):
        return X.cast({polars.Float32: polars.Float64})
    return X.astype(np.float64) if getattr(X, "dtype", None) in narrow else X
