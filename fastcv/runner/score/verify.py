"""`verify=`: refits some folds to convergence, and measures the gap to the engine's answer.

A *gap* is the largest scaled difference between two models' held-out outputs, their *responses*. A
fit *as given* has the user's own solver settings, and a *converged* one has them tightened. A
fold's *risk* is the engine's guess of how likely it is to be off.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.errors import warn
from fastcv.models.contract import Status
from fastcv.models.family import Model
from fastcv.runner.execute.jobs import refit
from fastcv.runner.execute.refit import Fit, Refitted, fit_converged, fit_fold
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.target import Target
from fastcv.runner.score.collect import Collected
from fastcv.runner.score.responses import response_of
from fastcv.tables import narrowest_float
from fastcv.warning_filters import ignoring


class Verdict(NamedTuple):
    """What refits of some folds showed. Gaps are as `gap_between` measures them."""

    n_folds: int = 0
    """How many folds were compared with a converged refit."""
    gap: float | None = None
    """The largest gap on those."""
    gap_as_given: float | None = None
    """The largest gap to the estimator with its own solver on X as given, if that may differ."""


def verify_folds(plan: Plan, collected: Collected, count: int) -> Verdict:
    """Refit `count` of the folds that an engine solved, and return the largest gaps to it.

    It warns if a gap exceeds the tolerance, or if there is nothing to check.
    """
    if count == 0:
        return Verdict()
    request = plan.request
    solved_folds = np.flatnonzero(collected.coverage.status[0] == Status.SOLVED)
    if len(solved_folds) == 0 or request.target is None:
        message = "verify has nothing to check, as every fold was refitted"
        if plan.choices:
            message += "; it does not look into the inner searches"
        warn(message)
        return Verdict()
    recipe = plan.recipe_of(0)
    model = recipe.models[0]
    if model.is_random:
        warn("verify has nothing to check, as the result is that of refits only in distribution")
        return Verdict()

    folds = _choose_folds(solved_folds, collected.risk, count)
    reason = f"verify={count}"
    gaps = _gaps_to_refits(plan, collected, folds, _refit_converged, reason)
    has_other_solver = recipe.converged != seeds_of(recipe.converged)
    gaps_as_given = []
    if has_other_solver or narrowest_float(request.X) is not None:
        gaps_as_given = _gaps_to_refits(plan, collected, folds, _refit_as_given, reason)

    if len(gaps) < len(folds):
        warn(
            f"verify skipped {len(folds) - len(gaps)} folds on which scikit-learn did not "
            "converge; scaling the columns usually helps it"
        )
    gap = float(np.max(gaps)) if gaps else None
    rtol = max(request.options.rtol, model.tolerance)
    if gap is not None and (gap > rtol or np.isnan(gap)):
        warn(f"verify found a gap of {gap:.1e} to a converged refit, above rtol={rtol:g}")
    return Verdict(len(gaps), gap, max(gaps_as_given, default=None))


def _choose_folds(solved_folds: IntArray, risk: FloatArray, count: int) -> IntArray:
    """Return up to `count` of the folds: half with the highest `risk`, and half at random."""
    by_risk = solved_folds[np.argsort(-risk[solved_folds])]
    n_random = count // 2
    n_riskiest = count - n_random
    others = np.random.default_rng(0).permutation(by_risk[n_riskiest:])
    return np.concatenate([by_risk[:n_riskiest], others[:n_random]])


def _gaps_to_refits(
    plan: Plan,
    collected: Collected,
    folds: IntArray,
    refit_fold: Callable[[str, Fit], Refitted | None],
    reason: str,
) -> list[float]:
    """Return the gap between the engine and `refit_fold` on each fold for which that gives a fit.

    The first of the collected methods is compared. `reason` explains the refits if they are slow.
    """
    target = plan.request.target
    assert target is not None
    starts = plan.request.folds.test_sets.starts
    model = plan.recipe_of(0).models[0]
    method = next(iter(collected.responses))
    work = partial(refit_fold, method)
    gaps = []
    for result in refit(plan, folds, collected.coverage.to_convergence, work, reason):
        if result is None:
            continue
        by_engine = collected.responses[method][starts[result.fold] : starts[result.fold + 1]]
        gaps.append(gap_between(by_engine, response_of(result, method, target), target, model))
    return gaps


def gap_between(responses: Array, reference: Array, target: Target, model: Model) -> float:
    """Return the largest difference between two arrays of responses, in the units of `rtol`.

    For a classifier it is relative to max(1, |reference|), and for a regressor to the standard
    deviation of y. With a log link, the logarithms are compared as a classifier's scores are.
    """
    if model.has_log_link:
        responses = np.log(responses)
        reference = np.log(reference)
    if target.n_classes or model.has_log_link:
        scale = np.maximum(1, np.abs(reference))
    else:
        deviation = target.values.std(axis=0)
        scale = np.where(deviation > 0, deviation, 1)
    return float(np.max(np.abs(responses - reference) / scale))


def rawest_method(model: BaseEstimator) -> str:
    """Return the name of the model's least processed output, which shows a gap best."""
    for method in ("decision_function", "predict_proba"):
        if hasattr(model, method):
            return method
    return "predict"


def seeds_of(converged_params: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a converged refit's parameters that only make a sampler repeat its draws."""
    return {
        name: value for name, value in converged_params.items() if name.endswith("random_state")
    }


def _refit_as_given(method: str, fit: Fit) -> Refitted | None:
    """Fit a fold with the user's own solver and the engine's seeds. Return None if that fails."""
    fit.estimator.set_params(**seeds_of(fit.choice.converged or {}))
    as_given = replace(fit, choice=replace(fit.choice, converged=None))
    with ignoring():
        result = fit_fold(Needs(methods=[method]), error_score=None, fit=as_given)
    return None if result.failure else result


def _refit_converged(method: str, fit: Fit) -> Refitted | None:
    """Fit a fold to convergence. Return None if the solver says that it did not get there."""
    with ignoring(), suppress(ConvergenceWarning, LinAlgWarning):
        return fit_converged(Needs(methods=[method]), fit)
    return None
