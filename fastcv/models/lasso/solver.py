"""Lasso and elastic net. A fold stops at the first way that can vouch for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.blocks.interrupts import interruptibly
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import map_batches
from fastcv.models.lasso.from_rows import Objective, from_rows
from fastcv.models.lasso.kernels import grams as kernels
from fastcv.models.lasso.kernels.newton import SQUARED
from fastcv.models.lasso.leave_one_out import leave_one_out
from fastcv.models.links import NUMBERS
from fastcv.preprocessing.maps.fitted import FoldMaps

# With fewer rows, the Gram matrices of all folds cost less than the closed form's set-up.
_CLOSED_FORM_ROWS = 1000
# With more columns, a working set's Hessian costs less than the whole Gram matrix.
_GRAM_COLUMNS = 300
# A sum that keeps less than this part of what it came from has lost 4 digits.
_CANCELLED = 1e-4
# Of y's spread: what a last step of Newton's method may move a prediction.
_TOLERANCE = 1e-9


def solve(task: Task) -> Iterator[Batch]:
    folds = task.folds
    model = task.models[0]
    weights = FoldWeights(task)
    order = np.argsort([-one.alpha for one in task.models], kind="stable")
    penalties = np.array([task.models[c].penalties for c in order])
    offset = robust_centre(Rows(task.target, task.rows.workers), task.weight) * model.intercept
    values = np.full((len(offset), len(order), len(folds.tests.rows)), np.nan)
    width = task.maps.width if task.maps else task.rows.n_columns
    ways: list[Any] = [_from_grams] * (width < min(folds.n_rows, _GRAM_COLUMNS)) + [from_rows]
    one_out = folds.complementary and folds.tests.single_rows and task.maps is None
    if one_out and folds.n_rows > max(_CLOSED_FORM_ROWS, 2 * width):
        ways.insert(0, leave_one_out)
    ways = ways[-1:] if task.wants_coefficients else ways
    slopes = []
    for y, own in zip((task.target - offset).T, values, strict=True):
        y = np.where(weights.overall > 0, y, 0.0)
        unit = np.abs(y).mean() or 1.0
        intercept = (float(model.intercept), model.intercept)
        scaled = y / unit, weights, penalties / [unit, 1]
        objective = Objective(SQUARED, *scaled, *intercept, _TOLERANCE, by_mean=True)
        for way in ways:
            left = folds.tests.reduce(np.isnan(own).any(axis=0), np.logical_or) & weights.fittable
            if (left := left & ~task.maps.in_doubt if task.maps else left).any():
                found = way(task, objective, np.flatnonzero(left), own)
                slopes += [] if found is None else [unit * found]
        own *= unit
    status = np.full((len(order), len(folds)), Status.SOLVED, dtype=np.int8)
    batch = Batch(order, indices(len(folds)), values.transpose(1, 2, 0) + offset, NUMBERS, status)
    yield (
        replace(batch, coefficients=Coefficients.of_slopes(np.stack(slopes, 1)))
        if slopes
        else batch
    )


def _from_grams(task: Task, objective: Objective, pending: IntArray, values: FloatArray) -> None:
    maps = task.maps or FoldMaps.identity(task.rows, len(task.folds))
    weight = objective.weights.overall
    targets = objective.target[None]
    tests = task.folds.tests
    length = np.sqrt(np.square(objective.target) @ weight)

    def work(batch: IntArray) -> None:
        fitted = maps.of(batch)
        own = tests.select(batch)
        fitted = fitted.unshifted() if objective.free_intercept else fitted
        sums = fitted.scatter(task.folds, weight, targets)
        sums = sums if objective.free_intercept else sums.about_zero()
        lost = np.where(sums.sizes > 0, sums.sizes**2 / np.einsum("fkk->fk", sums.matrix), 1.0)
        lost = np.maximum(np.abs(lost).max(axis=1), weight.sum() / sums.weight)
        sound = lost < 1 / _CANCELLED
        grams, cross = (
            np.where(sound[:, None, None], one, 0.0) for one in (sums.matrix, sums.cross)
        )
        of_folds = np.column_stack([sums.weight, np.full(len(batch), length), lost])
        Z = fitted.rows(own) - own.spread(sums.mean)
        found, _ = interruptibly(
            task.rows.workers,
            kernels.from_grams,
            grams,
            cross[:, 0],
            of_folds,
            objective.penalties,
            Z,
            own.starts,
            entries=len(values) * (grams.size + Z.size),
        )
        found += own.spread(np.where(sound, sums.target_mean[:, 0], np.nan))
        values[:, tests.positions(batch)] = found

    list(task.rows.workers.spread(work, map_batches(replace(task, maps=maps), pending)))
