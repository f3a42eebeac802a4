"""Stages: the steps in front of a model, each with its effect on the problem that a fold solves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from fastcv.arrays import FloatArray
from fastcv.fold_stats.scaling import Scaling
from fastcv.folds.folds import Folds
from fastcv.preprocessing.pipelines import Step


@dataclass(frozen=True)
class Stage:
    """A pipeline step in front of the model. The subclass says how it reaches an engine."""

    step: Step


@dataclass(frozen=True)
class RowwiseStage(Stage):
    """A step that treats each row on its own, and so is applied once for all folds."""


@dataclass(frozen=True)
class Sampler(Stage):
    """A step that picks each fold's training rows by their labels, and so changes the folds."""

    seed: int | None
    """Drawn for it if it had none, so that refits and `verify` pick the rows the engine did."""


@dataclass(frozen=True)
class Scaler(Stage):
    """A step that only shifts or scales columns, which an engine takes as a diagonal penalty."""

    shifts: bool
    """Whether it adds anything to a column, which only a free intercept can absorb."""
    scales: bool
    """Whether it divides any column."""
    weight: FloatArray | None = None
    """(rows,): the sample weights that it is fitted with."""
    parts: tuple[Scaling, ...] = (Scaling(),)
    """What it divides each range of columns by."""
    folds: Folds | None = None
    """Where given, it is fitted on these folds' training rows instead of the model's."""

    @property
    def is_standard(self) -> bool:
        """Whether it is one `StandardScaler` for all columns."""
        return self.parts == (Scaling(),)


@dataclass(frozen=True)
class Projection(Stage):
    """A projection onto each fold's leading principal components, which some engines take in."""

    n_components: int | None
    """None keeps all of them."""
    whiten: bool


@dataclass(frozen=True)
class Mapped(Stage):
    """A step that is an affine map of its own in each fold, which `lowering.py` works out."""


@dataclass(frozen=True)
class Opaque(Stage):
    """A step that no engine models, so that scikit-learn fits it in each fold."""

    reason: str
    """Why, as a sentence for the user."""


StageType = TypeVar("StageType", bound=Stage)


def having(effect: type[StageType], stages: Sequence[Stage]) -> list[StageType]:
    """Return those of the stages that are of the class `effect`, in their order."""
    return [stage for stage in stages if isinstance(stage, effect)]
