"""Takes X through a group's stages, to the tasks that its engine is run on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastcv.arrays import BoolArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import Workers
from fastcv.devices import is_dispatched
from fastcv.errors import Declined, NeedsOracle, declining
from fastcv.folds.folds import Folds
from fastcv.models.contract import Task
from fastcv.models.each_fold import alone
from fastcv.models.family import Feature, Job, Recipe
from fastcv.models.recipes import obstacle
from fastcv.preprocessing.linear import steps_of
from fastcv.preprocessing.mappable import converged, count_of
from fastcv.preprocessing.matrix import read_rows
from fastcv.preprocessing.precision import compares_rounded, count_as_given, needs_own_types
from fastcv.preprocessing.samplers import resampled
from fastcv.preprocessing.stages import Mapped, Opaque, Sampler, Scaler, Stage, having
from fastcv.preprocessing.transform import apply_rowwise, fit_opaque, stack_rows
from fastcv.runner.execute.coefficients import check_same_columns
from fastcv.runner.plan import costs
from fastcv.runner.plan.plan import Group, Plan
from fastcv.runner.plan.sharing import MOST_SHARED_BYTES, key_of
from fastcv.tables import in_double_precision, name_the_gaps, narrowest_float, where_missing

TRAINING_ROWS = 2**24
"""Training rows that are listed at a time, for training scores."""


@dataclass(frozen=True)
class Run:
    """One call of an engine."""

    task: Task
    candidates: IntArray
    """The request's numbers for the task's models."""
    folds: IntArray | None = None
    """The request's numbers for the task's folds, unless they are the same."""
    doubtful: BoolArray | None = None
    """For each of the request's folds: whether a step in front of the engine calls for a rescue."""
    one_by_one: bool = False
    """Whether the task has maps that the engine does not take."""

    @property
    def n_coefficients(self) -> int:
        width = self.task.maps.width if self.task.maps else self.task.rows.n_columns
        return width * max(1, self.task.n_classes - 1)


def prepare(plan: Plan, group: Group, workers: Workers, progress: Progress) -> Iterator[Run]:
    """The runs that cover every fold. Raises `Declined` if the data is beyond the engine."""
    request = plan.request
    needs = plan.needs
    recipe = group.recipe
    target = group.target
    folds = request.folds
    if is_dispatched(request.X):
        raise Declined(
            "array_api_dispatch keeps X in its own library, and the engines compute in NumPy; "
            "a NumPy X is fast"
        )
    if needs.coefficients:
        check_same_columns(recipe)
    for sampler in having(Sampler, recipe.stages):
        if target.classes is None:
            raise Declined("a sampler needs a classifier for the fast path")
        folds = resampled(sampler, folds, target.as_given(target.values))
    _check_comparison(plan, group.candidates[0], request.X)
    with declining("fastcv can't read the pipeline's steps"):
        n_as_given = count_as_given(_transformers(recipe.stages), request.X)
    X = apply_rowwise(recipe.stages, request.X, n_as_given)
    _check_comparison(plan, group.candidates[0], X)
    nothing = Rows(np.empty((0, 0)), workers)
    data = nothing, target.values, target.classes, folds, recipe.weight, None
    labels = needs.only_labels and target.classes is not None and not recipe.threshold
    wants = needs.leverage and folds is request.folds, needs.risk, needs.coefficients, labels
    run = Run(
        Task(recipe.models, *data, request.options.rtol, progress, *wants),
        np.array(group.candidates),
    )
    if having(Mapped, recipe.stages):
        return _behind_maps(plan, recipe, run, X)
    if scalers := having(Scaler, recipe.stages):
        before_sampler = isinstance(recipe.stages[-1], Sampler)
        scaler = replace(scalers[0], folds=request.folds if before_sampler else None)
        run = replace(run, task=replace(run.task, scaler=scaler))
    if having(Opaque, recipe.stages):
        return _behind_opaque(plan, recipe, run, X)
    try:
        rows = read_rows(X, recipe.models[0].takes(Feature.CHUNKS), workers)
    except (TypeError, ValueError) as error:
        everyone = request.folds.complementary and len(recipe.models) == len(request.candidates)
        if everyone and not recipe.models[0].takes_gaps:
            name_the_gaps(error, where_missing(X))
            raise
        # These folds may never touch the bad rows, or another candidate may take them.
        raise Declined(f"the model fails{where_missing(X)}: {error}") from error
    task = replace(run.task, rows=rows, starts=request.options.starts)
    return _on_shared_rows(plan, recipe, replace(run, task=task), X)


def _transformers(stages: Sequence[Stage]) -> list[Any]:
    return [stage.step.estimator for stage in stages if not isinstance(stage, Sampler)]


def _check_comparison(plan: Plan, candidate: int, X: Any) -> None:
    """Decline a model whose threshold is another number in X's type than in the engine's."""
    narrow = narrowest_float(X)
    if narrow and compares_rounded(steps_of(plan.request.candidate(candidate))[-1], narrow):
        raise Declined(
            f"{narrow.__name__} rounds the model's threshold, and the engine compares in float64; "
            "X in float64 is fast"
        )


def _job(task: Task, X: Any, *features: Feature) -> Job:
    n_columns = task.rows.n_columns if task.maps is None else task.maps.width
    if sparse.issparse(X) and Feature.SPARSE_CODES not in features:
        features += (Feature.SPARSE,)
    job = Job(features, (), task.rows.n_rows, task.n_classes, n_columns=n_columns, X=X)
    return replace(job, n_folds=len(task.folds))


def _check(recipe: Recipe, task: Task, X: Any, sparse_as: Feature = Feature.SPARSE) -> None:
    features = [sparse_as] if sparse.issparse(X) else []
    if features and task.scaler and task.scaler.shifts:
        raise Declined("the scaler gets sparse columns, which scikit-learn refuses to shift")
    if reason := obstacle(recipe, _job(task, X, *features)):
        raise Declined(reason)


def _on_shared_rows(plan: Plan, recipe: Recipe, run: Run, X: Any) -> Iterator[Run]:
    task = run.task
    folds = run.task.folds
    scaler = run.task.scaler
    maps = run.task.maps
    _check(recipe, task, X)
    if not plan.needs.training:
        yield run
    elif maps is None and not obstacle(recipe, _job(task, X, Feature.COEFFICIENTS)):
        yield replace(run, task=replace(task, wants_coefficients=True))
    else:
        for chosen in split_evenly(indices(len(folds)), TRAINING_ROWS // folds.n_rows):
            lists = Segments.of([np.concatenate(_asked(plan, fold)) for fold in chosen])
            own = scaler and replace(
                scaler, folds=scaler.folds and scaler.folds.testing(chosen, lists)
            )
            some = replace(task, folds=folds.testing(chosen, lists), scaler=own)
            some = replace(some, maps=maps and maps.only(chosen))
            yield replace(run, task=some, folds=chosen)


def _asked(plan: Plan, fold: int) -> list[IntArray]:
    """An engine predicts any rows that it is asked for, so training rows can follow the tests."""
    folds = plan.request.folds
    return [folds.tests[fold], folds.train(fold)] if plan.needs.training else [folds.tests[fold]]


def _behind_opaque(
    plan: Plan, recipe: Recipe, run: Run, X: Any, sparse_as: Feature = Feature.SPARSE
) -> Iterator[Run]:
    """A run for each fold. `sparse_as` is what sparse output of the steps asks of the engine."""
    stages = tuple((type(stage), stage.step.prefix) for stage in recipe.stages)
    params = plan.request.candidates[run.candidates[0]]
    known = plan.transformed
    key = key_of(params, lambda name: any(_touches(name, prefix) for _, prefix in stages))
    keeps = len(plan.groups) > 1 and not having(Sampler, recipe.stages)
    room = MOST_SHARED_BYTES * keeps - sum(12 * one.size for one in known.values())
    n_as_given = count_as_given(_transformers(having(Opaque, recipe.stages)), X)
    for fold in range(len(run.task.folds)):
        train = run.task.folds.train(fold)
        asked = _asked(plan, fold)
        if (matrix := known.get((stages, key, fold))) is None:
            parts = fit_opaque(recipe.stages, X, plan.request.y, train, asked, n_as_given)
            _check_comparison(plan, run.candidates[0], parts[0])
            matrix = stack_rows(parts)
            if (room := room - 12 * matrix.size) > 0:
                known[stages, key, fold] = matrix
        task = alone(run.task, Rows(matrix, run.task.rows.workers), train, np.concatenate(asked))
        _check(recipe, task, matrix, sparse_as)
        yield replace(run, task=task, folds=np.array([fold]))


def _touches(parameter: str, prefix: str) -> bool:
    """Whether setting it can change the step that has this prefix."""
    return parameter.startswith(prefix) or prefix.startswith(parameter.removesuffix("steps"))


def _behind_maps(plan: Plan, recipe: Recipe, run: Run, X: Any) -> Iterator[Run]:
    """With a diagonal penalty where that is all that the steps come to, and else with maps."""
    from fastcv.preprocessing.maps.fitted import FoldMaps, as_penalty  # it loads Numba

    task = run.task
    samplers = having(Sampler, recipe.stages)
    width = 0 if recipe.counts else getattr(X, "shape", (0,))[-1]
    own_types = needs_own_types(_transformers(having(Mapped, recipe.stages)), X)
    if own_types or (not samplers and costs.maps_cost_more(plan, width)):
        yield from _fold_by_fold(plan, recipe, run, X)
        return
    try:
        layout, notes, features = _read_fitted(plan, recipe, task, X)
    except Declined as declined:
        runs = _fold_by_fold(plan, recipe, run, X)
        if len(recipe.models) <= max(1, len(set(recipe.counts))):
            raise _as_a_path_would_be(declined, recipe, runs) from None
        yield from runs  # a path of the model is still shared
        return
    task = replace(task, rows=layout.source.rows)
    bare = replace(recipe, stages=samplers)
    if reason_to_refit := obstacle(bare, Job(features)):
        raise Declined(reason_to_refit)
    if found := as_penalty(layout, notes, all(model.penalised for model in recipe.models)):
        scaler, doubtful = found
        stages = [*samplers, *filter(None, [scaler])]
        if scaler and scaler.folds is task.folds:
            scaler = replace(scaler, folds=None)
        scaled = replace(recipe, stages=stages[::-1] if scaler and scaler.folds else stages)
        if not obstacle(scaled, _job(task, None)):
            own = replace(run, task=replace(task, scaler=scaler), doubtful=doubtful)
            yield from _on_shared_rows(plan, scaled, own, None)
            return
    wide = task.rows.n_columns > costs.COLUMNS_PER_FOLD * len(task.folds)
    if features and wide and recipe.models[0].takes(Feature.SPARSE) and not samplers:
        yield from _fold_by_fold(plan, recipe, run, X)
        return
    for count, some in _by_count(recipe, replace(run, task=task)):
        maps = FoldMaps(layout, notes.operations, notes.doubtful.copy(), count)
        if not samplers and not recipe.counts and costs.maps_cost_more(plan, maps.width):
            yield from _fold_by_fold(plan, recipe, run, X)
            return
        own_task = replace(some.task, maps=maps, wants_leverage=False)
        one_by_one = bool(obstacle(bare, _job(own_task, None, Feature.MAPS)))
        some = Run(own_task, some.candidates, None, maps.doubtful, one_by_one)
        yield from _on_shared_rows(plan, bare, some, None)


def _fold_by_fold(plan: Plan, recipe: Recipe, run: Run, X: Any) -> Iterator[Run]:
    """scikit-learn fits the steps after all, and the engine solves each fold's own matrix."""
    sparse_as = Feature.SPARSE if sparse.issparse(X) else Feature.SPARSE_CODES
    for count, some in _by_count(recipe, run):
        stages = [_opaque(stage, count) for stage in recipe.stages]
        for one in _behind_opaque(plan, replace(recipe, stages=stages), some, X, sparse_as):
            if costs.sparse_refits_cost_less(plan, one.task):
                _keep_codes_sparse(plan.group_of(one.candidates[0]), one.n_coefficients)
                raise NeedsOracle(
                    "the encoder gives many sparse columns, on which converged refits are quicker "
                    f"than the {recipe.models[0].engine} engine"
                )
            yield one


def _keep_codes_sparse(group: Group, n_coefficients: int) -> None:
    recipe = group.recipe.of_size(n_coefficients)
    oracle = {k: v for k, v in recipe.converged.items() if not k.endswith("__sparse_output")}
    group.recipe = replace(recipe, converged=oracle)


def _as_a_path_would_be(declined: Declined, recipe: Recipe, runs: Iterator[Run]) -> Declined:
    """A lone model is refitted to convergence if its engine would solve a path from these runs."""
    if not (recipe.converged and recipe.models[0].has_optimum):
        return declined
    try:
        next(runs)
    except NeedsOracle:
        pass
    except Declined:
        return declined
    return NeedsOracle(str(declined))


def _read_fitted(plan: Plan, recipe: Recipe, task: Task, X: Any) -> tuple[Any, Any, list[Feature]]:
    from fastcv.preprocessing.maps.fitted import lay_out
    from fastcv.preprocessing.maps.read import read_steps
    from fastcv.preprocessing.maps.table import Notes

    if len(getattr(X, "shape", ()) or np.shape(X)) != 2:
        raise Declined("X is not a table of rows and columns")
    folds: Folds = plan.request.folds
    last = recipe.stages[-1].step.prefix if all(one.penalised for one in recipe.models) else None
    notes = Notes(folds, plan.request.y, task.rows.workers, np.zeros(len(folds), dtype=bool), last)
    table = notes.table_of(in_double_precision(X))
    for kind, stages in groupby(recipe.stages, type):
        if kind is Sampler:
            notes.folds = task.folds
        elif kind is Mapped:
            steps = [stage.step for stage in stages]
            steps = [replace(step, counts=recipe.counts) if step.counts else step for step in steps]
            table = read_steps(steps, table, notes)
    if sparse.issparse(X) and notes.mixed_ids:
        raise Declined(
            "PCA has only iterative solvers for sparse X; make it dense for the fast path"
        )
    features = [Feature.SPARSE if sparse.issparse(X) else Feature.SPARSE_CODES]
    layout = lay_out(table, notes)
    notes.branches.clear()
    return layout, notes, features * sparse.issparse(table.data)


def _by_count(recipe: Recipe, run: Run) -> Iterator[tuple[int | None, Run]]:
    """The candidates that have each value of the `k` or `n_components` on the path."""
    counts: Sequence[int | None] = recipe.counts or [None] * len(recipe.models)
    for count in dict.fromkeys(counts):
        chosen = [i for i, own in enumerate(counts) if own == count]
        task = replace(run.task, models=[recipe.models[i] for i in chosen])
        yield count, replace(run, task=task, candidates=run.candidates[chosen])


def _opaque(stage: Stage, count: int | None) -> Stage:
    if not isinstance(stage, Mapped):
        return stage
    step = stage.step
    params = converged(replace(step, prefix=""), dense=False)
    if step.counts and (counted := count_of(step.estimator)):
        params[counted[0]] = count
    return Opaque(replace(step, estimator=clone(step.estimator).set_params(**params)), "")
