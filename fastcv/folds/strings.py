"""Turns `cv` strings into scikit-learn splitters."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection as splitters
from sklearn.utils import check_random_state

from fastcv.arrays import IntArray

_K_FOLD = re.compile(r"(?:(?P<repeats>\d+)\s*[x×]\s*)?(?P<folds>\d+)")
_HOLDOUT = re.compile(r"holdout:\s*(?P<size>\d*\.\d+|\d+)")


def splitter_for(cv: str, *, stratified: bool, grouped: bool, random_state: Any) -> Any:
    """Return the splitter that "loo", "10", "10x10" or "holdout:0.4" stands for.

    If `grouped`, it keeps each group whole. `stratified` applies to k-fold alone. Any other string
    raises `ValueError`.
    """
    text = cv.strip().lower()
    if text == "loo":
        return splitters.LeaveOneGroupOut() if grouped else splitters.LeaveOneOut()
    if match := _HOLDOUT.fullmatch(text):
        test_size = _holdout_size(match["size"], cv)
        kind = splitters.GroupShuffleSplit if grouped else splitters.ShuffleSplit
        return kind(n_splits=1, test_size=test_size, random_state=random_state)
    if match := _K_FOLD.fullmatch(text):
        n_repeats = int(match["repeats"] or 1)
        n_splits = int(match["folds"])
        if n_repeats < 1 or n_splits < 2:
            raise ValueError(f"cv={cv!r} needs at least 1 repeat and at least 2 folds")
        if grouped:
            return RepeatedGroupKFold(n_splits, n_repeats, stratified, random_state)
        kind = splitters.RepeatedStratifiedKFold if stratified else splitters.RepeatedKFold
        return kind(n_splits=n_splits, n_repeats=n_repeats, random_state=random_state)
    raise ValueError(
        f"unknown cv {cv!r}: use 'loo', a number of folds such as '10', repeats x folds such as "
        "'10x10', or 'holdout:0.4' (a share of the rows) or 'holdout:60' (a count)"
    )


def _holdout_size(number: str, cv: str) -> int | float:
    """Read the number in a holdout's `cv` string: a count as an int, or a share as a float."""
    if number.isdigit():
        if int(number) >= 1:
            return int(number)
    elif 0 < float(number) < 1:
        return float(number)
    raise ValueError(f"cv={cv!r} needs a share between 0 and 1, or a whole count of rows")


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

    def split(self, X: Any, y: Any, groups: Any) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield each fold's training and held-out rows. Too few groups raise `ValueError`."""
        n_groups = len(np.unique(groups))
        if n_groups < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need at least as many groups, and the number of groups "
                f"is {n_groups}: use fewer folds, or cv='loo' to leave out one group at a time"
            )
        rng = check_random_state(self.random_state)
        kind = splitters.StratifiedGroupKFold if self.stratified else splitters.GroupKFold
        for _ in range(self.n_repeats):
            splitter = kind(self.n_splits, shuffle=True, random_state=rng)
            for train, test in splitter.split(X, y, groups):
                if len(test) == 0:
                    raise ValueError(f"the groups are too few to fill {self.n_splits} folds")
                yield train, test
