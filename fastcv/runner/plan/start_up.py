"""What it costs to have an engine ready in this process: loading Numba, and compiling."""

from __future__ import annotations

from fastcv import kernel_cache
from fastcv.models.family import Model
from fastcv.routes import KernelState, Planner

LOADING_SECONDS = 1.0
"""To import Numba and load the kernels from its cache."""

# Compiled code is cached, so later runs of the script share its cost. Counting all of it would
# keep a job of ten seconds on refits in every run.
_RUNS_THAT_SHARE_COMPILING = 3


class RefitTally:
    """The estimated seconds that this process has spent on refits, to put off an engine's start."""

    def __init__(self) -> None:
        self.seconds = 0.0


refit_tally = RefitTally()


def kernel_state(planner: Planner) -> KernelState:
    """Return the planner's state of the kernels if it is set, or else this process's."""
    if planner.kernels is not None:
        return planner.kernels
    if kernel_cache.is_numba_loaded():
        return KernelState.LOADED
    if kernel_cache.is_empty():
        return KernelState.UNCOMPILED
    return KernelState.CACHED


def start_up_seconds(model: Model, state: KernelState) -> float:
    """Return the seconds of loading and compiling to count against this model's engine.

    The refits that have put off the start are taken off. So a script of many small jobs refits
    them until that has cost as much as the start would, and then uses engines.
    """
    if state is KernelState.LOADED:
        return 0.0
    seconds = LOADING_SECONDS
    if state is KernelState.UNCOMPILED:
        seconds += model.compile_seconds / _RUNS_THAT_SHARE_COMPILING
    return max(0.0, seconds - refit_tally.seconds)
