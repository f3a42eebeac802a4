"""Coordinate descent and conjugate gradients on sparse columns, with no Hessian.

Both work on a quadratic model of the loss, in which each row has a *residual* and a *curvature*.
Column k has `values` in `rows`, from `starts[k]` to `starts[k + 1]`. It is taken less `means[k]`,
without being made dense, and `diagonal[k]` is its entry of the Hessian, with l2. Only the columns
in `members` are read. `stop` is set on Ctrl-C.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Vector, kernel, subroutine
from fastcv.kernels.quadratic import add, dot
from fastcv.kernels.stopping import is_set

# Sweeps end once under this part of the signs change, or after so many of them.
_SETTLED_SHARE = 0.01
_MAX_SWEEPS = 6


@subroutine
def _column_dot(columns: tuple[Array, Array, Array], k: int, vector: Array) -> float:
    """Return the product of column k with a vector over the rows."""
    (starts, rows, values) = columns
    total = 0.0
    # An unsigned index spares the test for a negative one.
    for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
        total += values[i] * vector[np.uint64(rows[i])]
    return total


@kernel
def sweep_columns(
    starts: Indices,
    rows: Indices,
    values: Vector,
    members: Indices,
    curvature: Vector,
    means: Vector,
    diagonal: Vector,
    l2: Vector,
    l1: Vector,
    start: Vector,
    start_residual: Vector,
    stop: Indices,
) -> tuple[Array, Array]:
    """Run coordinate descent until few signs change, and return the coefficients and residuals."""
    beta = start.copy()
    residual = start_residual.copy()
    total_curvature = curvature.sum()
    shift = 0.0  # the true residual is `residual` − `shift` × `curvature`
    for _ in range(_MAX_SWEEPS):
        if is_set(stop):
            break
        n_new_signs = 0
        for k in members:
            gradient = _column_dot((starts, rows, values), k, residual) + l2[k] * beta[k]
            unshrunk = diagonal[k] * beta[k] - gradient + shift * means[k] * total_curvature
            value = np.sign(unshrunk) * max(abs(unshrunk) - l1[k], 0.0) / diagonal[k]
            change = value - beta[k]
            if change != 0.0:
                for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
                    j = np.uint64(rows[i])
                    residual[j] += change * values[i] * curvature[j]
                shift += change * means[k]
                n_new_signs += l1[k] > 0.0 and value * beta[k] <= 0.0
                beta[k] = value
        if n_new_signs <= _SETTLED_SHARE * len(members):
            break
    add(residual, -shift, curvature)
    return beta, residual


@kernel
def conjugate_gradients(
    starts: Indices,
    rows: Indices,
    values: Vector,
    members: Indices,
    curvature: Vector,
    means: Vector,
    diagonal: Vector,
    l2: Vector,
    residual: Vector,
    slopes: Vector,
    kinks: Vector,
    reduction: float,
    patience: int,
    max_steps: int,
    stop: Indices,
) -> tuple[Array, Array]:
    """Minimise the model plus `slopes`·step, until its gradient has shrunk by `reduction`.

    `slopes`, `kinks` and the step are (members,). After `patience` steps it also ends if the step
    has passed any of the `kinks` that is not 0.

    Return the step, and three numbers: how far the gradient has shrunk, the count of steps, and
    Σ 1/θ over the Ritz values θ of the Hessian, scaled to a diagonal of ones.
    """
    columns = (starts, rows, values)
    m = len(members)
    step = np.zeros(m)
    descent = np.zeros(m)
    direction = np.zeros(m)
    product = np.zeros(m)
    by_row = np.zeros(len(curvature))
    squared_norm = 0.0
    for a in range(m):
        descent[a] = -_column_dot(columns, members[a], residual) - slopes[a]
        direction[a] = descent[a] / diagonal[members[a]]
        squared_norm += descent[a] * direction[a]
    first_squared_norm = max(squared_norm, 1e-300)
    # The step and the direction are polynomials in the Hessian. These are their values at 0.
    inverse_sum = 0.0
    direction_at_zero = 1.0

    n_steps = 0
    while squared_norm > reduction * reduction * first_squared_norm:
        if n_steps == max_steps or is_set(stop):
            break
        n_steps += 1
        shift = 0.0
        by_row[:] = 0.0
        for a in range(m):
            k = members[a]
            coef = direction[a]
            shift += coef * means[k]
            for i in range(np.uint64(starts[k]), np.uint64(starts[k + 1])):
                by_row[np.uint64(rows[i])] += coef * values[i]
        total = 0.0
        for j in range(len(by_row)):
            by_row[j] = (by_row[j] - shift) * curvature[j]
            total += by_row[j]
        for a in range(m):
            k = members[a]
            product[a] = _column_dot(columns, k, by_row) - means[k] * total + l2[k] * direction[a]
        along_direction = dot(direction, product)
        if not along_direction > 0.0:
            break

        length = squared_norm / along_direction
        old_squared_norm = squared_norm
        squared_norm = 0.0
        has_passed_kink = False
        for a in range(m):
            step[a] += length * direction[a]
            descent[a] -= length * product[a]
            product[a] = descent[a] / diagonal[members[a]]
            squared_norm += descent[a] * product[a]
            has_passed_kink |= (step[a] - kinks[a]) * kinks[a] > 0.0
        momentum = squared_norm / old_squared_norm
        for a in range(m):
            direction[a] = product[a] + momentum * direction[a]
        inverse_sum += length * direction_at_zero
        direction_at_zero = 1.0 + momentum * direction_at_zero
        if has_passed_kink and n_steps >= patience:
            break
    report = np.zeros(3)
    report[0] = np.sqrt(squared_norm / first_squared_norm)
    report[1] = n_steps
    report[2] = inverse_sum
    return step, report
