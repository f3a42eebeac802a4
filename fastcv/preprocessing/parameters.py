"""Recognises an estimator, and declines any parameter that a reader does not understand."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from fastcv.compat.private import has_callbacks, validate
from fastcv.errors import Declined


def kind_of(estimator: Any) -> str:
    """ "package.Class", by which estimators are recognised. A subclass has a kind of its own."""
    kind = type(estimator)
    return f"{kind.__module__.partition('.')[0]}.{kind.__qualname__}"


@functools.cache
def defaults_of(kind: Any) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(kind).parameters.items()}


def changed_parameters(estimator: Any) -> list[str]:
    """The names of those that are off their default."""
    defaults = defaults_of(estimator.__class__).items()
    values = ((name, getattr(estimator, name, default), default) for name, default in defaults)
    return [
        name for name, value, usual in values if type(value) is not type(usual) or value != usual
    ]


def check_parameters(estimator: Any, understood: Collection[str]) -> None:
    """Decline an estimator with an invalid parameter, or an unknown one off its default."""
    name = type(estimator).__name__
    try:
        if not kind_of(estimator).startswith("fastcv."):
            validate(estimator)
    except (TypeError, ValueError) as error:
        raise Declined(str(error)) from error
    if has_callbacks(estimator):
        raise Declined(f"{name} has callbacks, which watch each fold's own fit")
    for parameter in changed_parameters(estimator):
        if parameter not in understood:
            value = getattr(estimator, parameter)
            raise Declined(f"no fast engine handles {name}({parameter}={value!r})")


def check_runs_to_convergence(estimator: Any) -> None:
    """Decline a solver that is told to stop sooner than by default: that is another model."""
    defaults = defaults_of(estimator.__class__)
    if estimator.max_iter < defaults["max_iter"]:
        raise Declined(f"max_iter={estimator.max_iter} is below the default: an early stop")
    if estimator.tol > defaults["tol"]:
        raise Declined(f"tol={estimator.tol} is above the default: an early stop")


def parts_of(whole: Any) -> Iterator[tuple[Any, Any]]:
    """The whole, and all that its parameters, lists and dicts hold, each with its name or None."""
    waiting: list[tuple[Any, Any]] = [(None, whole)]
    opened = {}  # a parameter may lead back to its estimator
    while waiting:
        name, part = waiting.pop()
        yield name, part
        if id(part) in opened or isinstance(part, type):
            continue
        opened[id(part)] = part
        if isinstance(part, Mapping):
            waiting.extend(part.items())
        elif isinstance(part, list | tuple) or (
            isinstance(part, np.ndarray) and part.dtype == object
        ):
            waiting.extend((None, member) for member in part)
        elif hasattr(part, "get_params"):
            waiting.extend(part.get_params(deep=False).items())
