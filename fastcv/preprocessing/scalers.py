"""Reads the scalers. Before a linear model, most of them only change its penalty."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Scaler, Scaling

SCALERS = {
    "sklearn.StandardScaler": {"with_mean", "with_std"},
    "sklearn.MinMaxScaler": {"feature_range"},
    "sklearn.MaxAbsScaler": set(),
    "sklearn.RobustScaler": {"with_centering", "with_scaling", "quantile_range", "unit_variance"},
}
PENALTIES = SCALERS.keys() - {"sklearn.RobustScaler"}
"""Those whose scales `fold_stats/scales.py` gives."""


def check_scaler(scaler: Any) -> None:
    check_parameters(scaler, {"copy", *SCALERS[kind_of(scaler)]})
    for name, least, most in (("feature_range", -np.inf, np.inf), ("quantile_range", 0, 100)):
        ends = np.asarray(getattr(scaler, name, (0, 1)))
        numbers = ends.shape == (2,) and ends.dtype.kind in "iuf" and np.isfinite(ends).all()
        if not (numbers and least <= ends[0] < ends[1] <= most):
            raise Declined(f"{name}={getattr(scaler, name)} is not two increasing numbers")


def shifts(scaler: Any) -> bool:
    centres = getattr(scaler, "with_mean", False) or getattr(scaler, "with_centering", False)
    return bool(centres) or hasattr(scaler, "feature_range")


def read_scaler(step: Step, n_rows: int) -> Scaler:
    scaler = step.estimator
    scaling = Scaling()
    if kind_of(scaler) == "sklearn.MaxAbsScaler":
        scaling = Scaling("magnitude")
    elif kind_of(scaler) == "sklearn.MinMaxScaler":
        scaling = Scaling("range", float(scaler.feature_range[1] - scaler.feature_range[0]))
    scales = bool(getattr(scaler, "with_std", True))
    return Scaler(step, shifts(scaler), scales, step.sample_weight(n_rows), (scaling,))
