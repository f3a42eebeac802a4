"""Reads `RandomForestClassifier` and `RandomForestRegressor`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sklearn.base import clone

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.mappable import effect_of
from fastcv.preprocessing.parameters import check_parameters
from fastcv.preprocessing.stages import RowwiseStage, Scaler

_UNDERSTOOD = {
    *("n_estimators", "max_samples", "random_state", "n_jobs", "verbose"),
    *("criterion", "max_depth", "min_samples_split", "min_samples_leaf", "max_features"),
    *("min_weight_fraction_leaf", "max_leaf_nodes", "min_impurity_decrease", "ccp_alpha"),
    "monotonic_cst",
}


@dataclass(frozen=True)
class Forest(Model):
    """Each row is predicted by the first trees of one pool whose bootstraps missed it."""

    engine = "forest (exact in distribution)"
    title = "random forests"
    kinds = ("sklearn.RandomForestClassifier", "sklearn.RandomForestRegressor")
    path = ("n_estimators",)
    takes_gaps = True
    is_random = True
    needs_single_rows = True

    n_trees: int = 100
    tree: Any = None
    draws: int | None = None
    seed: Any = None

    @classmethod
    def read(cls, estimator: Any) -> Forest:
        check_parameters(estimator, _UNDERSTOOD)
        for name in ("min_samples_split", "min_samples_leaf", "max_samples"):
            if not isinstance(getattr(estimator, name), Integral | None):
                raise Declined(f"a forest is fast with a count of rows as {name}, not a share")
        params = {name: getattr(estimator, name) for name in estimator.estimator_params}
        tree = clone(estimator.estimator).set_params(**params)
        return cls(int(estimator.n_estimators), tree, estimator.max_samples, estimator.random_state)

    def obstacle(self, job: Job) -> Feature | str | None:
        if not job.leaves_one_out:
            return "a forest's folds share trees only under leave-one-out"
        if reason := _fitted_step(job):
            return reason
        if feature := job.beyond(Feature.STANDARD_SCALER, Feature.ANY_SCALER):
            return feature
        if self.seed is not None and not job.insists:
            return (
                "shared trees don't reproduce a seeded forest's digits; with random_state=None "
                "they give each row the distribution of a refit"
            )
        return None

    def refit_work(self, job: Job) -> float:
        return float("inf")

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.forest.solver import solve

        return solve(task)

    @property
    def flattens_one_target(self) -> bool:
        return True


def _fitted_step(job: Job) -> str | None:
    """Name a step that gives each fold other rows or columns to grow its trees on."""
    if all(isinstance(stage, RowwiseStage | Scaler) for stage in job.stages):
        return None
    steps = [stage.step for stage in job.stages if not isinstance(stage, RowwiseStage)]
    for step in steps:
        if effect_of(step.estimator) != "scaler":
            return f"a forest's folds share no trees behind {step.title}, which each fits anew"
    titles = " and ".join(step.title for step in steps)
    return f"a forest's folds share no trees behind {titles}; a forest needs no scaler"
