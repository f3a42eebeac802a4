"""Turns a pipeline's fitted steps into one matrix for all folds, with a penalty or with maps.

A *map* is the affine function that one fold's fitted steps come to, and a *mapped stage* is a step
that can be one. Steps that only encode and scale come to a penalty on the coefficients instead. A
step is *on a path* if a search's candidates differ in its `k` or `n_components`, its *count*. A
fold that is marked *doubtful* is refitted by scikit-learn.

Importing this does not load Numba, but calling `lower_mapped_stages` does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import Workers
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.trace import Trace
from fastcv.preprocessing.penalty import StepsAsPenalty, as_penalty
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Mapped, Sampler, Stage
from fastcv.preprocessing.transformers.base import lower_chain
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.tables import in_double_precision

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.fitted import FoldMaps
    from fastcv.preprocessing.maps.source import Layout


@dataclass(frozen=True)
class LoweredSteps:
    """The fitted steps in the two forms that an engine takes: a `penalty`, or `maps` of `rows`."""

    is_sparse: bool
    """Whether scikit-learn's own steps would hand the model a sparse matrix."""
    penalty: StepsAsPenalty | None
    """What the steps come to if they only encode and scale. None if they need maps."""
    _layout: Layout
    _trace: Trace

    @property
    def rows(self) -> Rows:
        """The matrix that all folds share."""
        return self._layout.source.rows

    @property
    def recoded(self) -> BoolArray:
        """(folds,): where an encoder's columns are not those of all rows, empty ones apart."""
        return self._trace.recoded

    def maps(self, count: int | None = None) -> FoldMaps:
        """Return each fold's map of `rows`, for one `count` of the step that is on a path.

        Each call's maps keep their own record of the doubtful folds.
        """
        from fastcv.preprocessing.maps.fitted import FoldMaps

        return FoldMaps(self._layout, self._trace.operations, self._trace.doubtful.copy(), count)


def lower_mapped_stages(
    stages: Sequence[Stage],
    X: Any,
    y: Any,
    folds: Folds,
    workers: Workers,
    *,
    sampled_folds: Folds | None = None,
    counts: tuple[int, ...] = (),
    is_penalised: bool = False,
) -> LoweredSteps:
    """Take X through the mapped stages once, for all folds.

    Parameters
    ----------
    stages
        All of a recipe's stages.
    X
        The output of the row-wise stages, which are skipped here.
    y
        The target as the user gave it.
    folds
        The folds that the steps are fitted on.
    workers
        The threads for passes over the rows.
    sampled_folds
        If there is a sampler, the folds with the rows that it picks, for the steps after it.
    counts
        Every candidate's `k` or `n_components`, if a stage has that on the path.
    is_penalised
        Whether every candidate's penalty is sure to give a column of zeros a coefficient of zero.

    Raises
    ------
    Declined
        If a step is no map on this data, or fails. scikit-learn can still fit it in each fold.
    """
    from fastcv.preprocessing.maps.source import lay_out

    if len(getattr(X, "shape", ()) or np.shape(X)) != 2:
        raise Declined("X is not a table of rows and columns")
    trace = Trace(
        folds=folds,
        y=y,
        workers=workers,
        doubtful=np.zeros(len(folds), dtype=bool),
        recoded=np.zeros(len(folds), dtype=bool),
        prefix_before_penalty=stages[-1].step.prefix if is_penalised else None,
    )
    table = trace.table_of(in_double_precision(X))
    for stage_type, consecutive in groupby(stages, type):
        if stage_type is Sampler:
            assert sampled_folds is not None
            trace.folds = sampled_folds
        elif stage_type is Mapped:
            specs = [spec_of(_with_counts(stage.step, counts)) for stage in consecutive]
            table = lower_chain(specs, table, trace)
    if sparse.issparse(X) and trace.mixed_ids:
        raise Declined(
            "PCA has only iterative solvers for sparse X; make it dense for the fast path"
        )
    layout = lay_out(table, trace)
    trace.branches.clear()  # they hold copies of X's columns
    penalty = as_penalty(table, layout, trace, is_penalised=is_penalised)
    return LoweredSteps(sparse.issparse(table.data), penalty, layout, trace)


def _with_counts(step: Step, counts: tuple[int, ...]) -> Step:
    """Return the step with all candidates' counts if it is on the path, or else as it is."""
    if step.counts:
        return replace(step, counts=counts)
    return step
