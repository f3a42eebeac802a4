"""`GridSearchCV`, `validation_curve` and `one_standard_error`."""

from __future__ import annotations

import time
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.base import clone

from fastcv.arrays import FloatArray
from fastcv.runner.chunked import never_gather
from fastcv.runner.request import Request, read_target
from fastcv.runner.routing import make_request
from fastcv.runner.scorers import named_metrics, sklearn_scorer
from fastcv.runner.scores import SINGLE, score_folds
from fastcv.runner.search import Results, request_of


class GridSearchCV(model_selection.GridSearchCV):
    """Drop-in for `sklearn.model_selection.GridSearchCV`.

    Candidates that differ only in `alpha`, `n_components`, `bandwidth`, `n_neighbors` or
    logistic `C` share one pass.

    `cv` also takes the strings of `evaluate`, with seed 0. On a fast engine the scores are
    those of converged fits; `best_estimator_` is always the estimator as given.

    Examples
    --------
    >>> from fastcv import GridSearchCV
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> grid = {"alpha": [1e-4, 1e-3, 1e-2, 1e-1]}
    >>> search = GridSearchCV(Ridge(), grid, cv="loo", scoring="neg_mean_squared_error")
    >>> search.fit(*load_diabetes(return_X_y=True)).best_params_
    {'alpha': 0.01}
    """

    _parameter_constraints = {  # noqa: RUF012
        **model_selection.GridSearchCV._parameter_constraints,
        "cv": ["cv_object", str],
        "scoring": [str, callable, list, tuple, dict, None],
    }

    def fit(self, X: Any, y: Any = None, **params: Any) -> GridSearchCV:
        """Score every candidate, and refit the best. `params` may hold `groups`."""
        self._validate_params()
        if self.refit:
            never_gather(X, "the best candidate would be fitted on all of it; use refit=False")
        request, scorer = request_of(self, X, y, params)
        self.n_splits_ = len(request.folds)
        if self.verbose > 0:
            count = len(request.candidates)
            print(
                f"Fitting {self.n_splits_} folds for each of {count} candidates, totalling "
                f"{count * self.n_splits_} fits"
            )
        scores = score_folds(request, self.scoring, scorer, train=self.return_train_score)
        self._results = results = Results(request.candidates, scores)
        self.multimetric_ = results.has_several(self)
        self.scorer_ = scorer if named_metrics(self.scoring) is None else scorer._scorers
        if self.refit or not self.multimetric_:
            self.best_index_ = results.best_index(self)
            self.best_params_ = request.candidates[self.best_index_]
            if not callable(self.refit):
                means = results.summary[f"mean_test_{results.deciding_metric(self)}"]
                self.best_score_ = means[self.best_index_]
        if self.refit:
            self._refit(request)
        return self

    @property
    def cv_results_(self) -> dict[str, Any]:
        """As in scikit-learn, but built when it is first read."""
        return self._results.whole

    def _get_scorers(self) -> Any:
        """For scikit-learn's questions about metadata, where any recall will do for our own."""

        def known(spec: Any) -> Any:
            return "recall" if spec in ("sensitivity", "specificity") else spec

        named = named_metrics(self.scoring)
        scoring = known(self.scoring) if named is None else {k: known(v) for k, v in named.items()}
        twin = model_selection.GridSearchCV(self.estimator, {}, scoring=scoring, refit=self.refit)
        return twin._get_scorers()

    def _refit(self, request: Request) -> None:
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        started = time.perf_counter()
        best.fit(
            *([request.X] if request.y is None else [request.X, request.y]), **request.fit_params
        )
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - started
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


# For each parameter that sets a model's complexity, the sign that makes larger mean more complex.
_COMPLEXITY = {
    **dict.fromkeys(("n_components", "degree", "k", "max_depth", "C", "gamma"), 1),
    **dict.fromkeys(("alpha", "bandwidth", "n_neighbors", "min_samples_leaf", "ccp_alpha"), -1),
}


def one_standard_error(cv_results: Mapping[str, Any]) -> int:
    """For `GridSearchCV(refit=...)`: the simplest candidate within one standard error of the best.

    The standard error is that of the best candidate's mean over folds. Of several metrics, the
    first decides. Simpler means, in this order: a smaller `n_components`, `degree`, `k`,
    `max_depth`, `C` or `gamma`; a larger `alpha`, `bandwidth`, `n_neighbors`, `min_samples_leaf`
    or `ccp_alpha`. Among equally simple candidates the best score wins.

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
    means, candidates = np.asarray(cv_results[f"mean_{metric}"]), cv_results["params"]
    if np.isnan(means).all():
        raise ValueError(
            "every candidate's score is NaN; under leave-one-out, use a mean over rows"
        )
    names = {name for params in candidates for name in params}
    ordered = [n for known in _COMPLEXITY for n in sorted(names) if n.split("__")[-1] == known]
    if not ordered:
        raise ValueError(f"one_standard_error needs one of these in the grid: {list(_COMPLEXITY)}")
    n_splits = sum(key.startswith("split") and key.endswith(f"_{metric}") for key in cv_results)
    best = np.nanargmax(means)
    error = cv_results[f"std_{metric}"][best] / np.sqrt(max(1, n_splits - 1))

    def complexity(candidate: int) -> list[float]:
        values = [(candidates[candidate].get(name), name.split("__")[-1]) for name in ordered]
        signed = [_COMPLEXITY[n] * float(v) if isinstance(v, Real) else np.inf for v, n in values]
        return [*signed, -means[candidate]]

    return min(np.flatnonzero(means >= means[best] - error).tolist(), key=complexity)


def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    params: dict[str, Any] | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Drop-in for `sklearn.model_selection.validation_curve`: training and test scores.

    Examples
    --------
    >>> from fastcv import validation_curve
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> train, test = validation_curve(Ridge(), X, y, param_name="alpha", param_range=[0.1, 1, 10])
    >>> test.mean(axis=1).round(2)
    array([0.48, 0.41, 0.14])
    """
    if named_metrics(scoring) is not None:
        raise ValueError("validation_curve takes one metric in scoring")
    target = read_target(estimator, y)
    scorer = sklearn_scorer(estimator, scoring, target, True)
    request = make_request(
        "validation_curve",
        *(estimator, X, y, target),
        groups=groups,
        cv=cv,
        scorer=scorer,
        params=params,
        candidates=[{param_name: value} for value in param_range],
        n_jobs=n_jobs,
        verbose=verbose,
        pre_dispatch=pre_dispatch,
        error_score=error_score,
    )
    scores = score_folds(request, scoring, scorer, train=True)
    return scores.train[SINGLE], scores.test[SINGLE]
