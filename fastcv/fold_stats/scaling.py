"""Describes a scaler that is fitted in each fold. Nothing here loads Numba."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, Protocol

from fastcv.arrays import FloatArray
from fastcv.folds.folds import Folds


@dataclass(frozen=True)
class Scaling:
    """Says that a scaler divides each of some columns by its `statistic / width`."""

    statistic: Literal["deviation", "range", "magnitude"] = "deviation"
    """The standard deviation, the maximum less the minimum, or the largest absolute value."""
    width: float = 1.0
    """The length of `MinMaxScaler`'s `feature_range`."""
    columns: slice = field(default_factory=lambda: slice(None))
    """The columns of the engine's matrix that are scaled in this way."""


class InFoldScaler(Protocol):
    """What `FoldScales` reads of a scaler."""

    @property
    def scales(self) -> bool:
        """Whether it divides any column."""

    @property
    def weight(self) -> FloatArray | None:
        """The sample weights that it is fitted with."""

    @property
    def parts(self) -> tuple[Scaling, ...]:
        """What it divides each range of columns by."""

    @property
    def folds(self) -> Folds | None:
        """The folds that it is fitted on, if they are not the model's."""
