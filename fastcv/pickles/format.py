"""The format of fastcv's pickles: the kind of object, a version, and plain data.

Pickle names a class by the module that defines it, which is private. So an object is pickled as
a call of the public `restore_pickled`, and no private name is frozen by what users have stored.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from importlib import import_module
from typing import Any, Self, SupportsIndex, TypeVar

FORMAT_VERSION = 1
"""Raise it when a plain state changes, and give `migration.py` the step from the last version."""
VERSION_KEY = "_fastcv_format"
"""Where a state holds its version. The pickles of fastcv 0.1 and 0.2 have none."""

State = dict[str, Any]
"""What a pickle holds of one object, by name."""

# The kinds that are no public class, with the module and the name of what builds each.
_BUILDERS = {
    "pooled": ("fastcv", "pooled"),
    "rowwise": ("fastcv.estimators.rowwise", "Rowwise"),
    "cv_results": ("fastcv.runner.search.search", "ResultsTable"),
    "score_function": ("fastcv.runner.search.stored", "score_function_named"),
}

Function = TypeVar("Function", bound=Callable[..., Any])


def pickled_by_public_name(function: Function) -> Function:
    """Make pickle name a public function as `fastcv.<name>`, and return the function.

    doctest then takes the function for another module's, so list it in its module's `__test__`.
    Classes can't be treated in this way, as `inspect.getsource` would no longer find them.
    """
    function.__module__ = "fastcv"
    return function


@pickled_by_public_name
def restore_pickled(kind: str, format_version: int, *arguments: Any) -> Any:
    """Create an object for `pickle.load`, which then fills in its state.

    There is no need to call it. It is public because fastcv's pickles name it, so it is the name
    to allow in an unpickler that admits only a list of names.

    Parameters
    ----------
    kind : str
        What to create, such as `"CVResult"` or `"pooled"`.
    format_version : int
        The version of the pickle's format.
    *arguments
        The plain data that the object is created from, if it needs any.

    Returns
    -------
    object

    Raises
    ------
    pickle.UnpicklingError
        If the format is that of a later fastcv, or the kind is unknown.

    Examples
    --------
    >>> import fastcv
    >>> fastcv.restore_pickled("pooled", 1, "r2")
    pooled('r2')
    """
    _check_version(format_version)
    if kind in _BUILDERS:
        module, name = _BUILDERS[kind]
        return getattr(import_module(module), name)(*arguments)
    public_class: Any = getattr(import_module("fastcv"), kind, None)
    if not isinstance(public_class, type):
        raise pickle.UnpicklingError(
            f"this pickle holds a {kind!r}, which this version of fastcv lacks: upgrade fastcv"
        )
    create: Callable[..., Any] = public_class.__new__
    return create(public_class, *arguments)


__test__ = {"restore_pickled": restore_pickled}


def _check_version(format_version: int) -> None:
    """Raise `UnpicklingError` if the format is later than this code."""
    if format_version > FORMAT_VERSION:
        raise pickle.UnpicklingError(
            f"this pickle has format {format_version}, from a later fastcv, and this one reads "
            f"formats up to {FORMAT_VERSION}: upgrade fastcv"
        )


def pickled_as(kind: str, *arguments: Any, state: State | None = None) -> tuple[Any, ...]:
    """Return the value of `__reduce__` by which `restore_pickled` creates this kind of object."""
    return restore_pickled, (kind, FORMAT_VERSION, *arguments), state


def is_fastcvs_own(instance: object) -> bool:
    """Return whether an object's class is fastcv's, and not a user's subclass of it."""
    return type(instance).__module__.startswith("fastcv.")


class Picklable:
    """A base of the public classes, which pickles their attributes with a format version.

    A class whose attributes hold private objects converts them in `_to_plain` and `_from_plain`.
    A user's subclass is pickled under its own name, with the same state.
    """

    _pickle_kind = ""
    """The `kind` for `restore_pickled`. Stored pickles hold it, so it never changes."""

    def _to_plain(self, attributes: State) -> State:
        """Return the attributes as plain data. The argument is a copy, which may be changed."""
        return attributes

    def _from_plain(self, state: State) -> State:
        """Return the attributes that `_to_plain` was given. The argument may be changed."""
        return state

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not is_fastcvs_own(self):
            return super().__reduce_ex__(protocol)
        return pickled_as(self._pickle_kind, state=self.__getstate__())

    def __getstate__(self) -> State:
        attributes: Any = super().__getstate__() or {}
        return {VERSION_KEY: FORMAT_VERSION, **self._to_plain(dict(attributes))}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        format_version = state.pop(VERSION_KEY, 0)
        _check_version(format_version)
        if format_version < FORMAT_VERSION:
            from fastcv.pickles.migration import migrate  # it loads NumPy

            state = migrate(self._pickle_kind, state)
        vars(self).update(self._from_plain(state))

    def __copy__(self) -> Self:
        """Return a copy that shares the attributes, with no detour through plain data."""
        duplicate = type(self).__new__(type(self))
        vars(duplicate).update(vars(self))
        return duplicate
