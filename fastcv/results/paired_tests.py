"""Tests of whether paired differences of fold scores have a mean of zero."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray
from fastcv.folds.folds import Folds

LEVEL = 0.95
Verdict = tuple[float, float, float]
"""The ends of the interval, and the p-value."""
NO_VERDICT: Verdict = (np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class PairedTest:
    name: str
    run: Callable[[FloatArray, float], Verdict]
    """Takes the differences, NaN where undefined, and the size of their rounding errors."""


def obstacle(folds: Folds) -> str | None:
    """Why no test is valid on these folds."""
    if len(folds) == 1:
        return "a single split does not show how scores vary with the training rows"
    if folds.in_time_order:
        return (
            "these folds are in time order, as in a time series, so they train on other rows and "
            "their scores are not alike in distribution"
        )
    if folds.tests.single_rows:
        return "leave-one-out folds share nearly all training rows, and no test corrects for that"
    if not (folds.complementary or folds.are_partitions):
        return (
            "these folds neither hold out every row nor train on all the others, so their scores "
            "are not alike in distribution"
        )
    return None


def paired_test(folds: Folds, ranks: bool) -> PairedTest:
    """The test for these folds. `ranks` says that the metric is AUC or average precision.

    Near chance, the two halves of a repeat get nearly the same AUC, and the F-test would take that
    for certainty.
    """
    five_by_two = folds.are_partitions and np.array_equal(folds.repeat_starts, np.arange(0, 11, 2))
    if five_by_two and not ranks:
        return PairedTest("5x2cv F-test", _five_by_two)
    held_out = folds.tests.sizes.mean()
    ratio = held_out / (folds.n_rows - held_out)
    return PairedTest("Nadeau-Bengio corrected t-test", partial(_corrected_t, ratio))


def _corrected_t(ratio: float, differences: FloatArray, rounding: float) -> Verdict:
    """Nadeau and Bengio (2003): the mean of J differences has variance s²(1/J + test/train)."""
    known = differences[~np.isnan(differences)]
    if len(known) < 2 or np.ptp(known) <= rounding:
        return NO_VERDICT
    mean = known.mean()
    freedom = len(known) - 1
    error = known.std(ddof=1) * np.sqrt(1 / len(known) + ratio)
    reach = error * special.stdtrit(freedom, (1 + LEVEL) / 2)
    return mean - reach, mean + reach, 2 * special.stdtr(freedom, -abs(mean) / error)


def _five_by_two(differences: FloatArray, rounding: float) -> Verdict:
    """Alpaydin (1999): Σd² / Σ(d₁ − d₂)² is F(10, 5), where d₁ and d₂ are one repeat's.

    The interval is the shifts of d that the test accepts. It is NaN if there are none.
    """
    gaps = differences[::2] - differences[1::2]
    if np.isnan(gaps).any() or np.abs(gaps).max() <= rounding:
        return NO_VERDICT
    mean = differences.mean()
    within = gaps @ gaps
    room = special.fdtri(10, 5, LEVEL) * within / 10 - differences.var()
    reach = np.sqrt(room) if room >= 0 else np.nan
    return mean - reach, mean + reach, special.fdtrc(10, 5, differences @ differences / within)


def holm(p_values: FloatArray) -> FloatArray:
    """Holm's step-down adjustment, over the p-values that are not NaN."""
    count = np.count_nonzero(~np.isnan(p_values))
    order = np.argsort(p_values)[:count]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(count, 0, -1))
    return np.minimum(adjusted, 1)
