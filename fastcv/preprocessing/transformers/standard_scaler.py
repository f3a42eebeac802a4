"""`StandardScaler`.

`fit` works on a batch of folds at once, from each one's training rows. A column's *raw* values are
those before any fitted scaler, and its *current* values those that this step gets.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import FloatArray, IntArray, slice_if_consecutive
from fastcv.blocks.rows import Positions
from fastcv.fold_stats.scaling import Scaling
from fastcv.preprocessing.transformers.base_scaler import Rescale, ScalerFit, ScalerSpec

if TYPE_CHECKING:
    from fastcv.fold_stats.moments import Moments
    from fastcv.preprocessing.maps.columns import FoldColumns


class StandardScalerSpec(ScalerSpec):
    """Subtracts each column's mean, and divides by its standard deviation."""

    kinds = ("sklearn.StandardScaler",)
    parameters = ("with_mean", "with_std", "copy")
    takes_weights = True

    @property
    def shifts(self) -> bool:
        return bool(self.estimator.with_mean)

    @property
    def scales(self) -> bool:
        return bool(self.estimator.with_std)

    @property
    def scaling(self) -> Scaling:
        return Scaling("deviation")

    def fit(self, rescale: Rescale, columns: FoldColumns, positions: IntArray) -> ScalerFit:
        selection = slice_if_consecutive(positions)
        raw = columns.moments(selection, rescale.folds, rescale.weight)
        current = replace(
            raw,
            mean=columns.current_values(selection, raw.mean),
            variance=columns.scale[:, selection] ** 2 * raw.variance,
        )
        deviation = np.sqrt(current.squared_scales())
        columns.mark_doubtful(selection, ~np.isfinite(deviation))
        return ScalerFit(
            centre=current.mean if self.shifts else 0.0,
            scale=deviation if self.scales else 1.0,
            zero=_exact_means(columns, selection, raw, is_weighted=rescale.weight is not None),
        )


def _exact_means(
    columns: FoldColumns, positions: Positions, raw: Moments, *, is_weighted: bool
) -> FloatArray | float:
    """Return the raw means that scikit-learn computes without rounding, and NaN for the others.

    A mean is exact in a constant column of zeros, or of whole numbers that have no weights and that
    no earlier step has scaled. A model that thresholds at 0 needs to know that such a column
    becomes exactly 0. The result is (folds, positions), or a single NaN.
    """
    is_constant = raw.variance == 0
    if not is_constant.any():
        return np.nan
    is_exact = raw.mean == columns.zero[:, positions]
    if not is_weighted:
        is_exact |= (raw.mean % 1 == 0) & ~columns.is_scaled[positions]
    return np.where(is_constant & is_exact, raw.mean, np.nan)
