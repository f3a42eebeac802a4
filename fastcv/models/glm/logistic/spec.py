"""Reads `LogisticRegression`, alone or inside one of scikit-learn's multiclass strategies."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastcv.arrays import FloatArray
from fastcv.compat.logistic import Penalty, penalty_of
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import (
    AS_A_PENALTY,
    MOST_FACTORED,
    Feature,
    Job,
    Model,
    Recipe,
    unabsorbed_shift,
)
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence, kind_of
from fastcv.preprocessing.pipelines import Step, flatten
from fastcv.preprocessing.read import read_stages
from fastcv.preprocessing.stages import Scaler, Stage

UNDERSTOOD = {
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
# With more than this, a few folds are quicker each on its own, with no Hessian.
_COEFFICIENTS_PER_FOLD = 20
# One-vs-one on 316 classes, which takes scikit-learn minutes for each fold.
_MOST_FITS = 50_000


@dataclass(frozen=True)
class Logistic(Model):
    """Minimises Σ weight · loss + |coef|² / (2 C). C is infinite where there is no penalty."""

    engine = "logistic"
    title = "logistic regression"
    is_linear = True
    kinds = ("sklearn.LogisticRegression", *_STRATEGIES)
    path = ("C", "alpha")

    C: float = 1.0
    intercept: bool = True
    liblinear_penalty: float = 0.0
    """On the intercept, relative to a coefficient's. No other solver has one."""
    class_weight: Any = None
    strategy: str = "softmax"
    scaler_inside: bool = False
    """Whether each of a strategy's fits has its own scaler."""
    code_size: float = 0.0
    code_seed: Any = None

    @classmethod
    def read(cls, estimator: Any) -> Logistic:
        check_parameters(estimator, UNDERSTOOD)
        check_runs_to_convergence(estimator)
        return cls.of(estimator, penalty_of(estimator))

    @classmethod
    def of(cls, estimator: Any, penalty: Penalty) -> Logistic:
        liblinear = estimator.solver == "liblinear"
        if penalty.l1_ratio:
            raise Declined("an L1 or elastic-net penalty is fast in a bare LogisticRegression")
        if liblinear and math.isinf(penalty.C):
            raise Declined("solver='liblinear' needs a penalty")
        on_intercept = float(penalty.intercept_scaling) ** -2 if liblinear else 0.0
        return cls(penalty.C, estimator.fit_intercept, on_intercept, estimator.class_weight)

    @classmethod
    def recipe(cls, stages: Sequence[Stage], last: Step, n_rows: int) -> Recipe | None:
        wrapper = last.estimator
        if kind_of(wrapper) not in _STRATEGIES:
            return None if penalty_of(wrapper).l1_ratio else super().recipe(stages, last, n_rows)
        inner = _steps_inside(last)
        recipe: Any = super().recipe([*stages, *read_stages(inner, n_rows)], inner[-1], n_rows)
        strategy = _STRATEGIES[kind_of(wrapper)]
        model = replace(recipe.models[0], strategy=strategy, scaler_inside=len(inner) > 1)
        if strategy == "output-code":
            if wrapper.random_state is None:
                raise Declined(f"without a random_state, {last.name} draws new codes in each fold")
            model = replace(model, code_size=wrapper.code_size, code_seed=wrapper.random_state)
        return replace(recipe, models=(model,))

    def obstacle(self, job: Job) -> Feature | str | None:
        if (n_fits := self._count_fits(job.n_classes)) > _MOST_FITS:
            raise ValueError(
                f"This strategy fits {n_fits:,} models in each fold for {job.n_classes:,} classes, "
                f"and the limit is {_MOST_FITS:,}. OneVsRestClassifier fits one for each class."
            )
        job.require_room(n_fits)
        n_vectors = job.n_classes - 1 if self.strategy == "softmax" else 1
        if reason := too_many_coefficients(job, n_vectors):
            return reason
        if self.liblinear and n_vectors > 1:
            return "solver='liblinear' takes two classes; use OneVsRestClassifier"
        if self.liblinear and self.intercept and job.scaler and job.scaler.shifts:
            return "solver='liblinear' penalises the intercept, so it can't absorb a scaler's shift"
        if self.scaler_inside and job.stages and not isinstance(job.stages[-1], Scaler):
            return "the scaler inside the multiclass strategy can't be fitted outside it"
        if Feature.CHUNKS in job.features and job.n_classes > 2:
            return f"logistic regression runs on its chunks for two classes, not {job.n_classes}"
        if Feature.COEFFICIENTS in job.features and job.n_columns > job.n_rows:
            return Feature.COEFFICIENTS
        return unabsorbed_shift(job, self.intercept) or job.beyond(
            *(*AS_A_PENALTY, Feature.SPARSE, Feature.SPARSE_CODES, Feature.CHUNKS),
            *(Feature.COEFFICIENTS, Feature.SMALL_FOLDS, Feature.MAPS),
        )

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.glm.logistic.solver import solve

        return solve(task)

    def converged(self) -> Mapping[str, Any]:
        solver = "liblinear" if self.liblinear else "newton-cholesky"
        return {"solver": solver, "tol": 1e-12, "max_iter": 1000}

    def least_fits(self, job: Job) -> float:
        """On many raw columns and few rows, each fold takes Newton's method of its own anyway."""
        if job.scaler or not max(300, job.n_rows / 4) < job.n_columns <= job.n_rows:
            return 0
        some = np.asarray(job.X[:20]) if hasattr(job.X, "__array__") else np.zeros((1, 1))
        raw = some.dtype.kind in "iuf" and np.mean(np.abs(some).max(axis=0) > 30) > 0.1
        return 11 * raw

    @property
    def liblinear(self) -> bool:
        return self.liblinear_penalty > 0

    @property
    def penalised(self) -> bool:
        return math.isfinite(self.C)

    has_optimum = penalised

    @property
    def on_intercept(self) -> float | None:
        return self.liblinear_penalty if self.intercept else None

    def _count_fits(self, n_classes: int) -> int:
        """How many logistic regressions the strategy fits in each fold, at most."""
        pairs = n_classes * (n_classes - 1) // 2
        counts = {"softmax": 1, "one-vs-rest": n_classes, "one-vs-one": pairs}
        return counts.get(self.strategy, int(n_classes * self.code_size))

    def code_book(self, n_classes: int) -> FloatArray:
        """The ±1 codes that `OutputCodeClassifier` draws."""
        shape = n_classes, int(n_classes * self.code_size)
        if shape[1] == 0:
            raise Declined("code_size leaves no code")
        stream = check_random_state(copy.deepcopy(self.code_seed))
        return np.where(stream.uniform(size=shape) > 0.5, 1.0, -1.0)


def too_many_coefficients(job: Job, n_vectors: int) -> Feature | None:
    """Maps need Hessians. Without them, each fold is solved on its own matrix."""
    size = n_vectors * (min(job.n_columns, job.n_rows) + 1)
    most = min(MOST_FACTORED, _COEFFICIENTS_PER_FOLD * (job.n_folds + 2))
    return Feature.MAPS if size > most and Feature.MAPS in job.features else None


def _steps_inside(step: Step) -> list[Step]:
    """Those of a strategy's estimator: at most a scaler, and then the regression."""
    check_parameters(
        step.estimator, {"estimator", "n_jobs", "verbose", "code_size", "random_state"}
    )
    inner = flatten(step.estimator.estimator, {}, f"{step.prefix}estimator__")
    kinds = [kind_of(one.estimator) for one in inner]
    if kinds[-1:] != ["sklearn.LogisticRegression"] or kinds[:-1] not in (
        [],
        ["sklearn.StandardScaler"],
    ):
        raise Declined(
            f"{step.name} is fast around LogisticRegression, bare or behind a StandardScaler"
        )
    if step.fit_params:
        raise Declined(f"no fast engine handles fit parameters of {step.name}")
    return inner
