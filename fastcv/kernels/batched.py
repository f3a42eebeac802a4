"""Small dense linear algebra, once for each fold of a batch."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, kernel, subroutine


@subroutine
def _dot(a: Array, b: Array, n: int) -> float:
    total = 0.0
    for k in range(n):
        total += a[k] * b[k]
    return total


@kernel
def whiteners(matrices: Stack) -> Array:
    """For each A = LLᵀ the upper triangle W = L⁻ᵀ, so that A⁻¹ = WWᵀ.

    Where A is not positive definite, W holds NaN or infinity. LAPACK would fail the whole batch.
    """
    n, q, _ = matrices.shape
    result = np.zeros((n, q, q))
    lower = np.empty((q, q))
    for f in range(n):
        upper = result[f]
        for i in range(q):
            for j in range(i):
                lower[i, j] = (matrices[f, i, j] - _dot(lower[i], lower[j], j)) * upper[j, j]
            upper[i, i] = 1.0 / np.sqrt(matrices[f, i, i] - _dot(lower[i], lower[i], i))
        for j in range(q):
            for i in range(j + 1, q):
                upper[j, i] = -_dot(lower[i, j:], upper[j, j:], i - j) * upper[i, i]
    return result


@kernel
def mapped_hessians(
    T: Stack, hessian: Matrix, removed: Stack, penalties: Matrix
) -> tuple[Array, Array]:
    """T (hessian − removed) Tᵀ + diag(penalties), and T removed Tᵀ. Zeros in T cost little."""
    n, width, q = T.shape
    kept = np.empty((n, width, width))
    lost = np.empty((n, width, width))
    used = np.empty((width, q), np.int64)
    counts = np.empty(width, np.int64)
    whole = np.empty(q)
    part = np.empty(q)
    for f in range(n):
        for i in range(width):
            count = 0
            for m in range(q):
                whole[m] = part[m] = 0.0
            for k in range(q):
                factor = T[f, i, k]
                if factor != 0.0:
                    used[i, count] = k
                    count += 1
                    for m in range(q):
                        whole[m] += factor * hessian[k, m]
                        part[m] += factor * removed[f, k, m]
            counts[i] = count
            for j in range(i + 1):
                total = 0.0
                less = 0.0
                for entry in range(counts[j]):
                    at = used[j, entry]
                    total += T[f, j, at] * whole[at]
                    less += T[f, j, at] * part[at]
                kept[f, i, j] = kept[f, j, i] = total - less
                lost[f, i, j] = lost[f, j, i] = less
            kept[f, i, i] += penalties[f, i]
    return kept, lost


@kernel
def bfgs_steps(steps: Stack, changes: Stack, slots: Indices, gradients: Matrix) -> Array:
    """−B⁻¹g for each fold, where B is the identity after BFGS updates (two-loop recursion).

    `steps[t, slot]` is a fold's step t, and `changes[t, slot]` the change in its gradient.
    """
    n, q = gradients.shape
    length = steps.shape[0]
    result = np.empty((n, q))
    inverse = np.empty(length)
    share = np.empty(length)
    for f in range(n):
        slot = slots[f]
        direction = result[f]
        for k in range(q):
            direction[k] = -gradients[f, k]
        for t in range(length - 1, -1, -1):
            step = steps[t, slot]
            change = changes[t, slot]
            curvature = _dot(step, change, q)
            inverse[t] = 1.0 / curvature if curvature > 0.0 else 0.0
            amount = share[t] = inverse[t] * _dot(step, direction, q)
            for k in range(q):
                direction[k] -= amount * change[k]
        for t in range(length):
            step = steps[t, slot]
            change = changes[t, slot]
            amount = share[t] - inverse[t] * _dot(change, direction, q)
            for k in range(q):
                direction[k] += amount * step[k]
    return result
