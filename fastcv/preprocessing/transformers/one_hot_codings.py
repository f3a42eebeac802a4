"""Which columns `OneHotEncoder` makes of one input column, in each fold.

A *level* is one of the input's categories among all rows, numbered in the encoder's order. One last
number stands for any value that the user's `categories` leave out. Each output column is 1 on a set
of levels: on a single frequent one, or on the *pool* of infrequent ones. A *coding* is such a
choice of columns. It follows from how many training rows have each level, so many folds share one.
The *usual* coding is that of all rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from fastcv.arrays import BoolArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.compat.encoders import takes_unknown_for_infrequent
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.spare_columns import check_room
from fastcv.preprocessing.maps.trace import Imputation
from fastcv.warning_filters import ignoring


class Codings(NamedTuple):
    """The codings that some counts of levels lead to."""

    has_column: BoolArray
    """(codings, levels): whether the level has a column to itself."""
    is_pooled: BoolArray
    """(codings, levels): whether it is in the infrequent column. None is, if there is no such."""
    is_unknown: BoolArray
    """(codings, levels): whether the encoder has not heard of it."""
    fails: BoolArray
    """(codings,): whether scikit-learn raises, as it can't drop the level that `drop` names."""


@dataclass(frozen=True)
class CodingRule:
    """The encoder's rule for one input column."""

    encoder: BaseEstimator
    """Fitted on all rows."""
    position: int
    """Of the input column."""

    @property
    def n_levels(self) -> int:
        """The number of levels, with the last one for values that are not listed."""
        return len(self.encoder.categories_[self.position]) + 1

    def codings(self, counts: IntArray) -> Codings:
        """Return the coding for each line of `counts`, (codings, levels), of training rows."""
        if isinstance(self.encoder.categories, str):
            is_known = counts > 0
        else:
            is_known = np.ones(counts.shape, dtype=bool)
            is_known[:, -1] = False
        is_frequent = self._frequent_levels(counts, is_known)
        is_pooled = is_known & ~is_frequent
        has_pool = np.asarray(is_pooled.any(axis=1))
        with ignoring():
            pools_unknown = takes_unknown_for_infrequent(self.encoder.handle_unknown)
        if pools_unknown:
            is_pooled |= ~is_known & has_pool[:, None]

        has_column = is_frequent.copy()
        fails = np.zeros(len(counts), dtype=bool)
        drop = self.encoder.drop
        if isinstance(drop, str):
            n_frequent = is_frequent.sum(axis=1)
            drops_first = (drop == "first") | (n_frequent + has_pool == 2)
            has_column[drops_first, is_frequent.argmax(axis=1)[drops_first]] = False
            is_pooled[drops_first & (n_frequent == 0)] = False  # the pool is then the first column
        elif drop is not None:
            dropped_level = self.encoder.drop_idx_[self.position]
            fails = ~is_frequent[:, dropped_level]
            has_column[:, dropped_level] = False
        return Codings(has_column, is_pooled, ~is_known, fails)

    def _frequent_levels(self, counts: IntArray, is_known: BoolArray) -> BoolArray:
        """Return which levels pass `min_frequency` and `max_categories`, (codings, levels)."""
        min_frequency = self.encoder.min_frequency
        is_frequent = is_known.copy()
        if isinstance(min_frequency, Integral):
            is_frequent &= counts >= min_frequency
        elif min_frequency is not None:
            # With Python's integers, a share in float32 is rounded as it is in scikit-learn.
            n_rows = counts.sum(axis=1).tolist()
            is_frequent &= counts >= np.array([[n * min_frequency] for n in n_rows])
        if self.encoder.max_categories is None:
            return is_frequent
        # One column is set aside for the pool. Of levels with equal counts, the later ones stay.
        most_frequent = self.encoder.max_categories - 1
        crowded = np.flatnonzero(is_frequent.sum(axis=1) > most_frequent)
        if len(crowded):
            n_pooled = self.n_levels - most_frequent
            ranks = np.where(is_known, counts * self.n_levels + indices(self.n_levels), -1)[crowded]
            rarest = np.argpartition(ranks, n_pooled - 1, axis=1)[:, :n_pooled]
            is_frequent[crowded[:, None], rarest] = False
        return is_frequent


class FoldCodings(NamedTuple):
    """All the columns that any fold makes of one input column, in the encoder's order."""

    levels_of_columns: sparse.csr_array
    """(columns, levels): 1 for the levels on which the column is 1."""
    kept: BoolArray
    """(distinct codings, columns): which columns each has. The first is the usual coding."""
    coding_of_fold: IntArray
    """(folds,). It disregards that a fold has no column for a level that it lacks."""
    lacks_column: BoolArray
    """(folds,): whether the fold lacks a level that has a column in the usual coding."""
    meets_unknown: BoolArray
    """(folds,): whether a held-out row has a level that the fold's encoder has not heard of."""
    fails: BoolArray
    """(folds,): whether scikit-learn raises as it fits the fold's encoder."""
    n_columns: IntArray
    """(folds,): how many columns the fold has."""


def fold_codings(
    rule: CodingRule, levels: IntArray, imputation: Imputation | None, folds: Folds
) -> FoldCodings:
    """Return every fold's coding of an input column whose rows have these `levels`, (rows,).

    `imputation` has the rows, if any, to which each fold gives the level of a donor row.
    """
    n_levels = rule.n_levels
    usual = rule.codings(np.bincount(levels, minlength=n_levels)[None])
    coding_numbers = {np.packbits([usual.has_column[0], usual.is_pooled[0]]).tobytes(): 0}
    examples, example_of_fold = _folds_with_distinct_counts(levels, imputation, folds)
    by_batch = []
    for in_training, held_out in _count_levels(levels, n_levels, imputation, folds, examples):
        codings = rule.codings(in_training)
        # An empty column is dropped later, so that folds which lack a level can share a coding.
        lacked_columns = codings.is_unknown & usual.has_column
        keys = np.packbits(np.hstack([codings.has_column | lacked_columns, codings.is_pooled]), 1)
        numbers = [coding_numbers.setdefault(key.tobytes(), len(coding_numbers)) for key in keys]
        check_room(len(coding_numbers) * n_levels)
        lacks_column = lacked_columns.any(axis=1)
        meets_unknown = (codings.is_unknown & (held_out > 0)).any(axis=1)
        n_columns = codings.has_column.sum(axis=1) + codings.is_pooled.any(axis=1)
        by_batch.append((numbers, lacks_column, meets_unknown, codings.fails, n_columns))
    by_fold = [np.concatenate(parts)[example_of_fold] for parts in zip(*by_batch, strict=True)]

    packed = np.array([np.frombuffer(key, dtype=np.uint8) for key in coding_numbers])
    distinct = np.unpackbits(packed, axis=1, count=2 * n_levels).astype(bool)
    levels_of_columns, kept = _columns_of(distinct[:, :n_levels], distinct[:, n_levels:])
    return FoldCodings(levels_of_columns, kept, *by_fold)


def _folds_with_distinct_counts(
    levels: IntArray, imputation: Imputation | None, folds: Folds
) -> tuple[IntArray, IntArray]:
    """Return some folds that stand for all, in increasing order, and each fold's place among them.

    Folds that leave out one row each have equal counts if those rows have the same level. An
    imputer's fill value follows from that level too.
    """
    if not (folds.complementary and folds.test_sets.single_rows):
        return indices(len(folds)), indices(len(folds))
    if imputation is not None:
        levels = np.where(imputation.rows, -1, levels)
    _, first_folds, group_of_fold = np.unique(
        levels[folds.test_sets.rows], return_index=True, return_inverse=True
    )
    examples = np.sort(first_folds)
    return examples, np.searchsorted(examples, first_folds)[group_of_fold]


def _count_levels(
    levels: IntArray, n_levels: int, imputation: Imputation | None, folds: Folds, chosen: IntArray
) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the counts of training rows and of held-out rows by level, for batches of the folds.

    Both are (folds of the batch, levels).
    """
    missing = n_levels  # imputed rows are counted apart at first
    codes = levels if imputation is None else np.where(imputation.rows, missing, levels)
    for batch in split_evenly(chosen, batch_sizes.SHARED_CACHE_ENTRIES // n_levels):
        batch_folds = folds.only(batch)
        test_sets = batch_folds.test_sets
        in_training = batch_folds.train_tally(codes, n_levels + 1)
        held_out = test_sets.tally(codes[test_sets.rows], n_levels + 1)
        if imputation is not None:
            filled_levels = levels[imputation.fills[batch]]
            for counts in (in_training, held_out):
                counts[indices(len(batch)), filled_levels] += counts[:, missing]
        yield in_training[:, :missing], held_out[:, :missing]


def _columns_of(has_column: BoolArray, is_pooled: BoolArray) -> tuple[sparse.csr_array, BoolArray]:
    """Return the levels of each column that any coding has, and which columns each coding keeps.

    The arguments are (codings, levels). The results are (columns, levels) and (codings, columns).
    """
    n_levels = has_column.shape[1]
    single_levels = np.flatnonzero(has_column.any(axis=0))
    pool_numbers: dict[bytes, int] = {}
    pool_of_coding = np.full(len(is_pooled), -1)
    pools: list[BoolArray] = []
    for coding in np.flatnonzero(is_pooled.any(axis=1)):
        pool = is_pooled[coding]
        pool_of_coding[coding] = pool_numbers.setdefault(pool.tobytes(), len(pools))
        if len(pool_numbers) > len(pools):
            pools.append(pool)
    levels_of_columns = sparse.vstack(
        [
            sparse.eye_array(n_levels, format="csr")[single_levels],
            sparse.csr_array(np.reshape(pools, (len(pools), n_levels)), dtype=np.float64),
        ],
        format="csr",
    )
    kept = np.hstack([has_column[:, single_levels], pool_of_coding[:, None] == indices(len(pools))])
    return levels_of_columns, kept
