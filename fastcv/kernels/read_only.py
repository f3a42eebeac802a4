"""Loads compiled code from a cache that can't be written, which Numba itself passes over.

Numba has no public way to do so. If a release moves these private parts, nothing is found here.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numba
from numba.core import caching


def load(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    """Return the compiled function from a cache folder that is read-only, or None if none has it.

    Numba tries folders in turn, and uses the first that it can write. This reads those before.
    """
    with contextlib.suppress(Exception):
        for locator in vars(caching.CacheImpl)["_locator_classes"]:
            if locator.from_function(function, inspect.getfile(function)):
                break
            with contextlib.suppress(Exception):  # not there, or damaged
                compiled: Any = numba.njit(**options)(function)
                compiled._cache = _reader(locator)(function)
                compiled.compile(signature)
                compiled.disable_compile()
                return compiled
    return None


def _reader(locator: Any) -> Any:
    """Return a cache class that looks only where `locator` points, and never compiles."""

    class Locator(locator):
        def ensure_cache_path(self) -> None:
            """Numba's own makes the folder and tries a write."""

    class Contents(caching.CompileResultCacheImpl):
        _locator_classes = [Locator]  # noqa: RUF012

    class Reader(caching.FunctionCache):
        _impl_class: Any = Contents

        def load_overload(self, sig: Any, target_context: Any) -> Any:
            if (found := super().load_overload(sig, target_context)) is None:
                raise LookupError(sig)
            return found

    return Reader
