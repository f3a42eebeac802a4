"""What scikit-learn's estimators, scorers and searches do differently from release to release."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import sklearn

NEWEST_TESTED = (1, 10)
# Two classes of two rows. Each has a scatter of 2, and their means are 4 apart.
_PROBE = np.array([[0.0], [2.0], [4.0], [6.0]]), np.array([0, 0, 1, 1])


def sklearn_is_at_least(major: int, minor: int) -> bool:
    return tuple(map(int, sklearn.__version__.split(".")[:2])) >= (major, minor)


def is_untested() -> bool:
    """Whether this release may do things that fastcv's authors have not seen."""
    return sklearn_is_at_least(NEWEST_TESTED[0], NEWEST_TESTED[1] + 1)


BALANCED_COUNTS_WEIGHTS = sklearn_is_at_least(1, 7)
BRIER_TAKES_MANY_CLASSES = sklearn_is_at_least(1, 7)
SEARCHES_WEIGH_SCORES = sklearn_is_at_least(1, 7)
ONE_VS_REST_TIES_GO_FIRST = sklearn_is_at_least(1, 8)
QDA_HAS_EXACT_LOGARITHMS = sklearn_is_at_least(1, 8)
LEAST_SQUARES_HEEDS_TOL = sklearn_is_at_least(1, 9)
GROUPS_KEEP_THEIR_COUNTS = sklearn_is_at_least(1, 9)
"""Before, `StratifiedGroupKFold` could shuffle the counts of classes apart from their groups."""
CLASS_WEIGHTS_REACH_INNER_SCORES = sklearn_is_at_least(1, 10)
CHOLESKY_STARTS_WARM = sklearn_is_at_least(1, 8)
"""Before, `newton-cholesky` could miss the optimum of three classes or more from a warm start."""
UNCUT_PARAMS = ("X_val", "y_val", "sample_weight_val") if sklearn_is_at_least(1, 10) else ()
"""Fit parameters that reach every fold whole, even with an entry for each row."""


def routing_enabled() -> bool:
    """Without the switch, routing would be all there is."""
    return bool(sklearn.get_config().get("enable_metadata_routing", True))


@functools.cache
def lda_ddof(kind: Any) -> int:
    """What each class takes off the svd solver's count of rows: the coefficient is 4 − 2 ddof."""
    return round(2 - float(kind().fit(*_PROBE).coef_[0, 0]) / 2)


@functools.cache
def qda_ddof(kind: Any) -> int:
    """Likewise: the variance is 2 / (2 − ddof)."""
    return round(2 - 2 / float(kind().fit(*_PROBE).scalings_[0][0]))
