"""Runs the pipeline steps that no engine models, and then the engine on what they give."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fastcv.arrays import IntArray, indices
from fastcv.blocks.memory import require_memory
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import Workers
from fastcv.engines import contract
from fastcv.engines.contract import Batch, Status, Task
from fastcv.errors import Declined, warn
from fastcv.folds.folds import Folds
from fastcv.recipes.recipe import Recipe, Step, kind_of
from fastcv.recipes.sklearn_private import count_rows, cut_params
from fastcv.runner.chunked import check_runs_on_chunks, is_chunked
from fastcv.runner.encoding import checked, encode
from fastcv.runner.request import Request, in_double_precision
from fastcv.runner.sampling import resampled

# About how many rows a step that is declared row-wise is tried on.
_TRIAL_ROWS = 32


def solve(
    request: Request, recipe: Recipe, workers: Workers, progress: Progress
) -> Iterator[Batch]:
    target, folds = request.target, request.folds
    if recipe.obstacle is not None and len(recipe.models) == 1:
        raise Declined(recipe.obstacle)  # with one candidate, a fold has nothing to share
    if target is None:
        raise Declined("fast engines need y to be one column of labels, or finite numbers")
    empty = not (folds.tests.single_rows or folds.tests.sizes.all())
    if empty or (folds.complementary and folds.tests.largest == folds.n_rows):
        raise Declined("a fold has no rows to train on or none to test")
    if is_chunked(request.X):
        check_runs_on_chunks(request.X, recipe, target.n_classes, folds)
    recipe, folds = resampled(recipe, folds, target)

    def task(recipe: Recipe, rows: Rows, y: Any, folds: Folds) -> Task:
        leverage = request.wants_leverage and recipe.sampler is None
        return Task(
            recipe,
            rows,
            y,
            target.classes,
            folds,
            request.rtol,
            progress,
            leverage,
            request.wants_influence,
        )

    X = _apply_once(recipe.once, request.X)
    if not recipe.per_fold:
        encoded = encode(X, recipe, folds, workers)
        yield from encoded.vouched(_solve(task(encoded.recipe, encoded.rows, target.values, folds)))
        return
    for fold in range(len(folds)):
        train, test = folds.train(fold), folds.tests[fold]
        try:
            stacked = Rows(_fit_steps(recipe, X, request.y, train, test), workers)
        except Exception as error:  # the refits will meet it again, and report it as usual
            raise Declined(f"a pipeline step failed: {error}") from error
        rows = np.concatenate([train, test])
        split = Folds.from_pairs(
            [(indices(len(train)), len(train) + indices(len(test)))], len(rows)
        )
        for batch in _solve(task(recipe.on_rows(rows), stacked, target.values[rows], split)):
            yield replace(batch, folds=np.array([fold]), leverage=None)


def _solve(task: Task) -> Iterator[Batch]:
    """Run the engine. A fold whose training rows have no weight is scikit-learn's to refuse."""
    weight, weightless = task.recipe.weight, None
    if weight is not None and not weight.all():
        weightless = task.folds.train_tally((weight > 0).astype(np.int64), 2)[:, 1] == 0
    for batch in contract.solve(task):
        if weightless is not None:
            batch.status[:, weightless[batch.folds]] = Status.RESCUE
        yield batch


def _apply_once(steps: Sequence[Step], X: Any) -> Any:
    for step in steps:
        X, transformer = in_double_precision(X), clone(step.estimator)
        if "copy" in vars(transformer):
            transformer.set_params(copy=True)
        elif kind_of(transformer) == "fastcv.Rowwise":
            X = _apply_declared(transformer, X)
            continue
        transformer.fit(X)
        if (width := getattr(transformer, "n_output_features_", 0)) and not sparse.issparse(X):
            require_memory(8.0 * len(X) * width, f"the {width:,} columns of {step.name}")
        X = transformer.transform(X)
    return X


def _apply_declared(transformer: Any, X: Any) -> Any:
    """Apply a step that the user calls row-wise, and try that claim on a few rows."""
    n_rows = count_rows(X)
    sample = indices(n_rows)[:: max(2, n_rows // _TRIAL_ROWS)]
    few = clone(transformer).fit_transform(_safe_indexing(X, sample))
    whole = transformer.fit_transform(copy.deepcopy(X))  # the step may work in place
    alone, together = (
        part.toarray() if sparse.issparse(part) else np.asarray(part)
        for part in (few, _safe_indexing(whole, sample))
    )
    if alone.shape == together.shape and (
        alone.dtype.kind not in "biuf"
        or np.allclose(alone, together, 0, 1e-10 * np.abs(np.nan_to_num(alone)).max(), True)
    ):
        return whole
    reason = "a step wrapped in rowwise() gives a row other values among other rows"
    warn(f"Each fold is refitted, as {reason}.")
    raise Declined(reason)


def _fit_steps(recipe: Recipe, X: Any, y: Any, train: IntArray, test: IntArray) -> Any:
    """The transformed training rows, with the held-out rows under them."""
    fitted_on, held_out = (in_double_precision(_safe_indexing(X, rows)) for rows in (train, test))
    labels = _safe_indexing(y, train)
    for step in recipe.per_fold:
        transformer, params = clone(step.estimator), cut_params(X, dict(step.fit_params), train)
        if hasattr(transformer, "fit_transform"):
            fitted_on = transformer.fit_transform(fitted_on, labels, **params)
        else:
            fitted_on = transformer.fit(fitted_on, labels, **params).transform(fitted_on)
        held_out = transformer.transform(held_out)
    parts = [checked(fitted_on, recipe), checked(held_out, recipe)]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)
