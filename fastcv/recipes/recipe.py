"""A recipe: what an estimator or pipeline does, as plain data for an engine."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import numpy as np
import sklearn

from fastcv.arrays import FloatArray, IntArray
from fastcv.errors import Declined
from fastcv.folds.folds import Folds


@dataclass(frozen=True)
class Model:
    """The final step. Each model family has a subclass."""

    engine: ClassVar[str]
    """The module in `fastcv.engines` that solves it."""
    path: ClassVar[tuple[str, ...]] = ()
    """The estimator's parameters in which the candidates of one pass may differ."""
    independent_targets: ClassVar[bool] = False
    """Whether each target is fitted as if it were alone. A classifier's engine then also takes
    several columns of class numbers, and gives their values side by side."""
    joins_folds: ClassVar[bool] = False
    """Whether the engine is quick on thousands of small folds that share few rows."""
    takes_sparse: ClassVar[bool] = False
    """Whether sparse X gives scikit-learn the same optimum, and the engine can read it."""
    streams: ClassVar[bool] = False
    """Whether the engine reads tall X only through the passes of `Rows`, and never all at once."""

    def converged(self) -> Mapping[str, Any]:
        """Parameters that make scikit-learn's solver run to convergence."""
        return {}

    def obstacle_to(self, scaler: Scaler) -> str | None:
        """Why the engine can't model this scaler in front."""
        if scaler.shifts and not getattr(self, "intercept", True):
            return "a scaler that centres needs a model with an intercept to absorb the shift"
        return None

    def require_room(self, n_rows: int) -> None:
        """Raise `MemoryError` if not even a refit on this many rows could run."""

    @property
    def penalised(self) -> bool:
        """Whether a penalty is sure to give a column of zeros a coefficient of zero."""
        return False

    @property
    def pairwise(self) -> bool:
        """Whether X has a column for each row, as a precomputed kernel has."""
        return False

    @property
    def flattens_one_target(self) -> bool:
        """Whether `predict` gives a flat array where y is a matrix of one column."""
        return False


@dataclass(frozen=True)
class Scaling:
    """Divides some columns by `statistic / width`."""

    statistic: Literal["deviation", "range", "magnitude"] = "deviation"
    width: float = 1.0
    name: str = ""
    """Its name in a `ColumnTransformer`."""
    columns: slice = field(default_factory=lambda: slice(None))
    """Which columns of the engine's matrix. The runner sets it when it has encoded X."""


@dataclass(frozen=True)
class Scaler:
    """A step that is fitted in each fold, and only shifts, scales or one-hot encodes columns."""

    shifts: bool
    scales: bool
    weight: FloatArray | None
    folds: Folds | None = None
    """Where given, it is fitted on these folds' training rows instead of the model's."""
    parts: tuple[Scaling, ...] = (Scaling(),)
    encoding: Step | None = None
    """A `ColumnTransformer` or `OneHotEncoder`, which the runner applies once, unscaled."""

    @property
    def is_standard(self) -> bool:
        """Whether it is one `StandardScaler` for all columns."""
        return self.parts == (Scaling(),) and self.encoding is None


@dataclass(frozen=True)
class Sampler:
    """A step that picks each fold's training rows by their labels."""

    estimator: Any
    """Seeded, so that a clone picks the same rows again."""
    follows_scaler: bool
    seed: Mapping[str, int]
    """The seed that was drawn for it if it had none, as a parameter of the whole estimator."""


@dataclass(frozen=True)
class Step:
    estimator: Any
    prefix: str
    """What `set_params` on the whole estimator puts before this step's parameters."""
    fit_params: Mapping[str, Any]

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def sample_weight(self, n_rows: int) -> FloatArray | None:
        """The step's weights. Any other fit parameter is declined."""
        for name, value in self.fit_params.items():
            if name != "sample_weight" and value is not None:
                raise Declined(f"no fast engine handles the fit parameter {name!r} of {self.name}")
        given = self.fit_params.get("sample_weight")
        if given is None:
            return None
        weight = np.asarray(given)
        if weight.shape != (n_rows,) or weight.dtype.kind not in "biuf":
            raise Declined("sample_weight is not one number for each row")
        if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.max() > 0):
            raise Declined("sample_weight is negative, not finite, or all zero")
        return np.ascontiguousarray(weight, dtype=np.float64)


@dataclass(frozen=True)
class Recipe:
    """Data goes through `once`, `per_fold`, `scaler` and `models`. Engines see the last two."""

    models: tuple[Any, ...]
    """One `Model` for each candidate. They differ only in their path parameters."""
    weight: FloatArray | None
    """The sample weights that reach the model."""
    scaler: Scaler | None
    converged: Mapping[str, Any]
    """Parameters of the whole estimator that make it the oracle."""
    path: Collection[str]
    """The path parameters, as the whole estimator names them."""
    once: Sequence[Step]
    """Steps that treat each row on its own."""
    per_fold: Sequence[Step]
    """Steps that must be fitted in each fold."""
    obstacle: str | None
    """Why there are such steps."""
    sampler: Sampler | None = None
    """The runner turns it into the folds that an engine gets."""

    def on_rows(self, rows: IntArray) -> Recipe:
        def cut(weight: FloatArray | None) -> FloatArray | None:
            return None if weight is None else weight[rows]

        scaler = self.scaler and replace(self.scaler, weight=cut(self.scaler.weight))
        return replace(self, weight=cut(self.weight), scaler=scaler)


def sklearn_is_at_least(major: int, minor: int) -> bool:
    return tuple(map(int, sklearn.__version__.split(".")[:2])) >= (major, minor)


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
