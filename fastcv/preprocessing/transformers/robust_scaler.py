"""`RobustScaler`. It is always a map: engines work out no quantiles for a penalty.

`fit` works on a batch of folds at once, from each one's training rows. A column's *raw* values are
those before any fitted scaler, and its *current* values those that this step gets. A *map* is an
affine transform of the rows for each fold.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from scipy.special import ndtri

from fastcv.arrays import IntArray
from fastcv.preprocessing.transformers.base_scaler import (
    Rescale,
    ScalerFit,
    ScalerSpec,
    exact_zero,
    range_as_scale,
)

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns


class RobustScalerSpec(ScalerSpec):
    """Subtracts each column's median, and divides by the distance between two quantiles."""

    kinds = ("sklearn.RobustScaler",)
    parameters = ("with_centering", "with_scaling", "quantile_range", "unit_variance", "copy")

    def check_parameters(self) -> None:
        super().check_parameters()
        self.check_range("quantile_range", least=0, most=100)

    @property
    def shifts(self) -> bool:
        return bool(self.estimator.with_centering)

    @property
    def scales(self) -> bool:
        return bool(self.estimator.with_scaling)

    @property
    def is_symmetric(self) -> bool:
        return sum(self.estimator.quantile_range) == 100

    def fit(self, rescale: Rescale, columns: FoldColumns, positions: IntArray) -> ScalerFit:
        lower_level, upper_level = (percent / 100 for percent in self.estimator.quantile_range)
        raw_median, raw_lower, raw_upper = columns.quantiles(
            positions, rescale.folds, levels=(0.5, lower_level, upper_level), cache_key=rescale
        )
        median = columns.current_values(positions, raw_median)
        lower = columns.current_values(positions, raw_lower)
        upper = columns.current_values(positions, raw_upper)
        scale = range_as_scale(columns, positions, lower, upper)
        if self.estimator.unit_variance:
            scale /= ndtri(upper_level) - ndtri(lower_level)  # the range of a standard normal
        return ScalerFit(
            centre=median if self.shifts else 0.0,
            scale=scale if self.scales else 1.0,
            zero=exact_zero(columns, positions, raw_median),
        )
