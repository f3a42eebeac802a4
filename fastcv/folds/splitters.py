"""`Folds` from a splitter.

The common splitters are never run. Enumerating leave-one-out costs O(n²), and running a k-fold
splitter would be much of a fast 10×10 run. Their folds are made here from the same random
stream, and the tests hold them equal to scikit-learn's. A release that they have not seen runs
its own k-fold splitters.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn import model_selection as splitters
from sklearn.utils import check_random_state

from fastcv.arrays import Array, IntArray, Segments, indices
from fastcv.blocks.memory import require_memory
from fastcv.compat.versions import is_untested
from fastcv.errors import warn
from fastcv.folds.folds import Folds, check_count
from fastcv.folds.groups import group_codes, grouped_folds

_PLAIN = (splitters.KFold, splitters.RepeatedKFold)
_STRATIFIED = (splitters.StratifiedKFold, splitters.RepeatedStratifiedKFold)
# Each time a row is held out, its number, its fold, its truth and its response are kept.
_BYTES_PER_HELD_OUT_ROW = 25


def make_folds(
    splitter: Any, X: Any, y: Any, n_rows: int, codes: IntArray | None, split_params: dict[str, Any]
) -> Folds:
    """The folds of a splitter or of an iterable of pairs. `codes` numbers y's classes, if known."""
    if isinstance(splitter, Folds):
        return splitter
    groups = split_params.get("groups")
    kind = type(splitter)
    if "_make_folds" in vars(kind):  # fastcv's own splitter, but no subclass, which may split anew
        return splitter._make_folds(X, y, codes, split_params)
    if kind is splitters.LeaveOneGroupOut and groups is not None:
        return _leave_one_group_out(groups)
    if groups is not None and (grouped := grouped_folds(splitter, groups, codes)):
        return grouped
    if kind is splitters.LeaveOneOut:
        if n_rows < 2:
            raise ValueError(f"leave-one-out needs at least 2 rows, got n_samples={n_rows}")
        folds = Folds.leave_one_out(n_rows)
    elif kind in _PLAIN and not is_untested():
        folds = _k_fold(splitter, n_rows, None)
    elif kind in _STRATIFIED and codes is not None and not is_untested():
        folds = _k_fold(splitter, n_rows, codes)
    elif not any(hasattr(splitter, name) for name in ("split", "__iter__", "__getitem__")):
        raise ValueError(
            f"unknown cv {splitter!r}: use a string such as 'loo', '10x10' or 'holdout:0.4', a "
            "number of folds, a splitter, or (train, test) pairs"
        )
    else:
        _check_size(splitter, X, y, n_rows, groups)
        pairs = splitter.split(X, y, **split_params) if hasattr(splitter, "split") else splitter
        folds = Folds.from_pairs(pairs, n_rows)
        # scikit-learn's splitters give their own warning.
        if kind.__module__.startswith("sklearn.") or groups is None or _apart(folds, groups):
            return folds
    if groups is not None:
        name = kind.__name__ if hasattr(splitter, "split") else "these splits"
        warn(
            f"The groups parameter is ignored by {name}, so a group can be on both sides of a "
            "split. A cv string such as 'loo' or '10x10' keeps groups whole."
        )
    return folds


def _check_size(splitter: Any, X: Any, y: Any, n_rows: int, groups: Any) -> None:
    """Before a splitter is run. Only those of scikit-learn and fastcv are sure to tell theirs."""
    ours = type(splitter).__module__.startswith(("sklearn.", "fastcv."))
    if not (ours and hasattr(splitter, "get_n_splits")):
        return
    n_folds = splitter.get_n_splits(X, y, groups)
    check_count(n_folds, n_rows)
    if "Shuffle" in type(splitter).__name__:  # its training rows have to be kept
        size = splitter.train_size
        kept = size if isinstance(size, Integral) else n_rows * (size or 1)
        require_memory(8.0 * n_folds * float(kept), f"{n_folds:,} splits of {n_rows:,} rows")


def ignores_labels(splitter: Any) -> bool:
    """Whether every call gives the same folds, whatever y is."""
    if not hasattr(splitter, "split"):
        return True
    kind = type(splitter)
    if not kind.__module__.startswith("sklearn.") or "Stratified" in kind.__name__:
        return False
    shuffles = hasattr(splitter, "random_state") and getattr(splitter, "shuffle", True)
    return not shuffles or isinstance(splitter.random_state, Integral)


def heeds_groups(cv: Any) -> bool:
    """Whether groups are of use to a search's `cv`, as they are not to `KFold` or a number."""
    plain = type(cv).__module__.startswith("sklearn.") and "Group" not in type(cv).__name__
    return isinstance(cv, str) or (hasattr(cv, "split") and not plain)


def _apart(folds: Folds, groups: Any) -> bool:
    codes = group_codes(groups)
    return not any(
        np.isin(codes[folds.train(fold)], codes[folds.tests[fold]]).any()
        for fold in range(len(folds))
    )


def _leave_one_group_out(groups: Any) -> Folds:
    codes = group_codes(groups)
    if codes.max() == 0:
        raise ValueError("groups has fewer than 2 unique groups, so none can be left out")
    return Folds.from_ids(codes[None], int(codes.max()) + 1)


def _k_fold(splitter: Any, n_rows: int, codes: IntArray | None) -> Folds:
    repeated = hasattr(splitter, "n_repeats")
    # Building the repeated splitter's inner one checks its number of folds.
    n_splits = (splitter.cv(**splitter.cvargs) if repeated else splitter).n_splits
    if n_splits > n_rows:
        raise ValueError(
            f"Cannot have number of splits n_splits={n_splits} greater than the number of "
            f"samples: n_samples={n_rows}."
        )
    stream = check_random_state(splitter.random_state) if repeated or splitter.shuffle else None
    n_repeats = int(splitter.n_repeats) if repeated else 1
    check_count(n_repeats * n_splits, n_rows)
    what = f"{n_repeats:,} repeats of {n_rows:,} rows"
    require_memory(_BYTES_PER_HELD_OUT_ROW * n_repeats * n_rows, what)
    ids = np.empty((n_repeats, n_rows), np.min_scalar_type(n_splits))
    if codes is None:
        _deal(ids, n_splits, stream)
    else:
        _deal_by_class(ids, n_splits, codes, stream)
    return Folds.from_ids(ids, n_splits)


def _fold_runs(first: int, count: int, n_splits: int) -> IntArray:
    """Sorted fold numbers for `count` rows that are dealt in turn, from fold `first` on."""
    sizes = np.full(n_splits, count // n_splits)
    sizes[(first + indices(count % n_splits)) % n_splits] += 1
    return np.repeat(indices(n_splits), sizes)


def _deal(ids: Array, n_splits: int, stream: Any) -> None:
    n_rows = ids.shape[1]
    runs = _fold_runs(0, n_rows, n_splits)
    for repeat in ids:
        repeat[slice(None) if stream is None else stream.permutation(n_rows)] = runs


def _deal_by_class(ids: Array, n_splits: int, codes: IntArray, stream: Any) -> None:
    counts = np.bincount(codes)
    if counts.max() < n_splits:
        raise ValueError(
            f"n_splits={n_splits} cannot be greater than the number of members in each class."
        )
    if counts.min() < n_splits:
        warn(
            f"The least populated class in y has only {counts.min()} members, which is less "
            f"than n_splits={n_splits}."
        )
    members = sorted(Segments.by_code(codes, len(counts)), key=lambda rows: rows[0])
    firsts = np.cumsum([0, *map(len, members)])[:-1]
    runs = [_fold_runs(f, len(rows), n_splits) for f, rows in zip(firsts, members, strict=True)]
    for repeat in ids:
        for rows, folds in zip(members, runs, strict=True):
            repeat[rows] = folds if stream is None else stream.permutation(folds)
