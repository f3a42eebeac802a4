"""A forest under leave-one-out, from one shared set of trees, grown on bootstraps of all rows.

A bootstrap of all rows that misses row i is a bootstrap of the other rows.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_array, check_random_state

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices
from fastcv.errors import Declined, declining
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.forest.spec import Forest
from fastcv.models.links import IDENTITY, SHARES

# scikit-learn's trees put no split between two values that are this near.
_MIN_SPLIT_WIDTH = 1e-7
# Leaving out a row with this share of a column's variance halves the column's deviation.
_OUTLIER_SHARE = 0.75
# scikit-learn's forests draw their trees' seeds from below this.
_SEED_LIMIT = 2**31 - 1


def solve(task: Task[Forest]) -> Iterator[Batch]:
    """Yield one batch, of each held-out row's mean over the first trees that did not draw it.

    Each fold holds out one row. Rows that no fold holds out are only trained on. A fold is marked
    for a refit if it can't be fitted, or if its row is an outlier that sets a scaler's scale.
    """
    folds = task.folds
    n_rows = task.rows.n_rows
    if not (folds.complementary and folds.test_sets.single_rows):
        raise Declined("a forest's folds share trees only if no training scores are asked for")
    if _bootstrap_size(task) >= n_rows:
        raise Declined(f"a forest's folds share trees only if max_samples is under {n_rows}")
    X, is_outlier = _tree_input(task)
    is_solved = _can_be_fitted(task) & ~is_outlier[folds.test_sets.rows]

    forest_sizes = np.array([model.n_trees for model in task.models])
    seeds = _tree_seeds(task, n_trees=forest_sizes.max())
    n_outputs = task.n_classes or task.target.shape[1]
    sums = np.zeros((len(forest_sizes), len(folds), n_outputs))
    trees_per_fold = np.zeros(len(folds), dtype=np.int64)
    trees = task.rows.workers.map(partial(_out_of_bag_outputs, task, X), seeds)
    for n_grown, (out_of_bag, outputs) in enumerate(trees, start=1):
        trees_per_fold[out_of_bag] += 1
        is_in_forest = trees_per_fold[out_of_bag] <= forest_sizes[:, None]  # (candidates, folds)
        sums[:, out_of_bag] += is_in_forest[..., None] * outputs
        task.progress.set_done(len(folds) * n_grown // len(seeds))

    fold_status = np.where(is_solved, Status.SOLVED, Status.RESCUE)
    yield Batch(
        candidates=indices(len(forest_sizes)),
        folds=indices(len(folds)),
        values=sums / forest_sizes[:, None, None],
        link=SHARES if task.n_classes else IDENTITY,
        status=np.tile(fold_status, (len(forest_sizes), 1)),
    )


def _bootstrap_size(task: Task[Forest]) -> int:
    """Return how many rows a bootstrap draws in a fold, which trains on all rows but one."""
    return task.models[0].max_samples or task.rows.n_rows - 1


def _bootstrap_counts(task: Task[Forest], seed: int) -> IntArray:
    """Return how often the bootstrap with this seed draws each row, (rows,)."""
    n_rows = task.rows.n_rows
    drawn = np.random.default_rng(seed).integers(n_rows, size=_bootstrap_size(task))
    return np.bincount(drawn, minlength=n_rows)


def _tree_seeds(task: Task[Forest], n_trees: int) -> list[int]:
    """Return the seeds of enough bootstraps that each held-out row is missed by `n_trees`.

    A fold may use only the trees whose bootstraps missed its held-out row. A full-size bootstrap
    misses a row with a chance of about 1 / e, so this takes at least about 2.7 × `n_trees` seeds. A
    bootstrap is skipped if it misses no row that still needs a tree.
    """
    held_out = task.folds.test_sets.rows
    random_state = check_random_state(copy.deepcopy(task.models[0].random_state))
    trees_per_fold = np.zeros(len(held_out), dtype=np.int64)
    seeds = []
    while trees_per_fold.min() < n_trees:
        seed = random_state.randint(_SEED_LIMIT)
        is_out_of_bag = _bootstrap_counts(task, seed)[held_out] == 0
        gains_a_tree = is_out_of_bag & (trees_per_fold < n_trees)
        trees_per_fold += gains_a_tree
        if gains_a_tree.any():
            seeds.append(seed)
    return seeds


def _out_of_bag_outputs(task: Task[Forest], X: Array, seed: int) -> tuple[IntArray, FloatArray]:
    """Grow one tree. Return the folds whose rows it did not draw, and its outputs for those rows.

    The outputs are (those folds, classes) of probabilities, or (those folds, targets).
    """
    held_out = task.folds.test_sets.rows
    tree = clone(task.models[0].tree).set_params(random_state=seed)
    counts = _bootstrap_counts(task, seed)
    with declining("a tree fails"):
        tree.fit(X, task.target, sample_weight=counts, check_input=False)
    respond = tree.predict_proba if task.n_classes else tree.predict
    out_of_bag = np.flatnonzero(counts[held_out] == 0)
    outputs = respond(X[held_out[out_of_bag]], check_input=False)
    return out_of_bag, outputs.reshape(len(out_of_bag), -1)


def _can_be_fitted(task: Task[Forest]) -> BoolArray:
    """Return which folds train on every class, or on a y that the criterion takes, (folds,)."""
    if task.n_classes:
        return task.folds.trains_on_all(task.target, task.n_classes)
    if task.models[0].tree.criterion != "poisson":
        return np.ones(len(task.folds), dtype=bool)
    if task.target.min() < 0:
        raise Declined("criterion='poisson' takes no negative y")
    return task.folds.trains_on_any(np.count_nonzero(task.target, axis=1) > 0)


def _tree_input(task: Task[Forest]) -> tuple[Array, BoolArray]:
    """Return X as the trees see it, in float32, and which rows it does not suit, (rows,).

    A scaler changes only which values are too near for a split, so one fit of it works for all
    folds but that of an outlier which squeezes the other rows together. That row is flagged, and
    its fold is refitted.
    """
    raw = task.rows.take(slice(None))
    is_outlier = np.zeros(len(raw), dtype=bool)
    with declining("the forest fails"):
        if task.scaler is None:
            return check_array(raw, dtype=np.float32, order="C"), is_outlier
        scaled = clone(task.scaler.step.estimator).set_params(copy=True).fit_transform(raw)
        X = check_array(scaled, dtype=np.float32, order="C")
    squared_deviations = np.square(raw - raw.mean(axis=0))
    has_outlier = squared_deviations.max(axis=0) > _OUTLIER_SHARE * squared_deviations.sum(axis=0)
    for column in np.flatnonzero(has_outlier):
        n_splits = np.count_nonzero(np.diff(np.sort(X[:, column])) > _MIN_SPLIT_WIDTH)
        merges_values = n_splits + 1 < len(np.unique(raw[:, column]))
        if merges_values:
            is_outlier[squared_deviations[:, column].argmax()] = True
    return X, is_outlier
