"""Each fold's coefficients, in the units and under the names that its final step has them."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import clone

from fastcv.arrays import FloatArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import NeedsOracle
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Recipe
from fastcv.preprocessing.linear import column_names, names_after
from fastcv.preprocessing.mappable import effect_of
from fastcv.preprocessing.stages import Sampler, Scaler
from fastcv.preprocessing.transform import fit_step
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.target import Target
from fastcv.warning_filters import ignoring

if TYPE_CHECKING:
    import pandas as pd

    from fastcv.fold_stats.scales import FoldScales


def features_of(plan: Plan) -> list[str]:
    """The final step's columns on all rows. None of them if a step fails: the refits say why."""
    X = plan.request.X
    stages = plan.recipe_of(0).stages
    steps = []
    names = column_names(X)
    if all(isinstance(stage, Scaler | Sampler) for stage in stages):
        return names
    with ignoring(), suppress(Exception):
        for stage in (stage for stage in stages if not isinstance(stage, Sampler)):
            steps.append(clone(stage.step.estimator))
            (X,) = fit_step(steps[-1], plan.request.y, {}, copy.deepcopy(X))
        return names_after(steps, names, X.shape[1])
    return []


def check_same_columns(recipe: Recipe) -> None:
    for step in (stage.step for stage in recipe.stages):
        parts = step.estimator, *step.estimator.get_params().values()
        if {*map(effect_of, parts)} & {"variance", "score", "components"}:
            raise NeedsOracle(
                f"the coefficients behind {step.title} are of each fold's own columns"
            )


def scales_of(task: Task) -> FoldScales | None:
    from fastcv.fold_stats.scales import fold_scales  # it loads Numba

    return fold_scales(task.rows, task.scaler, task.folds)


def slopes_of(task: Task, scales: FoldScales | None, batch: Batch, width: int) -> FloatArray:
    """(folds, outputs, `width`), with NaN for a fold that has other columns."""
    if batch.coefficients is None:
        raise NeedsOracle(f"the {task.models[0].engine} engine gives no coefficients on this data")
    if width == 0:
        raise NeedsOracle("the steps can't be fitted on all rows, to name the coefficients")
    slopes = batch.coefficients.slopes
    if slopes.shape[2] != width:
        return np.full((*slopes.shape[:2], width), np.nan)
    size = batch_sizes.MEMORY_ENTRIES // (task.maps.entries if task.maps else 32 * width)
    for part in split_evenly(indices(len(slopes)), size) if scales or task.maps else ():
        if scales:
            slopes[part] *= np.sqrt(scales.of(batch.folds[part]))[:, None]
        elif task.maps:
            slopes[part[task.maps.of(batch.folds[part]).kept.sum(axis=1) < width]] = np.nan
    return slopes


def as_table(
    features: Sequence[str],
    solved: FloatArray | None,
    refits: Mapping[int, tuple[list[str], FloatArray] | None],
    n_folds: int,
    target: Target | None,
) -> pd.DataFrame:
    """A column that a fold's model lacks has 0, and a fold that failed or lacks a class NaN."""
    import pandas as pd

    known = [one for one in refits.values() if one]
    usual = set(features)
    names = [*features, *dict.fromkeys(n for own, _ in known for n in own if n not in usual)]
    n_outputs = max(len(coefs) for _, coefs in known) if solved is None else solved.shape[1]
    values = solved
    place = {name: k for k, name in enumerate(names)}
    if values is None or len(names) > len(features):
        values = np.zeros((n_folds, n_outputs, len(names)))
        values[..., : len(features)] = 0.0 if solved is None else solved
    for fold, one in refits.items():
        if not one or len(one[1]) != n_outputs:
            values[fold] = np.nan
            continue
        own, coefs = one
        values[fold] = 0.0
        values[fold][:, slice(None) if own == names else [place[n] for n in own]] = coefs
    columns = pd.Index(names, name="feature")
    if n_outputs > 1:
        by_class = target is not None and target.n_classes == n_outputs
        outputs = target.classes if target and by_class else range(n_outputs)
        levels = ["class" if by_class else "output", "feature"]
        columns = pd.MultiIndex.from_product([outputs, names], names=levels)
    index = pd.RangeIndex(n_folds, name="fold")
    return pd.DataFrame(values.reshape(n_folds, -1), index, columns, copy=False)
