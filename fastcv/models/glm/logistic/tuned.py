"""Reads `LogisticRegressionCV`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.compat.logistic import penalties_of
from fastcv.compat.versions import CHOLESKY_STARTS_WARM
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.inner_search import InnerSearch, check_scoring, solve_chosen
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence

_UNDERSTOOD = {
    *("Cs", "alphas", "penalty", "l1_ratios", "fit_intercept", "cv", "scoring", "class_weight"),
    *("solver", "tol", "max_iter", "intercept_scaling"),
    *("random_state", "verbose", "n_jobs", "use_legacy_attributes"),
}


def _total(scores: FloatArray) -> FloatArray:
    """Added up fold after fold."""
    return np.cumsum(scores, axis=1)[:, -1]


_USUAL = InnerSearch(None, "accuracy", 1e-6, _total)


@dataclass(frozen=True)
class TunedLogistic(Model):
    """Logistic regression, with the C that does best on each fold's own training rows."""

    engine = "logistic"
    title = "LogisticRegressionCV"
    kinds = ("sklearn.LogisticRegressionCV",)

    candidates: tuple[Logistic, ...] = (Logistic(),)
    search: InnerSearch = _USUAL

    @classmethod
    def read(cls, estimator: Any) -> TunedLogistic:
        check_parameters(estimator, _UNDERSTOOD)
        check_runs_to_convergence(estimator)
        candidates = tuple(Logistic.of(estimator, one) for one in penalties_of(estimator))
        if not all(one.penalised for one in candidates):
            raise Declined("LogisticRegressionCV is fast if every candidate has a penalty")
        scoring = "accuracy" if estimator.scoring in (None, "warn") else estimator.scoring
        search = replace(_USUAL, cv=estimator.cv, scoring=check_scoring(scoring))
        return cls(candidates, replace(search, class_weight=estimator.class_weight))

    def obstacle(self, job: Job) -> Feature | str | None:
        return job.beyond(Feature.MAPS, Feature.SPARSE_CODES) or self.candidates[0].obstacle(job)

    def solve(self, task: Task) -> Iterator[Batch]:
        unweighted = [replace(one, class_weight=None) for one in self.candidates]
        # scikit-learn passes `intercept_scaling` to the inner fits, but not to the last one.
        last = [replace(one, liblinear_penalty=float(one.liblinear)) for one in self.candidates]
        return solve_chosen(task, last, self.search.choose(task, unweighted))

    def refit_work(self, job: Job) -> float:
        return np.inf

    def converged(self) -> Mapping[str, Any]:
        sound = CHOLESKY_STARTS_WARM or self.candidates[0].liblinear
        return {**self.candidates[0].converged(), **({} if sound else {"solver": "newton-cg"})}

    @property
    def own_score(self) -> None:
        if self.search.scoring != "accuracy":
            raise Declined("the model's score method has a metric of its own; name one in scoring")
