"""Newton's method on subsets of the columns, for a loss of linear predictors with an L2 penalty.

    minimise Σ_i w_i loss(z_i·β, y_i) + ½ Σ_j penalty_j β_j²

z ends in a constant, for the intercept. The softmax has a predictor for each class, and the other
losses have one. A *slope* or a *curvature* is a row's weight times its loss's first or second
derivative. A *move* is the change in a row's predictor for a step of length 1. g is the gradient,
and H the Hessian. docs/methods/subsets.md proves the bound on the error.
"""

from typing import Annotated, NamedTuple

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import (
    Indices,
    Matrix,
    Vector,
    allocating,
    kernel,
    numba_type_of,
    subroutine,
)
from fastcv.kernels.quadratic import add, dot, factor, solve_factored
from fastcv.kernels.subsets import (
    Columns,
    add_weighted_gram,
    held_out_rows,
    invert_factor,
    line_of,
    mirror,
    read_block,
    training_rows,
    transposed,
)
from fastcv.kernels.tiles import TILE
from fastcv.kernels.vector_math import exp, exp_negative, from_ordered_bits, ordered_bits
from fastcv.models.glm.logistic.kernels import binary
from fastcv.models.glm.tweedie.kernels import tweedie

LOGISTIC, SOFTMAX, TWEEDIE, SQUARED_HINGE = range(4)
# A fit that needs more steps than this has, as a rule, no optimum.
_MAX_STEPS = 100
_MAX_LINE_STEPS = 30
# A line search ends where the derivative along the step has fallen to this part of its first value.
_FLAT_ENOUGH = 0.25
# The Hessian is kept for as long as each step shrinks the gradient to this part, and no predictor
# has moved by more than this since it was formed.
_CONTRACTION = 0.15
_MAX_DRIFT = 1.5
# The bound on the error holds only where it is under this.
_PROVABLE = 0.25
# A Hessian with a larger inflation is singular but for rounding.
_MAX_INFLATION = 1e11
# What rounding adds to any error, as a part of the largest training predictor or of 1.
_ROUNDING = 1e-14


class Objective(NamedTuple):
    """The problem that each subset solves, and how accurately."""

    loss: int
    power: float
    """Tweedie's."""
    targets: Matrix
    """(predictors, rows): 0 or 1 for a logit, ±1 for the hinge, or the number to predict."""
    penalties: Vector
    """(folds or 1,): on each slope."""
    constant: float
    """The value of the intercept's column, or 0 for no intercept."""
    intercept_share: float
    """The penalty on that column, as a part of a slope's."""
    tolerance: float
    only_labels: bool
    """Whether it is enough that no held-out row's label can change."""


_Objective = Annotated[Objective, numba_type_of(Objective)]


@kernel
def solve_subsets(
    data: Columns,
    objective: _Objective,
    folds: Indices,
    columns: Indices,
    starts: Indices,
    start: Matrix,
) -> tuple[Array, Array, Array, float]:
    """Solve the subsets, which are `columns` cut at `starts`, on each of some consecutive folds.

    A fold starts from the subset's last fold, and the first from `start` unless that is empty.

    Returns
    -------
    values : (subsets, predictors, held-out rows)
    errors : (subsets, folds)
        A bound on each value's distance from the optimum's, or infinity.
    coefficients : (predictors, columns + 1)
        Of the last subset on the last fold.
    coefficient_error : float
    """
    n_subsets = len(starts) - 1
    n_predictors = len(objective.targets)
    first_entry = data.test_starts[folds[0]]
    values = np.empty((n_subsets, n_predictors, data.test_starts[folds[-1] + 1] - first_entry))
    errors = np.empty((n_subsets, len(folds)))
    # Each subset's coefficients, end to end.
    all_coefficients = np.zeros((len(columns) + n_subsets) * n_predictors)
    for k in range(len(start)):
        for a in range(start.shape[1]):
            all_coefficients[k * start.shape[1] + a] = start[k, a]
    beta = all_coefficients[:0]
    coefficient_error = 0.0
    for f in range(len(folds)):
        fold = folds[f]
        train, weights = training_rows(data, fold)
        test = held_out_rows(data, fold)
        first = data.test_starts[fold] - first_entry
        targets = np.zeros((n_predictors, len(weights)))
        for k in range(n_predictors):
            for i in range(len(train)):
                targets[k, i] = objective.targets[k, train[i]]
        penalty = objective.penalties[line_of(objective.penalties, fold)]
        for s in range(n_subsets):
            subset = columns[starts[s] : starts[s + 1]]
            Z = read_block(data, fold, subset, train, 1)
            test_Z = read_block(data, fold, subset, test, 1)
            _fill(Z[len(subset), : len(train)], objective.constant)
            _fill(test_Z[len(subset), : len(test)], objective.constant)
            offset = (starts[s] + s) * n_predictors
            beta = all_coefficients[offset : offset + (len(subset) + 1) * n_predictors]
            held_out = np.empty((n_predictors, len(test)))
            errors[s, f], coefficient_error = _minimise(
                objective, Z, targets, weights, penalty, test_Z, beta, held_out
            )
            for k in range(n_predictors):
                for i in range(len(test)):
                    values[s, k, first + i] = held_out[k, i]
            if not errors[s, f] < np.inf:
                _fill(beta, 0.0)
    coefficients = np.empty((n_predictors, len(beta) // n_predictors))
    for j in range(len(beta)):
        coefficients[j // coefficients.shape[1], j % coefficients.shape[1]] = beta[j]
    return values, errors, coefficients, coefficient_error


@allocating
def _minimise(
    objective: Objective,
    Z: Array,
    targets: Array,
    weights: Array,
    penalty: float,
    test_Z: Array,
    beta: Array,
    held_out: Array,
) -> tuple[float, float]:
    """Move `beta` to the optimum, and write the `held_out` predictors, (predictors, rows).

    Z and `test_Z` have the training rows and the held-out ones as their columns. `beta` has each
    predictor's coefficients, end to end. Return bounds on the errors of the predictors and of the
    coefficients, which are infinite if none is proved.
    """
    n_predictors = len(targets)
    size = len(beta) // n_predictors
    penalties = np.empty(len(beta))
    for j in range(len(beta)):
        penalties[j] = penalty
        if j % size == size - 1:  # with no intercept, any penalty holds its coefficient at 0
            penalties[j] = penalty * objective.intercept_share if objective.constant else 1.0
    rows = transposed(Z)
    predictors = np.empty(targets.shape)
    slopes = np.empty(targets.shape)
    curvatures = np.empty(targets.shape)
    moves = np.empty(targets.shape)
    gradient = np.empty(len(beta))
    step = np.empty(len(beta))
    H = np.empty((0, 0))
    R = np.empty((len(beta), len(beta)))
    _predict(Z, beta, predictors)
    _derivatives(objective, predictors, targets, weights, slopes, curvatures)

    # A curvature changes by a factor of at most e^(steepness × the largest move).
    steepness = 2.0 if objective.loss == SOFTMAX else 1.0
    is_hinge = objective.loss == SQUARED_HINGE
    reach = -1.0
    coefficient_reach = np.inf
    if is_hinge:
        reach = _reach(Z, test_Z, penalties, size)
    drift = np.inf
    last_decrement = np.inf
    for _ in range(_MAX_STEPS):
        for j in range(len(beta)):
            gradient[j] = dot(slopes[j // size], Z[j % size]) + penalties[j] * beta[j]
        rounding = _ROUNDING * max(_largest(predictors), 1.0)
        if is_hinge:  # the penalty alone bounds H from below
            distance = 0.0
            for j in range(len(beta)):
                distance += gradient[j] ** 2 / penalties[j]
            error = reach * np.sqrt(distance) + rounding
            if _is_enough(objective, error, test_Z, beta, held_out):
                return error, np.sqrt(distance / penalty) + rounding

        decrement = np.inf
        if drift <= _MAX_DRIFT and not is_hinge:
            decrement = _newton_step(R, gradient, step)
        if not decrement < _CONTRACTION * last_decrement:
            H = _hessian(objective, Z, rows, weights, curvatures, penalties)
            factor(H, np.arange(len(beta)), len(beta), 0.0, R, np.zeros(1, np.int64))
            decrement = _newton_step(R, gradient, step)
            drift = 0.0
            reach = reach if is_hinge else -1.0
        last_decrement = decrement
        _predict(Z, step, moves)
        largest_move = _largest(moves)
        if not largest_move < np.inf:
            break

        # The error is about the largest move, so a proof is tried only once that is small enough.
        if not is_hinge and _is_enough(objective, 4.0 * largest_move, test_Z, beta, held_out):
            if reach < 0.0:
                reach, coefficient_reach = _reaches(Z, test_Z, H, R, size)
            distance = 2.0 * decrement * exp(steepness * drift)
            error = reach * distance + rounding
            if _is_enough(objective, error, test_Z, beta, held_out):
                return error, coefficient_reach * distance + rounding
            if reach == np.inf:
                break
        length = _line_search(
            objective, predictors, moves, targets, weights, slopes, curvatures,
            dot(gradient, step), beta, step, penalties,
        )  # fmt: skip
        add(beta, length, step)
        drift += length * largest_move
    _predict(test_Z, beta, held_out)
    return np.inf, np.inf


@subroutine
def _is_enough(
    objective: Objective, error: float, test_Z: Array, beta: Array, held_out: Array
) -> bool:
    """Return whether this error is small enough. If so, `held_out` has the predictors."""
    if not error <= (_PROVABLE if objective.only_labels else objective.tolerance):
        return False
    _predict(test_Z, beta, held_out)
    if error <= objective.tolerance:
        return True
    for i in range(held_out.shape[1]):
        if len(held_out) == 1:
            lead = 2.0 * abs(held_out[0, i])
        else:
            best = -np.inf
            second = -np.inf
            for k in range(len(held_out)):
                second = max(second, min(best, held_out[k, i]))
                best = max(best, held_out[k, i])
            lead = best - second
        if not lead > 2.0 * error:
            return False
    return True


@subroutine
def _newton_step(R: Array, gradient: Array, step: Array) -> float:
    """Write −H⁻¹g into `step`, given RᵀR = H, and return √(gᵀH⁻¹g)."""
    for j in range(len(step)):
        step[j] = -gradient[j]
    solve_factored(R, len(step), step)
    return np.sqrt(abs(dot(step, gradient)))


@subroutine
def _line_search(
    objective: Objective,
    predictors: Array,
    moves: Array,
    targets: Array,
    weights: Array,
    slopes: Array,
    curvatures: Array,
    first_derivative: float,
    beta: Array,
    step: Array,
    penalties: Array,
) -> float:
    """Move the predictors along the step until the objective is nearly flat. Return its length.

    The slopes and curvatures are left as they are there. The objective is convex, so the secant
    method on its derivative needs no value of the loss.
    """
    low = 0.0
    low_derivative = first_derivative
    high = np.inf
    high_derivative = np.inf
    length = 0.0
    trial = 1.0
    for _ in range(_MAX_LINE_STEPS):
        for k in range(len(predictors)):
            add(predictors[k], trial - length, moves[k])
        length = trial
        _derivatives(objective, predictors, targets, weights, slopes, curvatures)
        derivative = 0.0
        for k in range(len(predictors)):
            derivative += dot(slopes[k], moves[k])
        for j in range(len(beta)):
            derivative += penalties[j] * (beta[j] + length * step[j]) * step[j]
        # A derivative that is no more than rounding error would lead the search astray.
        if abs(derivative) <= -_FLAT_ENOUGH * first_derivative or _largest(moves) < 1e-9:
            break
        if derivative < 0.0:
            low = length
            low_derivative = derivative
        else:
            high = length
            high_derivative = derivative
        if high == np.inf:
            trial = 2.0 * length
        else:
            share = low_derivative / (low_derivative - high_derivative)
            trial = low + (high - low) * (min(share, 0.9) if share > 0.1 else 0.1)
    return length


@subroutine
def _derivatives(
    objective: Objective,
    predictors: Array,
    targets: Array,
    weights: Array,
    slopes: Array,
    curvatures: Array,
) -> None:
    """Write each row's slope and curvature. The softmax has probabilities for curvatures."""
    t = predictors[0]
    y = targets[0]
    slope = slopes[0]
    curvature = curvatures[0]
    power = objective.power
    if objective.loss == LOGISTIC:
        for i in range(len(t)):
            first, second = binary.derivatives(t[i], y[i], binary.exponential(t[i]), 0.0)
            slope[i] = weights[i] * first
            curvature[i] = weights[i] * second
    elif objective.loss == TWEEDIE:
        for i in range(len(t)):
            first, second = tweedie.derivatives(t[i], y[i], exp(t[i]), power)
            slope[i] = weights[i] * first
            curvature[i] = weights[i] * second
    elif objective.loss == SQUARED_HINGE:
        for i in range(len(t)):
            curvature[i] = 2.0 * weights[i] if y[i] * t[i] < 1.0 else 0.0
            slope[i] = curvature[i] * (t[i] - y[i])
    else:
        _softmax(predictors, curvatures, slope)
        for k in range(len(predictors)):
            for i in range(len(t)):
                slopes[k, i] = weights[i] * (curvatures[k, i] - targets[k, i])


@subroutine
def _softmax(logits: Array, probabilities: Array, work: Array) -> None:
    """Write the probabilities of these logits. Both are (classes, rows), and `work` is (rows,)."""
    _fill(work, -np.inf)
    for k in range(len(logits)):
        for i in range(len(work)):
            work[i] = max(work[i], logits[k, i])
    for k in range(len(logits)):
        for i in range(len(work)):
            probabilities[k, i] = exp_negative(work[i] - logits[k, i])
    _fill(work, 0.0)
    for k in range(len(logits)):
        add(work, 1.0, probabilities[k])
    for k in range(len(logits)):
        for i in range(len(work)):
            probabilities[k, i] /= work[i]


@allocating
def _hessian(
    objective: Objective, Z: Array, rows: Array, weights: Array, curvatures: Array, penalties: Array
) -> Array:
    """Return H. `rows` is the transpose of Z.

    The softmax's loss is flat along a change that all classes share, and no gradient has a part
    along it. So H is given curvature there, which changes no step.
    """
    n_predictors = len(curvatures)
    size = len(penalties) // n_predictors
    work = np.empty((size, TILE))
    if objective.loss != SOFTMAX:
        H = np.zeros((size, len(Z)))
        add_weighted_gram(Z, curvatures[0], rows, work, H)
        mirror(H, size)
    else:
        H = np.zeros((len(penalties), len(penalties)))
        pair_weights = np.empty(len(weights))
        for k in range(n_predictors):
            for other in range(k):
                for i in range(len(weights)):
                    pair_weights[i] = weights[i] * curvatures[k, i] * curvatures[other, i]
                block = np.zeros((size, len(Z)))
                add_weighted_gram(Z, pair_weights, rows, work, block)
                mirror(block, size)
                # Each row of blocks adds up to zero, as the probabilities add up to 1.
                for a in range(size):
                    entries = block[a, :size]
                    for row, column, sign in (
                        (k, k, 1.0), (other, other, 1.0), (k, other, -1.0), (other, k, -1.0),
                    ):  # fmt: skip
                        add(H[row * size + a, column * size : (column + 1) * size], sign, entries)
        for a in range(size):
            lift = 0.0
            for k in range(n_predictors):
                lift += H[k * size + a, k * size + a] / n_predictors**2
            for k in range(n_predictors):
                for other in range(n_predictors):
                    H[k * size + a, other * size + a] += lift
    for j in range(len(penalties)):
        H[j, j] += penalties[j]
    return H


@allocating
def _reaches(Z: Array, test_Z: Array, H: Array, R: Array, size: int) -> tuple[float, float]:
    """Return how far a predictor, and a coefficient, can move for a change of 1 in H's norm.

    Both are infinite if H is singular but for rounding.
    """
    inverse = np.zeros((len(R), (len(R) + 7) // 8 * 8))
    invert_factor(R, len(R), inverse)
    diagonal = np.empty(len(R))
    inflation = 0.0
    largest_entry = 0.0
    for j in range(len(R)):
        diagonal[j] = H[j, j]
        inverse_entry = dot(inverse[j], inverse[j])
        inflation += H[j, j] * inverse_entry if H[j, j] > 0.0 else np.inf
        largest_entry = max(largest_entry, inverse_entry)
    if not inflation < _MAX_INFLATION:
        return np.inf, np.inf
    return np.sqrt(inflation) * _reach(Z, test_Z, diagonal, size), np.sqrt(largest_entry)


@allocating
def _reach(Z: Array, test_Z: Array, diagonal: Array, size: int) -> float:
    """Return the largest √Σ z_j² / diagonal_j of any row z, training or held out, and predictor."""
    largest = 0.0
    for block in (Z, test_Z):
        squares = np.zeros((len(diagonal) // size, block.shape[1]))
        for j in range(len(diagonal)):
            z = block[j % size]
            square = squares[j // size]
            reciprocal = 1.0 / diagonal[j]
            for i in range(len(z)):
                square[i] += reciprocal * z[i] ** 2
        largest = max(_largest(squares), largest)
    return np.sqrt(largest)


@subroutine
def _predict(Z: Array, beta: Array, predictors: Array) -> None:
    """Write z·β for the first rows of Z into `predictors`, (predictors, those rows)."""
    size = len(beta) // len(predictors)
    for k in range(len(predictors)):
        line = predictors[k]
        _fill(line, 0.0)
        for a in range(size):
            add(line, beta[k * size + a], Z[a])


@subroutine
def _largest(matrix: Array) -> float:
    """Return the largest absolute entry, or NaN if there is one."""
    bits = ordered_bits(0.0)
    for k in range(len(matrix)):
        for i in range(matrix.shape[1]):
            bits = max(bits, ordered_bits(abs(matrix[k, i])))
    return from_ordered_bits(bits)


@subroutine
def _fill(vector: Array, value: float) -> None:
    for i in range(len(vector)):
        vector[i] = value
