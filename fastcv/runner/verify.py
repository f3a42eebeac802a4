"""`verify=`: refit some folds with the oracle, and measure the gap to the engine's answer."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import partial

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from fastcv.errors import warn
from fastcv.models.contract import Status
from fastcv.runner.jobs import refit
from fastcv.runner.plan import Needs, Plan
from fastcv.runner.predictions import Collected, aligned
from fastcv.runner.refit import Fit, Refitted, fit_converged


def verify(plan: Plan, collected: Collected, count: int) -> tuple[int, float | None]:
    """How many folds were compared, and the largest gap. Half are the most influential folds.

    A gap is relative to max(1, |response|) for a classifier, and to y's spread for a regressor.
    With a log link it is that of the linear predictor.
    """
    request, rtol = plan.request, plan.request.options.rtol
    coverage, target, tests = collected.coverage, request.target, request.folds.tests
    if count == 0:
        return 0, None
    solved = np.flatnonzero(coverage.status[0] == Status.SOLVED)
    if len(solved) == 0 or target is None:
        inner = "; it does not look into the inner searches" * bool(plan.choices)
        warn(f"verify has nothing to check, as every fold was refitted{inner}")
        return 0, None
    model = plan.recipe_of(0).models[0]
    if model.is_random:
        warn("verify has nothing to check, as the result is that of refits only in distribution")
        return 0, None
    rtol = max(rtol, model.tolerance)
    ranked = solved[np.argsort(-collected.influence[solved])]
    top = (count + 1) // 2
    others = np.random.default_rng(0).permutation(ranked[top:])[: count - top]
    chosen = np.concatenate([ranked[:top], others])
    method = next(iter(collected.responses))
    work = partial(_respond_if_converged, method)
    results = refit(plan, chosen, coverage.as_oracle, work, f"verify={count}")
    spread = None if target.n_classes else np.where((std := target.values.std(axis=0)) > 0, std, 1)
    gaps = []
    for fold, result in zip(chosen, results, strict=True):
        if result is not None:
            theirs = aligned(target, method, result)
            ours = collected.responses[method][tests.starts[fold] : tests.starts[fold + 1]]
            if model.has_log_link:
                ours, theirs, spread = np.log(ours), np.log(theirs), None
            scale = np.maximum(1, np.abs(theirs)) if spread is None else spread
            gaps.append(np.max(np.abs(ours - theirs) / scale))
    if len(gaps) < len(chosen):
        warn(
            f"verify skipped {len(chosen) - len(gaps)} folds on which scikit-learn did not "
            "converge; scaling the columns usually helps it"
        )
    gap = float(np.max(gaps)) if gaps else None
    if gap is not None and not gap <= rtol:
        warn(f"verify found a gap of {gap:.1e} to a converged refit, above rtol={rtol:g}")
    return len(gaps), gap


def _respond_if_converged(method: str, fit: Fit) -> Refitted | None:
    with warnings.catch_warnings(action="ignore"), suppress(ConvergenceWarning, LinAlgWarning):
        return fit_converged(Needs([method]), fit)
    return None
