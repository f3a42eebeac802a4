"""Puts the executor's results into a `ResponseStore`, in the form that metrics take.

*Responses* are the outputs of a model's methods, such as `predict_proba`. An *engine* is fastcv's
solver for all folds at once, and a *refit* is scikit-learn's fit of one. A *run* is one
cross-validation of one candidate.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, IntArray
from fastcv.metrics.held_out import HeldOut
from fastcv.models.response_store import ResponseStore
from fastcv.runner.execute.refit import Refitted
from fastcv.runner.execute.solve import Solved
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.target import Target


class RunResponses(NamedTuple):
    """What one candidate gave on the folds of one request."""

    responses: Mapping[str, Array]
    """For each method, its output for each entry of the folds' `test_sets.rows`."""
    fitted: BoolArray
    """(folds,): False where the fit failed."""


def store_block(store: ResponseStore, block: Solved | Refitted, target: Target | None) -> None:
    """Keep the held-out responses of an engine's batch or of a refit, unless that failed."""
    if isinstance(block, Solved):
        if not block.training:
            store.add_batch(block.batch)
    elif target is not None and block.failure is None and not block.is_beside_engine:
        responses = {method: response_of(block, method, target) for method in block.outputs}
        store.add_refit(block.candidate, block.fold, responses)


def response_of(refit: Refitted, method: str, target: Target) -> Array:
    """Return a refit's output as metrics take it.

    A regressor's predictions become (rows, targets), and predicted labels become class numbers.
    If the training rows lacked a class, its probability is 0 and all decision values are NaN.
    """
    output = np.asarray(refit.outputs[method])
    n_rows = len(output)
    if target.classes is None:
        return output.reshape(n_rows, -1).astype(np.float64)
    if method == "predict":
        return np.searchsorted(target.classes, output.ravel())
    if refit.classes is None or len(refit.classes) == target.n_classes:
        return output.astype(np.float64)
    if method == "decision_function":
        shape = (n_rows, target.n_classes) if target.n_classes > 2 else (n_rows,)
        return np.full(shape, np.nan)
    probabilities = np.zeros((n_rows, target.n_classes))
    seen_classes = np.searchsorted(target.classes, refit.classes)
    probabilities[:, seen_classes] = output[:, : len(refit.classes)]
    return probabilities


def held_out_where_fitted(request: Request, run: RunResponses) -> tuple[HeldOut, IntArray]:
    """Return the truth and responses of the folds whose fit succeeded, and where each pool starts.

    This lets metrics be computed despite failed fits. A pool is the folds that share one pooled
    score, usually a repeat. The starts, (pools + 1,), count only the folds that are returned.
    """
    assert request.target is not None
    folds = request.folds
    if run.fitted.all():
        return request.target.held_out(folds.test_sets, run.responses), folds.pool_starts
    fitted_folds = np.flatnonzero(run.fitted)
    positions = folds.test_sets.positions(fitted_folds)
    responses = {method: output[positions] for method, output in run.responses.items()}
    held_out = request.target.held_out(folds.test_sets.select(fitted_folds), responses)
    return held_out, np.searchsorted(fitted_folds, folds.pool_starts)
