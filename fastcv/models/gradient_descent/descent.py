"""Fixed steps down the log loss, for the estimator's one fit or for many folds together.

A problem is one class against the rest in one fold, and its path is its sequence of gradient steps.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, softmax

from fastcv.arrays import EPS, Array, BoolArray, FloatArray, IntArray
from fastcv.blocks.workers import Workers
from fastcv.errors import warn
from fastcv.models.gradient_descent.kernels import take_steps
from fastcv.models.gradient_descent.spec import Schedule, step_work

STABILITY_LIMIT = 8
"""A rate magnifies no error if rate × the Gram matrix's largest eigenvalue is at most this."""

# Multiply-adds in one call of the kernel, which then takes about 0.05 s.
_CALL_WORK = 5e8
# The relative change of rate that probes a path, and the part of its effect that rounding is
# taken to have: that of 45 ε.
_NUDGE = 1e-12
_ROUNDING_SHARE = 1e-2
# Rounding that grows to this, relative to the coefficients, is past the default tolerance.
_CHAOTIC = 1e-6
# A path that turns back after this part of its steps is still oscillating.
_LATE_TURN = 0.75
# The relative error of one step, with room to spare.
_STEP_ROUNDING = 64 * EPS
# Where all the steps after a missed stop add up to less than this, the miss doesn't matter.
_HARMLESS_MOVE = 1e-9


class Problems(NamedTuple):
    """Two-class problems on one design matrix. Problem i sees (design − shift[i]) / scale[i]."""

    design: FloatArray
    """(rows, coefficients). Its last column is 1, for the intercept."""
    signed_counts: Array
    """(problems, rows): how often each row counts, negated for the positive class."""
    shift: FloatArray
    """(problems, coefficients), as is the scale. The intercept has shift 0 and scale 1."""
    scale: FloatArray


@dataclass(frozen=True)
class Paths:
    """Where each problem's descent ended. Every array has the problems on its first axis."""

    coef: FloatArray
    n_iter: IntArray
    unstable: BoolArray
    """Whether the path ends up oscillating, or magnifies rounding beyond the tolerance."""
    rounding: FloatArray
    """How far rounding may have grown, relative to the coefficients. 0 at a safe rate."""
    stop_is_uncertain: BoolArray
    """Whether other rounding might have stopped the path at another step."""


@dataclass(frozen=True)
class _Walk:
    """The record of one descent of each problem, before its stability is judged."""

    coef: FloatArray
    n_iter: IntArray
    met_tol: BoolArray
    nearest_to_tol: FloatArray
    """How near any step's largest move came to `tol`, from either side."""
    last_turn: IntArray
    """The number of the last step that turned back on the one before, or 0."""


def descend(
    problems: Problems, schedule: Schedule, safe_rate: FloatArray | float, workers: Workers
) -> Paths:
    """Run every problem's descent, and return where it ended and how far that can be trusted.

    `safe_rate` is one for all problems, or (problems,). Above it, a path is walked again at a
    slightly different rate, to see how much it magnifies errors. The solver warns of an unstable
    path, and refits a stable one that rounding could change.
    """
    n_problems = len(problems.signed_counts)
    rate = schedule.learning_rate
    max_steps = np.full(n_problems, schedule.max_iter, dtype=np.int64)
    walk = _walk(problems, schedule, max_steps, workers)
    coef_size = np.maximum(1, np.abs(walk.coef).max(axis=1))

    is_risky = np.greater(rate, safe_rate)
    rounding = np.zeros(n_problems)
    if is_risky.any():
        # No move is under a negative tol, so a risky path takes just as many steps again.
        nudged = schedule._replace(learning_rate=rate * (1 + _NUDGE), tol=-1.0)
        probe = _walk(problems, nudged, np.where(is_risky, walk.n_iter, 0), workers)
        divergence = np.abs(probe.coef - walk.coef).max(axis=1)
        rounding = is_risky * _ROUNDING_SHARE * divergence / coef_size
    oscillates = ~walk.met_tol & (walk.last_turn > _LATE_TURN * walk.n_iter)
    is_chaotic = ~(rounding <= _CHAOTIC)  # negated, so that NaN is chaotic

    # A move is the rate times a sum whose terms add up to at most √(rows · largest eigenvalue).
    term_size = rate * np.sqrt(len(problems.design) * STABILITY_LIMIT / safe_rate)
    move_error = _STEP_ROUNDING * (coef_size + term_size) + 2 * rounding * coef_size
    missed_stop_matters = schedule.tol * schedule.max_iter > _HARMLESS_MOVE
    return Paths(
        coef=walk.coef,
        n_iter=walk.n_iter,
        unstable=is_risky & (oscillates | is_chaotic),
        rounding=rounding,
        stop_is_uncertain=(walk.nearest_to_tol <= move_error) & missed_stop_matters,
    )


def _walk(problems: Problems, schedule: Schedule, max_steps: IntArray, workers: Workers) -> _Walk:
    """Step each problem until it meets `tol` or has taken its `max_steps`, (problems,).

    Each call of the kernel is short enough for Ctrl-C.
    """
    n_problems, n_coefficients = problems.shift.shape
    coef = np.full((n_problems, n_coefficients), schedule.init)
    last_step = np.zeros((n_problems, n_coefficients))
    n_iter = np.zeros_like(max_steps)
    last_turn = np.zeros_like(max_steps)
    met_tol = np.zeros(n_problems, dtype=bool)
    nearest_to_tol = np.full(n_problems, np.inf)
    work = step_work(n_problems, len(problems.design), n_coefficients)
    steps_per_call = int(_CALL_WORK / work) + 1

    remaining = max_steps
    while remaining.any() and not workers.cancelled:
        coef, last_step, call_steps, call_met_tol, call_nearest, call_turn = take_steps(
            problems.design,
            problems.signed_counts,
            problems.shift,
            problems.scale,
            coef,
            last_step,
            np.minimum(remaining, steps_per_call),
            schedule.learning_rate,
            schedule.tol,
        )
        last_turn = np.where(call_turn > 0, n_iter + call_turn, last_turn)
        n_iter = n_iter + call_steps
        met_tol = met_tol | call_met_tol
        nearest_to_tol = np.minimum(nearest_to_tol, call_nearest)
        remaining = np.where(met_tol, 0, max_steps - n_iter)
    return _Walk(coef, n_iter, met_tol, nearest_to_tol, last_turn)


def class_signs(codes: IntArray, n_classes: int) -> Array:
    """Return (problems, rows): −1 where a row is in the problem's positive class, and else 1.

    Each class has a problem against the rest. Two classes have one, whose positive is the second.
    """
    positives = np.arange(n_classes) if n_classes > 2 else np.array([1])
    return np.where(codes == positives[:, None], np.int32(-1), np.int32(1))


def largest_eigenvalue(design: FloatArray) -> np.float64:
    """Return the largest eigenvalue of the design's Gram matrix, or infinity if that overflows.

    The loss curves by at most a quarter of it.
    """
    n_rows, n_columns = design.shape
    gram = design.T @ design if n_rows > n_columns else design @ design.T
    if not np.isfinite(gram).all():
        return np.float64(np.inf)
    return np.linalg.eigvalsh(gram)[-1]


def probabilities(logits: FloatArray) -> FloatArray:
    """Return each class's sigmoid / their sum, (rows, classes). Two classes have 1-D logits."""
    if logits.ndim == 1:
        return np.column_stack([expit(-logits), expit(logits)])
    return softmax(log_expit(logits), axis=1)


def warn_unstable(rate: float, safe_rate: float, where: str) -> None:
    """Warn that the rate is too large, and suggest the safe rate, rounded down to two digits."""
    second_digit = 10 ** (np.floor(np.log10(safe_rate)) - 1)
    suggested = np.floor(safe_rate / second_digit) * second_digit
    warn(
        f"learning_rate={rate:g} is too large to be stable {where}: the descent oscillates or "
        "magnifies rounding error, so the result is unreliable. "
        f"learning_rate={suggested:.2g} or less is stable."
    )
