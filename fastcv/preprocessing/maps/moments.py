"""The means and variances of mapped columns, from those of the source matrix A.

A mapped column is s (a + d i), where a is a value column of A less its centre, i its indicator of
missing values, and d the fold's fill value less the placeholder. Wherever i is 1, a is the
placeholder, so their covariance is mean(i) × (placeholder − mean(a)).
"""

from __future__ import annotations

import numpy as np

from fastcv.fold_stats.moments import Moments
from fastcv.preprocessing.maps.fold_map import Map

# A variance that is under this part of its terms has lost too many digits to cancellation.
_CANCELLED = 1e-2


def mapped_moments(fold_maps: Map, moments: Moments) -> Moments:
    """Return the moments of the same sets of rows, under maps that neither mix nor shift columns.

    `moments` is of A less its centre, and has equally many sets for each fold, fold after fold. A
    variance that would cancel is NaN.
    """
    source = fold_maps.source
    sets_per_fold = len(moments.weight) // len(fold_maps.fold_numbers)
    origin = fold_maps.origin.repeat(sets_per_fold, axis=0)
    scale = fold_maps.scale.repeat(sets_per_fold, axis=0)
    indicator = source.indicator_column[origin]
    offset = np.where(indicator < 0, 0.0, fold_maps.offset.repeat(sets_per_fold, axis=0))

    mean = np.take_along_axis(moments.mean, origin, axis=1)
    variance = np.take_along_axis(moments.variance, origin, axis=1)
    missing_share = np.take_along_axis(moments.mean, indicator, axis=1)
    missing_variance = np.take_along_axis(moments.variance, indicator, axis=1)
    placeholder = source.placeholder[origin] - source.centre[origin]
    covariance = missing_share * (placeholder - mean)

    positive_terms = variance + offset**2 * missing_variance
    variance = positive_terms + 2 * offset * covariance
    variance[variance < _CANCELLED * positive_terms] = np.nan
    return Moments(
        weight=moments.weight,
        mean=scale * (mean + offset * missing_share),
        variance=scale**2 * variance,
    )
