"""The folds of `GroupKFold(shuffle=True)` and `StratifiedGroupKFold`, without running them.

They come from the same random stream, and the tests hold them equal to scikit-learn's.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import model_selection as splitters
from sklearn.utils import check_array, check_random_state

from fastcv import kernels
from fastcv.arrays import IntArray, indices
from fastcv.compat.versions import GROUPS_KEEP_THEIR_COUNTS, is_untested
from fastcv.folds.folds import Folds, check_count
from fastcv.folds.strings import RepeatedGroupKFold

# From this many groups × folds, scikit-learn's loop takes longer than loading Numba.
_WORTH_LOADING = 30_000
# NumPy adds up fewer numbers than this one by one.
_PAIRWISE = 8


def group_codes(groups: Any) -> IntArray:
    groups = check_array(groups, input_name="groups", ensure_2d=False, dtype=None)
    return np.unique(groups, return_inverse=True)[1].ravel()


def grouped_folds(splitter: Any, groups: Any, codes: IntArray | None) -> Folds | None:
    """None for any other splitter, and wherever its own `split` would warn or raise."""
    kind = type(splitter)
    repeated = type(splitter) is RepeatedGroupKFold
    stratified = splitter.stratified if repeated else kind is splitters.StratifiedGroupKFold
    if not (repeated or stratified or (kind is splitters.GroupKFold and splitter.shuffle)):
        return None
    members = group_codes(groups)
    n_splits = splitter.n_splits
    n_groups = int(members.max()) + 1
    n_repeats = splitter.n_repeats if repeated else 1
    check_count(n_repeats * n_splits, len(members))
    if is_untested() or n_groups < 4 * n_splits or len(members) != len(groups):
        return None
    stream = check_random_state(splitter.random_state)
    shuffles = repeated or splitter.shuffle
    if stratified:
        large = kernels.are_loaded() or n_groups * n_splits * n_repeats > _WORTH_LOADING
        if codes is None or not (GROUPS_KEEP_THEIR_COUNTS and large):
            return None
        from fastcv.kernels.compiler import jit_is_off
        from fastcv.kernels.dealing import deal_groups

        totals = np.bincount(codes)
        if not 1 < len(totals) < _PAIRWISE or totals.min() < n_splits or jit_is_off():
            return None
        cells = members * len(totals) + codes
        counts = 1.0 * np.bincount(cells, minlength=n_groups * len(totals)).reshape(n_groups, -1)
    ids = np.empty((n_repeats, n_groups), np.min_scalar_type(n_splits))
    for repeat in ids:
        order = stream.permutation(n_groups) if shuffles else indices(n_groups)
        if stratified:
            order = order[np.argsort(-np.std(counts[order], axis=1), kind="stable")]
            repeat[order] = deal_groups(counts[order], 1.0 * totals, n_splits)
        else:
            repeat[order] = np.sort(indices(n_groups) % n_splits)
    folds = Folds.from_ids(ids[:, members], n_splits)
    return folds if folds.tests.sizes.all() else None
