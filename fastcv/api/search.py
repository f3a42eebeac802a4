"""`GridSearchCV`, `RandomizedSearchCV` and `one_standard_error`."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import clone

from fastcv.arrays import FloatArray
from fastcv.errors import Declined
from fastcv.metrics.catalogue import METRICS, full_name
from fastcv.preprocessing.in_place import safe_for, safe_params_for
from fastcv.runner.execute.execute import Coverage
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.plan import Needs, Plan, make_plan
from fastcv.runner.plan.scorers import SINGLE, PooledScoring, named_metrics
from fastcv.runner.score.blind import pool_blind_metrics, warn_of_pooling
from fastcv.runner.score.final import fit_final
from fastcv.runner.score.scores import score_folds
from fastcv.runner.search.search import (
    Results,
    ResultsTable,
    errors_of_repeats,
    in_scikit_learns_terms,
    request_of,
)


class _Search:
    """What fastcv's searches share. scikit-learn's class, the next base, has the parameters."""

    def fit(self: Any, X: Any, y: Any = None, **params: Any) -> Any:
        """Score every candidate, and refit the best. `params` may hold `groups`."""
        if self.refit:
            never_gather(X, "the best candidate would be fitted on all of it; use refit=False")
        for name in ("cv_results_", "_results", "_how"):
            vars(self).pop(name, None)
        try:
            request = request_of(self, X, y, params)
        except Declined as reason:
            return self._fit_by_scikit_learn(str(reason), X, y, params)
        count, self.n_splits_ = request.shape
        if self.verbose > 0:
            print(
                f"Fitting {self.n_splits_} folds for each of {count} candidates, totalling "
                f"{count * self.n_splits_} fits"
            )
        scorers = {name: measure.scorer for name, measure in request.measures.items()}
        request, pooled = pool_blind_metrics(request)
        warn_of_pooling(pooled)
        needs = Needs(measures=request.measures, training=self.return_train_score)
        scores = score_folds(plan := make_plan(request, needs), self.verbose)
        scores.report_failures(self.error_score)
        self._results = results = Results(request.candidates, scores, request.folds)
        self._how = scores.coverage.engine, scores.coverage.reason or scores.coverage.why_rescued
        self.multimetric_ = results.has_several(self)
        self.scorer_ = scorers[SINGLE] if named_metrics(self.scoring) is None else scorers
        if self.refit or not self.multimetric_:
            self.best_index_ = results.best_index(self)
            self.best_params_ = request.candidates[self.best_index_]
            if not callable(self.refit):
                means = results.summary[f"mean_test_{results.deciding_metric(self)}"]
                self.best_score_ = means[self.best_index_]
        if self.refit:
            self._refit(plan, scores.coverage)
        return self

    def _refit(self: Any, plan: Plan, coverage: Coverage) -> None:
        started = time.perf_counter()
        best = fit_final(plan, coverage, int(self.best_index_))
        self.best_estimator_ = best
        self.refit_time_ = time.perf_counter() - started
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_

    def _fit_by_scikit_learn(self: Any, reason: str, X: Any, y: Any, params: dict[str, Any]) -> Any:
        given = {"cv": self.cv, "scoring": self.scoring, "refit": self.refit}
        vars(self).update(in_scikit_learns_terms(self, y, "groups" in params))
        n_repeats = getattr(self.cv, "n_repeats", 1)
        if callable(self.refit):
            self.refit = partial(_choose, self.refit, n_repeats)
        try:
            data = safe_for(self, X), safe_for(self, y)
            super().fit(*data, **safe_params_for(self, params))  # type: ignore[misc]
        finally:
            vars(self).update(given)
        self.cv_results_ = _with_errors(self.cv_results_, n_repeats)
        self._how = "refit", reason
        return self

    def get_metadata_routing(self: Any) -> Any:
        """As in scikit-learn. A `cv` string asks for `groups`, and fastcv's metrics are recalls."""

        def known(spec: Any) -> Any:
            spec = spec.gain if isinstance(spec, PooledScoring) else spec
            return "recall" if isinstance(spec, str) and full_name(spec) in METRICS else spec

        twin = copy.copy(self)
        named = named_metrics(self.scoring)
        twin.scoring = (
            known(self.scoring) if named is None else {k: known(v) for k, v in named.items()}
        )
        twin.cv = model_selection.GroupKFold() if isinstance(self.cv, str) else self.cv
        return super(_Search, twin).get_metadata_routing()  # type: ignore[misc]

    def __dir__(self) -> list[str]:
        """Code that walks a search's fitted attributes finds just scikit-learn's."""
        return [name for name in super().__dir__() if name not in ("engine_", "reason_")]

    def _fitted(self, name: str, public: str) -> Any:
        if name not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {public!r} before fit")
        return vars(self)[name]

    @cached_property
    def cv_results_(self) -> dict[str, Any]:
        """As in scikit-learn, but built when it is first read."""
        return self._fitted("_results", "cv_results_").whole

    @property
    def engine_(self) -> str:
        """The fast engines that scored candidates, or "refit". The names are for information."""
        return self._fitted("_how", "engine_")[0]

    @property
    def reason_(self) -> str | None:
        """Why some candidates or all were refitted, or else why some folds were rescued."""
        return self._fitted("_how", "reason_")[1]


def _choose(refit: Any, n_repeats: int, cv_results: Mapping[str, Any]) -> Any:
    """A callable `refit`'s choice, where scikit-learn has made the results."""
    return refit(_with_errors(cv_results, n_repeats))


def _with_errors(cv_results: Mapping[str, Any], n_repeats: int) -> ResultsTable:
    errors = errors_of_repeats(cv_results, n_repeats) if n_repeats > 1 else None
    return ResultsTable(cv_results, errors)


class GridSearchCV(_Search, model_selection.GridSearchCV):
    """Drop-in for `sklearn.model_selection.GridSearchCV`.

    Candidates that differ only in `alpha`, `n_components`, `bandwidth`, `n_neighbors` or
    `C` share one pass. `engine_` and `reason_` are as in the result of `evaluate`.

    `cv` also takes the strings of `evaluate`, with seed 0. On a fast engine the scores are
    those of converged fits. If the fit as given falls short of that, `best_estimator_` is the
    converged one, with a `ConvergenceWarning`. A metric that has no value on the folds, as R² has
    none under leave-one-out, is `pooled`, with a warning.

    Examples
    --------
    >>> from fastcv import GridSearchCV
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> grid = {"alpha": [1e-4, 1e-3, 1e-2, 1e-1]}
    >>> search = GridSearchCV(Ridge(), grid, cv="loo", scoring="neg_mean_squared_error")
    >>> search.fit(*load_diabetes(return_X_y=True)).best_params_, search.engine_
    ({'alpha': 0.01}, 'ridge')
    """


class RandomizedSearchCV(_Search, model_selection.RandomizedSearchCV):
    """Drop-in for `sklearn.model_selection.RandomizedSearchCV`, with the same candidates.

    In all else it is like fastcv's `GridSearchCV`.

    Examples
    --------
    >>> from fastcv import RandomizedSearchCV
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> search = RandomizedSearchCV(Ridge(), {"alpha": loguniform(1e-4, 1)}, random_state=0)
    >>> print(search.fit(*load_diabetes(return_X_y=True)).best_score_.round(2), search.engine_)
    0.48 ridge
    """


def as_fastcvs(search: Any) -> Any:
    """A fresh copy. One of scikit-learn's searches becomes fastcv's."""
    twins = {twin.__bases__[1]: twin for twin in (GridSearchCV, RandomizedSearchCV)}
    fresh = clone(search)
    return twins[type(search)](**fresh.get_params(deep=False)) if type(search) in twins else fresh


# For each parameter that sets a model's complexity, the sign that makes larger mean more complex.
_COMPLEXITY = {
    **dict.fromkeys(("n_components", "degree", "k", "max_depth", "C", "gamma"), 1),
    **dict.fromkeys(("alpha", "bandwidth", "n_neighbors", "min_samples_leaf", "ccp_alpha"), -1),
}


def one_standard_error(cv_results: Mapping[str, Any], *, n_repeats: int | None = None) -> int:
    """For `GridSearchCV(refit=...)`: the simplest candidate within one standard error of the best.

    The standard error is that of the best candidate's mean over the folds of one repeat, averaged
    over the repeats. Of several metrics, the first decides. Simpler means, in this order: a smaller
    `n_components`, `degree`, `k`, `max_depth`, `C` or `gamma`; a larger `alpha`, `bandwidth`,
    `n_neighbors`, `min_samples_leaf` or `ccp_alpha`. Among equally simple candidates the best score
    wins.

    Parameters
    ----------
    cv_results : dict
        A search's `cv_results_`.
    n_repeats : int, optional
        How many times the folds are repeated. The results of fastcv's searches know that. With
        scikit-learn's and repeated folds, use `refit=partial(one_standard_error, n_repeats=10)`.

    Returns
    -------
    int
        The candidate's position in `cv_results`.

    Examples
    --------
    >>> from fastcv import GridSearchCV, one_standard_error
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> grid = {"alpha": [1e-3, 1e-2, 1e-1, 1, 10]}
    >>> search = GridSearchCV(Ridge(), grid, cv=10, refit=one_standard_error)
    >>> search.fit(*load_diabetes(return_X_y=True)).best_params_
    {'alpha': 0.1}
    """
    metric = next(key for key in cv_results if key.startswith("mean_test_")).removeprefix("mean_")
    means = np.asarray(cv_results[f"mean_{metric}"])
    candidates = cv_results["params"]
    if np.isnan(means).all():
        raise ValueError(
            "every candidate's score is NaN; under leave-one-out, use a mean over rows or pooled()"
        )
    names = {name for params in candidates for name in params}
    ordered = [n for known in _COMPLEXITY for n in sorted(names) if n.split("__")[-1] == known]
    if not ordered:
        raise ValueError(f"one_standard_error needs one of these in the grid: {list(_COMPLEXITY)}")
    best = int(np.nanargmax(means))
    error = _standard_errors(cv_results, metric, n_repeats)[best]

    def complexity(candidate: int) -> list[float]:
        values = [(candidates[candidate].get(name), name.split("__")[-1]) for name in ordered]
        signed = [_COMPLEXITY[n] * float(v) if isinstance(v, Real) else np.inf for v, n in values]
        return [*signed, -means[candidate]]

    return min(np.flatnonzero(means >= means[best] - error).tolist(), key=complexity)


def _standard_errors(
    cv_results: Mapping[str, Any], metric: str, n_repeats: int | None
) -> FloatArray:
    """Each candidate's, for one repeat: splitting the rows again makes them no more certain."""
    n_splits = sum(key.startswith("split") and key.endswith(f"_{metric}") for key in cv_results)
    if n_repeats is None:
        known = getattr(cv_results, "errors", {})
    elif isinstance(n_repeats, int | np.integer) and n_repeats > 0 and n_splits % n_repeats == 0:
        known = errors_of_repeats(cv_results, n_repeats)
    else:
        raise ValueError(f"n_repeats must divide the {n_splits} splits, got {n_repeats!r}")
    if metric in known:
        return known[metric]
    return np.asarray(cv_results[f"std_{metric}"]) / np.sqrt(max(1, n_splits - 1))
