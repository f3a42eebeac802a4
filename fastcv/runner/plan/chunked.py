"""What can be done with a Dask array without gathering it, and the refusal of all else."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcv.errors import Declined, NoFastPathError
from fastcv.folds.folds import Folds
from fastcv.preprocessing.stages import Scaler, Stage
from fastcv.tables import is_chunked


def check_layout(X: Any) -> None:
    """Raise an error if X is a Dask collection, but no matrix of numbers in chunks of rows."""
    if not is_chunked(X):
        return
    if not hasattr(X, "numblocks"):
        raise TypeError("X is a Dask collection but no array; use X.to_dask_array(lengths=True)")
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"a Dask X must be a matrix of numbers, not {X.ndim}-D of {X.dtype}")
    if np.isnan(X.shape).any():
        raise ValueError("X has chunks of unknown size; call X.compute_chunk_sizes() first")
    if X.numblocks[1] > 1:
        raise ValueError("each chunk of X must hold whole rows; use X.rechunk({1: -1})")


def never_gather(X: Any, reason: str) -> None:
    """Raise `NoFastPathError` for a Dask X. Call it before work that needs all of X in memory."""
    if is_chunked(X):
        raise NoFastPathError(
            f"X is a Dask array, which is never gathered, and {reason}. Pass X.compute() if it "
            "fits in memory."
        )


def check_runs_on_chunks(X: Any, stages: Sequence[Stage], folds: Folds) -> None:
    """Raise `Declined` unless an engine can run these stages and folds on a Dask array's chunks."""
    if not all(isinstance(stage, Scaler) for stage in stages):
        raise Declined("no step but one scaler can precede the model on its chunks")
    if X.shape[1] >= X.shape[0] - 1:
        raise Declined("the engines need more rows than columns to run on its chunks")
    if not (folds.complementary and folds.are_partitions):
        raise Declined("only leave-one-out and k-fold run on its chunks")
