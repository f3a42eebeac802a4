"""Recognises an estimator, and declines any parameter that fastcv does not understand.

To *decline* is to raise `Declined`, after which scikit-learn fits the estimator in each fold.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.compat.private import has_callbacks, validate
from fastcv.errors import Declined

NarrowFloat = type[np.floating[Any]]
"""`numpy.float16` or `numpy.float32`."""

_PLAIN_TYPES = (bool, int, float, str, type(None))
_MAX_VALID_SETTINGS = 1000
_valid_settings: set[tuple[type, str]] = set()


def kind_of(estimator: object) -> str:
    """Return the name by which an estimator is recognised, such as "sklearn.Ridge".

    That is its top-level package and its class, so a subclass has a kind of its own.
    """
    estimator_class = type(estimator)
    package = estimator_class.__module__.partition(".")[0]
    return f"{package}.{estimator_class.__qualname__}"


@functools.cache
def defaults_of(kind: Any) -> dict[str, Any]:
    """Return the default of each parameter of an estimator's class, by the parameter's name."""
    parameters = inspect.signature(kind).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def changed_parameters(estimator: BaseEstimator) -> list[str]:
    """Return the names of the parameters whose value, or its type, is not the default's."""
    changed = []
    for name, default in defaults_of(estimator.__class__).items():
        value = getattr(estimator, name, default)
        if type(value) is not type(default) or value != default:
            changed.append(name)
    return changed


def check_parameters(estimator: BaseEstimator, understood: Collection[str]) -> None:
    """Raise `Declined` for an invalid parameter, or one off its default that is not understood."""
    name = type(estimator).__name__
    try:
        if not kind_of(estimator).startswith("fastcv."):
            _validate_once(estimator)
    except (TypeError, ValueError) as error:
        raise Declined(str(error)) from error
    if has_callbacks(estimator):
        raise Declined(f"{name} has callbacks, which watch each fold's own fit")
    for parameter in changed_parameters(estimator):
        if parameter not in understood:
            value = getattr(estimator, parameter)
            raise Declined(f"no fast engine handles {name}({parameter}={value!r})")


def _validate_once(estimator: BaseEstimator) -> None:
    """Validate the estimator, unless one with the same plain parameters has passed.

    A grid reads the same step for each candidate, and scikit-learn's check outlasts the reading.
    """
    values = [getattr(estimator, name, estimator) for name in defaults_of(estimator.__class__)]
    if not all(map(_is_plain, values)):
        validate(estimator)
        return
    key = (type(estimator), repr(values))
    if key not in _valid_settings:
        validate(estimator)
        if len(_valid_settings) >= _MAX_VALID_SETTINGS:
            _valid_settings.clear()
        _valid_settings.add(key)


def _is_plain(value: Any) -> bool:
    """Return whether a value's `repr` says all about it, as for a range of n-grams or a dtype."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return type(value) in _PLAIN_TYPES or (type(value) is type and value.__module__ == "numpy")


def check_runs_to_convergence(estimator: BaseEstimator) -> None:
    """Raise `Declined` for a solver told to stop sooner than by default: that is another model."""
    defaults = defaults_of(estimator.__class__)
    if estimator.max_iter < defaults["max_iter"]:
        raise Declined(f"max_iter={estimator.max_iter} is below the default: an early stop")
    if estimator.tol > defaults["tol"]:
        raise Declined(f"tol={estimator.tol} is above the default: an early stop")


def has_rounded_number(
    estimator: BaseEstimator, parameters: Collection[str], narrow: NarrowFloat | None
) -> bool:
    """Return whether any of these parameters holds a number that the type `narrow` would round.

    Such a number may compare with X's values differently once X is converted to float64. `narrow`
    is X's float type, or None if it has none below float64.
    """
    if narrow is None:
        return False
    numbers = _numbers_in([getattr(estimator, name, None) for name in parameters])
    with np.errstate(over="ignore"):
        return any(not math.isnan(number) and float(narrow(number)) != number for number in numbers)


def _numbers_in(value: Any) -> Iterator[float]:
    """Yield the value if it is a number, or else the numbers in its nested lists and arrays."""
    if isinstance(value, Real):
        yield float(value)
    elif np.iterable(value) and not isinstance(value, str | bytes):
        for item in value:
            yield from _numbers_in(item)


def parts_of(root: Any) -> Iterator[tuple[Any, Any]]:
    """Yield (name, value) for an object and all that its parameters, lists and dicts hold.

    The name is that of the parameter or the dict's key. It is None for the root and a list's items.
    """
    waiting: list[tuple[Any, Any]] = [(None, root)]
    # A parameter may lead back to its estimator. The parts are kept, so that their ids stay theirs.
    opened = {}
    while waiting:
        name, part = waiting.pop()
        yield name, part
        if id(part) in opened or isinstance(part, type):
            continue
        opened[id(part)] = part
        is_object_array = isinstance(part, np.ndarray) and part.dtype == object
        if isinstance(part, Mapping):
            waiting.extend(part.items())
        elif isinstance(part, list | tuple) or is_object_array:
            waiting.extend((None, item) for item in part)
        elif hasattr(part, "get_params"):
            waiting.extend(part.get_params(deep=False).items())
