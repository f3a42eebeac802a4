"""Models that choose their own penalty by a cross-validation of each fold's training rows.

The caller's folds are the outer ones, and the model's own `cv` splits each into inner folds. An
outer fold whose choice is `UNSURE` is refitted by scikit-learn.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.model_selection import check_cv

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.rows import Rows
from fastcv.compat.versions import CLASS_WEIGHTS_REACH_INNER_SCORES
from fastcv.errors import Declined, declining
from fastcv.folds.folds import Folds
from fastcv.folds.joining import joining_routes
from fastcv.folds.splitters import make_folds
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.models.class_weights import class_factors
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.each_fold import on_folds
from fastcv.models.family import ClassWeight, Model
from fastcv.models.response_store import ResponseStore
from fastcv.routes import RouteName

UNSURE = -1
"""In place of a fold's choice, where rounding could change it."""

# Candidates often tie in these. The last digit of scikit-learn's own function then decides.
_DISCRETE_METRICS: Mapping[str, Callable[..., float]] = {
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "roc_auc": metrics.roc_auc_score,
    "f1": metrics.f1_score,
}
_CONTINUOUS_METRICS = (
    "neg_log_loss",
    "r2",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
)
# Discrete scores within this part of each other are equal but for rounding.
_DISCRETE_MARGIN = 1e-12
# Outer folds whose inner folds are solved together, to share the cost of the calls from Python.
_JOINED_FOLDS = 25
# The number of folds that scikit-learn makes for `cv=None`.
_DEFAULT_INNER_FOLDS = 5


def check_scoring(scoring: object) -> str:
    """Return `scoring` if it names a metric that `InnerSearch` takes, or raise `Declined`."""
    supported = [*_DISCRETE_METRICS, *_CONTINUOUS_METRICS]
    if not isinstance(scoring, str) or scoring not in supported:
        names = ", ".join(map(repr, supported))
        raise Declined(f"a model that tunes itself is fast with one of the scorings {names}")
    return scoring


def count_inner_folds(cv: object) -> int:
    """Return about how many folds a model's own `cv` makes, without running it."""
    count = getattr(cv, "n_splits", cv)
    if isinstance(count, Integral):
        return int(count)
    return _DEFAULT_INNER_FOLDS


def mean_over_folds(scores: FloatArray) -> FloatArray:
    """Return each candidate's mean score, from (candidates, inner folds) of scores."""
    return np.mean(scores, axis=1)


def solve_chosen(task: Task, candidates: Sequence[Model], choices: IntArray) -> Iterator[Batch]:
    """Yield the batches of the task's folds, each solved with the candidate that it has chosen.

    `choices` is (folds,) of positions in `candidates`. A fold that is `UNSURE` is in no batch.
    """
    for choice in np.unique(choices[choices != UNSURE]):
        yield from on_folds(task, np.flatnonzero(choices == choice), models=[candidates[choice]])


@dataclass(frozen=True)
class InnerSearch:
    """The search that a model such as `LassoCV` runs on the training rows of each outer fold."""

    cv: Any
    """The estimator's own `cv`, as the user gave it."""
    scoring: str
    margin: float
    """The relative difference between two scores that the candidates' tolerance could close."""
    total: Callable[[FloatArray], FloatArray]
    """From (candidates, inner folds) of scores to what is compared, rounded as in scikit-learn."""
    class_weight: ClassWeight = None
    """Applied to the outer fold's rows, before they are split."""

    def choose(self, task: Task, candidates: Sequence[Model]) -> IntArray:
        """Return the position of each outer fold's best candidate, (folds,).

        Of several that tie, the first wins. A fold is `UNSURE` if it lacks a class, or if rounding
        could change its choice.
        """
        if not METRICS[self.scoring].suits(task.n_classes):
            raise Declined(f"scoring={self.scoring!r} does not suit this y")
        if self.scoring == "f1" and not np.array_equal(np.asarray(task.classes), [0, 1]):
            raise Declined("scoring='f1' is fast on the labels 0 and 1")
        choices = np.full(len(task.folds), UNSURE)
        if task.n_classes:
            pending = np.flatnonzero(task.folds.trains_on_all(task.target, task.n_classes))
        else:
            pending = indices(len(choices))
        if len(pending) == 0:
            return choices

        n_columns = task.maps.width if task.maps else task.rows.n_columns
        first_inner_folds = self._split(task, task.folds.train(pending[0]))
        routes = task.planner.choose(joining_routes(first_inner_folds, n_columns))
        if routes[0].name is RouteName.JOINED and len(pending) > 1:
            for outer_folds in split_evenly(pending, size=_JOINED_FOLDS):
                choices[outer_folds] = self._choose_together(task, candidates, outer_folds)
            # Among the rows of other folds, whose columns may differ, rounding looks worse than
            # it is. So the folds that are still `UNSURE` get a second try alone.
            pending = pending[choices[pending] == UNSURE]
        for one_fold in split_evenly(pending, size=1):
            choices[one_fold] = self._choose_together(task, candidates, one_fold)
        return choices

    def _split(self, task: Task, train: IntArray) -> Folds:
        """Return the inner folds of one outer fold. Their rows are positions in `train`."""
        y = task.target[train]
        codes = y if task.n_classes else None
        with declining("the model's own cv fails"):
            splitter = check_cv(copy.deepcopy(self.cv), y, classifier=task.n_classes > 0)
            stand_in_X = train[:, None]  # a splitter reads only its length
            folds = make_folds(splitter, stand_in_X, y, len(y), codes, split_params={})
        if folds.has_empty_training or not folds.test_sets.sizes.all():
            raise Declined("a fold of the model's own cv is empty")
        return folds

    def _choose_together(
        self, task: Task, candidates: Sequence[Model], outer_folds: IntArray
    ) -> list[int]:
        """Return the choice of each of some outer folds, from one run on all their inner folds."""
        inner_task, n_inner_folds = self._inner_task(task, candidates, outer_folds)
        held_out, solved = self._solve_inner_folds(inner_task)
        metric = METRICS[self.scoring]
        scores = np.where(solved, [metric(candidate) for candidate in held_out], np.nan)
        if task.n_classes and self.scoring != "accuracy":
            # Where an inner fold holds out no row of a class, scikit-learn substitutes a value for
            # the undefined score. A NaN makes the outer fold `UNSURE`, so that it is refitted.
            lacks_a_class = (held_out[0].class_totals == 0).any(axis=1)
            scores[:, lacks_a_class] = np.nan
        by_outer_fold = np.split(indices(len(inner_task.folds)), np.cumsum(n_inner_folds)[:-1])
        return [self._best(scores, held_out, inner_folds) for inner_folds in by_outer_fold]

    def _inner_task(
        self, task: Task, candidates: Sequence[Model], outer_folds: IntArray
    ) -> tuple[Task, list[int]]:
        """Return one task for the inner folds of some outer folds, and how many each of them has.

        Its matrix is the training rows of those outer folds, laid end to end.
        """
        train = task.folds.train_lists(outer_folds)
        if task.maps:
            X = task.maps.fit_folds(outer_folds).rows(train)
        else:
            X = task.rows.take(train.rows)
        y = task.target[train.rows]
        splits = [self._split(task, rows) for rows in train]
        if len(splits) == 1:
            folds = splits[0]
        else:
            positions = list(Segments(indices(len(X)), train.starts))
            folds = Folds.joined(splits, positions, len(X))

        weight = None
        if self.class_weight:
            factors = class_factors(self.class_weight, task.classes, train.tally(y, task.n_classes))
            weight = np.broadcast_to(factors, (len(train), task.n_classes))[train.list_numbers, y]
        inner_task = Task(
            models=candidates,
            rows=Rows(X, task.rows.workers),
            target=y,
            classes=task.classes,
            folds=folds,
            weight=weight,
            rtol=task.rtol,
            planner=task.planner,
            budget=task.budget,
            wants_only_labels=task.n_classes > 0 and METRICS[self.scoring].methods == ("predict",),
        )
        return inner_task, [len(split) for split in splits]

    def _solve_inner_folds(self, inner_task: Task) -> tuple[list[HeldOut], BoolArray]:
        """Solve the inner folds, and return each candidate's held-out responses.

        The second result is (candidates, folds): whether the engine solved those folds accurately.
        """
        test_sets = inner_task.folds.test_sets
        n_candidates = len(inner_task.models)
        store = ResponseStore(test_sets)
        solved = np.zeros((n_candidates, len(test_sets)), dtype=bool)
        for batch in run_engine(inner_task):
            store.add_batch(batch)
            solved[np.ix_(batch.candidates, batch.folds)] = batch.status == Status.SOLVED

        weight = None
        if CLASS_WEIGHTS_REACH_INNER_SCORES and inner_task.weight is not None:
            weight = inner_task.weight[test_sets.rows]
        truth = HeldOut(
            test_sets, inner_task.target[test_sets.rows], {}, weight, inner_task.n_classes
        )
        outputs = [store.engine_output(candidate) for candidate in range(n_candidates)]
        any_output = next(filter(None, outputs), None)
        methods = METRICS[self.scoring].methods
        if any_output is None or not any(method in any_output.link for method in methods):
            raise Declined(f"the model can't be scored by {self.scoring!r} on its own folds")
        held_out = []
        for candidate, output in enumerate(outputs):
            output = output or any_output  # it has no solved fold, so its scores are not read
            values = output.values
            if not np.isfinite(values).all():
                row_is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
                solved[candidate] &= test_sets.reduce(np.asarray(row_is_finite), np.logical_and)
                values = np.nan_to_num(values)
            held_out.append(replace(truth, responses=Responses(values, output.link)))
        return held_out, solved

    def _best(self, scores: FloatArray, held_out: Sequence[HeldOut], inner_folds: IntArray) -> int:
        """Return the candidate that scores best on one outer fold's `inner_folds`, or `UNSURE`.

        `scores` is (candidates, all inner folds), and `held_out` has each candidate's responses. A
        near tie is `UNSURE` under a continuous metric. Under a discrete one, scikit-learn's own
        function breaks it. Any unsolved inner fold also makes it `UNSURE`.
        """
        totals = self.total(np.ascontiguousarray(scores[:, inner_folds]))
        if not np.isfinite(totals).all():
            return UNSURE
        is_discrete = self.scoring in _DISCRETE_METRICS
        margin = _DISCRETE_MARGIN if is_discrete else self.margin
        near_best = np.flatnonzero(totals >= totals.max() - margin * np.abs(totals.max()))
        # Unweighted accuracy is a ratio of two counts, so it is rounded just as scikit-learn's is.
        is_exact = self.scoring == "accuracy" and held_out[0].weight is None
        if len(near_best) == 1 or is_exact:
            return int(totals.argmax())
        if not is_discrete:
            return UNSURE
        exact_scores = [
            [self._scikit_learn_score(held_out[candidate], fold) for fold in inner_folds]
            for candidate in near_best.tolist()
        ]
        return int(near_best[self.total(np.array(exact_scores)).argmax()])

    def _scikit_learn_score(self, held_out: HeldOut, fold: int) -> float:
        """Return one inner fold's score by scikit-learn's own function, to break a tie."""
        rows = slice(held_out.folds.starts[fold], held_out.folds.starts[fold + 1])
        method = METRICS[self.scoring].methods[0]
        response = held_out.responses[method][rows]
        weight = None if held_out.weight is None else held_out.weight[rows]
        score = _DISCRETE_METRICS[self.scoring]
        return float(score(held_out.truth[rows], response, sample_weight=weight))
