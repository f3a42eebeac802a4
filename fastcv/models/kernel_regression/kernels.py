"""Means of y under Gaussian weights, for several bandwidths at once."""

import numpy as np

from fastcv.arrays import Array, FloatArray
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel, subroutine
from fastcv.kernels.vector_math import exp_negative

# Lines of weights in one product with y: enough for BLAS to reuse y when there are many targets.
_TILE_LINES = 16
_LARGEST = float(np.finfo(np.float64).max)


@kernel
def gaussian_means(
    points: Matrix,
    owners: Indices,
    dropped: Indices,
    starts: Indices,
    columns: Matrix,
    y: Matrix,
    weight: Vector,
    bandwidths: Vector,
) -> tuple[FloatArray, FloatArray]:
    """Means (points, bandwidths, targets), and the sums of their weights (points, bandwidths).

    `columns` is Xᵀ. Point i ignores the rows in list `owners[i]` of `dropped` and `starts`.
    """
    n_rows = len(weight)
    n_bandwidths = len(bandwidths)
    means = np.empty((len(points), n_bandwidths, y.shape[1]))
    masses = np.empty((len(points), n_bandwidths))
    step = max(1, _TILE_LINES // n_bandwidths)
    tile = np.empty((step * n_bandwidths, n_rows))
    totals = np.empty(len(tile))
    kept = np.empty(n_rows)
    excess = np.empty(n_rows)
    for first in range(0, len(points), step):
        count = min(step, len(points) - first)
        for k in range(count):
            i = first + k
            for j in range(n_rows):
                kept[j] = weight[j]
            for position in range(starts[owners[i]], starts[owners[i] + 1]):
                kept[dropped[position]] = 0.0
            nearest = _excess_squares(points[i], columns, kept, excess)
            for b in range(n_bandwidths):
                rate = min(0.5 / bandwidths[b] ** 2, _LARGEST)
                line = k * n_bandwidths + b
                totals[line] = _weigh(excess, rate, kept, tile[line])
                masses[i, b] = totals[line] * np.exp(-rate * nearest)
        sums = np.dot(tile[: count * n_bandwidths], y)
        for line in range(len(sums)):
            i = first + line // n_bandwidths
            b = line % n_bandwidths
            for target in range(y.shape[1]):
                means[i, b, target] = sums[line, target] / totals[line]
    return means, masses


@subroutine
def _excess_squares(point: Array, columns: Array, kept: Array, excess: Array) -> float:
    """The least squared distance to a kept row. `excess` gets what each row's exceeds it by.

    The nearest row then has an exponent of 0, so no bandwidth makes every weight vanish.
    """
    for j in range(len(excess)):
        excess[j] = 0.0
    for k in range(len(point)):
        column = columns[k]
        value = point[k]
        for j in range(len(excess)):
            difference = column[j] - value
            excess[j] += difference * difference
    nearest = np.inf
    for j in range(len(excess)):
        if excess[j] < nearest and kept[j] > 0:
            nearest = excess[j]
    for j in range(len(excess)):
        excess[j] = abs(excess[j] - nearest)
    return nearest


@subroutine
def _weigh(excess: Array, rate: float, kept: Array, line: Array) -> float:
    total = 0.0
    for j in range(len(line)):
        value = kept[j] * exp_negative(rate * excess[j])
        line[j] = value
        total += value
    return total
