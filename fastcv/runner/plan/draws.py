"""Forecasts how many 32-bit words a fit draws from NumPy's global random stream.

A model with `random_state=None` draws its seeds there, so on one core each fold starts where the
last one stopped. With the count known, a fold can start before the earlier ones end. The executor
checks every forecast, so a wrong one costs only time.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

from fastcv.preprocessing.parameters import kind_of, parts_of
from fastcv.runner.plan.cores import BOOSTING, ENSEMBLES, LIBSVM, TREES
from fastcv.runner.plan.request import Request

_DRAW_ONE_SEED = TREES | LIBSVM | {"sklearn.LinearSVC", "sklearn.LinearSVR"}


def forecast_draws(estimator: Any, request: Request) -> int:
    """Return the words that one fit of the estimator on the request's data is likely to draw."""
    n_classes = request.target.n_classes if request.target else 0
    n_words = 0
    for name, part in parts_of(estimator):
        if not hasattr(part, "fit") or getattr(part, "random_state", 0) is not None:
            continue
        if name == "estimator" and kind_of(part) in _DRAW_ONE_SEED:
            continue  # as a rule it is in an ensemble, which seeds it
        if kind_of(part) in _DRAW_ONE_SEED:
            n_words += 1
        elif kind_of(part) in ENSEMBLES and isinstance(part.n_estimators, Integral):
            trees_per_round = n_classes if kind_of(part) in BOOSTING and n_classes > 2 else 1
            n_words += int(part.n_estimators) * trees_per_round
    return n_words
