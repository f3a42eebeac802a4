"""Makes the requests of a second run, which cross-validates the same candidates on other folds.

AUC needs one where the user's folds, those of the *first request*, hold no pairs of different
classes, as in leave-one-out. *Rebalanced* folds all train on the same class counts. *Responses* are
the outputs of a model's methods, such as `predict_proba`. The *journal* stores finished work, so
that an interrupted call can resume.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from fastcv.arrays import Array, IntArray, indices
from fastcv.folds.comparable import spare_rows, without_rows
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import Responses
from fastcv.runner.plan.request import Journal, Request
from fastcv.runner.score.responses import RunResponses
from fastcv.tables import count_rows, cut_params, is_chunked, take_rows

Rerun = Callable[[Request], Sequence[RunResponses]]
"""Cross-validates a request, and returns the responses of each of its candidates."""


def on_other_folds(request: Request, folds: Folds, name: str) -> Request:
    """Return the request on these folds, with no measures. `name` sets its journal keys apart."""
    journal = request.options.journal
    if journal:
        journal = _JournalSection(journal, name)
    return replace(request, folds=folds, measures={}).with_options(
        journal=journal, shared_optima=None
    )


@dataclass(frozen=True)
class _JournalSection:
    """The part of a journal whose keys start with `name`."""

    journal: Journal
    name: str

    def get(self, key: str) -> Any:
        return self.journal.get(f"{self.name} {key}")

    def put(self, key: str, value: Any) -> None:
        self.journal.put(f"{self.name} {key}", value)


class _ClassRun(NamedTuple):
    """What one candidate gave on the folds that hold out the rows of one class."""

    folds: IntArray
    """Those folds, as the first request numbers them."""
    positions: IntArray | slice
    """The same folds, as this run numbers them."""
    run: RunResponses


def rerun_by_class(request: Request, rerun: Rerun) -> list[RunResponses]:
    """Run rebalanced folds of one row as a plain leave-one-out for each class.

    A rebalanced fold drops a spare row of each other class from training, so all the folds of one
    class drop the same rows. On X without those, they train on all rows but their own, which is
    what the engines solve at once. Returns each candidate's responses on the request's folds.
    """
    assert request.target is not None
    folds = request.folds
    labels = request.target.values
    spare_row_of_class = spare_rows(labels)  # −1 for a class that has none to spare
    class_of_fold = labels[folds.test_sets.rows]
    X_cutter = _RowCutter(request.X)
    runs_by_class = []
    for label, spare_row in enumerate(spare_row_of_class):
        class_folds = np.flatnonzero(class_of_fold == label)
        if len(class_folds) == 0 or spare_row < 0:
            continue
        dropped = np.delete(spare_row_of_class, label)
        dropped = dropped[dropped >= 0]
        smaller_folds = without_rows(folds, class_folds, dropped)
        positions: IntArray | slice = slice(None)
        if is_chunked(request.X):  # on chunks, the engines hold out every row
            positions = smaller_folds.test_sets.rows
            smaller_folds = Folds.leave_one_out(folds.n_rows - len(dropped))
        smaller = _without_rows(request, dropped, X_cutter, smaller_folds, name=f"class {label}")
        runs_by_class.append([_ClassRun(class_folds, positions, run) for run in rerun(smaller)])
    runs_by_candidate = zip(*runs_by_class, strict=True)
    return [_merge_classes(class_runs, len(folds)) for class_runs in runs_by_candidate]


def _without_rows(
    request: Request, dropped: IntArray, X_cutter: _RowCutter, folds: Folds, name: str
) -> Request:
    """Return the request on its data less the `dropped` rows, with `folds` of the rows left.

    Any optima of the first run are passed on as starting points, with a note of the rows that are
    now absent.
    """
    assert request.target is not None
    n_rows = request.folds.n_rows
    smaller = replace(
        on_other_folds(request, folds, name),
        X=X_cutter.without(dropped),
        y=_RowCutter(request.y).without(dropped),
        target=replace(request.target, values=np.delete(request.target.values, dropped)),
        fit_params=cut_params(request.fit_params, n_rows, np.delete(indices(n_rows), dropped)),
    )
    shared_optima = request.options.shared_optima
    if shared_optima is None:
        return smaller
    return smaller.with_options(shared_optima=replace(shared_optima, absent=dropped))


def _merge_classes(class_runs: Sequence[_ClassRun], n_folds: int) -> RunResponses:
    """Put one candidate's runs together, in the order of the first request's folds.

    A fold that is in no run counts as failed. A method's output is merged when it is first read.
    """
    fitted = np.zeros(n_folds, dtype=bool)
    for folds, positions, run in class_runs:
        fitted[folds] = run.fitted[positions]
    successes = [class_run for class_run in class_runs if class_run.run.responses]

    def merge(method: str, _values: Array) -> Array:
        pieces = [run.responses[method][positions] for _, positions, run in successes]
        merged = np.zeros((n_folds, *pieces[0].shape[1:]))
        for class_run, piece in zip(successes, pieces, strict=True):
            merged[class_run.folds] = piece
        return merged

    methods = successes[0].run.responses if successes else ()
    merge_by_method = {method: partial(merge, method) for method in methods}
    return RunResponses(Responses(np.empty(0), merge_by_method), fitted)


class _RowCutter:
    """Gives X without a few rows, several times over.

    One copy of an array serves every call, as most of its rows stay where they are. So each call
    overwrites the result of the one before.
    """

    def __init__(self, X: Any) -> None:
        self._X = X
        self._copy: Array | None = None
        self._cuts = indices(0)

    def without(self, dropped: IntArray) -> Any:
        """Return X without these rows."""
        X = self._X
        if type(X) not in (np.ndarray, np.memmap):
            return take_rows(X, np.delete(indices(count_rows(X)), dropped))
        shape = (len(X) - len(dropped), *X.shape[1:])
        copy = self._copy
        is_blank = False
        if copy is None or copy.shape != shape:
            copy = _empty_like(X, shape)
            is_blank = True
        # Row k of the copy is row k + shift of X, where the shift counts the cuts up to k.
        cuts = np.sort(dropped) - indices(len(dropped))
        # Between these bounds, neither the new shift nor the previous one changes.
        for first, stop in pairwise(np.unique([0, *cuts, *self._cuts, len(copy)])):
            shift = np.searchsorted(cuts, first, side="right")
            previous_shift = np.searchsorted(self._cuts, first, side="right")
            if is_blank or shift != previous_shift:
                copy[first:stop] = X[first + shift : stop + shift]
        self._copy = copy
        self._cuts = cuts
        return copy


def _empty_like(X: Array, shape: tuple[int, ...]) -> Array:
    """Return an empty array of X's type. For a memory map, it is a map of a temporary file."""
    if not isinstance(X, np.memmap):
        return np.empty(shape, X.dtype)
    with TemporaryFile() as file:  # X may not fit in memory
        return np.memmap(file, X.dtype, mode="w+", shape=shape)
