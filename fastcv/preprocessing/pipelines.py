"""A pipeline as a flat list of steps, each with the fit parameters that reach it.

`Declined` means that no fast engine applies, so that scikit-learn fits each fold.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import process_routing

from fastcv.arrays import FloatArray
from fastcv.compat.versions import routing_enabled
from fastcv.devices import on_host
from fastcv.errors import Declined
from fastcv.preprocessing.parameters import check_parameters, kind_of

TRANSFORMED_TARGET = "sklearn.TransformedTargetRegressor"


@dataclass(frozen=True)
class Step:
    """One estimator in a pipeline, with its place there."""

    estimator: Any
    prefix: str = ""
    """What `set_params` on the whole estimator puts before this step's parameters."""
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    """The fit parameters that reach it, without those that are None."""
    counts: tuple[int, ...] = ()
    """If its `k` or `n_components` is on a path: the values, which override the estimator's own."""

    @property
    def name(self) -> str:
        """The name of the estimator's class."""
        return type(self.estimator).__name__

    @property
    def title(self) -> str:
        """Its name in a sentence, with its place in the pipeline unless that says the same."""
        place = self.prefix.removesuffix("__")
        if place in ("", self.name.lower()):
            return self.name
        return f"{self.name} ({place!r})"

    def prefixed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return parameters of this step under the names that the whole estimator has for them."""
        return {self.prefix + name: value for name, value in params.items()}

    def sample_weight(self, n_rows: int) -> FloatArray | None:
        """Return the step's weights, (rows,), or None. Any other fit parameter is declined."""
        if not self.fit_params:
            return None
        for name in self.fit_params.keys() - {"sample_weight"}:
            raise Declined(f"no fast engine handles the fit parameter {name!r} of {self.name}")
        return usable_weight(self.fit_params["sample_weight"], n_rows)


def usable_weight(sample_weight: Any, n_rows: int) -> FloatArray:
    """Return the user's weights as float64, (rows,). Raises `Declined` if no engine takes them."""
    weight = np.asarray(on_host(sample_weight))
    if weight.shape != (n_rows,) or weight.dtype.kind not in "biuf":
        raise Declined("sample_weight is not one number for each row")
    if not (np.isfinite(weight).all() and weight.min() >= 0 and weight.max() > 0):
        raise Declined("sample_weight is negative, not finite, or all zero")
    return np.ascontiguousarray(weight, dtype=np.float64)


def flatten(estimator: Any, fit_params: Mapping[str, Any], prefix: str = "") -> list[Step]:
    """Return the steps that do something, in order, with nested pipelines opened.

    An estimator that is no pipeline is one step. Raises `Declined` for a pipeline whose own
    parameters, or whose fit parameters, are not understood.
    """
    if kind_of(estimator) not in ("sklearn.Pipeline", "imblearn.Pipeline"):
        passed = {name: value for name, value in fit_params.items() if value is not None}
        return [Step(estimator, prefix, passed)]
    understood = {"steps", "memory", "verbose"}
    if not getattr(estimator, "transform_input", None):  # an empty list is as good as None
        understood.add("transform_input")
    check_parameters(estimator, understood)
    params_by_step = _params_by_step(estimator, fit_params)
    steps = []
    for name, inner in estimator.steps:
        if not _is_skipped(inner):
            steps += flatten(inner, params_by_step.get(name, {}), f"{prefix}{name}__")
    return steps


def _params_by_step(
    pipeline: BaseEstimator, fit_params: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Return the fit parameters that the pipeline hands to each step, by the step's name."""
    if fit_params and routing_enabled():
        routed = process_routing(pipeline, "fit", **fit_params)
        # A step is listed only under the method that the pipeline calls on it.
        return {
            name: {**by_method.get("fit_transform", {}), **by_method.get("fit", {})}
            for name, by_method in routed.items()
        }
    by_step: dict[str, dict[str, Any]] = {name: {} for name, _ in pipeline.steps}
    for key, value in fit_params.items():
        name, _, parameter = key.partition("__")
        if name not in by_step or not parameter:
            raise Declined(f"the fit parameter {key!r} names no step of the pipeline")
        by_step[name][parameter] = value
    return by_step


def steps_of(model: Any) -> list[Any]:
    """Return the transformers and then the final estimator, without any samplers.

    Unlike `flatten`, this checks nothing, and it also opens the wrappers that `wrapped_by` knows.
    """
    if hasattr(model, "steps"):
        estimators = []
        for _, step in model.steps:
            if not _is_skipped(step) and not is_sampler(step):
                estimators += steps_of(step)
        return estimators
    inner = wrapped_by(model)
    if inner is None:
        return [model]
    return steps_of(inner)


def wrapped_by(model: Any) -> Any:
    """Return the estimator inside a threshold, a target's transform or a fitted search, or None.

    Of a wrapper that is fitted, it is the fitted estimator.
    """
    if kind_of(model) == "sklearn.FixedThresholdClassifier":
        return getattr(model, "estimator_", model.estimator)
    if kind_of(model) == TRANSFORMED_TARGET:
        return getattr(model, "regressor_", model.regressor)
    return getattr(model, "best_estimator_", None)


def _is_skipped(step: Any) -> bool:
    """Return whether a pipeline's entry stands for doing nothing."""
    return step is None or step == "passthrough"


def is_sampler(estimator: Any) -> bool:
    """Return whether the estimator changes the training rows, as imbalanced-learn's samplers do."""
    return hasattr(estimator, "fit_resample")


def weight_parameter(estimator: Any) -> str:
    """Return the name of the fit parameter that hands sample weights to the final step."""
    is_search = hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")
    if is_search:
        return weight_parameter(estimator.estimator)
    if kind_of(estimator) == TRANSFORMED_TARGET:
        return weight_parameter(estimator.regressor)
    if routing_enabled() or not hasattr(estimator, "steps"):
        return "sample_weight"
    name, final_step = estimator.steps[-1]
    return f"{name}__{weight_parameter(final_step)}"
