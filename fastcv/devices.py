"""Arrays of other libraries, such as PyTorch's and CuPy's, which may be on another device."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from sklearn import get_config


def _is_foreign(array: Any) -> bool:
    return hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray)


def is_dispatched(X: Any) -> bool:
    """Whether scikit-learn computes in X's own library, as it does with `array_api_dispatch`."""
    return _is_foreign(X) and get_config()["array_api_dispatch"]


def on_host(array: Any) -> Any:
    """Another library's array as NumPy's. Anything else is returned as it is."""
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


def beside(X: Any, array: Any) -> Any:
    """A NumPy array of numbers in X's library and on its device, if X is dispatched."""
    if not (is_dispatched(X) and isinstance(array, np.ndarray) and array.dtype.kind in "biuf"):
        return array
    if hasattr(X, "__array_namespace__"):
        library = X.__array_namespace__()
    else:
        library = sys.modules[type(X).__module__.partition(".")[0]]
    moved = library.asarray(array)
    return moved if moved.device == X.device else library.asarray(array, device=X.device)
