"""Minimises the squared hinge for one class, one fold and one C.

    f(β) = Σ c_i max(0, 1 − t_i z_i·β)² + ½ |β|²

t is ±1, and c_i is C times the row's weight in the fold. 1 − t_i z_i·β is the row's *shortfall*,
and a training row is *active* if that is positive. f is quadratic while the same rows are active.
Its Hessian is at least I, so β is within |∇f| of the optimum, and a row's value within |z| |∇f|.
"""

from __future__ import annotations

import math
from concurrent.futures import CancelledError
from typing import NamedTuple

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.models.contract import Task
from fastcv.models.svm.hinge.design import Design

SAFETY = 0.5
"""The share of the tolerance that a bound may take. The rest is left for rounding."""
# Five to ten steps are usual, and up to a hundred where the classes are separable under a large C.
_MAX_STEPS = 500
# After so many steps within the tolerance, only rounding can still be changing the active rows.
_MAX_TINY_STEPS = 5
# An iterative step reduces its residual by this many times the share of rows that the last step
# took across the margin, within these limits. More would be wasted on the wrong active rows.
_REDUCTION_PER_SHARE = 10
_LOOSEST_REDUCTION = 0.1
_TIGHTEST_REDUCTION = 1e-3
# The line search ends at this relative change in the length, which takes two or three iterations.
_LENGTH_RESOLUTION = 1e-2
_MAX_LINE_ITERATIONS = 60


class Fit(NamedTuple):
    """The optimum of one problem."""

    coefficients: FloatArray
    """(coefficients,): β."""
    values: FloatArray
    """(rows,): z·β, for the training rows and all others."""


def minimise(
    task: Task, design: Design, target: FloatArray, costs: FloatArray, start: FloatArray
) -> Fit | None:
    """Return the optimum for these `costs` c, (rows,), or None if it can't be vouched for.

    Every row's value is within the task's tolerance. Either the gradient shows that or, where long
    rows leave too much rounding in it, an exact step that is tiny and changes no row's side.
    """
    trains = costs > 0
    all_curvatures = 2 * costs
    beta = design.start(target, all_curvatures, nearby=start)
    values = design.Z @ beta
    was_active = None
    n_tiny_steps = 0
    for _ in range(_MAX_STEPS):
        if task.rows.workers.cancelled:
            raise CancelledError
        shortfall = 1 - target * values
        is_active = trains & (shortfall > 0)
        gradient = beta - design.transposed @ (all_curvatures * target * np.maximum(shortfall, 0))
        tolerance = SAFETY * task.rtol * np.maximum(1, np.abs(values))
        max_gradient = 1 / (design.norms / tolerance).max()
        if math.sqrt(gradient @ gradient) <= max_gradient:
            return Fit(beta, values)

        active = np.flatnonzero(is_active)
        crossed_share = 1.0
        if was_active is not None:
            crossed_share = np.count_nonzero(is_active != was_active) / max(1, len(active))
        was_active = is_active
        reduction = min(_REDUCTION_PER_SHARE * crossed_share, _LOOSEST_REDUCTION)
        step = design.step(
            active,
            all_curvatures[active],
            gradient,
            reduction=0.0 if n_tiny_steps else max(reduction, _TIGHTEST_REDUCTION),
            floor=max_gradient / 2,
        )
        move = design.Z @ step.change
        largest_move = (np.abs(move) / tolerance).max()
        if not math.isfinite(largest_move):
            return None
        gain = target * move
        if largest_move <= 1:
            if step.is_exact and np.array_equal(trains & (shortfall > gain), is_active):
                return Fit(beta + step.change, values + move)
            n_tiny_steps += 1
            if n_tiny_steps > _MAX_TINY_STEPS:
                return None
        length = _best_length(beta, step.change, all_curvatures, shortfall, gain)
        beta = beta + length * step.change
        values = design.Z @ beta
    return None


def _best_length(
    beta: FloatArray,
    change: FloatArray,
    curvatures: FloatArray,
    shortfall: FloatArray,
    gain: FloatArray,
) -> float:
    """Return the length at which f is least along β + length × `change`.

    A full step lowers each row's shortfall by its `gain`. The derivative along the line is
    increasing and piecewise linear, so Newton's method finds its root, within a bracket.
    """
    penalty_slope = beta @ change
    penalty_curvature = change @ change
    weighted_gain = curvatures * gain
    low = 0.0
    high = math.inf
    length = 1.0
    for _ in range(_MAX_LINE_ITERATIONS):
        remaining = shortfall - length * gain
        active_gain = weighted_gain * (remaining > 0)
        slope = penalty_slope + length * penalty_curvature - active_gain @ remaining
        if slope > 0:
            high = length
        else:
            low = length
        guess = float(length - slope / (penalty_curvature + active_gain @ gain))
        if abs(guess - length) <= _LENGTH_RESOLUTION * length:
            return guess
        length = guess if low < guess < high else (low + min(high, 4 * length)) / 2
    return low
