"""Makes each fold's estimator as a copy of one, with the fold's own numbers put in.

This is for a linear model behind no fitted step but a `StandardScaler`. The *shared matrix* is the
one that the engine reads for all folds, before that scaler.
"""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.arrays import FloatArray, IntArray
from fastcv.models.filling import set_coefficients
from fastcv.preprocessing.pipelines import steps_of
from fastcv.runner.execute.refit import Refitted, quietly
from fastcv.runner.execute.run_scorer import score_estimator
from fastcv.runner.execute.solutions import LinearFits
from fastcv.runner.plan.needs import Needs
from fastcv.tables import in_double_precision, take_rows

if TYPE_CHECKING:
    from fastcv.fold_stats.moments import Moments

_IMMUTABLE = (str, int, float, bool, type(None))


def copies_of(
    original: BaseEstimator, fits: LinearFits, candidate: int, folds: IntArray
) -> Iterator[BaseEstimator]:
    """Yield the estimator of each fold. `candidate` and `folds` are positions in `fits`."""
    coefs = fits.on_matrix.values[candidate, folds]
    slopes = coefs[..., :-1]
    # The row of the shared matrix that the model sees as zeros, less the engine's centre.
    origins = np.tile(-fits.on_matrix.centre, (len(folds), 1))
    scales = np.ones_like(origins)
    scaler = fits.matrix.scaler
    moments = None
    if scaler is not None:
        with np.errstate(all="ignore"):
            moments = fits.matrix.moments.of_folds(fits.matrix.folds, fits.folds[folds])
        if scaler.shifts:
            origins += moments.mean
        if scaler.scales:
            scales = np.sqrt(moments.squared_scales())
    intercepts = coefs[..., -1] + np.einsum("fok,fk->fo", slopes, origins)
    slopes = slopes * scales[:, None]

    for position in range(len(folds)):
        estimator = _deep_copy(original)
        steps = steps_of(estimator)
        set_coefficients(steps[-1], slopes[position], intercepts[position])
        if moments is not None:
            _set_moments(steps[-2], moments, scales, position)
        yield estimator


def _deep_copy(part: Any) -> Any:
    """Return what `copy.deepcopy` does for an estimator, in a fifth of its time."""
    kind = type(part)
    if kind in _IMMUTABLE:
        return part
    if kind in (list, tuple):
        return kind(map(_deep_copy, part))
    if kind is np.ndarray:
        return part.copy()
    if isinstance(part, BaseEstimator) and kind.__module__.startswith("sklearn."):
        duplicate = object.__new__(kind)
        vars(duplicate).update({name: _deep_copy(value) for name, value in vars(part).items()})
        return duplicate
    return copy.deepcopy(part)


def _set_moments(scaler: Any, moments: Moments, scales: FloatArray, position: int) -> None:
    """Give a fitted `StandardScaler` one fold's numbers, for each attribute that it has."""
    scaler.n_samples_seen_ = type(scaler.n_samples_seen_)(moments.weight[position])
    if scaler.mean_ is not None:
        scaler.mean_ = moments.mean[position].copy()
    if scaler.scale_ is not None:
        scaler.var_ = moments.variance[position].copy()
        scaler.scale_ = scales[position].copy()


def score_copy(
    result: Refitted,
    needs: Needs,
    error_score: Any,
    X: Any,
    y: Any,
    n_rows: int,
    train: IntArray | None,
    test: IntArray,
) -> Refitted:
    """Enter the scores of the result's estimator: on `test`, and on `train` if that is given."""

    def scores_on(rows: IntArray) -> dict[str, Any]:
        def data() -> tuple[Any, Any]:
            return in_double_precision(take_rows(X, rows)), take_rows(y, rows)

        return score_estimator(needs.measures, error_score, result.estimator, n_rows, rows, data)

    started = time.perf_counter()
    with quietly(one_row=len(test) == 1 and error_score is not None):
        result.scores = scores_on(test)
    result.score_time = time.perf_counter() - started
    if train is not None:
        result.training_scores = scores_on(train)
    if not needs.keeps_estimators:
        result.estimator = None
    return result
