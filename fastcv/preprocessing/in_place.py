"""Keeps the caller's data from estimators that may write into what they are given."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from fastcv.preprocessing.parameters import parts_of

Data = TypeVar("Data")

# Their estimators and functions leave their input alone, unless one of `_COPY_FLAGS` is off.
_CAREFUL_PACKAGES = {"sklearn", "imblearn", "fastcv", "numpy", "scipy", "builtins"}
_COPY_FLAGS = {"copy", "copy_X", "copy_x", "copy_X_train"}


def may_work_in_place(part: Any) -> bool:
    """Whether an estimator, or anything in its parameters, may change the data that it is given.

    That is so with `copy=False` and its like, and for every class or function of the user's own.
    `part` may also be a list of estimators, or candidates' parameters.
    """
    return any(_forbids_copy(name, value) or _is_unknown(value) for name, value in parts_of(part))


def _is_unknown(part: Any) -> bool:
    """Whether it is an estimator or a function of the user's own."""
    if isinstance(part, type | np.ufunc) or not (hasattr(part, "fit") or callable(part)):
        return False
    return str(getattr(part, "__module__", "")).partition(".")[0] not in _CAREFUL_PACKAGES


def _forbids_copy(name: Any, value: Any) -> bool:
    """A grid's list of values counts as off, whatever it holds."""
    return str(name).rpartition("__")[2] in _COPY_FLAGS and value is not True


def safe_for(estimator: Any, data: Data) -> Data:
    """X, y or weights as they are, or a copy if the estimator may work in place."""
    return copy_of(data) if may_work_in_place(estimator) else data


def safe_params_for(estimator: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Fit parameters, with copies of their arrays and frames if the estimator may work in place."""
    arrays = {name: value for name, value in params.items() if hasattr(value, "shape")}
    return {**params, **(safe_for(estimator, arrays) if arrays else {})}


def copy_of(data: Data) -> Data:
    """A deep copy, or a shallow one if the rows are objects that can't be copied."""
    try:
        return copy.deepcopy(data)
    except (TypeError, copy.Error):
        return copy.copy(data)
