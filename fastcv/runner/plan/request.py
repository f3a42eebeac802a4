"""One cross-validation to run, with its arguments checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from sklearn.base import clone

from fastcv.folds.folds import Folds
from fastcv.models.contract import Starts
from fastcv.routes import Planner, current_planner
from fastcv.runner.plan.scorers import Measure
from fastcv.runner.plan.target import Target

DEFAULT_RTOL = 1e-6


class Journal(Protocol):
    """Keeps finished steps, as JSON values, beyond the life of the process."""

    def get(self, key: str) -> Any: ...

    def put(self, key: str, value: Any) -> None: ...


@dataclass(frozen=True)
class Options:
    """How to run it. The names are those of the public functions."""

    engine: str = "auto"
    rtol: float = DEFAULT_RTOL
    n_jobs: int | None = None
    pre_dispatch: Any = "2*n_jobs"
    progress: bool = True
    verbose: int = 0
    error_score: Any = np.nan
    """As in scikit-learn. With None, an error in scoring fails the fold as one in fitting does."""
    journal: Journal | None = None
    weighs_costs: bool = False
    """Whether converged refits may take an engine's place where they are quicker."""
    n_runs: int = 1
    """How many runs like this one the call makes, for permutations or outer folds."""
    starts: Starts | None = None
    planner: Planner = field(default_factory=current_planner)


@dataclass(frozen=True)
class Request:
    estimator: Any
    candidates: Sequence[Mapping[str, Any]]
    """Parameters to set on the estimator. Plain cross-validation has one candidate."""
    X: Any
    y: Any
    target: Target | None
    fit_params: Mapping[str, Any]
    measures: Mapping[str, Measure]
    folds: Folds
    splitter: Any
    """What made the folds, and with `split_params` can make them again."""
    split_params: Mapping[str, Any]
    options: Options

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.candidates), len(self.folds)

    def candidate(self, number: int) -> Any:
        return with_params(self.estimator, self.candidates[number])

    def with_options(self, **changes: Any) -> Request:
        return replace(self, options=replace(self.options, **changes))


def with_params(estimator: Any, params: Mapping[str, Any]) -> Any:
    """A fresh estimator that shares nothing with the given one, or with `params`."""
    return clone(estimator).set_params(**clone(params, safe=False)) if params else clone(estimator)
