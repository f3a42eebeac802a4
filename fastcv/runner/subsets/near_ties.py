"""Says how near two mean scores can be before only scikit-learn's own can tell which is higher."""

from __future__ import annotations

from enum import Enum, auto

import numpy as np

from fastcv.arrays import BoolArray, FloatArray
from fastcv.metrics.catalogue import METRICS, NEGATED
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.scorers import SINGLE
from fastcv.runner.score.scorer import metric_name
from fastcv.runner.subsets.lines import reads_only_labels, scorer_for

# Two ways to work out one score from the same labels or ranks agree to this.
_ROUNDING = 1e-13
# How far a converged fit by scikit-learn is from the optimum, where it is iterative.
_ORACLE_ERROR = 1e-10
# A score changes by at most about this many times the error of the values, in its own units.
_SENSITIVITY = 10

NO_SCORES = (
    "No subset of the features has a score on every fold, so none can be chosen. Fits or scores "
    "failed, as the warnings say, or the metric has no value on some fold."
)
"""The error where every mean is NaN. scikit-learn's selectors then choose by position."""


class TieBreak(Enum):
    """What gives scikit-learn's own score, to the last bit."""

    NOTHING = auto()
    """Ours is the same already."""
    SCORER = auto()
    """Its scorer, on our responses: the score reads only labels or ranks."""
    REFITS = auto()
    FIRST = auto()
    """It has no such score, as it pools none. Nearly equal scores count as equal."""


class NearTies:
    """The precision of the scores of a plan's one measure.

    Attributes
    ----------
    tie_break : TieBreak
    engine_error : float
        The error of values that the ordinary engine or its contract vouches for.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        measure = plan.needs.measures[SINGLE]
        self._name = metric_name(measure, plan.request.target)
        self._is_discrete = reads_only_labels(plan) or measure.ranks
        self._least_error = _ROUNDING
        self.engine_error = 1e-9
        if plan.groups and not plan.models[0].is_direct:
            self._least_error = _ORACLE_ERROR
            self.engine_error = max(plan.request.options.rtol, plan.models[0].tolerance)

        if measure.pooled:
            self.tie_break = TieBreak.FIRST
        elif not plan.groups or plan.needs.why_estimators:
            self.tie_break = TieBreak.NOTHING
        elif not self._is_discrete:
            self.tie_break = TieBreak.REFITS
        else:
            scorer = scorer_for(plan, measure)
            is_plain_accuracy = self._name == "accuracy" and scorer.weight is None
            is_exact = scorer.metric is None or is_plain_accuracy
            self.tie_break = TieBreak.NOTHING if is_exact else TieBreak.SCORER

    def margins(self, means: FloatArray, errors: FloatArray | float) -> FloatArray:
        """Return how far scikit-learn's mean scores may be from these, given the values' errors."""
        if self.tie_break is TieBreak.NOTHING:
            return np.zeros_like(means)
        unit = np.fmax(np.abs(np.nan_to_num(means, posinf=0.0, neginf=0.0)), self._unit())
        if self._is_discrete:
            return _ROUNDING * unit
        return _SENSITIVITY * np.maximum(errors, self._least_error) * unit

    def _unit(self) -> float:
        """Return the size of a useless model's loss, or 0 if only a score's own size is known."""
        target = self._plan.request.target
        assert target is not None
        if target.n_classes or self._name == "r2":
            return 1.0
        if self._name == NEGATED["mse"]:
            return float(target.values.var(axis=0).max())
        if self._name in (NEGATED["rmse"], NEGATED["mae"]):
            return float(target.values.std(axis=0).max())
        return 0.0

    def goes_to_first(self, scores: FloatArray) -> bool:
        """Return whether the first of some nearly tied subsets, which has these scores, just wins.

        It does if they are pooled, or if every fold has the highest score that there is.
        """
        metric = METRICS.get(self._name or "")
        is_perfect = metric is not None and metric.sign > 0 and bool((scores == 1).all())
        return is_perfect or self.tie_break is TieBreak.FIRST


def contenders(means: FloatArray, margins: FloatArray, among: BoolArray) -> BoolArray:
    """Return which of the marked means may be the highest of them. NaN never is."""
    among = among & ~np.isnan(means)
    if not among.any():
        return among
    return among & (means + margins >= (means - margins)[among].max())


def first_highest(means: FloatArray, *, skips_nan: bool) -> int:
    """Return the position of the first highest mean.

    scikit-learn takes a NaN for the highest if it comes first. Only `engine="refit"` copies that.
    """
    if np.isnan(means).all() or (np.isnan(means[0]) and not skips_nan):
        return 0
    return int(np.nanargmax(means))
