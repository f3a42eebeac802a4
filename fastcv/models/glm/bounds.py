"""Bounds a fold's distance from its optimum, and says what distance the tolerance allows.

Distances are *whitened*: measured in the metric of the Hessian of the fit on all rows. A step of
length t moves a row's linear predictor by at most t times the row's whitened norm.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastcv.arrays import FloatArray, Segments

SAFETY = 0.5
"""The part of the tolerance that the bounds may use. The rest is for rounding, and for a refit."""


def distance_bound(
    gradient_norm: FloatArray, min_curvature: FloatArray, decay_rate: FloatArray | float
) -> FloatArray:
    """Return how far the optimum can be from a point, or infinity if none is proved to exist.

    At the point the gradient's length is at most g and the Hessian at least κI, and a step of
    length t keeps the Hessian above κ e^(−Rt), all in one metric. So along any ray the slope has
    turned by t = g / (κ − R g). The arguments are g, κ and R, with one value for each fold.
    """
    margin = min_curvature - decay_rate * gradient_norm
    return np.where(margin > 0, gradient_norm / margin, np.inf)


def allowed_distance(
    rtol: float, norm: FloatArray | float, size: FloatArray | float, moved: FloatArray
) -> FloatArray:
    """Return how far from its optimum a fit may be, to keep a row's predictor within tolerance.

    The tolerance is `rtol` times the larger of 1 and the predictor's size. The row has this
    whitened `norm`, and a predictor of this absolute `size` under the fit on all rows. The fold's
    fit has `moved` this far from that one, which may have shrunk the predictor.
    """
    share = SAFETY * rtol
    min_size = (size - norm * moved) / (1 + share)
    return share * np.maximum(1.0, min_size) / norm


def allowed_by_labels(test_sets: Segments, logits: FloatArray, norms: FloatArray) -> FloatArray:
    """Return how far each fold may be from its optimum, if only labels are wanted, (folds,).

    `logits` and the whitened `norms` are those of the held-out rows in `test_sets`.
    """
    return test_sets.reduce(SAFETY * margins(logits) / norms, np.minimum)


def margins(logits: FloatArray) -> FloatArray:
    """Return how far each of a row's logits can move before its label changes, (rows,)."""
    has_one_logit = logits.size == len(logits)
    if has_one_logit:
        return np.abs(logits.ravel())
    in_order = np.sort(logits, axis=1)
    return (in_order[:, -1] - in_order[:, -2]) / 2


def absolute_by_row(predictors: FloatArray, extreme: Callable[..., FloatArray]) -> FloatArray:
    """Return each row's absolute predictor, (rows,). Of several, `np.min` or `np.max` picks one."""
    if predictors.ndim == 1:
        return np.abs(predictors)
    return extreme(np.abs(predictors), axis=1)
