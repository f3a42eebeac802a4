"""Solves all rows once for each C, and starts every fold from there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.kernels import columns
from fastcv.metrics.held_out import Link
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import NUMBERS
from fastcv.models.svm import kernels
from fastcv.models.svm.duals import Dual, Kernel, Solution, has_room
from fastcv.models.svm.spec import SupportVectors

_KINDS = {"linear": kernels.LINEAR, "poly": kernels.POLYNOMIAL, "rbf": kernels.RBF}
# With more rows and fewer folds than these, working sets are quicker than the whole matrix.
_SHARED_ROWS, _SHARED_FOLDS = 3000, 200
# The slack within which a row joins a fold's first working set: for folds of one row, and others.
_BANDS = 0.1, 0.4
# Entries in a batch's tables of folds by rows.
_BATCH_ENTRIES = 2**17


@dataclass(frozen=True)
class _Machine:
    """A problem whose decision values the engine gives: a pair of classes, or all rows."""

    dual: Dual
    members: FloatArray
    """1 for its rows, and 0 for those of other classes."""
    offset: float = 0.0


def solve(task: Task) -> Iterator[Batch]:
    model, folds, n_rows = task.models[0], task.folds, task.rows.n_rows
    if task.n_classes == 1 or (not task.n_classes and task.target.shape[1] > 1):
        raise Declined("an SVM needs two classes or more, or one numeric target")
    weights = FoldWeights(task, model.class_weight, by_weight=False)
    fixed = task.maps is None and (model.gamma != "scale" or model.kernel == "linear")
    shares = has_room(n_rows, 3) and (n_rows <= _SHARED_ROWS or len(folds) >= _SHARED_FOLDS)
    way = _on_one_matrix if (fixed and shares) or model.kernel == "precomputed" else _on_own_kernels
    values = way(task, _machines(task), weights)
    status = np.tile(np.where(weights.fittable, Status.SOLVED, Status.RESCUE), (len(values), 1))
    link = _link(model, task.n_classes) if task.n_classes else NUMBERS
    yield Batch(indices(len(values)), indices(len(folds)), values, link, status)


def _machines(task: Task) -> list[_Machine]:
    if not task.n_classes:
        y, counted = task.target[:, 0], slice(None) if task.weight is None else task.weight > 0
        offset = float(np.median(y[counted]))
        dual = Dual(y - offset, task.models[0].epsilon, False, min(y[counted].std(), 1e3) or 1.0)
        return [_Machine(dual, np.ones(len(y)), offset)]
    return [
        _Machine(
            Dual(np.where(y == first, 1.0, -1.0), 0.0, True),
            ((y == first) | (y == second)).astype(float),
        )
        for y in task.target.reshape(task.rows.n_rows, -1).T
        for first, second in combinations(range(task.n_classes), 2)
    ]


def _by_strength(task: Task) -> list[tuple[int, float]]:
    return sorted(((c, model.C) for c, model in enumerate(task.models)), key=lambda one: one[1])


def _doubt_ranges(found: Solution, costs: FloatArray) -> Any:
    """With unlike costs, libsvm's rounding decides whether it takes the middle of a range."""
    unlike = ((costs > 0) & (costs < costs.max(axis=-1, keepdims=True))).any(axis=-1)
    return np.where((found.has_range & unlike).reshape(*costs.shape[:-1], 1), np.nan, found.values)


def _kernel_of(
    model: SupportVectors, Z: FloatArray, counts: FloatArray, centre: FloatArray
) -> Kernel:
    """`counts` is how often each row is trained on, and `centre` is near those that matter."""
    gamma = 1 / Z.shape[1] if isinstance(model.gamma, str) else model.gamma
    if model.gamma == "scale" and model.kernel != "linear":  # from the variance of all entries
        middle, whole = np.full_like(centre, centre.mean()), np.array([0, len(Z)])
        total, first, second = columns.moments(Z, counts, indices(len(Z)), whole, middle)
        size = total[0] * Z.shape[1]
        gamma /= second.sum() / size - (first.sum() / size) ** 2 or gamma
    # The other two kernels give the same fit wherever the origin is.
    shape = centre * (model.kernel != "poly"), _KINDS[model.kernel]
    parameters = np.array([gamma, model.coef0, model.degree], dtype=np.float64)
    return lambda left, right: kernels.block(Z, left, right, *shape, parameters)


def _whole_matrix(task: Task) -> FloatArray:
    X, model, everyone = task.rows.take(slice(None)), task.models[0], indices(task.rows.n_rows)
    if model.kernel != "precomputed":
        kernel = _kernel_of(model, X, np.ones(len(X)), robust_centre(task.rows, task.weight))
        K, workers = np.empty((len(X), len(X))), task.rows.workers
        size = min(2**20 // len(X), -(-len(X) // workers.n_threads))
        list(
            workers.map(
                lambda r: K.__setitem__(r, kernel(r, everyone)), split_evenly(everyone, size)
            )
        )
        return K
    if X.shape[0] != X.shape[1] or not has_room(len(X), 3):
        raise Declined("the precomputed kernel is not square, or its copies won't fit in memory")
    size = np.abs(X.diagonal()).max()
    if np.abs(X - X.T).max() > 1e-12 * size or not (task.weight is None or task.weight.all()):
        raise Declined("a precomputed kernel is fast if it is symmetric and every row has weight")
    try:
        np.linalg.cholesky(X + 1e-9 * size * np.eye(len(X)))
    except np.linalg.LinAlgError as error:
        raise Declined("the precomputed kernel is not positive semi-definite") from error
    return X


def _on_one_matrix(task: Task, machines: list[_Machine], weights: FoldWeights) -> FloatArray:
    """(candidates, held-out rows, machines), where all folds have the same kernel."""
    folds, tests, workers, whole = (
        task.folds,
        task.folds.tests,
        task.rows.workers,
        _whole_matrix(task),
    )
    values = np.empty((len(task.models), len(tests.rows), len(machines)))

    def run(number: int) -> None:
        machine = machines[number]
        rows = np.flatnonzero(machine.members)
        K, dual = (
            whole if len(rows) == len(whole) else whole[np.ix_(rows, rows)],
            machine.dual.on(rows),
        )
        base, known = Solution.blank(len(rows)), dual.known_at(K, np.zeros(len(rows)))

        def decide(found: Solution, costs: FloatArray) -> FloatArray:
            """For every row, of these classes or not."""
            own = _doubt_ranges(found, costs)
            if K is whole:
                return own + machine.offset
            products = found.duals @ whole[rows]
            return products + (own[..., :1] - products[..., rows[:1]])

        def some(c: int, C: float, batch: IntArray) -> None:
            costs, own = C * weights.of(batch).take(rows, axis=1), tests.select(batch)
            decided = decide(dual.solve(K, costs, base.shares, known), costs)
            values[c, tests.positions(batch), number] = decided[own.owners, own.rows]

        for c, C in _by_strength(task):
            base = dual.solve(K, C * weights.overall[rows], base.shares, known)
            if np.isnan(base.values[0]):
                raise Declined("the problem is too ill-conditioned to vouch for; scale the columns")
            known, moved = dual.known_at(K, base.duals), np.ones(len(folds), dtype=bool)
            if weights.only_drop_rows and not base.has_range.any():
                # A fold that holds out no support vector has the same optimum.
                supports = np.zeros(len(whole), dtype=bool)
                supports[rows] = base.duals != 0
                moved = tests.reduce(supports[tests.rows], np.logical_or)
                values[c, :, number] = decide(base, weights.overall[rows])[tests.rows]
            size = min(_BATCH_ENTRIES // len(whole), -(-int(moved.sum()) // workers.n_threads))
            list(workers.map(partial(some, c, C), split_evenly(np.flatnonzero(moved), size)))

    list(workers.spread(run, range(len(machines))))
    return values


def _on_own_kernels(task: Task, machines: list[_Machine], weights: FoldWeights) -> FloatArray:
    """The same, where each fold has a kernel of its own, or the whole matrix is too large."""
    folds, tests, workers, maps = task.folds, task.folds.tests, task.rows.workers, task.maps
    values = np.full((len(task.models), len(tests.rows), len(machines)), np.nan)
    everyone, band = Segments.of([indices(folds.n_rows)]), _BANDS[not tests.single_rows]
    X = maps.typical.rows(everyone) if maps else task.rows.take(slice(None))

    def kernel_on(Z: FloatArray, counts: FloatArray, weight: FloatArray) -> Kernel:
        return _kernel_of(task.models[0], Z, counts, weight @ Z / weight.sum())

    def fit_all_rows(machine: _Machine) -> list[Solution]:
        kernel, bases = kernel_on(X, np.ones(len(X)), weights.overall), [Solution.blank(len(X))]
        for _, C in _by_strength(task):
            costs = C * weights.overall * machine.members
            bases.append(
                machine.dual.by_working_set(kernel, costs, bases[-1], _BANDS[1], indices(0))
            )
            if np.isnan(bases[-1].values[costs.argmax()]):
                raise Declined("the problem is too ill-conditioned to vouch for; scale the columns")
        return bases[1:]

    def work(batch: IntArray) -> None:
        fitted, counts = maps and maps.of(batch), folds.train_counts(batch).astype(np.float64)
        for i, (fold, weight) in enumerate(zip(batch, weights.of(batch), strict=True)):
            if not weights.fittable[fold] or (fitted and fitted.doubtful[i]):
                continue
            Z = fitted.rows_of(i, everyone.rows) if fitted else X
            kernel, span = kernel_on(Z, counts[i], weight), slice(*tests.starts[fold : fold + 2])
            for number, machine in enumerate(machines):
                for (c, C), base in zip(_by_strength(task), bases[number], strict=True):
                    costs = C * weight * machine.members
                    found = machine.dual.by_working_set(kernel, costs, base, band, tests[fold])
                    own = _doubt_ranges(found, costs) if found.has_range.any() else found.values
                    values[c, span, number] = own[tests[fold]] + machine.offset
        task.progress.advance(len(batch))

    bases = list(workers.map(fit_all_rows, machines))
    size = min(
        _BATCH_ENTRIES // len(X),
        2**21 // maps.entries if maps else 64,
        -(-len(folds) // (2 * workers.n_threads)),
    )
    list(workers.map(work, split_evenly(indices(len(folds)), size)))
    return values


def _link(model: SupportVectors, n_classes: int) -> Link:
    """A pair's value is positive for its first class. The first with the most votes wins."""
    first, second = (np.eye(n_classes)[side] for side in np.triu_indices(n_classes, 1))

    def votes(values: FloatArray) -> FloatArray:
        return (values > 0) @ first + (values <= 0) @ second

    def decision(values: FloatArray) -> FloatArray:
        if n_classes == 2 or model.by_pair:
            return -values[:, 0] if n_classes == 2 else values
        confidence = values @ (first - second)
        return votes(values) + confidence / (3 * (np.abs(confidence) + 1))

    deciding = decision if model.break_ties and n_classes > 2 else votes
    return {"decision_function": decision, "predict": lambda v: deciding(v).argmax(axis=1)}
