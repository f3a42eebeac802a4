"""Tests of whether paired differences of fold scores have a mean of zero."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray
from fastcv.folds.folds import Folds

LEVEL = 0.95
"""The confidence level of the intervals."""
# The first fold of each of five repeats of two folds, and then the number of folds.
_FIVE_BY_TWO = np.array([0, 2, 4, 6, 8, 10])


class Significance(NamedTuple):
    """The ends of the interval for the mean difference, and the p-value."""

    low: float
    high: float
    p_value: float


UNTESTED = Significance(np.nan, np.nan, np.nan)


@dataclass(frozen=True)
class PairedTest:
    """A test, and its name for the user."""

    name: str
    run: Callable[[FloatArray, float], Significance]
    """Takes each fold's difference, NaN where undefined, and the size of their rounding errors."""


def why_no_test(folds: Folds) -> str | None:
    """Return why no test is valid on folds that are not in time order, or None if one is."""
    if len(folds) == 1:
        return "a single split does not show how scores vary with the training rows"
    if folds.is_bootstrap:
        return "bootstrap resamples train on copies of rows, which no test allows for; use '10x10'"
    if folds.test_sets.single_rows:
        return "leave-one-out folds share nearly all training rows, and no test corrects for that"
    if not (folds.complementary or folds.are_partitions):
        return (
            "these folds neither hold out every row nor train on all the others, so their scores "
            "are not alike in distribution"
        )
    return None


def paired_test(folds: Folds, *, is_ranking_metric: bool) -> PairedTest:
    """Return the test for these folds: the F-test for 5 × 2 folds, or else the corrected t-test.

    AUC and average precision always get the t-test. Near chance, the two halves of a repeat get
    nearly the same AUC, and the F-test would take that for certainty.
    """
    is_five_by_two = folds.are_partitions and np.array_equal(folds.repeat_starts, _FIVE_BY_TWO)
    if is_five_by_two and not is_ranking_metric:
        return PairedTest("5x2cv F-test", _five_by_two_f_test)
    test_size = folds.test_sets.sizes.mean()
    test_to_train = test_size / (folds.n_rows - test_size)
    return PairedTest("Nadeau-Bengio corrected t-test", partial(_corrected_t_test, test_to_train))


def _corrected_t_test(
    test_to_train: float, differences: FloatArray, rounding: float
) -> Significance:
    """Test the folds' differences as Nadeau and Bengio (2003) do.

    The mean of J differences of variance s² has the variance s² (1/J + test rows / training rows).
    There is no test unless two differences are defined, and vary by more than `rounding`.
    """
    defined = differences[~np.isnan(differences)]
    if len(defined) < 2 or np.ptp(defined) <= rounding:
        return UNTESTED
    mean = defined.mean()
    degrees_of_freedom = len(defined) - 1
    standard_error = defined.std(ddof=1) * np.sqrt(1 / len(defined) + test_to_train)
    half_width = standard_error * special.stdtrit(degrees_of_freedom, (1 + LEVEL) / 2)
    p_value = 2 * special.stdtr(degrees_of_freedom, -abs(mean) / standard_error)
    return Significance(mean - half_width, mean + half_width, p_value)


def _five_by_two_f_test(differences: FloatArray, rounding: float) -> Significance:
    """Test the ten differences d of 5 × 2 folds as Alpaydin (1999) does.

    Σd² / Σ(d₁ − d₂)² is distributed as F(10, 5), where d₁ and d₂ are the two of one repeat.
    The interval is the shifts of d that the test accepts. It is NaN if there are none.
    """
    within_repeats = differences[::2] - differences[1::2]
    if np.isnan(within_repeats).any() or np.abs(within_repeats).max() <= rounding:
        return UNTESTED
    mean = differences.mean()
    denominator = within_repeats @ within_repeats
    # A shift s is accepted where Σ(d − s)² = 10 (variance + (mean − s)²) is small enough.
    squared_half_width = special.fdtri(10, 5, LEVEL) * denominator / 10 - differences.var()
    half_width = np.sqrt(squared_half_width) if squared_half_width >= 0 else np.nan
    p_value = special.fdtrc(10, 5, differences @ differences / denominator)
    return Significance(mean - half_width, mean + half_width, p_value)


def holm(p_values: FloatArray) -> FloatArray:
    """Return the p-values after Holm's step-down adjustment. NaN stays, and counts as no test."""
    n_tests = np.count_nonzero(~np.isnan(p_values))
    smallest_first = np.argsort(p_values)[:n_tests]
    scaled = p_values[smallest_first] * np.arange(n_tests, 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[smallest_first] = np.maximum.accumulate(scaled)
    return np.minimum(adjusted, 1)
