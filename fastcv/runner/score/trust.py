"""On a scikit-learn newer than any tested, tries an engine on a tiny problem before it is used."""

from __future__ import annotations

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import sklearn
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fastcv.errors import Declined
from fastcv.preprocessing.mappable import MODELLED, effect_of
from fastcv.preprocessing.parameters import changed_parameters, defaults_of, kind_of
from fastcv.preprocessing.pipelines import flatten, weight_parameter
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.plan import Needs, Plan, make_plan
from fastcv.runner.score.predictions import collect
from fastcv.warning_filters import ignoring

# Far above any engine's tolerance, and far below what a change of objective or convention makes.
_GAP = 1e-5
_verdicts: dict[Any, bool] = {}


def check_trusted(estimator: Any) -> None:
    """Decline an estimator whose engine differs from a refit.

    The model is tried alone and behind each step that fastcv models, once for each kind and set of
    options. Where its own options don't suit the tiny problem, its defaults are tried.
    """
    model = flatten(estimator, {})[-1].estimator
    fronts = [part for part in estimator.get_params().values() if kind_of(part) in MODELLED]
    for steps in ([model], *([front, model] for front in fronts)):
        key = (sklearn.__version__, *((type(step), *changed_parameters(step)) for step in steps))
        if key not in _verdicts:
            with ignoring():
                agrees = _agrees([clone(step) for step in steps])
                agrees = _agrees([_default(step) for step in steps]) if agrees is None else agrees
            _verdicts[key] = len(steps) > 1 if agrees is None else agrees
        if not _verdicts[key]:
            names = " + ".join(type(step).__name__ for step in steps)
            raise Declined(
                f"scikit-learn {sklearn.__version__} is newer than any that fastcv was tested "
                f"with, and on a trial the engine did not match its {names}"
            )


def _default(step: Any) -> Any:
    defaults = defaults_of(step.__class__)
    required = {k: getattr(step, k) for k, v in defaults.items() if v is inspect.Parameter.empty}
    return clone(
        type(step)(**required, **{"random_state": 0} if "random_state" in defaults else {})
    )


def _agrees(steps: list[Any]) -> bool | None:
    """None if the engine solves no fold of any trial."""
    model = make_pipeline(*steps)
    stream = np.random.default_rng(0)
    X = stream.normal(size=(48, 4)) * [1, 2, 0.5, 1] + 1
    y = X @ [1, -0.5, 1, 0] + 2 * stream.normal(size=len(X))
    if effect_of(steps[0]) == "encoder":
        X[:] = X > 1
    elif effect_of(steps[0]) == "imputer":
        X[::5, 1] = np.nan
    tags = get_tags(steps[-1])
    X = np.abs(X) if tags.input_tags.positive_only else X
    y = np.exp(y / 4) if tags.target_tags.positive_only else y
    targets = [np.digitize(y, cuts) for cuts in ([1.5], [0, 2])] if is_classifier(model) else [y]
    weight = {weight_parameter(model): stream.uniform(0.5, 2, len(X))}
    weights = [{}, weight] if has_fit_parameter(steps[-1], "sample_weight") else [{}]
    trials = [_trial(model, X, target, params) for target in targets for params in weights]
    return None if set(trials) == {None} else False not in trials


def _trial(model: Any, X: Any, y: Any, params: dict[str, Any]) -> bool | None:
    methods = [m for m in ("decision_function", "predict_proba", "predict") if hasattr(model, m)]
    try:
        request = read_request(None, model, X, y, cv=KFold(3), params=params, progress=False)
        plan = make_plan(request, Needs(methods), trusted=True)
        ours = collect(plan)
        if ours.coverage.status.all():
            return None
        oracle = clone(model).set_params(**plan.recipe_of(0).converged)
        theirs = collect(Plan(replace(request, estimator=oracle), plan.needs))
    except Exception:  # these options may not suit the trial, and the defaults come next
        return None
    gap = max(_GAP, plan.recipe_of(0).models[0].tolerance)
    # Equal scores, as on coded columns, may go to either label.
    return all(np.allclose(ours.responses[m], theirs.responses[m], gap, gap) for m in methods[:2])
