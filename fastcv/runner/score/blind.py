"""Finds the metrics by which a search could not tell its candidates apart, and pools them.

R² and AUC have no value on a fold of one row, and MCC is 0 there whatever is predicted. Which
metrics are like that is found out before any fit, by scoring made-up predictions.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import RegressorMixin, is_classifier
from sklearn.metrics import d2_tweedie_score, make_scorer

from fastcv.arrays import Array, IntArray, Segments, indices
from fastcv.errors import warn
from fastcv.metrics.catalogue import METRICS
from fastcv.preprocessing.parameters import kind_of
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import Measure, PooledScoring, Replay, read_measures, run_scorer
from fastcv.runner.plan.target import Target
from fastcv.tables import cut_params, take_rows
from fastcv.warning_filters import ignoring

# Of the kinds of folds, this many with the fewest classes are tried, and as many with the most.
_KINDS_TRIED = 4
# A metric is taken to have a pooled value if it has one on this many rows of each class.
_ROWS_TRIED = 20
_POWERS = {"sklearn.PoissonRegressor": 1, "sklearn.GammaRegressor": 2}
_SCORE_BY_INNER_MODEL = ("sklearn.RFE", "sklearn.RFECV", "sklearn.RANSACRegressor")


def pool_blind_metrics(request: Request) -> tuple[Request, list[str]]:
    """The request with each blind metric pooled over a repeat's rows, and their names."""
    target = request.target
    doubtful = may_be_blind(request)
    if target is None or not doubtful or not (kinds := kinds_of_folds(request)):
        return request, []
    if _mixes_kinds(request):
        return request, []
    folds = list(kinds.values())
    folds = list(dict.fromkeys(folds[:_KINDS_TRIED] + folds[-_KINDS_TRIED:]))
    measures = dict(request.measures)
    names = []
    for key, measure in doubtful.items():
        # A parameter or response that the model lacks is reported by its fit or its scoring.
        with suppress(ValueError):
            if measure.spec is None:
                measure = _as_a_metric(request, measure)
            if measure.spec is not None and _is_blind(request, target, measure, folds):
                scoring = PooledScoring(measure.spec)
                (pooled,) = read_measures(request.candidate(0), scoring, target).values()
                measures[key] = replace(pooled, params=measure.params, may_expand=False)
                names.append(str(measure.spec))
    return replace(request, measures=measures), names


def warn_of_pooling(names: list[str]) -> None:
    """Say that a search ranks by these pooled metrics, if there are any."""
    if names:
        warn(
            f"Folds with one row, or without every class, give no {', '.join(names)} to rank "
            "candidates by. So the search takes it over all the held-out rows of a repeat. To ask "
            "for that without this warning, wrap the metric in fastcv.pooled()."
        )


def kinds_of_folds(request: Request) -> dict[Hashable, int]:
    """One fold for each kind of held-out part, from the poorest. Empty if no part lacks anything.

    A part's kind is whether it has several rows, and which classes it has or whether y varies.
    """
    tests = request.folds.tests
    target = request.target
    if target is None or not tests.sizes.all():
        return {}
    truth = target.values[tests.rows]
    if tests.single_rows:
        codes, folds = np.unique(truth if target.n_classes else 0, return_index=True)
        return dict(zip(codes.tolist(), folds.tolist(), strict=True))
    if target.n_classes:
        has = tests.tally(truth, target.n_classes) > 0
    else:
        has = tests.reduce(truth, np.maximum) > tests.reduce(truth, np.minimum)
    if has.all():
        return {}
    kinds, folds = np.unique(np.column_stack([tests.sizes > 1, has]), axis=0, return_index=True)
    return {kinds[i].tobytes(): int(folds[i]) for i in np.argsort(kinds.sum(axis=1), kind="stable")}


def may_be_blind(request: Request) -> dict[str, Measure]:
    """The measures that could be pooled, and are not known to have a value on every fold."""
    target = request.target
    if target is None or target.n_classes == 1:
        return {}
    return {key: one for key, one in request.measures.items() if _needs_many_rows(one, target)}


def _mixes_kinds(request: Request) -> bool:
    """Whether the grid puts a regressor in a classifier's place, or the reverse."""
    classifies = is_classifier(request.estimator)
    for number, params in enumerate(request.candidates):
        if any(hasattr(value, "fit") for value in params.values()):
            with suppress(ValueError, AttributeError):  # its own fit reports what is wrong
                if is_classifier(request.candidate(number)) != classifies:
                    return True
    return False


def _needs_many_rows(measure: Measure, target: Target) -> bool:
    if measure.pooled or measure.methods is None:
        return False
    if measure.spec is None:
        return not target.n_classes  # a classifier's own score is accuracy
    known = METRICS.get(measure.name or "")
    # Some of scikit-learn's means over rows refuse the probabilities of a class that is not there.
    return known is None or not known.row_mean or known.methods != ("predict",)


def _as_a_metric(request: Request, own_score: Measure) -> Measure:
    """The metric that the `score` method of every candidate computes, if that is known."""
    swapping = [
        number
        for number, params in enumerate(request.candidates)
        if any(hasattr(value, "fit") or name.endswith("power") for name, value in params.items())
    ]
    others = sorted({*range(len(request.candidates))} - {*swapping})[:1]
    powers = {_power_of_score(request.candidate(number)) for number in swapping + others}
    if len(powers) > 1 or (power := powers.pop()) is None:
        return own_score
    spec = make_scorer(d2_tweedie_score, power=power) if power else "r2"
    (measure,) = read_measures(request.estimator, spec, request.target).values()
    return replace(measure, params=own_score.params)


def _power_of_score(model: Any) -> float | None:
    """The Tweedie power whose D² is the model's `score`. With 0 that is R²."""
    kind = kind_of(model)
    if kind in ("sklearn.Pipeline", "imblearn.Pipeline"):
        return _power_of_score(model.steps[-1][1])
    if kind in _SCORE_BY_INNER_MODEL:
        return 0 if model.estimator is None else _power_of_score(model.estimator)
    if kind == "sklearn.TweedieRegressor":
        return model.power
    if getattr(type(model), "score", None) is RegressorMixin.score:
        return 0
    return _POWERS.get(kind)


def _is_blind(request: Request, target: Target, measure: Measure, folds: list[int]) -> bool:
    """Whether the mean over folds can't rank candidates, while the pooled score can.

    Folds of one row spoil every classification metric that is not a mean over rows. The mean of
    their F1 scores, for example, only counts the true positives.
    """
    known = METRICS.get(measure.name or "")
    if request.folds.tests.single_rows and target.n_classes and known and not known.row_mean:
        return known.suits(target.n_classes) and measure.scorer is not None
    scores = np.array([_try(request, target, measure, request.folds.tests[f]) for f in folds])
    if _differ(scores) and np.isfinite(scores).any(axis=1).all():
        return False
    return _differ(_try(request, target, measure, _some_of_each_class(request, target))[None])


def _differ(scores: Array) -> bool:
    """Whether any line of scores for good and for bad predictions has two different numbers."""
    return bool(((scores[:, 0] != scores[:, 1]) & ~np.isnan(scores).any(axis=1)).any())


def _some_of_each_class(request: Request, target: Target) -> IntArray:
    """Among the rows that the first pool holds out. For numbers, some from across their range."""
    rows = request.folds.pools[0]
    if not target.n_classes:
        ordered = rows[np.argsort(target.values[rows, 0])]
        return ordered[np.unique(np.linspace(0, len(rows) - 1, _ROWS_TRIED).astype(int))]
    by_class = Segments.by_code(target.values[rows], target.n_classes)
    return rows[np.concatenate([members[:_ROWS_TRIED] for members in by_class])]


def _try(request: Request, target: Target, measure: Measure, rows: IntArray) -> Array:
    """The scores of good and of bad predictions for these rows. A failure has its `error_score`."""
    error_score = request.options.error_score
    scores = []
    for good in (True, False):
        with ignoring():
            scores.append(
                run_scorer(
                    replace(measure, may_expand=False),
                    Replay.of(target, _made_up(target, rows, good)),
                    indices(len(rows)),
                    take_rows(request.y, rows),
                    cut_params(measure.params, request.folds.n_rows, rows),
                    np.nan if error_score == "raise" else error_score,
                )
            )
    return np.array(scores, dtype=np.float64)


def _made_up(target: Target, rows: IntArray, good: bool) -> Mapping[str, Array]:
    """Responses that are all but right, or else far off."""
    truth = target.values[rows]
    stream = np.random.default_rng(0)
    if not target.n_classes:
        error = (1e-6 if good else 1e3) * (1 + np.abs(truth).max())
        return {"predict": truth + error * stream.uniform(1, 2, truth.shape)}
    logits = stream.uniform(size=(len(rows), target.n_classes))
    logits[indices(len(rows)), truth] += 3 if good else -3
    return {
        "predict": logits.argmax(axis=1),
        "predict_proba": softmax(logits, axis=1),
        "decision_function": logits[:, 1] - logits[:, 0] if target.n_classes == 2 else logits,
    }
