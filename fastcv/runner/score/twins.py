"""Scores an engine's responses on many folds at once, as scikit-learn's scorer would on each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices
from fastcv.compat.versions import BRIER_TAKES_MANY_CLASSES, is_untested
from fastcv.errors import Declined
from fastcv.metrics.catalogue import METRICS, Metric
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import Ranked
from fastcv.preprocessing.pipelines import usable_weight
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import Measure, Replay, metric_of_scorer, run_scorer
from fastcv.runner.plan.target import Target
from fastcv.tables import cut_params, take_rows


def name_of(measure: Measure, target: Target | None) -> str | None:
    """The metric's name, which for an estimator's own `score` depends on what it predicts."""
    if measure.spec is None and target is not None:
        return "accuracy" if target.n_classes else "r2"
    return measure.name


@dataclass(frozen=True)
class Twinned:
    """A measure, and its twin: the metric of fastcv's that gives the same, if there is one."""

    request: Request
    measure: Measure
    target: Target
    own_score: Metric | None = None
    """The estimator's `score`, if that is the measure and it is neither accuracy nor R²."""

    @cached_property
    def twin(self) -> Metric | None:
        target = self.target
        name = name_of(self.measure, self.target)
        twin = METRICS.get(name or "")
        params = self.measure.params
        if twin is None or not twin.suits(target.n_classes) or set(params) - {"sample_weight"}:
            return None
        if params.get("sample_weight") is not None and self._weight is None:
            return None
        # With labels other than these, scikit-learn's choice of the positive class is its own.
        plain = target.position_of(1) == 1 or self.measure.positive is not None
        if name == "neg_brier_score":
            return twin if (plain if target.n_classes == 2 else BRIER_TAKES_MANY_CLASSES) else None
        return twin if plain or not twin.uses_positive else None

    @cached_property
    def _weight(self) -> FloatArray | None:
        try:
            return usable_weight(self.measure.params["sample_weight"], self.request.folds.n_rows)
        except (KeyError, Declined):
            return None

    def __call__(self, held: HeldOut, solved: BoolArray) -> FloatArray:
        """One value for each fold. Only those that are solved have a meaning."""
        if self.own_score is not None:
            if self.twin is None:
                raise Declined("the model's score is given weights that fastcv can't use")
            weight = None if self._weight is None else self._weight[held.folds.rows]
            return self.own_score(replace(held, weight=weight))
        if self.twin is not None:
            values = self._by_twin(self.twin, held, solved)
            first = np.flatnonzero(solved)[:1] if is_untested() else ()
            if all(np.isclose(values[f], self._ask_scorer(held, f), equal_nan=True) for f in first):
                return values
        values = np.full(len(held.folds), np.nan)
        values[solved] = [self._ask_scorer(held, fold) for fold in np.flatnonzero(solved).tolist()]
        return values

    def of_ranked(self, ranked: Ranked) -> FloatArray:
        """A ranking measure's value in each repeat."""
        area = metric_of_scorer(self.measure, self.target.n_classes)
        unusable = self.measure.params.get("sample_weight") is not None and self._weight is None
        if area is None or unusable or set(self.measure.params) - {"sample_weight"}:
            return ranked.scores(lambda held: self(held, np.ones(len(held.folds), dtype=bool)))
        if self._weight is not None:
            weighted = replace(ranked.held, weight=self._weight[ranked.held.folds.rows])
            ranked = replace(ranked, held=weighted)
        return ranked.scores(area)

    def _by_twin(self, twin: Metric, held: HeldOut, solved: BoolArray) -> FloatArray:
        if self._weight is not None:
            held = replace(held, weight=self._weight[held.folds.rows])
        if self.measure.positive is not None:
            held = replace(held, positive=self.measure.positive)
        seen = held
        if self.measure.name == "neg_log_loss" and held.n_classes == 2:
            second = held.responses["predict_proba"][:, 1]  # all that the scorer is given
            seen = replace(held, responses={"predict_proba": np.column_stack([1 - second, second])})
        values = twin(seen)
        if twin.methods != ("predict",):
            # scikit-learn refuses some of these on a fold that lacks a class.
            strict = self.measure.name != "neg_brier_score" or held.n_classes > 2
            values[strict & (held.actual == 0).any(axis=1)] = np.nan
        self._fill_undefined(held, values, np.flatnonzero(solved & np.isnan(values)))
        return values

    def _fill_undefined(self, held: HeldOut, values: FloatArray, undefined: IntArray) -> None:
        """scikit-learn answers 0, NaN or an error by what a fold lacks, so ask once per kind."""
        if len(undefined) == 0:
            return
        traits = [held.folds.sizes[:, None] > 1, held.total_weight[:, None] > 0]
        traits += [held.actual > 0, held.predicted > 0] if held.n_classes else []
        if held.n_classes and held.weight is not None:
            traits.append(replace(held, weight=None).actual > 0)
        kinds = np.packbits(np.hstack(traits)[undefined], axis=1)
        while len(undefined):
            alike = (kinds == kinds[0]).all(axis=1)
            answer = self._ask_scorer(held, undefined[0])
            if not (np.isnan(answer) or answer in (0.0, self.request.options.error_score)):
                alike[1:] = False
            values[undefined[alike]] = answer
            undefined = undefined[~alike]
            kinds = kinds[~alike]

    def _ask_scorer(self, held: HeldOut, fold: int) -> float:
        request = self.request
        rows = held.folds[fold]
        return run_scorer(
            replace(self.measure, may_expand=False),
            Replay.of(self.target, held.responses),
            held.folds.starts[fold] + indices(len(rows)),
            take_rows(request.y, rows),
            cut_params(self.measure.params, request.folds.n_rows, rows),
            request.options.error_score,
        )
