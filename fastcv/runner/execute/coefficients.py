"""Each fold's coefficients, in the units and under the names that its final step has them."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from fastcv.arrays import FloatArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import NeedsConvergedRefit
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Recipe
from fastcv.preprocessing.coefficients import column_names, names_after
from fastcv.preprocessing.stages import Sampler, Scaler
from fastcv.preprocessing.transform import fit_step
from fastcv.preprocessing.transformers.registry import specs_within
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.target import Target
from fastcv.warning_filters import ignoring

if TYPE_CHECKING:
    import pandas as pd

    from fastcv.fold_stats.scales import FoldScales


def features_of(plan: Plan) -> list[str]:
    """Return the names of the columns that reach the model when the steps are fitted on all rows.

    The list is empty if a step fails. The refits then report the error.
    """
    X = plan.request.X
    stages = plan.recipe_of(0).stages
    names = column_names(X)
    if all(isinstance(stage, Scaler | Sampler) for stage in stages):
        return names
    steps = [stage.step.estimator for stage in stages if not isinstance(stage, Sampler)]
    with ignoring(), suppress(Exception):
        fitted_steps = clone(steps)
        for step in fitted_steps:
            (X,) = fit_step(step, plan.request.y, {}, copy.deepcopy(X))
        return names_after(fitted_steps, names, X.shape[1])
    return []


def check_same_columns(recipe: Recipe) -> None:
    """Raise `NeedsConvergedRefit` if a step is of a kind that selects columns or projects them.

    Behind `PCA` or a selector the folds' coefficients have no common names, so they are read from
    scikit-learn's own fits, with a tightened tolerance. The columns that an encoder or an imputer
    loses in some folds need no refit: `slopes_of` handles those. Behind a scaler of y, the
    engine's are in other units.
    """
    if recipe.target_transform and recipe.target_transform.scaler:
        raise NeedsConvergedRefit("the coefficients are in the units of each fold's scaled target")
    for step in (stage.step for stage in recipe.stages):
        if any(spec.selects_or_projects for spec in specs_within(step)):
            raise NeedsConvergedRefit(
                f"the coefficients behind {step.title} are of each fold's own columns"
            )


def scales_of(task: Task) -> FoldScales | None:
    """Return each fold's squared scales, or None if the task has no scaler that scales."""
    from fastcv.fold_stats.scales import fold_scales  # it loads Numba

    return fold_scales(task.rows, task.scaler, task.folds)


def slopes_of(task: Task, scales: FoldScales | None, batch: Batch, width: int) -> FloatArray:
    """Return the `coef_` of each fold's model in a batch of one candidate: (folds, outputs, width).

    `width` is the number of columns that reach the model on all rows, and a fold that has other
    columns gets NaN. Behind a scaler the slopes are per scaled unit. They are converted in place,
    which uses up the batch's `coefficients`. Raises `NeedsConvergedRefit` if there are none.
    """
    if batch.coefficients is None:
        raise NeedsConvergedRefit(
            f"the {task.models[0].engine} engine gives no coefficients on this data"
        )
    if width == 0:
        raise NeedsConvergedRefit("the steps can't be fitted on all rows, to name the coefficients")
    slopes = batch.coefficients.slopes
    if slopes.shape[2] != width:
        return np.full((*slopes.shape[:2], width), np.nan)
    positions = indices(len(slopes))
    if scales is not None:
        for part in split_evenly(positions, batch_sizes.CORE_CACHE_ENTRIES // width):
            slopes[part] *= np.sqrt(scales.of(batch.folds[part]))[:, None]
    elif task.maps is not None:
        for part in split_evenly(
            positions, batch_sizes.MEMORY_ENTRIES // task.maps.entries_per_fold
        ):
            n_kept_columns = task.maps.fit_folds(batch.folds[part]).kept.sum(axis=1)
            slopes[part[n_kept_columns < width]] = np.nan
    return slopes


def as_table(
    features: Sequence[str],
    solved: FloatArray | None,
    refits: Mapping[int, tuple[list[str], FloatArray] | None],
    n_folds: int,
    target: Target | None,
) -> pd.DataFrame:
    """Return a frame of coefficients, with a line for each fold and a column for each feature.

    `solved` has the engine's, (folds, outputs, features), and may be overwritten. `refits` has the
    feature names and the (outputs, features) of each refitted fold, or None if its fit failed.
    A feature that a fold's model lacks gets 0, and a fold that failed or lacks a class gets NaN.
    """
    import pandas as pd

    fitted = [refit for refit in refits.values() if refit is not None]
    usual = set(features)
    only_in_refits = [name for names, _ in fitted for name in names if name not in usual]
    all_names = [*features, *dict.fromkeys(only_in_refits)]
    if solved is None:
        n_outputs = max(len(coefs) for _, coefs in fitted)
        values = np.zeros((n_folds, n_outputs, len(all_names)))
    elif only_in_refits:
        values = np.pad(solved, ((0, 0), (0, 0), (0, len(all_names) - len(features))))
    else:
        values = solved

    n_outputs = values.shape[1]
    position_of = {name: position for position, name in enumerate(all_names)}
    for fold, refit in refits.items():
        if refit is None or len(refit[1]) != n_outputs:
            values[fold] = np.nan
            continue
        names, coefs = refit
        if names == all_names:
            values[fold] = coefs
        else:
            values[fold] = 0.0
            values[fold][:, [position_of[name] for name in names]] = coefs
    return pd.DataFrame(
        values.reshape(n_folds, -1),
        index=pd.RangeIndex(n_folds, name="fold"),
        columns=_column_index(all_names, n_outputs, target),
        copy=False,
    )


def name_outputs(table: pd.DataFrame, target_names: Sequence[Any]) -> None:
    """Replace the numbers of the outputs in a frame from `as_table` by the targets' names.

    The numbers stay unless each output is one target, with a name that no other has.
    """
    import pandas as pd

    columns = table.columns
    if columns.names[0] == "output" and len(columns.levels[0]) == len(set(target_names)):
        names = pd.Index(target_names, tupleize_cols=False)
        table.columns = columns.set_levels(names, level="output")


def _column_index(features: Sequence[str], n_outputs: int, target: Target | None) -> pd.Index:
    """Return the features' names, under each class or output if the model has several."""
    import pandas as pd

    if n_outputs == 1:
        return pd.Index(features, name="feature")
    if target is not None and target.n_classes == n_outputs:
        return pd.MultiIndex.from_product([target.classes, features], names=["class", "feature"])
    return pd.MultiIndex.from_product([range(n_outputs), features], names=["output", "feature"])
