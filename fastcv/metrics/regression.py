"""Metrics of numeric predictions.

The truth and the predictions are (entries, targets). Each metric returns (folds,), and is averaged
over the targets as scikit-learn does. The squared and absolute errors and R² also take a last axis
of several models' predictions, if the truth has one of length 1, and then return (folds, models).
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import xlogy

from fastcv.arrays import BoolArray, FloatArray
from fastcv.metrics.held_out import HeldOut


def _mean_squared_errors(held: HeldOut) -> FloatArray:
    """Return the mean squared error of each fold and target, (folds, targets)."""
    errors = held.truth - held.responses["predict"]
    return held.mean(np.square(errors, out=errors))


def _mean_over_targets(scores: FloatArray) -> FloatArray:
    """Average (folds, targets) to (folds,), without a copy if there is one target."""
    if scores.shape[1] == 1:
        return scores[:, 0]
    return scores.mean(axis=1)


def _fold_means(held: HeldOut) -> FloatArray:
    """Return, for each held-out row, the mean truth of its fold, (entries, targets)."""
    return held.folds.spread(held.mean(held.truth))


def mse(held: HeldOut) -> FloatArray:
    """Return each fold's mean squared error."""
    return _mean_over_targets(_mean_squared_errors(held))


def rmse(held: HeldOut) -> FloatArray:
    """Return each fold's root mean squared error. The root is taken for each target."""
    return _mean_over_targets(np.sqrt(_mean_squared_errors(held)))


def mae(held: HeldOut) -> FloatArray:
    """Return each fold's mean absolute error."""
    return _mean_over_targets(held.mean(np.abs(held.truth - held.responses["predict"])))


def r2(held: HeldOut) -> FloatArray:
    """Return each fold's R², or NaN for a fold of one row. Pooled over held-out rows, it is Q².

    On a constant target it is 1 if the predictions are exact, and otherwise 0.
    """
    if held.folds.single_rows:
        return np.full(len(held.folds), np.nan)
    return _r2_from_errors(held, _mean_squared_errors(held))


def _r2_from_errors(held: HeldOut, error: FloatArray) -> FloatArray:
    variance = held.mean((held.truth - _fold_means(held)) ** 2)
    is_exact = error == 0
    scores = _mean_over_targets(np.where(variance == 0, is_exact, 1 - error / variance))
    scores[held.folds.sizes == 1] = np.nan
    return scores


FROM_ERRORS: dict[object, Callable[[HeldOut, FloatArray], FloatArray]] = {
    mse: lambda _, errors: _mean_over_targets(errors),
    rmse: lambda _, errors: _mean_over_targets(np.sqrt(errors)),
    r2: _r2_from_errors,
}
"""The metrics that follow from the truth and the mean squared errors, (folds, targets)."""


def deviance(power: float, held: HeldOut) -> FloatArray:
    """Return each fold's mean Tweedie deviance.

    A `power` of 0 gives the squared error, 1 Poisson's deviance and 2 the gamma deviance. For a
    power other than 0, it is NaN if there are several targets or a row is outside the domain.
    """
    if power == 0:
        return mse(held)
    y = held.truth
    predicted = held.responses["predict"]
    if power == 1:
        half_deviances = xlogy(y, y / predicted) - y + predicted
    elif power == 2:
        half_deviances = np.log(predicted / y) + y / predicted - 1
    else:
        half_deviances = np.maximum(y, 0.0) ** (2 - power) / ((1 - power) * (2 - power))
        half_deviances += predicted ** (2 - power) / (2 - power)
        half_deviances -= y * predicted ** (1 - power) / (1 - power)
    has_one_target = y.shape[1] == 1
    is_defined = (predicted > 0) & _in_domain(power, y) & has_one_target
    return 2 * held.mean(np.where(is_defined, half_deviances, np.nan))[:, 0]


def _in_domain(power: float, y: FloatArray) -> BoolArray:
    """Return whether each true value is one that the Tweedie deviance of this power allows."""
    if power >= 2:
        return y > 0
    if power > 0:
        return y >= 0
    return np.ones(y.shape, dtype=bool)


def why_no_deviance(power: float, held: HeldOut) -> str | None:
    """Say which row has no deviance and what to do about it, or return None if all have one."""
    if power == 0:
        return None
    y = held.truth
    predicted = held.responses["predict"]
    if y.shape[1] > 1:
        return "it takes one target; use 'rmse' or 'mae'"
    bad_truths = np.flatnonzero(~_in_domain(power, y))
    if len(bad_truths):
        entry = bad_truths[0]
        requirement = "positive" if power >= 2 else "0 or more"
        alternative = "poisson_deviance" if y.min() == 0 else "rmse"
        return (
            f"y must be {requirement}, and row {held.folds.rows[entry]} has {y[entry, 0]:g} "
            f"(counting from 0); use {alternative!r}"
        )
    bad_predictions = np.flatnonzero(predicted <= 0)
    if len(bad_predictions):
        entry = bad_predictions[0]
        return (
            f"predictions must be positive, and that of row {held.folds.rows[entry]} is "
            f"{predicted[entry, 0]:g} (counting from 0); use 'rmse', or a model with a log link"
        )
    return None


def explained_deviance(power: float, held: HeldOut) -> FloatArray:
    """Return each fold's D²: the share of the deviance about its mean that the model removes."""
    null_model = replace(held, responses={"predict": _fold_means(held)})
    return 1 - deviance(power, held) / deviance(power, null_model)
