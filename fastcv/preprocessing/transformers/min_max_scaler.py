"""`MinMaxScaler`.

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
    exact_zero,
    range_as_scale,
)

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns


class MinMaxScalerSpec(ScalerSpec):
    """Maps each column's minimum and maximum onto the ends of `feature_range`."""

    kinds = ("sklearn.MinMaxScaler",)
    parameters = ("feature_range", "copy")

    def check_parameters(self) -> None:
        super().check_parameters()
        self.check_range("feature_range", least=-np.inf, most=np.inf)

    @property
    def shifts(self) -> bool:
        return True

    @property
    def is_symmetric(self) -> bool:
        return False

    @property
    def scaling(self) -> Scaling:
        low, high = self.estimator.feature_range
        return Scaling("range", width=float(high - low))

    def fit(self, rescale: Rescale, columns: FoldColumns, positions: IntArray) -> ScalerFit:
        raw_minimum, raw_maximum = columns.quantiles(
            positions, rescale.folds, levels=(0.0, 1.0), cache_key=rescale
        )
        minimum = columns.current_values(positions, raw_minimum)
        maximum = columns.current_values(positions, raw_maximum)
        low, high = self.estimator.feature_range
        scale = range_as_scale(columns, positions, minimum, maximum) / (high - low)
        if low != 0:
            return ScalerFit(minimum, scale, low)
        return ScalerFit(minimum, scale, low, zero=exact_zero(columns, positions, raw_minimum))
