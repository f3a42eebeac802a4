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
    """Its class is its effect."""

    step: Step


@dataclass(frozen=True)
class RowwiseStage(Stage):
    """Treats each row on its own, so it is applied once for all folds."""


@dataclass(frozen=True)
class Sampler(Stage):
    """A choice of rows: it picks each fold's training rows by their labels."""

    seed: int | None
    """Drawn for it if it had none, so that rescues and `verify` pick the rows the engine did."""


@dataclass(frozen=True)
class Scaler(Stage):
    """A diagonal penalty: it only shifts or scales columns, in each fold."""

    shifts: bool
    scales: bool
    weight: FloatArray | None = None
    parts: tuple[Scaling, ...] = (Scaling(),)
    folds: Folds | None = None
    """Where given, it is fitted on these folds' training rows instead of the model's."""

    @property
    def is_standard(self) -> bool:
        """Whether it is one `StandardScaler` for all columns."""
        return self.parts == (Scaling(),)


@dataclass(frozen=True)
class Projection(Stage):
    """A linear map, onto each fold's leading principal components."""

    n_components: int | None
    whiten: bool


@dataclass(frozen=True)
class Mapped(Stage):
    """An affine map of its own in each fold, which `maps/` works out."""


@dataclass(frozen=True)
class Opaque(Stage):
    """No engine models it, so scikit-learn fits it in each fold."""

    reason: str


Kind = TypeVar("Kind", bound=Stage)


def having(effect: type[Kind], stages: Sequence[Stage]) -> list[Kind]:
    return [stage for stage in stages if isinstance(stage, effect)]
