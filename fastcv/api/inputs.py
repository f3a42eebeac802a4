"""What fastcv's own functions ask of their arguments, beyond what the drop-ins do."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite

from fastcv.devices import on_host
from fastcv.preprocessing.pipelines import weight_parameter
from fastcv.runner.plan.arguments import check_lengths, read_request
from fastcv.runner.plan.chunked import check_layout
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.searches import is_search
from fastcv.tables import count_rows, in_memory


def read_inputs(
    model: Any, X: Any, y: Any, cv: Any, groups: Any, sample_weight: Any, seed: Any, **options: Any
) -> Request:
    """A whole number of folds is shuffled here, and no value may be missing."""
    if is_search(model) and not model.refit:
        raise ValueError("a search with refit=False can't predict held-out rows; set refit=True")
    check_layout(X)
    if count_rows(X) == 0:
        raise ValueError("X has no rows")
    y, groups, sample_weight = map(in_memory, (y, groups, sample_weight))
    for name, values in (("y", y), ("groups", groups), ("sample_weight", sample_weight)):
        check_lengths(X, **{name: values})
        array = np.asarray(on_host(values))
        if array.ndim and array.dtype.kind in "fO":
            _check_present(array, name)
    if sample_weight is not None and np.min(on_host(sample_weight)) < 0:
        raise ValueError("sample_weight contains negative values")
    params = {} if sample_weight is None else {weight_parameter(model): sample_weight}
    cv = str(cv) if isinstance(cv, Integral) else cv
    given = {"cv": cv, "groups": groups, "params": params, "seed": seed, "error_score": None}
    request = read_request(None, model, X, y, **given | options)
    if (target := request.target) and target.classes is not None and target.n_classes == 1:
        raise ValueError(f"y has only one class ({target.classes[0]}); a classifier needs two")
    return request


def _check_present(values: Any, name: str) -> None:
    if values.dtype != object:
        assert_all_finite(values, input_name=name)
        return
    from pandas import isna

    if missing := np.count_nonzero(isna(values)):
        raise ValueError(f"Input {name} contains {missing} missing values (None or NaN)")
