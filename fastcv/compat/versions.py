"""What scikit-learn's estimators, scorers and searches do differently from release to release."""

from __future__ import annotations

import functools

import numpy as np
import sklearn
from sklearn.base import BaseEstimator

NEWEST_TESTED = (1, 10)
# Two classes of two rows. Each has a scatter of 2, and their means are 4 apart.
_PROBE_X = np.array([[0.0], [2.0], [4.0], [6.0]])
_PROBE_Y = np.array([0, 0, 1, 1])


def sklearn_is_at_least(major: int, minor: int) -> bool:
    """Return whether the installed scikit-learn is this release, a preview of it, or later."""
    installed_major, installed_minor = sklearn.__version__.split(".")[:2]
    return (int(installed_major), int(installed_minor)) >= (major, minor)


def is_untested() -> bool:
    """Return whether the installed scikit-learn is newer than any that fastcv was tested with."""
    major, minor = NEWEST_TESTED
    return sklearn_is_at_least(major, minor + 1)


BALANCED_COUNTS_WEIGHTS = sklearn_is_at_least(1, 7)
"""Whether `class_weight="balanced"` balances the classes' sample weights, and not their counts."""
BRIER_TAKES_MANY_CLASSES = sklearn_is_at_least(1, 7)
"""Whether the Brier score is defined for more than two classes."""
SEARCHES_WEIGH_SCORES = sklearn_is_at_least(1, 7)
"""Whether a search without metadata routing passes `sample_weight` to its scorers too."""
ONE_VS_REST_TIES_GO_FIRST = sklearn_is_at_least(1, 8)
"""Whether one-vs-rest predicts the first of several tied classes. Before, it took the last."""
QDA_HAS_EXACT_LOGARITHMS = sklearn_is_at_least(1, 8)
"""Whether QDA's `predict_log_proba` is a log-softmax, and not the logarithm of `predict_proba`."""
LEAST_SQUARES_HEEDS_TOL = sklearn_is_at_least(1, 9)
"""Whether `LinearRegression` takes `tol` as the cutoff for the singular values of dense X."""
GROUPS_KEEP_THEIR_COUNTS = sklearn_is_at_least(1, 9)
"""Before, `StratifiedGroupKFold` could shuffle the counts of classes apart from their groups."""
CLASS_WEIGHTS_REACH_INNER_SCORES = sklearn_is_at_least(1, 10)
"""Whether an estimator that tunes itself also weights the scores of its inner folds."""
CHOLESKY_STARTS_WARM = sklearn_is_at_least(1, 8)
"""Before, `newton-cholesky` could miss the optimum of three classes or more from a warm start."""
ELIMINATION_REPORTS_RANKINGS = sklearn_is_at_least(1, 7)
"""Whether `RFECV.cv_results_` has each fold's rankings and supports."""
ELIMINATION_SORTS_STABLY = sklearn_is_at_least(1, 9)
"""Whether `RFECV` drops the first of equally important columns. Before, NumPy's sort decided."""
ELIMINATION_KEEPS_FRAMES = sklearn_is_at_least(1, 10)
"""Whether `RFECV` hands a data frame's columns to its estimator as a frame."""
UNCUT_PARAMS = ("X_val", "y_val", "sample_weight_val") if sklearn_is_at_least(1, 10) else ()
"""Fit parameters that reach every fold whole, even with an entry for each row."""


def routing_enabled() -> bool:
    """Return whether metadata routing is on. A release without the switch would always route."""
    return bool(sklearn.get_config().get("enable_metadata_routing", True))


@functools.cache
def lda_ddof(kind: type[BaseEstimator]) -> int:
    """Return the ddof, 0 or 1, with which this LDA class's svd solver estimates the covariance.

    It divides the scatter by rows − ddof × classes. On the probe data, the coefficient is then
    4 − 2 ddof.
    """
    coefficient = float(kind().fit(_PROBE_X, _PROBE_Y).coef_[0, 0])
    return round(2 - coefficient / 2)


@functools.cache
def qda_ddof(kind: type[BaseEstimator]) -> int:
    """Return the ddof, 0 or 1, with which this QDA class estimates each class's covariance.

    It divides the class's scatter by its rows − ddof. On the probe data, the variance is then
    2 / (2 − ddof).
    """
    variance = float(kind().fit(_PROBE_X, _PROBE_Y).scalings_[0][0])
    return round(2 - 2 / variance)
