"""The route on which subsets share their work: a family's `SubsetSolver`, on all threads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice, product

import numpy as np
from scipy import sparse

from fastcv.arrays import IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.workers import Workers, start_workers
from fastcv.devices import is_dispatched
from fastcv.errors import Declined, declining
from fastcv.models.contract import Task
from fastcv.models.subset_contract import Subsets, SubsetSolver, SubsetValues, SubsetWorkload
from fastcv.preprocessing.lowering import lower_mapped_stages
from fastcv.preprocessing.matrix import read_rows
from fastcv.preprocessing.precision import needs_own_types
from fastcv.preprocessing.stages import Mapped, Opaque, RowwiseStage, Sampler, having
from fastcv.preprocessing.transform import apply_rowwise
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.routes import Cost, Route, RouteName
from fastcv.runner.execute.runs import check_threshold_precision
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Request, take_columns
from fastcv.runner.plan.start_up import StartUp
from fastcv.runner.subsets.lines import reads_only_labels, reads_only_squared_errors

# Measured on a first selection with an empty cache. The SVMs' kernels take longer.
_COMPILE_SECONDS = 10.0
# Reading X and its steps, and starting the threads.
_SET_UP = Cost(0.002)
# A thread's piece of work lasts about this long at most, so that Ctrl-C is prompt.
_PIECE_SECONDS = 0.03
# Less work than this is not worth handing to a thread.
_MIN_PIECE_SECONDS = 1e-3
# Folds that don't train on all other rows have their training rows listed: 256 MB of them at most.
_MAX_LISTED_ROWS = 2**25


class SharedRoute:
    """Solves subsets of some of a plan's columns. Nothing is read or loaded until `start`.

    Attributes
    ----------
    obstacle : str or None
        Why the subsets can't share their work, as a sentence for the user.
    """

    def __init__(self, plan: Plan, exits: ExitStack, used: IntArray | None = None) -> None:
        """`used` lists the columns that subsets may have, in order. `exits` ends the threads."""
        self._plan = plan
        self._exits = exits
        self._used = used
        self._solver: SubsetSolver | None = None
        self._workers: Workers | None = None
        self.obstacle = _find_obstacle(plan)
        if self.obstacle is None:
            self.model = plan.models[0]
            kind = f"{type(self.model).__name__}-subsets"
            compile_seconds = max(_COMPILE_SECONDS, self.model.compile_seconds)
            self.start_up = StartUp(plan.request.options.planner, kind, compile_seconds)

    def on_folds_of(self, request: Request) -> SharedRoute:
        """Return the same route for a request that differs only in its folds."""
        other = SharedRoute(replace(self._plan, request=request), self._exits, self._used)
        other._workers = self._workers
        return other

    def route(self, size: int, n_subsets: int, *, is_step: bool) -> Route:
        """Return the route for one subset of `size` columns, with its share of the start."""
        if self.obstacle:
            return Route(RouteName.SHARED_SUBSETS, obstacle=self.obstacle)
        is_started = self._solver is not None
        cost = self.cost(size, math.inf if is_started else n_subsets, is_step=is_step)
        if cost.seconds == math.inf:
            obstacle = f"the {self.model.engine} engine shares no work between these subsets"
            return Route(RouteName.SHARED_SUBSETS, obstacle=obstacle)
        if not is_started:
            request = self._plan.request
            copies = Cost.of_work(0, entries=2 * request.folds.n_rows * self._n_columns)
            start_up = 0.0 if request.options.engine == "fast" else self.start_up.seconds
            cost += copies + (_SET_UP + Cost(start_up)).repeated(1 / n_subsets)
        return Route(RouteName.SHARED_SUBSETS, cost)

    def cost(self, size: int, n_subsets: float, *, is_step: bool) -> Cost:
        """Return the family's estimate for one subset on all folds, where `n_subsets` share."""
        return self.model.subset_cost(self.workload(size, n_subsets, is_step=is_step))

    def workload(self, size: int, n_subsets: float, *, is_step: bool) -> SubsetWorkload:
        """Return the shape of the job on subsets of `size` columns."""
        group = self._plan.groups[0]
        stages = group.recipe.stages
        fitted = [spec_of(stage.step) for stage in stages if not isinstance(stage, RowwiseStage)]
        return SubsetWorkload(
            models=[self.model],
            folds=self._plan.request.folds,
            n_columns=size,
            n_classes=group.target.n_classes,
            n_targets=group.target.values.size // len(group.target.values),
            has_scaler=any(spec.only_rescales for spec in fitted),
            wants_coefficients=self._plan.needs.coefficients,
            n_shared_columns=self._n_columns,
            n_subsets=n_subsets,
            is_step=is_step,
            has_imputer=not all(spec.only_rescales for spec in fitted),
        )

    @property
    def _n_columns(self) -> int:
        return self._plan.request.X.shape[1] if self._used is None else len(self._used)

    @property
    def workers(self) -> Workers:
        """The threads, which are started on first use."""
        if self._workers is None:
            n_jobs = self._plan.request.options.n_jobs
            self._workers = self._exits.enter_context(start_workers(n_jobs))
        return self._workers

    def start(self) -> SubsetSolver | None:
        """Return the solver, or None if the data turns out to be an `obstacle`."""
        if self._solver is None and self.obstacle is None:
            from fastcv.kernels.compiler import check_compiler  # it loads Numba

            try:
                check_compiler()
                solver = self.model.subset_solver(self._task())
                self._plan.needs.check_offered(solver.link.__contains__)
            except Declined as reason:
                self.obstacle = str(reason)
            else:
                self._solver = solver
                self._exits.callback(self.start_up.finish)
        return self._solver

    def _task(self) -> Task:
        """Return the engine's task on the used columns, with all fitted steps as maps."""
        request = self._plan.request
        recipe = self._plan.groups[0].recipe
        target = self._plan.groups[0].target
        X = request.X
        if self._n_columns < X.shape[1]:
            X = take_columns(X, self._used)
        check_threshold_precision(self._plan, 0, X)
        with declining("fastcv can't read X"):
            if needs_own_types([stage.step.estimator for stage in recipe.stages], X):
                raise Declined("a step compares X with a number that X's type rounds")
            X = apply_rowwise(recipe.stages, X, n_as_given=0)
            fitted = [
                Mapped(stage.step) for stage in recipe.stages if not isinstance(stage, RowwiseStage)
            ]
            maps = None
            if fitted:
                lowered = lower_mapped_stages(fitted, X, request.y, request.folds, self.workers)
                rows = lowered.rows
                maps = lowered.maps()
                if maps.layout.source.n_value_columns != self._n_columns:
                    raise Declined("an imputer drops a column that has no values")
            else:
                rows = read_rows(X, streams=False, workers=self.workers)
        return Task(
            models=recipe.models,
            rows=rows,
            target=target.values,
            classes=target.classes,
            folds=request.folds,
            weight=recipe.weight,
            rtol=request.options.rtol,
            wants_coefficients=self._plan.needs.coefficients,
            wants_only_labels=reads_only_labels(self._plan) and not self._plan.needs.coefficients,
            wants_only_squared_errors=reads_only_squared_errors(self._plan),
            maps=maps,
            planner=request.options.planner,
        )

    def solve(self, subsets: Subsets, n_subsets: int) -> Iterator[tuple[IntArray, SubsetValues]]:
        """Yield the numbers of some subsets at a time, and their values on all folds.

        `n_subsets` is how many are expected, these included. The route must have been started.
        """
        solver = self._solver
        assert solver is not None
        subsets = self._among_used_columns(subsets)
        solver.prepare(subsets.mean_size, n_subsets, subsets.is_step)
        chunks, fold_runs = self._pieces(solver, subsets)

        def solve_piece(piece: tuple[IntArray, IntArray]) -> SubsetValues:
            numbers, folds = piece
            return solver.solve(subsets.select(numbers), folds)

        pieces = self.workers.map(solve_piece, list(product(chunks, fold_runs)))
        for numbers in chunks:
            yield numbers, join_values(list(islice(pieces, len(fold_runs))), axis=1)

    def _among_used_columns(self, subsets: Subsets) -> Subsets:
        """Return the subsets with each column numbered by its position among the used ones."""
        if self._used is None:
            return subsets
        changes = Segments(
            np.searchsorted(self._used, subsets.changes.rows), subsets.changes.starts
        )
        return Subsets(np.searchsorted(self._used, subsets.base), changes, subsets.drops)

    def _pieces(
        self, solver: SubsetSolver, subsets: Subsets
    ) -> tuple[list[IntArray], list[IntArray]]:
        """Return chunks of the subsets, and runs of the folds. A thread takes one of each."""
        folds = self._plan.request.folds
        seconds = self.cost(subsets.mean_size, math.inf, is_step=subsets.is_step).seconds
        total = seconds * len(subsets)
        n_threads = self.workers.n_threads
        n_pieces = n_threads * math.ceil(total / (n_threads * _PIECE_SECONDS))
        n_pieces = max(1, min(n_pieces, int(total / _MIN_PIECE_SECONDS)))
        n_values = len(folds) if solver.gives_squared_errors else len(folds.test_sets.rows)
        entries = (n_values + len(folds) * solver.n_outputs) * solver.n_outputs + subsets.mean_size
        n_chunks = n_pieces
        if solver.shares_base and subsets.is_step:
            n_chunks = min(n_threads, math.ceil(n_pieces / len(folds)))
        chunk_size = min(batch_sizes.MEMORY_ENTRIES // entries, math.ceil(len(subsets) / n_chunks))
        chunks = split_evenly(indices(len(subsets)), chunk_size)
        n_runs = math.ceil(n_pieces / len(chunks)) if solver.solves_folds_apart else 1
        return chunks, split_evenly(indices(len(folds)), math.ceil(len(folds) / n_runs))


def join_values(parts: list[SubsetValues], axis: int) -> SubsetValues:
    """Join the values of several subsets (axis 0), or of several runs of folds (axis 1)."""
    if len(parts) == 1:
        return parts[0]
    values, errors, unsure = zip(*parts, strict=True)
    return SubsetValues(
        values=np.concatenate(values, axis=axis),
        errors=np.concatenate(errors, axis=axis),
        unsure=None if unsure[0] is None else np.concatenate(unsure, axis=axis),
    )


def _find_obstacle(plan: Plan) -> str | None:
    """Return why the plan's estimator, folds or kind of X keep subsets from sharing any work."""
    request = plan.request
    if not plan.groups or plan.needs.why_estimators:
        return plan.reason or plan.needs.why_estimators
    recipe = plan.groups[0].recipe
    if recipe.threshold is not None or having(Sampler, recipe.stages):
        return "subsets share no work behind a sampler or a decision threshold"
    if recipe.target_transform is not None:
        return "subsets share no work inside a TransformedTargetRegressor"
    for stage in recipe.stages:
        if isinstance(stage, Opaque):
            return stage.reason
        if not spec_of(stage.step).keeps_columns_apart:
            return (
                f"{stage.step.title} does not treat each column alone, so subsets share no work; "
                "behind imputers and scalers they do"
            )
    if sparse.issparse(request.X) or is_dispatched(request.X):
        return "subsets share their work only on a dense NumPy array or a data frame"
    folds = request.folds
    if not folds.complementary and len(folds) * folds.n_rows > _MAX_LISTED_ROWS:
        return "the folds have too many training rows to list"
    return None
