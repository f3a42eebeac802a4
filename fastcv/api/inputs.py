"""What fastcv's own functions ask of their arguments, beyond what `read_request` checks."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import assert_all_finite

from fastcv.devices import on_host
from fastcv.preprocessing.pipelines import weight_parameter
from fastcv.runner.plan.arguments import check_lengths, read_request
from fastcv.runner.plan.chunked import check_layout
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.searches import is_search
from fastcv.tables import count_rows, in_memory


def read_inputs(
    model: BaseEstimator,
    X: Any,
    y: Any,
    cv: Any,
    groups: Any,
    sample_weight: Any,
    seed: Any,
    **options: Any,
) -> Request:
    """Return the request of one of fastcv's own functions. `options` are fields of `Options`.

    Unlike in the drop-ins, a whole number for `cv` gives folds that are shuffled with `seed`, and
    a missing value in y, the groups or the weights raises `ValueError`.
    """
    if is_search(model) and not model.refit:
        raise ValueError("a search with refit=False can't predict held-out rows; set refit=True")
    check_layout(X)
    if count_rows(X) == 0:
        raise ValueError("X has no rows")
    y = in_memory(y)
    groups = in_memory(groups)
    sample_weight = in_memory(sample_weight)
    for name, values in {"y": y, "groups": groups, "sample_weight": sample_weight}.items():
        check_lengths(X, **{name: values})
        _check_none_missing(values, name)

    params = {}
    if sample_weight is not None:
        if np.min(on_host(sample_weight)) < 0:
            raise ValueError("sample_weight contains negative values")
        params[weight_parameter(model)] = sample_weight
    if isinstance(cv, Integral):
        cv = str(cv)
    options.setdefault("error_score", None)
    request = read_request(
        None, model, X, y, cv=cv, groups=groups, params=params, seed=seed, **options
    )
    target = request.target
    if target is not None and target.classes is not None and target.n_classes == 1:
        raise ValueError(f"y has only one class ({target.classes[0]}); a classifier needs two")
    return request


def _check_none_missing(values: Any, name: str) -> None:
    """Raise `ValueError` for NaN or infinity among floats, and for None or NaN among objects."""
    array = np.asarray(on_host(values))
    if array.ndim == 0:  # the argument was not given
        return
    if array.dtype.kind == "f":
        assert_all_finite(array, input_name=name)
    elif array.dtype == object:
        from pandas import isna

        n_missing = np.count_nonzero(isna(array))
        if n_missing:
            raise ValueError(f"Input {name} contains {n_missing} missing values (None or NaN)")
