"""Repeated group folds, and those of `GroupKFold` and `StratifiedGroupKFold` without running them.

They come from the same random stream, and the tests hold them equal to scikit-learn's.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.utils import check_array, check_random_state

from fastcv import kernel_cache
from fastcv.arrays import Array, IntArray, indices
from fastcv.compat.versions import GROUPS_KEEP_THEIR_COUNTS, is_untested
from fastcv.folds.folds import Folds
from fastcv.folds.pairs import check_count

# From this many groups × folds, scikit-learn's loop takes longer than loading Numba.
_STEPS_WORTH_LOADING_NUMBA = 30_000
# NumPy adds up this many numbers or fewer one by one, as the kernel does. More would be rounded
# in another order, and rounding decides ties.
_MAX_CLASSES = 7
# With fewer groups than this for each fold, the splitter itself is run.
_MIN_GROUPS_PER_FOLD = 4


@dataclass
class RepeatedGroupKFold:
    """A splitter of shuffled group folds, repeated on one random stream as `RepeatedKFold` does."""

    n_splits: int
    n_repeats: int
    stratified: bool
    random_state: Any

    def get_n_splits(self, X: Any, y: Any, groups: Any) -> int:
        """Return the number of folds, over all repeats."""
        return self.n_splits * self.n_repeats

    def get_metadata_routing(self) -> Any:
        """Request `groups`, as scikit-learn's group splitters do."""
        return GroupKFold().get_metadata_routing()

    def split(self, X: Any, y: Any, groups: Any) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield each fold's training and held-out rows. Too few groups raise `ValueError`."""
        n_groups = len(np.unique(groups))
        if n_groups < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need at least as many groups, and the number of groups "
                f"is {n_groups}: use fewer folds, or cv='loo' to leave out one group at a time"
            )
        rng = check_random_state(self.random_state)
        kind = StratifiedGroupKFold if self.stratified else GroupKFold
        for _ in range(self.n_repeats):
            splitter = kind(self.n_splits, shuffle=True, random_state=rng)
            for train, test in splitter.split(X, y, groups):
                if len(test) == 0:
                    raise ValueError(f"the groups are too few to fill {self.n_splits} folds")
                yield train, test


def group_codes(groups: Any) -> IntArray:
    """Number the distinct groups from 0 in sorted order, and return each row's number, (rows,)."""
    groups = check_array(groups, input_name="groups", ensure_2d=False, dtype=None)
    _, codes = np.unique(groups, return_inverse=True)
    return codes.ravel()


def grouped_folds(splitter: Any, groups: Any, codes: IntArray | None) -> Folds | None:
    """Return the folds of a shuffled or stratified group k-fold splitter, without running it.

    `codes` has each row's class number, if those are known. The result is None where the splitter
    should be run after all: if it is of another kind, if it is as quick, or if it would warn or
    raise.
    """
    kind = type(splitter)
    if kind is RepeatedGroupKFold:
        is_stratified = splitter.stratified
        shuffles = True
        n_repeats = splitter.n_repeats
    elif kind is StratifiedGroupKFold or (kind is GroupKFold and splitter.shuffle):
        is_stratified = kind is StratifiedGroupKFold
        shuffles = splitter.shuffle
        n_repeats = 1
    else:
        return None

    group_of_row = group_codes(groups)
    n_groups = int(group_of_row.max()) + 1
    n_splits = splitter.n_splits
    check_count(n_repeats * n_splits, len(group_of_row))
    is_one_column = len(group_of_row) == len(groups)
    if is_untested() or n_groups < _MIN_GROUPS_PER_FOLD * n_splits or not is_one_column:
        return None

    rng = check_random_state(splitter.random_state)
    fold_of_group = np.empty((n_repeats, n_groups), np.min_scalar_type(n_splits))
    if not is_stratified:
        for repeat in fold_of_group:
            repeat[rng.permutation(n_groups)] = np.sort(indices(n_groups) % n_splits)
    elif codes is not None and _kernel_can_deal(codes, n_splits, n_deals=n_groups * n_repeats):
        _deal_stratified(fold_of_group, n_splits, group_of_row, codes, rng if shuffles else None)
    else:
        return None
    folds = Folds.from_ids(fold_of_group[:, group_of_row], n_splits)
    if not folds.test_sets.sizes.all():
        return None
    return folds


def _kernel_can_deal(codes: IntArray, n_splits: int, n_deals: int) -> bool:
    """Return whether the kernel gives the folds of `StratifiedGroupKFold`, and does so sooner.

    `n_deals` is the number of groups times the number of repeats.
    """
    if not GROUPS_KEEP_THEIR_COUNTS:
        return False
    if not kernel_cache.is_numba_loaded() and n_deals * n_splits <= _STEPS_WORTH_LOADING_NUMBA:
        return False
    from fastcv.kernels.compiler import jit_is_off

    class_sizes = np.bincount(codes)
    if class_sizes.min() < n_splits:  # scikit-learn warns or raises
        return False
    return 2 <= len(class_sizes) <= _MAX_CLASSES and not jit_is_off()


def _deal_stratified(
    fold_of_group: Array,
    n_splits: int,
    group_of_row: IntArray,
    codes: IntArray,
    rng: np.random.RandomState | None,
) -> None:
    """Fill in `fold_of_group`, (repeats, groups), as `StratifiedGroupKFold` assigns the groups.

    The groups whose class counts vary most are dealt first. Those that tie are shuffled by `rng`,
    unless it is None.
    """
    from fastcv.kernels.dealing import deal_groups

    n_groups = fold_of_group.shape[1]
    class_sizes = np.bincount(codes).astype(np.float64)
    n_classes = len(class_sizes)
    cells = group_of_row * n_classes + codes
    counts = np.bincount(cells, minlength=n_groups * n_classes).astype(np.float64)
    counts = counts.reshape(n_groups, n_classes)
    for repeat in fold_of_group:
        order = indices(n_groups) if rng is None else rng.permutation(n_groups)
        order = order[np.argsort(-np.std(counts[order], axis=1), kind="stable")]
        repeat[order] = deal_groups(counts[order], class_sizes, n_splits)
