"""A bootstrap of all rows that misses row i is a bootstrap of the other rows."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_array, check_random_state

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.errors import Declined, declining
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import NUMBERS, SHARES


def solve(task: Task) -> Iterator[Batch]:
    model, folds, n_rows = task.models[0], task.folds, task.rows.n_rows
    if not folds.is_leave_one_out or (draws := model.draws or n_rows - 1) >= n_rows:
        raise Declined("shared trees give no training scores, and draw fewer rows than there are")
    X, wanted = task.rows.take(slice(None)), np.array([one.n_trees for one in task.models])
    if task.scaler:  # no split depends on the units, but for their rounding to float32
        X = (X - X.mean(axis=0) * task.scaler.shifts) / np.where(
            np.ptp(X, axis=0), X.std(axis=0), 1
        )
    with declining("the forest fails"):
        X = check_array(X, dtype=np.float32, order="C")
    stream, seen = check_random_state(copy.deepcopy(model.seed)), np.zeros(n_rows, dtype=np.int64)

    def bootstrap(seed: int) -> IntArray:
        return np.bincount(np.random.default_rng(seed).integers(n_rows, size=draws), None, n_rows)

    seeds = []
    while (short := seen < wanted.max()).any():
        missed = (bootstrap(seed := stream.randint(2**31 - 1)) == 0) & short
        seen += missed
        seeds += [seed] * bool(missed.any())

    def grow(seed: int) -> tuple[IntArray, FloatArray]:
        tree, counts = clone(model.tree).set_params(random_state=seed), bootstrap(seed)
        with declining("a tree fails"):
            tree.fit(X, task.target, sample_weight=counts, check_input=False)
        respond, missed = tree.predict_proba if task.n_classes else tree.predict, counts == 0
        return np.flatnonzero(missed), respond(X[missed], check_input=False).reshape(
            missed.sum(), -1
        )

    sums, seen[:] = np.zeros((len(wanted), n_rows, task.n_classes or task.target.shape[1])), 0
    for done, (rows, outputs) in enumerate(task.rows.workers.map(grow, seeds), 1):
        seen[rows] += 1
        sums[:, rows] += (seen[rows] <= wanted[:, None])[..., None] * outputs
        task.progress.reach(n_rows * done // len(seeds))
    complete = folds.trains_on_all(task.target, task.n_classes) if task.n_classes else True
    status = np.where(np.broadcast_to(complete, sums.shape[:2]), Status.SOLVED, Status.RESCUE)
    link = SHARES if task.n_classes else NUMBERS
    yield Batch(indices(len(wanted)), indices(n_rows), sums / wanted[:, None, None], link, status)
