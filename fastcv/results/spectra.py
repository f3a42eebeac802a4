"""Tells whether the columns of X lie along an axis, as the wavelengths of a spectrum do."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray

MIN_COLUMNS = 30
"""Fewer columns than this are no spectrum, whatever they are called."""
# A name with one number in it, such as "nm900", "1100.5" or "4000 cm-1".
_NUMBERED_NAME = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*|\D*cm\D*1\D*)")
# Numbers that start below this and go up by 1, as in "g1", "g2", only count the columns.
_FIRST_MEASURED_NUMBER = 2
# The steps of a measured axis are even: this share of them is within this part of the median step.
_EVEN_SHARE = 0.9
_STEP_TOLERANCE = 0.5
# The median correlation of neighbouring columns is over 0.99 in near-infrared spectra.
_MIN_NEIGHBOUR_CORRELATION = 0.9
# So many rows tell that correlation well enough.
_SAMPLED_ROWS = 200


def has_smooth_rows(X: Any, n_features: int) -> bool:
    """Return whether each column of X is much like the next, and the model has as many features.

    It is False unless X is a dense array or a data frame of numbers, in memory.
    """
    is_table = isinstance(X, np.ndarray) or hasattr(X, "to_numpy")
    if not is_table or n_features < MIN_COLUMNS or X.shape[1:] != (n_features,):
        return False
    try:
        sample = np.asarray(X[:: max(1, X.shape[0] // _SAMPLED_ROWS)], dtype=np.float64)
    except (TypeError, ValueError):
        return False
    with np.errstate(all="ignore"):
        scaled = (sample - sample.mean(axis=0)) / sample.std(axis=0)
        correlations = (scaled[:, :-1] * scaled[:, 1:]).mean(axis=0)
    return bool(np.median(np.nan_to_num(correlations)) > _MIN_NEIGHBOUR_CORRELATION)


def measured_positions(names: Sequence[object]) -> tuple[FloatArray, str] | None:
    """Return the wavelengths or the like that the columns are named by, and the text around them.

    The names must differ only in a number, which rises or falls in nearly even steps.
    """
    if len(names) < MIN_COLUMNS:
        return None
    # A column transformer puts the name of its step in front.
    matches = [_NUMBERED_NAME.fullmatch(str(name).rpartition("__")[2]) for name in names]
    parts = [match.groups() for match in matches if match]
    if len(parts) < len(names) or len({(prefix, suffix) for prefix, _, suffix in parts}) > 1:
        return None
    prefix, _, suffix = parts[0]
    positions = np.array([float(number) for _, number, _ in parts])
    steps = np.diff(positions)
    usual_step = np.median(steps)
    is_monotonic = (steps * usual_step > 0).all()
    # Identifiers that are sorted, or what a selector has left of a count, have uneven steps.
    is_usual = np.abs(steps - usual_step) <= _STEP_TOLERANCE * abs(usual_step)
    is_count = usual_step == 1 and (positions[0] < _FIRST_MEASURED_NUMBER or prefix == "x")
    if is_count or not is_monotonic or is_usual.mean() < _EVEN_SHARE:
        return None
    return positions, f"{prefix} {suffix}".strip(" _.")
