"""`RFECV`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn import feature_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import validate_data

from fastcv.api.selectors import FastSelector
from fastcv.arrays import IntArray, indices
from fastcv.compat.versions import ELIMINATION_KEEPS_FRAMES, ELIMINATION_REPORTS_RANKINGS
from fastcv.errors import warn
from fastcv.runner.plan.scorers import SINGLE, PooledScoring, read_measures, scorer_for_class
from fastcv.runner.subsets.elimination import elimination_sizes
from fastcv.runner.subsets.recursive import Eliminated, eliminate


class RFECV(FastSelector, feature_selection.RFECV):
    """Drop-in for `sklearn.feature_selection.RFECV`.

    In each fold it drops the least important features a step at a time, and scores each step. It
    then eliminates on all rows, down to the number of features that scored best. On a fast engine
    each fit starts from the one before, and the choice is that of scikit-learn's selector with
    converged fits. A metric that has no value on the folds is `pooled`, with a warning.

    The best score in `cv_results_` is optimistic. For an honest estimate, pass the selector, or a
    pipeline that holds it, to `evaluate`.

    Parameters
    ----------
    estimator : estimator or pipeline
        A model with `coef_` or `feature_importances_`. It is never changed: copies are fitted.
    step : int or float, default 1
        How many features each step drops, or what share of all features.
    min_features_to_select : int, default 1
    cv : int, str, splitter or iterable of (train, test), optional
        As in scikit-learn, with 5 folds by default. It also takes the strings of `evaluate`, with
        seed 0.
    scoring : str or callable, optional
        One metric for which higher is better: a name, a scorer, or the result of `pooled`. The
        default is accuracy for a classifier, and R² otherwise.
    verbose : int, default 0
        From 1, print a line for each fit.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    importance_getter : str or callable, default "auto"
        The attribute that has the importances, or a function of the fitted estimator. A pipeline is
        fast with the name of its last step's `coef_`, such as `"named_steps.ridge.coef_"`.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"fast"` insists on a fast engine. `"refit"` fits the estimator as given, which gives
        scikit-learn's own numbers at its own speed.

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        The mask of the selected features.
    ranking_ : ndarray of shape (n_features,)
        1 for a selected feature, and more the sooner it was dropped.
    cv_results_ : dict of str to ndarray
        With an entry for each step, from the fewest features up: `n_features`, `mean_test_score`,
        `std_test_score`, and each fold's `split<k>_test_score`. From scikit-learn 1.7, also its
        `split<k>_ranking` and `split<k>_support`.
    estimator_ : estimator
        Fitted on the selected features of all rows. If the fit as given falls short of the optimum
        that was scored, this is the converged one, with a `ConvergenceWarning`.
    n_features_, classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    engine_ : str
        The fast engine that took the steps, or "refit". The name is for information only.
    reason_ : str or None
        Why some steps or all were refitted.

    Raises
    ------
    ValueError
        From `fit`, if a parameter is invalid, or no step has a score. The error of a fit that
        fails is raised as it is.
    NoFastPathError
        From `fit`, if `engine="fast"` and the estimator has no fast engine for elimination.

    Examples
    --------
    >>> from fastcv import RFECV
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn.linear_model import Ridge
    >>> X, y = make_friedman1(n_samples=200, n_features=10, random_state=0)
    >>> selector = RFECV(Ridge(), engine="fast").fit(X, y)
    >>> selector.get_support(indices=True), selector.engine_
    (array([0, 1, 3, 4]), 'ridge')
    """

    _pickle_kind = "RFECV"

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        step: float = 1,
        min_features_to_select: int = 1,
        cv: Any = None,
        scoring: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        importance_getter: str | Callable[[BaseEstimator], Any] = "auto",
        engine: str = "auto",
    ) -> None:
        super().__init__(
            estimator=estimator,
            step=step,
            min_features_to_select=min_features_to_select,
            cv=cv,
            scoring=scoring,
            verbose=verbose,
            n_jobs=n_jobs,
            importance_getter=importance_getter,
        )
        self.engine = engine

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Choose the number of features, select them, and fit the estimator on them.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The labels or numbers to predict.
        **params
            `groups` for the splitter. With metadata routing, also whatever the estimator's `fit`
            and the scorer ask for, such as `sample_weight`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is invalid, or no step has a score. The error of a fit that fails is
            raised as it is.
        NoFastPathError
            If `engine="fast"` and the estimator has no fast engine, or if X is a Dask array.

        Examples
        --------
        >>> from fastcv import RFECV
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> selector = RFECV(Ridge(), step=3).fit(*load_diabetes(return_X_y=True))
        >>> selector.cv_results_["n_features"]
        array([ 1,  4,  7, 10])
        """
        self._check_arguments(X, params)
        X, y = validate_data(
            self,
            X,
            y,
            accept_sparse="csr",
            ensure_min_features=2,
            ensure_all_finite=False,
            multi_output=True,
            skip_check_array=ELIMINATION_KEEPS_FRAMES and hasattr(X, "columns"),
        )
        n_features = X.shape[1]
        if self.min_features_to_select > n_features:
            warn(
                f"Found min_features_to_select={self.min_features_to_select} > {n_features=}. "
                "There will be no feature selection and all features will be kept."
            )
        sizes = elimination_sizes(
            n_features, min(self.min_features_to_select, n_features), self.step
        )

        request = self._request(X, y, self._metric, params)
        result = eliminate(request, sizes, self.importance_getter, self.verbose)
        self.ranking_ = result.ranking
        self.support_ = result.ranking == 1
        self.n_features_ = self.support_.sum()
        self.estimator_ = result.estimator
        self.cv_results_ = _results_by_size(result, sizes)
        self.engine_ = result.engine
        self.reason_ = result.reason
        self._positive = request.measures[SINGLE].positive
        return self

    @property
    def _metric(self) -> Any:
        """`scoring`, or its default."""
        if self.scoring is not None:
            return self.scoring
        return "accuracy" if is_classifier(self.estimator) else "r2"

    def score(self, X: Any, y: Any, **score_params: Any) -> float:
        """Return the score of the fitted estimator on these rows, by `scoring`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
        **score_params
            With metadata routing, whatever the scorer asks for.

        Returns
        -------
        float

        Examples
        --------
        >>> from fastcv import RFECV, pooled
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import LinearRegression
        >>> X, y = load_diabetes(return_X_y=True)
        >>> selector = RFECV(LinearRegression(), scoring=pooled("r2")).fit(X, y)
        >>> round(selector.score(X, y), 1)
        0.5
        """
        metric = self._metric
        if isinstance(metric, PooledScoring):
            metric = metric.gain
        translated = copy.copy(self)
        positive = getattr(self, "_positive", None)
        if positive is None:
            translated.scoring = read_measures(self.estimator, metric, None)[SINGLE].scorer
        else:
            translated.scoring = scorer_for_class(metric, self.classes_, self.classes_[positive])
        return super(RFECV, translated).score(X, y, **score_params)


def _results_by_size(result: Eliminated, sizes: IntArray) -> dict[str, Any]:
    """Return `cv_results_`, which starts with the last step."""
    scores = result.scores[:, ::-1]
    steps = indices(len(sizes))[::-1]
    paths = result.paths if ELIMINATION_REPORTS_RANKINGS else []
    rankings = [path.rankings_at(steps) for path in paths]
    return {
        "mean_test_score": np.mean(scores, axis=0),
        "std_test_score": np.std(scores, axis=0),
        **{f"split{fold}_test_score": line for fold, line in enumerate(scores)},
        **{f"split{fold}_ranking": ranking for fold, ranking in enumerate(rankings)},
        **{f"split{fold}_support": ranking == 1 for fold, ranking in enumerate(rankings)},
        "n_features": sizes[::-1],
    }
