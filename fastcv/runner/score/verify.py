"""`verify=`: refit some folds with the oracle, and measure the gap to the engine's answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from fastcv.arrays import Array
from fastcv.errors import warn
from fastcv.models.contract import Status
from fastcv.models.family import Model
from fastcv.runner.execute.jobs import refit
from fastcv.runner.execute.refit import Fit, Refitted, fit_converged, fit_fold
from fastcv.runner.plan.plan import Needs, Plan
from fastcv.runner.plan.target import Target
from fastcv.runner.score.predictions import Collected, aligned
from fastcv.tables import narrowest_float
from fastcv.warning_filters import ignoring


class Verdict(NamedTuple):
    n_folds: int = 0
    gap: float | None = None
    gap_as_given: float | None = None
    """That of the estimator with its own solver on X as given, if that is not the oracle."""


def verify(plan: Plan, collected: Collected, count: int) -> Verdict:
    """The largest gaps on some folds, of which half are the most influential."""
    request = plan.request
    rtol = plan.request.options.rtol
    coverage = collected.coverage
    target = request.target
    tests = request.folds.tests
    if count == 0:
        return Verdict()
    solved = np.flatnonzero(coverage.status[0] == Status.SOLVED)
    if len(solved) == 0 or target is None:
        inner = "; it does not look into the inner searches" * bool(plan.choices)
        warn(f"verify has nothing to check, as every fold was refitted{inner}")
        return Verdict()
    model = plan.recipe_of(0).models[0]
    if model.is_random:
        warn("verify has nothing to check, as the result is that of refits only in distribution")
        return Verdict()
    rtol = max(rtol, model.tolerance)
    ranked = solved[np.argsort(-collected.risk[solved])]
    top = (count + 1) // 2
    others = np.random.default_rng(0).permutation(ranked[top:])[: count - top]
    chosen = np.concatenate([ranked[:top], others])
    method = next(iter(collected.responses))

    def gaps_of(respond: Callable[[str, Fit], Refitted | None]) -> list[float]:
        work = partial(respond, method)
        gaps = []
        for result in filter(
            None, refit(plan, chosen, coverage.as_oracle, work, f"verify={count}")
        ):
            ours = collected.responses[method][slice(*tests.starts[result.fold : result.fold + 2])]
            gaps.append(gap_between(ours, aligned(target, method, result), target, model))
        return gaps

    gaps = gaps_of(_respond_if_converged)
    converged = plan.recipe_of(0).converged
    is_own_oracle = converged == seeds_of(converged) and narrowest_float(request.X) is None
    as_given = [] if is_own_oracle else gaps_of(_respond_as_given)
    if len(gaps) < len(chosen):
        warn(
            f"verify skipped {len(chosen) - len(gaps)} folds on which scikit-learn did not "
            "converge; scaling the columns usually helps it"
        )
    gap = float(np.max(gaps)) if gaps else None
    if gap is not None and not gap <= rtol:
        warn(f"verify found a gap of {gap:.1e} to a converged refit, above rtol={rtol:g}")
    return Verdict(len(gaps), gap, max(as_given, default=None))


def gap_between(ours: Array, theirs: Array, target: Target, model: Model) -> float:
    """Relative to max(1, |response|) for a classifier, and to y's spread for a regressor.

    With a log link it is that of the linear predictor.
    """
    if model.has_log_link:
        ours = np.log(ours)
        theirs = np.log(theirs)
    scale = np.maximum(1, np.abs(theirs))
    if not (target.n_classes or model.has_log_link):
        scale = np.where((std := target.values.std(axis=0)) > 0, std, 1)
    return float(np.max(np.abs(ours - theirs) / scale))


def rawest_method(model: Any) -> str:
    methods = (name for name in ("decision_function", "predict_proba") if hasattr(model, name))
    return next(methods, "predict")


def seeds_of(converged: Mapping[str, Any]) -> dict[str, Any]:
    """Of the oracle's parameters, those that only make a sampler repeat its draws."""
    return {name: value for name, value in converged.items() if name.endswith("random_state")}


def _respond_as_given(method: str, fit: Fit) -> Refitted | None:
    fit.estimator.set_params(**seeds_of(fit.choice.converged or {}))
    choice = replace(fit.choice, converged=None)
    with ignoring():
        result = fit_fold(Needs([method]), None, replace(fit, choice=choice))
    return None if result.failure else result


def _respond_if_converged(method: str, fit: Fit) -> Refitted | None:
    with ignoring(), suppress(ConvergenceWarning, LinAlgWarning):
        return fit_converged(Needs([method]), fit)
    return None
