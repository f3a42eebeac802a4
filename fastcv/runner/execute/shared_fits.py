"""Fits once what several refitted candidates share: their leading steps, and their trees."""

from __future__ import annotations

import copy
import functools
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import joblib
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from fastcv.arrays import IntArray
from fastcv.preprocessing.pipelines import steps_of
from fastcv.preprocessing.transform import fit_step
from fastcv.runner.ensembles.largest_fit import LargestFit
from fastcv.runner.ensembles.registry import fit_class_of
from fastcv.runner.plan.request import take_columns, with_params
from fastcv.tables import take_rows


@dataclass(frozen=True)
class LeadingSteps:
    """The first steps of a candidate's pipeline, which other candidates have too."""

    params: Mapping[str, Any]
    columns: Sequence[int] | None
    keys: Sequence[Hashable]
    """One for each of those steps, which identifies it together with the steps before it."""


def transform_fold(
    pipeline: Pipeline, wanted: Sequence[LeadingSteps], X: Any, y: Any, rows: Sequence[IntArray]
) -> dict[Hashable, Sequence[Any]]:
    """Fit each wanted prefix of the pipeline on one fold, and return its output by its last key.

    `rows` has the training rows, the held-out rows and, for training scores, the training rows
    again. An output has a table for each. Each distinct step is fitted once. A prefix in which a
    step fails is left out, so that each candidate's own fit reports the error.
    """
    untransformed = [take_rows(X, row_list) for row_list in rows]
    y_train = take_rows(y, rows[0])
    outputs: dict[Hashable, Sequence[Any]] = {}
    for leading in wanted:
        with suppress(Exception):
            tables: Sequence[Any] = [take_columns(part, leading.columns) for part in untransformed]
            for depth, key in enumerate(leading.keys):
                if key not in outputs:
                    _, step = with_params(pipeline, leading.params).steps[depth]
                    outputs[key] = _fit_and_transform(step, tables, y_train)
                tables = outputs[key]
    last_keys = {leading.keys[-1] for leading in wanted}
    return {key: outputs[key] for key in last_keys & outputs.keys()}


def _fit_and_transform(step: Any, tables: Sequence[Any], y_train: Any) -> Sequence[Any]:
    """Return the tables after a step that is fitted on the first. The given ones stay unchanged."""
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return tables
    return fit_step(step, y_train, {}, *copy.deepcopy(tables))


def share_trees(estimators: Sequence[BaseEstimator]) -> None:
    """Make ensembles that differ only in their number of rounds take their trees from one fit.

    Each estimator is or ends with an ensemble that `find_shared_work` has accepted, and all will be
    fitted on the same rows, one after another. Its `fit` is replaced for one call, so that
    refitting needs no special case. The first such call fits the largest ensemble.
    """
    ensembles = [steps_of(estimator)[-1] for estimator in estimators]
    fits_own_steps = any(len(steps_of(estimator)) > 1 for estimator in estimators)
    shared = _SharedTrees(ensembles, fits_own_steps)
    for ensemble in ensembles:
        ensemble.fit = functools.partial(shared.fit, ensemble)


class _SharedTrees:
    """Fits the largest of some ensembles once, and each of them alone where that can't serve."""

    def __init__(self, ensembles: Sequence[BaseEstimator], fits_own_steps: bool) -> None:
        fit_class = fit_class_of(ensembles[0])
        assert fit_class is not None
        self._fit_class = fit_class
        self._unfitted = clone(max(ensembles, key=attrgetter(fit_class.count_name)))
        self._fits_own_steps = fits_own_steps
        self._is_first_call = True
        self._largest: LargestFit | None = None
        self._hash_of_X: str | None = None

    def fit(self, ensemble: BaseEstimator, X: Any, *y: Any, **params: Any) -> BaseEstimator:
        """Do what the ensemble's own `fit` would, and give that method back to it."""
        del ensemble.fit
        # Steps without a seed give each candidate another X, which the trees were not grown on.
        hash_of_X = joblib.hash(X) if self._fits_own_steps else None
        if self._is_first_call:
            self._is_first_call = False
            self._hash_of_X = hash_of_X
            with suppress(Exception):  # it may fail in a round that the smaller ones never reach
                self._largest = self._fit_class(self._unfitted, (X, *y), params)
        if self._largest is None or hash_of_X != self._hash_of_X:
            return ensemble.fit(X, *y, **params)
        self._largest.fill_in(ensemble)
        return ensemble
