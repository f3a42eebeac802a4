"""Turns `cv` strings into scikit-learn splitters."""

from __future__ import annotations

import re
from typing import Any

from sklearn import model_selection as splitters

from fastcv.folds.groups import RepeatedGroupKFold
from fastcv.folds.resamples import Bootstrap

_K_FOLD = re.compile(r"(?:(?P<repeats>\d+)\s*[x×]\s*)?(?P<folds>\d+)")
_HOLDOUT = re.compile(r"holdout:\s*(?P<size>\d*\.\d+|\d+)")
_BOOTSTRAP = re.compile(r"bootstrap:\s*(?P<resamples>\d+)")


def names_bootstrap(cv: object) -> bool:
    """Return whether `cv` is a string such as "bootstrap:200"."""
    return isinstance(cv, str) and _BOOTSTRAP.fullmatch(cv.strip().lower()) is not None


def splitter_for(cv: str, *, stratified: bool, grouped: bool, random_state: Any) -> Any:
    """Return the splitter that "loo", "10", "10x10", "holdout:0.4" or "bootstrap:200" names.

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
    if match := _BOOTSTRAP.fullmatch(text):
        n_resamples = int(match["resamples"])
        if n_resamples < 2:
            raise ValueError(f"cv={cv!r} needs at least 2 resamples, and 200 is usual")
        return Bootstrap(n_resamples, grouped, random_state)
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
        "'10x10', 'holdout:0.4' (a share of the rows), 'holdout:60' (a count), or "
        "'bootstrap:200' (a number of resamples). In Python, TimeSeriesSplit gives a backtest."
    )


def _holdout_size(number: str, cv: str) -> int | float:
    """Read the number in a holdout's `cv` string: a count as an int, or a share as a float."""
    if number.isdigit():
        if int(number) >= 1:
            return int(number)
    elif 0 < float(number) < 1:
        return float(number)
    raise ValueError(f"cv={cv!r} needs a share between 0 and 1, or a whole count of rows")
