"""Metrics of numeric predictions, each averaged over the targets as scikit-learn does."""

from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from fastcv.arrays import BoolArray, FloatArray
from fastcv.metrics.held_out import HeldOut


def _squared_errors(held: HeldOut) -> FloatArray:
    errors = held.truth - held.responses["predict"]
    return held.mean(np.square(errors, out=errors))


def _over_targets(values: FloatArray) -> FloatArray:
    return values[:, 0] if values.shape[1] == 1 else values.mean(axis=1)


def mse(held: HeldOut) -> FloatArray:
    return _over_targets(_squared_errors(held))


def rmse(held: HeldOut) -> FloatArray:
    return _over_targets(np.sqrt(_squared_errors(held)))


def mae(held: HeldOut) -> FloatArray:
    return _over_targets(held.mean(np.abs(held.truth - held.responses["predict"])))


def r2(held: HeldOut) -> FloatArray:
    """Pooled over held-out rows, this is Q². On a constant target it is 1 if exact, or else 0."""
    if held.folds.single_rows:
        return np.full(len(held.folds), np.nan)
    error = _squared_errors(held)
    variance = held.mean((held.truth - held.folds.spread(held.mean(held.truth))) ** 2)
    scores = _over_targets(np.where(variance == 0, error == 0, 1 - error / variance))
    return np.where(held.folds.sizes > 1, scores, np.nan)


def deviance(power: float, held: HeldOut) -> FloatArray:
    """Tweedie's, which is Poisson's for a power of 1 and gamma's for 2. NaN outside its domain."""
    y = held.truth
    mean = held.responses["predict"]
    if power == 0:
        return mse(held)
    if power == 1:
        halves = xlogy(y, y / mean) - y + mean
    elif power == 2:
        halves = np.log(mean / y) + y / mean - 1
    else:
        halves = np.maximum(y, 0.0) ** (2 - power) / ((1 - power) * (2 - power))
        halves += mean ** (2 - power) / (2 - power)
        halves -= y * mean ** (1 - power) / (1 - power)
    defined = (mean > 0) & _in_domain(power, y) & (y.shape[1] == 1)
    return 2 * held.mean(np.where(defined, halves, np.nan))[:, 0]


def _in_domain(power: float, y: FloatArray) -> BoolArray:
    if power >= 2:
        return y > 0
    return (y >= 0) | (power <= 0)


def why_no_deviance(power: float, held: HeldOut) -> str | None:
    """Say which row has no deviance and what to do about it, or return None if all have one."""
    if power == 0:
        return None
    y = held.truth
    mean = held.responses["predict"]
    if y.shape[1] > 1:
        return "it takes one target; use 'rmse' or 'mae'"
    if len(outside := np.flatnonzero(~_in_domain(power, y))):
        need = "positive" if power >= 2 else "0 or more"
        instead = "poisson_deviance" if y.min() == 0 else "rmse"
        return (
            f"y must be {need}, and row {held.folds.rows[outside[0]]} has {y[outside[0], 0]:g} "
            f"(counting from 0); use {instead!r}"
        )
    if len(outside := np.flatnonzero(mean <= 0)):
        return (
            f"predictions must be positive, and that of row {held.folds.rows[outside[0]]} is "
            f"{mean[outside[0], 0]:g} (counting from 0); use 'rmse', or a model with a log link"
        )
    return None


def explained_deviance(power: float, held: HeldOut) -> FloatArray:
    """D²: the part of the deviance about the fold's own mean that the predictions remove."""
    flat = replace(held, responses={"predict": held.folds.spread(held.mean(held.truth))})
    return 1 - deviance(power, held) / deviance(power, flat)
