"""`LogisticRegression`'s penalty, which scikit-learn has spelled in three ways.

Up to 1.7 it is `penalty` and `C`. In 1.8 and 1.9, `l1_ratio` and `C` decide unless `penalty` is
given. From 1.10 it is `l1_ratio` and `alpha`, which is 1 / C, unless the deprecated `C` is given.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

from fastcv.errors import Declined

TAKES_ALPHA = "alpha" in inspect.signature(LogisticRegression).parameters
# scikit-learn's defaults for `alpha` and for `alphas`.
_DEFAULT_ALPHA = 1.0
_DEFAULT_N_CANDIDATES = 10


class LogisticPenalty(NamedTuple):
    """The penalty of a logistic regression, in the same terms for every release."""

    C: float
    """The inverse of its strength. It is infinite where there is no penalty."""
    l1_ratio: float
    """The L1 term's share: 0 for ridge, and 1 for the lasso."""
    intercept_scaling: float
    """The constant column through which liblinear fits, and so penalises, the intercept."""


def strength(*, C: float | None = None, alpha: float | None = None) -> dict[str, float]:
    """Return the keyword that sets the penalty's strength in the installed scikit-learn.

    Pass either `C` or its inverse, `alpha`.
    """
    if TAKES_ALPHA:
        if alpha is None:
            alpha = _inverse(C)
        return {"alpha": alpha}
    if C is None:
        C = _inverse(alpha)
    return {"C": C}


def lasso_penalty() -> dict[str, Any]:
    """Return the keywords for an L1 penalty that spares the intercept."""
    if TAKES_ALPHA:
        return {"l1_ratio": 1.0}
    if getattr(LogisticRegression(), "penalty", "") == "deprecated":
        return {"solver": "saga", "l1_ratio": 1.0}
    return {"solver": "saga", "penalty": "l1"}


def penalty_of(model: LogisticRegression) -> LogisticPenalty:
    """Return the penalty that an estimator with valid parameters would be fitted with.

    Raises `Declined` for a combination of parameters that `fit` would refuse.
    """
    C = _parameter(model, "C", default=None)
    alpha = _parameter(model, "alpha", default=_DEFAULT_ALPHA)
    if C is None:
        C = _inverse(alpha)
    elif alpha != _DEFAULT_ALPHA:
        raise Declined("LogisticRegression takes alpha or C, not both")

    implied_kind = "elasticnet" if model.l1_ratio and math.inf > C else "l2"
    kind = _parameter(model, "penalty", default=implied_kind)
    l1_ratio = 0.0
    if kind is None:
        C = math.inf
    elif kind == "l1":
        l1_ratio = 1.0
    elif kind == "elasticnet":
        l1_ratio = float(model.l1_ratio)
        if l1_ratio == 0 and model.solver != "saga":
            raise Declined(f"solver={model.solver!r} does not take an elastic-net penalty")
    return LogisticPenalty(float(C), l1_ratio, _parameter(model, "intercept_scaling", default=1))


def penalties_of(model: LogisticRegressionCV) -> list[LogisticPenalty]:
    """Return the penalty for each C that the estimator tries, in its order.

    `l1_ratio` only says whether there is any L1 term: it is 1 if so, and otherwise 0. Raises
    `Declined` for candidates that `fit` would refuse.
    """
    Cs = _candidate_Cs(model)
    if not all(C > 0 for C in Cs):
        raise Declined("the candidates of LogisticRegressionCV must be positive")
    l1_ratios = model.l1_ratios
    if l1_ratios is None or isinstance(l1_ratios, str):  # a string stands for the default
        l1_ratios = [0]
    has_l1 = _parameter(model, "penalty", default="l2") != "l2" or list(l1_ratios) != [0]
    l1_ratio = 1.0 if has_l1 else 0.0
    intercept_scaling = _parameter(model, "intercept_scaling", default=1)
    return [LogisticPenalty(float(C), l1_ratio, intercept_scaling) for C in Cs]


def _candidate_Cs(model: LogisticRegressionCV) -> Sequence[float]:
    """Return the values of C that `Cs` or `alphas` stands for. Either may be a list or a count."""
    Cs = _parameter(model, "Cs", default=None)
    alphas = _parameter(model, "alphas", default=_DEFAULT_N_CANDIDATES)
    if Cs is not None and not np.array_equal(alphas, _DEFAULT_N_CANDIDATES):
        raise Declined("LogisticRegressionCV takes alphas or Cs, not both")
    candidates = alphas if Cs is None else Cs
    if np.ndim(candidates) == 0:
        return list(np.logspace(-4, 4, num=candidates))  # scikit-learn's grid
    if Cs is None:
        return [_inverse(alpha) for alpha in alphas]
    return Cs


def _parameter(model: object, name: str, default: Any) -> Any:
    """Return a parameter's value, or `default` if this release lacks it or it is "deprecated"."""
    value = getattr(model, name, "deprecated")
    if isinstance(value, str) and value == "deprecated":
        return default
    return value


def _inverse(value: Any) -> float:
    """Return 1 / value, which is infinite for 0."""
    if value == 0:
        return math.inf
    return 1 / value
