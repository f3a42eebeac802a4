"""Reads `TransformedTargetRegressor`, which fits its model to a function of y and then inverts it.

A function of each value is applied to y once for all folds. A scaler of y is different in each
fold, but the models that it is fast around predict the same with it as without.

A *link* maps each method's name to the function that turns an engine's values into its output.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from fastcv.arrays import Array, FloatArray
from fastcv.compat.versions import routing_enabled
from fastcv.devices import on_host
from fastcv.errors import Declined, NeedsConvergedRefit, declining
from fastcv.metrics.held_out import Link
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.preprocessing.pipelines import TRANSFORMED_TARGET, Step, flatten
from fastcv.preprocessing.transformers.base_scaler import ScalerSpec
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.preprocessing.transformers.unknown import UnknownSpec

# A function is tried on each of so many rows alone, spread from the least y to the greatest.
_TRIAL_ROWS = 32


@dataclass(frozen=True)
class TargetTransform:
    """What a `TransformedTargetRegressor` does to y."""

    wrapper: Any
    """The `TransformedTargetRegressor`."""
    scaler: ScalerSpec | None
    """None where y goes through a function."""

    def apply(self, y: Any) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        """Return the function's values on y, (rows, targets), and the function that inverts it.

        Raises `Declined` if the function fails, gives no finite number, or looks at other rows.
        """
        columns = _as_columns(y)
        with declining("the target's function fails"), np.errstate(all="ignore"):
            transformer = self.fitted_transformer(columns)
            forward = _on_columns(transformer.func, transformer.kw_args)
            inverse = _on_columns(transformer.inverse_func, transformer.inv_kw_args)
            transformed = forward(columns)
            if not np.isfinite(transformed).all():
                raise Declined("the target's function gives NaN or infinity")
            is_rowwise = _is_rowwise(forward, columns) and _is_rowwise(inverse, transformed)
        if not is_rowwise:
            raise NeedsConvergedRefit(
                "the target's function gives a row another value among other rows"
            )
        return transformed, inverse

    def fitted_transformer(self, y: Any) -> Any:
        """Return the wrapper's own `FunctionTransformer`, with its checks and warnings done."""
        wrapper = clone(self.wrapper).set_params(regressor=DummyRegressor())
        columns = _as_columns(y)
        return wrapper.fit(columns, columns.copy()).transformer_


def inverted(link: Link, inverse: Callable[[FloatArray], FloatArray]) -> Link:
    """Return a regressor's link, followed by the inverse of the target's function."""
    return {"predict": lambda values: inverse(link["predict"](values))}


def without_target_transform(
    steps: Sequence[Step],
) -> tuple[Sequence[Step], TargetTransform | None]:
    """Return the steps with a final `TransformedTargetRegressor` opened, and its transform.

    If the last step is anything else, return the steps as they are, and None.
    """
    if not steps or kind_of(steps[-1].estimator) != TRANSFORMED_TARGET:
        return steps, None
    *earlier, last = steps
    wrapper = last.estimator
    check_parameters(wrapper, {"regressor", "transformer", "func", "inverse_func", "check_inverse"})
    if last.fit_params and routing_enabled():
        raise Declined(f"no fast engine handles fit parameters that {last.name} routes")
    regressor = LinearRegression() if wrapper.regressor is None else wrapper.regressor
    inner = flatten(regressor, last.fit_params, prefix=f"{last.prefix}regressor__")
    for step in inner[:-1]:
        _check_ignores_y(step)
    return [*earlier, *inner], TargetTransform(wrapper, _read_scaler(wrapper))


def _read_scaler(wrapper: Any) -> ScalerSpec | None:
    """Return the spec of the wrapper's scaler, or None for a function. Declines anything else."""
    transformer = wrapper.transformer
    if transformer is None or kind_of(transformer) == "sklearn.FunctionTransformer":
        return None
    spec = spec_of(Step(transformer))
    if not isinstance(spec, ScalerSpec) or wrapper.func or wrapper.inverse_func:
        raise Declined(
            f"no fast engine handles {spec.step.name} on the target; a function or a scaler is fast"
        )
    spec.check()
    return spec


def _check_ignores_y(step: Step) -> None:
    """Raise `Declined` if a step may read y, as fastcv would hand it y without the transform."""
    specs = [spec_of(step)]
    while specs:
        spec = specs.pop()
        if spec.reads_y or isinstance(spec, UnknownSpec):
            raise Declined(
                f"{spec.step.title} may read the transformed target, so each fold is refitted"
            )
        specs += [inner for chain in spec.inner_chains() for inner in chain]


def _as_columns(y: Any) -> Array:
    """Return y as (rows, targets), in the type that the wrapper hands to its function."""
    columns = np.asarray(on_host(y)).reshape(len(y), -1)
    if columns.dtype == object:
        return columns.astype(np.float64)
    return columns


def _on_columns(function: Any, keywords: dict[str, Any] | None) -> Callable[[Array], FloatArray]:
    """Return a `FunctionTransformer`'s function as one from (rows, targets) to the same shape."""

    def apply(columns: Array) -> FloatArray:
        values = columns.copy()  # the function may write in it
        if function is not None:
            values = function(values, **(keywords or {}))
        return np.ascontiguousarray(values, dtype=np.float64).reshape(columns.shape)

    return apply


def _is_rowwise(function: Callable[[Array], FloatArray], columns: Array) -> bool:
    """Return whether some rows, with the extremes, get the same values alone as among all rows."""
    among_all = function(columns)
    ranks = np.linspace(0, len(columns) - 1, _TRIAL_ROWS).astype(np.int64)
    rows = np.unique(np.argsort(columns, axis=0)[ranks])
    alone = np.concatenate([function(columns[[row]]) for row in rows])
    return bool(np.allclose(alone, among_all[rows], rtol=1e-12, atol=0))
