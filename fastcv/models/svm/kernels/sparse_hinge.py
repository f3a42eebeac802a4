"""Iterations for the squared hinge, on the sparse rows z of a CSR matrix, and their line search.

    minimise Σ ½ curvature max(0, 1 − t z·β)² + ½ |β|²

1 − t z·β is a row's shortfall, and the row is active if that is positive. The Hessian is
H = I + Σ curvature z zᵀ over the active rows, and is never formed.
Unsigned indices spare the loops a test for negative ones.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import dot
from fastcv.kernels.stopping import is_set

SOLVED, UNFINISHED, FAILED = range(3)
MAX_TINY_STEPS = 5
"""After so many steps within the tolerance, only rounding can be changing the active rows."""

# Newton's method returns after so many products with H, so that its work can be counted.
_MAX_PRODUCTS = 2000
# A step reduces its residual by this many times the share of rows that the last step took across
# the margin, within these limits. More would be wasted on the wrong active rows.
_REDUCTION_PER_SHARE = 10.0
_LOOSEST_REDUCTION = 0.1
_TIGHTEST_REDUCTION = 1e-3
# The line search ends at this relative change in the length, which takes two or three iterations.
_LENGTH_RESOLUTION = 1e-2
_MAX_LINE_ITERATIONS = 60
# Coordinate descent gives up if so many sweeps don't halve its violation.
_PATIENCE = 8
# It sets a row aside that is this many times the largest violation outside the margin.
_SHRINKING_MARGIN = 2.0


@kernel
def newton_steps(
    row_starts: Indices,
    columns: Indices,
    entries: Vector,
    norms: Vector,
    target: Vector,
    curvature: Vector,
    start: Vector,
    rtol: float,
    diagonal_share: float,
    stop: Indices,
) -> tuple[Array, Array, int, int]:
    """Return β, every row's z·β, the outcome, and how many times a row was read.

    The first three arguments are a CSR matrix, whose rows have these `norms`. The outcome is
    `SOLVED` if every value is within `rtol` × max(1, |value|) of the optimum's, by the two tests of
    `hinge/factored.py`. After `UNFINISHED`, another call can go on from β.
    """
    n_rows = len(target)
    size = len(start)
    beta = np.empty(size)
    gradient = np.empty(size)
    values = np.empty(n_rows)
    shortfall = np.zeros(n_rows)
    gain = np.empty(n_rows)
    active = np.empty(n_rows, np.int64)
    for j in range(size):
        beta[j] = start[j]
    for row in range(n_rows):
        values[row] = _row_dot(row_starts, columns, entries, row, beta)
    n_read = n_rows
    n_products = 0
    n_tiny_steps = 0
    while n_products < _MAX_PRODUCTS and not is_set(stop):
        n_active = 0
        n_crossed = 0
        sensitivity = 0.0
        for row in range(n_rows):
            was_inside = shortfall[row] > 0.0
            shortfall[row] = 1.0 - target[row] * values[row]
            active[n_active] = row
            n_active += (curvature[row] > 0.0) & (shortfall[row] > 0.0)
            n_crossed += (curvature[row] > 0.0) & (was_inside != (shortfall[row] > 0.0))
            sensitivity = max(sensitivity, norms[row] / max(1.0, abs(values[row])))
        for j in range(size):
            gradient[j] = beta[j]
        for row in active[:n_active]:
            factor = -curvature[row] * target[row] * shortfall[row]
            _add_row(row_starts, columns, entries, row, factor, gradient)
        max_gradient = rtol / sensitivity
        if np.sqrt(dot(gradient, gradient)) <= max_gradient:
            return beta, values, SOLVED, n_read + n_active

        reduction = min(_REDUCTION_PER_SHARE * n_crossed / max(1, n_active), _LOOSEST_REDUCTION)
        change, residual, n_iterations = _conjugate_gradients(
            row_starts,
            columns,
            entries,
            active[:n_active],
            curvature,
            gradient,
            diagonal_share,
            0.0 if n_tiny_steps else max(reduction, _TIGHTEST_REDUCTION),
            max_gradient / 2.0,
            stop,
        )
        n_products += 1 + n_iterations
        n_read += n_rows + 2 * n_active * (1 + n_iterations)
        if n_iterations == 0 or not np.isfinite(residual):
            return beta, values, FAILED, n_read
        is_tiny = True
        keeps_sides = True
        for row in range(n_rows):
            gain[row] = target[row] * _row_dot(row_starts, columns, entries, row, change)
            is_tiny &= abs(gain[row]) <= rtol * max(1.0, abs(values[row]))
            keeps_side = (shortfall[row] > gain[row]) == (shortfall[row] > 0.0)
            keeps_sides &= keeps_side | (curvature[row] == 0.0)
        is_solved = is_tiny and keeps_sides and residual <= max_gradient / 2.0
        length = 1.0 if is_solved else _best_length(beta, change, curvature, shortfall, gain)
        for j in range(size):
            beta[j] += length * change[j]
        for row in range(n_rows):
            values[row] += length * target[row] * gain[row]
        n_tiny_steps += is_tiny
        if is_solved or n_tiny_steps > MAX_TINY_STEPS:
            return beta, values, SOLVED if is_solved else FAILED, n_read
    return beta, values, UNFINISHED, n_read


@kernel
def best_length(
    beta: Vector, change: Vector, curvature: Vector, shortfall: Vector, gain: Vector
) -> float:
    """Return the length at which the objective is least along β + length × `change`.

    A full step lowers each row's shortfall by its `gain`.
    """
    return _best_length(beta, change, curvature, shortfall, gain)


@subroutine
def _best_length(
    beta: Array, change: Array, curvature: Array, shortfall: Array, gain: Array
) -> float:
    """This is the body of `best_length`, for other compiled code to call.

    The derivative along the line is increasing and piecewise linear, so Newton's method finds its
    root, within a bracket.
    """
    penalty_slope = dot(beta, change)
    penalty_curvature = dot(change, change)
    low = 0.0
    high = np.inf
    length = 1.0
    for _ in range(_MAX_LINE_ITERATIONS):
        slope = penalty_slope + length * penalty_curvature
        second = penalty_curvature
        for row in range(len(gain)):
            remaining = shortfall[row] - length * gain[row]
            active_gain = curvature[row] * gain[row] if remaining > 0.0 else 0.0
            slope -= active_gain * remaining
            second += active_gain * gain[row]
        if slope > 0.0:
            high = length
        else:
            low = length
        guess = length - slope / second
        if abs(guess - length) <= _LENGTH_RESOLUTION * length:
            return guess
        length = guess if low < guess < high else (low + min(high, 4.0 * length)) / 2.0
    return low


@allocating
def _conjugate_gradients(
    row_starts: Array,
    columns: Array,
    entries: Array,
    active: Array,
    curvature: Array,
    gradient: Array,
    diagonal_share: float,
    reduction: float,
    floor: float,
    stop: Array,
) -> tuple[Array, float, int]:
    """Return the step that solves H step = −gradient, its residual's length, and the iterations.

    The preconditioner is I plus a share of the rest of H's diagonal. The solve ends when the
    preconditioned residual has fallen by the factor `reduction`, or the residual is under `floor`.
    """
    size = len(gradient)
    step = np.zeros(size)
    residual = np.empty(size)
    direction = np.empty(size)
    product = np.empty(size)
    inverse_diagonal = np.zeros(size)
    for row in active:
        for k in range(np.uint64(row_starts[row]), np.uint64(row_starts[row + 1])):
            inverse_diagonal[np.uint64(columns[k])] += curvature[row] * entries[k] * entries[k]
    for j in range(size):
        inverse_diagonal[j] = 1.0 / (1.0 + diagonal_share * inverse_diagonal[j])
        residual[j] = -gradient[j]
        direction[j] = inverse_diagonal[j] * residual[j]
        product[j] = direction[j]
    energy = dot(residual, direction)
    goal = reduction * reduction * energy
    square = dot(residual, residual)
    iteration = 0
    while energy > goal and square > floor * floor and iteration < _MAX_PRODUCTS:
        if is_set(stop):
            break
        for row in active:
            factor = curvature[row] * _row_dot(row_starts, columns, entries, row, direction)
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
