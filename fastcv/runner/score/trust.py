"""On a scikit-learn newer than any tested, tries an engine on a tiny problem before it is used.

An *engine* is fastcv's solver for all folds at once, and *steps* are a pipeline's. If the engine
fails its trial, scikit-learn refits every fold.
"""

from __future__ import annotations

import inspect
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from fastcv.arrays import Array, FloatArray
from fastcv.errors import Declined
from fastcv.preprocessing.parameters import changed_parameters, defaults_of, kind_of
from fastcv.preprocessing.pipelines import Step, flatten, weight_parameter
from fastcv.preprocessing.transformers.registry import TRANSFORMERS, spec_of
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.score.collect import collect
from fastcv.warning_filters import ignoring

# Far above any engine's tolerance, and far below what a change of objective or convention makes.
_LARGEST_GAP = 1e-5
# The tiny problem: columns of unequal scales, the last of which does not matter to y.
_N_ROWS = 48
_COLUMN_SCALES = (1, 2, 0.5, 1)
_SLOPES = (1, -0.5, 1, 0)
# Where its y is cut, to make two classes and to make three.
_CLASS_BOUNDARIES = ([1.5], [0, 2])

_verdicts: dict[Hashable, bool] = {}
"""Whether the engine passed its trials, for each list of steps that this process has tried."""


def check_trusted(estimator: BaseEstimator) -> None:
    """Raise `Declined` if the estimator's engine differs from a refit on a tiny problem.

    The model is tried alone, and behind each of the estimator's steps that fastcv models. That is
    done once for each class and set of changed parameters.
    """
    model = flatten(estimator, {})[-1].estimator
    transformers = [part for part in estimator.get_params().values() if _is_modelled(part)]
    for steps in ([model], *([transformer, model] for transformer in transformers)):
        key = (sklearn.__version__, *((type(step), *changed_parameters(step)) for step in steps))
        if key not in _verdicts:
            with ignoring():
                _verdicts[key] = _passes_trials(steps)
        if not _verdicts[key]:
            names = " + ".join(type(step).__name__ for step in steps)
            raise Declined(
                f"scikit-learn {sklearn.__version__} is newer than any that fastcv was tested "
                f"with, and on a trial the engine did not match its {names}"
            )


def _is_modelled(value: object) -> bool:
    """Return whether a parameter's value is a transformer that fastcv works out by itself."""
    spec_class = TRANSFORMERS.get(kind_of(value))
    return spec_class is not None and spec_class.is_modelled


def _passes_trials(steps: Sequence[BaseEstimator]) -> bool:
    """Return whether the engine can be trusted with a model, or a transformer and then a model.

    Where their parameters don't suit the tiny problem, so that the engine solves no trial, their
    defaults are tried. If those don't either, a transformer gets the benefit of the doubt, as its
    model has passed alone already. A model alone does not.
    """
    agrees = _engine_agrees([clone(step) for step in steps])
    if agrees is None:
        agrees = _engine_agrees([_with_defaults(step) for step in steps])
    if agrees is None:
        has_transformer = len(steps) > 1
        return has_transformer
    return agrees


def _with_defaults(step: BaseEstimator) -> BaseEstimator:
    """Return a seeded estimator of the step's class, which shares only its required parameters."""
    defaults = defaults_of(step.__class__)
    params = {
        name: getattr(step, name)
        for name, default in defaults.items()
        if default is inspect.Parameter.empty
    }
    if "random_state" in defaults:
        params["random_state"] = 0
    return clone(type(step)(**params))


def _engine_agrees(steps: Sequence[BaseEstimator]) -> bool | None:
    """Return whether the engine matches refits in every trial, or None if it solves none.

    A classifier is tried on two classes and on three. Each trial is also made with weights, if the
    model takes them.
    """
    pipeline = make_pipeline(*steps)
    rng = np.random.default_rng(0)
    X, y = _tiny_problem(steps, rng)
    targets: list[Array] = [y]
    if is_classifier(pipeline):
        targets = [np.digitize(y, boundaries) for boundaries in _CLASS_BOUNDARIES]
    fit_params: list[dict[str, FloatArray]] = [{}]
    if has_fit_parameter(steps[-1], "sample_weight"):
        fit_params.append({weight_parameter(pipeline): rng.uniform(low=0.5, high=2, size=_N_ROWS)})
    outcomes = {_trial(pipeline, X, target, params) for target in targets for params in fit_params}
    if outcomes == {None}:
        return None
    return False not in outcomes


def _tiny_problem(
    steps: Sequence[BaseEstimator], rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return X and a noisy linear y, with any categories, NaNs or signs that the steps need."""
    X = rng.normal(size=(_N_ROWS, len(_SLOPES))) * _COLUMN_SCALES + 1
    y = X @ _SLOPES + 2 * rng.normal(size=_N_ROWS)
    X = spec_of(Step(steps[0])).trial_input(X)
    tags = get_tags(steps[-1])
    if tags.input_tags.positive_only:
        X = np.abs(X)
    if tags.target_tags.positive_only:
        y = np.exp(y / 4)
    return X, y


def _trial(
    pipeline: Pipeline, X: FloatArray, y: Array, params: dict[str, FloatArray]
) -> bool | None:
    """Return whether the engine matches converged refits on three folds.

    Return None if it solves no fold, or if anything raises an error.
    """
    all_methods = ("decision_function", "predict_proba", "predict")
    methods = [method for method in all_methods if hasattr(pipeline, method)]
    try:
        request = read_request(None, pipeline, X, y, cv=KFold(3), params=params, progress=False)
        plan = make_plan(request, Needs(methods=methods), trusted=True)
        by_engine = collect(plan)
        if by_engine.coverage.status.all():  # `Status.SOLVED` is 0
            return None
        converged = clone(pipeline).set_params(**plan.recipe_of(0).converged)
        by_refits = collect(Plan(replace(request, estimator=converged), plan.needs))
    except Exception:  # these parameters may not suit the trial, and the defaults come next
        return None
    gap = max(_LARGEST_GAP, plan.recipe_of(0).models[0].tolerance)
    # Labels are skipped if there are two kinds of score, as tied scores may go to either label.
    return all(
        np.allclose(by_engine.responses[method], by_refits.responses[method], rtol=gap, atol=gap)
        for method in methods[:2]
    )
