"""The closed-form steps of leave-one-out, each with the proof that it is close enough.

docs/methods/logistic.md has the bounds. Row i has reach |u|, and its step is d = r u / (1 − h).
`pull` bounds its fold's whitened gradient at the base, apart from the row's own part, and `wobble`
the error of its whitened Hessian there. `rate` is the base's decay rate R. `share` is the error
that a predictor may have, as a part of max(1, |predictor|), or `side` as a part of |predictor|.
A `widest` reach above 0 asks for that of every row, and not only of the held-out one.
"""

from typing import Any

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Vector, kernel, subroutine
from fastcv.kernels.vector_math import exp_negative
from fastcv.models.glm.kernels.tensor import SINGLE_PRECISION


@subroutine
def _is_close(
    predictor: float, reach: float, gradient: float, floor: float, rate: float, shares: Any
) -> bool:
    """Whether the optimum, which is within gradient / margin, must have nearly this predictor."""
    margin = floor - rate * gradient
    (share, side, widest) = shares
    size = abs(predictor) / (1.0 + share) * (widest == 0.0)
    allowed = margin * max(share * (size if size > 1.0 else 1.0), side * size)
    return (size < np.inf) & (margin > 0.0) & (max(reach, widest) * gradient <= allowed)


@kernel
def newton_steps(
    predictors: Vector,
    residuals: Vector,
    curvatures: Vector,
    reach: Vector,
    pull: Vector,
    wobble: Vector,
    rate: float,
    share: float,
    side: float,
    widest: float,
) -> tuple[Array, Array]:
    """Each predictor after d, and whether it is proved. At most ½ R |d|² e^(R|d|) is left."""
    n = predictors.shape[0]
    shares = (share, side, widest)
    results = np.empty(n)
    proved = np.empty(n, np.bool_)
    for j in range(n):
        kept = 1.0 - curvatures[j] * reach[j] * reach[j]
        step = residuals[j] * reach[j] / kept
        moved = abs(step)
        predictor = predictors[j] + reach[j] * step
        decay = exp_negative(rate * moved)
        left = 0.5 * rate * moved * moved / decay + wobble[j] * moved + pull[j]
        results[j] = predictor
        proved[j] = _is_close(predictor, reach[j], left, kept * decay - wobble[j], rate, shares)
    return results, proved


@kernel
def cubic_steps(
    predictors: Vector,
    residuals: Vector,
    curvatures: Vector,
    reach: Vector,
    pull: Vector,
    wobble: Vector,
    cubes: Vector,
    rate: float,
    share: float,
    side: float,
    widest: float,
) -> tuple[Array, Array]:
    """The same after a second step, which cancels the second-order term ½ T(d, d).

    `cubes` is T(u, u, u) over the other rows, which is all that the held-out row needs of it.
    """
    n = predictors.shape[0]
    shares = (share, side, widest)
    results = np.empty(n)
    proved = np.empty(n, np.bool_)
    for j in range(n):
        kept = 1.0 - curvatures[j] * reach[j] * reach[j]
        factor = residuals[j] / kept
        moved = abs(factor) * reach[j]
        predictor = predictors[j] + factor * (reach[j] * reach[j] - 0.5 * factor * cubes[j] / kept)
        shift = rate * moved
        second = 0.5 * shift * moved / abs(kept)
        decay = exp_negative(shift + rate * second)
        left = (shift * shift / (6.0 * decay) + SINGLE_PRECISION * shift + wobble[j]) * moved
        left += pull[j] + (1.0 / decay - 1.0 + wobble[j]) * second
        results[j] = predictor
        proved[j] = _is_close(predictor, reach[j], left, kept * decay - wobble[j], rate, shares)
    return results, proved
