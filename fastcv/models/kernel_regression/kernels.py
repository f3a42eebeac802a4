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
    list_of_point: Indices,
    dropped: Indices,
    dropped_starts: Indices,
    columns: Matrix,
    y: Matrix,
    weight: Vector,
    bandwidths: Vector,
) -> tuple[FloatArray, FloatArray]:
    """Return y's weighted means, (points, bandwidths, targets), and the sums of their weights.

    Row j weighs weight[j] · exp(−distance² / (2 bandwidth²)) at a point. `columns` is Xᵀ. Point i
    ignores the rows in list `list_of_point[i]`, where list f is
    `dropped[dropped_starts[f]:dropped_starts[f + 1]]`. The sums are (points, bandwidths).
    """
    n_rows = len(weight)
    n_bandwidths = len(bandwidths)
    means = np.empty((len(points), n_bandwidths, y.shape[1]))
    masses = np.empty((len(points), n_bandwidths))
    points_per_tile = max(1, _TILE_LINES // n_bandwidths)
    # A line of the tile has the weights of all rows, for one point and one bandwidth.
    tile = np.empty((points_per_tile * n_bandwidths, n_rows))
    totals = np.empty(len(tile))
    kept_weight = np.empty(n_rows)
    excess = np.empty(n_rows)
    for first in range(0, len(points), points_per_tile):
        n_points = min(points_per_tile, len(points) - first)
        for k in range(n_points):
            i = first + k
            for j in range(n_rows):
                kept_weight[j] = weight[j]
            for position in range(
                dropped_starts[list_of_point[i]], dropped_starts[list_of_point[i] + 1]
            ):
                kept_weight[dropped[position]] = 0.0
            min_square = _excess_squares(points[i], columns, kept_weight, excess)
            for band in range(n_bandwidths):
                decay = min(0.5 / bandwidths[band] ** 2, _LARGEST)
                line = k * n_bandwidths + band
                totals[line] = _weigh(excess, decay, kept_weight, tile[line])
                masses[i, band] = totals[line] * np.exp(-decay * min_square)
        sums = np.dot(tile[: n_points * n_bandwidths], y)
        for line in range(len(sums)):
            i = first + line // n_bandwidths
            band = line % n_bandwidths
            for target in range(y.shape[1]):
                means[i, band, target] = sums[line, target] / totals[line]
    return means, masses


@subroutine
def _excess_squares(point: Array, columns: Array, kept_weight: Array, excess: Array) -> float:
    """Return the least squared distance from the point to a row that has weight.

    Fill `excess` with how far each row's squared distance exceeds it. The nearest row then has an
    exponent of 0, so no bandwidth makes every weight vanish.
    """
    for j in range(len(excess)):
        excess[j] = 0.0
    for k in range(len(point)):
        column = columns[k]
        value = point[k]
        for j in range(len(excess)):
            difference = column[j] - value
            excess[j] += difference * difference
    min_square = np.inf
    for j in range(len(excess)):
        if excess[j] < min_square and kept_weight[j] > 0:
            min_square = excess[j]
    for j in range(len(excess)):
        excess[j] = abs(excess[j] - min_square)
    return min_square


@subroutine
def _weigh(excess: Array, decay: float, kept_weight: Array, weights: Array) -> float:
    """Fill `weights` with kept_weight · exp(−decay · excess), and return their sum."""
    total = 0.0
    for j in range(len(weights)):
        value = kept_weight[j] * exp_negative(decay * excess[j])
        weights[j] = value
        total += value
    return total
