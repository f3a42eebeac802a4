"""Blocks of a kernel matrix, and the dual on just the rows near the margin."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import dot
from fastcv.kernels.stopping import PRODUCT_WORK, is_set
from fastcv.kernels.vector_math import exp_negative
from fastcv.models.svm.kernels.dual import solve_each

LINEAR, POLYNOMIAL, RBF = range(3)
# Where gamma |z|² is above this, expanding |a − b|² leaves the kernel under 11 digits.
_MOST_EXPONENT = 1e5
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
    """The kernel between two lists of rows, less `centre`. It has a gamma, coef0 and degree."""
    return _block(Z, left, right, centre, kind, parameters, stop)


@kernel
def solve_folds(
    Z: Stack,
    centres: Matrix,
    kind: int,
    parameters: Matrix,
    target: Vector,
    signed: bool,
    costs: Matrix,
    start: Matrix,
    options: Vector,
    stop: Indices,
) -> tuple[Array, Array, Array, Array]:
    """For each fold: each row's share of its cost and decision value, the intercept's range, and
    whether the fit is flat.

    Z has a matrix for all folds or for each. `start` has the shares and each row's slack. The
    first working set has the rows whose slack is under the band. Any other that turns out to have a
    loss joins it, with up to `gain` more. The range is infinite if it would have over `most` rows.
    """
    epsilon, tolerance, band, width, gain, most = options[:6]
    n_folds, n = costs.shape
    shares = np.zeros((n_folds, n))
    values = np.full((n_folds, n), np.nan)
    ranges = np.full((n_folds, 2), np.nan)
    flat = np.zeros(n_folds, np.bool_)
    for f in range(n_folds):
        X = Z[min(f, len(Z) - 1)]
        cost = costs[f]
        share = shares[f]
        value = values[f]
        working = np.empty(n, np.bool_)
        slack = np.empty(n)
        for i in range(n):
            working[i] = cost[i] > 0.0 and start[1, i] < band
            share[i] = start[0, i]
        while working.sum() <= most:
            rows = np.flatnonzero(working)
            others = np.flatnonzero(~working)
            K = _block(X, rows, rows, centres[f], kind, parameters[f], stop)
            known = np.zeros((2, len(rows)))
            own = cost[rows].reshape(1, -1)
            x, found, ends, is_flat = solve_each(
                K, target[rows], epsilon, signed, own, share[rows], known, tolerance, stop
            )
            if is_set(stop):
                return shares, values, ranges, flat
            flat[f] = is_flat[0]
            # The rows outside the working set could narrow a range of intercepts.
            if not ends[0, 1] - ends[0, 0] <= 1e4 * tolerance and len(rows) < (cost > 0.0).sum():
                working = cost > 0.0
                continue
            ranges[f, 0] = ends[0, 0]
            ranges[f, 1] = ends[0, 1]
            if np.isnan(ends[0, 0]):
                break
            for a in range(len(rows)):
                share[rows[a]] = x[0, a] / own[0, a]
                value[rows[a]] = found[0, a]
                slack[rows[a]] = np.inf
            support = np.flatnonzero(x[0])
            least = np.inf
            columns = rows[support]
            duals = x[0][support]
            intercept = (ends[0, 0] + ends[0, 1]) / 2.0
            for first in range(0, len(others), _BLOCK_ROWS):
                if is_set(stop):
                    break
                some = others[first : first + _BLOCK_ROWS]
                between = _block(X, some, columns, centres[f], kind, parameters[f], stop)
                for a, i in enumerate(some):
                    share[i] = 0.0
                    value[i] = found[0, 0] if flat[f] else dot(between[a], duals) + intercept
                    margin = (
                        target[i] * value[i] - 1.0
                        if signed
                        else epsilon - abs(target[i] - value[i])
                    )
                    slack[i] = margin / width if cost[i] > 0.0 else np.inf
                    least = min(least, slack[i])
            if not least < 0.0:
                break
            edge = band
            while (slack < edge).sum() > max(gain, len(rows)) and edge - least > 1e-3:
                edge = (edge + least) / 2.0
            working |= slack < edge
        else:
            ranges[f, 0] = -np.inf
            ranges[f, 1] = np.inf
    return shares, values, ranges, flat


@allocating
def _block(
    Z: Array, left: Array, right: Array, centre: Array, kind: int, parameters: Array, stop: Array
) -> Array:
    p = Z.shape[1]
    gamma = parameters[0]
    constant = parameters[1]
    degree = int(parameters[2])
    A = np.empty((len(left), p))
    B = np.empty((len(right), p))
    a = np.empty(len(left))
    b = np.empty(len(right))
    farthest = max(_gather(Z, left, centre, A, a), _gather(Z, right, centre, B, b))
    K = np.empty((len(left), len(right)))
    stripe = max(1, PRODUCT_WORK // max(1, len(right) * (p + _ENTRY_WORK)))
    for i in range(len(left) if len(right) else 0):
        if is_set(stop):
            break
        if i % stripe == 0:
            np.dot(A[i : i + stripe], B.T, K[i : i + stripe])
        if kind == LINEAR:
            continue
        row = K[i]
        if kind == POLYNOMIAL:
            for j in range(len(row)):
                row[j] = (gamma * row[j] + constant) ** degree
        elif gamma * farthest < _MOST_EXPONENT:
            for j in range(len(row)):
                row[j] = exp_negative(gamma * (a[i] + b[j] - 2.0 * row[j]))
        else:
            for j in range(len(row)):
                total = 0.0
                for k in range(p):
                    total += (A[i, k] - B[j, k]) ** 2
                row[j] = exp_negative(gamma * total)
    return K


@subroutine
def _gather(Z: Array, rows: Array, centre: Array, out: Array, squares: Array) -> float:
    farthest = 0.0
    for i in range(len(rows)):
        source = Z[rows[i]]
        line = out[i]
        for k in range(len(line)):
            line[k] = source[k] - centre[k]
        squares[i] = dot(line, line)
        farthest = max(farthest, squares[i])
    return farthest
