"""Fixed steps down the log loss, for the estimator's one fit or for many folds together."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, softmax

from fastcv.arrays import EPS, Array, BoolArray, FloatArray, IntArray
from fastcv.blocks.workers import Workers
from fastcv.errors import warn
from fastcv.models.gradient_descent.kernels import take_steps
from fastcv.models.gradient_descent.spec import Schedule

# Multiply-adds in one call of the kernel, which then takes about 0.05 s, and those in a sigmoid.
_CALL_WORK = 5e8
_SIGMOID_WORK = 20
# The relative change of rate that probes a path, and the part of its effect that rounding is
# taken to have: that of 45 ε.
_NUDGE = 1e-12
_ROUNDING_SHARE = 1e-2
# Rounding that grows to this, relative to the coefficients, is past the default tolerance.
_CHAOTIC = 1e-6
# Where all the steps after a missed stop add up to less than this, the miss doesn't matter.
_HARMLESS_DRIFT = 1e-9


class Problems(NamedTuple):
    """Two-class problems on one design, as `take_steps` describes them."""

    design: FloatArray
    counts: Array
    shift: FloatArray
    scale: FloatArray


@dataclass(frozen=True)
class Paths:
    """Where each problem's descent ended."""

    coef: FloatArray
    n_iter: IntArray
    unstable: BoolArray
    rounding: FloatArray
    """How far rounding may have grown, relative to the coefficients. 0 at a safe rate."""
    close_call: BoolArray
    """Whether other rounding might have stopped the path at another step."""


def descend(
    problems: Problems, schedule: Schedule, safe_rate: FloatArray | float, workers: Workers
) -> Paths:
    """Above its `safe_rate`, a path is walked again at a nudged rate, to see if it stays put."""
    rate, max_iter, tol, init = schedule
    limit = np.full(len(problems.counts), max_iter, dtype=np.int64)
    coef, n_iter, stopped, margin, turned = _walk(problems, limit, rate, tol, init, workers)
    size = np.maximum(1, np.abs(coef).max(axis=1))
    risky = np.greater(rate, safe_rate)
    rounding = np.zeros(len(coef))
    if risky.any():
        twin = _walk(problems, n_iter * risky, rate * (1 + _NUDGE), -1.0, init, workers)[0]
        rounding = risky * _ROUNDING_SHARE * np.abs(twin - coef).max(axis=1) / size
    oscillates = ~stopped & (turned > 0.75 * n_iter)
    unstable = risky & (oscillates | ~(rounding <= _CHAOTIC))
    # A move is the rate times a sum whose terms add up to at most √(rows · largest eigenvalue).
    summed = rate * np.sqrt(len(problems.design) * 8 / safe_rate)
    noise = 64 * EPS * (size + summed) + 2 * rounding * size
    close_call = (margin <= noise) & (tol * max_iter > _HARMLESS_DRIFT)
    return Paths(coef, n_iter, unstable, rounding, close_call)


def _walk(
    problems: Problems, limit: IntArray, rate: float, tol: float, init: float, workers: Workers
) -> tuple[Array, ...]:
    """`take_steps` to the end, in calls that are short enough for Ctrl-C."""
    coef = np.full(problems.shift.shape, init)
    step = np.zeros(problems.shift.shape)
    n_iter = np.zeros_like(limit)
    turned = np.zeros_like(limit)
    stopped = np.zeros(len(limit), dtype=bool)
    margin = np.full(len(limit), np.inf)
    cost = max(8, len(limit)) * len(problems.design) * (2 * len(coef[0]) + _SIGMOID_WORK)
    while (left := np.where(stopped, 0, limit - n_iter)).any() and not workers.cancelled:
        allowed = np.minimum(left, int(_CALL_WORK / cost) + 1)
        coef, step, taken, met, near, turn = take_steps(*problems, coef, step, allowed, rate, tol)
        turned = np.where(turn > 0, n_iter + turn, turned)
        n_iter = n_iter + taken
        stopped = stopped | met
        margin = np.minimum(margin, near)
    return coef, n_iter, stopped, margin, turned


def class_signs(codes: IntArray, n_classes: int) -> Array:
    """(problems, rows): −1 where a row is in the problem's class, else 1."""
    positives = np.arange(n_classes) if n_classes > 2 else np.array([1])
    return np.where(codes == positives[:, None], np.int32(-1), np.int32(1))


def largest_eigenvalue(design: FloatArray) -> np.float64:
    """Of the Gram matrix. The loss curves by at most a quarter of it."""
    gram = design.T @ design if len(design) > design.shape[1] else design @ design.T
    return np.linalg.eigvalsh(gram)[-1] if np.isfinite(gram).all() else np.float64(np.inf)


def probabilities(logits: FloatArray) -> FloatArray:
    if logits.ndim == 1:
        return np.column_stack([expit(-logits), expit(logits)])
    return softmax(log_expit(logits), axis=1)


def warn_unstable(rate: float, safe_rate: float, where: str) -> None:
    unit = 10 ** (np.floor(np.log10(safe_rate)) - 1)
    warn(
        f"learning_rate={rate:g} is too large to be stable {where}: the descent oscillates or "
        "magnifies rounding error, so the result is unreliable. "
        f"learning_rate={np.floor(safe_rate / unit) * unit:.2g} or less is stable."
    )
