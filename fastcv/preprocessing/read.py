"""Reads a pipeline's steps into stages, which say how each step reaches a fast engine."""

from __future__ import annotations

from collections.abc import Sequence

from fastcv.errors import Declined
from fastcv.preprocessing.pipelines import Step, is_sampler
from fastcv.preprocessing.samplers import read_sampler
from fastcv.preprocessing.stages import Opaque, RowwiseStage, Sampler, Stage
from fastcv.preprocessing.transformers.registry import spec_of


def read_stages(steps: Sequence[Step], n_rows: int) -> list[Stage]:
    """Return a stage for each step but the last, which is the model.

    A transformer that no engine models is `Opaque`: scikit-learn fits it in each fold. A sampler
    that none models raises `Declined`.
    """
    stages: list[Stage] = []
    for position, step in enumerate(steps[:-1]):
        if is_sampler(step.estimator):
            stages.append(read_sampler(step, later=steps[position + 1 :]))
            continue
        has_shared_input = all(isinstance(stage, RowwiseStage | Sampler) for stage in stages)
        spec = spec_of(step)
        try:
            spec.check()
            stages.append(spec.stage(n_rows, has_shared_input=has_shared_input))
        except Declined as reason:
            stages.append(Opaque(step, str(reason)))
    return stages
