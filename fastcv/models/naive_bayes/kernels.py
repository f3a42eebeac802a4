"""Each held-out row's distance from each class, under its own fold's means and variances."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Stack, kernel


@kernel
def squared_distances(X: Matrix, starts: Indices, means: Stack, precisions: Stack) -> Array:
    """Return Σ (x − mean)² × precision over the columns, (rows, classes).

    Fold f has the rows of X from `starts[f]` to `starts[f + 1]`. The means and the precisions are
    (folds, classes, columns).
    """
    n_folds, n_classes, n_columns = means.shape
    distances = np.zeros((X.shape[0], n_classes))
    for fold in range(n_folds):
        for row in range(starts[fold], starts[fold + 1]):
            for k in range(n_classes):
                total = 0.0
                for column in range(n_columns):
                    deviation = X[row, column] - means[fold, k, column]
                    total += deviation * deviation * precisions[fold, k, column]
                distances[row, k] = total
    return distances
