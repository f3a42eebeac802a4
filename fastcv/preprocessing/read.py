"""Reads a pipeline's steps into stages."""

from __future__ import annotations

from collections.abc import Sequence

from fastcv.errors import Declined
from fastcv.preprocessing.mappable import check_mappable, count_of, effect_of
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.samplers import read_sampler
from fastcv.preprocessing.scalers import PENALTIES, read_scaler
from fastcv.preprocessing.stages import Mapped, Opaque, Projection, RowwiseStage, Sampler, Stage


def read_stages(steps: Sequence[Step], n_rows: int) -> list[Stage]:
    """A stage for each step but the last, which is the model."""
    stages: list[Stage] = []
    for position, step in enumerate(steps[:-1]):
        if hasattr(step.estimator, "fit_resample"):
            stages.append(read_sampler(step, steps[position + 1 :]))
            continue
        try:
            same_in_every_fold = all(isinstance(stage, RowwiseStage | Sampler) for stage in stages)
            stages.append(_read_transformer(step, same_in_every_fold, n_rows))
        except Declined as reason:
            stages.append(Opaque(step, str(reason)))
    return stages


def _read_transformer(step: Step, same_in_every_fold: bool, n_rows: int) -> Stage:
    """`same_in_every_fold` is whether the X that reaches it is."""
    check_mappable(step)
    estimator = step.estimator
    effect = effect_of(step.estimator)
    if effect == "row-wise" and same_in_every_fold:
        return RowwiseStage(step)
    if kind_of(estimator) in PENALTIES:
        return read_scaler(step, n_rows)
    if effect == "components" and (estimator.n_components is None or count_of(estimator)):
        count = estimator.n_components
        return Projection(step, count and int(count), bool(estimator.whiten))
    return Mapped(step)
