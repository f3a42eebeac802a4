"""Solves all pairs of classes of a fold, and forms each entry of its kernel matrix once.

A pair's matrix has three blocks: one between its classes, which no other pair needs, and one within
each class, which all pairs of that class share. x is the dual variables. A row has one in the pair
of its own class with each other class, and its bound on |x| is C times its weight.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import add
from fastcv.kernels.stopping import is_set
from fastcv.models.svm.kernels.dual import solve_each
from fastcv.models.svm.kernels.working_set import RANGE_TOLERANCES, kernel_block

# Held-out rows that are predicted at a time, so that their block of the kernel stays in cache.
_BLOCK_ROWS = 128


@kernel
def solve_fold(
    Z: Matrix,
    centre: Vector,
    kind: int,
    parameters: Vector,
    train: Indices,
    class_starts: Indices,
    bounds: Matrix,
    starts: Stack,
    held_out: Indices,
    tolerance: float,
    stop: Indices,
) -> tuple[Array, Array]:
    """Solve every pair of classes for each candidate's `bounds`, (candidates, training rows).

    `train` lists the rows of Z that have weight, class after class, as `class_starts` divides them.
    `starts` is x / bound, (training rows, classes, candidates). If it has no rows, each candidate
    starts from the one before.

    Return x / bound, shaped like `starts`, and the decision values, (candidates, held-out rows,
    pairs). Those are NaN if the optimum was not reached, or if libsvm may take another intercept.
    """
    n_classes = len(class_starts) - 1
    n_candidates = len(bounds)
    relative_x = np.zeros((len(train), n_classes, n_candidates))
    slopes = np.zeros((len(train), n_classes, n_candidates))
    intercepts = np.full((n_candidates, n_classes * (n_classes - 1) // 2), np.nan)
    within = []
    for a in range(n_classes):
        rows = train[class_starts[a] : class_starts[a + 1]]
        within.append(kernel_block(Z, rows, rows, centre, kind, parameters, stop))

    pair = 0
    for a in range(n_classes):
        for b in range(a + 1, n_classes):
            if is_set(stop):
                break
            rows_of_a = train[class_starts[a] : class_starts[a + 1]]
            rows_of_b = train[class_starts[b] : class_starts[b + 1]]
            between = kernel_block(Z, rows_of_a, rows_of_b, centre, kind, parameters, stop)
            size = len(rows_of_a) + len(rows_of_b)
            K = np.empty((size, size))
            _join_blocks(within[a], between, within[b], K)
            # Each row's position in `train`, and the class that it faces.
            positions = np.empty(size, np.int64)
            rivals = np.empty(size, np.int64)
            target = np.empty(size)
            for i in range(size):
                is_of_a = i < len(rows_of_a)
                positions[i] = i + (class_starts[a] if is_of_a else class_starts[b + 1] - size)
                rivals[i] = b if is_of_a else a
                target[i] = 1.0 if is_of_a else -1.0
            bound = np.empty((1, size))
            start = np.zeros(size)
            no_cache = np.zeros((2, size))
            for candidate in range(n_candidates):
                for i in range(size):
                    bound[0, i] = bounds[candidate, positions[i]]
                    if len(starts):
                        start[i] = starts[positions[i], rivals[i], candidate]
                x, fitted, ranges, is_flat = solve_each(
                    K, target, 0.0, True, bound, start, no_cache, tolerance, stop
                )
                has_equal_bounds = True
                for i in range(size):
                    has_equal_bounds &= bound[0, i] == bound[0, 0]
                    start[i] = x[0, i] / bound[0, i]
                    relative_x[positions[i], rivals[i], candidate] = start[i]
                    slopes[positions[i], rivals[i], candidate] = 0.0 if is_flat[0] else x[0, i]
                if has_equal_bounds or ranges[0, 1] - ranges[0, 0] <= RANGE_TOLERANCES * tolerance:
                    middle = (ranges[0, 0] + ranges[0, 1]) / 2.0
                    intercepts[candidate, pair] = fitted[0, 0] if is_flat[0] else middle
            pair += 1

    values = np.empty((n_candidates, len(held_out), intercepts.shape[1]))
    flat_slopes = slopes.reshape(len(train), n_classes * n_candidates)
    for first in range(0, len(held_out), _BLOCK_ROWS):
        batch = held_out[first : first + _BLOCK_ROWS]
        cross_kernel = kernel_block(Z, train, batch, centre, kind, parameters, stop)
        if is_set(stop):
            break
        _predict(cross_kernel, class_starts, flat_slopes, intercepts, values, first)
    return relative_x, values


@subroutine
def _join_blocks(first: Array, between: Array, second: Array, K: Array) -> None:
    """Write the symmetric matrix with these two diagonal blocks and this upper one into K."""
    n_first = len(first)
    for i in range(n_first):
        row = K[i]
        for j in range(n_first):
            row[j] = first[i, j]
        row = K[i, n_first:]
        for j in range(len(second)):
            row[j] = between[i, j]
    for i in range(len(second)):
        row = K[n_first + i]
        for j in range(n_first):
            row[j] = between[j, i]
        row = K[n_first + i, n_first:]
        for j in range(len(second)):
            row[j] = second[i, j]


@allocating
def _predict(
    cross_kernel: Array,
    class_starts: Array,
    slopes: Array,
    intercepts: Array,
    values: Array,
    first_row: int,
) -> None:
    """Write some held-out rows' decision values into `values`, from `first_row` on.

    `cross_kernel` is (training rows, those rows), and `slopes` is x, (training rows, classes ×
    candidates).
    """
    n_classes = len(class_starts) - 1
    n_candidates = len(intercepts)
    n_rows = cross_kernel.shape[1]
    # Each class's part of the sum Σ x K, against each rival and for each candidate.
    parts = np.zeros((n_classes, slopes.shape[1], n_rows))
    for a in range(n_classes):
        for i in range(class_starts[a], class_starts[a + 1]):
            for column in range(slopes.shape[1]):
                if slopes[i, column] != 0.0:
                    add(parts[a, column], slopes[i, column], cross_kernel[i])
    for candidate in range(n_candidates):
        pair = 0
        for a in range(n_classes):
            for b in range(a + 1, n_classes):
                of_a = parts[a, b * n_candidates + candidate]
                of_b = parts[b, a * n_candidates + candidate]
                for j in range(n_rows):
                    value = of_a[j] + of_b[j] + intercepts[candidate, pair]
                    values[candidate, first_row + j, pair] = value
                pair += 1
