"""`SequentialFeatureSelector`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn import feature_selection
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data

from fastcv.api.selectors import FastSelector
from fastcv.folds.folds import Folds
from fastcv.pickles.format import State
from fastcv.runner.plan.scorers import SINGLE
from fastcv.runner.subsets.scorer import subset_scorer
from fastcv.runner.subsets.sequential import SequentialSearch, Step, count_candidates

if TYPE_CHECKING:
    import pandas as pd


class SequentialFeatureSelector(FastSelector, feature_selection.SequentialFeatureSelector):
    """Drop-in for `sklearn.feature_selection.SequentialFeatureSelector`.

    It adds the feature that raises the cross-validated score most, or drops the one that lowers it
    least, one at a time. On a fast engine the candidates share their work, and the choice is that
    of scikit-learn's selector with converged fits. A metric that has no value on the folds, as R²
    has none under leave-one-out, is `pooled`, with a warning.

    The scores in `history_` are optimistic, because the features were chosen by them. For an honest
    estimate, put the selector in a pipeline, and pass that to `evaluate`.

    Parameters
    ----------
    estimator : estimator or pipeline
        The model that scores a subset. It is never changed: copies are fitted.
    n_features_to_select : "auto", int or float, default "auto"
        A number of features, or a share of them. `"auto"` adds or drops half of them, rounded
        down, unless `tol` is given.
    tol : float, optional
        Under `"auto"`, stop before a step that gains less than this. Going backward, it may be
        negative. As in scikit-learn, the first step is always taken, and at least one
        feature is left out.
    direction : {"forward", "backward"}, default "forward"
    scoring : str or callable, optional
        One metric for which higher is better: a name, a scorer, or the result of `pooled`. The
        default is the estimator's `score`.
    cv : int, str, splitter or iterable of (train, test), default 5
        As in scikit-learn. It also takes the strings of `evaluate`, with seed 0. The rows are split
        once, so all candidates have the same folds.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.
    floating : bool, default False
        After each step, undo earlier ones for as long as that gives a better subset than the
        current one, and than any of its size so far.
    engine : {"auto", "fast", "refit"}, default "auto"
        `"fast"` insists on a fast engine. `"refit"` fits the estimator as given, which gives
        scikit-learn's own choice at its own speed.

    Attributes
    ----------
    support_ : ndarray of shape (n_features,)
        The mask of the selected features.
    history_ : DataFrame
        A line for each step: its `action` ("add" or "drop"), its `feature`, and then `n_features`,
        the `subset` as a tuple, its mean `score` and that mean's `standard_error`. Features are
        given by name if X has names, and else by number.
    n_features_to_select_, n_features_in_, feature_names_in_
        As in scikit-learn.
    engine_ : str
        The fast engines that scored subsets, or "refit". The names are for information only.
    reason_ : str or None
        Why some subsets or all were refitted, or could not share their work.

    Raises
    ------
    ValueError
        From `fit`, if a parameter is invalid, or no candidate of a step has a score.
    NoFastPathError
        From `fit`, if `engine="fast"` and the estimator has no fast engine.

    Examples
    --------
    >>> from fastcv import SequentialFeatureSelector
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import LinearRegression
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> selector = SequentialFeatureSelector(LinearRegression(), n_features_to_select=3).fit(X, y)
    >>> selector.history_["feature"].tolist(), selector.history_["score"].round(3).tolist()
    (['bmi', 's5', 'bp'], [0.324, 0.443, 0.463])
    """

    _pickle_kind = "SequentialFeatureSelector"

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        n_features_to_select: str | float = "auto",
        tol: float | None = None,
        direction: str = "forward",
        scoring: Any = None,
        cv: Any = 5,
        n_jobs: int | None = None,
        floating: bool = False,
        engine: str = "auto",
    ) -> None:
        super().__init__(
            estimator=estimator,
            n_features_to_select=n_features_to_select,
            tol=tol,
            direction=direction,
            scoring=scoring,
            cv=cv,
            n_jobs=n_jobs,
        )
        self.floating = floating
        self.engine = engine

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Select the features.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
        y : array-like of shape (n_rows,) or (n_rows, n_targets), optional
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
            If a parameter is invalid, or no candidate of a step has a score.
        NoFastPathError
            If `engine="fast"` and the estimator has no fast engine, or if X is a Dask array.

        Examples
        --------
        >>> from fastcv import SequentialFeatureSelector
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> selector = SequentialFeatureSelector(Ridge(0.01), tol=0.01, engine="fast")
        >>> selector.fit(*load_diabetes(return_X_y=True)).get_support(indices=True)
        array([2, 3, 8])
        """
        self._check_arguments(X, params)
        if not isinstance(self.floating, bool | np.bool_):
            raise ValueError(f"floating must be True or False, got {self.floating!r}")
        is_forward = self.direction == "forward"
        if self.tol is not None and self.tol < 0 and is_forward:
            raise ValueError("tol must be strictly positive when doing forward selection")
        X = validate_data(
            self,
            X,
            accept_sparse="csc",
            ensure_min_features=2,
            ensure_all_finite=not get_tags(self).input_tags.allow_nan,
        )
        n_features = X.shape[1]
        tol = self.tol if self.n_features_to_select == "auto" else None
        n_steps = self._count_steps(n_features)

        request = self._request(X, y, self.scoring, params)
        n_subsets = count_candidates(n_features, n_steps)
        with subset_scorer(request, n_subsets, skips_failures=self.engine != "refit") as scorer:
            search = SequentialSearch(
                scorer, n_features, is_forward=is_forward, is_floating=bool(self.floating)
            )
            selected = search.run(n_steps, tol)
        self.support_ = np.zeros(n_features, dtype=bool)
        self.support_[selected] = True
        self.n_features_to_select_ = self.support_.sum()
        is_pooled = request.measures[SINGLE].pooled
        self.__dict__.pop("history_", None)
        self._history = self._history_of(search.steps, None if is_pooled else request.folds)
        self.engine_ = scorer.engine
        self.reason_ = scorer.reason
        return self

    @cached_property
    def history_(self) -> pd.DataFrame:
        """Each step's feature, subset and score. It is built on first use.

        Returns
        -------
        DataFrame

        Raises
        ------
        AttributeError
            Before `fit`.

        Examples
        --------
        >>> from fastcv import SequentialFeatureSelector
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import LinearRegression
        >>> selector = SequentialFeatureSelector(LinearRegression(), n_features_to_select=2)
        >>> selector.fit(*load_diabetes(return_X_y=True)).history_["subset"].tolist()
        [(2,), (2, 8)]
        """
        import pandas as pd

        if "_history" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no attribute 'history_' before fit")
        n_steps = len(self._history["score"])
        return pd.DataFrame(self._history, index=pd.RangeIndex(1, n_steps + 1, name="step"))

    def _to_plain(self, attributes: State) -> State:
        attributes.pop("history_", None)
        return attributes

    def _count_steps(self, n_features: int) -> int:
        """Return the most steps to take. Raises `ValueError` if X has too few features."""
        wanted = self.n_features_to_select
        if wanted == "auto":
            return n_features // 2 if self.tol is None else n_features - 1
        if isinstance(wanted, Integral):
            n_selected = int(wanted)
            if n_selected >= n_features:
                raise ValueError(
                    f"n_features_to_select must be < n_features. It is {wanted}, and X has "
                    f"{n_features} features."
                )
        else:
            n_selected = int(n_features * wanted)
            if n_selected == 0:
                raise ValueError(
                    f"n_features_to_select={wanted} of X's {n_features} features selects none"
                )
        return n_selected if self.direction == "forward" else n_features - n_selected

    def _history_of(self, steps: Sequence[Step], folds: Folds | None) -> dict[str, Any]:
        """Return the columns of `history_`. Without `folds`, they have no standard errors."""
        names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
        subsets = [step.subset for step in steps]
        errors = np.full(len(steps), np.nan)
        if steps and folds is not None:
            with np.errstate(invalid="ignore"):
                errors = folds.standard_error(np.column_stack([each.scores for each in subsets]))
        return {
            "action": ["drop" if step.is_dropped else "add" for step in steps],
            "feature": [names[step.column] for step in steps],
            "n_features": [len(subset.columns) for subset in subsets],
            "subset": [tuple(names[subset.columns].tolist()) for subset in subsets],
            "score": [subset.mean for subset in subsets],
            "standard_error": errors,
        }
