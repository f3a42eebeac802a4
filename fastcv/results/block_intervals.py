"""The interval of a backtest's pooled score, from a bootstrap of blocks of time.

The blocks are often few, and the percentiles of their resamples then lie too close together. So the
resamples give only a standard error, and the interval is Student's t on a scale that suits the
metric: the logarithm for a loss, whose spread grows with its size, and Wilson's for a share.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray
from fastcv.metrics import calibration, classification, regression
from fastcv.metrics.catalogue import Metric
from fastcv.results.roc import wilson_interval

# These metrics of a classifier have no bounds.
_UNBOUNDED = (calibration.slope, calibration.intercept)


def block_interval(
    resampled: FloatArray,
    pooled: float,
    metric: Metric | None,
    *,
    n_blocks: int,
    n_rows: int,
    level: float,
) -> tuple[float, float]:
    """Return the interval around a pooled score, from its values in resamples of `n_blocks` blocks.

    `metric` is None for a scorer that is not fastcv's, and `n_rows` counts the rows forecast.
    """
    if len(resampled) < 2:
        return np.nan, np.nan
    standard_error = resampled.std() * np.sqrt(n_blocks / (n_blocks - 1))
    quantile = special.stdtrit(n_blocks - 1, (1 + level) / 2)
    margin = float(quantile * standard_error)
    if metric is None or metric.function in _UNBOUNDED:
        return pooled - margin, pooled + margin
    if metric.function is regression.r2:
        least_unexplained, most_unexplained = _on_log_scale(1 - pooled, margin)
        return 1 - most_unexplained, 1 - least_unexplained
    if metric.task == "numbers" or (metric.row_mean and metric.methods != ("predict",)):
        return _on_log_scale(pooled, margin)
    least_z2_over_n = quantile**2 / n_rows
    if metric.function is classification.matthews_corrcoef:  # it runs from −1 to 1
        low, high = _of_share((1 + pooled) / 2, margin / 2, least_z2_over_n)
        return 2 * low - 1, 2 * high - 1
    return _of_share(pooled, margin, least_z2_over_n)


def _on_log_scale(loss: float, margin: float) -> tuple[float, float]:
    """Return the interval of a loss or of its negative, whose logarithm has margin / |loss|."""
    if loss == 0:
        return 0.0, 0.0
    with np.errstate(over="ignore"):  # two blocks can leave no upper limit
        factor = float(np.exp(margin / abs(loss)))
    low, high = sorted([loss / factor, loss * factor])
    return low, high


def _of_share(share: float, margin: float, least_z2_over_n: float) -> tuple[float, float]:
    """Return Wilson's interval, for as many independent trials as would give this margin.

    They are never more than the rows, so a backtest without an error still has an interval.
    """
    z2_over_n = least_z2_over_n
    if 0 < share < 1:
        z2_over_n = max(z2_over_n, margin**2 / (share * (1 - share)))
    low, high = wilson_interval(share, z2_over_n)
    return float(low), float(high)
