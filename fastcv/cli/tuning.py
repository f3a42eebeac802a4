"""`--grid`: puts each model inside a search, so that it is tuned in each training fold.

A parameter has a short name in --grid, such as "C", and a full one in a pipeline: "svc__C".
"""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid

from fastcv.api.search import GridSearchCV
from fastcv.api.sequential import SequentialFeatureSelector
from fastcv.cli import logistic
from fastcv.cli.inputs import Inputs
from fastcv.cli.models import BuiltModel, GridPoint, ModelSpec
from fastcv.cli.parameters import parse_grid
from fastcv.cli.scoring import make_scoring
from fastcv.folds.folds import Folds

INNER_CV = "5"
"""The folds on which parameters or features are chosen, inside a training fold."""


def with_searches(
    inputs: Inputs, specs: list[ModelSpec], models: list[BuiltModel], metric: str
) -> list[BuiltModel]:
    """Return each model in a search over those of the grid's parameters that it has.

    A model that has none of them stays as it is. A parameter that no model has is a ValueError.
    """
    grid = parse_grid(inputs.args.grid)
    inner_cv = inputs.splitter(INNER_CV)
    scoring = make_scoring(metric, inputs)
    tuned_models = []
    unused_names = set(grid)
    for spec, model in zip(specs, models, strict=True):
        conflicts = sorted(grid.keys() & spec.params.keys())
        if conflicts:
            raise ValueError(f"--model {spec.text} fixes {conflicts[0]}, and --grid tunes it")
        points = _grid_points(spec, model.estimator, grid)
        if not points:
            tuned_models.append(model)
            continue
        unused_names -= points[0].typed.keys()
        # Each point is a grid of its own, since its values were translated together.
        grids = [{name: [value] for name, value in point.params.items()} for point in points]
        search = GridSearchCV(
            model.estimator, grids, cv=inner_cv, scoring=scoring, error_score="raise"
        )
        steps = f"{model.steps}, tuned in each fold"
        tuned_models.append(BuiltModel(model.name, search, steps, grid_points=points))
    if unused_names:
        raise _unused_parameter(min(unused_names), models)
    return tuned_models


def for_outer_folds(estimator: BaseEstimator, inputs: Inputs, folds: Folds) -> BaseEstimator:
    """Return the command's search or selector with inner folds that suit these outer ones.

    A bootstrap resample has copies of a row, which the inner folds must keep together as a group.
    Any other estimator is returned as it is.
    """
    if not (folds.is_bootstrap and isinstance(estimator, GridSearchCV | SequentialFeatureSelector)):
        return estimator
    return clone(estimator).set_params(cv=inputs.splitter(INNER_CV, grouped=True))


def _grid_points(
    spec: ModelSpec, estimator: BaseEstimator, grid: dict[str, list[Any]]
) -> list[GridPoint]:
    """Return each combination of the grid's values for the parameters that this estimator has."""
    full_names = _full_names(estimator)
    is_logistic = _logistic_prefix(estimator) is not None
    model_grid = {full_names[name]: values for name, values in grid.items() if name in full_names}
    if is_logistic and logistic.STRENGTHS.issubset(spec.params | grid):
        # It has one strength, so the other name is left to the other models.
        spare_name = "C" if "alpha" in spec.params else "alpha"
        del model_grid[full_names[spare_name]]
    if not model_grid:
        return []

    points = []
    for combination in ParameterGrid(model_grid):
        typed = {_short_name(name): value for name, value in combination.items()}
        translated = typed
        if is_logistic:
            translated = logistic.translate(spec.params | typed)
        params = {full_names[name]: value for name, value in translated.items()}
        points.append(GridPoint(params=params, typed=typed))
    return points


def _short_name(full_name: str) -> str:
    return full_name.rpartition("__")[2]


def _full_names(estimator: BaseEstimator) -> dict[str, str]:
    """Return each short name that --grid may use for this estimator, with its full name."""
    full_names = {_short_name(name): name for name in estimator.get_params()}
    prefix = _logistic_prefix(estimator)
    if prefix is not None:
        full_names |= {name: prefix + name for name in logistic.TRANSLATED_NAMES}
    return full_names


def _logistic_prefix(estimator: BaseEstimator) -> str | None:
    """Return the prefix of a logistic regression's full names, or None if the estimator has none.

    It is "" for a bare one, and such as "logisticregression__" for one inside a pipeline.
    """
    for name, part in estimator.get_params().items():
        if type(part) is LogisticRegression:
            return f"{name}__"
    if type(estimator) is LogisticRegression:
        return ""
    return None


def _unused_parameter(name: str, models: list[BuiltModel]) -> ValueError:
    """Return the error for a name in --grid that is tuned in none of the models."""
    known_names: set[str] = set()
    for model in models:
        known_names.update(_full_names(model.estimator[-1]))
    if name in known_names:
        return ValueError(f"--grid tunes {name}, but C or alpha, which is 1/C, is given already")
    return ValueError(
        f"--grid names {name}, which no model has; there are {', '.join(sorted(known_names))}"
    )
