"""Makes `Folds` from a splitter.

The common splitters are never run. Enumerating leave-one-out or a backtest costs O(n²), and running
a k-fold splitter would be much of a fast 10×10 run. Their folds are made here from the same random
stream, and the tests hold them equal to scikit-learn's. A release that the tests have not seen runs
its own k-fold and time series splitters.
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
from fastcv.folds.folds import Folds
from fastcv.folds.groups import group_codes, grouped_folds
from fastcv.folds.pairs import check_count
from fastcv.folds.windows import Windows

_PLAIN_K_FOLDS = (splitters.KFold, splitters.RepeatedKFold)
_STRATIFIED_K_FOLDS = (splitters.StratifiedKFold, splitters.RepeatedStratifiedKFold)
# Each time a row is held out, its number, its fold, its truth and its response are kept.
_BYTES_PER_HELD_OUT_ROW = 25
_BYTES_PER_ROW_NUMBER = 8.0


def make_folds(
    splitter: Any, X: Any, y: Any, n_rows: int, codes: IntArray | None, split_params: dict[str, Any]
) -> Folds:
    """Return the folds of a splitter, or of an iterable of (train, test) pairs.

    `codes` has the class number of each row of y, if those are known. `split_params` are the
    keywords for the splitter's `split`, such as `groups`. It warns if groups are given and the
    splitter ignores them.
    """
    if isinstance(splitter, Folds):
        return splitter
    kind = type(splitter)
    if "_make_folds" in vars(kind):  # fastcv's own splitter, but no subclass, which may split anew
        return splitter._make_folds(X, y, codes, split_params)

    groups = split_params.get("groups")
    if groups is not None:
        if kind is splitters.LeaveOneGroupOut:
            return _leave_one_group_out(groups)
        folds = grouped_folds(splitter, groups, codes)
        if folds is not None:
            return folds

    if kind is splitters.TimeSeriesSplit and groups is None and not is_untested():
        folds = _time_series_folds(splitter, n_rows)
        if folds is not None:
            return folds

    folds = _ungrouped_folds(splitter, n_rows, codes)
    if folds is not None:
        if groups is not None:
            _warn_of_ignored_groups(splitter)
        return folds

    folds = _run_splitter(splitter, X, y, n_rows, split_params)
    # scikit-learn's splitters give their own warning.
    if groups is not None and not _is_from_sklearn(splitter) and _split_a_group(folds, groups):
        _warn_of_ignored_groups(splitter)
    return folds


def ignores_labels(splitter: Any) -> bool:
    """Return whether the splitter is sure to give the same folds at every call, whatever y is."""
    if not hasattr(splitter, "split"):  # a list of pairs
        return True
    if not _is_from_sklearn(splitter) or "Stratified" in type(splitter).__name__:
        return False
    shuffles = hasattr(splitter, "random_state") and getattr(splitter, "shuffle", True)
    return not shuffles or isinstance(splitter.random_state, Integral)


def heeds_groups(cv: object) -> bool:
    """Return whether groups may matter to a search's `cv`. To `KFold` or a number they don't."""
    if isinstance(cv, str):
        return True
    if not hasattr(cv, "split"):
        return False
    return not _is_from_sklearn(cv) or "Group" in type(cv).__name__


def _is_from_sklearn(splitter: object) -> bool:
    return type(splitter).__module__.startswith("sklearn.")


def _ungrouped_folds(splitter: Any, n_rows: int, codes: IntArray | None) -> Folds | None:
    """Return the folds of leave-one-out or k-fold without running it, or None if it must be run."""
    kind = type(splitter)
    if kind is splitters.LeaveOneOut:
        if n_rows < 2:
            raise ValueError(f"leave-one-out needs at least 2 rows, got n_samples={n_rows}")
        return Folds.leave_one_out(n_rows)
    if kind in _PLAIN_K_FOLDS and not is_untested():
        return _k_fold(splitter, n_rows, codes=None)
    if kind in _STRATIFIED_K_FOLDS and codes is not None and not is_untested():
        return _k_fold(splitter, n_rows, codes)
    return None


def _time_series_folds(splitter: Any, n_rows: int) -> Folds | None:
    """Return the folds of `TimeSeriesSplit`, or None for settings that it must judge itself."""
    settings = [splitter.n_splits, splitter.gap, splitter.max_train_size or 0]
    if splitter.test_size is not None:
        settings.append(splitter.test_size)
    if not all(isinstance(setting, Integral) and int(setting) >= 0 for setting in settings):
        return None
    n_splits = int(splitter.n_splits)
    gap = int(splitter.gap)
    test_size = n_rows // (n_splits + 1) if splitter.test_size is None else int(splitter.test_size)
    first_tested = n_rows - n_splits * test_size
    if n_splits < 2 or test_size == 0 or first_tested <= gap:
        return None

    stops = first_tested - gap + test_size * indices(n_splits)
    longest = int(splitter.max_train_size or n_rows)
    return Folds(
        n_rows=n_rows,
        test_sets=Segments.sized(indices(n_rows)[first_tested:], np.full(n_splits, test_size)),
        repeat_starts=np.array([0, n_splits]),
        trains=Windows(starts=np.maximum(stops - longest, 0), stops=stops),
        complementary=False,
        in_time_order=True,
    )


def _run_splitter(
    splitter: Any, X: Any, y: Any, n_rows: int, split_params: dict[str, Any]
) -> Folds:
    """Return the folds that the splitter's own `split` gives, or those of an iterable of pairs."""
    if not any(hasattr(splitter, name) for name in ("split", "__iter__", "__getitem__")):
        raise ValueError(
            f"unknown cv {splitter!r}: use a string such as 'loo', '10x10' or 'holdout:0.4', a "
            "number of folds, a splitter, or (train, test) pairs"
        )
    _check_size(splitter, X, y, n_rows, split_params.get("groups"))
    if hasattr(splitter, "split"):
        return Folds.from_pairs(splitter.split(X, y, **split_params), n_rows)
    return Folds.from_pairs(splitter, n_rows)


def _check_size(splitter: Any, X: Any, y: Any, n_rows: int, groups: Any) -> None:
    """Refuse a splitter before it is run, if its folds are too many or would not fit in memory.

    Only the splitters of scikit-learn and fastcv are sure to tell their number of folds.
    """
    is_known = type(splitter).__module__.startswith(("sklearn.", "fastcv."))
    if not (is_known and hasattr(splitter, "get_n_splits")):
        return
    n_folds = splitter.get_n_splits(X, y, groups)
    check_count(n_folds, n_rows)
    if "Shuffle" not in type(splitter).__name__:
        return
    # The training rows of random splits have to be kept.
    if isinstance(splitter.train_size, Integral):
        n_training_rows = float(splitter.train_size)
    else:  # it is a share of the rows, or None
        n_training_rows = float(n_rows * (splitter.train_size or 1))
    n_bytes = _BYTES_PER_ROW_NUMBER * n_folds * n_training_rows
    require_memory(n_bytes, f"{n_folds:,} splits of {n_rows:,} rows")


def _split_a_group(folds: Folds, groups: Any) -> bool:
    """Return whether any fold has a group among both its training and its held-out rows."""
    group_of_row = group_codes(groups)
    return any(
        np.isin(group_of_row[folds.train(fold)], group_of_row[folds.test_sets[fold]]).any()
        for fold in range(len(folds))
    )


def _warn_of_ignored_groups(splitter: object) -> None:
    name = type(splitter).__name__ if hasattr(splitter, "split") else "these splits"
    warn(
        f"The groups parameter is ignored by {name}, so a group can be on both sides of a "
        "split. A cv string such as 'loo' or '10x10' keeps groups whole."
    )


def _leave_one_group_out(groups: Any) -> Folds:
    """Return one fold for each group, in the groups' sorted order."""
    group_of_row = group_codes(groups)
    n_groups = int(group_of_row.max()) + 1
    if n_groups < 2:
        raise ValueError("groups has fewer than 2 unique groups, so none can be left out")
    return Folds.from_ids(group_of_row[None], n_splits=n_groups)


def _k_fold(splitter: Any, n_rows: int, codes: IntArray | None) -> Folds:
    """Return the folds of a k-fold splitter, repeated or not. With `codes` they are stratified."""
    if hasattr(splitter, "n_repeats"):
        # Building the repeated splitter's inner one checks its number of folds.
        n_splits = splitter.cv(**splitter.cvargs).n_splits
        n_repeats = int(splitter.n_repeats)
        shuffles = True
    else:
        n_splits = splitter.n_splits
        n_repeats = 1
        shuffles = splitter.shuffle
    if n_splits > n_rows:
        raise ValueError(
            f"Cannot have number of splits n_splits={n_splits} greater than the number of "
            f"samples: n_samples={n_rows}."
        )
    rng = check_random_state(splitter.random_state) if shuffles else None
    check_count(n_repeats * n_splits, n_rows)
    n_bytes = _BYTES_PER_HELD_OUT_ROW * n_repeats * n_rows
    require_memory(n_bytes, f"{n_repeats:,} repeats of {n_rows:,} rows")
    fold_of_row = np.empty((n_repeats, n_rows), np.min_scalar_type(n_splits))
    if codes is None:
        _deal(fold_of_row, n_splits, rng)
    else:
        _deal_by_class(fold_of_row, n_splits, codes, rng)
    return Folds.from_ids(fold_of_row, n_splits)


def _sorted_fold_numbers(n_rows: int, n_splits: int, n_dealt_before: int) -> IntArray:
    """Return, in sorted order, the folds that `n_rows` rows get if they are dealt out like cards.

    The dealing goes on from where it stopped after `n_dealt_before` other rows.
    """
    n_full_rounds, n_extra = divmod(n_rows, n_splits)
    sizes = np.full(n_splits, n_full_rounds)
    sizes[(n_dealt_before + indices(n_extra)) % n_splits] += 1
    return np.repeat(indices(n_splits), sizes)


def _deal(fold_of_row: Array, n_splits: int, rng: np.random.RandomState | None) -> None:
    """Fill in `fold_of_row`, (repeats, rows), as `KFold` does. Without `rng` it doesn't shuffle."""
    n_rows = fold_of_row.shape[1]
    fold_numbers = _sorted_fold_numbers(n_rows, n_splits, n_dealt_before=0)
    for repeat in fold_of_row:
        if rng is None:
            repeat[:] = fold_numbers
        else:
            repeat[rng.permutation(n_rows)] = fold_numbers


def _deal_by_class(
    fold_of_row: Array, n_splits: int, codes: IntArray, rng: np.random.RandomState | None
) -> None:
    """Fill in `fold_of_row`, (repeats, rows), as `StratifiedKFold` does.

    It raises and warns of small classes as that does. Without `rng` it doesn't shuffle.
    """
    class_sizes = np.bincount(codes)
    if class_sizes.max() < n_splits:
        raise ValueError(
            f"n_splits={n_splits} cannot be greater than the number of members in each class."
        )
    if class_sizes.min() < n_splits:
        warn(
            f"The least populated class in y has only {class_sizes.min()} members, which is less "
            f"than n_splits={n_splits}."
        )
    # scikit-learn takes the classes in the order in which they first appear.
    rows_by_class = sorted(Segments.by_code(codes, len(class_sizes)), key=lambda rows: rows[0])
    fold_numbers_by_class = []
    n_dealt = 0
    for rows in rows_by_class:
        fold_numbers_by_class.append(_sorted_fold_numbers(len(rows), n_splits, n_dealt))
        n_dealt += len(rows)
    for repeat in fold_of_row:
        for rows, fold_numbers in zip(rows_by_class, fold_numbers_by_class, strict=True):
            if rng is None:
                repeat[rows] = fold_numbers
            else:
                repeat[rows] = rng.permutation(fold_numbers)
