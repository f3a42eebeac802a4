"""Solves for a Newton step of the squared hinge on sparse rows, by conjugate gradients.

The Hessian is H = I + Σ curvature z zᵀ, over the rows z inside the margin. It is never formed.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Vector, kernel, subroutine
from fastcv.kernels.quadratic import dot
from fastcv.kernels.stopping import is_set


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
        _add_curvature_product(row_starts, columns, entries, rows, curvature, direction, product)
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


@subroutine
def _add_curvature_product(
    row_starts: Array,
    columns: Array,
    entries: Array,
    rows: Array,
    curvature: Array,
    vector: Array,
    total: Array,
) -> None:
    """Add Σ curvature z (z·vector) to `total`. Unsigned indices spare the test for negative ones."""
    for position in range(len(rows)):
        first = np.uint64(row_starts[rows[position]])
        end = np.uint64(row_starts[rows[position] + 1])
        factor = 0.0
        for k in range(first, end):
            factor += entries[k] * vector[np.uint64(columns[k])]
        factor *= curvature[position]
        for k in range(first, end):
            total[np.uint64(columns[k])] += factor * entries[k]
