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
    """Return whether an estimator, or anything in its parameters, may change the data it is given.

    That is so with `copy=False` and its like, and for every class or function of the user's own.
    `part` may also be a list of estimators, or candidates' parameters.
    """
    return any(
        _turns_copying_off(name, value) or _is_users_code(value) for name, value in parts_of(part)
    )


def _is_users_code(value: Any) -> bool:
    """Return whether the value is an estimator or a function from outside the careful packages."""
    if isinstance(value, type | np.ufunc):
        return False
    if not (hasattr(value, "fit") or callable(value)):
        return False
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return package not in _CAREFUL_PACKAGES


def _turns_copying_off(name: Any, value: Any) -> bool:
    """Return whether a parameter is a copy flag that is not True. A list of values is not."""
    innermost_name = str(name).rpartition("__")[2]
    return innermost_name in _COPY_FLAGS and value is not True


def safe_for(estimator: Any, data: Data) -> Data:
    """Return X, y or weights as they are, or a copy if the estimator may work in place."""
    if may_work_in_place(estimator):
        return copy_of(data)
    return data


def safe_params_for(estimator: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return fit parameters, with their arrays and frames copied if the estimator may write."""
    arrays = {name: value for name, value in params.items() if hasattr(value, "shape")}
    if not arrays:
        return dict(params)
    return {**params, **safe_for(estimator, arrays)}


def copy_of(data: Data) -> Data:
    """Return a deep copy, or a shallow one if the rows are objects that can't be copied."""
    try:
        return copy.deepcopy(data)
    except (TypeError, copy.Error):
        return copy.copy(data)
