"""Routes to the converged result, and the one function that chooses among them.

A route says what it can't do, and estimates its seconds and bytes from the shape of the job.
`Planner.choose` puts the routes in order. They all give the same result, within the tolerance, so
a poor estimate costs only time. docs/speed.md describes the routes.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from enum import StrEnum

from fastcv.blocks.memory import fits_in_memory

# One core of today does about ten billion multiply-adds a second in a product of matrices.
_SECONDS_PER_MULTIPLY_ADD = 1e-10
_BYTES_PER_ENTRY = 8
# A route may always do this many times the work of its own estimate.
_OVERRUN = 2


class RouteName(StrEnum):
    """Every route. A job takes one of the first kind and, unless it refits, one of the second."""

    # How the folds reach the model.
    SHARED_ROWS = "shared_rows"
    """All folds read one matrix. Fitted steps, if there are any, only change the penalty."""
    MAPS = "maps"
    """The engine reads one matrix, and each fold's steps as an affine map of it."""
    MAPPED_MATRICES = "mapped_matrices"
    """The maps make each fold's own matrix, and the engine solves one fold at a time."""
    REFITTED_STEPS = "refitted_steps"
    """scikit-learn fits the steps in each fold, and the engine solves that fold's matrix."""
    REFITS = "refits"
    """scikit-learn fits the whole estimator in each fold, to convergence."""
    SPARSE_REFITS = "sparse_refits"
    """Likewise, but an encoder's columns stay sparse, where the engine would make them dense."""
    JOINED = "joined"
    """Many small cross-validations run as the folds of one."""
    APART = "apart"
    """Each of many cross-validations runs by itself."""
    SHARED_SUBSETS = "shared_subsets"
    """Subsets of X's columns share their folds' steps, moments and Gram matrices."""

    # How an engine solves.
    ENGINE = "engine"
    """The engine's own method, such as the cascade or a shared Gram matrix."""
    CONJUGATE_GRADIENTS = "conjugate_gradients"
    """Products with X alone, and no Hessian or Gram matrix."""
    NEWTON_PER_FOLD = "newton_per_fold"
    """Newton's method on each fold's own rows."""
    WARM_STARTS = "warm_starts"
    """The neighbouring windows of a backtest start from one fit, and take their steps together."""


@dataclass(frozen=True)
class Cost:
    """An estimate, for one core. The seconds are infinite where the shape doesn't tell."""

    seconds: float = 0.0
    bytes: float = 0.0
    """The most that is held at once, beyond the caller's data."""

    @classmethod
    def of_work(cls, multiply_adds: float, entries: float = 0.0) -> Cost:
        """Return the cost of arithmetic at the speed of BLAS, on arrays of so many float64."""
        return cls(multiply_adds * _SECONDS_PER_MULTIPLY_ADD, entries * _BYTES_PER_ENTRY)

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.seconds + other.seconds, self.bytes + other.bytes)

    def repeated(self, times: float) -> Cost:
        """Return the cost of doing the work so many times, one after another."""
        return Cost(self.seconds * times, self.bytes)


@dataclass(frozen=True)
class Route:
    """One way to the converged result of one job."""

    name: RouteName
    cost: Cost = Cost()
    obstacle: str | None = None
    """Why it can't do this job, as a sentence for the user. None if it can."""


class OverBudget(Exception):
    """A route has done more work than its budget allows, or can't finish. The next takes over."""


class Budget:
    """The work that a route may do before it hands over. Work is counted, and never timed."""

    def __init__(self, seconds: float = math.inf, within: Budget | None = None) -> None:
        """Work that is counted here is also counted against the budget that this is `within`."""
        self.seconds = seconds
        self._within = within
        self._spent = 0.0
        self._lock = threading.Lock()

    @property
    def is_spent(self) -> bool:
        """Whether more work has been counted than is allowed."""
        return self._spent > self.seconds

    def spend(self, cost: Cost) -> None:
        """Count some work, from any thread. Raises `OverBudget` if that is more than is left."""
        with self._lock:
            self._spent += cost.seconds
        if self._within is not None:
            self._within.spend(cost)
        if self.is_spent:
            raise OverBudget


class KernelState(StrEnum):
    """What an engine must do before it can run."""

    LOADED = "loaded"
    CACHED = "cached"
    """Import Numba, and load the kernels from its cache."""
    UNCOMPILED = "uncompiled"


@dataclass(frozen=True)
class Planner:
    """The inputs to a choice, other than the job. What is None is read from the process."""

    kernels: KernelState | None = None
    memory: float | None = None
    """The bytes that a route may take."""
    forced: Collection[RouteName] = ()
    """Routes that come first wherever they can do the job, whatever they cost."""

    def choose(self, routes: Iterable[Route]) -> list[Route]:
        """Return the routes that can do the job, in the order in which to try them.

        The quickest comes first, and any that would not fit in memory come last. Routes that cost
        the same stay in the order given.
        """

        def rank(route: Route) -> tuple[bool, bool, float]:
            is_forced = route.name in self.forced
            return not is_forced, not self._fits(route.cost), route.cost.seconds

        return sorted((route for route in routes if route.obstacle is None), key=rank)

    def budget(self, route: Route, successor: Route | None, within: Budget | None) -> Budget:
        """Return what `route` may spend before its `successor`, if it has one, takes over.

        It goes on until it has spent what the successor would. The two then cost at most about
        twice as much as the successor alone.
        """
        if successor is None or route.name in self.forced or not self._fits(successor.cost):
            return Budget(math.inf, within)
        return Budget(max(_OVERRUN * route.cost.seconds, successor.cost.seconds), within)

    def _fits(self, cost: Cost) -> bool:
        if self.memory is None:
            return fits_in_memory(cost.bytes)
        return cost.bytes <= self.memory


_planner: ContextVar[Planner] = ContextVar("planner")


def current_planner() -> Planner:
    """Return the planner for a call that starts now. The call hands it on to its threads."""
    return _planner.get(Planner())


@contextmanager
def planning(**inputs: object) -> Iterator[None]:
    """Set fields of the `Planner` for the calls inside the block, as tests and benchmarks do."""
    token = _planner.set(replace(current_planner(), **inputs))  # type: ignore[arg-type]
    try:
        yield
    finally:
        _planner.reset(token)
