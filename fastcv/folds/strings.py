"""`cv` strings, turned into scikit-learn splitters."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import model_selection as splitters
from sklearn.utils import check_random_state

_K_FOLD = re.compile(r"(?:(\d+)\s*[x×]\s*)?(\d+)")
_HOLDOUT = re.compile(r"holdout:\s*(\d*\.\d+|\d+)")


def splitter_for(cv: str, *, stratified: bool, grouped: bool, random_state: Any) -> Any:
    """The splitter that "loo", "10", "10x10" or "holdout:0.4" stands for."""
    text = cv.strip().lower()
    if text == "loo":
        return splitters.LeaveOneGroupOut() if grouped else splitters.LeaveOneOut()
    if match := _HOLDOUT.fullmatch(text):
        size = int(match[1]) if match[1].isdigit() else float(match[1])
        if not (size >= 1 if isinstance(size, int) else 0 < size < 1):
            raise ValueError(f"cv={cv!r} needs a share between 0 and 1, or a whole count of rows")
        shuffled = splitters.GroupShuffleSplit if grouped else splitters.ShuffleSplit
        return shuffled(n_splits=1, test_size=size, random_state=random_state)
    if match := _K_FOLD.fullmatch(text):
        n_repeats = int(match[1] or 1)
        n_splits = int(match[2])
        if n_repeats < 1 or n_splits < 2:
            raise ValueError(f"cv={cv!r} needs at least 1 repeat and at least 2 folds")
        if grouped:
            return RepeatedGroupKFold(n_splits, n_repeats, stratified, random_state)
        repeated = splitters.RepeatedStratifiedKFold if stratified else splitters.RepeatedKFold
        return repeated(n_splits=n_splits, n_repeats=n_repeats, random_state=random_state)
    raise ValueError(
        f"unknown cv {cv!r}: use 'loo', a number of folds such as '10', repeats x folds such as "
        "'10x10', or 'holdout:0.4' (a share of the rows) or 'holdout:60' (a count)"
    )


@dataclass
class RepeatedGroupKFold:
    """Shuffled group folds, repeated on one random stream as `RepeatedKFold` does."""

    n_splits: int
    n_repeats: int
    stratified: bool
    random_state: Any

    def get_n_splits(self, X: Any, y: Any, groups: Any) -> int:
        return self.n_splits * self.n_repeats

    def split(self, X: Any, y: Any, groups: Any) -> Iterator[tuple[Any, Any]]:
        if (n_groups := len(np.unique(groups))) < self.n_splits:
            raise ValueError(
                f"{self.n_splits} folds need at least as many groups, and the number of groups "
                f"is {n_groups}: use fewer folds, or cv='loo' to leave out one group at a time"
            )
        stream = check_random_state(self.random_state)
        kind = splitters.StratifiedGroupKFold if self.stratified else splitters.GroupKFold
        for _ in range(self.n_repeats):
            splitter = kind(self.n_splits, shuffle=True, random_state=stream)
            for train, test in splitter.split(X, y, groups):
                if len(test) == 0:
                    raise ValueError(f"the groups are too few to fill {self.n_splits} folds")
                yield train, test
