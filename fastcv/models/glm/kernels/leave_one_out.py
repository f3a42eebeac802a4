"""The closed-form steps of logistic leave-one-out, each with the proof that it is close enough.

docs/logistic.md derives the bounds. Row i has reach |u|, and its Newton step is d = r u / (1 − h).
`pull` bounds its fold's whitened gradient at the base, apart from the row's own part, and `wobble`
the error of its whitened Hessian there. `widest` is the largest reach R. `share` is the error that
a logit may have, as a part of max(1, |logit|).
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Vector, kernel, subroutine
from fastcv.kernels.vector_math import exp_negative
from fastcv.models.glm.kernels.tensor import SINGLE_PRECISION


@subroutine
def _is_close(
    logit: float, reach: float, gradient: float, floor: float, widest: float, share: float
) -> bool:
    """Whether the optimum, which is within gradient / margin, must have nearly this logit."""
    margin = floor - widest * gradient
    size = abs(logit) / (1.0 + share)
    allowed = margin * share * (size if size > 1.0 else 1.0)
    return (size < np.inf) & (margin > 0.0) & (reach * gradient <= allowed)


@kernel
def newton_steps(
    logits: Vector,
    residuals: Vector,
    curvatures: Vector,
    reach: Vector,
    pull: Vector,
    wobble: Vector,
    widest: float,
    share: float,
) -> tuple[Array, Array]:
    """Each row's logit after d, and whether it is proved. At most ½ R |d|² e^(R|d|) is left."""
    n = logits.shape[0]
    moved_logits, proved = np.empty(n), np.empty(n, np.bool_)
    for j in range(n):
        kept = 1.0 - curvatures[j] * reach[j] * reach[j]
        step = residuals[j] * reach[j] / kept
        moved, logit = abs(step), logits[j] + reach[j] * step
        decay = exp_negative(widest * moved)
        left = 0.5 * widest * moved * moved / decay + wobble[j] * moved + pull[j]
        moved_logits[j] = logit
        proved[j] = _is_close(logit, reach[j], left, kept * decay - wobble[j], widest, share)
    return moved_logits, proved


@kernel
def cubic_steps(
    logits: Vector,
    residuals: Vector,
    curvatures: Vector,
    reach: Vector,
    pull: Vector,
    wobble: Vector,
    cubes: Vector,
    widest: float,
    share: float,
) -> tuple[Array, Array]:
    """The same after a second step, which cancels the second-order term ½ T(d, d).

    `cubes` is T(u, u, u) over the other rows, which is all that the held-out logit needs of it.
    """
    n = logits.shape[0]
    moved_logits, proved = np.empty(n), np.empty(n, np.bool_)
    for j in range(n):
        kept = 1.0 - curvatures[j] * reach[j] * reach[j]
        factor = residuals[j] / kept
        moved = abs(factor) * reach[j]
        logit = logits[j] + factor * (reach[j] * reach[j] - 0.5 * factor * cubes[j] / kept)
        shift = widest * moved
        second = 0.5 * shift * moved / abs(kept)
        decay = exp_negative(shift + widest * second)
        left = (shift * shift / (6.0 * decay) + SINGLE_PRECISION * shift + wobble[j]) * moved
        left += pull[j] + (1.0 / decay - 1.0 + wobble[j]) * second
        moved_logits[j] = logit
        proved[j] = _is_close(logit, reach[j], left, kept * decay - wobble[j], widest, share)
    return moved_logits, proved
