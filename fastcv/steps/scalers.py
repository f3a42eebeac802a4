"""Reads the steps that only change a linear model's penalty: scalers and one-hot encoders."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.steps.parameters import check_parameters, kind_of
from fastcv.steps.pipelines import Step
from fastcv.steps.stages import Scaler, Scaling

ENCODER = "sklearn.OneHotEncoder"
ENCODERS = {ENCODER, "sklearn.ColumnTransformer"}
SCALERS = {"sklearn.StandardScaler", "sklearn.MinMaxScaler", "sklearn.MaxAbsScaler"}


def read_scaler(step: Step, n_rows: int) -> Scaler:
    kind, weight = kind_of(step.estimator), step.sample_weight(n_rows)
    if weight is not None and kind != "sklearn.StandardScaler":
        raise Declined(f"no fast engine handles sample weights for {step.name}")
    if kind in SCALERS:
        shifts, scaling = _read_one(step.estimator, "")
        return Scaler(step, shifts, scaling is not None, weight, (scaling or Scaling(),))
    if kind == ENCODER:
        _check_encoder(step.estimator)
        return Scaler(step, False, False, parts=(), encodes=True)
    return _read_by_column(step)


def dense_output(scaler: Scaler) -> dict[str, Any]:
    """Parameters of the whole estimator that keep an encoder from giving a sparse matrix."""
    if not scaler.encodes:
        return {}
    alone = kind_of(scaler.step.estimator) == ENCODER
    return scaler.step.prefixed({"sparse_output": False} if alone else {"sparse_threshold": 0})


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
    return Scaler(step, any(shifts for shifts, _ in read), bool(parts), parts=parts, encodes=True)
