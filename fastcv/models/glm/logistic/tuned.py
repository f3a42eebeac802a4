"""Reads `LogisticRegressionCV`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.arrays import FloatArray
from fastcv.compat.logistic import penalties_of
from fastcv.compat.versions import CHOLESKY_STARTS_WARM
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.inner_search import InnerSearch, check_scoring, solve_chosen
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence
from fastcv.routes import Cost

_UNDERSTOOD = {
    "Cs",
    "alphas",
    "penalty",
    "l1_ratios",
    "fit_intercept",
    "cv",
    "scoring",
    "class_weight",
    "solver",
    "tol",
    "max_iter",
    "intercept_scaling",
    "random_state",
    "verbose",
    "n_jobs",
    "use_legacy_attributes",
}


def _sum_in_order(scores: FloatArray) -> FloatArray:
    """Add up (candidates, folds) of scores fold after fold, to round as scikit-learn does."""
    return np.cumsum(scores, axis=1)[:, -1]


_DEFAULT_SEARCH = InnerSearch(cv=None, scoring="accuracy", margin=1e-6, total=_sum_in_order)


@dataclass(frozen=True)
class TunedLogistic(Model):
    """Logistic regression, with the C that does best on each fold's own training rows."""

    engine = "logistic"
    title = "LogisticRegressionCV"
    kinds = ("sklearn.LogisticRegressionCV",)
    compile_seconds = Logistic.compile_seconds

    candidates: tuple[Logistic, ...] = (Logistic(),)
    search: InnerSearch = _DEFAULT_SEARCH

    @classmethod
    def read(cls, estimator: BaseEstimator) -> TunedLogistic:
        """Return the estimator as plain data. Raises `Declined` for a setting that is not fast."""
        check_parameters(estimator, _UNDERSTOOD)
        check_runs_to_convergence(estimator)
        penalties = penalties_of(estimator)
        candidates = tuple(Logistic.with_penalty(estimator, penalty) for penalty in penalties)
        if not all(candidate.penalised for candidate in candidates):
            raise Declined("LogisticRegressionCV is fast if every candidate has a penalty")
        scoring = estimator.scoring
        if scoring in (None, "warn"):
            scoring = "accuracy"
        search = replace(
            _DEFAULT_SEARCH,
            cv=estimator.cv,
            scoring=check_scoring(scoring),
            class_weight=estimator.class_weight,
        )
        return cls(candidates, search)

    def obstacle(self, job: Job) -> Feature | str | None:
        return job.beyond(Feature.MAPS, Feature.SPARSE_CODES) or self.candidates[0].obstacle(job)

    def engine_cost(self, workload: Workload[TunedLogistic]) -> Cost:
        """Estimate that each fold's inner search costs about one plain refit for each C."""
        one_refit = self.candidates[0].refit_cost(workload)
        return one_refit.repeated(workload.n_fits * len(self.candidates))

    def refit_cost(self, workload: Workload[TunedLogistic]) -> Cost:
        """Return an infinite cost, as the inner folds are not known and the engine is quicker."""
        return Cost(math.inf)

    def solve(self, task: Task[TunedLogistic]) -> Iterator[Batch]:
        """Choose each fold's C on its training rows, and then fit the fold with that C."""
        # The search applies the class weights itself, before it splits the fold.
        inner_models = [replace(model, class_weight=None) for model in self.candidates]
        choices = self.search.choose(task, inner_models)
        final_models = self.candidates
        if final_models[0].liblinear:
            # scikit-learn passes `intercept_scaling` to the inner fits, but not to the last one.
            final_models = tuple(replace(model, liblinear_penalty=1.0) for model in final_models)
        return solve_chosen(task, final_models, choices)

    def converged(self) -> Mapping[str, Any]:
        """Return the settings of a converged refit, whose solver can start each C from the last."""
        model = self.candidates[0]
        if CHOLESKY_STARTS_WARM or model.liblinear:
            return model.converged()
        return {**model.converged(), "solver": "newton-cg"}

    @property
    def own_score(self) -> None:
        """None, as the estimator's `score` is accuracy. Raises `Declined` for another `scoring`."""
        if self.search.scoring != "accuracy":
            raise Declined("the model's score method has a metric of its own; name one in scoring")
