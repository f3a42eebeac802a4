"""Reads `LogisticRegression`, alone or inside one of scikit-learn's multiclass strategies."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from fastcv.arrays import FloatArray
from fastcv.compat.logistic import LogisticPenalty, penalty_of
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import (
    AS_A_PENALTY,
    ClassWeight,
    Feature,
    Job,
    Model,
    Recipe,
    unabsorbed_shift,
)
from fastcv.models.glm.routes import GlmCosts, too_many_coefs_for_maps
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import NOT_SHARED, newton_cost
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence, kind_of
from fastcv.preprocessing.pipelines import Step, flatten
from fastcv.preprocessing.read import read_stages
from fastcv.preprocessing.stages import Scaler, Stage
from fastcv.routes import Cost, Route

UNDERSTOOD = {
    "C",
    "alpha",
    "penalty",
    "l1_ratio",
    "fit_intercept",
    "solver",
    "tol",
    "max_iter",
    "class_weight",
    "intercept_scaling",
    # These don't move the optimum.
    "random_state",
    "verbose",
    "warm_start",
    "n_jobs",
}
"""The parameters of `LogisticRegression` that may differ from their defaults."""
_STRATEGIES = {
    "sklearn.OneVsRestClassifier": "one-vs-rest",
    "sklearn.OneVsOneClassifier": "one-vs-one",
    "sklearn.OutputCodeClassifier": "output-code",
}
_STRATEGY_PARAMETERS = {"estimator", "n_jobs", "verbose", "code_size", "random_state"}
_PIPELINES_IN_A_STRATEGY = (
    ["sklearn.LogisticRegression"],
    ["sklearn.StandardScaler", "sklearn.LogisticRegression"],
)
# One-vs-one on 316 classes, which takes scikit-learn minutes for each fold.
_MAX_FITS = 50_000


@dataclass(frozen=True)
class Logistic(Model):
    """Minimises Σ weight · loss + |coef|² / (2 C). C is infinite where there is no penalty."""

    engine = "logistic"
    title = "logistic regression"
    is_linear = True
    is_quicker_on_one_fold = True
    kinds = ("sklearn.LogisticRegression", *_STRATEGIES)
    path = ("C", "alpha")
    compile_seconds = 5.0

    C: float = 1.0
    intercept: bool = True
    liblinear_penalty: float = 0.0
    """On the intercept, relative to a coefficient's. No other solver has one."""
    class_weight: ClassWeight = None
    strategy: str = "softmax"
    """How the classes are split between fits. A bare `LogisticRegression` is one softmax."""
    scaler_inside: bool = False
    """Whether each of a strategy's fits has its own scaler."""
    code_size: float = 0.0
    code_seed: int | np.random.RandomState | None = None
    """The `code_size` and `random_state` of an `OutputCodeClassifier`."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Logistic:
        """Return the estimator as plain data. Raises `Declined` for a setting that is not fast."""
        check_parameters(estimator, UNDERSTOOD)
        check_runs_to_convergence(estimator)
        return cls.with_penalty(estimator, penalty_of(estimator))

    @classmethod
    def with_penalty(cls, estimator: BaseEstimator, penalty: LogisticPenalty) -> Logistic:
        """Return the model that has this penalty, and the estimator's other settings."""
        if penalty.l1_ratio:
            raise Declined("an L1 or elastic-net penalty is fast in a bare LogisticRegression")
        liblinear_penalty = 0.0
        if estimator.solver == "liblinear":
            if math.isinf(penalty.C):
                raise Declined("solver='liblinear' needs a penalty")
            liblinear_penalty = float(penalty.intercept_scaling) ** -2
        return cls(
            C=penalty.C,
            intercept=estimator.fit_intercept,
            liblinear_penalty=liblinear_penalty,
            class_weight=estimator.class_weight,
        )

    @classmethod
    def recipe(cls, stages: Sequence[Stage], last: Step, n_rows: int) -> Recipe | None:
        """Return the recipe of a pipeline that ends in the regression, or in a strategy around it.

        A bare regression with an L1 penalty gives None, because it is another family's.
        """
        estimator = last.estimator
        if kind_of(estimator) not in _STRATEGIES:
            if penalty_of(estimator).l1_ratio:
                return None
            return super().recipe(stages, last, n_rows)

        inner_steps = _steps_inside(last)
        all_stages = [*stages, *read_stages(inner_steps, n_rows)]
        recipe = super().recipe(all_stages, inner_steps[-1], n_rows)
        assert recipe is not None
        (model,) = recipe.models
        assert isinstance(model, Logistic)
        strategy = _STRATEGIES[kind_of(estimator)]
        model = replace(model, strategy=strategy, scaler_inside=len(inner_steps) > 1)
        if strategy == "output-code":
            if estimator.random_state is None:
                raise Declined(f"without a random_state, {last.name} draws new codes in each fold")
            model = replace(model, code_size=estimator.code_size, code_seed=estimator.random_state)
        return replace(recipe, models=(model,))

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can.

        Raises `ValueError` for a strategy with so many fits that refits could not finish either.
        """
        n_fits = self._count_fits(job.n_classes)
        if n_fits > _MAX_FITS:
            raise ValueError(
                f"This strategy fits {n_fits:,} models in each fold for {job.n_classes:,} classes, "
                f"and the limit is {_MAX_FITS:,}. OneVsRestClassifier fits one for each class."
            )
        job.require_room(n_fits)
        n_vectors = job.n_classes - 1 if self.strategy == "softmax" else 1
        if reason := too_many_coefs_for_maps(job, n_vectors):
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
            *AS_A_PENALTY,
            Feature.SPARSE,
            Feature.SPARSE_CODES,
            Feature.CHUNKS,
            Feature.COEFFICIENTS,
            Feature.SMALL_FOLDS,
            Feature.MAPS,
        )

    def routes(self, workload: Workload[Logistic]) -> list[Route]:
        """Return the cascade, Newton's method and conjugate gradients, with their costs."""
        return self._costs(workload).routes()

    def refit_cost(self, workload: Workload) -> Cost:
        return self._costs(workload).refit_cost()

    def solve(self, task: Task[Logistic]) -> Iterator[Batch]:
        from fastcv.models.glm.logistic.solver import solve

        return solve(task)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        if self.strategy != "softmax":
            return NOT_SHARED
        n_predictors = workload.n_classes if workload.n_classes > 2 else 1
        return newton_cost(workload, is_penalised=self.penalised, n_predictors=n_predictors)

    def subset_solver(self, task: Task[Logistic]) -> SubsetSolver:
        from fastcv.models.glm.logistic.subsets import logistic_subsets

        return logistic_subsets(task)

    def converged(self) -> Mapping[str, Any]:
        solver = "liblinear" if self.liblinear else "newton-cholesky"
        return {"solver": solver, "tol": 1e-12, "max_iter": 1000}

    @property
    def liblinear(self) -> bool:
        return self.liblinear_penalty > 0

    @property
    def penalised(self) -> bool:
        return math.isfinite(self.C)

    @property
    def can_be_built(self) -> bool:
        return self.strategy == "softmax"

    @property
    def has_optimum(self) -> bool:
        return self.penalised

    @property
    def intercept_penalty(self) -> float | None:
        """The penalty on the intercept, relative to a coefficient's. None with no intercept."""
        return self.liblinear_penalty if self.intercept else None

    def code_book(self, n_classes: int) -> FloatArray:
        """Return the ±1 codes that `OutputCodeClassifier` draws, (classes, fits)."""
        n_fits = int(n_classes * self.code_size)
        if n_fits == 0:
            raise Declined("code_size leaves no code")
        stream = check_random_state(copy.deepcopy(self.code_seed))
        return np.where(stream.uniform(size=(n_classes, n_fits)) > 0.5, 1.0, -1.0)

    def _count_fits(self, n_classes: int) -> int:
        """Return how many logistic regressions the strategy fits in each fold, at most."""
        if self.strategy == "softmax":
            return 1
        if self.strategy == "one-vs-rest":
            return n_classes
        if self.strategy == "one-vs-one":
            return n_classes * (n_classes - 1) // 2
        return int(n_classes * self.code_size)

    def _costs(self, workload: Workload) -> GlmCosts:
        """Return the estimates for one softmax, or for the strategy's binary fits."""
        n_classes = workload.n_classes
        if n_classes <= 2 and self.strategy != "output-code":
            return GlmCosts(workload)
        if self.strategy == "softmax":
            return GlmCosts(workload, n_predictors=n_classes)
        return GlmCosts(workload, n_parts=max(1, self._count_fits(n_classes)))


def _steps_inside(strategy: Step) -> list[Step]:
    """Return the steps of a strategy's estimator: at most a scaler, and then the regression.

    Raises `Declined` for any other estimator.
    """
    check_parameters(strategy.estimator, _STRATEGY_PARAMETERS)
    steps = flatten(strategy.estimator.estimator, {}, f"{strategy.prefix}estimator__")
    if [kind_of(step.estimator) for step in steps] not in _PIPELINES_IN_A_STRATEGY:
        raise Declined(
            f"{strategy.name} is fast around LogisticRegression, bare or behind a StandardScaler"
        )
    if strategy.fit_params:
        raise Declined(f"no fast engine handles fit parameters of {strategy.name}")
    return steps
