"""Scores many *lines* of held-out responses at once. A line is one subset's, on the same folds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, Segments, indices
from fastcv.compat.versions import is_untested
from fastcv.metrics import regression
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.models.subset_contract import SubsetSolver
from fastcv.runner.execute.refit import quietly
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.scorers import SINGLE, Measure
from fastcv.runner.score.ranking import rank
from fastcv.runner.score.reruns import Rerun
from fastcv.runner.score.responses import RunResponses
from fastcv.runner.score.scorer import ResponseScorer, drop_in_scorer

# These also take predictions with a last axis of lines, which spares a copy of y for each.
_BROADCASTING = (regression.mse, regression.rmse, regression.mae, regression.r2)


def scorer_for(plan: Plan, measure: Measure) -> ResponseScorer:
    """Return what scores the responses of the plan's estimator, as scikit-learn would."""
    assert plan.request.target is not None
    own_score = plan.models[0].own_score if plan.groups and measure.spec is None else None
    return drop_in_scorer(plan.request, measure, plan.request.target, own_score)


def reads_only_labels(plan: Plan) -> bool:
    """Return whether the plan's scores read nothing but a classifier's predicted labels."""
    target = plan.request.target
    return plan.needs.only_labels and target is not None and target.n_classes > 0


def reads_only_squared_errors(plan: Plan) -> bool:
    """Return whether each fold's sum of squared errors is all that `score_errors` needs."""
    if plan.needs.coefficients or plan.request.folds.test_sets.sizes.min() < 2 or is_untested():
        return False
    scorer = scorer_for(plan, plan.needs.measures[SINGLE])
    metric = scorer.metric
    return (
        metric is not None and metric.function in regression.FROM_ERRORS and scorer.weight is None
    )


def score_errors(plan: Plan, scorer: ResponseScorer, sums: FloatArray) -> FloatArray:
    """Return each line's score on each fold, from `sums` of (lines, folds, targets)."""
    folds = plan.request.folds
    lists = folds.test_sets
    if scorer.measure.pooled:
        lists = folds.pools
        sums = np.add.reduceat(sums, folds.pool_starts[:-1], axis=1)
    assert scorer.metric is not None
    held_out = HeldOut(lists, scorer.target.values[lists.rows, :, None], responses={})
    mean_errors = np.moveaxis(sums, 0, 2) / lists.sizes[:, None, None]
    from_errors = regression.FROM_ERRORS[scorer.metric.function]
    scores = scorer.metric.sign * from_errors(held_out, mean_errors).T
    return scores[:, folds.pool_of(indices(len(folds)))] if scorer.measure.pooled else scores


def responses_of(values: FloatArray, solver: SubsetSolver, n_classes: int) -> Responses:
    """Return the responses of (lines, held-out rows, outputs), with the lines end to end."""
    flat = values.reshape(-1, values.shape[2])
    if n_classes == 2 and flat.shape[1] == 1:
        flat = flat[:, 0]
    return Responses(flat, solver.link)


def runs_of(
    responses: Mapping[str, Array], measure: Measure, fitted: BoolArray
) -> list[RunResponses]:
    """Return each line's response for the measure. `fitted` is (lines, folds)."""
    method = next(method for method in measure.methods or () if method in responses)
    by_line = np.split(responses[method], len(fitted))
    return [
        RunResponses({method: response}, line_is_fitted)
        for response, line_is_fitted in zip(by_line, fitted, strict=True)
    ]


def score_lines(
    plan: Plan,
    scorer: ResponseScorer,
    responses: Mapping[str, Array],
    wanted: BoolArray,
    rerun: Rerun | None = None,
) -> FloatArray:
    """Return the score of each line and fold. Those outside the mask `wanted` have no meaning.

    A pooled measure gives each fold the score of its pool. One that ranks rows may call `rerun`,
    for each line's responses on other folds. The plan then has a candidate for each line.
    """
    folds = plan.request.folds
    measure = scorer.measure
    if not measure.pooled:
        with quietly(folds.test_sets.single_rows):
            return _score_lists(scorer, folds.test_sets, responses, wanted)
    if measure.ranks:
        assert rerun is not None
        runs = runs_of(responses, measure, np.ones_like(wanted))
        rankings = rank(plan, runs, rerun, by_engine=False)
        by_pool = np.array([scorer.score_ranked(ranked) for ranked in rankings])
    else:
        pool_is_wanted = np.logical_and.reduceat(wanted, folds.pool_starts[:-1], axis=1)
        by_pool = _score_lists(scorer, folds.pools, responses, pool_is_wanted)
    return by_pool[:, folds.pool_of(indices(len(folds)))]


def _score_lists(
    scorer: ResponseScorer, lists: Segments, responses: Mapping[str, Array], wanted: BoolArray
) -> FloatArray:
    """Return the score of each line on each list of rows, as if all were folds of one run."""
    n_lines = len(wanted)
    metric = scorer.metric
    if metric is not None and metric.function in _BROADCASTING and not is_untested():
        truth = scorer.target.values[lists.rows]
        predicted = np.moveaxis(responses["predict"].reshape(n_lines, *truth.shape), 0, 2)
        weight = None if scorer.weight is None else scorer.weight[lists.rows]
        scores = metric(HeldOut(lists, truth[..., None], {"predict": predicted}, weight))
        if not np.isnan(scores).any():  # scikit-learn has its own stand-ins for those
            return scores.T
    tiled = Segments.sized(np.tile(lists.rows, n_lines), np.tile(lists.sizes, n_lines))
    held_out = replace(scorer.target.held_out(tiled, {}), responses=responses)
    return scorer.score(held_out, wanted.ravel()).reshape(wanted.shape)
