"""Folds whose held-out rows can be ranked against each other.

A ranking metric compares pairs of rows of different classes. Holding rows out moves the class prior
against them, so two rows can be compared only if one model scored both, or if their models were
trained on the same number of rows of each class. docs/ranking.md has the method and its study.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto

import numpy as np

from fastcv.arrays import IntArray, Segments, indices
from fastcv.folds.folds import Folds

# The draws have a seed of their own, so that leave-one-out gives one result whatever the user's is.
_SEED = 0
# Bundles train on about nine tenths of the rows, and so score nearly the model that the folds do.
_USUAL_BUNDLES = 10
# Folds are bundled anew until there are this many bundles for each fold, within these limits.
_BUNDLES_PER_FOLD = 1.5
_LEAST_BUNDLINGS = 3
_MOST_BUNDLINGS = 10
# Under rebalanced leave-one-out, each row of a pair still trains the other's model. On noise that
# takes 0.014 to 0.028 from the AUC at 60 rows, and half of that at 200. Bundles have no such bias.
_FEW_ROWS = 150
# A forecast is ranked against those of this many folds, so its model is only a little out of date.
_USUAL_FOLDS_AHEAD = 10


class Pairing(Enum):
    """Where a ranking metric finds its pairs of rows."""

    WITHIN_FOLDS = auto()
    """The folds hold pairs."""
    REBALANCED = auto()
    """Within each repeat, after every fold is trained again on the same class counts."""
    BUNDLED = auto()
    """Within bundles of folds, each of which is held out as one."""
    IN_TIME = auto()
    """Within the rows of several folds in a row, as the first one's model scores them."""

    @property
    def needs_second_run(self) -> bool:
        return self is not Pairing.WITHIN_FOLDS


def pairing_of(
    folds: Folds, codes: IntArray, groups: IntArray | None, may_bundle_rows: bool = True
) -> Pairing:
    """`codes` numbers each row's class, and `groups` its group.

    `may_bundle_rows` is False for a model that is fast only on folds of one row.
    """
    if len(folds) == len(folds.pools) or _hold_pairs(folds, codes, groups):
        return Pairing.WITHIN_FOLDS
    if folds.in_time_order:
        return Pairing.IN_TIME
    if not (folds.complementary and folds.are_partitions):
        return Pairing.REBALANCED
    if folds.tests.single_rows and not (may_bundle_rows and folds.n_rows <= _FEW_ROWS):
        return Pairing.REBALANCED
    return Pairing.BUNDLED


def _hold_pairs(folds: Folds, codes: IntArray, groups: IntArray | None) -> bool:
    """Whether the pairs within the folds stand for all the rows."""
    tests = folds.tests
    if tests.single_rows:
        return False
    totals = np.bincount(codes)
    counts = tests.tally(codes[tests.rows], len(totals))
    mixed = np.count_nonzero(counts, axis=1) > 1
    if mixed.all():
        return True
    if groups is not None and len(folds) == groups.max() + 1 and folds.are_partitions:
        return False  # a group of one class would count for nothing
    rarest = counts[:, totals.argmin()]
    return bool(2 * rarest[mixed].sum() >= rarest.sum())


def spare_rows(codes: IntArray) -> IntArray:
    """For each class, the row that leaves when a row of another class is held out.

    The row of a class of one is never spare, and has −1.
    """
    stream = np.random.default_rng(_SEED)
    spare = np.full(codes.max() + 1, -1)
    for code in range(len(spare)):
        rows = np.flatnonzero(codes == code)
        if len(rows) > 1:
            spare[code] = stream.choice(rows)
    return spare


def rebalanced(folds: Folds, codes: IntArray) -> Folds:
    """The same tests, with each class cut to the fewest training rows that any fold has of it.

    All folds give up their rows in one order, which starts with the spare rows.
    """
    n_classes = int(codes.max()) + 1
    fewest = np.maximum(folds.train_tally(codes, n_classes).min(axis=0), 1)
    priority = np.random.default_rng(_SEED).permutation(folds.n_rows)
    spare = spare_rows(codes)
    priority[spare[spare >= 0]] = folds.n_rows

    def draw(fold: int) -> IntArray:
        rows = folds.train(fold)
        kept = np.ones(len(rows), dtype=bool)
        for code, places in enumerate(Segments.by_code(codes[rows], n_classes)):
            surplus = np.argsort(priority[rows[places]], kind="stable")[fewest[code] :]
            kept[places[surplus]] = False
        return rows[kept]

    return folds.with_training_rows(draw)


def bundled(folds: Folds, codes: IntArray) -> Folds | None:
    """Partitions whose folds are unions of the given ones, each with rows of every class.

    Each given repeat has the same number of them, in a row. The result is None where
    some class lies in a single fold, as no model can then be both trained and tested on it.
    """
    totals = np.bincount(codes)
    holds = folds.tests.tally(codes[folds.tests.rows], len(totals)) > 0
    repeats = folds.by_repeat()
    n_folds = min(map(len, repeats))
    fewest_holders = min(holds[chosen].sum(axis=0).min() for chosen in repeats)
    n_bundles = int(min(fewest_holders, max(_USUAL_BUNDLES, n_folds // _USUAL_BUNDLES)))
    if n_bundles < 2:
        return None
    wanted = np.clip(_BUNDLES_PER_FOLD * n_folds / n_bundles, _LEAST_BUNDLINGS, _MOST_BUNDLINGS)
    n_bundlings = max(1, int(wanted / len(repeats)))
    # Folds are dealt in turn, those that hold the rarest class first.
    stratum = holds[:, np.argsort(totals, kind="stable")].argmax(axis=1)
    stream = np.random.default_rng(_SEED)
    ids = np.empty((len(repeats) * n_bundlings, folds.n_rows), dtype=np.int64)
    for number, own in enumerate(ids):
        chosen = repeats[number // n_bundlings]
        tests = folds.tests.select(chosen)
        order = np.lexsort((stream.random(len(chosen)), stratum[chosen]))
        bundle = np.empty(len(chosen), dtype=np.int64)
        bundle[order] = indices(len(chosen)) % n_bundles
        own[tests.rows] = tests.spread(bundle)
    return Folds.from_ids(ids, n_bundles)


def looking_ahead(folds: Folds, codes: IntArray) -> Folds:
    """Folds in time order, each tested on the rows of the next few folds as well as its own.

    With a rare class they look further, to take in about two of its rows, and fewer are kept.
    """
    tests = folds.tests
    in_order = np.argsort(tests.reduce(tests.rows, np.minimum), kind="stable")
    fewest_holders = (tests.tally(codes[tests.rows], codes.max() + 1) > 0).sum(axis=0).min()
    length = max(_USUAL_FOLDS_AHEAD, 2 * len(folds) // max(1, fewest_holders))
    firsts = indices(len(folds))[:: length // _USUAL_FOLDS_AHEAD]
    windows = [np.unique(tests.select(np.sort(in_order[k : k + length])).rows) for k in firsts]
    longer = folds.testing(in_order[firsts], Segments.of(windows))
    return replace(longer, repeat_starts=np.array([0, len(windows)]), in_time_order=True)


def without_rows(folds: Folds, chosen: IntArray, absent: IntArray) -> Folds:
    """The chosen folds of one row each, in the numbering of X less the absent rows.

    No chosen fold holds out an absent row, and the folds are complementary.
    """
    rows = folds.tests.rows[chosen]
    shift = np.searchsorted(np.sort(absent), rows)
    return Folds(
        n_rows=folds.n_rows - len(absent),
        tests=Segments(rows - shift, indices(len(rows) + 1)),
        repeat_starts=np.unique(np.searchsorted(chosen, folds.repeat_starts)),
    )
