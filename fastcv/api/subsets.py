"""`score_subsets`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.models.subset_contract import Subsets
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.scorers import one_metric
from fastcv.runner.subsets.scorer import subset_scorer

# The subsets are read so many at a time, so that their lists of columns take little memory.
_SUBSETS_AT_A_TIME = 4096
_HOW_TO_LIST = "give each subset as a list of column numbers or names, or as a boolean mask"


def score_subsets(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    subsets: Iterable[Any],
    *,
    cv: Any = None,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    params: dict[str, Any] | None = None,
    engine: str = "auto",
) -> FloatArray:
    """Cross-validate an estimator on each of many subsets of X's columns.

    Line i of the result is `cross_val_score` on the columns `subsets[i]`. All subsets have the same
    folds, and on a fast engine they share their work. The highest of many scores is optimistic: to
    estimate how well the best subset predicts, select it inside each fold of `evaluate`.

    Parameters
    ----------
    estimator : estimator or pipeline
        Any scikit-learn model. It is never changed: copies are fitted.
    X : array, sparse matrix or data frame of shape (n_rows, n_columns)
    y : array-like of shape (n_rows,) or (n_rows, n_targets), or None
        The labels or numbers to predict.
    subsets : iterable
        Each subset is a list of column numbers from 0, a list of a data frame's column names, a
        slice, or a boolean mask with an entry for each column.
    cv : int, str, splitter or iterable of (train, test), optional
        As in `cross_val_score`, where the default is 5 unshuffled folds.
    scoring : str or callable, optional
        One metric for which higher is better: a name, a scorer, or the result of `pooled`. The
        default is the estimator's `score`.
    groups : array-like of shape (n_rows,), optional
        A group for each row, for the splitter. With metadata routing, pass it in `params`.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    params : dict, optional
        Keywords for the estimator's `fit`, such as `sample_weight`, as in `cross_val_score`.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"auto"` takes the quickest way. `"fast"` insists on a fast engine. `"refit"` fits the
        estimator as given on each subset and fold, which gives scikit-learn's own numbers.

    Returns
    -------
    ndarray of shape (n_subsets, n_folds)
        Each subset's score on each fold.

    Raises
    ------
    ValueError
        Before any work, if an argument is invalid, or a subset is empty, repeats a column or has
        one that X lacks. Later, if every fit of one subset fails.
    NoFastPathError
        If no fast engine takes the work and `engine="fast"`, or if X is a Dask array.
    TypeError
        If `estimator` is not an instance with a `fit` method.

    Examples
    --------
    >>> from fastcv import score_subsets
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> subsets = [["age", "sex"], ["bmi"], ["bmi", "bp", "s5"]]
    >>> score_subsets(LinearRegression(), X, y, subsets).mean(axis=1).round(2)
    array([0.  , 0.32, 0.46])
    """
    never_gather(X, "each subset would read it again")
    if not hasattr(X, "shape"):
        X = np.asarray(X)
    if len(X.shape) != 2:
        raise ValueError(f"X must be a table of rows and columns, and its shape is {X.shape}")
    reader = _SubsetReader(X)
    subsets = _as_sequence(subsets)
    is_used = np.zeros(X.shape[1], dtype=bool)
    for number, subset in enumerate(subsets):
        is_used[reader.read(subset, number)] = True
    request = read_request(
        "score_subsets",
        estimator,
        X,
        y,
        cv=cv,
        groups=groups,
        params=params,
        scoring=one_metric("score_subsets", scoring),
        n_jobs=n_jobs,
        engine=engine,
    )

    scores = np.empty((len(subsets), len(request.folds)))
    with subset_scorer(request, len(subsets), used=np.flatnonzero(is_used)) as scorer:
        for first in range(0, len(subsets), _SUBSETS_AT_A_TIME):
            numbers = range(first, min(first + _SUBSETS_AT_A_TIME, len(subsets)))
            lists = Segments.of([reader.read(subsets[number], number) for number in numbers])
            scores[first : numbers.stop] = scorer.scores(Subsets.of(lists))
    return scores


def _as_sequence(subsets: Any) -> Sequence[Any]:
    """Return the subsets in a form that can be read twice. A matrix has one in each row."""
    if hasattr(subsets, "tocsr"):  # such as a graph of neighbours
        return (subsets != 0).tolil().rows
    if hasattr(subsets, "iloc") and subsets.ndim == 2:
        subsets = subsets.to_numpy()
    if isinstance(subsets, str | dict) or not isinstance(subsets, Iterable):
        raise ValueError(f"subsets must be a list of subsets, not a {type(subsets).__name__}")
    if not isinstance(subsets, np.ndarray):
        subsets = [list(each) if isinstance(each, Iterator) else each for each in subsets]
    if len(subsets) == 0:
        raise ValueError(f"subsets is empty; {_HOW_TO_LIST}")
    return subsets


class _SubsetReader:
    """Turns subsets, as users give them, into column numbers of one X."""

    def __init__(self, X: Any) -> None:
        self._n_columns = X.shape[1]
        self._numbers_by_name: dict[Any, list[int]] = {}
        for number, name in enumerate(getattr(X, "columns", ())):
            self._numbers_by_name.setdefault(name, []).append(number)

    def read(self, subset: Any, number: int) -> IntArray:
        """Return the columns of `subsets[number]`, or raise a `ValueError` that names it."""
        try:
            columns = self._columns_of(subset)
            if len(columns) == 0:
                raise ValueError("is empty, and a model needs at least one column")
            _check_distinct(columns)
        except ValueError as error:
            raise ValueError(f"subsets[{number}] {error}") from None
        return columns

    def _columns_of(self, subset: Any) -> IntArray:
        if isinstance(subset, slice):
            return np.arange(self._n_columns)[subset]
        if isinstance(subset, str) or not np.iterable(subset):
            raise ValueError(f"is {subset!r}; {_HOW_TO_LIST}")
        if isinstance(subset, Set):
            return np.sort(self._columns_of(list(subset)))
        array = np.asarray(subset)
        if array.ndim != 1:
            raise ValueError(f"has {array.ndim} dimensions; {_HOW_TO_LIST}")
        if array.dtype == bool:
            if len(array) != self._n_columns:
                raise ValueError(
                    f"is a mask of {len(array)} entries, and X has {self._n_columns} columns"
                )
            return np.flatnonzero(array)
        are_numbers = array.dtype.kind in "iu" and len(array) > 0
        if are_numbers and array.min() >= 0 and array.max() < self._n_columns:
            return array.astype(np.int64, copy=False)
        return np.array([self._number_of(entry) for entry in subset], dtype=np.int64)

    def _number_of(self, column: Any) -> int:
        """Return the number of a column that is given by name, or by number from either end."""
        if isinstance(column, Integral) and not isinstance(column, bool):
            if not -self._n_columns <= int(column) < self._n_columns:
                raise ValueError(
                    f"has the column {column}, and X's are numbered from 0 to {self._n_columns - 1}"
                )
            return int(column) % self._n_columns
        if not isinstance(column, str):
            raise ValueError(f"has {column}, which is no whole number or name; {_HOW_TO_LIST}")
        name = str(column)
        if not self._numbers_by_name:
            raise ValueError(f"names the column {name!r}, and X has no names; pass a data frame")
        numbers = self._numbers_by_name.get(name, [])
        if len(numbers) != 1:
            count = f"has {len(numbers)} of that name" if numbers else "has none of that name"
            raise ValueError(f"names the column {name!r}, and X {count}")
        return numbers[0]


def _check_distinct(columns: IntArray) -> None:
    """Raise `ValueError` if a column comes twice, as it does where 0 and 1 stand for a mask."""
    ordered = np.sort(columns)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise ValueError(f"has the column {repeated[0]} twice; a mask must be of True and False")
