"""A recipe: what an estimator or pipeline does, as plain data for an engine."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from fastcv.arrays import FloatArray
from fastcv.errors import Declined


@dataclass(frozen=True)
class Model:
    """The final step. Each model family has a subclass."""

    engine: ClassVar[str]
    """The module in `fastcv.engines` that solves it."""

    def converged(self) -> Mapping[str, Any]:
        """Parameters that make scikit-learn's solver run to convergence."""
        return {}


@dataclass(frozen=True)
class Scaler:
    """A `StandardScaler` that is fitted in each fold."""

    shifts: bool
    scales: bool
    weight: FloatArray | None


@dataclass(frozen=True)
class Recipe:
    models: tuple[Any, ...]
    """One `Model` for each candidate."""
    weight: FloatArray | None = None
    """The sample weights that reach the model."""
    scaler: Scaler | None = None
    converged: Mapping[str, Any] = field(default_factory=dict)
    """Parameters of the whole estimator that make it the oracle."""


def kind_of(estimator: Any) -> str:
    """ "package.Class", by which estimators are recognised. A subclass has a kind of its own."""
    kind = type(estimator)
    return f"{kind.__module__.partition('.')[0]}.{kind.__qualname__}"


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {name: p.default for name, p in inspect.signature(kind).parameters.items()}


def defaults_of(estimator: Any) -> dict[str, Any]:
    return _defaults(estimator.__class__)


def check_parameters(estimator: Any, understood: Collection[str]) -> None:
    """Decline an estimator with an invalid parameter, or an unknown one off its default."""
    name = type(estimator).__name__
    try:
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()
    except (TypeError, ValueError) as error:
        raise Declined(str(error)) from error
    for parameter, default in defaults_of(estimator).items():
        value = getattr(estimator, parameter, default)
        if parameter in understood or (type(value) is type(default) and value == default):
            continue
        raise Declined(f"no fast engine handles {name}({parameter}={value!r})")


def check_runs_to_convergence(estimator: Any) -> None:
    """Decline a solver that is told to stop sooner than by default: that is another model."""
    defaults = defaults_of(estimator)
    if estimator.max_iter < defaults["max_iter"]:
        raise Declined(f"max_iter={estimator.max_iter} is below the default: an early stop")
    if estimator.tol > defaults["tol"]:
        raise Declined(f"tol={estimator.tol} is above the default: an early stop")
