"""The greedy rule by which `StratifiedGroupKFold` gives each group a fold."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, Vector, strict_kernel


@strict_kernel
def deal_groups(counts: Matrix, totals: Vector, n_splits: int) -> Array:
    """Each group in turn joins the fold that leaves the classes' shares most even.

    `counts` is (groups, classes). Rounding decides ties, so the sums are in NumPy's order.
    """
    n_groups, n_classes = counts.shape
    held = np.zeros((n_splits, n_classes))
    shares = np.zeros((n_splits, n_classes))
    sizes = np.zeros(n_splits)
    folds = np.zeros(n_groups, np.int64)
    for group in range(n_groups):
        least = np.inf
        best = 0
        for fold in range(n_splits):
            spread = 0.0
            for k in range(n_classes):
                before = shares[fold, k]
                shares[fold, k] = (held[fold, k] + counts[group, k]) / totals[k]
                total = squares = 0.0
                for other in range(n_splits):
                    total += shares[other, k]
                for other in range(n_splits):
                    gap = shares[other, k] - total / n_splits
                    squares += gap * gap
                spread = spread + np.sqrt(squares / n_splits)
                shares[fold, k] = before
            spread /= n_classes
            close = abs(spread - least) <= 1e-8 + 1e-5 * least
            if spread < least or (close and sizes[fold] < sizes[best]):
                least = spread
                best = fold
        folds[group] = best
        for k in range(n_classes):
            held[best, k] += counts[group, k]
            sizes[best] += counts[group, k]
            shares[best, k] = held[best, k] / totals[k]
    return folds
