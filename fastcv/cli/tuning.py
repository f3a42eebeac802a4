"""`--grid` and `--permutations`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid

from fastcv.api.permutation import permutation_test_score
from fastcv.api.scoring import pooled
from fastcv.api.search import GridSearchCV
from fastcv.cli import logistic
from fastcv.cli.inputs import Inputs
from fastcv.cli.models import Model, Spec, parse_grid
from fastcv.cli.report import finite
from fastcv.metrics.catalogue import METRICS, NEGATED
from fastcv.runner.plan.scorers import read_measures, with_positive
from fastcv.runner.plan.target import Target

_INNER_FOLDS = "5"
# R² has no value on one row, and ranks models as the squared error does.
_GAINS = {"error_rate": "accuracy"} | dict.fromkeys(("rmse", "press", "q2", "r2"), NEGATED["mse"])


def with_searches(
    inputs: Inputs, specs: list[Spec], models: list[Model], metric: str
) -> list[Model]:
    """Each model in a search over those of the grid's parameters that it has."""
    grid = parse_grid(inputs.args.grid)
    options = {"cv": inputs.splitter(_INNER_FOLDS), "scoring": _gain(metric, inputs)[0]}
    searches = []
    unused = set(grid)
    for spec, model in zip(specs, models, strict=True):
        if fixed := sorted(grid.keys() & spec.params):
            raise ValueError(f"--model {spec.text} fixes {fixed[0]}, and --grid tunes it")
        if candidates := _candidates(spec, model.estimator, grid):
            unused -= candidates[0][1].keys()
            points = [{key: [value] for key, value in taken.items()} for taken, _ in candidates]
            search = GridSearchCV(model.estimator, points, error_score="raise", **options)
            model = Model(model.name, search, f"{model.steps}, tuned in each fold", candidates)
        searches.append(model)
    for name in sorted(unused):
        known = set().union(*(_names(model.estimator[-1]) for model in models))
        if name in known:
            raise ValueError(f"--grid tunes {name}, but C or alpha, which is 1/C, is given already")
        raise ValueError(
            f"--grid names {name}, which no model has; there are {', '.join(sorted(known))}"
        )
    return searches


def _logistic_path(estimator: Any) -> str | None:
    """What stands before the names of a logistic regression's parameters, if there is one."""
    parts = {f"{key}__": part for key, part in estimator.get_params().items()} | {"": estimator}
    return next((path for path, part in parts.items() if type(part) is LogisticRegression), None)


def _names(estimator: Any) -> dict[str, str]:
    """Each name that `--grid` may use, and the parameter that it stands for."""
    names = {key.rpartition("__")[2]: key for key in estimator.get_params()}
    path = _logistic_path(estimator)
    return names if path is None else names | {name: path + name for name in logistic.NAMES}


def _candidates(spec: Spec, estimator: Any, grid: dict[str, list[Any]]) -> list[Any]:
    names = _names(estimator)
    is_logistic = _logistic_path(estimator) is not None
    own = {names[name]: values for name, values in grid.items() if name in names}
    if is_logistic and (spec.params | grid).keys() >= logistic.STRENGTHS:
        # It has one strength, so the other name is left to the other models.
        del own[names["C" if "alpha" in spec.params else "alpha"]]
    candidates = []
    for point in ParameterGrid(own) if own else ():
        typed = {key.rpartition("__")[2]: value for key, value in point.items()}
        taken = logistic.translated(spec.params | typed) if is_logistic else typed
        candidates.append(({names[name]: value for name, value in taken.items()}, typed))
    return candidates


def check_permutable(metric: str) -> None:
    if metric.startswith("calibration"):
        raise ValueError(
            f"--permutations needs a first metric for which higher or lower is better, not {metric}"
        )


def _gain(metric: str, inputs: Inputs) -> tuple[Any, str]:
    """A scorer for which higher is better and which ranks as the metric does, and its name."""
    name = _GAINS.get(metric) or NEGATED.get(metric, metric)
    if inputs.positive is None and name in ("sensitivity", "specificity"):
        name += "_macro"
    scorer: Any = name
    if inputs.positive is not None:
        classes, codes = np.unique(inputs.y, return_inverse=True)
        target = Target(codes, classes, flat=True)
        (measure,) = read_measures(DummyClassifier(), name, target).values()
        measure = with_positive(measure, target, classes.tolist().index(inputs.positive))
        scorer = name if measure.positive is None else measure.scorer
    if not is_row_mean(metric):
        scorer = pooled(scorer)
    return scorer, name


def is_row_mean(metric: str) -> bool:
    """Whether the mean over folds ranks models as the pooled value does, which the table shows."""
    name = _GAINS.get(metric, metric)
    return name in METRICS and METRICS[name].row_mean


def permutation_test(inputs: Inputs, model: Any, cv: str, metric: str) -> dict[str, Any]:
    args = inputs.args
    data = inputs.data
    scorer, name = _gain(metric, inputs)
    splitter = inputs.folds(cv) if args.folds else inputs.splitter(cv)
    options = {"n_permutations": args.permutations, "random_state": args.seed, "n_jobs": args.jobs}
    score, _, p_value = permutation_test_score(
        model, data.X, inputs.y, groups=data.groups, cv=splitter, scoring=scorer, **options
    )
    return {
        "metric": name,
        "permutations": args.permutations,
        "score": finite(score),
        "p_value": finite(p_value),
    }
