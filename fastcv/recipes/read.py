"""Reads an estimator or pipeline into a recipe, or declines it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from fastcv.errors import Declined
from fastcv.recipes.logistic import read_logistic
from fastcv.recipes.recipe import Model, Recipe, Scaler, check_parameters, kind_of
from fastcv.recipes.steps import Step, flatten

READERS: dict[str, Callable[[Any], Model]] = {
    "sklearn.LogisticRegression": read_logistic,
}


def read_recipe(estimator: Any, fit_params: Mapping[str, Any], n_rows: int) -> Recipe:
    steps = flatten(estimator, fit_params)
    if not steps:
        raise Declined("the pipeline has no model")
    *front, last = steps
    reader = READERS.get(kind_of(last.estimator))
    if reader is None:
        raise Declined(f"no fast engine handles {last.name}")
    model = reader(last.estimator)
    scaler = _read_scaler(front.pop(), n_rows) if front and _is_scaler(front[-1]) else None
    if front:
        raise Declined(f"no fast engine handles the pipeline step {front[-1].name}")
    converged = {last.prefix + name: value for name, value in model.converged().items()}
    return Recipe((model,), last.sample_weight(n_rows), scaler, converged)


def _is_scaler(step: Step) -> bool:
    return kind_of(step.estimator) == "sklearn.StandardScaler"


def _read_scaler(step: Step, n_rows: int) -> Scaler:
    scaler = step.estimator
    check_parameters(scaler, {"with_mean", "with_std", "copy"})
    return Scaler(scaler.with_mean, scaler.with_std, step.sample_weight(n_rows))
