"""The oracle for ranking metrics: every pair of rows, in a loop. Nothing here comes from fastcv."""

import numpy as np

from tests import naive


def rebalanced_splits(y, rows=None):
    """Leave-one-out of these rows, where each fold also gives up one row of every other class."""
    stream = np.random.default_rng(0)
    spare = {label: stream.choice(np.flatnonzero(y == label)) for label in np.unique(y)}
    splits = []
    for row in range(len(y)) if rows is None else rows:
        absent = [row, *(spare[other] for other in spare if other != y[row])]
        splits.append((np.delete(np.arange(len(y)), absent), np.array([row])))
    return splits


def count_pairs(scores, is_positive):
    """How many pairs are in the right order, with a tie as a half, and how many there are."""
    gaps = scores[is_positive][:, None] - scores[~is_positive]
    return (gaps > 0).sum() + (gaps == 0).sum() / 2, gaps.size


def positive_scores(model, X, y, splits, method):
    found = naive.responses(naive.converged(model), X, y, splits, method)
    return found[:, 1] if found.ndim == 2 else found


def auc(model, X, y, splits, method="decision_function"):
    """Of one repeat. The greater label is positive."""
    is_positive = y == y.max()
    if all(len(test) == 1 for _, test in splits):
        scores = positive_scores(model, X, y, rebalanced_splits(y), method)
        won, pairs = count_pairs(scores, is_positive)
        return won / pairs
    counts = []
    for train, test in splits:
        scores = positive_scores(model, X, y, [(train, test)], method)
        counts.append(count_pairs(scores, is_positive[test]))
    won, pairs = np.sum(counts, axis=0)
    return won / pairs


def mean_auc(model, X, y, cv, method="decision_function"):
    """Over the repeats of a splitter that holds out every row in each."""
    splits = list(cv.split(X, y))
    size = len(splits) // getattr(cv, "n_repeats", 1)
    repeats = [splits[first : first + size] for first in range(0, len(splits), size)]
    return np.mean([auc(model, X, y, repeat, method) for repeat in repeats])
