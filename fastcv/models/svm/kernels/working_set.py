"""Blocks of a kernel matrix, and the dual on just the rows near the margin.

Those rows are the working set. x is the dual variables, and a row's bound on |x| is C times its
weight: 0 if it is held out. A fit is flat if it gives every row the same value.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import dot
from fastcv.kernels.stopping import PRODUCT_WORK, is_set
from fastcv.kernels.vector_math import exp_negative
from fastcv.models.svm.kernels.dual import solve_each

LINEAR, POLYNOMIAL, RBF = range(3)
# A range of optimal intercepts that is this many tolerances wide is real, not the solver's error.
RANGE_TOLERANCES = 1e4
# The bisection on margin gaps stops at this width, because tied rows can't be separated.
_GAP_RESOLUTION = 1e-3
# Where gamma |z|² is above this, expanding |a − b|² leaves the kernel under 11 digits.
MAX_EXPONENT = 1e5
# Rows in a block of the kernel that is only multiplied by a vector, so that it stays in cache.
_BLOCK_ROWS = 128
# An exponential or a power costs about this many multiply-adds of a product of matrices.
_ENTRY_WORK = 200


@kernel
def block(
    Z: Matrix,
    left: Indices,
    right: Indices,
    centre: Vector,
    kind: int,
    parameters: Vector,
    stop: Indices,
) -> Array:
    """Return the kernel between two lists of Z's rows, (left, right), after subtracting `centre`.

    `kind` is `LINEAR`, `POLYNOMIAL` or `RBF`, and `parameters` are gamma, coef0 and degree.
    """
    return kernel_block(Z, left, right, centre, kind, parameters, stop)


@kernel
def solve_folds(
    Z: Stack,
    centres: Matrix,
    kind: int,
    parameters: Matrix,
    target: Vector,
    is_classifier: bool,
    bounds: Matrix,
    start: Matrix,
    options: Vector,
    stop: Indices,
) -> tuple[Array, Array, Array, Array]:
    """Solve the dual for each fold's `bounds`, (folds, rows), on a growing working set of rows.

    Z has one matrix for all folds, or one for each. `start`, (2, rows), has each row's x / bound,
    and its margin gap: how far it is from having a loss. While any row outside the working set has
    a loss, the rows with the smallest gaps join the set. `options` holds, in this order:

    - epsilon: the half-width of a regressor's tube, in which a row has no loss.
    - tolerance: the allowed violation of the optimality conditions.
    - band: the first working set has the rows whose margin gap is under this.
    - margin_width: the unit of the margin gaps.
    - min_growth: a round adds up to about this many rows, or as many as the set has if more.
    - max_rows: the largest working set that fits in memory.

    Return x / bounds and the decision values, both (folds, rows), the range of optimal
    intercepts, (folds, 2), and whether each fit is flat. The range is NaN if the solve failed, and
    infinite if the working set would exceed `max_rows` rows.
    """
    epsilon, tolerance, band, margin_width, min_growth, max_rows = options[:6]
    n_folds, n_rows = bounds.shape
    relative_x = np.zeros((n_folds, n_rows))
    values = np.full((n_folds, n_rows), np.nan)
    ranges = np.full((n_folds, 2), np.nan)
    flat_folds = np.zeros(n_folds, np.bool_)
    for fold in range(n_folds):
        X = Z[min(fold, len(Z) - 1)]
        bound = bounds[fold]
        fold_relative_x = relative_x[fold]
        value = values[fold]
        is_working = np.empty(n_rows, np.bool_)
        margin_gap = np.empty(n_rows)
        for i in range(n_rows):
            is_working[i] = bound[i] > 0.0 and start[1, i] < band
            fold_relative_x[i] = start[0, i]
        while is_working.sum() <= max_rows:
            rows = np.flatnonzero(is_working)
            others = np.flatnonzero(~is_working)
            K = kernel_block(X, rows, rows, centres[fold], kind, parameters[fold], stop)
            cached_x_and_Kx = np.zeros((2, len(rows)))
            working_bounds = bound[rows].reshape(1, -1)
            x, working_values, intercept_range, is_flat = solve_each(
                K,
                target[rows],
                epsilon,
                is_classifier,
                working_bounds,
                fold_relative_x[rows],
                cached_x_and_Kx,
                tolerance,
                stop,
            )
            if is_set(stop):
                return relative_x, values, ranges, flat_folds
            flat_folds[fold] = is_flat[0]
            # The rows outside the working set could narrow a range of intercepts.
            if (
                not intercept_range[0, 1] - intercept_range[0, 0] <= RANGE_TOLERANCES * tolerance
                and len(rows) < (bound > 0.0).sum()
            ):
                is_working = bound > 0.0
                continue
            ranges[fold, 0] = intercept_range[0, 0]
            ranges[fold, 1] = intercept_range[0, 1]
            if np.isnan(intercept_range[0, 0]):
                break
            for position in range(len(rows)):
                fold_relative_x[rows[position]] = x[0, position] / working_bounds[0, position]
                value[rows[position]] = working_values[0, position]
                margin_gap[rows[position]] = np.inf
            # Predict the other rows from the support vectors, and see whether any has a loss.
            support = np.flatnonzero(x[0])
            min_margin_gap = np.inf
            support_rows = rows[support]
            duals = x[0][support]
            intercept = (intercept_range[0, 0] + intercept_range[0, 1]) / 2.0
            for first in range(0, len(others), _BLOCK_ROWS):
                if is_set(stop):
                    break
                batch = others[first : first + _BLOCK_ROWS]
                cross_kernel = kernel_block(
                    X, batch, support_rows, centres[fold], kind, parameters[fold], stop
                )
                for position, i in enumerate(batch):
                    fold_relative_x[i] = 0.0
                    value[i] = (
                        working_values[0, 0]
                        if flat_folds[fold]
                        else dot(cross_kernel[position], duals) + intercept
                    )
                    margin = (
                        target[i] * value[i] - 1.0
                        if is_classifier
                        else epsilon - abs(target[i] - value[i])
                    )
                    margin_gap[i] = margin / margin_width if bound[i] > 0.0 else np.inf
                    min_margin_gap = min(min_margin_gap, margin_gap[i])
            if not min_margin_gap < 0.0:
                break
            # Bisect for the margin gap under which few enough rows join.
            edge = band
            max_added = max(min_growth, len(rows))
            while (margin_gap < edge).sum() > max_added and edge - min_margin_gap > _GAP_RESOLUTION:
                edge = (edge + min_margin_gap) / 2.0
            is_working |= margin_gap < edge
        else:
            ranges[fold, 0] = -np.inf
            ranges[fold, 1] = np.inf
    return relative_x, values, ranges, flat_folds


@allocating
def kernel_block(
    Z: Array, left: Array, right: Array, centre: Array, kind: int, parameters: Array, stop: Array
) -> Array:
    """Return the kernel between Z's `left` and `right` rows, after subtracting `centre`.

    This is the body of `block`, for other compiled code to call. The RBF kernel expands |a − b|²
    into products, unless the rows are so long that this would cancel. If `centre` is empty, Z holds
    those products, (rows, rows), in place of the rows.
    """
    n_columns = len(centre)
    gamma = parameters[0]
    coef0 = parameters[1]
    degree = int(parameters[2])
    A = np.empty((len(left), n_columns))
    B = np.empty((len(right), n_columns))
    A_squares = np.empty(len(left))
    B_squares = np.empty(len(right))
    largest_square = max(
        _gather_centred(Z, left, centre, A, A_squares),
        _gather_centred(Z, right, centre, B, B_squares),
    )
    if n_columns == 0:
        for i in range(len(left)):
            A_squares[i] = Z[left[i], left[i]]
        for j in range(len(right)):
            B_squares[j] = Z[right[j], right[j]]
    K = np.empty((len(left), len(right)))
    stripe_rows = max(1, PRODUCT_WORK // max(1, len(right) * (n_columns + _ENTRY_WORK)))
    for i in range(len(left) if len(right) else 0):
        if is_set(stop):
            break
        row = K[i]
        if n_columns == 0:
            products = Z[left[i]]
            for j in range(len(row)):
                row[j] = products[np.uint64(right[j])]
        elif i % stripe_rows == 0:  # `stop` is read between the stripes of the product
            np.dot(A[i : i + stripe_rows], B.T, K[i : i + stripe_rows])
        if kind == LINEAR:
            continue
        if kind == POLYNOMIAL:
            for j in range(len(row)):
                row[j] = (gamma * row[j] + coef0) ** degree
        elif gamma * largest_square < MAX_EXPONENT:
            for j in range(len(row)):
                row[j] = exp_negative(gamma * (A_squares[i] + B_squares[j] - 2.0 * row[j]))
        else:
            for j in range(len(row)):
                squared_distance = 0.0
                for k in range(n_columns):
                    squared_distance += (A[i, k] - B[j, k]) ** 2
                row[j] = exp_negative(gamma * squared_distance)
    return K


@subroutine
def _gather_centred(Z: Array, rows: Array, centre: Array, out: Array, squares: Array) -> float:
    """Fill `out` with the centred rows and `squares` with their |z|². Return the largest |z|²."""
    largest_square = 0.0
    for i in range(len(rows)):
        source = Z[rows[i]]
        centred = out[i]
        for k in range(len(centred)):
            centred[k] = source[k] - centre[k]
        squares[i] = dot(centred, centred)
        largest_square = max(largest_square, squares[i])
    return largest_square
