"""Folds whose held-out rows can be ranked against each other.

A ranking metric compares pairs of rows of different classes. Holding rows out moves the class prior
against them, so two rows can be compared only if one model scored both, or if their models were
trained on the same number of rows of each class. Where the user's folds have too few such pairs, a
second cross-validation is run on folds from here. docs/methods/auc.md has the method and its study.

Throughout, `codes` has each row's class number, (rows,). A *bundle* is several of the user's folds
that are held out together.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto

import numpy as np

from fastcv.arrays import Array, IntArray, Segments, indices
from fastcv.folds.folds import Folds

# The draws have a seed of their own, so that leave-one-out gives one result whatever the user's is.
_SEED = 0
# Bundles train on about nine tenths of the rows, and so score nearly the model that the folds do.
_USUAL_BUNDLES = 10
# Folds are bundled anew until there are this many bundles for each fold, within these limits.
_BUNDLES_PER_FOLD = 1.5
_MIN_BUNDLINGS = 3
_MAX_BUNDLINGS = 10
# Under rebalanced leave-one-out, each row of a pair still trains the other's model. On noise that
# takes 0.014 to 0.028 from the AUC at 60 rows, and half of that at 200. Bundles have no such bias.
_FEW_ROWS = 150
# A forecast is ranked against those of this many folds, so its model is only a little out of date.
_USUAL_FOLDS_AHEAD = 10


class PairSource(Enum):
    """Where a ranking metric finds its pairs of rows."""

    WITHIN_FOLDS = auto()
    """Within the user's own folds."""
    REBALANCED = auto()
    """Within each repeat, after every fold is trained again on the same class counts."""
    BUNDLED = auto()
    """Within bundles of folds, each of which is held out as one."""
    IN_TIME = auto()
    """Within the rows of several consecutive folds, as the first one's model scores them."""

    @property
    def needs_second_run(self) -> bool:
        """Whether the estimator must be cross-validated again, on other folds."""
        return self is not PairSource.WITHIN_FOLDS


def pairing_of(
    folds: Folds, codes: IntArray, groups: IntArray | None, may_bundle_rows: bool = True
) -> PairSource:
    """Choose where a ranking metric is to find its pairs of rows, for these folds.

    `groups` has each row's group number, if there are groups. `may_bundle_rows` is False for a
    model that is fast only on folds of one row.
    """
    each_fold_is_a_pool = len(folds) == len(folds.pools)
    if each_fold_is_a_pool or _have_enough_pairs(folds, codes, groups):
        return PairSource.WITHIN_FOLDS
    if folds.in_time_order:
        return PairSource.IN_TIME
    if not (folds.complementary and folds.are_partitions):
        return PairSource.REBALANCED
    if not folds.test_sets.single_rows:
        return PairSource.BUNDLED
    if may_bundle_rows and folds.n_rows <= _FEW_ROWS:
        return PairSource.BUNDLED
    return PairSource.REBALANCED


def _held_out_counts(folds: Folds, codes: IntArray) -> Array:
    """Return how many rows of each class each fold holds out, (folds, classes)."""
    return folds.test_sets.tally(codes[folds.test_sets.rows], n_codes=codes.max() + 1)


def _have_enough_pairs(folds: Folds, codes: IntArray, groups: IntArray | None) -> bool:
    """Return whether the pairs within the folds stand for all the rows.

    They do if at least half of the rarest class's held-out rows share their fold with another
    class. Under leave-one-group-out, every fold must have several classes.
    """
    if folds.test_sets.single_rows:
        return False
    counts = _held_out_counts(folds, codes)
    has_several_classes = np.count_nonzero(counts, axis=1) > 1
    if has_several_classes.all():
        return True
    if groups is not None and len(folds) == groups.max() + 1 and folds.are_partitions:
        return False  # a group of one class would count for nothing
    rarest_class = np.bincount(codes).argmin()
    rarest_counts = counts[:, rarest_class]
    return bool(2 * rarest_counts[has_several_classes].sum() >= rarest_counts.sum())


def spare_rows(codes: IntArray) -> IntArray:
    """Draw one row of each class, (classes,), to drop when a row of another class is held out.

    Every fold of leave-one-out then lacks one row of each class. A class of a single row can't
    spare it, and has −1. Every call gives the same rows.
    """
    rng = np.random.default_rng(_SEED)
    spare = np.full(codes.max() + 1, -1)
    for code in range(len(spare)):
        class_rows = np.flatnonzero(codes == code)
        if len(class_rows) > 1:
            spare[code] = rng.choice(class_rows)
    return spare


def rebalanced(folds: Folds, codes: IntArray) -> Folds:
    """Return folds with the same held-out rows, which all train on the same class counts.

    Each class is cut to the fewest training rows that any fold has of it, but not to none. All
    folds give up their rows in one random order, which starts with the `spare_rows`.
    """
    n_classes = int(codes.max()) + 1
    n_kept = np.maximum(folds.train_tally(codes, n_classes).min(axis=0), 1)
    # The rows with the highest ranks are dropped first.
    drop_rank = np.random.default_rng(_SEED).permutation(folds.n_rows)
    spare = spare_rows(codes)
    drop_rank[spare[spare >= 0]] = folds.n_rows

    def rebalanced_train(fold: int) -> IntArray:
        train = folds.train(fold)
        is_kept = np.ones(len(train), dtype=bool)
        for code, positions in enumerate(Segments.by_code(codes[train], n_classes)):
            by_rank = np.argsort(drop_rank[train[positions]], kind="stable")
            surplus = by_rank[n_kept[code] :]
            is_kept[positions[surplus]] = False
        return train[is_kept]

    return folds.with_training_rows(rebalanced_train)


def bundled(folds: Folds, codes: IntArray) -> Folds | None:
    """Return repeated k-fold splits whose folds are bundles, each with rows of every class.

    `folds` must be partitions. Each of their repeats is bundled the same number of times, and each
    bundling is one repeat of the result, in order. The result is None if some class lies in a
    single fold, as no model can then be both trained and tested on it.
    """
    holds_class = _held_out_counts(folds, codes) > 0
    repeats = folds.by_repeat()
    n_folds = min(len(repeat) for repeat in repeats)
    fewest_folds_with_a_class = min(holds_class[repeat].sum(axis=0).min() for repeat in repeats)
    usual_n_bundles = max(_USUAL_BUNDLES, n_folds // _USUAL_BUNDLES)
    n_bundles = int(min(fewest_folds_with_a_class, usual_n_bundles))
    if n_bundles < 2:
        return None
    n_bundlings = np.clip(_BUNDLES_PER_FOLD * n_folds / n_bundles, _MIN_BUNDLINGS, _MAX_BUNDLINGS)
    bundlings_per_repeat = max(1, int(n_bundlings / len(repeats)))

    # Folds are dealt to the bundles in turn, those that hold the rarest class first.
    classes_by_rarity = np.argsort(np.bincount(codes), kind="stable")
    stratum = holds_class[:, classes_by_rarity].argmax(axis=1)
    rng = np.random.default_rng(_SEED)
    bundle_of_row = np.empty((len(repeats) * bundlings_per_repeat, folds.n_rows), dtype=np.int64)
    for bundling in range(len(bundle_of_row)):
        repeat = repeats[bundling // bundlings_per_repeat]
        dealing_order = np.lexsort((rng.random(len(repeat)), stratum[repeat]))
        bundle_of_fold = np.empty(len(repeat), dtype=np.int64)
        bundle_of_fold[dealing_order] = indices(len(repeat)) % n_bundles
        test_sets = folds.test_sets.select(repeat)
        bundle_of_row[bundling, test_sets.rows] = test_sets.spread(bundle_of_fold)
    return Folds.from_ids(bundle_of_row, n_bundles)


def looking_ahead(folds: Folds, codes: IntArray) -> Folds:
    """Return folds in time order, each tested on the rows of the next few folds and on its own.

    With a rare class the windows are longer, to take in about two folds that hold it. Only every
    few folds then start a window.
    """
    test_sets = folds.test_sets
    first_rows = test_sets.reduce(test_sets.rows, np.minimum)
    by_time = np.argsort(first_rows, kind="stable")
    fewest_folds_with_a_class = (_held_out_counts(folds, codes) > 0).sum(axis=0).min()
    window_length = max(_USUAL_FOLDS_AHEAD, 2 * len(folds) // max(1, fewest_folds_with_a_class))
    stride = window_length // _USUAL_FOLDS_AHEAD
    window_starts = indices(len(folds))[::stride]
    windows = []
    for start in window_starts:
        folds_in_window = np.sort(by_time[start : start + window_length])
        windows.append(np.unique(test_sets.select(folds_in_window).rows))
    longer = folds.tested_on(by_time[window_starts], Segments.of(windows))
    return replace(longer, repeat_starts=np.array([0, len(windows)]), in_time_order=True)


def without_rows(folds: Folds, chosen: IntArray, absent: IntArray) -> Folds:
    """Return the chosen folds, renumbered for an X from which the `absent` rows are deleted.

    The folds must be complementary and hold out one row each, and no chosen fold may hold out an
    absent row.
    """
    held_out = folds.test_sets.rows[chosen]
    n_absent_before = np.searchsorted(np.sort(absent), held_out)
    return Folds(
        n_rows=folds.n_rows - len(absent),
        test_sets=Segments(held_out - n_absent_before, indices(len(held_out) + 1)),
        repeat_starts=np.unique(np.searchsorted(chosen, folds.repeat_starts)),
    )
