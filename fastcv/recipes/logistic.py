"""Reads `LogisticRegression`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, check_parameters, check_runs_to_convergence

_UNDERSTOOD = {
    *("C", "penalty", "l1_ratio", "fit_intercept", "solver", "tol", "max_iter"),
    # These don't move the optimum.
    *("intercept_scaling", "random_state", "verbose", "warm_start", "n_jobs"),
}


@dataclass(frozen=True)
class Logistic(Model):
    """Minimises Σ weight · loss + |coef|² / (2 C). C is infinite where there is no penalty."""

    engine = "logistic"
    path = ("C",)
    takes_sparse = True

    C: float
    intercept: bool

    def converged(self) -> Mapping[str, Any]:
        return {"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 1000}


def read_logistic(estimator: Any) -> Logistic:
    check_parameters(estimator, _UNDERSTOOD)
    check_runs_to_convergence(estimator)
    if estimator.solver == "liblinear":
        raise Declined("solver='liblinear' penalises the intercept; any other solver is fast")
    penalty = _penalty(estimator)
    if penalty not in ("l2", None):
        raise Declined("an L1 or elastic-net penalty has no shared-fold solver; L2 has")
    return Logistic(math.inf if penalty is None else float(estimator.C), estimator.fit_intercept)


def _penalty(estimator: Any) -> str | None:
    """From scikit-learn 1.8, `l1_ratio` and `C` decide unless `penalty` is given."""
    penalty = getattr(estimator, "penalty", "deprecated")
    if penalty != "deprecated":
        return penalty
    if math.inf == estimator.C:
        return None
    return "elasticnet" if estimator.l1_ratio else "l2"
