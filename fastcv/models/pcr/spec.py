"""Reads `PCA` in front of `LinearRegression` or `Ridge`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fastcv.models.contract import Batch, Task, Workload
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
from fastcv.routes import Cost

# These were fitted to CPU times. Work is in multiply-adds at the speed of BLAS.
# Copying, centring and scaling rows in NumPy, for each entry.
_WORK_PER_ENTRY = 100
# A symmetric eigendecomposition of order n: the factors of n³ and of n² in its work.
_EIGEN_WORK = 3
_EIGEN_WORK_PER_ENTRY = 800
# Solving the secular equation, for each entry of an eigenvector.
_SECULAR_WORK_PER_ENTRY = 100
# The Python work of a fold that is solved alone.
_SECONDS_PER_LONE_FOLD = 5e-4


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
    regression: Ridge = field(default_factory=Ridge)
    """The model that follows the components."""

    @classmethod
    def recipe(cls, stages: Sequence[Stage], last: Step, n_rows: int) -> Recipe | None:
        """Return a recipe whose model takes in the last stage, if that is a PCA, or else None."""
        if not stages:
            return None
        pca = stages[-1]
        if not isinstance(pca, Projection) or _suits_maps(stages[:-1]):
            return None
        ridge_recipe = Ridge.recipe(stages[:-1], last, n_rows)
        if ridge_recipe is None:
            return None
        (regression,) = ridge_recipe.models
        assert isinstance(regression, Ridge)
        model = cls(n_components=pca.n_components, whiten=pca.whiten, regression=regression)
        return replace(
            ridge_recipe,
            models=(model,),
            converged=pca.step.prefixed({"svd_solver": "full"}),
            path={*ridge_recipe.path, f"{pca.step.prefix}n_components"},
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if having(Projection, job.stages):
            return "the PCR engine takes one PCA, and this is a second"
        return job.beyond(
            Feature.STANDARD_SCALER,  # with or without an intercept, as PCA absorbs its shift
            Feature.SCALER_WEIGHTS,
            Feature.WEIGHTS,
            Feature.PROJECTION,
            Feature.SEPARATE_TARGETS,
        )

    def solve(self, task: Task[PCR]) -> Iterator[Batch]:
        """Load the engine, and return its batches of held-out predictions."""
        from fastcv.models.pcr.solver import solve

        return solve(task)

    def engine_cost(self, workload: Workload[PCR]) -> Cost:
        """Estimate the cost of every fold's components, and of the regressions on them."""
        folds = workload.folds
        n_rows = workload.n_rows
        n_columns = workload.n_columns
        rank = min(n_rows, n_columns)
        n_components = min(rank, max(model.n_components or rank for model in workload.models))
        gram = Cost.of_work(n_rows * n_columns * (rank + _WORK_PER_ENTRY), 2 * n_rows * n_columns)
        eigen = Cost.of_work(rank**2 * (_EIGEN_WORK * rank + _EIGEN_WORK_PER_ENTRY), 4 * rank**2)
        regression = Cost.of_work(n_components * rank * (n_components + workload.n_targets))
        shared = gram + self._targets_cost(workload)
        if folds.complementary and folds.test_sets.single_rows and not workload.has_scaler:
            secular = Cost.of_work(n_components * rank * _SECULAR_WORK_PER_ENTRY)
            return shared + eigen + (secular + regression).repeated(len(folds))
        if folds.complementary and n_rows > n_columns:
            return shared + (eigen + regression).repeated(len(folds))
        return (shared + eigen + Cost(_SECONDS_PER_LONE_FOLD)).repeated(len(folds))

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of one fit. A full SVD takes about as long as Newton's method."""
        return super().refit_cost(workload) + self._targets_cost(workload)

    def _targets_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of the product of X with all targets."""
        return Cost.of_work(workload.n_rows * workload.n_columns * workload.n_targets)

    def follows_target_scaler(self, *, shifts: bool) -> bool:
        return self.regression.follows_target_scaler(shifts=shifts)

    @property
    def flattens_one_target(self) -> bool:
        return self.regression.flattens_one_target


def _suits_maps(stages: Sequence[Stage]) -> bool:
    """Return whether a PCA behind these stages should be a map in front of the ridge engine.

    The PCR engine takes no fitted step but one `StandardScaler`. Behind a step that is not
    understood there are no maps, so the PCR engine runs on each fold's own matrix.
    """
    fitted = [stage for stage in stages if not isinstance(stage, RowwiseStage | Sampler)]
    if not fitted or having(Opaque, fitted):
        return False
    first = fitted[0]
    return not (len(fitted) == 1 and isinstance(first, Scaler) and first.is_standard)
