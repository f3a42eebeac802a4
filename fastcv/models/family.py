"""What a family of models provides, and the job that it is asked about."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import ClassVar, Literal, Self

from sklearn.base import BaseEstimator

from fastcv.arrays import FloatArray
from fastcv.blocks.memory import require_memory
from fastcv.metrics.catalogue import Metric
from fastcv.models.contract import Batch, EngineMatrix, Task, Workload
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Scaler, Stage, having
from fastcv.preprocessing.target_transform import TargetTransform
from fastcv.preprocessing.thresholds import Threshold
from fastcv.routes import Cost, Route, RouteName

# Five times ImageNet's. With only two rows in each, a table of rows by classes then takes 400 MB.
_MAX_CLASSES = 5000
MAX_FACTORED = 3000
"""The most coefficients whose Hessian is factored: one takes 70 MB and about a second."""

ClassWeight = Mapping[object, float] | Literal["balanced"] | None
"""A classifier's `class_weight`."""


class Feature(Enum):
    """What a job may ask of an engine, with the sentence for one that can't do it.

    The registry fills in the engine, the step and the families that can.
    """

    CHUNKS = "only {others} run on its chunks"
    """Reading X only through the passes of `Rows`, as a Dask array or a memory map needs."""
    SPARSE = "the model gets sparse columns, and only {others} is fast on sparse data"
    SPARSE_CODES = "the encoder gives sparse columns; sparse_output=False is fast before this model"
    WEIGHTS = "the {engine} engine takes no sample weights"
    STANDARD_SCALER = "the {engine} engine takes no {step} that is fitted in each fold"
    ANY_SCALER = "{step} is fast only before {others}, which take any scaler"
    SCALER_WEIGHTS = "the {engine} engine takes no scaler with sample weights"
    SCALER_THEN_SAMPLER = "the sampler follows a fitted step; put it first for the fast path"
    PROJECTION = "{step} has a fast engine only in front of {others}"
    # The runner asks about the rest only to choose the quickest way.
    COEFFICIENTS = "the {engine} engine gives no coefficients"
    SEPARATE_TARGETS = "the {engine} engine does not fit each target, or set of labels, alone"
    SMALL_FOLDS = "the {engine} engine is slow on thousands of folds that share few rows"
    MAPS = "the {engine} engine takes each fold's own matrix, and not its map"
    """Reading `Task.maps`. An engine that does not is run on one fold at a time."""


AS_A_PENALTY = (
    Feature.WEIGHTS,
    Feature.STANDARD_SCALER,
    Feature.ANY_SCALER,
    Feature.SCALER_WEIGHTS,
    Feature.SCALER_THEN_SAMPLER,
)
"""The features of a linear engine that takes row weights, and a diagonal penalty for each fold."""


@dataclass(frozen=True)
class Job:
    """What an engine would be given. What is not known yet has its most harmless value."""

    features: Collection[Feature] = ()
    stages: Sequence[Stage] = ()
    n_rows: int = 2
    n_classes: int = 0
    n_held_out: int = 1
    """Over all folds."""
    n_columns: int = 1
    X: EngineMatrix | None = None
    """As it reaches the engine or its scaler, before it is converted."""
    leaves_one_out: bool = True
    """Whether each fold holds out a row of its own and trains on the rest. Rows may have none."""
    insists: bool = True
    """Whether the caller has ruled refits out."""
    n_folds: float = math.inf
    wants_estimators: bool = False
    """Whether each fold's fitted estimator is wanted."""

    @property
    def scaler(self) -> Scaler | None:
        """The last scaler among the stages, if there is one."""
        return next(reversed(having(Scaler, self.stages)), None)

    def require_room(self, width: int) -> None:
        """Raise an error if `width` values for each held-out row can't be kept, even by refits."""
        if self.n_classes > _MAX_CLASSES:
            raise ValueError(
                f"y has {self.n_classes:,} classes, and the limit is {_MAX_CLASSES:,}. If y holds "
                "quantities, use a regressor; otherwise merge or drop rare classes."
            )
        if width > 2:  # each is held three times: in pieces, joined, and as a response
            what = f"{width:,} scores for each of {self.n_held_out:,} held-out rows"
            require_memory(24.0 * self.n_held_out * width, what)

    def beyond(self, *handled: Feature) -> Feature | None:
        """Return a feature of the job that is not among the `handled`, or None if all are."""
        return next((feature for feature in self.features if feature not in handled), None)


@dataclass(frozen=True)
class Model:
    """An estimator as plain data. Each family has a subclass, all of whose fields have defaults."""

    engine: ClassVar[str]
    """Its name in results."""
    title: ClassVar[str]
    """Its name in a sentence."""
    kinds: ClassVar[Collection[str]]
    """The estimators that it reads, as `kind_of` names them."""
    path: ClassVar[Collection[str]] = ()
    """The estimator's parameters in which the candidates of one run may differ."""
    tolerance: ClassVar[float] = 0.0
    """How far scikit-learn's converged fit can be from the optimum, if that is beyond `rtol`."""
    takes_missing_values: ClassVar[bool] = False
    """Whether the estimator takes NaN. No engine does, so they are refitted."""
    prefers_dense: ClassVar[bool] = False
    """Whether scikit-learn gets nearer to the optimum on dense columns than on sparse ones."""
    is_linear: ClassVar[bool] = False
    """Whether a run on all rows is cheap beside the folds', so that `evaluate` gives influence."""
    is_random: ClassVar[bool] = False
    """Whether its values are those of a refit only in distribution."""
    needs_single_rows: ClassVar[bool] = False
    """Whether its engine takes only folds that hold out one row each."""
    jumps_with_rounding: ClassVar[bool] = False
    """Whether a last digit of X can change its result by much, as a threshold's or a tie's does.

    Its engine must then be given the maps of fitted steps, from which it bounds their rounding.
    """
    is_quicker_on_one_fold: ClassVar[bool] = False
    """Whether its engine beats a converged refit on one fold of texts, with nothing to share."""
    n_shared_outputs: ClassVar[int] = 0
    """How many of its last outputs are terms that all classes share, and so need have no slope."""
    compile_seconds: ClassVar[float] = 1.0
    """How long its kernels take to compile, as timed on a first 10-fold with an empty cache."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Model:
        """Return the estimator as a model. Raises `Declined` for a parameter that it can't take."""
        raise NotImplementedError

    @classmethod
    def recipe(cls, stages: Sequence[Stage], last: Step, n_rows: int) -> Recipe | None:
        """Return the recipe of a pipeline with these stages and this last step.

        A family that makes the stage before the model part of it, as PCR does with PCA, overrides
        this, and returns None for a pipeline that isn't its own.
        """
        model = cls.read(last.estimator)
        return Recipe(
            models=(model,),
            stages=stages,
            weight=last.sample_weight(n_rows),
            converged=last.prefixed(model.converged()),
            path={last.prefix + name for name in cls.path},
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take this job, or None. All of its limits are here."""
        raise NotImplementedError

    def solve(self, task: Task[Self]) -> Iterator[Batch]:
        """Run the engine by `task.route`. Import it only here, so that refits load no Numba."""
        raise NotImplementedError

    def converged(self) -> Mapping[str, object]:
        """Return the parameters that make scikit-learn's solver run to convergence."""
        return {}

    def routes(self, workload: Workload) -> list[Route]:
        """Return each way in which the engine can solve this, with its cost or its obstacle.

        Like `engine_cost` and `refit_cost`, this must not load Numba.
        """
        return [Route(RouteName.ENGINE, self.engine_cost(workload))]

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of all folds and candidates, for an engine with a single route.

        The default suits a linear model: a few Gram matrices that all folds share, and a product
        with X for each fit.
        """
        size = workload.n_coefficients
        shared = 10 * workload.n_rows * size**2
        each_fit = workload.folds.test_sets.largest * size**2
        return Cost.of_work(shared + workload.n_fits * each_fit, entries=4 * size**2)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the arithmetic of one converged fit by scikit-learn, without its fixed costs.

        The default suits Newton's method on a linear model.
        """
        size = workload.n_coefficients
        each_step = workload.n_rows * size * (size + 30) + size**3
        return Cost.of_work(10 * each_step, entries=2 * workload.n_entries + size**2)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        """Estimate one subset of the columns on all folds, by `subset_solver`.

        The default, infinite seconds, has each subset cross-validated by itself.
        """
        return Cost(math.inf)

    def subset_solver(self, task: Task[Self]) -> SubsetSolver:
        """Return what solves any subset of the task's columns. Import it only here."""
        raise NotImplementedError

    @property
    def is_direct(self) -> bool:
        """Whether scikit-learn solves it exactly on dense columns, with no parameter changed."""
        return not self.converged()

    def takes(self, feature: Feature) -> bool:
        """Return whether the engine takes a job that asks for this feature and nothing else."""
        return self.obstacle(Job([feature])) is None

    @property
    def penalised(self) -> bool:
        """Whether a penalty is sure to give a column of zeros a coefficient of zero."""
        return False

    @property
    def can_be_built(self) -> bool:
        """Whether `coef_` and `intercept_` are all that its estimator learns.

        The engine must then give `Batch.coefficients`, from which each fold's estimator is built.
        """
        return False

    @property
    def keeps_spectrum(self) -> bool:
        """Whether its estimator also keeps the singular values of its training rows."""
        return False

    def follows_target_scaler(self, *, shifts: bool) -> bool:
        """Return whether scaling y, and maybe shifting it, does just that to the predictions."""
        return False

    @property
    def normalises_rows(self) -> bool:
        """Whether it reads only each row's direction, which rounding decides for a row near 0."""
        return False

    @property
    def has_optimum(self) -> bool:
        """Whether every fold is sure to have something to converge to."""
        return True

    @property
    def own_score(self) -> Metric | None:
        """The estimator's `score`, unless it is accuracy or R². Raises `Declined` if unknown."""
        return None

    @property
    def lacks(self) -> Collection[str]:
        """Methods that the estimator may have, but not the engine."""
        return ()

    @property
    def has_log_link(self) -> bool:
        """Whether the tolerance holds on the logarithm of a prediction."""
        return False

    @property
    def flattens_one_target(self) -> bool:
        """Whether `predict` gives a flat array where y is a matrix of one column."""
        return False


@dataclass(frozen=True)
class Recipe:
    """A whole estimator as plain data: X goes through the stages, and then to the model."""

    models: tuple[Model, ...]
    """One for each candidate. They differ only in their path parameters."""
    stages: Sequence[Stage]
    weight: FloatArray | None
    """The sample weights that reach the model."""
    converged: Mapping[str, object]
    """Parameters of the whole estimator that make it converge, for refits."""
    path: Collection[str]
    """The path parameters, as the whole estimator names them."""
    counts: tuple[int, ...] = ()
    """For each candidate, if a stage's `k` or `n_components` is on the path."""
    threshold: Threshold | None = None
    """That of a `FixedThresholdClassifier` around the model."""
    target_transform: TargetTransform | None = None
    """That of a `TransformedTargetRegressor` around the model."""

    @property
    def converged_with_sparse_codes(self) -> Mapping[str, object]:
        """`converged`, less the parameters that make an encoder's columns dense."""
        return {
            name: value
            for name, value in self.converged.items()
            if not name.endswith("__sparse_output")
        }

    def of_size(self, n_coefficients: int) -> Recipe:
        """Return the recipe with Newton-CG for refits, if their Hessian is too large to factor."""
        if n_coefficients <= MAX_FACTORED:
            return self
        swapped = [name for name, value in self.converged.items() if value == "newton-cholesky"]
        return replace(self, converged={**self.converged, **dict.fromkeys(swapped, "newton-cg")})


def unabsorbed_shift(job: Job, intercept: bool) -> str | None:
    """Return the obstacle if a scaler centres X and the linear model has no intercept."""
    if job.scaler and job.scaler.shifts and not intercept:
        return "a scaler that centres needs a model with an intercept to absorb the shift"
    return None
