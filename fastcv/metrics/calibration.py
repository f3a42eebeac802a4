"""The calibration slope and intercept of a classifier of two classes.

They are the coefficients of a logistic regression of the truth on the held-out logit:
P(positive) = expit(intercept + slope × logit). Both are NaN on a fold where that has no optimum.
"""

import numpy as np
from scipy.special import expit

from fastcv.arrays import EPS, BoolArray, FloatArray, Segments
from fastcv.metrics.held_out import HeldOut

# Steps are shortened to about the logarithm of their length, so a far optimum takes some dozens.
_MAX_STEPS = 200
# A fold has converged when Newton's step changes no row's linear predictor by more than this.
_TOLERANCE = 1e-9


def slope(held: HeldOut) -> FloatArray:
    """Return each fold's calibration slope, which is fitted along with an intercept.

    It is 1 for a calibrated model, and under 1 if the probabilities are too extreme.
    """
    logits = _logits(held)
    is_positive = held.truth == held.positive
    lowest_positive, highest_positive = _range_in_folds(held.folds, logits, is_positive)
    lowest_negative, highest_negative = _range_in_folds(held.folds, logits, ~is_positive)
    # If a threshold separates the classes, the likelihood keeps growing with the slope.
    classes_overlap = (highest_negative > lowest_positive) & (highest_positive > lowest_negative)
    _, slopes = _fit(held.folds, logits, is_positive, has_optimum=classes_overlap, fits_slope=True)
    return slopes


def intercept(held: HeldOut) -> FloatArray:
    """Return each fold's calibration intercept, which is fitted with the slope held at 1.

    It is 0 for a calibrated model, and under 0 if the probabilities are too high.
    """
    is_positive = held.truth == held.positive
    has_both_classes = held.class_totals.min(axis=1) > 0
    intercepts, _ = _fit(
        held.folds, _logits(held), is_positive, has_optimum=has_both_classes, fits_slope=False
    )
    return intercepts


def _logits(held: HeldOut) -> FloatArray:
    """Return the logit of the positive class for each held-out row.

    Probabilities are clipped to [eps, 1 − eps], as for the log loss.
    """
    probabilities = np.clip(held.responses["predict_proba"][:, held.positive], EPS, 1 - EPS)
    return np.log(probabilities) - np.log1p(-probabilities)


def _range_in_folds(
    folds: Segments, logits: FloatArray, included: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return each fold's lowest and highest logit among the included rows: ∞ and −∞ for none."""
    lowest = folds.reduce(np.where(included, logits, np.inf), np.minimum)
    highest = folds.reduce(np.where(included, logits, -np.inf), np.maximum)
    return lowest, highest


def _fit(
    folds: Segments,
    logits: FloatArray,
    is_positive: BoolArray,
    *,
    has_optimum: BoolArray,
    fits_slope: bool,
) -> FloatArray:
    """Fit the regression by Newton's method, on all folds at once.

    Returns (2, folds): the intercepts and the slopes. They are NaN for a fold that has no optimum
    or does not converge. Without `fits_slope`, the slopes stay at 1.
    """
    coefs = np.zeros((2, len(folds)))
    if not has_optimum.any():
        return np.full_like(coefs, np.nan)
    if not fits_slope:
        coefs[1] = 1.0

    def linear_predictors(coefs: FloatArray) -> FloatArray:
        intercepts, slopes = coefs
        return folds.spread(intercepts) + folds.spread(slopes) * logits

    for _ in range(_MAX_STEPS):
        predictors = linear_predictors(coefs)
        step = _newton_step(folds, logits, is_positive, predictors, fits_slope=fits_slope)
        largest_change = folds.reduce(np.abs(linear_predictors(step)), np.maximum)
        damped_step = step * np.log1p(largest_change) / largest_change
        coefs += np.where(has_optimum & (largest_change > 0), damped_step, 0.0)
        if not (largest_change[has_optimum] > _TOLERANCE).any():
            break
    return np.where(has_optimum & (largest_change <= _TOLERANCE), coefs, np.nan)


def _newton_step(
    folds: Segments,
    logits: FloatArray,
    is_positive: BoolArray,
    predictors: FloatArray,
    *,
    fits_slope: bool,
) -> FloatArray:
    """Return Newton's step in the intercepts and slopes, (2, folds), from these linear predictors.

    With the logits centred on their mean under the curvatures, each fold's Hessian is diagonal.
    """
    probabilities = expit(predictors)
    residuals = is_positive - probabilities
    curvatures = probabilities * expit(-predictors)
    total_curvature = folds.reduce(curvatures)
    mean_logit = folds.reduce(curvatures * logits) / total_curvature
    if fits_slope:
        centred = logits - folds.spread(mean_logit)
        slope_step = folds.reduce(residuals * centred) / folds.reduce(curvatures * centred**2)
    else:
        slope_step = np.zeros(len(folds))
    intercept_step = folds.reduce(residuals) / total_curvature - slope_step * mean_logit
    return np.array([intercept_step, slope_step])
