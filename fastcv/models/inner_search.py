"""Models that choose their own penalty by a cross-validation of each fold's training rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.model_selection import check_cv

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.compat.versions import CLASS_WEIGHTS_REACH_INNER_SCORES
from fastcv.errors import Declined, declining
from fastcv.folds.folds import Folds
from fastcv.folds.splitters import make_folds
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.models.class_weights import balancing, class_factors
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.each_fold import on_folds
from fastcv.models.family import Model

UNSURE = -1
"""In place of a fold's choice, where rounding could change it."""

# Candidates often tie in these. The last digit of scikit-learn's own function then decides.
_STEPPED: Mapping[str, Any] = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "roc_auc": metrics.roc_auc_score,
    "f1": metrics.f1_score,
}
_SMOOTH = (
    *("neg_log_loss", "r2"),
    *("neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error"),
)
# Outer folds whose inner folds are solved together.
_JOINED = 25


def check_scoring(scoring: Any) -> str:
    if not isinstance(scoring, str) or scoring not in (*_STEPPED, *_SMOOTH):
        names = ", ".join(map(repr, (*_STEPPED, *_SMOOTH)))
        raise Declined(f"a model that tunes itself is fast with one of the scorings {names}")
    return scoring


def solve_chosen(task: Task, candidates: Sequence[Model], choices: IntArray) -> Iterator[Batch]:
    """Each fold with its own candidate."""
    for choice in np.unique(choices[choices != UNSURE]):
        yield from on_folds(task, np.flatnonzero(choices == choice), models=[candidates[choice]])


@dataclass(frozen=True)
class InnerSearch:
    cv: Any
    scoring: str
    margin: float
    """The relative gap between two scores that the candidates' tolerance could close."""
    total: Callable[[FloatArray], Any]
    """From (candidates, inner folds) of scores to what is compared, rounded as in scikit-learn."""
    class_weight: Any = None
    """Applied to the outer fold's rows, before they are split."""

    def choose(self, task: Task, candidates: Sequence[Model]) -> IntArray:
        """For each fold, the best candidate, or the first of several."""
        if not METRICS[self.scoring].suits(task.n_classes):
            raise Declined(f"scoring={self.scoring!r} does not suit this y")
        if self.scoring == "f1" and not np.array_equal(np.asarray(task.classes), [0, 1]):
            raise Declined("scoring='f1' is fast on the labels 0 and 1")
        choices = np.full(len(task.folds), UNSURE)
        if task.n_classes:
            pending = np.flatnonzero(task.folds.trains_on_all(task.target, task.n_classes))
        else:
            pending = indices(len(choices))
        if len(pending):
            width = task.maps.width if task.maps else task.rows.n_columns
            joins = self._split(task, task.folds.train(pending[0])).are_worth_joining(width)
            for batch in split_evenly(pending, _JOINED if joins else 1):
                choices[batch] = self._choose_batch(task, candidates, batch)
            # Among the rows of other folds, whose columns may differ, rounding looks worse.
            for fold in pending[choices[pending] == UNSURE] if joins and len(pending) > 1 else ():
                (choices[fold],) = self._choose_batch(task, candidates, fold[None])
        return choices

    def _split(self, task: Task, train: IntArray) -> Folds:
        y = task.target[train]
        codes = task.target[train] if task.n_classes else None
        with declining("the model's own cv fails"):
            splitter = check_cv(copy.deepcopy(self.cv), y, classifier=bool(task.n_classes))
            folds = make_folds(splitter, train[:, None], y, len(y), codes, {})
        if folds.has_empty_training or not folds.tests.sizes.all():
            raise Declined("a fold of the model's own cv is empty")
        return folds

    def _choose_batch(self, task: Task, candidates: Sequence[Model], batch: IntArray) -> list[int]:
        lists = task.folds.train_lists(batch)
        weight = None
        Z = task.maps.of(batch).rows(lists) if task.maps else task.rows.take(lists.rows)
        parts = [self._split(task, train) for train in lists]
        y = task.target[lists.rows]
        places = list(Segments(indices(len(Z)), lists.starts))
        folds = Folds.joined(parts, places, len(Z)) if len(parts) > 1 else parts[0]
        if self.class_weight == "balanced":
            weight = balancing(lists.tally(y, task.n_classes))[lists.owners, y]
        elif self.class_weight:
            weight = class_factors(self.class_weight, task.classes)[y]
        data = Rows(Z, task.rows.workers), y, task.classes, folds, weight
        held, solved = self._respond(Task(candidates, *data, None, task.rtol, Progress(0)))
        scores = np.where(solved, [METRICS[self.scoring](one) for one in held], np.nan)
        if task.n_classes and self.scoring != "accuracy":  # scikit-learn has its own stand-ins
            scores[:, (held[0].actual == 0).any(axis=1)] = np.nan
        stops = np.cumsum([len(part) for part in parts])
        return [self._best(scores, held, own) for own in np.split(indices(len(folds)), stops[:-1])]

    def _respond(self, inner: Task) -> tuple[list[HeldOut], Any]:
        """What the metric sees of each candidate, and (candidates, folds) of which are solved."""
        tests = inner.folds.tests
        values = None
        solved = np.zeros((len(inner.models), len(tests)), dtype=bool)
        for part in run_engine(inner):
            if values is None:
                shape = (len(solved), len(tests.rows), *part.values.shape[2:])
                link = part.link
                values = np.zeros(shape)
            values[np.ix_(part.candidates, tests.positions(part.folds))] = part.values
            solved[np.ix_(part.candidates, part.folds)] = part.status == Status.SOLVED
        if values is None or not any(name in link for name in METRICS[self.scoring].methods):
            raise Declined(f"the model can't be scored by {self.scoring!r} on its own folds")
        finite: Any = np.isfinite(values).reshape(*values.shape[:2], -1).all(axis=2)
        weight = inner.weight if CLASS_WEIGHTS_REACH_INNER_SCORES else None
        weight = None if weight is None else weight[tests.rows]
        held = HeldOut(tests, inner.target[tests.rows], {}, weight, inner.n_classes)
        each = [replace(held, responses=Responses(own, link)) for own in np.nan_to_num(values)]
        return each, solved & tests.reduce(finite.T, np.logical_and).T

    def _best(self, scores: FloatArray, held: Sequence[HeldOut], own: IntArray) -> int:
        totals = self.total(np.ascontiguousarray(scores[:, own]))
        if not np.isfinite(totals).all():
            return UNSURE
        margin = 1e-12 if self.scoring in _STEPPED else self.margin
        rivals = np.flatnonzero(totals >= totals.max() - margin * np.abs(totals.max()))
        if len(rivals) == 1 or (self.scoring == "accuracy" and held[0].weight is None):
            return int(totals.argmax())
        if self.scoring in _SMOOTH:
            return UNSURE
        exact = [[self._as_scikit_learn(held[c], fold) for fold in own] for c in rivals.tolist()]
        return int(rivals[self.total(np.array(exact)).argmax()])

    def _as_scikit_learn(self, held: HeldOut, fold: int) -> float:
        span = slice(*held.folds.starts[fold : fold + 2])
        method = METRICS[self.scoring].methods[0]
        weight = None if held.weight is None else held.weight[span]
        output = held.responses[method][span]
        return float(_STEPPED[self.scoring](held.truth[span], output, sample_weight=weight))
