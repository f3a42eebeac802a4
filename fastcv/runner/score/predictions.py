"""The result of `cross_val_predict`: one method's held-out output, in scikit-learn's form.

An *engine* is fastcv's solver for all folds at once, and a *refit* is scikit-learn's fit of one. A
*response* is a method's output as fastcv stores it, with class numbers for labels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, IntArray
from fastcv.errors import warn
from fastcv.models.contract import Status
from fastcv.models.response_store import ResponseStore
from fastcv.runner.execute.execute import execute
from fastcv.runner.execute.refit import Refitted
from fastcv.runner.execute.solve import Solved
from fastcv.runner.plan.plan import Plan


def predict_rows(plan: Plan) -> Any:
    """Run the plan, and return its one method's output for every row of X, in X's order.

    The folds must hold out each row once.
    """
    (method,) = plan.needs.methods
    test_sets = plan.request.folds.test_sets
    store = ResponseStore(test_sets)
    # A refit's output may be sparse, a list, or of any type, so it is kept as it is.
    refits: dict[int, Refitted] = {}

    def keep(block: Solved | Refitted) -> None:
        if isinstance(block, Refitted):
            refits[block.fold] = block
        else:
            store.add_batch(block.batch)

    coverage = execute(plan, keep)
    rows = [test_sets[fold] for fold in refits]
    outputs = [_refit_output(result, method, plan.request.y) for result in refits.values()]
    solved_folds = np.flatnonzero(coverage.status[0] == Status.SOLVED)
    if len(solved_folds):
        positions = test_sets.positions(solved_folds)
        response = store.response(candidate=0, method=method)[positions]
        engine_output = _as_the_estimator_gives(response, method, plan)
        row_shape = engine_output.shape[1:]
        outputs = [engine_output, *(output.reshape(-1, *row_shape) for output in outputs)]
        rows.insert(0, test_sets.rows[positions])
    return _in_order_of_rows(outputs, rows, method)


def _as_the_estimator_gives(response: Array, method: str, plan: Plan) -> Array:
    """Return an engine's response with the labels and the shape of the estimator's own output."""
    target = plan.request.target
    assert target is not None
    if method == "predict":
        response = target.as_given(response)
    recipe = plan.recipe_of(0)
    flattens = recipe.models[0].flattens_one_target and recipe.target_transform is None
    if response.shape[1:] == (1,) and flattens:
        return response[:, 0]
    return response


def _in_order_of_rows(outputs: Sequence[Any], rows: Sequence[IntArray], method: str) -> Any:
    """Join the outputs, where `outputs[i]` is for the rows `rows[i]`, and sort them by row."""
    joined_rows = np.concatenate(rows)
    order = np.empty(len(joined_rows), dtype=np.int64)
    order[joined_rows] = np.arange(len(order))
    if sparse.issparse(outputs[0]):
        return sparse.vstack(outputs, format=outputs[0].format)[order]
    has_array_per_target = isinstance(outputs[0], list) and method != "predict"
    if has_array_per_target:
        return [np.concatenate(parts)[order] for parts in zip(*outputs, strict=True)]
    return np.concatenate(outputs)[order]


def _refit_output(refit: Refitted, method: str, y: Any) -> Any:
    """Return a refit's output. Probabilities and scores get a column for each class number in y."""
    output = refit.outputs[method]
    if method == "predict" or y is None:
        return output
    if isinstance(output, list):  # an array for each column of y
        return [
            _with_every_class(part, seen_classes, method, n_classes=column.max() + 1)
            for part, seen_classes, column in zip(output, refit.classes, y.T, strict=True)
        ]
    n_classes = y.max() + 1 if y.ndim == 1 else y.shape[1]
    return _with_every_class(output, refit.classes, method, n_classes)


def _with_every_class(output: Array, seen_classes: Array, method: str, n_classes: int) -> Array:
    """Widen (rows, seen classes) to (rows, `n_classes`), with scikit-learn's warning and errors.

    A class that the fit did not see gets a probability of 0, or else the lowest possible score.
    """
    n_seen = len(seen_classes)
    if n_seen == n_classes:
        return output
    advice = "To fix this, use a cross-validation technique resulting in properly stratified folds"
    warn(
        f"Number of classes in training fold ({n_seen}) does not match total number of classes "
        f"({n_classes}). Results may not be appropriate for your use case. {advice}",
        RuntimeWarning,
    )
    if method == "decision_function" and output.ndim == 2 and output.shape[1] != n_seen:
        raise ValueError(
            f"Output shape {output.shape} of {method} does not match number of classes ({n_seen}) "
            "in fold. Irregular decision_function outputs are not currently supported by "
            "cross_val_predict"
        )
    if method == "decision_function" and n_seen <= 2:
        raise ValueError(
            f"Only {n_seen} class/es in training fold, but {n_classes} in overall dataset. This "
            f"is not supported for decision_function with imbalanced folds. {advice}"
        )
    unseen_value = 0 if method == "predict_proba" else np.finfo(output.dtype).min
    widened = np.full((len(output), n_classes), unseen_value, dtype=output.dtype)
    widened[:, seen_classes] = output
    return widened
