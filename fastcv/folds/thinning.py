"""Undersamples the larger classes among each fold's training rows."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import IntArray, Segments, indices
from fastcv.folds.folds import Folds

# 2.3 × 100 is 229.99999999999997, which must round down to 230.
_ROUNDING_MARGIN = 1 + 1e-12


def thinned(folds: Folds, codes: IntArray, ratio: float, seed: int) -> Folds:
    """Return folds with the same held-out rows, which train on a random part of the larger classes.

    `codes` has each row's class number. A class keeps at most `ratio` times as many rows as the
    rarest one that the fold trains on. Each fold has a random stream of its own, so its draw
    depends on its training labels alone.
    """
    n_classes = int(codes.max()) + 1

    def sort_by_class(rows: IntArray) -> list[IntArray]:
        rows = np.sort(rows)
        return [rows[positions] for positions in Segments.by_code(codes[rows], n_classes)]

    all_rows_by_class = sort_by_class(indices(folds.n_rows))
    no_rows_by_class = [indices(0)] * n_classes

    def thinned_train(fold: int) -> IntArray:
        # A class's training rows are its candidates, less those that are excluded.
        if folds.complementary:  # listing the training rows would cost O(n)
            candidates = all_rows_by_class
            excluded = sort_by_class(folds.test_sets[fold])
        else:
            candidates = sort_by_class(folds.train(fold))
            excluded = no_rows_by_class
        counts = [len(candidates[code]) - len(excluded[code]) for code in range(n_classes)]
        rarest_count = min((count for count in counts if count > 0), default=1)
        max_kept = int(min(ratio * rarest_count * _ROUNDING_MARGIN, max(counts)))
        rng = np.random.default_rng([seed, fold])
        kept = []
        for code, count in enumerate(counts):
            if count > max_kept:
                picks = np.sort(rng.choice(count, max_kept, replace=False, shuffle=False))
            else:
                picks = indices(count)
            kept.append(_pick_from_remaining(candidates[code], excluded[code], picks))
        return np.sort(np.concatenate(kept))

    return folds.with_training_rows(thinned_train)


def _pick_from_remaining(rows: IntArray, excluded: IntArray, picks: IntArray) -> IntArray:
    """Return `np.setdiff1d(rows, excluded)[picks]`, without building the difference.

    `excluded` is a part of `rows`, and both are sorted.
    """
    n_remaining_before_excluded = np.searchsorted(rows, excluded) - indices(len(excluded))
    n_skipped = np.searchsorted(n_remaining_before_excluded, picks, side="right")
    return rows[picks + n_skipped]
