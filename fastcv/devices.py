"""Arrays of other libraries, such as PyTorch's and CuPy's, which may be on another device."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from sklearn import get_config

# NumPy's letters for booleans, signed and unsigned integers, and floats.
_NUMERIC_KINDS = "biuf"


def _is_foreign(array: object) -> bool:
    """Return whether this is an array of a library other than NumPy."""
    return hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)


def is_dispatched(X: object) -> bool:
    """Return whether scikit-learn computes in X's own library, under `array_api_dispatch`."""
    return _is_foreign(X) and get_config()["array_api_dispatch"]


def on_host(array: Any) -> Any:
    """Convert another library's array to NumPy's. Anything else is returned as it is."""
    if not _is_foreign(array):
        return array
    try:
        return np.asarray(array)
    except (TypeError, RuntimeError, ValueError):  # libraries refuse to leave a device unasked
        if hasattr(array, "cpu"):  # PyTorch
            return array.detach().cpu().numpy()
        if hasattr(array, "get"):  # CuPy
            return array.get()
        return np.array(np.from_dlpack(array))


def on_device_of(X: Any, array: Any) -> Any:
    """Move a NumPy array of numbers into X's library and onto X's device.

    Anything else is returned as it is, and so is every array unless `is_dispatched(X)`.
    """
    if not is_dispatched(X):
        return array
    if not isinstance(array, np.ndarray) or array.dtype.kind not in _NUMERIC_KINDS:
        return array
    if hasattr(X, "__array_namespace__"):
        library = X.__array_namespace__()
    else:
        package_name = type(X).__module__.partition(".")[0]
        library = sys.modules[package_name]
    on_default_device = library.asarray(array)
    if on_default_device.device == X.device:
        return on_default_device
    return library.asarray(array, device=X.device)
