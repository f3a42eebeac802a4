"""Reads an estimator or pipeline into a recipe that an engine can take, or declines it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fastcv.errors import Declined, declining
from fastcv.models.family import Feature, Job, Recipe
from fastcv.models.registry import FAMILIES
from fastcv.steps.parameters import kind_of
from fastcv.steps.pipelines import flatten
from fastcv.steps.read import read_stages
from fastcv.steps.scalers import dense_output
from fastcv.steps.stages import Opaque, Projection, Rowwise, Sampler, Scaler, Stage, having


def read_recipe(estimator: Any, fit_params: Mapping[str, Any], job: Job) -> Recipe:
    """`job` has what is known of the data. Of the stages that no engine models, each is opaque."""
    with declining("fastcv can't read the estimator's parameters"):
        steps = flatten(estimator, fit_params)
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
    converged = dict(recipe.converged)
    for stage in recipe.stages:
        if isinstance(stage, Sampler) and stage.seed is not None:
            converged |= stage.step.prefixed({"random_state": stage.seed})
        elif isinstance(stage, Scaler) and not recipe.models[0].takes(Feature.SPARSE):
            converged |= dense_output(stage)  # on sparse data, its solver would be iterative
    return replace(recipe, converged=converged)


def _within_limits(recipe: Recipe, job: Job) -> Recipe:
    """An engine models at most the last fitted stage. If it can't, that one is opaque too."""
    fitted = [stage for stage in recipe.stages if not isinstance(stage, Rowwise | Sampler)]
    hidden = _opaque(recipe, fitted[:-1], "no fast engine handles the pipeline step {}")
    if (reason := obstacle(hidden, job)) is None:
        return hidden
    hidden = _opaque(hidden, fitted[-1:], reason)
    if obstacle(hidden, job):
        raise Declined(reason)
    return hidden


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
    effects = [type(stage) for stage in recipe.stages if not isinstance(stage, Rowwise)]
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
