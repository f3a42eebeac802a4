"""A pipeline as a flat list of steps, each with the fit parameters that reach it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.metadata_routing import process_routing

from fastcv.arrays import FloatArray
from fastcv.compat.versions import routing_enabled
from fastcv.devices import on_host
from fastcv.errors import Declined
from fastcv.preprocessing.parameters import check_parameters, kind_of


@dataclass(frozen=True)
class Step:
    estimator: Any
    prefix: str
    """What `set_params` on the whole estimator puts before this step's parameters."""
    fit_params: Mapping[str, Any]
    """Those that are not None."""
    counts: tuple[int, ...] = ()
    """If its `k` or `n_components` is on a path: the values, which take the estimator's place."""

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    @property
    def title(self) -> str:
        """Its name in a sentence, with its place in the pipeline unless that says the same."""
        place = self.prefix.removesuffix("__")
        return self.name if place in ("", self.name.lower()) else f"{self.name} ({place!r})"

    def prefixed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {self.prefix + name: value for name, value in params.items()}

    def sample_weight(self, n_rows: int) -> FloatArray | None:
        """The step's weights. Any other fit parameter is declined."""
        for name in self.fit_params.keys() - {"sample_weight"}:
            raise Declined(f"no fast engine handles the fit parameter {name!r} of {self.name}")
        return usable_weight(self.fit_params["sample_weight"], n_rows) if self.fit_params else None


def usable_weight(given: Any, n_rows: int) -> FloatArray:
    weight = np.asarray(on_host(given))
    if weight.shape != (n_rows,) or weight.dtype.kind not in "biuf":
        raise Declined("sample_weight is not one number for each row")
    if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.max() > 0):
        raise Declined("sample_weight is negative, not finite, or all zero")
    return np.ascontiguousarray(weight, dtype=np.float64)


def flatten(estimator: Any, fit_params: Mapping[str, Any], prefix: str = "") -> list[Step]:
    """The steps that do something, with nested pipelines opened."""
    if kind_of(estimator) not in ("sklearn.Pipeline", "imblearn.Pipeline"):
        return [Step(estimator, prefix, {k: v for k, v in fit_params.items() if v is not None})]
    unused = [] if getattr(estimator, "transform_input", None) else ["transform_input"]
    check_parameters(estimator, {"steps", "memory", "verbose", *unused})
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
