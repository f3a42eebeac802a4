"""What it costs to have an engine ready in this process: loading Numba, and compiling.

Both are paid once and then serve many jobs. So each is put off by refits until those have lost as
much time as it takes: within the process for loading, and over all processes for compiling.
"""

from __future__ import annotations

from fastcv import kernel_cache
from fastcv.folds.folds import Folds
from fastcv.models.family import Model
from fastcv.routes import KernelState, Planner

LOADING_SECONDS = 1.0
"""To import Numba and load the kernels from its cache."""


class RefitTally:
    """The estimated seconds that this process has spent on refits, to put off loading."""

    def __init__(self) -> None:
        self.seconds = 0.0


refit_tally = RefitTally()


class StartUp:
    """The seconds to count against one engine, for one kind of job.

    A state that is set in the planner replaces the real one.
    """

    @classmethod
    def of_engine(cls, planner: Planner, model: Model, folds: Folds, n_classes: int) -> StartUp:
        """Return the start of a model's engine on these folds.

        An engine has other kernels for many classes than for two, and more for leave-one-out, so
        each of those is a kind of its own.
        """
        kind = type(model).__name__
        if n_classes > 2:
            kind += "-multiclass"
        if folds.test_sets.single_rows:
            kind += "-loo"
        return cls(planner, kind, model.compile_seconds)

    def __init__(self, planner: Planner, kind: str, compile_seconds: float) -> None:
        self._kind = kind
        self.loading = max(0.0, LOADING_SECONDS - refit_tally.seconds)
        self.compiling = 0.0
        self._keeps_account = planner.kernels is None and not kernel_cache.is_compiled(self._kind)
        if planner.kernels is None and kernel_cache.is_numba_loaded():
            self.loading = 0.0
        if planner.kernels is KernelState.LOADED:
            self.loading = 0.0
        if planner.kernels is KernelState.UNCOMPILED:
            self.compiling = compile_seconds
        if self._keeps_account:
            self.compiling = max(0.0, compile_seconds - kernel_cache.seconds_lost(self._kind))

    @property
    def seconds(self) -> float:
        """Those of loading and compiling, less what putting them off has lost so far."""
        return self.loading + self.compiling

    def put_off(self, refit_seconds: float, engine_seconds: float) -> None:
        """Note that refits have taken the place of the engine, with the estimate of each."""
        if self.loading > 0:
            refit_tally.seconds += refit_seconds
        lost = refit_seconds - engine_seconds - self.loading
        if self._keeps_account and lost > 0:
            kernel_cache.add_seconds_lost(self._kind, lost)

    def finish(self) -> None:
        """Note that the engine has run, and so is compiled."""
        kernel_cache.mark_compiled(self._kind)
