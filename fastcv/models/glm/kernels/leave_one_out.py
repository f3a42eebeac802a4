"""Takes the closed-form steps of leave-one-out, each with the proof that it is close enough.

docs/methods/logistic.md has the bounds. The steps start from the *base*, the fit on all rows, and
*whitened* coordinates are those in which its Hessian is the identity. For a whitened row u with
residual r and leverage h, Newton's step for its fold is d = r u / (1 − h). The kernels share these
arguments:

- `norms`: each row's |u|.
- `gradient_error`: a bound on the fold's whitened gradient at the base, apart from the row's part.
- `hessian_error`: a bound on the error of the fold's whitened Hessian there.
- `decay_rate`: R, such that a step of length t changes no curvature by more than e^(Rt) times.
- `rtol`: the error that a predictor may have, as a part of max(1, |predictor|).
- `label_rtol`: the error that it may have instead, as a part of |predictor|. It is 0 unless only
  labels are wanted.
- `any_row_norm`: above 0, the tolerance is asked of any row up to this norm, and not only of the
  held-out one.
"""

from typing import Any

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Vector, kernel, subroutine
from fastcv.kernels.vector_math import exp_negative
from fastcv.models.glm.kernels.tensor import SINGLE_PRECISION


@subroutine
def _is_close(
    predictor: float,
    norm: float,
    gradient: float,
    min_curvature: float,
    decay_rate: float,
    tolerances: Any,
) -> bool:
    """Return whether the fold's optimum is proved to give the row nearly this predictor.

    `gradient` and `min_curvature` bound the fold's gradient and Hessian after the step, so the
    optimum is within gradient / margin. `tolerances` is (`rtol`, `label_rtol`, `any_row_norm`).
    """
    margin = min_curvature - decay_rate * gradient
    rtol, label_rtol, any_row_norm = tolerances
    size = abs(predictor) / (1.0 + rtol) * (any_row_norm == 0.0)
    allowed = margin * max(rtol * (size if size > 1.0 else 1.0), label_rtol * size)
    return (size < np.inf) & (margin > 0.0) & (max(norm, any_row_norm) * gradient <= allowed)


@kernel
def newton_steps(
    predictors: Vector,
    residuals: Vector,
    curvatures: Vector,
    norms: Vector,
    gradient_error: Vector,
    hessian_error: Vector,
    decay_rate: float,
    rtol: float,
    label_rtol: float,
    any_row_norm: float,
) -> tuple[Array, Array]:
    """Return each held-out predictor after the step d, and whether it is proved.

    The step leaves a gradient of at most ½ R |d|² e^(R|d|).
    """
    n = predictors.shape[0]
    tolerances = (rtol, label_rtol, any_row_norm)
    results = np.empty(n)
    proved = np.empty(n, np.bool_)
    for j in range(n):
        one_minus_h = 1.0 - curvatures[j] * norms[j] * norms[j]
        step = residuals[j] * norms[j] / one_minus_h
        moved = abs(step)
        predictor = predictors[j] + norms[j] * step
        decay = exp_negative(decay_rate * moved)
        gradient = (
            0.5 * decay_rate * moved * moved / decay + hessian_error[j] * moved + gradient_error[j]
        )
        results[j] = predictor
        proved[j] = _is_close(
            predictor,
            norms[j],
            gradient,
            one_minus_h * decay - hessian_error[j],
            decay_rate,
            tolerances,
        )
    return results, proved


@kernel
def cubic_steps(
    predictors: Vector,
    residuals: Vector,
    curvatures: Vector,
    norms: Vector,
    gradient_error: Vector,
    hessian_error: Vector,
    cubes: Vector,
    decay_rate: float,
    rtol: float,
    label_rtol: float,
    any_row_norm: float,
) -> tuple[Array, Array]:
    """Return each held-out predictor after d and a second step, and whether it is proved.

    The second step cancels the gradient's term ½ T(d, d), where T is the loss's third derivative.
    `cubes` is T(u, u, u) over the other rows, which is all that the held-out row needs of it.
    """
    n = predictors.shape[0]
    tolerances = (rtol, label_rtol, any_row_norm)
    results = np.empty(n)
    proved = np.empty(n, np.bool_)
    for j in range(n):
        one_minus_h = 1.0 - curvatures[j] * norms[j] * norms[j]
        factor = residuals[j] / one_minus_h
        moved = abs(factor) * norms[j]
        predictor = predictors[j] + factor * (
            norms[j] * norms[j] - 0.5 * factor * cubes[j] / one_minus_h
        )
        log_change = decay_rate * moved
        second_step = 0.5 * log_change * moved / abs(one_minus_h)
        decay = exp_negative(log_change + decay_rate * second_step)
        gradient = (
            log_change * log_change / (6.0 * decay)
            + SINGLE_PRECISION * log_change
            + hessian_error[j]
        ) * moved
        gradient += gradient_error[j] + (1.0 / decay - 1.0 + hessian_error[j]) * second_step
        results[j] = predictor
        proved[j] = _is_close(
            predictor,
            norms[j],
            gradient,
            one_minus_h * decay - hessian_error[j],
            decay_rate,
            tolerances,
        )
    return results, proved
