"""Reads the sampler of an imbalanced-learn pipeline, without importing imbalanced-learn."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from fastcv.errors import Declined
from fastcv.recipes.recipe import Recipe, Sampler, Step, check_parameters, kind_of

# They pick rows by their labels alone.
_PICK_ROWS = {"imblearn.RandomUnderSampler", "imblearn.RandomOverSampler"}
# The engines that honour `Scaler.folds`.
_SCALE_BY_OTHER_ROWS = {"logistic", "ridge"}


def without_samplers(steps: list[Step]) -> list[Step]:
    """The steps that rows go through at prediction. Declines a sampler that no engine models."""
    samplers = [step for step in steps[:-1] if _resamples(step)]
    for step in samplers:
        if kind_of(step.estimator) not in _PICK_ROWS:
            raise Declined(
                f"no fast engine handles the sampler {step.name}; RandomUnderSampler and "
                "RandomOverSampler keep the fast path"
            )
        check_parameters(step.estimator, {"sampling_strategy", "random_state", "replacement"})
        if callable(step.estimator.sampling_strategy):
            raise Declined(f"no fast engine handles a function as {step.name}'s sampling_strategy")
    if len(samplers) > 1:
        raise Declined("no fast engine handles more than one sampler")
    return [step for step in steps[:-1] if not _resamples(step)] + steps[-1:]


def with_sampler(recipe: Recipe, steps: list[Step]) -> Recipe:
    """The recipe of all `steps`, from that of the steps `without_samplers`."""
    position = next((i for i, step in enumerate(steps[:-1]) if _resamples(step)), None)
    if position is None:
        return recipe
    step, later = steps[position], steps[position + 1 :]
    pipeline = "".join(f"{name}__" for name in step.prefix.split("__")[:-2])
    if not later[-1].prefix.startswith(pipeline):
        raise Declined(f"{step.name} is in a pipeline that does not end in the model")
    if any(value is not None for one in (step, *later) for value in one.fit_params.values()):
        raise Declined(f"{step.name} does not resample the fit parameters of later steps")
    follows_scaler = position > len(recipe.once)
    if follows_scaler and (
        recipe.per_fold or len(later) > 1 or recipe.models[0].engine not in _SCALE_BY_OTHER_ROWS
    ):
        raise Declined(f"{step.name} follows a fitted step; put it first for the fast path")
    estimator, seed = step.estimator, {}
    if estimator.random_state is None:
        # Rescues, `verify` and training scores must draw the rows that the engine drew.
        drawn = int(np.random.randint(2**31 - 1))
        estimator = clone(estimator).set_params(random_state=drawn)
        seed = {f"{step.prefix}random_state": drawn}
    sampler = Sampler(estimator, follows_scaler, seed)
    return replace(recipe, sampler=sampler, converged={**recipe.converged, **seed})


def _resamples(step: Step) -> bool:
    return hasattr(step.estimator, "fit_resample")
