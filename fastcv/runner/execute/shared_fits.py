"""Fits once what several refitted candidates share: their leading steps, and their trees."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from fastcv.arrays import IntArray
from fastcv.preprocessing.transform import fit_step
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
    """Make ensembles that differ only in `n_estimators` take their trees from one fit.

    Each estimator is or ends with a forest or a gradient boosting, and all will be fitted on the
    same rows. Its `fit` is replaced for one call, so that refitting needs no special case. The
    first such call fits the largest ensemble, and each takes that one's attributes and as many of
    its trees as it asked for. So `oob_score_` is the largest's, and the user never sees these fits.
    """
    ensembles = [
        estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
        for estimator in estimators
    ]
    largest = clone(max(ensembles, key=lambda ensemble: ensemble.n_estimators))

    def fit_from_largest(ensemble: BaseEstimator) -> Callable[..., BaseEstimator]:
        def fit(*data: Any, **params: Any) -> BaseEstimator:
            if not hasattr(largest, "estimators_"):
                # A copy is fitted, so that a fit which fails leaves `largest` unfitted.
                vars(largest).update(vars(clone(largest).fit(*data, **params)))
            n_trees = ensemble.n_estimators
            vars(ensemble).update(vars(largest), n_estimators=n_trees)
            ensemble.estimators_ = largest.estimators_[:n_trees]
            del ensemble.fit
            return ensemble

        return fit

    for ensemble in ensembles:
        ensemble.fit = fit_from_largest(ensemble)
