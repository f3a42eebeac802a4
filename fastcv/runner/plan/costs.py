"""Whether converged refits would be quicker than an engine, judged by shapes and never by a clock.

Either way the result is the converged one. docs/speed.md has the reasons.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastcv import kernels
from fastcv.devices import is_dispatched
from fastcv.models.contract import Task
from fastcv.models.family import Feature, Job
from fastcv.models.recipes import obstacle
from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.stages import Mapped, Opaque, RowwiseStage, Sampler, having
from fastcv.runner.plan.plan import Group, Plan
from fastcv.runner.plan.request import with_params
from fastcv.tables import is_chunked
from fastcv.warning_filters import ignoring

# In seconds on a core of today: loading Numba and the kernels, an engine's own fixed cost, and that
# of each step in one of scikit-learn's fits.
_LOADING = 1.0
_SET_UP = 0.005
_STEP = 0.002
# `Model.refit_work` that takes a second.
_RATE = 1e9
COLUMNS_PER_FOLD = 30
"""With more columns than this for each fold, refitting the steps costs less than their maps."""
# Entries of a fold's codes that take 256 MB once they are dense.
_MOST_DENSE_CODES = 2**25
SO_SMALL = "this job is so small that converged refits are quicker than an engine"
"""The reason for refits that take under a second in all, which is too little to start workers."""

_refitted = [0.0]
"""The seconds that this process has spent on refits, to put off loading."""


def why_refits_are_quicker(plan: Plan, group: Group) -> str | None:
    request = plan.request
    models = group.recipe.models
    stages = group.recipe.stages
    if not request.options.weighs_costs or is_chunked(request.X) or having(Opaque, stages):
        return None
    if is_dispatched(request.X):  # it is refitted as given
        return None
    if len(getattr(request.X, "shape", ())) != 2 or not all(one.has_optimum for one in models):
        return None
    if group.recipe.weight is not None and not group.recipe.weight.all():
        return None  # a wild value in a row of no weight can cost scikit-learn its digits
    n_fits = len(request.folds) * len(models) * request.options.n_runs
    spare = 0.0 if kernels.are_loaded() else _LOADING - _refitted[0]
    fixed = _STEP * (1 + 2 * len(stages))

    def reason(X: Any) -> tuple[str | None, float]:
        job = Job((), stages, X.shape[0], group.target.n_classes, n_columns=X.shape[1], X=X)
        seconds = n_fits * (fixed + models[0].refit_work(job) / _RATE)
        if n_fits < models[0].least_fits(job):
            return "so few fits have too little to share, and are quicker as converged refits", 0.0
        if seconds < max(spare, _SET_UP):
            return SO_SMALL, seconds
        return None, 0.0

    if not reason(request.X)[0] or (X := _model_input(plan, group)) is None:
        return None
    found, seconds = reason(X)
    _refitted[0] += seconds / request.options.n_runs
    return found


def maps_cost_more(plan: Plan, width: int) -> bool:
    """Whether scikit-learn had better fit the steps, and the engine solve each fold's matrix."""
    request = plan.request
    n_folds = len(plan.request.folds)
    few = n_folds == 1 or (n_folds <= 10 and width > COLUMNS_PER_FOLD * n_folds)
    return few and request.options.weighs_costs


def sparse_refits_cost_less(plan: Plan, task: Task) -> bool:
    """Whether an iterative solver had better converge on a fold's sparse codes.

    The alternative is an engine that makes them dense.
    """
    rows = task.rows
    model = task.models[0]
    if not sparse.issparse(rows.X) or model.is_direct or model.takes(Feature.SPARSE):
        return False
    job = Job((), (), rows.n_rows, task.n_classes, n_columns=rows.n_columns)
    is_large = rows.n_rows * rows.n_columns > _MOST_DENSE_CODES
    return maps_cost_more(plan, rows.n_columns) and (is_large or model.refit_work(job) < np.inf)


def _model_input(plan: Plan, group: Group) -> Any:
    """What the steps make of X. None if the engine would decline, and the refits not converge."""
    X = plan.request.X
    recipe = group.recipe
    features = []
    with ignoring(), suppress(Exception):
        if any(isinstance(stage, Mapped | RowwiseStage) for stage in recipe.stages):
            for stage in recipe.stages:
                if not isinstance(stage, Sampler):
                    step = with_params(stage.step.estimator, {})
                    X = step.fit_transform(safe_for(step, X), safe_for(step, plan.request.y))
            recipe = replace(recipe, stages=[])
        if sparse.issparse(X):
            features = [Feature.SPARSE if sparse.issparse(plan.request.X) else Feature.SPARSE_CODES]
        job = Job(features, (), X.shape[0], group.target.n_classes, n_columns=X.shape[1], X=X)
        values = X.data if features else np.asarray(X, dtype=np.float64)
        if np.isfinite(values.sum()) and not obstacle(recipe, job):
            return X
    return None
