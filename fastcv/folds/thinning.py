"""Thins the classes of each fold's training rows."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import IntArray, Segments, indices
from fastcv.folds.folds import Folds

# 2.3 × 100 is 229.99999999999997, which must round down to 230.
_ROUNDING = 1 + 1e-12


def thinned(folds: Folds, codes: IntArray, ratio: float, seed: int) -> Folds:
    """The same folds, with no class above `ratio` times the rarest one that a fold trains on.

    Each fold has a random stream of its own, so its draw depends on its training labels alone.
    """
    n_classes = int(codes.max()) + 1

    def by_class(rows: IntArray) -> list[IntArray]:
        rows = np.sort(rows)
        return [rows[own] for own in Segments.by_code(codes[rows], n_classes)]

    everyone = by_class(indices(folds.n_rows))
    nobody = [indices(0)] * n_classes

    def draw(fold: int) -> IntArray:
        if folds.complementary:  # listing the training rows would cost O(n)
            members, held_out = everyone, by_class(folds.tests[fold])
        else:
            members = by_class(folds.train(fold))
            held_out = nobody
        counts = [len(rows) - len(out) for rows, out in zip(members, held_out, strict=True)]
        rarest = min(filter(None, counts), default=1)
        most = int(min(ratio * rarest * _ROUNDING, max(counts)))
        stream = np.random.default_rng([seed, fold])
        kept = []
        for rows, out, count in zip(members, held_out, counts, strict=True):
            picks = (
                stream.choice(count, most, replace=False, shuffle=False)
                if count > most
                else indices(count)
            )
            kept.append(_skipping(rows, out, np.sort(picks)))
        return np.sort(np.concatenate(kept))

    return folds.with_training_rows(draw)


def _skipping(rows: IntArray, out: IntArray, picks: IntArray) -> IntArray:
    """`setdiff1d(rows, out)[picks]`, where `out` is a part of `rows` and both are sorted."""
    kept_before = np.searchsorted(rows, out) - indices(len(out))
    return rows[picks + np.searchsorted(kept_before, picks, side="right")]
