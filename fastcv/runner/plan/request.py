"""One cross-validation to run, with its arguments checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from fastcv.arrays import IntArray
from fastcv.folds.folds import Folds
from fastcv.models.contract import SharedOptima
from fastcv.preprocessing.text.counts import CountCache
from fastcv.routes import Planner, current_planner
from fastcv.runner.plan.scorers import Measure
from fastcv.runner.plan.searches import with_refitting_searches
from fastcv.runner.plan.target import Target

DEFAULT_RTOL = 1e-6


class Journal(Protocol):
    """Keeps finished steps, as JSON values, beyond the life of the process."""

    def get(self, key: str) -> Any:
        """Return the value that was put under this key, or None."""

    def put(self, key: str, value: Any) -> None:
        """Keep the value under this key."""


@dataclass(frozen=True)
class Options:
    """How to run a request. The names are those of the public functions."""

    engine: str = "auto"
    rtol: float = DEFAULT_RTOL
    n_jobs: int | None = None
    pre_dispatch: Any = "2*n_jobs"
    progress: bool = True
    verbose: int = 0
    error_score: Any = np.nan
    """As in scikit-learn. With None, an error in scoring fails the fold as one in fitting does."""
    journal: Journal | None = None
    may_prefer_refits: bool = False
    """Whether converged refits may take an engine's place where they are quicker."""
    n_runs: int = 1
    """How many runs like this one the call makes, for permutations or outer folds."""
    shared_optima: SharedOptima | None = None
    """Carries an engine's optima from the main cross-validation to the second one for AUC."""
    planner: Planner = field(default_factory=current_planner)


def check_engine(engine: object) -> None:
    """Raise `ValueError` unless `engine` is "auto", "fast" or "refit"."""
    if not isinstance(engine, str) or engine not in ("auto", "fast", "refit"):
        raise ValueError(f"engine must be 'auto', 'fast' or 'refit', got {engine!r}")


class OnColumns(dict[str, Any]):
    """The parameters of a candidate that sees only some columns of X, given by position."""

    def __init__(
        self, columns: Sequence[int] | IntArray, params: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(params or {})
        self.columns = tuple(int(column) for column in columns)


@dataclass(frozen=True)
class Request:
    """An estimator with its candidates, the data, the folds and how to score them."""

    estimator: BaseEstimator
    candidates: Sequence[Mapping[str, Any]]
    """Parameters to set on the estimator. Plain cross-validation has one candidate."""
    X: Any
    """As the user gave it."""
    y: Any
    target: Target | None
    """y as engines and metrics take it, or None if they can't."""
    fit_params: Mapping[str, Any]
    measures: Mapping[str, Measure]
    folds: Folds
    splitter: Any
    """What made the folds, and with `split_params` can make them again."""
    split_params: Mapping[str, Any]
    options: Options
    text_counts: CountCache = field(default_factory=CountCache, compare=False, repr=False)
    """The texts tokenised so far. Requests made from this one, as for permutations, share them."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of candidates and of folds."""
        return len(self.candidates), len(self.folds)

    def candidate(self, number: int) -> BaseEstimator:
        """Return a fresh estimator with this candidate's parameters."""
        return self.fresh_estimator(self.estimator, self.candidates[number])

    def fresh_estimator(self, estimator: BaseEstimator, params: Mapping[str, Any]) -> BaseEstimator:
        """Return an unfitted copy of the estimator with `params` set.

        A value in `params` may be one of fastcv's searches. Under `engine="refit"` it refits too.
        """
        fresh = with_params(estimator, params)
        if params and self.options.engine == "refit":
            return with_refitting_searches(fresh)
        return fresh

    def columns_of(self, candidate: int) -> tuple[int, ...] | None:
        """Return the positions of the columns of X that a candidate sees, or None for all."""
        params = self.candidates[candidate]
        return params.columns if isinstance(params, OnColumns) else None

    def have_same_columns(self, first: int, second: int) -> bool:
        """Return whether two candidates see the same columns of X."""
        return self.columns_of(first) == self.columns_of(second)

    def X_of(self, candidate: int) -> Any:
        """Return all rows of the columns that a candidate sees."""
        return take_columns(self.X, self.columns_of(candidate))

    def with_options(self, **changes: Any) -> Request:
        """Return the same request with these fields of its `Options` changed."""
        return replace(self, options=replace(self.options, **changes))


def take_columns(X: Any, columns: Sequence[int] | IntArray | None) -> Any:
    """Return these columns of an array, sparse matrix or frame, or X itself for None."""
    if columns is None:
        return X
    if type(X) is np.ndarray:  # telling its kind takes scikit-learn longer than the copying
        return X[:, np.asarray(columns)]
    return _safe_indexing(X, np.asarray(columns).tolist(), axis=1)


def with_params(estimator: BaseEstimator, params: Mapping[str, Any]) -> BaseEstimator:
    """Return a fresh estimator with `params` set, which shares nothing with either argument."""
    fresh = clone(estimator)
    if not params:
        return fresh
    return fresh.set_params(**clone(dict(params), safe=False))
