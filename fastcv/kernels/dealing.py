"""The greedy rule by which `StratifiedGroupKFold` gives each group a fold."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, Vector, strict_kernel


@strict_kernel
def deal_groups(counts: Matrix, totals: Vector, n_splits: int) -> Array:
    """Return each group's fold, (groups,). In turn, each joins the fold where it spreads least.

    `counts`, (groups, classes), has each group's rows of each class, and `totals` its sums over the
    groups. The spread is the mean, over the classes, of the standard deviation of the folds' shares
    of that class. A tie, as `numpy.isclose` judges it, goes to the smaller fold. Rounding decides
    ties, so the sums are in NumPy's order.
    """
    n_groups, n_classes = counts.shape
    fold_counts = np.zeros((n_splits, n_classes))
    shares = np.zeros((n_splits, n_classes))
    fold_sizes = np.zeros(n_splits)
    fold_of_group = np.zeros(n_groups, np.int64)
    for group in range(n_groups):
        min_spread = np.inf
        best_fold = 0
        for fold in range(n_splits):
            spread = 0.0
            for k in range(n_classes):
                old_share = shares[fold, k]
                shares[fold, k] = (fold_counts[fold, k] + counts[group, k]) / totals[k]
                total = squares = 0.0
                for other in range(n_splits):
                    total += shares[other, k]
                for other in range(n_splits):
                    deviation = shares[other, k] - total / n_splits
                    squares += deviation * deviation
                spread = spread + np.sqrt(squares / n_splits)
                shares[fold, k] = old_share
            spread /= n_classes
            is_tie = abs(spread - min_spread) <= 1e-8 + 1e-5 * min_spread
            if spread < min_spread or (is_tie and fold_sizes[fold] < fold_sizes[best_fold]):
                min_spread = spread
                best_fold = fold
        fold_of_group[group] = best_fold
        for k in range(n_classes):
            fold_counts[best_fold, k] += counts[group, k]
            fold_sizes[best_fold] += counts[group, k]
            shares[best_fold, k] = fold_counts[best_fold, k] / totals[k]
    return fold_of_group
