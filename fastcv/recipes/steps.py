"""A pipeline as a flat list of steps, each with the fit parameters that reach it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing

from fastcv.errors import Declined
from fastcv.recipes.recipe import Step, check_parameters, kind_of


def routing_enabled() -> bool:
    return bool(get_config().get("enable_metadata_routing"))


def flatten(estimator: Any, fit_params: Mapping[str, Any], prefix: str = "") -> list[Step]:
    """The steps that do something, with nested pipelines opened."""
    if kind_of(estimator) not in ("sklearn.Pipeline", "imblearn.Pipeline"):
        return [Step(estimator, prefix, fit_params)]
    check_parameters(estimator, {"steps", "memory", "verbose"})
    try:
        estimator._validate_steps()
    except (TypeError, ValueError) as error:
        raise Declined(str(error)) from error
    by_step = _params_by_step(estimator, fit_params)
    return [
        step
        for name, inner in estimator.steps
        if inner is not None and inner != "passthrough"
        for step in flatten(inner, by_step.get(name, {}), f"{prefix}{name}__")
    ]


def _params_by_step(pipeline: Any, fit_params: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    if fit_params and routing_enabled():
        routed = process_routing(pipeline, "fit", **fit_params)
        # A step is listed only under the method that the pipeline calls on it.
        return {
            name: {**got.get("fit_transform", {}), **got.get("fit", {})}
            for name, got in routed.items()
        }
    by_step: dict[str, dict[str, Any]] = {name: {} for name, _ in pipeline.steps}
    for key, value in fit_params.items():
        name, _, parameter = key.partition("__")
        if name not in by_step or not parameter:
            raise Declined(f"the fit parameter {key!r} names no step of the pipeline")
        by_step[name][parameter] = value
    return by_step


def weight_parameter(estimator: Any) -> str:
    """The fit parameter that hands sample weights to the final step."""
    if hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions"):
        return weight_parameter(estimator.estimator)
    if routing_enabled() or not hasattr(estimator, "steps"):
        return "sample_weight"
    name, last = estimator.steps[-1]
    return f"{name}__{weight_parameter(last)}"
