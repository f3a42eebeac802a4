"""Scores held-out responses by one metric, on many folds at once.

Where fastcv has the metric, that scores all folds in one call. Otherwise scikit-learn's scorer is
called on each fold, with a `Replay` of the responses in place of a fitted estimator.

*Responses* are the outputs of a model's methods, such as `predict_proba`. A *measure* is one metric
of `scoring`. A *pool* is the folds whose held-out rows are scored together, usually one repeat.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices
from fastcv.compat.versions import BRIER_TAKES_MANY_CLASSES, is_untested
from fastcv.errors import Declined
from fastcv.metrics.catalogue import METRICS, Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import RankedSets
from fastcv.preprocessing.pipelines import usable_weight
from fastcv.runner.execute.run_scorer import Replay, run_scorer
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import Measure, metric_of_scorer
from fastcv.runner.plan.target import Target
from fastcv.runner.score.single_rows import score_single_rows
from fastcv.tables import cut_params, take_rows
from fastcv.warning_filters import raising


@dataclass(frozen=True)
class ResponseScorer:
    """Scores held-out responses by one measure. A score that is undefined is NaN."""

    measure: Measure
    target: Target
    metric: Metric | None
    """fastcv's own function for the measure, or None to call the measure's scorer on each fold."""
    ranking_metric: Metric | None = None
    """Likewise, for `score_ranked`."""
    weight: FloatArray | None = None
    """(rows of X,): the rows' weights in those metrics."""

    def score(self, held_out: HeldOut, wanted: BoolArray | None = None) -> FloatArray:
        """Return each fold's score, (folds,). Those outside the mask `wanted` have no meaning."""
        if self.metric is None and held_out.folds.single_rows and not self.measure.params:
            return score_single_rows(self.measure, held_out, wanted, ask=self._scorer_values)
        scores, _ = self._scores_and_errors(held_out, wanted)
        return scores

    def score_pools(self, pools: HeldOut, wanted: BoolArray | None = None) -> FloatArray:
        """Return each pool's score, (pools,). `pools` has the rows of each pool as one fold.

        A scorer may refuse a small fold, but one that refuses every pool is at fault. Its error is
        then raised.
        """
        scores, errors = self._scores_and_errors(pools, wanted)
        if errors and len(errors) == len(scores):
            raise errors[0]
        return scores

    def score_ranked(self, ranked: RankedSets) -> FloatArray:
        """Return each pool's score by a measure that ranks rows, such as AUC, (pools,)."""
        if self.ranking_metric is None:
            return ranked.scores(self.score_pools)
        if self.weight is not None:
            ranked = replace(ranked, held=self._weighted(ranked.held))
        return ranked.scores(self.ranking_metric)

    def _scores_and_errors(
        self, held_out: HeldOut, wanted: BoolArray | None
    ) -> tuple[FloatArray, list[ValueError]]:
        """Return each fold's score, and the errors with which the scorer refused any folds."""
        if wanted is None:
            wanted = np.broadcast_to(True, len(held_out.folds))
        if self.metric is not None:
            scores = self._by_metric(self.metric, self._weighted(held_out), wanted)
            if scores is not None:
                return scores, []
        scores = np.full(len(held_out.folds), np.nan)
        folds = np.flatnonzero(wanted)
        scores[folds], errors = self._by_scorer(held_out, folds)
        return scores, errors

    def _scorer_values(self, held_out: HeldOut, folds: IntArray) -> FloatArray:
        """Return the scorer's own score of each of these folds."""
        scores, _ = self._by_scorer(held_out, folds)
        return scores

    def _weighted(self, held_out: HeldOut) -> HeldOut:
        if self.weight is None:
            return held_out
        return replace(held_out, weight=self.weight[held_out.folds.rows])

    def _by_metric(self, metric: Metric, held_out: HeldOut, wanted: BoolArray) -> FloatArray | None:
        """Return each fold's value of fastcv's metric. A subclass gives None to use the scorer."""
        return metric(held_out)

    def _by_scorer(self, held_out: HeldOut, folds: IntArray) -> tuple[FloatArray, list[ValueError]]:
        """Call the scorer on each of these folds. Return the scores, and the errors it raised."""
        replay = Replay.of(self.target, held_out.responses)
        truth = self.target.as_given(held_out.truth)
        starts = held_out.folds.starts
        scores = np.full(len(folds), np.nan)
        errors = []
        with raising(UndefinedMetricWarning):
            for number, fold in enumerate(folds.tolist()):
                positions = np.arange(starts[fold], starts[fold + 1])
                try:
                    scores[number] = self.measure.scorer(replay, positions, truth[positions])
                except UndefinedMetricWarning:
                    pass
                except ValueError as error:
                    errors.append(error)
        return scores, errors


@dataclass(frozen=True)
class _DropInScorer(ResponseScorer):
    """Where a score is undefined, gives what scikit-learn does: 0, NaN or `error_score`."""

    request: Request = field(kw_only=True)

    def _by_metric(self, metric: Metric, held_out: HeldOut, wanted: BoolArray) -> FloatArray | None:
        """Return the metric's values, with the scorer's own wherever they are undefined.

        On a scikit-learn newer than any tested, return None if the scorer disagrees on a fold.
        """
        name = self.measure.name
        if self.measure.positive is not None:
            held_out = replace(held_out, positive=self.measure.positive)
        if name == "neg_log_loss" and held_out.n_classes == 2:
            scores = metric(_from_second_probability(held_out))
        else:
            scores = metric(held_out)
        if metric.methods != ("predict",):
            # scikit-learn refuses some of these on a fold that lacks a class, so it is asked.
            lacks_a_class = (held_out.class_totals == 0).any(axis=1)
            is_binary_brier = name == "neg_brier_score" and held_out.n_classes <= 2
            if not is_binary_brier:
                scores[lacks_a_class] = np.nan
        self._fill_undefined(held_out, scores, np.flatnonzero(wanted & np.isnan(scores)))
        if is_untested() and wanted.any():
            fold = int(wanted.argmax())
            if not np.isclose(scores[fold], self._call_scorer(held_out, fold), equal_nan=True):
                return None
        return scores

    def _fill_undefined(self, held_out: HeldOut, scores: FloatArray, undefined: IntArray) -> None:
        """Write the scorer's own answers into `scores`, for the folds numbered in `undefined`.

        scikit-learn answers 0, NaN or an error by what a fold lacks. So it is asked about one
        fold of each kind, unless its answer is a real score, which holds for that fold alone.
        """
        if len(undefined) == 0:
            return
        kinds = np.packbits(_what_folds_have(held_out)[undefined], axis=1)
        while len(undefined):
            answer = self._call_scorer(held_out, undefined[0])
            shares_answer = (kinds == kinds[0]).all(axis=1)
            is_stand_in = np.isnan(answer) or answer in (0.0, self.request.options.error_score)
            if not is_stand_in:
                shares_answer[1:] = False
            scores[undefined[shares_answer]] = answer
            undefined = undefined[~shares_answer]
            kinds = kinds[~shares_answer]

    def _by_scorer(self, held_out: HeldOut, folds: IntArray) -> tuple[FloatArray, list[ValueError]]:
        """Call the scorer on each of these folds. `error_score` has dealt with any errors."""
        scores = [self._call_scorer(held_out, fold) for fold in folds.tolist()]
        return np.array(scores, dtype=np.float64), []

    def _call_scorer(self, held_out: HeldOut, fold: int) -> float:
        """Return one fold's score as scikit-learn gets it: from the user's y and parameters."""
        request = self.request
        rows = held_out.folds[fold]
        return run_scorer(
            measure=replace(self.measure, may_expand=False),
            estimator=Replay.of(self.target, held_out.responses),
            X=held_out.folds.starts[fold] + indices(len(rows)),
            y=take_rows(request.y, rows),
            params=cut_params(self.measure.params, request.folds.n_rows, rows),
            error_score=request.options.error_score,
        )


def _from_second_probability(held_out: HeldOut) -> HeldOut:
    """Return two classes' probabilities as 1 − p and p, as a scorer is given only the second."""
    second = held_out.responses["predict_proba"][:, 1]
    return replace(held_out, responses={"predict_proba": np.column_stack([1 - second, second])})


def _what_folds_have(held_out: HeldOut) -> BoolArray:
    """Return (folds, traits): whether each has several rows, any weight, and each class.

    A class is looked for among the true labels and among the predicted ones. Folds with equal
    traits get the same stand-in from scikit-learn for an undefined score.
    """
    traits = [held_out.folds.sizes[:, None] > 1, held_out.total_weight[:, None] > 0]
    if held_out.n_classes:
        traits += [held_out.class_totals > 0, held_out.predicted > 0]
        if held_out.weight is not None:  # a class may have rows but no weight
            traits.append(replace(held_out, weight=None).class_totals > 0)
    return np.hstack(traits)


def drop_in_scorer(
    request: Request, measure: Measure, target: Target, model_score: Metric | None = None
) -> ResponseScorer:
    """Return the scorer whose values are those that scikit-learn would give for each fold.

    `model_score` is the metric of the estimator's `score` method, if that is neither accuracy nor
    R². No scorer can replay it, so `Declined` is raised if it is needed with unusable weights.
    """
    metric = None
    ranking_metric = None
    weight = None
    try:
        weight = _scoring_weight(measure, request.folds.n_rows)
    except Declined:
        pass  # only the scorer knows what to do with its parameters
    else:
        metric = _equivalent_metric(measure, target)
        if measure.pooled:
            ranking_metric = metric_of_scorer(measure, target.n_classes)
    if measure.spec is not None or model_score is None:
        return _DropInScorer(measure, target, metric, ranking_metric, weight, request=request)
    if metric is None:
        raise Declined("the model's score is given weights that fastcv can't use")
    return ResponseScorer(measure, target, model_score, weight=weight)


def _scoring_weight(measure: Measure, n_rows: int) -> FloatArray | None:
    """Return the measure's weights, (rows,). Raise `Declined` for any other kind of parameter."""
    if set(measure.params) - {"sample_weight"}:
        raise Declined("fastcv's metrics take no parameter but sample_weight")
    weight = measure.params.get("sample_weight")
    if weight is None:
        return None
    return usable_weight(weight, n_rows)


def _equivalent_metric(measure: Measure, target: Target) -> Metric | None:
    """Return fastcv's metric that gives the same values as the measure's scorer, or None."""
    name = metric_name(measure, target)
    metric = METRICS.get(name or "")
    if metric is None or not metric.suits(target.n_classes):
        return None
    if name == "neg_brier_score" and target.n_classes != 2:
        return metric if BRIER_TAKES_MANY_CLASSES else None
    if name == "neg_brier_score" or metric.uses_positive:
        # Unless the second label is 1, scikit-learn has its own ways to choose the positive class.
        knows_positive = measure.positive is not None or target.position_of(1) == 1
        return metric if knows_positive else None
    return metric


def metric_name(measure: Measure, target: Target | None) -> str | None:
    """Return the measure's name, if it has one. An estimator's own `score` is accuracy or R²."""
    if measure.spec is None and target is not None:
        return "accuracy" if target.n_classes else "r2"
    return measure.name
