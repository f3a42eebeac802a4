"""The metrics of `evaluate`: per fold, and pooled over each repeat's held-out rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer_names

from fastcv.arrays import FloatArray
from fastcv.errors import warn
from fastcv.metrics.catalogue import Metric, deviance, metric_named
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import is_ranking, join_folds
from fastcv.results.details import Details
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.scorers import Measure, Replay, metric_of_scorer
from fastcv.runner.plan.searches import always_has, is_search
from fastcv.runner.plan.target import Target
from fastcv.runner.score.predictions import Collected
from fastcv.runner.score.ranking import Scored, held_out
from fastcv.runner.score.second_run import ranking_of
from fastcv.warning_filters import raising


@dataclass(frozen=True)
class Pooled:
    """One of fastcv's metrics, or else a scikit-learn scorer."""

    metric: Metric | None
    scorer: Any
    method: str | None
    """The response that it is computed from; None if it needs the fitted estimator."""
    ranks: bool = False
    """Whether it compares the scores of different rows."""

    def of(self, target: Target, held: HeldOut) -> FloatArray:
        """NaN where it is undefined."""
        return self._values(target, held)[0]

    def of_repeats(self, target: Target, pooled: HeldOut) -> FloatArray:
        """As `of`, but an error on every repeat is raised, as the scorer is then at fault."""
        values, errors = self._values(target, pooled)
        if len(errors) == len(values):
            raise errors[0]
        return values

    def _values(self, target: Target, held: HeldOut) -> tuple[FloatArray, list[ValueError]]:
        if self.metric is not None:
            return self.metric(held), []
        replay = Replay.of(target, held.responses)
        truth = target.as_given(held.truth)
        values = np.full(len(held.folds), np.nan)
        errors = []
        with raising(UndefinedMetricWarning):
            for fold in range(len(values)):
                positions = np.arange(*held.folds.starts[fold : fold + 2])
                try:
                    values[fold] = self.scorer(replay, positions, truth[positions])
                except UndefinedMetricWarning:
                    pass
                except ValueError as error:
                    errors.append(error)
        return values, errors


def pooled_form(estimator: Any, measure: Measure, target: Target | None) -> Pooled:
    """fastcv's own metric of that name if there is one, or else the scorer."""
    name = measure.name or ""
    metric = metric_named(name, target.n_classes if target else 0)
    if name == "tweedie_deviance":
        metric = deviance(_power_of(estimator))
    if metric is not None and target is not None and metric.suits(target.n_classes):
        method = _first_method(estimator, name, metric.methods)
        return Pooled(metric, None, method, is_ranking(metric))
    if metric is not None and (target is not None or name not in get_scorer_names()):
        raise ValueError(_mismatch(name, metric, target))
    if measure.methods is None or measure.spec is None or target is None:
        return Pooled(None, measure.scorer, None)
    method = _first_method(estimator, measure.spec, measure.methods)
    metric = metric_of_scorer(measure, target.n_classes)
    return Pooled(metric, measure.scorer, method, measure.ranks)


def _power_of(estimator: Any) -> float:
    if hasattr(estimator, "steps"):
        return _power_of(estimator.steps[-1][1])
    if not hasattr(estimator, "power"):
        raise ValueError(
            "'tweedie_deviance' takes its power from a TweedieRegressor; for another model, use "
            "'poisson_deviance', 'gamma_deviance' or make_scorer(mean_tweedie_deviance, power=...)"
        )
    return float(estimator.power)


def _mismatch(name: str, metric: Metric, target: Target | None) -> str:
    if metric.task == "numbers":
        return f"the metric {name!r} needs a regressor and a numeric y"
    if target is None or target.n_classes == 0:
        return f"the metric {name!r} needs a classifier and one column of class labels"
    others = sorted(other for other in get_scorer_names() if other.startswith(f"{name}_"))
    hint = (
        f"; try {' or '.join(map(repr, others[-2:] if name == 'roc_auc' else others[:2]))}"
        if others
        else ""
    )
    return f"the metric {name!r} needs two classes, and y has {target.n_classes}{hint}"


def _first_method(estimator: Any, spec: Any, methods: tuple[str, ...]) -> str:
    for method in methods:
        if always_has(estimator, method):
            return method
    whose = "a candidate of the search" if is_search(estimator) else "the model"
    raise ValueError(f"the metric {spec!r} needs {' or '.join(methods)}, which {whose} lacks")


def score_collected(
    plan: Plan, collected: Collected, measures: Mapping[str, Pooled], positive: int
) -> tuple[dict[str, FloatArray], dict[str, FloatArray], Details]:
    """The scores of each fold and of each repeat, and what a result keeps."""
    request = plan.request
    folds = request.folds
    target = request.target
    fold_scores = dict.fromkeys(measures, np.empty(0)) | collected.scores
    pooled_scores = {name: np.full(len(folds.repeats), np.nan) for name in measures}
    kept = np.flatnonzero(collected.fitted)
    metrics = {name: measure.metric for name, measure in measures.items()}
    if target is None:
        return fold_scores, pooled_scores, Details(folds, kept, metrics, None, None, None)
    held, firsts = held_out(request, Scored(collected.responses, collected.fitted))
    held = replace(held, positive=positive)
    pooled = join_folds(held, firsts)
    ranking_names = tuple(name for name, measure in measures.items() if measure.ranks)
    ranking = ranking_of(plan, collected, held, firsts, at_once=bool(ranking_names))
    for name, measure in measures.items():
        if not measure.method:
            continue
        if measure.ranks and ranking:
            score = measure.metric or partial(measure.of_repeats, target)
            by_pool = ranking.ranked.scores(score)
        else:
            by_pool = np.full(len(firsts) - 1, np.nan)
            by_pool[np.diff(firsts) > 0] = measure.of_repeats(target, pooled)
        pooled_scores[name][:] = by_pool  # one pool may span all the repeats
        if measure.metric and (reason := measure.metric.why_undefined(held)):
            warn(f"{name} is NaN: {reason}.", UndefinedMetricWarning)
        fold_scores[name] = values = measure.of(target, held)
        if len(kept) < len(folds):
            fold_scores[name] = np.full(len(folds), np.nan)
            fold_scores[name][kept] = values
    groups = request.split_params.get("groups")
    details = Details(
        folds=folds,
        kept=kept,
        metrics=metrics,
        held=held,
        classes=target.classes,
        leverage=collected.leverage,
        groups=None if groups is None else np.array(groups),
        scorers={name: partial(m.of, target) for name, m in measures.items() if m.method},
        whole=collected.whole,
        ranking=ranking,
        ranking_names=ranking_names,
        pool_starts=folds.pool_starts,
    )
    return fold_scores, pooled_scores, details
