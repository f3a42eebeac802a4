"""Leaves single rows out of a cubic model of the logistic loss, and bounds the error of that.

`from_expansion.py` has the formulas and the symbols. `stop` is set on Ctrl-C.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel
from fastcv.kernels.quadratic import add, dot
from fastcv.kernels.stopping import is_set
from fastcv.models.lasso.kernels.active_set import empty_cholesky, minimise

# A step shrinks the error by about the row's leverage, so nearly all rows take two or three.
_MAX_STEPS = 12
# The fold's convexity is bounded within this change in any logit, where its optimum must then be.
_REACH = 0.01


@kernel
def leave_rows_out(
    Z: Matrix,
    y: Vector,
    weight: Vector,
    curvature: Vector,
    l1: Matrix,
    l2: Matrix,
    centre: Vector,
    gradient: Vector,
    hessian: Matrix,
    third: Matrix,
    whitener: Matrix,
    largest_norm: float,
    fourth: float,
    rtol: float,
    stop: Indices,
) -> Array:
    """Return the logit of each row of Z in the fold without it, or NaN if it is not proved.

    `y`, `weight` and `curvature` are those rows', and `l1` and `l2` are (rows or 1, columns). The
    arguments from `centre` to `fourth` are the fields of `Expansion`.
    """
    (n, p) = Z.shape
    logits = np.full(n, np.nan)
    G = np.empty((p, p))
    for k in range(p):
        for m in range(p):
            G[k, m] = hessian[k, m]
        G[k, k] += l2[0, k]
    gradient_size = 1.0
    for k in range(p):
        gradient_size += np.sqrt(G[k, k]) * abs(centre[k])
    cholesky = empty_cholesky(p)
    x = np.empty(p)
    fold_l1 = np.empty(p)
    change = np.empty(p)
    pairs = np.empty(p * (p + 1) // 2)
    descent = np.empty(p)
    whitened = np.empty(p)
    for i in range(n):
        if is_set(stop):
            break
        z = Z[i]
        fold = min(i, len(l1) - 1)
        whitened[:] = 0.0
        for k in range(p):
            x[k] = centre[k]
            fold_l1[k] = l1[fold, k]
            add(whitened, z[k], whitener[k])
        row_norm = np.sqrt(dot(whitened, whitened))
        one_minus_h = 1.0 - curvature[i] * row_norm * row_norm
        for n_steps in range(_MAX_STEPS):
            logit = dot(z, x)
            residual = -weight[i] * y[i] / (1.0 + np.exp(y[i] * logit))
            first = 0
            for k in range(p):
                change[k] = x[k] - centre[k]
                for m in range(k + 1):
                    pairs[first + m] = change[k] * change[m]
                first += k + 1
            squared_distance = 0.0
            whitened[:] = 0.0
            for k in range(p):
                linear = dot(hessian[k], change)
                squared_distance += linear * change[k]
                descent[k] = residual * z[k] - gradient[k] - linear - l2[fold, k] * x[k]
                if n_steps > 0:
                    descent[k] -= dot(third[k], pairs)
                if x[k] == 0.0:
                    violation = np.sign(descent[k]) * max(abs(descent[k]) - fold_l1[k], 0.0)
                else:
                    violation = descent[k] - fold_l1[k] * np.sign(x[k])
                add(whitened, violation, whitener[k])

            distance = np.sqrt(abs(squared_distance))
            growth = np.exp(largest_norm * distance + _REACH)
            remainder = fourth * growth * distance * distance * distance / 6.0
            max_error = min(rtol / 2.0 * max(1.0, abs(logit)) / row_norm, _REACH / largest_norm)
            max_violation = max_error * one_minus_h / growth - remainder
            if np.sqrt(dot(whitened, whitened)) < max_violation:
                logits[i] = logit
                break
            if not max_violation > 0.0:
                break
            if not minimise(G, descent, x, fold_l1, gradient_size, cholesky, stop):
                break
    return logits
