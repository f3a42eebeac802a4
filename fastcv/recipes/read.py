"""Reads an estimator or pipeline into a recipe, or declines it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

from fastcv.errors import Declined
from fastcv.recipes import (
    discriminant,
    gradient_descent,
    kernel_methods,
    logistic,
    neighbours,
    pcr,
    pls,
    ridge,
)
from fastcv.recipes.recipe import Model, Recipe, Step, kind_of
from fastcv.recipes.samplers import with_sampler, without_samplers
from fastcv.recipes.scalers import dense_output, ends_in_scaler, read_scaler
from fastcv.recipes.steps import flatten

READERS: dict[str, Callable[[Any], Model]] = {
    "fastcv.GradientDescentLogistic": gradient_descent.read_gradient_descent,
    "fastcv.KernelRegression": kernel_methods.read_kernel_regression,
    "sklearn.KNeighborsClassifier": neighbours.read_neighbours,
    "sklearn.KNeighborsRegressor": neighbours.read_neighbours,
    "sklearn.KernelRidge": kernel_methods.read_kernel_ridge,
    "sklearn.LinearDiscriminantAnalysis": discriminant.read_linear,
    "sklearn.LogisticRegression": logistic.read_logistic,
    "sklearn.LinearRegression": ridge.read_linear_regression,
    "sklearn.PLSRegression": pls.read_pls,
    "sklearn.QuadraticDiscriminantAnalysis": discriminant.read_quadratic,
    "sklearn.Ridge": ridge.read_ridge,
    "sklearn.RidgeClassifier": ridge.read_ridge,
}

# Each takes a transformer and the model after it, and gives one model for both, or declines.
PROJECTIONS: dict[str, Callable[[Any, Model], Model]] = {"sklearn.PCA": pcr.read_pca}

_ROWWISE = {"sklearn.PolynomialFeatures", "sklearn.Normalizer", "fastcv.Rowwise"}


def read_recipe(estimator: Any, fit_params: Mapping[str, Any], n_rows: int) -> Recipe:
    """Takes steps off the end for as long as an engine can model them."""
    steps = flatten(estimator, fit_params)
    if not steps:
        raise Declined("the pipeline has no model")
    *front, last = without_samplers(steps)
    model: Model
    if logistic.is_strategy(last):
        model, (*inner, last) = logistic.read_strategy(last)
        front += inner
    elif reader := READERS.get(kind_of(last.estimator)):
        model = reader(last.estimator)
    else:
        raise Declined(f"no fast engine handles {last.name}")
    weight = last.sample_weight(n_rows)
    model.require_room(n_rows)
    if model.pairwise and front:
        raise Declined("a precomputed kernel can't follow other steps on the fast path")
    path = {last.prefix + name for name in model.path}
    converged = {last.prefix + name: value for name, value in model.converged().items()}
    once = list(takewhile(_is_rowwise, front))
    front, scaler, obstacle = front[len(once) :], None, None
    try:
        if front and (project := PROJECTIONS.get(kind_of(front[-1].estimator))):
            if front[-1].fit_params:
                raise Declined(f"no fast engine handles fit parameters of {front[-1].name}")
            model, prefix = project(front[-1].estimator, model), front.pop().prefix
            path |= {prefix + name for name in model.path}
            converged |= {prefix + name: value for name, value in model.converged().items()}
        if ends_in_scaler(front):
            scaler = read_scaler(front[-1], model, n_rows)
            converged |= dense_output(scaler, model)
            front.pop()
        if front and _is_rowwise(front[-1]):
            raise Declined(
                f"{front[-1].name} follows a fitted step; put it first for the fast path"
            )
        if front:
            raise Declined(f"no fast engine handles the pipeline step {front[-1].name}")
    except Declined as declined:
        if scaler is None and getattr(model, "scaler_inside", False):
            raise  # that scaler can't be run outside its wrapper
        obstacle = str(declined)
    recipe = Recipe((model,), weight, scaler, converged, path, once, front, obstacle)
    return with_sampler(recipe, steps)


def _is_rowwise(step: Step) -> bool:
    return kind_of(step.estimator) in _ROWWISE and not step.fit_params
