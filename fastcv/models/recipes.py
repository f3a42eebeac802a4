"""Reads an estimator or pipeline into a recipe that an engine can take, or declines it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from fastcv.errors import Declined, declining
from fastcv.models.family import Feature, Job, Recipe
from fastcv.models.registry import FAMILIES
from fastcv.preprocessing import mappable
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.pipelines import flatten
from fastcv.preprocessing.read import read_stages
from fastcv.preprocessing.stages import (
    Mapped,
    Opaque,
    Projection,
    RowwiseStage,
    Sampler,
    Scaler,
    Stage,
    having,
)
from fastcv.preprocessing.thresholds import without_threshold


def read_recipe(estimator: Any, fit_params: Mapping[str, Any], job: Job) -> Recipe:
    """`job` has what is known of the data. Of the stages that no engine models, each is opaque."""
    with declining("fastcv can't read the estimator's parameters"):
        steps, threshold = without_threshold(flatten(estimator, fit_params))
        if not steps:
            raise Declined("the pipeline has no model")
        families = [family for family in FAMILIES if kind_of(steps[-1].estimator) in family.kinds]
        if not families:
            raise Declined(f"no fast engine handles {steps[-1].name}")
        stages = read_stages(steps, job.n_rows)
        readings = [family.recipe(stages, steps[-1], job.n_rows) for family in families]
    job.require_room(job.n_classes)
    recipe = min(filter(None, readings), key=lambda reading: len(reading.stages))
    recipe = _within_limits(recipe, job)
    if threshold and recipe.models[0].is_random:
        raise Declined("a forest's votes can tie with a threshold, so it is refitted behind one")
    converged = dict(recipe.converged)
    for stage in having(Sampler, recipe.stages):
        converged |= {} if stage.seed is None else stage.step.prefixed({"random_state": stage.seed})
    if mapped := [stage.step for stage in having(Mapped, recipe.stages)]:
        # On sparse columns, PCA and most models would use an iterative solver.
        exact = [mappable.converged(step, dense=False) for step in mapped]
        model = recipe.models[0]
        dense = any(exact) or model.prefers_dense or not model.takes(Feature.SPARSE)
        for step in mapped:
            converged |= mappable.converged(step, dense)
    return replace(recipe, converged=converged, threshold=threshold)


def _within_limits(recipe: Recipe, job: Job) -> Recipe:
    """The engine gets one fitted stage, or maps for all, or the last behind opaque ones."""
    fitted = [stage for stage in recipe.stages if not isinstance(stage, RowwiseStage | Sampler)]
    if len(fitted) < 2 and not having(Mapped, fitted) and not obstacle(recipe, job):
        return recipe
    blocking = having(Opaque, fitted)
    if not blocking and not obstacle(mapped := _mapped(recipe), job):
        return mapped
    last = [stage for stage in fitted[-1:] if not isinstance(stage, Mapped)]
    cause = blocking[0].reason if blocking else "no fast engine handles the pipeline step {}"
    hidden = _opaque(recipe, fitted[: len(fitted) - len(last)], cause)
    if (reason := obstacle(hidden, job)) is None:
        return hidden
    hidden = _opaque(hidden, last, cause if blocking else reason)
    if obstacle(hidden, job):
        raise Declined(reason)
    return hidden


def _mapped(recipe: Recipe) -> Recipe:
    """The last count of components or columns joins the path."""
    stages = [s if isinstance(s, RowwiseStage | Sampler) else Mapped(s.step) for s in recipe.stages]
    for position, stage in reversed(list(enumerate(stages))):
        if counted := mappable.count_of(stage.step.estimator):
            # A search may change the estimator itself for its next candidate.
            step = replace(stage.step, estimator=copy(stage.step.estimator), counts=counted[1:])
            stages[position] = Mapped(step)
            path = {*recipe.path, step.prefix + counted[0]}
            return replace(recipe, stages=stages, path=path, counts=step.counts)
    return replace(recipe, stages=stages)


def _opaque(recipe: Recipe, chosen: Sequence[Stage], reason: str) -> Recipe:
    def hide(stage: Stage) -> Stage:
        kept = isinstance(stage, Opaque) or not any(stage is one for one in chosen)
        return stage if kept else Opaque(stage.step, reason.replace("{}", stage.step.name))

    return replace(recipe, stages=[hide(stage) for stage in recipe.stages])


def obstacle(recipe: Recipe, job: Job) -> str | None:
    """Why the recipe's engine can't take it on this data, as a sentence for the user."""
    job = replace(job, stages=recipe.stages, features=[*job.features, *_features(recipe)])
    if having(Opaque, recipe.stages) and Feature.SCALER_THEN_SAMPLER in job.features:
        return Feature.SCALER_THEN_SAMPLER.value
    model = recipe.models[0]
    if not isinstance(found := model.obstacle(job), Feature):
        return found
    *some, last = [family.title for family in reversed(FAMILIES) if family().takes(found)] or [""]
    modelled = [stage.step.name for stage in job.stages if isinstance(stage, Scaler | Projection)]
    others = f"{', '.join(some)} and {last}" if some else last
    return found.value.format(engine=model.engine, step="".join(modelled), others=others)


def _features(recipe: Recipe) -> list[Feature]:
    effects = [
        type(stage) for stage in recipe.stages if not isinstance(stage, RowwiseStage | Mapped)
    ]
    scalers = having(Scaler, recipe.stages)
    asked = (
        (Feature.WEIGHTS, recipe.weight is not None),
        (Feature.STANDARD_SCALER, any(scaler.is_standard for scaler in scalers)),
        (Feature.ANY_SCALER, not all(scaler.is_standard for scaler in scalers)),
        (Feature.SCALER_WEIGHTS, any(scaler.weight is not None for scaler in scalers)),
        (Feature.SCALER_THEN_SAMPLER, Sampler in effects[1:]),
        (Feature.PROJECTION, Projection in effects),
    )
    return [feature for feature, present in asked if present]
