"""A bootstrap of all rows that misses row i is a bootstrap of the other rows."""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_array, check_random_state

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices
from fastcv.errors import Declined, declining
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import NUMBERS, SHARES

# scikit-learn's trees put no split between two values that are this near.
_LEAST_GAP = 1e-7
# Leaving out a row with this share of a column's variance halves the column's deviation.
_OUTLIER_SHARE = 0.75


def solve(task: Task) -> Iterator[Batch]:
    """Each fold holds out one row. Rows that no fold holds out are only trained on."""
    model = task.models[0]
    folds = task.folds
    n_rows = task.rows.n_rows
    held_out = folds.tests.rows
    if not (folds.complementary and folds.tests.single_rows):
        raise Declined("a forest's folds share trees only if no training scores are asked for")
    draws = model.max_samples or n_rows - 1
    if draws >= n_rows:
        raise Declined(f"a forest's folds share trees only if max_samples is under {n_rows}")
    X, outliers = _tree_input(task)
    solved = _can_be_fitted(task) & ~outliers[held_out]
    wanted = np.array([one.n_trees for one in task.models])

    def bootstrap(seed: int) -> IntArray:
        drawn = np.random.default_rng(seed).integers(n_rows, size=draws)
        return np.bincount(drawn, minlength=n_rows)

    stream = check_random_state(copy.deepcopy(model.random_state))
    seen = np.zeros(len(folds), dtype=np.int64)
    seeds = []
    while (short := seen < wanted.max()).any():
        seed = stream.randint(2**31 - 1)
        missed = (bootstrap(seed)[held_out] == 0) & short
        seen += missed
        if missed.any():
            seeds.append(seed)

    def grow(seed: int) -> tuple[IntArray, FloatArray]:
        """Return the folds whose rows the tree did not see, and its outputs for those rows."""
        tree = clone(model.tree).set_params(random_state=seed)
        counts = bootstrap(seed)
        with declining("a tree fails"):
            tree.fit(X, task.target, sample_weight=counts, check_input=False)
        respond = tree.predict_proba if task.n_classes else tree.predict
        missed = np.flatnonzero(counts[held_out] == 0)
        return missed, respond(X[held_out[missed]], check_input=False).reshape(len(missed), -1)

    sums = np.zeros((len(wanted), len(folds), task.n_classes or task.target.shape[1]))
    seen[:] = 0
    for done, (served, outputs) in enumerate(task.rows.workers.map(grow, seeds), 1):
        seen[served] += 1
        sums[:, served] += (seen[served] <= wanted[:, None])[..., None] * outputs
        task.progress.reach(len(folds) * done // len(seeds))
    yield Batch(
        candidates=indices(len(wanted)),
        folds=indices(len(folds)),
        values=sums / wanted[:, None, None],
        link=SHARES if task.n_classes else NUMBERS,
        status=np.tile(np.where(solved, Status.SOLVED, Status.RESCUE), (len(wanted), 1)),
    )


def _can_be_fitted(task: Task) -> BoolArray:
    """Return which folds have every class, or a y that the forest's criterion takes."""
    if task.n_classes:
        return task.folds.trains_on_all(task.target, task.n_classes)
    if task.models[0].tree.criterion != "poisson":
        return np.ones(len(task.folds), dtype=bool)
    if task.target.min() < 0:
        raise Declined("criterion='poisson' takes no negative y")
    return task.folds.trains_on_any(np.count_nonzero(task.target, axis=1) > 0)


def _tree_input(task: Task) -> tuple[Array, BoolArray]:
    """Return X as the trees see it, and the rows whose own folds see finer differences in it.

    A scaler changes only which values are too near for a split, so one fit of it serves all folds
    but that of an outlier which squeezes the other rows together.
    """
    given = task.rows.take(slice(None))
    outliers = np.zeros(len(given), dtype=bool)
    with declining("the forest fails"):
        if task.scaler is None:
            return check_array(given, dtype=np.float32, order="C"), outliers
        scaled = clone(task.scaler.step.estimator).set_params(copy=True).fit_transform(given)
        X = check_array(scaled, dtype=np.float32, order="C")
    squares = np.square(given - given.mean(axis=0))
    for column in np.flatnonzero(squares.max(axis=0) > _OUTLIER_SHARE * squares.sum(axis=0)):
        n_splits = np.count_nonzero(np.diff(np.sort(X[:, column])) > _LEAST_GAP)
        if n_splits + 1 < len(np.unique(given[:, column])):
            outliers[squares[:, column].argmax()] = True
    return X, outliers
