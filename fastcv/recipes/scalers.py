"""Reads the steps that only change a linear model's penalty: scalers and one-hot encoders."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, Scaler, Scaling, Step, check_parameters, kind_of

ENCODER = "sklearn.OneHotEncoder"
_BY_COLUMN = "sklearn.ColumnTransformer"
SCALERS = {"sklearn.StandardScaler", "sklearn.MinMaxScaler", "sklearn.MaxAbsScaler"}
# The engines that take any diagonal penalty. The others know `StandardScaler` at most.
_ANY_PENALTY = {"logistic", "ridge"}


def ends_in_scaler(steps: list[Step]) -> bool:
    """Whether `read_scaler` is for the last step. Encoding needs X as it is in every fold."""
    kind = kind_of(steps[-1].estimator) if steps else None
    return kind in SCALERS or (len(steps) == 1 and kind in (ENCODER, _BY_COLUMN))


def read_scaler(step: Step, model: Model, n_rows: int) -> Scaler:
    kind, weight = kind_of(step.estimator), step.sample_weight(n_rows)
    if weight is not None and kind != "sklearn.StandardScaler":
        raise Declined(f"no fast engine handles sample weights for {step.name}")
    if kind in SCALERS:
        shifts, scaling = _read_one(step.estimator, "")
        scaler = Scaler(shifts, scaling is not None, weight, parts=(scaling or Scaling(),))
    elif kind == ENCODER:
        _check_encoder(step.estimator)
        scaler = Scaler(False, False, None, parts=(), encoding=step)
    else:
        scaler = _read_by_column(step)
    if obstacle := model.obstacle_to(scaler):
        raise Declined(obstacle)
    if not scaler.is_standard and model.engine not in _ANY_PENALTY:
        raise Declined(f"{step.name} is fast only before logistic regression or least squares")
    return scaler


def dense_output(scaler: Scaler, model: Model) -> dict[str, Any]:
    """Parameters that keep a sparse matrix from a model whose solver would then be iterative."""
    step = scaler.encoding
    if step is None or model.takes_sparse:
        return {}
    if kind_of(step.estimator) == ENCODER:
        return {f"{step.prefix}sparse_output": False}
    return {f"{step.prefix}sparse_threshold": 0}


def _read_one(scaler: Any, name: str) -> tuple[bool, Scaling | None]:
    """Whether it shifts its columns, and how it scales them."""
    if kind_of(scaler) == "sklearn.StandardScaler":
        check_parameters(scaler, {"with_mean", "with_std", "copy"})
        return scaler.with_mean, Scaling(name=name) if scaler.with_std else None
    if kind_of(scaler) == "sklearn.MaxAbsScaler":
        check_parameters(scaler, {"copy"})
        return False, Scaling("magnitude", name=name)
    check_parameters(scaler, {"feature_range", "copy"})
    ends = np.asarray(scaler.feature_range)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not 0 < ends[1] - ends[0] < np.inf:
        raise Declined(f"feature_range={scaler.feature_range} is not two increasing numbers")
    return True, Scaling("range", float(ends[1] - ends[0]), name)


def _check_encoder(encoder: Any) -> None:
    understood = {"categories", "drop", "sparse_output", "handle_unknown", "feature_name_combiner"}
    check_parameters(encoder, understood | ({"dtype"} if encoder.dtype in (int, float) else set()))


def _read_by_column(step: Step) -> Scaler:
    whole = step.estimator
    cosmetic = {"n_jobs", "verbose", "verbose_feature_names_out", "force_int_remainder_cols"}
    check_parameters(whole, {"transformers", "remainder", "sparse_threshold", *cosmetic})
    if not all(isinstance(entry, tuple | list) and len(entry) == 3 for entry in whole.transformers):
        raise Declined("a ColumnTransformer takes a list of (name, transformer, columns)")
    read = []
    for name, inner, columns in [*whole.transformers, ("remainder", whole.remainder, None)]:
        if callable(columns) and kind_of(columns) != "sklearn.make_column_selector":
            raise Declined("a function may pick other columns in each fold; list them instead")
        if kind_of(inner) in SCALERS:
            read.append(_read_one(inner, name))
        elif kind_of(inner) == ENCODER:
            _check_encoder(inner)
        elif inner not in ("drop", "passthrough"):
            raise Declined(f"no fast engine handles {type(inner).__name__} in a ColumnTransformer")
    parts = tuple(scaling for _, scaling in read if scaling is not None)
    return Scaler(any(shifts for shifts, _ in read), bool(parts), None, parts=parts, encoding=step)
