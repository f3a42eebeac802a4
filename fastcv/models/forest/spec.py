"""Reads `RandomForestClassifier` and `RandomForestRegressor`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator, clone

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters
from fastcv.preprocessing.stages import RowwiseStage, Scaler
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.routes import Cost

_UNDERSTOOD = {
    "n_estimators",
    "max_samples",
    "random_state",
    "n_jobs",
    "verbose",
    "criterion",
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "max_features",
    "min_weight_fraction_leaf",
    "max_leaf_nodes",
    "min_impurity_decrease",
    "ccp_alpha",
    "monotonic_cst",
}

# Measured seconds of one tree: fixed, and for each row, level and column that a split tries.
_TREE_SECONDS = 1e-3
_SPLIT_SECONDS = 60e-9
# The row that bootstraps miss least often is about this many standard deviations short.
_UNLUCKIEST = 4


@dataclass(frozen=True)
class Forest(Model):
    """A random forest. Each row is predicted by the first trees of a pool that did not draw it."""

    engine = "forest (exact in distribution)"
    title = "random forests"
    kinds = ("sklearn.RandomForestClassifier", "sklearn.RandomForestRegressor")
    path = ("n_estimators",)
    takes_missing_values = True
    is_random = True
    needs_single_rows = True

    n_trees: int = 100
    tree: BaseEstimator = None
    """The unfitted tree of which the forest grows copies."""
    max_samples: int | None = None
    """The rows that each bootstrap draws. None means as many as the fold trains on."""
    random_state: int | np.random.RandomState | None = None

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Forest:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, _UNDERSTOOD)
        for name in ("min_samples_split", "min_samples_leaf", "max_samples"):
            if not isinstance(getattr(estimator, name), Integral | None):
                raise Declined(f"a forest is fast with a count of rows as {name}, not a share")
        tree_params = {name: getattr(estimator, name) for name in estimator.estimator_params}
        return cls(
            n_trees=int(estimator.n_estimators),
            tree=clone(estimator.estimator).set_params(**tree_params),
            max_samples=estimator.max_samples,
            random_state=estimator.random_state,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if not job.leaves_one_out:
            return "a forest's folds share trees only under leave-one-out"
        if reason := _fitted_step_obstacle(job):
            return reason
        if feature := job.beyond(Feature.STANDARD_SCALER, Feature.ANY_SCALER):
            return feature
        if self.random_state is not None and not job.insists:
            return (
                "shared trees don't reproduce a seeded forest's digits; with random_state=None "
                "they give each row the distribution of a refit"
            )
        return None

    def refit_cost(self, workload: Workload) -> Cost:
        """Return an infinite cost, so that no job switches to refits, which grow other trees."""
        return Cost(seconds=math.inf)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of growing trees until every row has been missed by enough of them."""
        n_trees = max(model.n_trees for model in workload.models)
        # A bootstrap misses a row with a probability of 1/e.
        pool_size = math.e * (n_trees + _UNLUCKIEST * math.sqrt(n_trees))
        n_levels = math.log2(workload.n_rows + 1)
        work = workload.n_rows * n_levels * self._columns_per_split(workload.n_columns)
        # X is held as float64, as its squared deviations, and as float32.
        tree = Cost(seconds=_TREE_SECONDS + _SPLIT_SECONDS * work, bytes=20 * workload.n_entries)
        return tree.repeated(pool_size)

    def _columns_per_split(self, n_columns: int) -> float:
        """Return about how many columns each split tries."""
        max_features = getattr(self.tree, "max_features", None)
        if isinstance(max_features, str):  # "sqrt", or "log2", which is near enough
            return math.sqrt(n_columns)
        if isinstance(max_features, Integral):
            return int(max_features)
        return n_columns * (max_features or 1.0)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine, which is imported only now."""
        from fastcv.models.forest.solver import solve

        return solve(task)

    @property
    def flattens_one_target(self) -> bool:
        return True


def _fitted_step_obstacle(job: Job) -> str | None:
    """Return a reason that names a step which gives each fold other rows or columns, or None."""
    if all(isinstance(stage, RowwiseStage | Scaler) for stage in job.stages):
        return None
    steps = [stage.step for stage in job.stages if not isinstance(stage, RowwiseStage)]
    for step in steps:
        if not spec_of(step).only_rescales:
            return f"a forest's folds share no trees behind {step.title}, which each fits anew"
    titles = " and ".join(step.title for step in steps)
    return f"a forest's folds share no trees behind {titles}; a forest needs no scaler"
