"""`--grid` and `--permutations`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, make_scorer, precision_score, recall_score

from fastcv.api.permutation import permutation_test_score
from fastcv.cli.inputs import Task
from fastcv.cli.models import Spec, parse_grid, tuned
from fastcv.cli.report import finite
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import METRICS, NEGATED

_INNER_FOLDS = "5"
# R² has no value on one row, and ranks models as the squared error does.
_GAINS = {"error_rate": "accuracy"} | dict.fromkeys(("rmse", "press", "q2", "r2"), NEGATED["mse"])
_OF_POSITIVE = {"precision": precision_score, "f1": f1_score}
_OF_POSITIVE |= dict.fromkeys(("recall", "sensitivity", "specificity"), recall_score)


def with_searches(
    args: Namespace, task: Task, specs: list[Spec], models: list[Any], metric: str
) -> list[Any]:
    grid, inner = parse_grid(args.grid), task.splitter(args, _INNER_FOLDS)
    known = {key.rpartition("__")[2] for model, _ in models for key in model[-1].get_params()}
    anywhere = {key.rpartition("__")[2] for model, _ in models for key in model.get_params()}
    if unknown := sorted(grid.keys() - anywhere):
        raise ValueError(
            f"--grid names {unknown[0]}, which no model has; there are {', '.join(sorted(known))}"
        )
    searches = []
    for spec, (model, steps) in zip(specs, models, strict=True):
        if fixed := sorted(grid.keys() & spec.params):
            raise ValueError(f"--model {spec.text} fixes {fixed[0]}, and --grid tunes it")
        search = tuned(model, grid, cv=inner, scoring=_gain(metric, task)[0])
        searches.append((search, steps if search is model else f"{steps}, tuned in each fold"))
    return searches


def check_permutable(task: Task, folds: Folds, metric: str) -> None:
    """The test compares means over folds, so the metric needs a meaning on each fold."""
    known = METRICS.get(_gain(metric, task)[1])
    if folds.tests.single_rows and not (known and known.row_mean):
        raise ValueError(
            f"--permutations scores each fold alone, and {metric} has no meaning on one row; use "
            f"--cv 10, or put {'mse' if task.numbers else 'accuracy'} first in --scoring"
        )


def _gain(metric: str, task: Task) -> tuple[Any, str]:
    """A scorer for which higher is better and which ranks as the metric does, and its name."""
    name = _GAINS.get(metric) or NEGATED.get(metric, metric)
    if task.positive is None:
        name += "_macro" * (name in ("sensitivity", "specificity"))
    elif function := _OF_POSITIVE.get(name):
        (other,) = set(np.unique(task.y).tolist()) - {task.positive}
        return make_scorer(
            function, pos_label=other if name == "specificity" else task.positive
        ), name
    return name, name


def permutation_test(
    args: Namespace, task: Task, model: Any, cv: str, metric: str
) -> dict[str, Any]:
    scorer, name = _gain(metric, task)
    splitter = task.folds(args, cv) if args.folds else task.splitter(args, cv)
    options = {"n_permutations": args.permutations, "random_state": args.seed, "n_jobs": args.jobs}
    score, _, p_value = permutation_test_score(
        model, task.data.X, task.y, groups=task.data.groups, cv=splitter, scoring=scorer, **options
    )
    return {
        "metric": name,
        "permutations": args.permutations,
        "score": finite(score),
        "p_value": finite(p_value),
    }
