"""Small dense linear algebra, once for each fold of a batch."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, kernel, subroutine


@subroutine
def _dot(a: Array, b: Array, n: int) -> float:
    """Return the dot product of the first n entries of a and b."""
    total = 0.0
    for k in range(n):
        total += a[k] * b[k]
    return total


@kernel
def whiteners(matrices: Stack) -> Array:
    """Return, for each matrix A = LLᵀ, the upper triangle W = L⁻ᵀ, so that A⁻¹ = WWᵀ.

    Both are (folds, size, size). Where A is not positive definite, W holds NaN or infinity. LAPACK
    would fail the whole batch.
    """
    n_folds, size, _ = matrices.shape
    result = np.zeros((n_folds, size, size))
    lower = np.empty((size, size))
    for fold in range(n_folds):
        upper = result[fold]
        # The Cholesky factor. The reciprocals of its diagonal are the diagonal of W.
        for i in range(size):
            for j in range(i):
                lower[i, j] = (matrices[fold, i, j] - _dot(lower[i], lower[j], j)) * upper[j, j]
            upper[i, i] = 1.0 / np.sqrt(matrices[fold, i, i] - _dot(lower[i], lower[i], i))
        # Its inverse, by forward substitution.
        for j in range(size):
            for i in range(j + 1, size):
                upper[j, i] = -_dot(lower[i, j:], upper[j, j:], i - j) * upper[i, i]
    return result


@kernel
def mapped_hessians(
    T: Stack, hessian: Matrix, removed: Stack, penalties: Matrix
) -> tuple[Array, Array]:
    """Return each fold's T (hessian − removed) Tᵀ + diag(penalties), and its T removed Tᵀ.

    Both are (folds, width, width). T is (folds, width, sources), and its zeros cost little.
    `hessian`, (sources, sources), is shared by all folds. `removed` is (folds, sources, sources),
    and `penalties` is (folds, width).
    """
    n_folds, width, n_sources = T.shape
    fold_hessians = np.empty((n_folds, width, width))
    mapped_removed = np.empty((n_folds, width, width))
    nonzero_columns = np.empty((width, n_sources), np.int64)
    n_nonzero = np.empty(width, np.int64)
    hessian_row = np.empty(n_sources)
    removed_row = np.empty(n_sources)
    for fold in range(n_folds):
        for i in range(width):
            # Row i of T hessian and of T removed, and then their products with rows 0 to i of T.
            count = 0
            for m in range(n_sources):
                hessian_row[m] = removed_row[m] = 0.0
            for k in range(n_sources):
                factor = T[fold, i, k]
                if factor != 0.0:
                    nonzero_columns[i, count] = k
                    count += 1
                    for m in range(n_sources):
                        hessian_row[m] += factor * hessian[k, m]
                        removed_row[m] += factor * removed[fold, k, m]
            n_nonzero[i] = count
            for j in range(i + 1):
                of_hessian = 0.0
                of_removed = 0.0
                for entry in range(n_nonzero[j]):
                    column = nonzero_columns[j, entry]
                    of_hessian += T[fold, j, column] * hessian_row[column]
                    of_removed += T[fold, j, column] * removed_row[column]
                fold_hessians[fold, i, j] = fold_hessians[fold, j, i] = of_hessian - of_removed
                mapped_removed[fold, i, j] = mapped_removed[fold, j, i] = of_removed
            fold_hessians[fold, i, i] += penalties[fold, i]
    return fold_hessians, mapped_removed


@kernel
def bfgs_steps(steps: Stack, changes: Stack, slots: Indices, gradients: Matrix) -> Array:
    """Return each fold's quasi-Newton step −B⁻¹g, (folds, size), by the two-loop recursion.

    g is the fold's row of `gradients`, and B is the identity after its BFGS updates. `steps` and
    `changes` are (updates, slots, size), and `slots` has each fold's slot. For update t,
    s = `steps[t, slot]` is the step and y = `changes[t, slot]` the change in the gradient. `rho` is
    1 / s·y, and an update whose s·y is not positive is skipped.
    """
    n_folds, size = gradients.shape
    n_updates = steps.shape[0]
    result = np.empty((n_folds, size))
    rho = np.empty(n_updates)
    alpha = np.empty(n_updates)
    for fold in range(n_folds):
        slot = slots[fold]
        direction = result[fold]
        for k in range(size):
            direction[k] = -gradients[fold, k]
        for t in range(n_updates - 1, -1, -1):
            step = steps[t, slot]
            change = changes[t, slot]
            curvature = _dot(step, change, size)
            rho[t] = 1.0 / curvature if curvature > 0.0 else 0.0
            amount = alpha[t] = rho[t] * _dot(step, direction, size)
            for k in range(size):
                direction[k] -= amount * change[k]
        for t in range(n_updates):
            step = steps[t, slot]
            change = changes[t, slot]
            amount = alpha[t] - rho[t] * _dot(change, direction, size)
            for k in range(size):
                direction[k] += amount * step[k]
    return result
