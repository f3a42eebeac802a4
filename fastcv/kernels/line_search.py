"""The work on each row in a step of conjugate gradients, for any loss.

Predictors, slopes and curvatures are (folds, predictors, rows), and weights (folds, rows). `moves`
is (folds × predictors, rows): the change in the predictors for a step of length 1.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, Matrix32, Stack, Vector, kernel

# A smaller change counts as none, which keeps float32 products clear of the slow subnormal numbers.
_SMALLEST_CHANGE = 1e-27


@kernel
def moved(predictors: Stack, moves: Matrix32, lengths: Vector) -> Array:
    """Return the predictors after a step of each fold's length."""
    n_folds, n_predictors, n_rows = predictors.shape
    result = np.empty((n_folds, n_predictors, n_rows))
    for f in range(n_folds):
        length = lengths[f]
        for k in range(n_predictors):
            line = f * n_predictors + k
            for j in range(n_rows):
                result[f, k, j] = predictors[f, k, j] + length * moves[line, j]
    return result


@kernel
def curvature_along(curvatures: Stack, weights: Matrix, moves: Matrix32) -> Array:
    """Return the second derivative of each fold's loss along its moves, (folds,).

    With several predictors the `curvatures` are probabilities, and a row adds the variance of its
    moves under them.
    """
    n_folds, n_predictors, n_rows = curvatures.shape
    result = np.empty(n_folds)
    for f in range(n_folds):
        mean_moves = np.zeros(n_rows)
        if n_predictors > 1:
            for k in range(n_predictors):
                line = f * n_predictors + k
                for j in range(n_rows):
                    mean_moves[j] += curvatures[f, k, j] * moves[line, j]
        total = 0.0
        for k in range(n_predictors):
            line = f * n_predictors + k
            for j in range(n_rows):
                move = moves[line, j] - mean_moves[j]
                total += weights[f, j] * curvatures[f, k, j] * move * move
        result[f] = total
    return result


@kernel
def slope_changes(new: Stack, old: Stack, weights: Matrix, moves: Matrix32) -> tuple[Array, Array]:
    """Return the weighted changes in the slopes, and each fold's sum of them times its moves.

    The first is float32, in the shape of `moves`. The second is (folds,).
    """
    n_folds, n_predictors, n_rows = new.shape
    changes = np.empty((n_folds * n_predictors, n_rows), np.float32)
    along_moves = np.empty(n_folds)
    for f in range(n_folds):
        total = 0.0
        for k in range(n_predictors):
            line = f * n_predictors + k
            for j in range(n_rows):
                change = weights[f, j] * (new[f, k, j] - old[f, k, j])
                changes[line, j] = 0.0 if abs(change) < _SMALLEST_CHANGE else change
                total += change * moves[line, j]
        along_moves[f] = total
    return changes, along_moves
