"""What an engine takes and gives.

An engine is a function `solve(task) -> Iterator[Batch]`. It may raise `Declined` at any point,
and the whole task is then refitted. A fold that is in no batch is rescued.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import Link
from fastcv.steps.stages import Scaler

if TYPE_CHECKING:
    from fastcv.fold_stats.linear import Coefficients
    from fastcv.maps.fitted import FoldMaps


@dataclass(frozen=True)
class Starts:
    """Lets a run on nearly the same rows as a first run start from that one's optima."""

    optima: dict[Any, Any] = field(default_factory=dict)
    """The first run's engine may fill it in, in its own terms."""
    absent: IntArray | None = None
    """The first run's rows that this run lacks. None in the first run."""


@dataclass(frozen=True)
class Task:
    models: Sequence[Any]
    """The family's `Model` for each candidate. They differ only in their path parameters."""
    rows: Rows
    target: Array
    """Class numbers (rows,), or floats (rows, targets)."""
    classes: Array | None
    """The sorted labels, or None for a numeric target."""
    folds: Folds
    weight: FloatArray | None = None
    scaler: Scaler | None = None
    rtol: float = 1e-6
    progress: Progress = field(default_factory=lambda: Progress(0))
    """The runner counts each batch. An engine whose batches are long can count folds sooner."""
    wants_leverage: bool = False
    """And the fit on all rows that it belongs to, where the engine has that at hand."""
    wants_risk: bool = False
    wants_coefficients: bool = False
    """They must then hold the tolerance on every row, and not only on the held-out ones."""
    wants_only_labels: bool = False
    """If so, values need only be near enough to give the same labels."""
    maps: FoldMaps | None = None
    """If given, a fold's rows are its own map of `rows`, and there is no scaler."""
    starts: Starts | None = None

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)


class Status(IntEnum):
    SOLVED = 0
    RESCUE = 1
    """The engine can't vouch for the fold: refit it with the oracle's settings."""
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
    """Where they are wanted. Without `Feature.COEFFICIENTS`, only the slopes or none."""
    fitted: FloatArray | None = None
    """(rows, ...): the first candidate's values under the fit on all rows."""
