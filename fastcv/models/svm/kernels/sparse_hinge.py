"""Two iterations for the squared hinge on the sparse rows z of a CSR matrix.

    minimise Σ ½ curvature max(0, 1 − t z·β)² + ½ |β|²

The Hessian is H = I + Σ curvature z zᵀ, over the rows inside the margin. It is never formed.
Unsigned indices spare the loops a test for negative ones.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Vector, kernel, subroutine
from fastcv.kernels.quadratic import dot
from fastcv.kernels.stopping import is_set

# Coordinate descent gives up if so many sweeps don't halve its violation.
_PATIENCE = 8
# It sets a row aside that is this many times the largest violation outside the margin.
_SHRINKING_MARGIN = 2.0


@kernel
def conjugate_gradients(
    row_starts: Indices,
    columns: Indices,
    entries: Vector,
    rows: Indices,
    curvature: Vector,
    gradient: Vector,
    diagonal_share: float,
    reduction: float,
    floor: float,
    max_iterations: int,
    stop: Indices,
) -> tuple[Array, float, int]:
    """Return the step that solves H step = −gradient, its residual's length, and the iterations.

    The first three arguments are a CSR matrix, of which only the listed `rows` have a `curvature`.
    The preconditioner is I plus a share of the rest of H's diagonal. The solve ends when the
    preconditioned residual has fallen by the factor `reduction`, or the residual is under `floor`.
    """
    size = len(gradient)
    step = np.zeros(size)
    residual = np.empty(size)
    direction = np.empty(size)
    product = np.empty(size)
    inverse_diagonal = np.zeros(size)
    for position in range(len(rows)):
        row = rows[position]
        for k in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
            inverse_diagonal[np.uint64(columns[k])] += curvature[position] * entries[k] * entries[k]
    for j in range(size):
        inverse_diagonal[j] = 1.0 / (1.0 + diagonal_share * inverse_diagonal[j])
        residual[j] = -gradient[j]
        direction[j] = inverse_diagonal[j] * residual[j]
        product[j] = direction[j]
    energy = dot(residual, direction)
    goal = reduction * reduction * energy
    square = dot(residual, residual)
    iteration = 0
    while energy > goal and square > floor * floor and iteration < max_iterations:
        if is_set(stop):
            break
        for position in range(len(rows)):
            row = rows[position]
            factor = curvature[position] * _row_dot(row_starts, columns, entries, row, direction)
            _add_row(row_starts, columns, entries, row, factor, product)
        length = energy / dot(direction, product)
        previous_energy = energy
        energy = 0.0
        square = 0.0
        for j in range(size):
            step[j] += length * direction[j]
            residual[j] -= length * product[j]
            square += residual[j] * residual[j]
            energy += inverse_diagonal[j] * residual[j] * residual[j]
        momentum = energy / previous_energy
        for j in range(size):
            direction[j] = inverse_diagonal[j] * residual[j] + momentum * direction[j]
            product[j] = direction[j]
        iteration += 1
    return step, np.sqrt(square), iteration


@kernel
def dual_descent(
    row_starts: Indices,
    columns: Indices,
    entries: Vector,
    norms: Vector,
    target: Vector,
    curvature: Vector,
    size: int,
    goal: float,
    stop: Indices,
) -> tuple[Array, int]:
    """Return a β near the optimum, by coordinate descent on the dual, and the rows that it read.

    β is Σ α t z, and at the optimum α = curvature × max(0, 1 − t z·β) in every row. A sweep takes
    the rows in a shuffled order, and ends the descent if the violations of that, in the norm that
    bounds β's error, are under `goal`. `norms` and `curvature` cover all rows. Nothing is proved.
    """
    beta = np.zeros(size)
    alpha = np.zeros(len(target))
    order = np.empty(len(target), np.int64)
    n_kept = 0
    for row in range(len(target)):
        order[n_kept] = row
        n_kept += curvature[row] > 0.0
    state = 1
    n_read = 0
    n_sweeps = 0
    largest_violation = np.inf
    earlier_square = np.inf
    while not is_set(stop):
        for i in range(n_kept):
            state = state * 48271 % 2147483647  # Park and Miller's generator
            j = i + (state * (n_kept - i) >> 31)
            order[i], order[j] = order[j], order[i]
        far_outside = -_SHRINKING_MARGIN * largest_violation
        largest_violation = 0.0
        square = 0.0
        n_swept = n_kept
        n_kept = 0
        for i in range(n_swept):
            row = order[i]
            shortfall = 1.0 - target[row] * _row_dot(row_starts, columns, entries, row, beta)
            order[n_kept] = row
            n_kept += alpha[row] > 0.0 or shortfall > far_outside
            if alpha[row] > 0.0 or shortfall > 0.0:
                violation = shortfall - alpha[row] / curvature[row]
                change = max(violation / (norms[row] ** 2 + 1.0 / curvature[row]), -alpha[row])
                alpha[row] += change
                _add_row(row_starts, columns, entries, row, change * target[row], beta)
                largest_violation = max(largest_violation, abs(violation))
                square += curvature[row] * violation * violation
        n_read += n_swept
        n_sweeps += 1
        if not square > goal * goal:
            break
        if n_sweeps % _PATIENCE == 1:
            if not 4.0 * square < earlier_square:
                break
            earlier_square = square
    return beta, n_read


@subroutine
def _row_dot(row_starts: Array, columns: Array, entries: Array, row: int, vector: Array) -> float:
    """Return the product of one row with a dense vector."""
    total = 0.0
    for k in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
        total += entries[k] * vector[np.uint64(columns[k])]
    return total


@subroutine
def _add_row(
    row_starts: Array, columns: Array, entries: Array, row: int, factor: float, total: Array
) -> None:
    """Add a multiple of one row to the dense vector `total`."""
    for k in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
        total[np.uint64(columns[k])] += factor * entries[k]
