"""`GridSearchCV` and `RandomizedSearchCV`."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator, clone

from fastcv.api.routing import for_routing
from fastcv.errors import Declined
from fastcv.pickles.format import Picklable, State
from fastcv.preprocessing.in_place import safe_for, safe_params_for
from fastcv.runner.execute.coverage import Coverage
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import SINGLE, named_metrics
from fastcv.runner.plan.searches import engine_of, with_refitting_searches
from fastcv.runner.score.auto_pooling import pool_unrankable_metrics, warn_of_pooling
from fastcv.runner.score.final import fit_final
from fastcv.runner.score.scores import score_folds
from fastcv.runner.search.search import (
    Results,
    ResultsTable,
    UncachedScorer,
    errors_of_repeats,
    in_scikit_learns_terms,
    request_of,
)
from fastcv.runner.search.stored import scorers_from_plain, scorers_to_plain


class _HowScored(NamedTuple):
    """A fitted search's `engine_` and `reason_`."""

    engine: str
    reason: str | None


class _FastSearch(Picklable):
    """What fastcv's searches share. scikit-learn's class, the next base, has the parameters.

    A fitted search has `_how_scored` and, unless scikit-learn ran it, `_search_results`.
    """

    def fit(self: Any, X: Any, y: Any = None, **params: Any) -> Any:
        """Score every candidate, and fit the best on all rows if `refit` says so.

        Parameters
        ----------
        X, y : array-like
            Whatever the estimator's `fit` takes.
        **params
            `groups` for the splitter, and parameters for the estimator's `fit`, such as
            `sample_weight`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is invalid, or every fit fails.
        NoFastPathError
            If no fast engine takes the work, and `engine="fast"` or a Dask X rules out refitting.

        Examples
        --------
        >>> import numpy as np
        >>> from fastcv import GridSearchCV
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> X, y = load_diabetes(return_X_y=True)
        >>> search = GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, cv="5")
        >>> search.fit(X, y, groups=np.arange(len(y)) // 2).best_params_
        {'alpha': 0.1}
        """
        if self.refit:
            never_gather(X, "the best candidate would be fitted on all of it; use refit=False")
        for name in ("cv_results_", "_search_results", "_how_scored"):
            vars(self).pop(name, None)
        try:
            request = request_of(self, X, y, params)
        except Declined as reason:
            self._fit_by_scikit_learn(X, y, params)
            self._how_scored = _HowScored("refit", str(reason))
            return self
        plan, coverage = self._score_candidates(request)
        if self.refit or not self.multimetric_:
            self._choose_best(request)
        if self.refit:
            self._fit_best(plan, coverage)
        return self

    def _score_candidates(self: Any, request: Request) -> tuple[Plan, Coverage]:
        """Score every candidate on every fold, keep the results, and return how that was done."""
        n_candidates, self.n_splits_ = request.shape
        if self.verbose > 0:
            print(
                f"Fitting {self.n_splits_} folds for each of {n_candidates} candidates, totalling "
                f"{n_candidates * self.n_splits_} fits"
            )
        scorers = {name: measure.scorer for name, measure in request.measures.items()}
        if request.options.engine != "refit":  # scikit-learn's own numbers are never pooled
            request, pooled_names = pool_unrankable_metrics(request)
            warn_of_pooling(pooled_names)
        needs = Needs(measures=request.measures, training=self.return_train_score)
        plan = make_plan(request, needs)
        scores = score_folds(plan, self.verbose)
        scores.report_failures(self.error_score)
        coverage = scores.coverage
        self._search_results = Results(request.candidates, scores, request.folds)
        self._how_scored = _HowScored(coverage.engine, coverage.reason or coverage.why_rescued)
        self.multimetric_ = self._search_results.is_multimetric(self)
        self.scorer_ = scorers[SINGLE] if named_metrics(self.scoring) is None else scorers
        return plan, coverage

    def _choose_best(self: Any, request: Request) -> None:
        """Set `best_index_`, `best_params_` and, unless a function chooses, `best_score_`."""
        results = self._search_results
        self.best_index_ = results.best_index(self)
        self.best_params_ = request.candidates[self.best_index_]
        if not callable(self.refit):
            means = results.summary[f"mean_test_{results.deciding_metric(self)}"]
            self.best_score_ = means[self.best_index_]

    def _fit_best(self: Any, plan: Plan, coverage: Coverage) -> None:
        """Fit the best candidate on all rows, as `best_estimator_`."""
        started = time.perf_counter()
        best = int(self.best_index_)
        was_converged = bool(coverage.to_convergence[best].all())
        self.best_estimator_ = fit_final(plan, best, was_converged=was_converged)
        self.refit_time_ = time.perf_counter() - started
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_

    def _fit_by_scikit_learn(self: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
        """Run scikit-learn's `fit` on translated settings, and then restore the user's."""
        user_settings = {
            name: getattr(self, name) for name in ("estimator", "cv", "scoring", "refit")
        }
        if engine_of(self) == "refit":
            self.estimator = with_refitting_searches(self.estimator)
        vars(self).update(in_scikit_learns_terms(self, y, grouped="groups" in params))
        n_repeats = getattr(self.cv, "n_repeats", 1)
        if callable(self.refit):
            self.refit = partial(_choose_with_standard_errors, self.refit, n_repeats)
        try:
            X = safe_for(self, X)
            y = safe_for(self, y)
            super().fit(X, y, **safe_params_for(self, params))  # type: ignore[misc]
        finally:
            vars(self).update(user_settings)
        self.cv_results_ = _with_standard_errors(self.cv_results_, n_repeats)
        if isinstance(self.scorer_, dict):
            # From here on the scorers are called one at a time, and need no wrapper.
            for name, scorer in self.scorer_.items():
                if isinstance(scorer, UncachedScorer):
                    self.scorer_[name] = scorer.scorer

    def get_metadata_routing(self: Any) -> Any:
        """Return where metadata such as `groups` and `sample_weight` goes, as in scikit-learn.

        A `cv` string asks for `groups`, and fastcv's own metrics ask for what `"recall"` does.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter

        Examples
        --------
        >>> from fastcv import GridSearchCV
        >>> from sklearn.linear_model import Ridge
        >>> search = GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, cv="5")
        >>> search.get_metadata_routing().consumes("fit", ["groups"])
        {'groups'}
        """
        return super(_FastSearch, for_routing(self)).get_metadata_routing()  # type: ignore[misc]

    @cached_property
    def cv_results_(self) -> dict[str, Any]:
        """The table of scikit-learn's search, as a dict of columns. It is built on first use.

        Returns
        -------
        dict of str to ndarray

        Raises
        ------
        AttributeError
            Before `fit`.

        Examples
        --------
        >>> from fastcv import GridSearchCV
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> search = GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, engine="auto")
        >>> search.fit(*load_diabetes(return_X_y=True)).cv_results_["rank_test_score"].tolist()
        [1, 2]
        """
        return self._after_fit("_search_results", asked_for="cv_results_").cv_results

    @property
    def engine_(self) -> str:
        """The fast engines that scored candidates, or "refit". The names are for information.

        Returns
        -------
        str

        Raises
        ------
        AttributeError
            Before `fit`.

        Examples
        --------
        >>> from fastcv import GridSearchCV
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> search = GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, engine="fast")
        >>> search.fit(*load_diabetes(return_X_y=True)).engine_
        'ridge'
        """
        return self._after_fit("_how_scored", asked_for="engine_").engine

    @property
    def reason_(self) -> str | None:
        """Why some candidates or all were refitted, or else why some folds were rescued.

        Returns
        -------
        str or None

        Raises
        ------
        AttributeError
            Before `fit`.

        Examples
        --------
        >>> from fastcv import GridSearchCV
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> search = GridSearchCV(Ridge(), {"alpha": [0.1, 10]}, engine="refit")
        >>> search.fit(*load_diabetes(return_X_y=True)).reason_
        "engine='refit' was asked for"
        """
        return self._after_fit("_how_scored", asked_for="reason_").reason

    def _after_fit(self, name: str, *, asked_for: str) -> Any:
        """Return a private attribute that `fit` sets, or raise an error about the public one."""
        if name not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute {asked_for!r} before fit")
        return vars(self)[name]

    def __dir__(self) -> list[str]:
        """Hide the added attributes, so that code which walks fitted ones finds scikit-learn's."""
        return [name for name in super().__dir__() if name not in ("engine_", "reason_")]

    def _to_plain(self, attributes: State) -> State:
        if "_search_results" in attributes:
            attributes["_fastcv_results"] = attributes.pop("_search_results").to_plain()
        if "_how_scored" in attributes:
            engine, reason = attributes.pop("_how_scored")
            attributes["_fastcv_run"] = {"engine": engine, "reason": reason}
        if "scorer_" in attributes:
            attributes["scorer_"] = scorers_to_plain(attributes["scorer_"])
        return attributes

    def _from_plain(self, state: State) -> State:
        if "_fastcv_results" in state:
            state["_search_results"] = Results.from_plain(state.pop("_fastcv_results"))
        if "_fastcv_run" in state:
            run = state.pop("_fastcv_run")
            state["_how_scored"] = _HowScored(run["engine"], run["reason"])
        if "scorer_" in state:
            state["scorer_"] = scorers_from_plain(state["scorer_"])
        return state


def _choose_with_standard_errors(
    refit: Callable[[Mapping[str, Any]], int], n_repeats: int, cv_results: Mapping[str, Any]
) -> int:
    """Return the candidate that the function `refit` chooses from scikit-learn's results."""
    return refit(_with_standard_errors(cv_results, n_repeats))


def _with_standard_errors(cv_results: Mapping[str, Any], n_repeats: int) -> ResultsTable:
    """Return scikit-learn's results with the standard errors that repeated folds need."""
    if n_repeats > 1:
        return ResultsTable(cv_results, errors_of_repeats(cv_results, n_repeats))
    return ResultsTable(cv_results)


class GridSearchCV(_FastSearch, model_selection.GridSearchCV):
    """Drop-in for `sklearn.model_selection.GridSearchCV`.

    Candidates that differ only in `alpha`, `n_components`, `bandwidth`, `n_neighbors` or
    `C` share one pass.

    On a fast engine the scores are those of converged fits. If the fit as given falls short of
    that, `best_estimator_` is the converged one, with a `ConvergenceWarning`. A metric that has no
    value on the folds, as R² has none under leave-one-out, is `pooled`, with a warning.

    Parameters
    ----------
    estimator : estimator or pipeline
        The model to tune. It is never changed: copies are fitted.
    param_grid : dict or list of dict
        For each parameter's name, the values to try. Every combination is a candidate.
    scoring : str, scorer, list or dict, optional
        As in scikit-learn. It also takes `pooled`, and those of `evaluate`'s metrics for which
        higher is better. The default is the estimator's `score`.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    refit : bool, str or callable, default True
        Whether to fit the best candidate on all rows. Of several metrics, name the one that
        decides. A function, such as `one_standard_error`, chooses from `cv_results_`.
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, with 5 folds by default. It also takes the strings of `evaluate`, with
        seed 0.
    verbose : int, default 0
        From 1, print the number of fits. From 2, print a line for each.
    pre_dispatch : int or str, default "2*n_jobs"
        How many refits joblib queues at a time.
    error_score : float or "raise", default nan
        The score of a fit that fails.
    return_train_score : bool, default False
        Score the training rows too.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"fast"` insists on a fast engine. `"refit"` gives scikit-learn's own numbers at its own
        speed: every fit is the model as given, `best_estimator_` included, and no metric is pooled
        unless `scoring` asks for that.

    Attributes
    ----------
    cv_results_ : dict of str to ndarray
        A column for each parameter, score and time, with an entry for each candidate.
    best_estimator_ : estimator
        With `refit`, the best candidate, fitted on all rows.
    best_index_, best_params_, best_score_
        The best candidate's position, parameters and mean score.
    scorer_, n_splits_, refit_time_, multimetric_, classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    engine_ : str
        The fast engines that scored candidates, or "refit". The names are for information only.
    reason_ : str or None
        Why some candidates or all were refitted, or else why some folds were rescued.

    Raises
    ------
    ValueError
        From `fit`, if a parameter is invalid, or every fit fails.
    NoFastPathError
        From `fit`, if `engine="fast"` and a candidate has no fast engine.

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

    _pickle_kind = "GridSearchCV"

    def __init__(
        self,
        estimator: BaseEstimator,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        engine: str = "auto",
    ) -> None:
        super().__init__(
            estimator=estimator,
            param_grid=param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.engine = engine


class RandomizedSearchCV(_FastSearch, model_selection.RandomizedSearchCV):
    """Drop-in for `sklearn.model_selection.RandomizedSearchCV`, with the same candidates.

    In all else it is like fastcv's `GridSearchCV`, and it has the same attributes.

    Parameters
    ----------
    estimator : estimator or pipeline
        The model to tune. It is never changed: copies are fitted.
    param_distributions : dict or list of dict
        For each parameter's name, a list of values or a distribution with an `rvs` method.
    n_iter : int, default 10
        How many candidates to draw.
    scoring, n_jobs, refit, cv, verbose, pre_dispatch
        As in `GridSearchCV`.
    random_state : int, RandomState or None, default None
        Seeds the draws of the candidates.
    error_score, return_train_score
        As in `GridSearchCV`.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"fast"` insists on a fast engine. `"refit"` gives scikit-learn's own numbers.

    Raises
    ------
    ValueError
        From `fit`, if a parameter is invalid, or every fit fails.
    NoFastPathError
        From `fit`, if `engine="fast"` and a candidate has no fast engine.

    Examples
    --------
    >>> from fastcv import RandomizedSearchCV
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> alphas = {"alpha": loguniform(1e-4, 1)}
    >>> search = RandomizedSearchCV(Ridge(), alphas, random_state=0, engine="fast")
    >>> print(search.fit(*load_diabetes(return_X_y=True)).best_score_.round(2), search.engine_)
    0.48 ridge
    """

    _pickle_kind = "RandomizedSearchCV"

    def __init__(
        self,
        estimator: BaseEstimator,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        engine: str = "auto",
    ) -> None:
        super().__init__(
            estimator=estimator,
            param_distributions=param_distributions,
            n_iter=n_iter,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            random_state=random_state,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.engine = engine


_DROP_IN_FOR = {
    model_selection.GridSearchCV: GridSearchCV,
    model_selection.RandomizedSearchCV: RandomizedSearchCV,
}


def as_fastcv_search(search: BaseEstimator) -> BaseEstimator:
    """Return an unfitted copy of a search. One of scikit-learn's becomes fastcv's drop-in."""
    unfitted = clone(search)
    drop_in = _DROP_IN_FOR.get(type(search))
    if drop_in is None:
        return unfitted
    return drop_in(**unfitted.get_params(deep=False))
