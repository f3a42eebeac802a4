"""Metrics of numeric predictions, each averaged over the targets as scikit-learn does."""

import numpy as np

from fastcv.arrays import FloatArray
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
