"""Gathers the held-out scores that ranking metrics may compare. That can take a second run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import get_tags

from fastcv.arrays import Array, BoolArray, IntArray, indices
from fastcv.folds.comparable import (
    Pairing,
    bundled,
    looking_ahead,
    pairing_of,
    rebalanced,
    spare_rows,
    without_rows,
)
from fastcv.folds.folds import Folds
from fastcv.folds.groups import group_codes
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.metrics.ranked import Ranked
from fastcv.models.contract import Starts
from fastcv.models.family import Model
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Journal, Request
from fastcv.runner.score.copies import equal_rows
from fastcv.tables import count_rows, cut_params, is_chunked, take_rows


class Scored(NamedTuple):
    """What one candidate gave on a request's folds."""

    responses: Mapping[str, Array]
    """One entry for each entry of the folds' `tests.rows`."""
    fitted: BoolArray
    """(folds,): False where the fit failed."""


Rerun = Callable[[Request], Sequence[Scored]]
"""Cross-validates each candidate on another request's folds."""


def pairing_for(request: Request, models: Sequence[Model] = ()) -> Pairing:
    """`models` are those that engines are to solve."""
    assert request.target is not None
    groups = request.split_params.get("groups")
    return pairing_of(
        folds=request.folds,
        codes=request.target.values,
        groups=None if groups is None else group_codes(groups),
        may_bundle_rows=not any(model.needs_single_rows for model in models),
    )


def before_second_run(plan: Plan) -> Plan:
    """The plan, with a place where its engines leave their optima for a second run."""
    if plan.choices:  # a nested search would leave those of its inner folds
        return plan
    return replace(plan, request=plan.request.with_options(starts=Starts()))


def rank(plan: Plan, own: Sequence[Scored], rerun: Rerun, by_engine: bool) -> list[Ranked]:
    """For each candidate, its held-out scores in sets that can be compared.

    `own` is what the request's own folds gave, and `by_engine` says whether an engine solved them.
    """
    request = plan.request
    assert request.target is not None
    folds = request.folds
    codes = request.target.values
    pairing = pairing_for(request, plan.models)
    if not pairing.needs_second_run:
        return [rank_as_held(folds, *held_out(request, scored)) for scored in own]
    if pairing is Pairing.BUNDLED:
        return _rank_within(bundled(folds, codes), request, own, rerun)
    if pairing is Pairing.IN_TIME:
        return _rank_within(looking_ahead(folds, codes), request, own, rerun)
    # A model that has never seen a class can't rank it, so the row of a class of one is left out.
    complete = folds.trains_on_all(codes, request.target.n_classes)
    if not complete.any():
        return [_unranked(request, first) for first in own]
    if by_engine and folds.complementary and folds.tests.single_rows and _has_features(request):
        again = _rerun_by_class(request, rerun)
    else:
        again = list(rerun(_with_folds(request, rebalanced(folds, codes), "rebalanced")))
    copies = equal_rows(request.X)
    ranked = []
    for first, scored in zip(own, again, strict=True):
        if not scored.fitted.any():
            ranked.append(_unranked(request, first))
            continue
        link = {m: partial(_tied_if_flat, scored.responses, m) for m in scored.responses}
        settled = Scored(Responses(np.array(request.options.rtol), link), scored.fitted & complete)
        joined = Ranked.by_repeat(*held_out(request, settled))
        ranked.append(replace(joined, copies=copies, mutual=True))
    return ranked


def rank_as_held(folds: Folds, held: HeldOut, repeat_starts: IntArray) -> Ranked:
    """For folds that hold pairs."""
    return Ranked(held, repeat_starts, mutual=len(folds) > 1 and not folds.in_time_order)


def held_out(request: Request, scored: Scored) -> tuple[HeldOut, IntArray]:
    """The rows of the folds that were fitted, and where each pool starts among those folds."""
    assert request.target is not None
    folds = request.folds
    if scored.fitted.all():
        return request.target.held_out(folds.tests, scored.responses), folds.pool_starts
    kept = np.flatnonzero(scored.fitted)
    positions = folds.tests.positions(kept)
    responses = {method: values[positions] for method, values in scored.responses.items()}
    held = request.target.held_out(folds.tests.select(kept), responses)
    return held, np.searchsorted(kept, folds.pool_starts)


def _unranked(request: Request, scored: Scored) -> Ranked:
    """With no rows, so that every ranking metric is NaN."""
    nothing = np.zeros(len(request.folds), dtype=bool)
    return Ranked(*held_out(request, Scored(scored.responses, nothing)))


def _rank_within(
    larger: Folds | None, request: Request, own: Sequence[Scored], rerun: Rerun
) -> list[Ranked]:
    """By a second run on larger folds, which hold pairs. Several pools may stand for one."""
    if larger is None:
        return [_unranked(request, first) for first in own]
    second = _with_folds(request, larger, "larger")
    per_pool = len(larger.pools) // len(request.folds.pools)
    ranked = []
    for first, scored in zip(own, rerun(second), strict=True):
        if not scored.fitted.any():
            ranked.append(_unranked(request, first))
            continue
        held, starts = held_out(second, scored)
        ranked.append(rank_as_held(larger, held, starts[::per_pool]))
    return ranked


def _has_features(request: Request) -> bool:
    """A precomputed kernel has a column for each row, so rows can't be dropped from it alone."""
    return not get_tags(request.estimator).input_tags.pairwise


def _rerun_by_class(request: Request, rerun: Rerun) -> list[Scored]:
    """Rebalanced folds of one row, as a plain leave-one-out for each class.

    All the folds of one class drop the same spare rows. On X without those, they train on all rows
    but their own, which is what the engines solve at once.
    """
    assert request.target is not None
    folds = request.folds
    codes = request.target.values
    spare = spare_rows(codes)
    own_class = codes[folds.tests.rows]
    runs = []
    cutter = _RowCutter(request.X)
    for code in range(len(spare)):
        chosen = np.flatnonzero(own_class == code)
        if len(chosen) == 0 or spare[code] < 0:
            continue
        absent = np.delete(spare, code)
        absent = absent[absent >= 0]
        rows = np.delete(indices(folds.n_rows), absent)
        part = without_rows(folds, chosen, absent)
        wanted: IntArray | slice = slice(None)
        if is_chunked(request.X):  # on chunks, the engines hold out every row
            wanted = part.tests.rows
            part = Folds.leave_one_out(len(rows))
        smaller = replace(
            _with_folds(request, part, f"class {code}"),
            X=cutter.without(absent),
            y=_RowCutter(request.y).without(absent),
            target=replace(request.target, values=np.delete(codes, absent)),
            fit_params=cut_params(request.fit_params, folds.n_rows, rows),
        )
        if starts := request.options.starts:
            smaller = smaller.with_options(starts=replace(starts, absent=absent))
        runs.append([_Run(chosen, wanted, scored) for scored in rerun(smaller)])
    return [_merged(parts, len(folds)) for parts in zip(*runs, strict=True)]


class _Run(NamedTuple):
    folds: IntArray
    """The request's folds that it stands for."""
    wanted: IntArray | slice
    """Its own folds that stand for them."""
    scored: Scored


def _merged(runs: Sequence[_Run], n_folds: int) -> Scored:
    fitted = np.zeros(n_folds, dtype=bool)
    for run in runs:
        fitted[run.folds] = run.scored.fitted[run.wanted]
    answered = [run for run in runs if run.scored.responses]

    def merge(method: str, _fitted: Array) -> Array:
        pieces = [run.scored.responses[method][run.wanted] for run in answered]
        whole = np.zeros((n_folds, *pieces[0].shape[1:]))
        for run, piece in zip(answered, pieces, strict=True):
            whole[run.folds] = piece
        return whole

    methods = answered[0].scored.responses if answered else ()
    return Scored(Responses(fitted, {m: partial(merge, m) for m in methods}), fitted)


class _RowCutter:
    """Gives X without a few rows, several times. An array's copy is used again, as most rows stay.

    A memory map may not fit in memory, so its copy is a temporary file.
    """

    def __init__(self, X: Any) -> None:
        self._X = X
        self._steps = indices(0)
        self._copy: Array | None = None

    def without(self, absent: IntArray) -> Any:
        X = self._X
        if type(X) not in (np.ndarray, np.memmap):
            return take_rows(X, np.delete(indices(count_rows(X)), absent))
        absent = np.sort(absent)
        shape = (len(X) - len(absent), *X.shape[1:])
        copy = self._copy
        is_new = copy is None or copy.shape != shape
        if copy is None or is_new:
            copy = _empty_like(X, shape)
        # Row k of the copy is row k + shift of X, and the shift rises at each of these.
        steps = absent - indices(len(absent))
        for first, stop in pairwise(np.unique([0, *steps, *self._steps, len(copy)])):
            shift = np.searchsorted(steps, first, side="right")
            if is_new or shift != np.searchsorted(self._steps, first, side="right"):
                copy[first:stop] = X[first + shift : stop + shift]
        self._copy = copy
        self._steps = steps
        return copy


def _empty_like(X: Array, shape: tuple[int, ...]) -> Array:
    if not isinstance(X, np.memmap):
        return np.empty(shape, X.dtype)
    with TemporaryFile() as file:
        return np.memmap(file, X.dtype, "w+", shape=shape)


def _tied_if_flat(responses: Mapping[str, Array], method: str, rtol: Array) -> Array:
    """Scores that span less than their tolerance are one score, which rounding must not rank."""
    scores = responses[method]
    low = scores.min(axis=0)
    high = scores.max(axis=0)
    size = np.maximum(np.maximum(-low, high), 1)
    if method == "predict_proba":  # an error in the logit moves it by a share of p or of 1 − p
        size = np.minimum(high, 1 - low)
    flat = high - low <= 2 * rtol * size
    return np.where(flat, low, scores) if flat.any() else scores


def _with_folds(request: Request, folds: Folds, name: str) -> Request:
    journal = request.options.journal
    section = journal and _Section(journal, name)
    return replace(request, folds=folds, measures={}).with_options(journal=section, starts=None)


@dataclass(frozen=True)
class _Section:
    """The part of a journal that belongs to one further run."""

    journal: Journal
    name: str

    def get(self, key: str) -> Any:
        return self.journal.get(f"{self.name} {key}")

    def put(self, key: str, value: Any) -> None:
        self.journal.put(f"{self.name} {key}", value)
