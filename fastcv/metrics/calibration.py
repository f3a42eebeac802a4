"""The logistic regression of the truth on the held-out logit. NaN where it has no optimum."""

import numpy as np
from scipy.special import expit

from fastcv.arrays import EPS, BoolArray, FloatArray
from fastcv.metrics.held_out import HeldOut

# Steps are shortened to about the logarithm of their length, so a far optimum takes some dozens.
_MOST_STEPS = 200
_CLOSE = 1e-9


def slope(held: HeldOut) -> FloatArray:
    """1 for a calibrated model, and under 1 if its probabilities are too extreme."""
    logits = _logits(held)
    truth = held.truth == held.positive

    def extreme(of: BoolArray, sign: int) -> FloatArray:
        return held.folds.reduce(np.where(of, sign * logits, -np.inf), np.maximum)

    overlap = (extreme(~truth, 1) + extreme(truth, -1) > 0) & (
        extreme(truth, 1) + extreme(~truth, -1) > 0
    )
    return _fit(held, logits, truth, overlap, free_slope=True)[1]


def intercept(held: HeldOut) -> FloatArray:
    """With the slope held at 1. It is 0 for a calibrated model, and under 0 if it overestimates."""
    both = held.actual.min(axis=1) > 0
    return _fit(held, _logits(held), held.truth == held.positive, both, free_slope=False)[0]


def _logits(held: HeldOut) -> FloatArray:
    """Probabilities are clipped to [eps, 1 − eps], as for the log loss."""
    chances = np.clip(held.responses["predict_proba"][:, held.positive], EPS, 1 - EPS)
    return np.log(chances) - np.log1p(-chances)


def _fit(
    held: HeldOut, logits: FloatArray, truth: BoolArray, exists: BoolArray, free_slope: bool
) -> FloatArray:
    """Each fold's intercept and slope, by Newton's method on all folds at once."""
    total = held.folds.reduce
    each = held.folds.spread
    coefs = np.outer([0.0, not free_slope], np.ones(len(held.folds)))
    farthest = np.full(len(held.folds), np.nan)
    for _ in range(_MOST_STEPS if exists.any() else 0):
        predictors = each(coefs[0]) + each(coefs[1]) * logits
        chances = expit(predictors)
        residuals = truth - chances
        weights = chances * expit(-predictors)
        centre = total(weights * logits) / total(weights)
        offsets = logits - each(centre)
        tilt = (
            total(residuals * offsets) / total(weights * offsets**2) if free_slope else 0 * centre
        )
        step = np.array([total(residuals) / total(weights) - tilt * centre, tilt])
        farthest = total(np.abs(each(step[0]) + each(step[1]) * logits), np.maximum)
        coefs += np.where(exists & (farthest > 0), step * np.log1p(farthest) / farthest, 0.0)
        if not (farthest[exists] > _CLOSE).any():
            break
    return np.where(exists & (farthest <= _CLOSE), coefs, np.nan)
