"""Reads `LogisticRegression`, alone or inside one of scikit-learn's multiclass strategies."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastcv.arrays import FloatArray
from fastcv.compat.logistic import penalty_of
from fastcv.errors import Declined
from fastcv.recipes.recipe import (
    Model,
    Scaler,
    Step,
    check_parameters,
    check_runs_to_convergence,
    kind_of,
)
from fastcv.recipes.steps import flatten

_UNDERSTOOD = {
    *("C", "alpha", "penalty", "l1_ratio", "fit_intercept", "solver", "tol", "max_iter"),
    *("class_weight", "intercept_scaling"),
    # These don't move the optimum.
    *("random_state", "verbose", "warm_start", "n_jobs"),
}
_STRATEGIES = {
    "sklearn.OneVsRestClassifier": "one-vs-rest",
    "sklearn.OneVsOneClassifier": "one-vs-one",
    "sklearn.OutputCodeClassifier": "output-code",
}


@dataclass(frozen=True)
class Logistic(Model):
    """Minimises Σ weight · loss + |coef|² / (2 C). C is infinite where there is no penalty."""

    engine = "logistic"
    path = ("C", "alpha")
    takes_sparse = streams = joins_folds = True

    C: float
    intercept: bool
    on_intercept: float
    """The intercept's penalty, relative to a coefficient's. Only liblinear has one."""
    class_weight: Any
    strategy: str = "softmax"
    scaler_inside: bool = False
    """Whether each of a strategy's fits has its own scaler."""
    code_size: float = 0.0
    code_seed: Any = None

    @property
    def liblinear(self) -> bool:
        return self.on_intercept > 0

    @property
    def penalised(self) -> bool:
        return math.isfinite(self.C)

    @property
    def absorbs_shifts(self) -> bool:
        return self.intercept and not self.liblinear

    def converged(self) -> Mapping[str, Any]:
        solver = "liblinear" if self.liblinear else "newton-cholesky"
        return {"solver": solver, "tol": 1e-12, "max_iter": 1000}

    def obstacle_to(self, scaler: Scaler) -> str | None:
        if scaler.shifts and self.intercept and self.liblinear:
            return "solver='liblinear' penalises the intercept, so it can't absorb a scaler's shift"
        return super().obstacle_to(scaler)

    def code_book(self, n_classes: int) -> FloatArray:
        """The ±1 codes that `OutputCodeClassifier` draws."""
        shape = n_classes, int(n_classes * self.code_size)
        if shape[1] == 0:
            raise Declined("code_size leaves no code")
        stream = check_random_state(copy.deepcopy(self.code_seed))
        return np.where(stream.uniform(size=shape) > 0.5, 1.0, -1.0)


def read_logistic(estimator: Any) -> Logistic:
    check_parameters(estimator, _UNDERSTOOD)
    check_runs_to_convergence(estimator)
    penalty, liblinear = penalty_of(estimator), estimator.solver == "liblinear"
    if penalty.has_l1:
        raise Declined("an L1 or elastic-net penalty has no shared-fold solver; L2 has")
    if liblinear and math.isinf(penalty.C):
        raise Declined("solver='liblinear' needs a penalty")
    on_intercept = float(penalty.intercept_scaling) ** -2 if liblinear else 0.0
    return Logistic(penalty.C, estimator.fit_intercept, on_intercept, estimator.class_weight)


def is_strategy(step: Step) -> bool:
    return kind_of(step.estimator) in _STRATEGIES


def read_strategy(step: Step) -> tuple[Logistic, list[Step]]:
    """The model, and the steps inside the wrapper: at most a scaler, then the regression."""
    wrapper = step.estimator
    check_parameters(wrapper, {"estimator", "n_jobs", "verbose", "code_size", "random_state"})
    inner = flatten(wrapper.estimator, {}, f"{step.prefix}estimator__")
    kinds = [kind_of(one.estimator) for one in inner]
    if kinds not in (
        ["sklearn.LogisticRegression"],
        ["sklearn.StandardScaler", "sklearn.LogisticRegression"],
    ):
        raise Declined(
            f"{step.name} is fast around LogisticRegression, bare or behind a StandardScaler"
        )
    if any(value is not None for value in step.fit_params.values()):
        raise Declined(f"no fast engine handles fit parameters of {step.name}")
    model = read_logistic(inner[-1].estimator)
    model = replace(model, strategy=_STRATEGIES[kind_of(wrapper)], scaler_inside=len(inner) > 1)
    if model.strategy != "output-code":
        return model, inner
    if wrapper.random_state is None:
        raise Declined("without a random_state, OutputCodeClassifier draws new codes in each fold")
    return replace(model, code_size=wrapper.code_size, code_seed=wrapper.random_state), inner
