"""Reads `PCA` in front of `LinearRegression` or `Ridge`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model, Recipe
from fastcv.models.ridge.spec import Ridge
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import (
    Opaque,
    Projection,
    RowwiseStage,
    Sampler,
    Scaler,
    Stage,
    having,
)


@dataclass(frozen=True)
class PCR(Model):
    """A regression on the leading principal components. PCA sees no sample weights."""

    engine = "pcr"
    title = "LinearRegression or Ridge"
    is_linear = True
    kinds = ("sklearn.LinearRegression", "sklearn.Ridge")
    is_direct = False  # the PCA may be randomized

    n_components: int | None = None
    whiten: bool = False
    regression: Any = None
    """The `Ridge` that follows the components."""

    @classmethod
    def recipe(cls, stages: Sequence[Stage], last: Step, n_rows: int) -> Recipe | None:
        if not (stages and isinstance(pca := stages[-1], Projection)):
            return None
        fitted = [stage for stage in stages[:-1] if not isinstance(stage, RowwiseStage | Sampler)]
        alone = len(fitted) < 2 and all(isinstance(s, Scaler) and s.is_standard for s in fitted)
        if not (alone or having(Opaque, fitted)):
            return None  # the PCA is then one of the maps in front of the ridge engine
        ridge = Ridge.recipe(stages[:-1], last, n_rows)
        return ridge and replace(
            ridge,
            models=(cls(pca.n_components, pca.whiten, ridge.models[0]),),
            converged=pca.step.prefixed({"svd_solver": "full"}),
            path={*ridge.path, f"{pca.step.prefix}n_components"},
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        if having(Projection, job.stages):
            return "the PCR engine takes one PCA, and this is a second"
        scaler = Feature.STANDARD_SCALER, Feature.SCALER_WEIGHTS  # PCA absorbs its shift
        return job.beyond(*scaler, Feature.WEIGHTS, Feature.PROJECTION, Feature.SEPARATE_TARGETS)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.pcr.solver import solve

        return solve(task)

    @property
    def flattens_one_target(self) -> bool:
        return bool(self.regression.flattens_one_target)
