"""Runs a pipeline's sampler on each fold's labels, so that an engine sees only the rows it drew."""

from __future__ import annotations

from dataclasses import replace

from sklearn.base import clone

from fastcv.arrays import IntArray
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.recipes.recipe import Recipe
from fastcv.runner.request import Target


def resampled(recipe: Recipe, folds: Folds, target: Target) -> tuple[Recipe, Folds]:
    """The recipe and the folds to give an engine."""
    sampler = recipe.sampler
    if sampler is None:
        return recipe, folds
    if target.classes is None:
        raise Declined("a sampler needs a classifier for the fast path")
    labels = target.as_given(target.values)

    def draw(fold: int) -> IntArray:
        train = folds.train(fold)
        try:  # with row numbers for X, the resampled X names the rows
            rows, _ = clone(sampler.estimator).fit_resample(train[:, None], labels[train])
        except Exception as error:  # the refits will meet it again, and report it as usual
            raise Declined(f"the sampler failed: {error}") from error
        return rows.ravel()

    if sampler.follows_scaler and recipe.scaler is not None:
        recipe = replace(recipe, scaler=replace(recipe.scaler, folds=folds))
    return recipe, folds.with_training_rows(draw)
