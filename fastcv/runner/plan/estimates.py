"""Estimates the seconds and bytes of each way in which a group's folds can reach its model.

The family estimates its own arithmetic. This adds the pipeline's steps and the fixed costs.
Estimates go by shapes, and never by a clock.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from fastcv.arrays import indices
from fastcv.folds.folds import Folds
from fastcv.models.contract import Workload
from fastcv.models.family import MAX_FACTORED
from fastcv.preprocessing.stages import Mapped, Opaque, Scaler, Stage, having
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.routes import Cost
from fastcv.runner.plan.building import differs_only_in_numbers
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.survey import (
    ModelInput,
    count_incomplete_columns,
    count_text_columns,
    size_for_sparse_refits,
)
from fastcv.tables import is_chunked

# Seconds on a core of today, whatever the size of the data.
ENGINE_SET_UP = Cost(0.005)
"""Reading X and starting the threads."""
_ENGINE_CALL = Cost(0.0005)  # each further call of an engine, on one fold
_ESTIMATOR_CALL = Cost(0.002)  # cloning a scikit-learn estimator, and its checks in one method
_STEP_CALLS = _ESTIMATOR_CALL.repeated(2)  # a step's `fit` and its `transform`
_MAP = Cost(0.00002)  # one fold's map, in a batch of them
_SPARSE_MAP = Cost(0.001)  # and the calls that apply it to a sparse matrix

# Seconds for each entry of X: fitting and applying an imputer or a scaler, and applying a map.
_STEP_SECONDS_PER_ENTRY = 1e-8
_MAP_SECONDS_PER_ENTRY = 3e-9
_MAP_SECONDS_PER_STORED_ENTRY = 4e-8
# scikit-learn's encoders loop in Python over each cell of text, and several times over each level.
_ENCODER_SECONDS_PER_CELL = 5e-7
_ENCODER_SECONDS_PER_LEVEL = 1.5e-5
# A vectoriser's fit from shared counts takes as long as so many steps on its output.
_PASSES_OVER_COUNTS = 5
# Reading the steps for all folds at once costs about this many fits of them on all rows.
_READING_IN_FITS = 2
# Each column with missing values adds this, for the sums from which every fold's fill is found.
_INCOMPLETE_COLUMN = Cost(0.0001)

# A converged solver's passes over sparse codes, where rows far outnumber columns and otherwise.
_TALL_ROWS_PER_COLUMN = 5
_TALL_PASSES = 1_000
_WIDE_PASSES = 30_000
_SECONDS_PER_STORED_ENTRY = 2e-9

_BYTES_PER_ENTRY = 8


class Estimates:
    """The cost of each route for one group. Loading and compiling are not included."""

    def __init__(
        self, request: Request, needs: Needs, group: Group, X: object, model_input: ModelInput
    ) -> None:
        recipe = group.recipe
        # What a route costs does not depend on which of the engine's methods is forced.
        self._planner = replace(request.options.planner, forced=())
        self._model = recipe.models[0]
        self._input = model_input
        self._n_stages = len(recipe.stages)
        self._inner_steps = _inner_steps_cost(recipe.stages, X, model_input)
        self._n_folds = len(request.folds)
        self._n_fits = self._n_folds * len(group.candidates)
        # An engine runs once for each `k` or `n_components` of a step.
        self._n_counts = max(1, len(set(recipe.counts)))
        self._n_fitted_steps = len(having(Mapped, recipe.stages) + having(Opaque, recipe.stages))
        self._n_entries_of_X = getattr(X, "nnz", None) or math.prod(getattr(X, "shape", (1,)))
        if having(Opaque, recipe.stages) and model_input.matrix is not None:
            self._n_entries_of_X = _PASSES_OVER_COUNTS * model_input.matrix.size
        self._n_incomplete_columns = count_incomplete_columns(X) if self._n_fitted_steps else 0
        has_scaler = any(scaler.scales for scaler in having(Scaler, recipe.stages))
        n_kept_parameters = len(recipe.converged_with_sparse_codes)
        self._refits_get_dense_codes = n_kept_parameters < len(recipe.converged)
        self._refits_may_factor = "newton-cholesky" in recipe.converged.values()
        self._builds_estimators = group.builds_estimators and needs.why_estimators is not None
        self._n_built_whole = len(group.candidates)
        if not differs_only_in_numbers(recipe):
            self._n_built_whole = self._n_fits
        reads_only_labels = needs.only_labels and not group.builds_estimators
        # An encoder stores one entry for each cell of X.
        is_predicted_sparse = model_input.is_sparse and model_input.matrix is None
        self._workload = Workload(
            models=recipe.models[: max(1, len(recipe.models) // self._n_counts)],
            folds=request.folds,
            n_columns=model_input.n_columns,
            n_classes=group.target.n_classes,
            n_targets=group.target.values.size // len(group.target.values),
            X=model_input.matrix,
            n_sparse_entries=self._n_entries_of_X if is_predicted_sparse else None,
            is_remote=is_chunked(X),
            has_scaler=has_scaler,
            n_code_columns=model_input.n_code_columns,
            wants_leverage=needs.leverage,
            wants_coefficients=needs.coefficients or group.builds_estimators,
            wants_only_labels=reads_only_labels and group.target.n_classes > 0,
        )

    def shared_rows(self) -> Cost:
        """Return the cost of one run of the engine on all folds."""
        matrix = self._dense_copy(self._input.n_columns)
        return ENGINE_SET_UP + self._reading_steps() + matrix + self._engine(self._workload)

    def maps(self) -> Cost:
        """Return the cost of a run in which the engine reads each fold's steps as a map."""
        workload = replace(_dense(self._workload), n_source_columns=self._input.n_source_columns)
        each_count = _MAP.repeated(self._n_folds) + self._engine(workload)
        matrix = self._dense_copy(self._input.n_source_columns)
        return ENGINE_SET_UP + self._reading_steps() + matrix + each_count.repeated(self._n_counts)

    def mapped_matrices(self) -> Cost:
        """Return the cost of applying each fold's map to X, and solving that fold alone."""
        one_fold = self._one_fold()
        if self._input.is_sparse:
            n_entries = one_fold.n_entries
            applying = _SPARSE_MAP + Cost(n_entries * _MAP_SECONDS_PER_STORED_ENTRY)
        else:
            one_fold = _dense(one_fold)
            n_entries = one_fold.n_rows * self._input.n_source_columns
            applying = _MAP + Cost(n_entries * _MAP_SECONDS_PER_ENTRY)
        matrices = Cost(bytes=2 * n_entries * _BYTES_PER_ENTRY)
        each_fold = applying + matrices + _ENGINE_CALL + self._engine(one_fold)
        all_folds = each_fold.repeated(self._n_folds * self._n_counts)
        return ENGINE_SET_UP + self._reading_steps() + all_folds

    def refitted_steps(self) -> Cost:
        """Return the cost of having scikit-learn fit each fold's steps, and solving it alone."""
        matrix = self._dense_copy(self._input.n_columns)
        each_fold = self._fitting_steps() + matrix + _ENGINE_CALL + self._engine(self._one_fold())
        return ENGINE_SET_UP + each_fold.repeated(self._n_folds * self._n_counts)

    def building(self) -> Cost:
        """Return the cost of building the estimators from an engine's coefficients, if it is due.

        Those that are copies of another cost next to nothing.
        """
        if not self._builds_estimators:
            return Cost()
        each_estimator = _ESTIMATOR_CALL + self._fitting_steps()
        return _ESTIMATOR_CALL + each_estimator.repeated(self._n_built_whole)

    def refits(self) -> Cost:
        """Return the cost of a converged refit for each fold and candidate."""
        workload = self._workload
        if self._refits_get_dense_codes:
            workload = _dense(workload)
        each_fit = _ESTIMATOR_CALL + self._fitting_steps() + self._model.refit_cost(workload)
        return self._measuring_input() + each_fit.repeated(self._n_fits)

    def sparse_refits(self) -> Cost:
        """Return the cost of converged refits in which an encoder's columns stay sparse."""
        is_tall = self._workload.n_rows > _TALL_ROWS_PER_COLUMN * self._input.n_columns
        n_passes = _TALL_PASSES if is_tall else _WIDE_PASSES
        seconds = n_passes * self._n_entries_of_X * _SECONDS_PER_STORED_ENTRY
        solving = Cost(seconds, 3 * self._n_entries_of_X * _BYTES_PER_ENTRY)
        each_fit = _ESTIMATOR_CALL + self._fitting_steps() + solving
        return self._measuring_input() + each_fit.repeated(self._n_fits)

    def refits_on_counts(self) -> Cost:
        """Return the cost of converged refits behind a vectoriser, whose output is measured.

        If it is too sparse for them to factor a Hessian, they cost as on a matrix too wide for one.
        """
        workload = self._workload
        size = size_for_sparse_refits(workload.X, workload.n_coefficients)
        if self._refits_may_factor and size > MAX_FACTORED:
            workload = replace(workload, n_columns=max(workload.n_columns, MAX_FACTORED + 1))
        each_fit = _ESTIMATOR_CALL + self._fitting_steps() + self._model.refit_cost(workload)
        return each_fit.repeated(self._n_fits)

    def _engine(self, workload: Workload) -> Cost:
        """Return the cost of the route that the engine would take: infinite if it has none."""
        routes = self._planner.choose(self._model.routes(workload))
        if not routes:
            return Cost(math.inf)
        return routes[0].cost

    def _one_fold(self) -> Workload:
        """Return the workload of the first fold alone, on a matrix of its own."""
        folds = self._workload.folds
        first = Folds(
            n_rows=folds.n_rows,
            test_sets=folds.test_sets.select(indices(1)),
            repeat_starts=indices(2),
            trains=folds.train,
            complementary=folds.complementary,
        )
        return replace(self._workload, folds=first, wants_leverage=False)

    def _fitting_steps(self) -> Cost:
        """Return the cost of scikit-learn's fit and transform of all steps, on one fold."""
        passes = Cost(self._n_entries_of_X * _STEP_SECONDS_PER_ENTRY)
        return (_STEP_CALLS + passes).repeated(self._n_stages) + self._inner_steps

    def _measuring_input(self) -> Cost:
        """Return the cost of the trial fit of the steps that comes before refits, if it is due."""
        if self._input.is_measured or not self._n_fitted_steps:
            return Cost()
        return self._fitting_steps()

    def _reading_steps(self) -> Cost:
        """Return the cost of taking X through the fitted steps once, for all folds."""
        passes = Cost(self._n_entries_of_X * _STEP_SECONDS_PER_ENTRY)
        each_step = _STEP_CALLS + passes.repeated(_READING_IN_FITS)
        filling = _INCOMPLETE_COLUMN.repeated(self._n_incomplete_columns)
        return each_step.repeated(self._n_fitted_steps) + self._inner_steps + filling

    def _dense_copy(self, n_columns: int) -> Cost:
        """Return the bytes of the matrix that the steps make, unless it is sparse or is X."""
        if self._input.is_sparse or not self._n_fitted_steps:
            return Cost()
        return Cost(bytes=self._workload.n_rows * n_columns * _BYTES_PER_ENTRY)


def _inner_steps_cost(stages: Sequence[Stage], X: object, model_input: ModelInput) -> Cost:
    """Return what one fit spends on the branches of column transformers, and on encoding text."""
    specs = [spec_of(stage.step) for stage in having(Mapped, stages)]
    n_inner_steps = sum(len(chain) for spec in specs for chain in spec.inner_chains())
    cost = _STEP_CALLS.repeated(n_inner_steps)
    n_text_columns = count_text_columns(X) if specs else 0
    if n_text_columns:
        n_rows, n_columns = getattr(X, "shape", (0, 0))
        n_levels = max(0, model_input.n_source_columns - n_columns)
        cost += Cost(n_rows * n_text_columns * _ENCODER_SECONDS_PER_CELL)
        cost += Cost(n_levels * _ENCODER_SECONDS_PER_LEVEL)
    return cost


def _dense(workload: Workload) -> Workload:
    """Return the workload of the same shape on a dense matrix that is not at hand."""
    return replace(workload, X=None, n_sparse_entries=None)
