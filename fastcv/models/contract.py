"""What an engine takes and gives.

An engine is a function from a `Task` to an iterator of `Batch`es. It may raise `Declined` at any
point, and the whole task is then refitted. A fold that is in no batch is rescued: refitted alone.
An engine that may raise `OverBudget` yields a candidate's folds only once it has finished them all.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

from scipy import sparse

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import Link
from fastcv.preprocessing.stages import Scaler
from fastcv.routes import Budget, Planner, RouteName, current_planner

if TYPE_CHECKING:
    from fastcv.fold_stats.linear import Coefficients
    from fastcv.models.family import Model
    from fastcv.preprocessing.maps.fitted import FoldMaps

ModelType = TypeVar("ModelType", bound="Model", covariant=True)


EngineMatrix: TypeAlias = Array | sparse.sparray | sparse.spmatrix
"""(rows, columns) of numbers, dense or sparse."""


@dataclass(frozen=True)
class SharedOptima:
    """Carries an engine's optima from the main cross-validation to a second one.

    AUC under leave-one-out needs that second run, on folds that each lack a few more rows so that
    the classes stay balanced. Its optima are near those of the first, and so start from them.
    """

    optima: dict[Hashable, Any] = field(default_factory=dict)
    """The first run's engine may fill it in. Only that engine knows what the entries are."""
    absent: IntArray | None = None
    """The first run's rows that this run lacks. None in the first run."""


@dataclass(frozen=True)
class Task(Generic[ModelType]):
    """One call of an engine: some candidates of one family, on some folds of one matrix."""

    models: Sequence[ModelType]
    """The family's `Model` for each candidate. They differ only in their path parameters."""
    rows: Rows
    """X, which the engine reads in passes."""
    target: Array
    """Class numbers (rows,), or floats (rows, targets)."""
    classes: Array | None
    """The sorted labels, or None for a numeric target."""
    folds: Folds
    weight: FloatArray | None = None
    """(rows,): the sample weights, if there are any."""
    scaler: Scaler | None = None
    """A scaler that is fitted in each fold, before the model."""
    rtol: float = 1e-6
    """The largest error in a value that the engine may leave, relative to max(1, |value|)."""
    progress: Progress = field(default_factory=lambda: Progress(0))
    """The runner counts each batch. An engine whose batches are long can count folds sooner."""
    wants_leverage: bool = False
    """Whether to give `Batch.leverage`, and `Batch.fitted` if the engine has it at hand."""
    wants_risk: bool = False
    """Whether to give `Batch.risk`."""
    wants_coefficients: bool = False
    """Whether to give `Batch.coefficients`, which must hold the tolerance on every row of X."""
    wants_only_labels: bool = False
    """If so, values need only be near enough to give the same labels."""
    wants_only_squared_errors: bool = False
    """If so, a solver of subsets may give each fold's sum of squared errors, and no predictions."""
    maps: FoldMaps | None = None
    """If given, a fold's rows are its own map of `rows`, and there is no scaler."""
    shared_optima: SharedOptima | None = None
    """Where to leave optima for a second run, or to find those of a first."""
    planner: Planner = field(default_factory=current_planner)
    route: RouteName = RouteName.ENGINE
    """Which of the family's `Model.routes` to take. `run_engine` sets it."""
    budget: Budget = field(default_factory=Budget)
    """An engine that iterates counts its work here, and lets `OverBudget` pass."""

    @property
    def n_classes(self) -> int:
        """The number of classes, which is 0 for a numeric target."""
        return 0 if self.classes is None else len(self.classes)

    def only(self, chosen: IntArray) -> Task[ModelType]:
        """Return the task of only the chosen folds, which are numbered from 0 in it."""
        scaler = self.scaler
        if scaler is not None and scaler.folds is not None:
            scaler = replace(scaler, folds=scaler.folds.only(chosen))
        maps = None if self.maps is None else self.maps.only(chosen)
        return replace(self, folds=self.folds.only(chosen), scaler=scaler, maps=maps)


@dataclass(frozen=True)
class Workload(Generic[ModelType]):
    """The shape of a task, from which its cost is estimated. It can be known before the task is."""

    models: Sequence[ModelType]
    folds: Folds
    n_columns: int
    """That the model sees."""
    n_classes: int = 0
    n_targets: int = 1
    X: EngineMatrix | None = None
    """The engine's matrix or a frame of it, for an estimate that samples it, if it is at hand."""
    n_sparse_entries: int | None = None
    """How many entries the matrix will store, if it is not at hand and will be sparse."""
    is_remote: bool = False
    """Whether X is read only through the passes of `Rows`, as a Dask array is."""
    has_scaler: bool = False
    """Whether each fold has its own scales, and so its own penalty."""
    n_source_columns: int | None = None
    """Where the engine is given maps: the columns of the matrix that they are maps of."""
    n_code_columns: int = 0
    """How many of the model's columns are an encoder's, and no later step changes."""
    wants_leverage: bool = False
    wants_coefficients: bool = False
    wants_only_labels: bool = False

    @classmethod
    def of(cls, task: Task[ModelType]) -> Workload[ModelType]:
        """Return the shape of a task that is ready to run."""
        workload = cls(
            models=task.models,
            folds=task.folds,
            n_columns=task.rows.n_columns,
            n_classes=task.n_classes,
            n_targets=task.target.size // len(task.target),
            X=None if task.rows.is_remote else task.rows.X,
            is_remote=task.rows.is_remote,
            has_scaler=task.scaler is not None and task.scaler.scales,
            wants_leverage=task.wants_leverage,
            wants_coefficients=task.wants_coefficients,
            wants_only_labels=task.wants_only_labels,
        )
        if task.maps is None:
            return workload
        return replace(workload, n_columns=task.maps.width, n_source_columns=task.rows.n_columns)

    @property
    def n_rows(self) -> int:
        return self.folds.n_rows

    @property
    def n_fits(self) -> int:
        """The number of folds times the number of candidates."""
        return len(self.folds) * len(self.models)

    @property
    def n_coefficients(self) -> int:
        """The number of slopes of a linear model, over all of its classes."""
        return self.n_columns * max(1, self.n_classes - 1)

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.X) or self.n_sparse_entries is not None

    @property
    def n_entries(self) -> int:
        """The number of entries of X that are stored."""
        if self.n_sparse_entries is not None:
            return self.n_sparse_entries
        return getattr(self.X, "nnz", self.n_rows * self.n_columns)


class Status(IntEnum):
    """What an engine made of one candidate on one fold."""

    SOLVED = 0
    RESCUE = 1
    """The engine can't guarantee accuracy: refit it with scikit-learn, to convergence."""
    NO_OPTIMUM = 2
    """There is nothing to converge to: warn, and refit the estimator as it was given."""


@dataclass(frozen=True)
class Batch:
    """Held-out results of some candidates on some folds."""

    candidates: IntArray
    """Positions in `task.models`."""
    folds: IntArray
    """Increasing fold numbers."""
    values: FloatArray
    """(candidates, held-out rows of those folds, ...). A fold with any that is not finite is
    rescued, whatever its status."""
    link: Link
    """Turns one candidate's values into responses."""
    status: Array
    """(candidates, folds) of `Status`."""
    risk: FloatArray | None = None
    """(folds,): larger where an error is likelier, so that `verify` starts there."""
    leverage: FloatArray | None = None
    """(rows,): the hat matrix's diagonal for the fit on all rows. One batch gives it, if wanted."""
    coefficients: Coefficients | None = None
    """Each fold's linear model, if that is wanted and the engine has it."""
    fitted: FloatArray | None = None
    """(rows, ...): the first candidate's values under the fit on all rows."""
