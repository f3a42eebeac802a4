"""Reads an estimator or pipeline into a recipe that an engine can take, or declines it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.errors import Declined, declining
from fastcv.models.family import Feature, Job, Model, Recipe
from fastcv.models.registry import FAMILIES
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
from fastcv.preprocessing.target_transform import TargetTransform, without_target_transform
from fastcv.preprocessing.thresholds import without_threshold
from fastcv.preprocessing.transformers.registry import spec_of


def read_recipe(estimator: BaseEstimator, fit_params: Mapping[str, Any], job: Job) -> Recipe:
    """Return the estimator as a recipe that its engine can take, or raise `Declined`.

    `job` has what is known of the data. A step that neither the engine nor a map can model becomes
    an `Opaque` stage, which scikit-learn fits in each fold.
    """
    with declining("fastcv can't read the estimator's parameters"):
        steps, threshold = without_threshold(flatten(estimator, fit_params))
        steps, target_transform = without_target_transform(steps)
        if not steps:
            raise Declined("the pipeline has no model")
        last = steps[-1]
        families = [family for family in FAMILIES if kind_of(last.estimator) in family.kinds]
        if not families:
            if kind_of(last.estimator) == "fastcv.RFECV":  # it runs engines of its own
                spec_of(last).check()
            raise Declined(f"no fast engine handles {last.name}")
        stages = read_stages(steps, job.n_rows)
        readings = [family.recipe(stages, last, job.n_rows) for family in families]
    job.require_room(job.n_classes)
    recipe = _within_limits(_best_reading(list(filter(None, readings)), job), job)
    if target_transform:
        _check_target_transform(target_transform, recipe.models[0], job)
    if threshold and recipe.models[0].is_random:
        raise Declined("a forest's votes can tie with a threshold, so it is refitted behind one")
    converged = {**recipe.converged, **_step_params_for_refits(recipe)}
    return replace(
        recipe, converged=converged, threshold=threshold, target_transform=target_transform
    )


def _best_reading(readings: Sequence[Recipe], job: Job) -> Recipe:
    """Return the recipe to use, where several families read the same pipeline.

    PCR and ridge both read one of PCA and ridge. PCR leaves fewer stages, and is quicker, but only
    ridge gives the coefficients from which estimators are built.
    """
    if job.wants_estimators:
        with_coefficients = [recipe for recipe in readings if recipe.models[0].can_be_built]
        readings = with_coefficients or readings
    return min(readings, key=lambda recipe: len(recipe.stages))


def _check_target_transform(transform: TargetTransform, model: Model, job: Job) -> None:
    """Raise `Declined` if the model's engine can't work inside this transform of y."""
    if job.n_classes or model.own_score:
        raise Declined(f"the {model.engine} engine takes no transformed target")
    if transform.scaler and not model.follows_target_scaler(shifts=transform.scaler.shifts):
        raise Declined(
            "a scaler of the target is fast only around ridge, least squares and PCR with an "
            "intercept; a function of the target is fast around other regressors too"
        )


def _step_params_for_refits(recipe: Recipe) -> dict[str, object]:
    """Return the parameters that make the steps of a refit do just what the engine takes them to.

    Those are the samplers' seeds, and exact solvers and dense output for the mapped steps.
    """
    params: dict[str, object] = {}
    for sampler in having(Sampler, recipe.stages):
        if sampler.seed is not None:
            params |= sampler.step.prefixed({"random_state": sampler.seed})
    mapped_steps = [stage.step for stage in having(Mapped, recipe.stages)]
    if not mapped_steps:
        return params
    # On sparse columns, PCA and most models would use an iterative solver.
    model = recipe.models[0]
    a_step_has_a_solver = any(spec_of(step).converged(dense=False) for step in mapped_steps)
    dense = a_step_has_a_solver or model.prefers_dense or not model.takes(Feature.SPARSE)
    for step in mapped_steps:
        params |= step.prefixed(spec_of(step).converged(dense=dense))
    return params


def _within_limits(recipe: Recipe, job: Job) -> Recipe:
    """Return the recipe in the first of these forms that its engine takes, or raise `Declined`.

    1. As it is, if it has at most one fitted stage, such as a scaler.
    2. With all fitted stages as maps.
    3. With all fitted stages opaque, but for a last one that the engine may model.
    4. With all fitted stages opaque.
    """
    fitted = [stage for stage in recipe.stages if _is_fitted(stage)]
    if len(fitted) < 2 and not having(Mapped, fitted) and not obstacle(recipe, job):
        return recipe

    already_opaque = having(Opaque, fitted)
    if already_opaque:
        why_opaque = already_opaque[0].reason
    else:
        why_opaque = "no fast engine handles the pipeline step {}"
        with_maps = _with_mapped_stages(recipe)
        if not obstacle(with_maps, job):
            return with_maps

    engine_may_model_last = bool(fitted) and not isinstance(fitted[-1], Mapped)
    leading = fitted[:-1] if engine_may_model_last else fitted
    mostly_opaque = _with_opaque_stages(recipe, leading, why_opaque)
    reason = obstacle(mostly_opaque, job)
    if reason is None:
        return mostly_opaque

    last = fitted[len(leading) :]
    all_opaque = _with_opaque_stages(mostly_opaque, last, why_opaque if already_opaque else reason)
    if obstacle(all_opaque, job):
        raise Declined(reason)
    return all_opaque


def _is_fitted(stage: Stage) -> bool:
    """Return whether a stage learns from each fold's training rows how to transform X."""
    return not isinstance(stage, RowwiseStage | Sampler)


def _with_mapped_stages(recipe: Recipe) -> Recipe:
    """Return the recipe with every fitted stage as a map.

    The last step that has a count of components or columns gets that count put on the path.
    """
    stages = [Mapped(stage.step) if _is_fitted(stage) else stage for stage in recipe.stages]
    for position in reversed(range(len(stages))):
        step = stages[position].step
        spec = spec_of(step)
        count = spec.count
        if spec.path is not None and count is not None:
            # A search may change the estimator itself for its next candidate.
            stages[position] = Mapped(
                replace(step, estimator=copy(step.estimator), counts=(count,))
            )
            path = {*recipe.path, step.prefix + spec.path}
            return replace(recipe, stages=stages, path=path, counts=(count,))
    return replace(recipe, stages=stages)


def _with_opaque_stages(recipe: Recipe, chosen: Sequence[Stage], reason: str) -> Recipe:
    """Return the recipe with the chosen stages opaque. In `reason`, {} is the step's name."""
    stages = []
    for stage in recipe.stages:
        is_chosen = any(stage is other for other in chosen)
        if is_chosen and not isinstance(stage, Opaque):
            stage = Opaque(stage.step, reason.replace("{}", stage.step.name))
        stages.append(stage)
    return replace(recipe, stages=stages)


def obstacle(recipe: Recipe, job: Job) -> str | None:
    """Return why the recipe's engine can't take it on this data, as a sentence. None if it can."""
    job = replace(job, stages=recipe.stages, features=[*job.features, *_features(recipe)])
    if having(Opaque, recipe.stages) and Feature.SCALER_THEN_SAMPLER in job.features:
        return Feature.SCALER_THEN_SAMPLER.value
    model = recipe.models[0]
    limit = model.obstacle(job)
    if not isinstance(limit, Feature):
        return limit
    step = "".join(
        stage.step.name for stage in job.stages if isinstance(stage, Scaler | Projection)
    )
    return limit.value.format(engine=model.engine, step=step, others=_families_that_take(limit))


def _families_that_take(feature: Feature) -> str:
    """Return the titles of the families that take this feature, as "a, b and c"."""
    titles = [family.title for family in reversed(FAMILIES) if family().takes(feature)]
    if len(titles) < 2:
        return "".join(titles)
    return f"{', '.join(titles[:-1])} and {titles[-1]}"


def _features(recipe: Recipe) -> list[Feature]:
    """Return the features that the recipe's weights and stages ask of its engine."""
    stage_types = [
        type(stage) for stage in recipe.stages if not isinstance(stage, RowwiseStage | Mapped)
    ]
    scalers = having(Scaler, recipe.stages)
    is_asked = {
        Feature.WEIGHTS: recipe.weight is not None,
        Feature.STANDARD_SCALER: any(scaler.is_standard for scaler in scalers),
        Feature.ANY_SCALER: not all(scaler.is_standard for scaler in scalers),
        Feature.SCALER_WEIGHTS: any(scaler.weight is not None for scaler in scalers),
        Feature.SCALER_THEN_SAMPLER: Sampler in stage_types[1:],
        Feature.PROJECTION: Projection in stage_types,
    }
    return [feature for feature in is_asked if is_asked[feature]]
