"""Finds the metrics by which a search's folds can't rank its candidates, and pools them.

R² and AUC have no value on a fold of one row, and MCC is 0 there whatever is predicted. Such a
metric is taken over all the held-out rows of a repeat instead, which is to *pool* it. Which metrics
are like that is found out before any fit, by scoring made-up predictions.

A *measure* is one metric of `scoring`. One whose `spec` is None stands for the estimator's own
`score`.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier
from sklearn.metrics import d2_tweedie_score, make_scorer

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.errors import warn
from fastcv.metrics.catalogue import METRICS
from fastcv.preprocessing.parameters import kind_of
from fastcv.runner.execute.run_scorer import Replay, run_scorer
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import Measure, PooledScoring, read_measures
from fastcv.runner.plan.target import Target
from fastcv.tables import cut_params, take_rows
from fastcv.warning_filters import ignoring

# Of the kinds of folds, this many with the fewest classes are tried, and as many with the most.
_KINDS_TRIED = 4
# A metric is taken to have a pooled value if it has one on this many rows of each class.
_ROWS_TRIED = 20
# Made-up numbers are off by about this much, relative to the largest y, if good and if bad.
_GOOD_ERROR = 1e-6
_BAD_ERROR = 1e3
# Made-up logits lie between 0 and 1. Moving the true class's by this much makes it win or lose.
_LOGIT_SHIFT = 3

_TWEEDIE_POWERS = {"sklearn.PoissonRegressor": 1, "sklearn.GammaRegressor": 2}
_SCORE_BY_INNER_MODEL = ("sklearn.RFE", "sklearn.RFECV", "fastcv.RFECV", "sklearn.RANSACRegressor")


def pool_unrankable_metrics(request: Request) -> tuple[Request, list[str]]:
    """Pool each metric whose mean over the folds can't rank candidates, where pooling helps.

    Returns the request with those measures pooled, and their names.
    """
    target = request.target
    suspects = measures_needing_many_rows(request)
    if target is None or not suspects:
        return request, []
    examples = list(kinds_of_folds(request).values())
    if not examples or _mixes_classifiers_and_regressors(request):
        return request, []
    trial_folds = list(dict.fromkeys(examples[:_KINDS_TRIED] + examples[-_KINDS_TRIED:]))

    measures = dict(request.measures)
    names = []
    for key, measure in suspects.items():
        # A parameter or response that the model lacks is reported by its fit or its scoring.
        with suppress(ValueError):
            if measure.spec is None:
                measure = _measure_of_score_method(request, measure)
            if measure.spec is not None and _needs_pooling(request, target, measure, trial_folds):
                scoring = PooledScoring(measure.spec)
                (pooled,) = read_measures(request.candidate(0), scoring, target).values()
                measures[key] = replace(pooled, params=measure.params, may_expand=False)
                names.append(str(measure.spec))
    return replace(request, measures=measures), names


def warn_of_pooling(names: list[str], chooser: str = "search") -> None:
    """Warn that a search or a selector ranks by these pooled metrics, if there are any."""
    if names:
        warn(
            f"Folds with one row, or without every class, give no {', '.join(names)} to rank "
            f"candidates by. So the {chooser} takes it over all the held-out rows of a repeat. To "
            "ask for that without this warning, wrap the metric in fastcv.pooled()."
        )


def kinds_of_folds(request: Request) -> dict[Hashable, int]:
    """Return a key for each kind of fold, with the number of the first fold of that kind.

    A fold's kind is whether it holds out several rows, and which classes those have or whether
    their y varies. The kinds that lack the most come first. If no fold lacks anything, the result
    is empty. One fold of a kind is enough to try a metric on.
    """
    test_sets = request.folds.test_sets
    target = request.target
    if target is None or not test_sets.sizes.all():
        return {}
    truth = target.values[test_sets.rows]
    if test_sets.single_rows:
        if not target.n_classes:
            return {0: 0}  # single numbers are all of one kind
        classes, first_folds = np.unique(truth, return_index=True)
        return dict(zip(classes.tolist(), first_folds.tolist(), strict=True))
    # For each fold: whether it has each class, or whether each column of y varies in it.
    if target.n_classes:
        variety = test_sets.tally(truth, target.n_classes) > 0
    else:
        variety = test_sets.reduce(truth, np.maximum) > test_sets.reduce(truth, np.minimum)
    if variety.all():
        return {}
    traits = np.column_stack([test_sets.sizes > 1, variety])
    kinds, first_folds = np.unique(traits, axis=0, return_index=True)
    poorest_first = np.argsort(kinds.sum(axis=1), kind="stable")
    return {kinds[kind].tobytes(): int(first_folds[kind]) for kind in poorest_first}


def measures_needing_many_rows(request: Request) -> dict[str, Measure]:
    """Return the measures that could be pooled, and may have no value on a small fold."""
    target = request.target
    if target is None or target.n_classes == 1:
        return {}
    return {
        key: measure
        for key, measure in request.measures.items()
        if _may_need_many_rows(measure, target)
    }


def _may_need_many_rows(measure: Measure, target: Target) -> bool:
    """Return whether the measure can be pooled, and may have no value on a small fold."""
    if measure.pooled or measure.methods is None:
        return False
    if measure.spec is None:
        return not target.n_classes  # a classifier's own score is accuracy
    metric = METRICS.get(measure.name or "")
    # Some of scikit-learn's means over rows refuse the probabilities of a class that is not there.
    return metric is None or not metric.row_mean or metric.methods != ("predict",)


def _swaps_an_estimator(params: Mapping[str, Any]) -> bool:
    return any(hasattr(value, "fit") for value in params.values())


def _mixes_classifiers_and_regressors(request: Request) -> bool:
    """Return whether the grid puts a regressor in a classifier's place, or the reverse.

    No one metric suits both, so nothing is then pooled.
    """
    classifies = is_classifier(request.estimator)
    for number, params in enumerate(request.candidates):
        if _swaps_an_estimator(params):
            with suppress(ValueError, AttributeError):  # its own fit reports what is wrong
                if is_classifier(request.candidate(number)) != classifies:
                    return True
    return False


def _measure_of_score_method(request: Request, measure: Measure) -> Measure:
    """Return the metric that the `score` method of every candidate computes.

    Pooling needs it by name or as a scorer. `measure` stands for that method. It is returned
    unchanged if the metric is unknown, or if it differs between candidates.
    """
    # Only a candidate that swaps a model or sets a Tweedie power can change the metric.
    changing = []
    unchanged = []
    for number, params in enumerate(request.candidates):
        if _swaps_an_estimator(params) or any(name.endswith("power") for name in params):
            changing.append(number)
        else:
            unchanged.append(number)
    powers = {_power_of_score(request.candidate(number)) for number in changing + unchanged[:1]}
    if len(powers) > 1 or None in powers:
        return measure
    (power,) = powers
    spec = "r2" if power == 0 else make_scorer(d2_tweedie_score, power=power)
    (explicit,) = read_measures(request.estimator, spec, request.target).values()
    return replace(explicit, params=measure.params)


def _power_of_score(model: BaseEstimator) -> float | None:
    """Return the Tweedie power whose D² is the model's `score`: 0 for R², and None if unknown."""
    kind = kind_of(model)
    if kind in ("sklearn.Pipeline", "imblearn.Pipeline"):
        _, final_step = model.steps[-1]
        return _power_of_score(final_step)
    if kind in _SCORE_BY_INNER_MODEL:
        if model.estimator is None:  # RANSAC's default is a linear regression
            return 0
        return _power_of_score(model.estimator)
    if kind == "sklearn.TweedieRegressor":
        return model.power
    if getattr(type(model), "score", None) is RegressorMixin.score:
        return 0
    return _TWEEDIE_POWERS.get(kind)


def _needs_pooling(
    request: Request, target: Target, measure: Measure, trial_folds: Sequence[int]
) -> bool:
    """Return whether the measure's mean over folds can't rank candidates, and its pooled value can.

    The mean can if each of the trial folds has a finite score, and some fold scores good and bad
    predictions differently.
    """
    test_sets = request.folds.test_sets
    metric = METRICS.get(measure.name or "")
    if test_sets.single_rows and target.n_classes and metric is not None and not metric.row_mean:
        # Folds of one row spoil every classification metric that is not a mean over rows. The mean
        # of their F1 scores, for example, only counts the true positives.
        return metric.suits(target.n_classes) and measure.scorer is not None
    fold_scores = [_good_and_bad_score(request, target, measure, test_sets[f]) for f in trial_folds]
    all_have_a_score = np.isfinite(fold_scores).any(axis=1).all()
    if all_have_a_score and any(_differ(scores) for scores in fold_scores):
        return False
    return _differ(_good_and_bad_score(request, target, measure, _varied_rows(request, target)))


def _differ(good_and_bad: FloatArray) -> bool:
    """Return whether two scores are different, and neither is NaN."""
    good, bad = good_and_bad
    return bool(good != bad) and not np.isnan(good_and_bad).any()


def _varied_rows(request: Request, target: Target) -> IntArray:
    """Return a few held-out rows to try a pooled score on: of each class, or across y's range."""
    rows = request.folds.pools[0]
    if not target.n_classes:
        by_value = rows[np.argsort(target.values[rows, 0])]
        return by_value[np.unique(np.linspace(0, len(rows) - 1, _ROWS_TRIED).astype(int))]
    by_class = Segments.by_code(target.values[rows], target.n_classes)
    return rows[np.concatenate([members[:_ROWS_TRIED] for members in by_class])]


def _good_and_bad_score(
    request: Request, target: Target, measure: Measure, rows: IntArray
) -> FloatArray:
    """Return the scores, (2,), of good and of bad made-up predictions for these rows.

    A scorer that fails gives `error_score`, or NaN if that is "raise".
    """
    error_score = request.options.error_score
    if error_score == "raise":
        error_score = np.nan
    scores = []
    for is_good in (True, False):
        with ignoring():
            score = run_scorer(
                measure=replace(measure, may_expand=False),
                estimator=Replay.of(target, _made_up_responses(target, rows, is_good)),
                X=indices(len(rows)),
                y=take_rows(request.y, rows),
                params=cut_params(measure.params, request.folds.n_rows, rows),
                error_score=error_score,
            )
        scores.append(score)
    return np.array(scores, dtype=np.float64)


def _made_up_responses(target: Target, rows: IntArray, is_good: bool) -> Mapping[str, Array]:
    """Return each method's output for these rows: all but right if `is_good`, or else far off."""
    truth = target.values[rows]
    rng = np.random.default_rng(0)
    if not target.n_classes:
        relative_error = _GOOD_ERROR if is_good else _BAD_ERROR
        error = relative_error * (1 + np.abs(truth).max())
        return {"predict": truth + error * rng.uniform(low=1, high=2, size=truth.shape)}
    logits = rng.uniform(size=(len(rows), target.n_classes))
    logits[indices(len(rows)), truth] += _LOGIT_SHIFT if is_good else -_LOGIT_SHIFT
    decision = logits
    if target.n_classes == 2:
        decision = logits[:, 1] - logits[:, 0]
    return {
        "predict": logits.argmax(axis=1),
        "predict_proba": softmax(logits, axis=1),
        "decision_function": decision,
    }
