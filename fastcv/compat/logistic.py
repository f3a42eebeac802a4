"""`LogisticRegression`'s penalty, which scikit-learn has spelled in three ways.

Up to 1.7 it is `penalty` and `C`. In 1.8 and 1.9, `l1_ratio` and `C` decide unless `penalty` is
given. From 1.10 it is `l1_ratio` and `alpha`, which is 1 / C, unless the deprecated `C` is given.
"""

from __future__ import annotations

import inspect
import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from fastcv.errors import Declined

TAKES_ALPHA = "alpha" in inspect.signature(LogisticRegression).parameters


class Penalty(NamedTuple):
    C: float
    """Infinite where there is no penalty."""
    l1_ratio: float
    intercept_scaling: float


def strength(*, C: float | None = None, alpha: float | None = None) -> dict[str, float]:
    """The keyword that gives this scikit-learn a penalty of `C`, or else of `alpha`."""
    if TAKES_ALPHA:
        return {"alpha": _inverse(C) if alpha is None else alpha}
    return {"C": _inverse(alpha) if C is None else C}


def lasso_penalty() -> dict[str, Any]:
    """The keywords for an L1 penalty that spares the intercept."""
    if TAKES_ALPHA:
        return {"l1_ratio": 1.0}
    by_ratio = getattr(LogisticRegression(), "penalty", "") == "deprecated"
    return {"solver": "saga", **({"l1_ratio": 1.0} if by_ratio else {"penalty": "l1"})}


def penalty_of(model: Any) -> Penalty:
    """What an estimator with valid parameters would minimise."""
    C = _given(model, "C", None)
    alpha = _given(model, "alpha", 1.0)
    if C is not None and alpha != 1:
        raise Declined("LogisticRegression takes alpha or C, not both")
    C = _inverse(alpha) if C is None else C
    kind = _given(model, "penalty", "elasticnet" if model.l1_ratio and math.inf > C else "l2")
    C = math.inf if kind is None else C
    ratio = float(model.l1_ratio if kind == "elasticnet" else kind == "l1")
    if kind == "elasticnet" and ratio == 0 and model.solver != "saga":
        raise Declined(f"solver={model.solver!r} does not take an elastic-net penalty")
    return Penalty(float(C), ratio, _given(model, "intercept_scaling", 1))


def penalties_of(model: Any) -> list[Penalty]:
    """The candidates of a `LogisticRegressionCV`, in its order."""
    Cs = _given(model, "Cs", None)
    alphas = _given(model, "alphas", 10)
    if Cs is not None and not np.array_equal(alphas, 10):
        raise Declined("LogisticRegressionCV takes alphas or Cs, not both")
    if np.ndim(given := alphas if Cs is None else Cs) == 0:
        Cs = np.logspace(-4, 4, given)
    elif Cs is None:
        Cs = list(map(_inverse, alphas))
    if not all(C > 0 for C in Cs):
        raise Declined("the candidates of LogisticRegressionCV must be positive")
    ratios = [0] if model.l1_ratios is None or isinstance(model.l1_ratios, str) else model.l1_ratios
    has_l1 = _given(model, "penalty", "l2") != "l2" or list(ratios) != [0]
    return [Penalty(float(C), float(has_l1), _given(model, "intercept_scaling", 1)) for C in Cs]


def _given(model: Any, name: str, otherwise: Any) -> Any:
    value = getattr(model, name, "deprecated")
    return otherwise if isinstance(value, str) and value == "deprecated" else value


def _inverse(value: Any) -> float:
    return math.inf if value == 0 else 1 / value
