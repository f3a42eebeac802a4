"""Solves all rows once for each C, and starts every fold from there."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, as_run, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.interrupts import interruptibly
from fastcv.errors import Declined, NeedsOracle, warn
from fastcv.metrics.held_out import Link
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import NUMBERS
from fastcv.models.svm.duals import Dual, Kernels, Solution, most_rows
from fastcv.models.svm.kernels import working_set
from fastcv.models.svm.spec import SupportVectors

_KINDS = {"linear": working_set.LINEAR, "poly": working_set.POLYNOMIAL, "rbf": working_set.RBF}
# With more rows and fewer folds than these, working sets are quicker than the whole matrix.
_SHARED_ROWS = 3000
_SHARED_FOLDS = 200
# A variance under this part of the mean square has lost 4 digits.
_CANCELLED = 1e-4
# The slack within which a row joins a fold's first working set: for folds of one row, and others.
_BANDS = 0.1, 0.4
# Entries in the matrices of a batch of folds that each have their own, so that they stay in cache.
_OWN_ENTRIES = 2**19
# Of a classifier's decision values: steps of 2e-9, which is 200 times the solver's accepted gap.
_KEPT_BITS = 30


@dataclass(frozen=True)
class _Machine:
    """A problem whose decision values the engine gives: a pair of classes, or all rows."""

    dual: Dual
    members: FloatArray
    """1 for its rows, and 0 for those of other classes."""
    offset: float = 0.0


def solve(task: Task) -> Iterator[Batch]:
    model = task.models[0]
    folds = task.folds
    n_rows = task.rows.n_rows
    if task.n_classes == 1 or (not task.n_classes and task.target.shape[1] > 1):
        raise Declined("an SVM needs two classes or more, or one numeric target")
    weights = FoldWeights(task, model.class_weight, by_weight=False)
    if not weights.fittable.any():
        raise NeedsOracle("in every fold, the training rows lack a class or give it no weight")
    fixed = task.maps is None and (model.gamma != "scale" or model.kernel == "linear")
    shares = n_rows < most_rows(3) and (n_rows <= _SHARED_ROWS or len(folds) >= _SHARED_FOLDS)
    way = _on_one_matrix if (fixed and shares) or model.kernel == "precomputed" else _on_own_kernels
    values = way(task, _machines(task), weights)
    if task.n_classes and not folds.tests.single_rows:
        values = _rounded(values, folds.tests)
    status = np.tile(np.where(weights.fittable, Status.SOLVED, Status.RESCUE), (len(values), 1))
    link = _link(model, task.n_classes) if task.n_classes else NUMBERS
    yield Batch(indices(len(values)), indices(len(folds)), values, link, status)


def _machines(task: Task) -> list[_Machine]:
    if not task.n_classes:
        y = task.target[:, 0]
        counted = slice(None) if task.weight is None else task.weight > 0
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


def _rounded(values: FloatArray, tests: Segments) -> FloatArray:
    """Round (candidates, held-out rows, machines) to a small part of each fold's range.

    On discrete columns, many different rows have one true value, such as ±1 on the margin. The
    solver's last digits would rank them, and those depend on the labels that it started from.
    """
    by_row = values.swapaxes(0, 1)
    spans = tests.reduce(by_row, np.maximum) - tests.reduce(by_row, np.minimum)
    _, exponents = np.frexp(np.minimum(spans, 1.0))
    shifts = tests.spread(_KEPT_BITS - exponents).swapaxes(0, 1)
    rounded = np.ldexp(np.rint(np.ldexp(values, shifts)), -shifts)
    return np.ascontiguousarray(np.where(np.isfinite(rounded), rounded, values))


def _ill_conditioned() -> Declined:
    reason = "the problem is too ill-conditioned to vouch for; scale the columns, or lower C"
    warn(f"SVM: {reason}. Each fold is refitted, which can take libsvm very long.")
    return Declined(reason)


def _by_strength(task: Task) -> list[tuple[int, float]]:
    return sorted(((c, model.C) for c, model in enumerate(task.models)), key=lambda one: one[1])


def _doubt_ranges(found: Solution, costs: FloatArray) -> Any:
    """With unlike costs, libsvm's rounding decides whether it takes the middle of a range."""
    if not found.has_range.any():
        return found.values
    unlike = ((costs > 0) & (costs < costs.max(axis=-1, keepdims=True))).any(axis=-1)
    return np.where((found.has_range & unlike).reshape(*costs.shape[:-1], 1), np.nan, found.values)


def _kernels(
    model: SupportVectors, Z: FloatArray, n_columns: Any, counts: FloatArray, weights: FloatArray
) -> Kernels:
    """Z is (1 or folds, rows, columns), of which a fold's first `n_columns` may not be zero.

    `counts` (folds, rows) is how often each row is trained on.
    """
    gamma = np.ones(len(counts)) * (1 / n_columns if isinstance(model.gamma, str) else model.gamma)
    if model.gamma == "scale" and model.kernel != "linear":  # from the variance of all entries
        size = counts.sum(axis=1) * n_columns
        mean = (counts[:, None] @ Z).sum(axis=(1, 2)) / size
        square = (counts * row_norms(Z) ** 2).sum(axis=1) / size
        variance = square - mean**2
        for f in np.flatnonzero(variance < _CANCELLED * square):
            own = Z[f % len(Z), :, : np.broadcast_to(n_columns, len(gamma))[f]]
            variance[f] = own.repeat(counts[f].astype(np.int64), axis=0).var()
        gamma = np.where(variance == 0, 1.0, gamma / variance)
    # The other two kernels give the same fit wherever the origin is.
    centres = (weights[:, None] @ Z)[:, 0] / weights.sum(axis=1, keepdims=True)
    parameters = np.column_stack(np.broadcast_arrays(gamma, model.coef0, model.degree))
    return Z, centres * (model.kernel != "poly"), _KINDS[model.kernel], parameters


def _whole_matrix(task: Task, weight: FloatArray) -> FloatArray:
    X = task.rows.take(slice(None))
    model = task.models[0]
    everyone = indices(task.rows.n_rows)
    if model.kernel != "precomputed":
        _, (centre,), kind, (parameters,) = _kernels(
            model, X[None], X.shape[1], np.ones((1, len(X))), weight[None]
        )
        K = np.empty((len(X), len(X)))
        workers = task.rows.workers

        def fill(rows: IntArray) -> None:
            K[as_run(rows)] = interruptibly(
                workers,
                working_set.block,
                X,
                rows,
                everyone,
                centre,
                kind,
                parameters,
                entries=X.size,
            )

        list(
            workers.map(
                fill, split_evenly(everyone, max(64, batch_sizes.CORE_CACHE_ENTRIES // len(X)))
            )
        )
        return K
    if X.shape[0] != X.shape[1] or len(X) > most_rows(3):
        raise Declined("the precomputed kernel is not square, or its copies won't fit in memory")
    size = np.abs(X.diagonal()).max()
    if np.abs(X - X.T).max() > 1e-12 * size or not (task.weight is None or task.weight.all()):
        raise Declined("a precomputed kernel is fast if it is symmetric and every row has weight")
    try:
        np.linalg.cholesky(X + 1e-9 * size * np.eye(len(X)))
    except np.linalg.LinAlgError as error:
        raise Declined(
            "the precomputed kernel is not positive semi-definite, as a rounded one may not be"
        ) from error
    return X


def _on_one_matrix(task: Task, machines: list[_Machine], weights: FoldWeights) -> FloatArray:
    """(candidates, held-out rows, machines), where all folds have the same kernel."""
    folds = task.folds
    tests = task.folds.tests
    workers = task.rows.workers
    whole = _whole_matrix(task, weights.overall)
    values = np.empty((len(task.models), len(tests.rows), len(machines)))

    def run(number: int) -> None:
        machine = machines[number]
        rows = np.flatnonzero(machine.members)
        K = whole if len(rows) == len(whole) else whole[np.ix_(rows, rows)]
        dual = machine.dual.on(rows)
        base = Solution.blank(len(rows))
        known = np.zeros((2, len(rows)))

        def decide(found: Solution, costs: FloatArray) -> FloatArray:
            """For every row, of these classes or not."""
            own = _doubt_ranges(found, costs)
            if K is whole:
                return own + machine.offset
            products = (found.shares * costs) @ whole[rows]
            products *= ~found.is_flat.reshape(*costs.shape[:-1], 1)
            return products + (own[..., :1] - products[..., rows[:1]])

        def some(c: int, C: float, batch: IntArray) -> None:
            costs = C * weights.of(batch).take(rows, axis=1)
            own = tests.select(batch)
            decided = decide(dual.solve(K, costs, base.shares, known, workers), costs)
            values[c, tests.positions(batch), number] = decided[own.owners, own.rows]

        for c, C in _by_strength(task):
            overall = C * weights.overall[rows]
            base = dual.solve(K, overall, base.shares, known, workers)
            if np.isnan(base.values[0]):
                raise _ill_conditioned()
            duals = base.shares * overall
            known = np.array([duals, K @ duals])
            moved = np.ones(len(folds), dtype=bool)
            if weights.only_drop_rows and not base.has_range.any():
                # A fold that holds out no support vector has the same optimum.
                supports = np.zeros(len(whole), dtype=bool)
                supports[rows] = base.shares != 0
                moved = tests.reduce(supports[tests.rows], np.logical_or)
                values[c, :, number] = decide(base, overall)[tests.rows]
            size = min(
                batch_sizes.CORE_CACHE_ENTRIES // len(whole),
                -(-int(moved.sum()) // workers.n_threads),
            )
            list(workers.map(partial(some, c, C), split_evenly(np.flatnonzero(moved), size)))

    list(workers.spread(run, range(len(machines))))
    return values


def _on_own_kernels(task: Task, machines: list[_Machine], weights: FoldWeights) -> FloatArray:
    """The same, where each fold has a kernel of its own, or the whole matrix is too large."""
    folds = task.folds
    tests = task.folds.tests
    workers = task.rows.workers
    maps = task.maps
    values = np.full((len(task.models), len(tests.rows), len(machines)), np.nan)
    model = task.models[0]
    band = _BANDS[not tests.single_rows]
    n_threads = workers.n_threads
    X = maps.typical.all_rows() if maps else task.rows.take(slice(None))[None]
    overall = _kernels(model, X, X.shape[2], np.ones((1, folds.n_rows)), weights.overall[None])

    def fit_all_rows(machine: _Machine) -> list[Solution]:
        bases = [Solution.blank(folds.n_rows)]
        for _, C in _by_strength(task):
            costs = C * weights.overall[None] * machine.members
            bases.append(
                machine.dual.by_working_sets(
                    overall, costs, bases[-1], _BANDS[1], workers, n_threads
                )
            )
            if np.isnan(bases[-1].values).all():
                raise _ill_conditioned()
        return bases[1:]

    def work(batch: IntArray) -> None:
        fitted = maps.of(batch) if maps else None
        weight = weights.of(batch)
        own = tests.select(batch)
        matrices = (fitted.all_rows(), fitted.kept.sum(axis=1)) if fitted else (X, X.shape[2])
        kernels = _kernels(model, *matrices, folds.train_counts(batch).astype(float), weight)
        for number, machine in enumerate(machines):
            for (c, C), base in zip(_by_strength(task), bases[number], strict=True):
                costs = C * weight * machine.members
                found = machine.dual.by_working_sets(kernels, costs, base, band, workers, n_threads)
                decided = _doubt_ranges(found, costs)[own.owners, own.rows]
                values[c, tests.positions(batch), number] = decided + machine.offset
        task.progress.advance(len(batch))

    bases = list(workers.map(fit_all_rows, machines))
    pending = np.flatnonzero(weights.fittable)
    size = min(_OWN_ENTRIES // X.size, -(-len(pending) // (2 * n_threads)))
    list(workers.map(work, split_evenly(pending, size)))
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
