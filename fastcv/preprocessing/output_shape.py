"""Predicts what the stages make of X, without fitting them and without loading Numba.

A *stage* is a pipeline step as fastcv has read it. The planner estimates costs from the shape. A
step is *on a path* if a search's candidates differ in its `k` or `n_components`, its *count*.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.stages import Opaque, Sampler, Stage, having
from fastcv.preprocessing.transformers.base import sketch_chain
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.warning_filters import ignoring


@dataclass(frozen=True)
class OutputShape:
    """The matrix that reaches the model. It is an estimate: a fold may have fewer columns."""

    n_columns: int
    is_sparse: bool
    n_code_columns: int = 0
    """How many of the columns are an encoder's, which no later step changes."""


def output_shape(stages: Sequence[Stage], X: Any) -> OutputShape | None:
    """Return the shape that these stages give X, or None, as after an unknown step.

    X is the input of the first of the stages. A step on a path counts with the largest of its
    `counts`. The dearest part is one pass over each column that an encoder or `add_indicator` gets.
    A step in `fastcv.rowwise` is run on a few rows.
    """
    if having(Opaque, stages):
        return None
    specs = [spec_of(stage.step) for stage in stages if not isinstance(stage, Sampler)]
    # If X is no table, or a step fails on it, the run itself reports that.
    with ignoring(), suppress(Exception):
        if isinstance(X, list):
            X = np.asarray(X, dtype=object)
        output = sketch_chain(specs, Sketch.of(X))
        if output is not None:
            return OutputShape(int(output.n_columns), output.is_sparse, int(output.n_code_columns))
    return None
