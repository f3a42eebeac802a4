"""Reads the arguments that fastcv's own functions share."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, indexable

from fastcv.folds.splitters import make_folds
from fastcv.folds.strings import splitter_for
from fastcv.recipes.searches import is_search
from fastcv.recipes.sklearn_private import count_rows
from fastcv.recipes.steps import weight_parameter
from fastcv.runner.chunked import check_layout, in_memory
from fastcv.runner.request import Request, read_target


def read_inputs(
    model: Any, X: Any, y: Any, cv: Any, groups: Any, sample_weight: Any, random_state: Any
) -> Request:
    if not hasattr(model, "fit") or isinstance(model, type):
        raise TypeError(f"model must be an estimator instance with a fit method, got {model!r}")
    if is_search(model) and not model.refit:
        raise ValueError("a search with refit=False can't predict held-out rows; set refit=True")
    check_layout(X)
    y, groups, sample_weight = map(in_memory, (y, groups, sample_weight))
    X, y, groups = _check_data(X, y, groups, sample_weight)
    target = read_target(model, y)
    if target is not None and target.classes is not None and target.n_classes == 1:
        raise ValueError(f"y has only one class ({target.classes[0]}); a classifier needs two")
    codes = target.values if target is not None and target.n_classes else None
    if isinstance(cv, str | Integral):
        options = {"stratified": codes is not None, "grouped": groups is not None}
        cv = splitter_for(str(cv), random_state=random_state, **options)
    folds = make_folds(cv, X, y, count_rows(X), codes, {"groups": groups})
    weights = {} if sample_weight is None else {weight_parameter(model): sample_weight}
    return Request(model, X, y, target, folds, weights, split_params={"groups": groups})


def _check_data(X: Any, y: Any, groups: Any, sample_weight: Any) -> list[Any]:
    n_rows = count_rows(X)
    if n_rows == 0:
        raise ValueError("X has no rows")
    for name, values in (("y", y), ("groups", groups), ("sample_weight", sample_weight)):
        if values is None:
            continue
        if count_rows(values) != n_rows:
            raise ValueError(
                f"inconsistent numbers of samples: X has {n_rows} rows, but {name} has length "
                f"{count_rows(values)}"
            )
        if (array := np.asarray(values)).ndim and array.dtype.kind in "fO":
            _check_present(array, name)
    if sample_weight is not None and np.min(sample_weight) < 0:
        raise ValueError("sample_weight contains negative values")
    return indexable(X, y, groups)


def _check_present(values: Any, name: str) -> None:
    if values.dtype != object:
        assert_all_finite(values, input_name=name)
        return
    from pandas import isna

    if missing := np.count_nonzero(isna(values)):
        raise ValueError(f"Input {name} contains {missing} missing values (None or NaN)")
