"""`MaxAbsScaler`.

`fit` works on a batch of folds at once, from each one's training rows. A column's *raw* values are
those before any fitted scaler, and its *current* values those that this step gets.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import IntArray
from fastcv.fold_stats.scaling import Scaling
from fastcv.preprocessing.transformers.base_scaler import (
    Rescale,
    ScalerFit,
    ScalerSpec,
    range_as_scale,
)

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns


class MaxAbsScalerSpec(ScalerSpec):
    """Divides each column by its largest absolute value."""

    kinds = ("sklearn.MaxAbsScaler",)
    parameters = ("copy",)

    @property
    def shifts(self) -> bool:
        return False

    @property
    def scaling(self) -> Scaling:
        return Scaling("magnitude")

    def fit(self, rescale: Rescale, columns: FoldColumns, positions: IntArray) -> ScalerFit:
        raw_extremes = columns.quantiles(
            positions, rescale.folds, levels=(0.0, 1.0), cache_key=rescale
        )
        magnitude = np.abs(columns.current_values(positions, raw_extremes)).max(axis=0)
        scale = range_as_scale(columns, positions, low=0.0, high=magnitude)
        return ScalerFit(centre=0.0, scale=scale)
