"""The fit on all rows: the model that is delivered, and what influence is measured from.

An *engine* is fastcv's solver for all folds at once, and a *refit* is scikit-learn's fit of one. A
fit *as given* has the user's own solver settings, and a *converged* one has them tightened.
*Responses* are the outputs of a model's methods, such as `predict_proba`.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from fastcv.arrays import IntArray, Segments, indices
from fastcv.errors import warn
from fastcv.folds.folds import Folds
from fastcv.preprocessing.in_place import safe_for, safe_params_for
from fastcv.preprocessing.precision import remove_widening, widen_for_converged_refit
from fastcv.preprocessing.stages import Mapped, Sampler, having
from fastcv.runner.execute.refit import Refitted, ran_out
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.plan.request import Request, with_params
from fastcv.runner.score.collect import Collected, collect
from fastcv.runner.score.responses import response_of
from fastcv.runner.score.verify import gap_between, rawest_method, seeds_of
from fastcv.tables import in_double_precision, is_chunked, take_rows
from fastcv.warning_filters import ignoring, raising

# A fit falls short if it is this far from the optimum, in the units of `rtol`. On scaled columns
# scikit-learn's default solvers come within a few hundredths, which moves no score to speak of.
_LARGEST_GAP = 0.05
# The optimum need only be known to this tolerance, which moves that gap by 2% at most.
_CHECK_TOLERANCE = 1e-3
# A fit is compared with the optimum on this many rows at most, to keep the check cheap.
_CHECKED_ROWS = 2000


def with_full_fit(plan: Plan, collected: Collected) -> Collected:
    """Return `collected` with the responses and leverage of the fit on all rows, where it can.

    Influence is the change from that fit to a fold's. So the responses are dropped unless each fold
    trains on all rows but its own. If the engine did not give them, a linear model is run once
    more, unless it has a sampler or X is a Dask array.
    """
    request = plan.request
    folds = request.folds
    coverage = collected.coverage
    engine_ran = plan.groups and coverage.engine != "refit" and coverage.to_convergence.any()
    if not (engine_ran and folds.complementary and len(folds) > 1):
        return replace(collected, full_fit=None)
    if collected.full_fit is not None:
        return collected
    recipe = plan.recipe_of(0)
    is_cheap = recipe.models[0].is_linear and not is_chunked(request.X)
    if not is_cheap or having(Sampler, recipe.stages):
        return collected

    method = plan.needs.methods[0]
    needs = Needs(methods=[method], leverage=collected.leverage is None)
    full_fit = _solve_on_all_rows(request, indices(folds.n_rows), needs)
    if full_fit is None:
        return collected
    leverage = full_fit.leverage if needs.leverage else collected.leverage
    return replace(collected, full_fit=full_fit.responses[method], leverage=leverage)


def on_all_rows(request: Request, test_rows: IntArray) -> Request:
    """Return the request with one fold, which trains on every row and responds on `test_rows`."""
    all_rows = indices(request.folds.n_rows)
    one_fold = Folds(
        n_rows=len(all_rows),
        test_sets=Segments.of([test_rows]),
        repeat_starts=indices(2),
        trains=lambda _: all_rows,
        complementary=False,
    )
    return replace(request, folds=one_fold).with_options(progress=False, journal=None, verbose=0)


def _solve_on_all_rows(request: Request, test_rows: IntArray, needs: Needs) -> Collected | None:
    """Run one fold that trains on every row and responds on `test_rows`, without any warnings.

    This is how an engine gives the fit on all rows. Returns None unless that gives the converged
    result.
    """
    request = on_all_rows(request, test_rows)
    with ignoring(), suppress(ValueError):
        plan = make_plan(request, needs)
        if plan.groups:
            collected = collect(plan)
            if collected.coverage.to_convergence.all():
                return collected
    return None


def fit_final(plan: Plan, candidate: int, *, was_converged: bool) -> BaseEstimator:
    """Fit one of the plan's candidates on all rows, and return it.

    It is fitted as given. If its scores were those of converged fits, and this fit falls short of
    the optimum, a converged fit is returned instead, with a warning.
    """
    request = plan.request
    model = request.candidate(candidate)
    if not (plan.groups and was_converged):
        return fit_on(model, request.X, request)
    converged_params = dict(plan.recipe_of(candidate).converged)
    seeds = seeds_of(converged_params)
    model.set_params(**seeds)
    if converged_params == seeds or _solves_directly(plan, candidate):
        return fit_on(model, request.X, request)
    shortfall = _fit_and_find_shortfall(model, plan, candidate)
    if shortfall is None:
        return model

    converged_model = with_params(model, converged_params)
    X = request.X
    if widen_for_converged_refit(converged_model, X):
        X = in_double_precision(X)
    fit_on(converged_model, X, request)
    remove_widening(converged_model)
    if ran_out(converged_model):
        warn("libsvm did not reach the optimum on all rows, so the final model has its own tol.")
        return fit_on(model, request.X, request)
    warn(
        f"On all rows, the model as given {shortfall}, and the scores are those of converged fits. "
        f"So the final model is fitted with {_as_keywords(converged_params)}. Scaled columns "
        "usually help.",
        ConvergenceWarning,
    )
    return converged_model


def fit_on(model: BaseEstimator, X: Any, request: Request) -> BaseEstimator:
    """Fit the model on X, with the request's y and fit parameters, and return it.

    A model that may work in place gets copies of them.
    """
    X = safe_for(model, X)
    params = safe_params_for(model, request.fit_params)
    if request.y is None:
        model.fit(X, **params)
    else:
        model.fit(X, safe_for(model, request.y), **params)
    return model


def _solves_directly(plan: Plan, candidate: int) -> bool:
    """Return whether the candidate as given has a direct solver and surely gets dense columns.

    It then reaches the optimum as it is, and needs no check.
    """
    recipe = plan.recipe_of(candidate)
    may_be_sparse = sparse.issparse(plan.request.X) or having(Mapped, recipe.stages)
    return not may_be_sparse and recipe.models[0].is_direct


def _fit_and_find_shortfall(model: BaseEstimator, plan: Plan, candidate: int) -> str | None:
    """Fit the model on all rows. Return how it falls short of the optimum, in words, or None.

    Its responses are compared with an engine's on evenly spaced rows. None is also returned if the
    engine can't give them.
    """
    request = plan.request
    group = plan.group_of(candidate)
    method = rawest_method(model)
    with raising(ConvergenceWarning):
        try:
            fit_on(model, request.X, request)
        except ConvergenceWarning:
            return "does not converge"
    n_rows = request.folds.n_rows
    checked_rows = indices(n_rows)[:: 1 + n_rows // _CHECKED_ROWS]
    model_request = replace(request, estimator=model, candidates=[{}], target=group.target)
    model_request = model_request.with_options(rtol=_CHECK_TOLERANCE)
    optimum = _solve_on_all_rows(model_request, checked_rows, Needs(methods=[method]))
    if optimum is None:
        return None
    with ignoring():
        output = getattr(model, method)(take_rows(request.X, checked_rows))
    as_given = Refitted(candidate=0, fold=0, outputs={method: output})
    gap = gap_between(
        responses=response_of(as_given, method, group.target),
        reference=optimum.responses[method],
        target=group.target,
        model=group.recipe.models[0],
    )
    if gap > _LARGEST_GAP:
        return f"stops {gap:.2g} short of the optimum"
    return None


def _as_keywords(params: Mapping[str, Any]) -> str:
    """Return the parameters as "tol=1e-10, max_iter=1000", without their steps' prefixes."""
    return ", ".join(f"{name.rpartition('__')[2]}={value!r}" for name, value in params.items())
