"""How far the errors of a backtest depend on each other, and what that leaves to estimate from.

A *series* has a value for each time step that was forecast, in the order of time. Its *correlation
time* is 1 + 2 Σ ρₖ over its autocorrelations ρₖ: the number of steps that tell as much about its
mean as one independent value does. docs/backtests.md has the methods.
"""

from __future__ import annotations

import numpy as np
from scipy import fft

from fastcv.arrays import FloatArray, IntArray

# With fewer stretches, Student's t has such long tails that an interval says nothing.
_MIN_STRETCHES = 4
# A stretch is this many correlation times long. Chosen by simulation with AR(1) errors.
_CORRELATION_TIMES = 8
# A series of n steps has at most this times n^(2/3) stretches, as a weak but lasting correlation
# can't be seen in it. It is the usual rule for the cosine estimator of a long-run variance.
_MAX_STRETCHES_FACTOR = 0.4
# The first autocorrelation is capped, so that the correlation time stays finite.
_MAX_CORRELATION = 0.999


def sum_by_step(values: FloatArray, step_of_entry: IntArray) -> FloatArray:
    """Return the series of deviations from the mean, summed over the forecasts of each step.

    `values` is (entries,) or (entries, columns), and the result is (steps, columns). The variance
    of the series' sum is, to first order, that of the entries' mean times their number squared.
    """
    columns = values.reshape(len(values), -1)
    deviations = columns - columns.mean(axis=0)
    return np.column_stack([np.bincount(step_of_entry, weights=column) for column in deviations.T])


def correlation_time(series: FloatArray) -> float:
    """Return the correlation time of centred series, (steps, columns), which is at least 1.

    It is the larger of two estimates. That of an AR(1) process is the steadier on a short series.
    The sum of the autocorrelations up to the first negative one also sees a slow drift in noise.
    """
    n_steps = len(series)
    sizes = np.abs(series).max(axis=0)
    varies = np.isfinite(sizes) & (sizes > 0)
    if n_steps < 2 or not varies.any():
        return 1.0
    padded_length = fft.next_fast_len(2 * n_steps)
    spectrum = fft.rfft(series[:, varies] / sizes[varies], padded_length, axis=0)
    covariances = fft.irfft(np.abs(spectrum) ** 2, padded_length, axis=0)[:n_steps]
    correlations = (covariances / covariances[0]).mean(axis=1)[1:]
    # A sample's first autocorrelation r is too low by about (1 + 3 r) / n.
    first = min(correlations[0] + (1 + 3 * correlations[0]) / n_steps, _MAX_CORRELATION)
    if_autoregressive = (1 + first) / (1 - first)
    is_before_first_negative = np.logical_and.accumulate(correlations > 0)
    summed = 1 + 2 * correlations[is_before_first_negative].sum()
    return float(max(if_autoregressive, summed))


def count_stretches(n_steps: int, correlation_steps: float) -> int:
    """Return how many nearly independent stretches a series with this correlation time has."""
    by_correlation = n_steps / (_CORRELATION_TIMES * correlation_steps)
    by_length = 1 + _MAX_STRETCHES_FACTOR * n_steps ** (2 / 3)
    n_stretches = max(int(min(by_correlation, by_length)), _MIN_STRETCHES)
    return min(n_stretches, n_steps)


def long_run_variance(series: FloatArray, n_cosines: int) -> float:
    """Return the equal-weighted cosine estimate of n times the variance of a series' mean.

    It is the mean square of the projections of the series, (n,), on the slowest cosines. These are
    nearly independent and normal, so the mean over its standard error follows Student's t with
    `n_cosines` degrees of freedom.
    """
    projections = fft.dct(series, type=2, norm="ortho")[1 : n_cosines + 1]
    return float(np.mean(projections**2))
