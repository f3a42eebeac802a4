"""The mean score of a cross-validation under each of many permutations of y."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from fastcv.arrays import Array, FloatArray, IntArray, Segments, chunks, indices
from fastcv.blocks.progress import Progress, show_progress
from fastcv.engines.contract import Batch
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.recipes.sklearn_private import cut_params
from fastcv.runner.chunked import never_gather
from fastcv.runner.fast import run_engines
from fastcv.runner.joined import fast_recipe, is_worth_joining, join
from fastcv.runner.nested import score_nested_or_not
from fastcv.runner.refit import warn_if_slow
from fastcv.runner.request import Request
from fastcv.runner.scorers import default_positive
from fastcv.runner.scores import SINGLE, score_folds, twin_of

# Entries of y, or of X's copies, that one round of permutations may have.
_ROUND_ENTRIES = 2**22


@dataclass(frozen=True)
class PermutationTest:
    request: Request
    scoring: Any
    scorer: Any
    folds_for: Callable[[Any, IntArray | None], Folds] | None
    """Makes the folds from a permuted y and its class numbers. None if they never change."""

    def run(self, count: int, groups: Any, stream: Any) -> tuple[float, FloatArray]:
        """The score of y itself, and those of `count` permutations drawn as scikit-learn does."""
        request, n_rows = self.request, self.request.folds.n_rows
        never_gather(request.X, "a permutation test does not run on its chunks")
        first = score_nested_or_not(request, self.scoring, self.scorer)
        fast = first.coverage.reason is None
        if not fast:
            warn_if_slow(float(first.fit_time.sum()) * count, request, str(first.coverage.reason))
        method, width = self._one_by_one, 1
        if fast and self._shares_a_decomposition():
            assert request.target is not None
            method = self._as_extra_targets
            width = len(request.folds.repeats) * max(
                request.target.n_classes, request.target.values[0].size
            )
        elif fast and is_worth_joining(request):
            method, width = self._joined, np.shape(request.X)[1]
        orders, scores = _orders(n_rows, groups, stream), []
        with show_progress(count * len(request.folds), request.progress) as progress:
            for numbers in chunks(indices(count), _ROUND_ENTRIES // (n_rows * width)):
                drawn = np.array([next(orders) for _ in numbers])
                scores.append(method(drawn, fast, progress))
                progress.reach((numbers[-1] + 1) * len(request.folds))
        return float(first.test[SINGLE][0].mean()), np.concatenate(scores)

    def _permuted(self, order: IntArray) -> Request:
        request, target = self.request, self.request.target
        y = None if request.y is None else _safe_indexing(request.y, order)
        target = target and replace(target, values=target.values[order])
        codes = target.values if target and target.n_classes else None
        folds = self.folds_for(y, codes) if self.folds_for else request.folds
        return replace(request, y=y, target=target, folds=folds, progress=False)

    def _one_by_one(self, orders: Array, fast: bool, progress: Progress) -> FloatArray:
        """An engine has its own threads. Refits are spread a permutation at a time."""
        n_jobs = self.request.n_jobs
        requests = (replace(self._permuted(o), n_jobs=n_jobs if fast else 1) for o in orders)
        jobs = (
            delayed(_mean_score)(one, self.scoring, self.scorer, progress if fast else None)
            for one in requests
        )
        return np.array(Parallel(1 if fast else n_jobs, verbose=self.request.verbose)(jobs))

    def _joined(self, orders: Array, fast: bool, progress: Progress) -> FloatArray:
        """One cross-validation on a copy of X for each permutation."""
        request, (count, n_rows) = self.request, orders.shape
        assert request.target is not None
        parts = [self._permuted(order).folds for order in orders]
        folds = join(parts, list(indices(count * n_rows).reshape(count, n_rows)), count * n_rows)
        copies, order = np.tile(indices(n_rows), count), orders.ravel()
        stacked = replace(
            request,
            X=_safe_indexing(request.X, copies),
            y=_safe_indexing(request.y, order),
            target=replace(request.target, values=request.target.values[order]),
            folds=folds,
            fit_params=cut_params(request.X, dict(request.fit_params), copies),
            score_params=cut_params(request.X, dict(request.score_params), copies),
        )
        scores = score_folds(stacked, self.scoring, self.scorer).test[SINGLE][0]
        return np.array(
            [part.mean() for part in np.split(scores, np.cumsum(list(map(len, parts)))[:-1])]
        )

    def _shares_a_decomposition(self) -> bool:
        request, recipe = self.request, fast_recipe(self.request)
        if self.folds_for or recipe is None or recipe.sampler or request.score_params:
            return False
        twin = twin_of(request.target, self.scoring)
        return (
            recipe.models[0].independent_targets
            and twin is not None
            and twin.methods[0] != "predict_proba"
        )

    def _as_extra_targets(self, orders: Array, fast: bool, progress: Progress) -> FloatArray:
        """All permutations as the targets of one fit. Any that it can't settle is run alone."""
        request, target, folds, count = (
            self.request,
            self.request.target,
            self.request.folds,
            len(orders),
        )
        twin = twin_of(target, self.scoring)
        assert target is not None
        assert twin is not None
        permuted, scores = target.values[orders], np.full((count, len(folds)), np.nan)

        def consume(batch: Batch) -> None:
            if batch.status.any():
                raise Declined("a fold needs a refit")
            tests = folds.tests.select(batch.folds)
            lists = Segments.sized(np.tile(tests.rows, count), np.tile(tests.sizes, count))
            values = batch.values[0].reshape(len(tests.rows), count, -1).transpose(1, 0, 2)
            truth = permuted[:, tests.rows].reshape(len(lists.rows), *permuted.shape[2:])
            responses = Responses(values.reshape(len(lists.rows), -1), batch.link)
            held = HeldOut(
                lists, truth, responses, None, target.n_classes, default_positive(target)
            )
            scores[:, batch.folds] = twin(held).reshape(count, -1)

        columns = np.ascontiguousarray(permuted.swapaxes(0, 1)).reshape(folds.n_rows, -1)
        stacked = replace(request, target=replace(target, values=columns))
        declined = run_engines(stacked, consume, Progress(0)).status.any()
        means = scores.mean(axis=1)
        again = np.isnan(means) | declined | self._may_lack_a_class(permuted)
        if again.any():
            means[again] = self._one_by_one(orders[again], fast, progress)
        return means

    def _may_lack_a_class(self, permuted: Array) -> Array:
        folds, target = self.request.folds, self.request.target
        assert target is not None
        if not target.n_classes or folds.spares_every_class(target.values, target.n_classes):
            return np.zeros(len(permuted), dtype=bool)
        return np.array(
            [not folds.trains_on_all(codes, target.n_classes).all() for codes in permuted]
        )


def _mean_score(request: Request, scoring: Any, scorer: Any, progress: Progress | None) -> float:
    if progress is not None:
        progress.advance(len(request.folds))
    return float(score_nested_or_not(request, scoring, scorer).test[SINGLE][0].mean())


def _orders(n_rows: int, groups: Any, stream: Any) -> Iterator[IntArray]:
    """Endless permutations of the rows. With groups, each row stays within its group."""
    members: Sequence[IntArray] = [indices(n_rows)]
    if groups is not None:
        codes = np.unique(groups, return_inverse=True)[1].ravel()
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    while True:
        order = np.empty(n_rows, dtype=np.int64)
        for rows in members:
            order[rows] = stream.permutation(rows)
        yield order
