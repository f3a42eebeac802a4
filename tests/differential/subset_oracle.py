"""Selects columns by scikit-learn's own fits. Nothing here comes from fastcv."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_selection import RFECV
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score

from tests import naive


class Outcome(NamedTuple):
    value: object
    """What scikit-learn returned or raised."""
    warned: bool


def scores(case, estimator, X):
    """Return the `Outcome` of `cross_val_score`."""
    options = {"cv": case.splits, "scoring": case.scoring, "params": case.params}
    return _outcome_of(lambda: cross_val_score(estimator, X, case.data.y, **options))


def eliminate(case, estimator, X, options):
    """Return the `Outcome` of fitting scikit-learn's `RFECV`."""
    with config_context(enable_metadata_routing=bool(case.params)):
        scoring, params = selector_arguments(case)
        selector = RFECV(estimator, cv=case.splits, scoring=scoring, **options)
        return _outcome_of(lambda: selector.fit(X, case.data.y, **params))


def selector_arguments(case):
    """Return a selector's `scoring` and fit parameters. With weights, routing must be on."""
    if not case.params:
        return case.scoring, {}
    scorer = get_scorer(case.scoring).set_score_request(sample_weight=False)
    return scorer, {"sample_weight": next(iter(case.params.values()))}


def importances(case, estimator, X, train):
    """Return the length of each column's coefficients, as a part of the longest."""
    params = {name: values[train] for name, values in case.params.items()}
    with warnings.catch_warnings(action="ignore"):
        fit = clone(estimator).fit(naive.take(X, train), case.data.y[train], **params)
    model = fit[-1] if hasattr(fit, "steps") else fit
    slopes = model.coef_ if hasattr(model, "coef_") else model.feature_importances_
    lengths = np.linalg.norm(np.atleast_2d(slopes), axis=0)
    return lengths / (lengths.max() or 1)


def first_highest(means):
    """Return the position of the first highest mean. NaN wins only if there is nothing else."""
    return 0 if np.isnan(means).all() else int(np.nanargmax(means))


def count_sequential_steps(n_columns, options):
    """Return the most steps that scikit-learn's sequential selector takes."""
    wanted = options.get("n_features_to_select", "auto")
    if "tol" in options:
        return n_columns - 1
    if wanted == "auto":
        return n_columns // 2  # so that, going backward, the larger half is kept
    if isinstance(wanted, float):
        wanted = int(n_columns * wanted)
    return wanted if options["direction"] == "forward" else n_columns - wanted


def _outcome_of(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            value = call()
        except Exception as error:
            value = error
    names = {one.category.__name__ for one in caught}
    return Outcome(value, warned=bool(names & {"ConvergenceWarning", "LinAlgWarning"}))
