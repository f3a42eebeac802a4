"""Which of the bootstrap's estimates are shown for a metric."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from fastcv.metrics.catalogue import METRICS, Metric

COLUMNS = ("apparent", "optimism", "corrected", ".632+")
"""The columns of `CVResult.optimism`."""
PRINTED_COLUMNS = ("out of bag", *COLUMNS)


def out_of_bag_misleads(metric: Metric | None) -> bool:
    """Return whether the metric's out-of-bag score is far from its score on new rows.

    A resample's coefficients vary about twice as much as those of the fit on all rows, so their
    calibration slope is much lower than that fit's. The optimism is a difference, and is spared.
    """
    return metric == METRICS["calibration_slope"]


def printed_estimates(
    metric: Metric | None, out_of_bag: float, line: Mapping[str, float]
) -> list[float]:
    """Return a metric's values under `PRINTED_COLUMNS`, with NaN for those that would mislead."""
    estimates = {"out of bag": out_of_bag, **line}
    if out_of_bag_misleads(metric):
        estimates |= {"out of bag": np.nan, ".632+": np.nan}
    return [estimates[column] for column in PRINTED_COLUMNS]
