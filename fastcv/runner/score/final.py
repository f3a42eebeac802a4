"""The fit on all rows: the model that is delivered, and what influence is measured from."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastcv.arrays import IntArray, Segments, indices
from fastcv.errors import warn
from fastcv.folds.folds import Folds
from fastcv.preprocessing.in_place import safe_for, safe_params_for
from fastcv.preprocessing.precision import remove_widening, widen_for_oracle
from fastcv.preprocessing.stages import Mapped, Sampler, having
from fastcv.runner.execute.execute import Coverage
from fastcv.runner.execute.refit import Refitted, ran_out
from fastcv.runner.plan.plan import Needs, Plan, make_plan
from fastcv.runner.plan.request import Request, with_params
from fastcv.runner.score.predictions import Collected, aligned, collect
from fastcv.runner.score.verify import gap_between, rawest_method, seeds_of
from fastcv.tables import in_double_precision, is_chunked, take_rows
from fastcv.warning_filters import ignoring, raising

# A fit falls short if it is this far from the optimum, in the units of `rtol`. On scaled columns
# scikit-learn's default solvers come within a few hundredths, which moves no score to speak of.
_SHORT = 0.05
_CHECKED_ROWS = 2000


def _solve_all_rows(request: Request, asked: IntArray, needs: Needs) -> Collected | None:
    """As one fold that trains on every row. None unless that gives the converged result."""
    every = indices(request.folds.n_rows)
    folds = Folds(len(every), Segments.of([asked]), indices(2), lambda _: every, False)
    alone = replace(request, folds=folds).with_options(progress=False, journal=None, verbose=0)
    with ignoring(), suppress(ValueError):
        if (plan := make_plan(alone, needs)).groups:
            collected = collect(plan)
            return collected if collected.coverage.as_oracle.all() else None
    return None


def with_whole_fit(plan: Plan, collected: Collected) -> Collected:
    """With `whole` only where a fold is all rows less its own, and from one more run if need be."""
    request = plan.request
    folds = plan.request.folds
    solved = collected.coverage.engine != "refit" and collected.coverage.as_oracle.any()
    if not (plan.groups and solved and folds.complementary and len(folds) > 1):
        return replace(collected, whole=None)
    recipe = plan.recipe_of(0)
    method = plan.needs.methods[0]
    cheap = recipe.models[0].is_linear and not is_chunked(request.X)
    if collected.whole is not None or not cheap or having(Sampler, recipe.stages):
        return collected
    needs = Needs([method], leverage=collected.leverage is None)
    if (found := _solve_all_rows(request, indices(folds.n_rows), needs)) is None:
        return collected
    leverage = found.leverage if needs.leverage else collected.leverage
    return replace(collected, whole=found.responses[method], leverage=leverage)


def fit_final(plan: Plan, coverage: Coverage, candidate: int) -> Any:
    """The candidate as given, unless its scores were converged ones and that fit falls short."""
    request = plan.request
    model = request.candidate(candidate)
    converged = {}
    if plan.groups and coverage.as_oracle[candidate].all():
        converged = dict(plan.recipe_of(candidate).converged)
        model.set_params(**(seeds := seeds_of(converged)))
        if converged == seeds or _is_exact(plan, candidate):
            converged = {}
    if not converged:
        return fit_on(model, request.X, request)
    if not (shortfall := _fit_as_given(plan, candidate, model)):
        return model
    exact = with_params(model, converged)
    X = in_double_precision(request.X) if widen_for_oracle(exact, request.X) else request.X
    remove_widening(fit_on(exact, X, request))
    if ran_out(exact):
        warn("libsvm did not reach the optimum on all rows, so the final model has its own tol.")
        return fit_on(model, request.X, request)
    warn(
        f"On all rows, the model as given {shortfall}, and the scores are those of converged fits. "
        f"So the final model is fitted with {_in_words(converged)}. Scaled columns usually help.",
        ConvergenceWarning,
    )
    return exact


def fit_on(model: Any, X: Any, request: Request) -> Any:
    """Fit on all rows. A model that may work in place gets copies."""
    data = [X] if request.y is None else [X, request.y]
    model.fit(*(safe_for(model, one) for one in data), **safe_params_for(model, request.fit_params))
    return model


def _is_exact(plan: Plan, candidate: int) -> bool:
    recipe = plan.recipe_of(candidate)
    dense = not (sparse.issparse(plan.request.X) or having(Mapped, recipe.stages))
    return dense and recipe.models[0].is_direct


def _fit_as_given(plan: Plan, candidate: int, model: Any) -> str | None:
    """Fits the model, and says how it falls short, if it does."""
    request = plan.request
    group = plan.group_of(candidate)
    method = rawest_method(model)
    with raising(ConvergenceWarning):
        try:
            fit_on(model, request.X, request)
        except ConvergenceWarning:
            return "does not converge"
    some = indices(request.folds.n_rows)[:: 1 + request.folds.n_rows // _CHECKED_ROWS]
    alone = replace(request, estimator=model, candidates=[{}], target=group.target)
    if (optimum := _solve_all_rows(alone, some, Needs([method]))) is None:
        return None
    with ignoring():
        given = Refitted(0, 0, {method: getattr(model, method)(take_rows(request.X, some))})
    responses = aligned(group.target, method, given), optimum.responses[method]
    gap = gap_between(*responses, group.target, group.recipe.models[0])
    return f"stops {gap:.2g} short of the optimum" if gap > _SHORT else None


def _in_words(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name.rpartition('__')[2]}={value!r}" for name, value in params.items())
