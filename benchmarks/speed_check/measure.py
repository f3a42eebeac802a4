"""Times one job beside scikit-learn. Each call runs in a forked process, which can be stopped."""

import math
import multiprocessing
import os
import signal
import sys
import time
import warnings
from dataclasses import dataclass, field
from functools import partial
from unittest import mock

import numpy as np
from sklearn import model_selection as ms
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import fastcv
from benchmarks.speed_check.subset_jobs import SubsetJob
from fastcv.routes import KernelState, Planner, RouteName, planning
from fastcv.runner.execute.group_run import GroupRun
from fastcv.runner.subsets.shared import SharedRoute

# Less time than this is counted as this much: nobody waits for it.
NOTICEABLE_SECONDS = 0.05
# A call that is quicker than this is timed twice more, once with native thread pools off.
_REPEAT_UNDER_SECONDS = 0.4
# So is one under this, if the other side was.
_MATCH_UNDER_SECONDS = 1
_OUR_LIMIT_SECONDS = 20
# The peer is stopped once it has taken this long, and so many times as long as fastcv.
_PEER_LIMIT_SECONDS = 1
_PEER_LIMIT_RATIO = 8
_ERROR_LIMIT_SECONDS = 1
_BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass
class Timing:
    seconds: float = 0.0
    peak_bytes: float = 0.0
    """Of the process's resident memory, beyond what it started with."""
    was_stopped: bool = False
    """If so, the seconds and the bytes are lower bounds."""
    was_repeated: bool = False
    failure: Exception | None = None
    result: object = None


@dataclass
class Outcome:
    seed: int
    job: str
    ours: Timing
    peer: Timing
    peer_is_converged: bool
    routes: list = field(default_factory=list)
    """Each route that was tried, in order, as its name and its estimated seconds.

    The seconds are infinite where there is no estimate for the whole job.
    """
    error: float | None = None
    """The gap to a converged refit in the first score, unless that refit is too slow."""

    @property
    def ratio(self):
        ours = max(self.ours.seconds, NOTICEABLE_SECONDS)
        return ours / max(self.peer.seconds, NOTICEABLE_SECONDS)

    @property
    def memory_share(self):
        """Of the allowance, which is four times the peer's memory plus 200 MB."""
        return self.ours.peak_bytes / (4 * self.peer.peak_bytes + 200e6)


def measure(seed, job, forced=()):
    """Return the job's `Outcome`. The `forced` routes come first wherever they can do the job."""
    our_call = partial(_run_and_trace, job, forced)
    peer_call = partial(_run_until_warned, job)
    ours = time_apart(our_call, _OUR_LIMIT_SECONDS)
    limit = min(max(_PEER_LIMIT_SECONDS, _PEER_LIMIT_RATIO * ours.seconds), _OUR_LIMIT_SECONDS)
    peer = time_apart(peer_call, limit)
    peer_is_converged = isinstance(peer.failure, ConvergenceWarning)
    if peer_is_converged:
        peer_call = partial(job.converged().run, ms)
        peer = time_apart(peer_call, limit)
    if ours.was_repeated != peer.was_repeated:
        _repeat_if_short(ours, our_call)
        _repeat_if_short(peer, peer_call)
    outcome = Outcome(seed, str(job), ours, peer, peer_is_converged)
    if ours.result is not None:
        scores, outcome.routes = ours.result
        if isinstance(job, SubsetJob):  # whose routes are each estimated for one subset
            outcome.routes = [(name, math.inf) for name, _ in outcome.routes]
    oracle = job.converged().first_fit()
    if ours.result is not None and oracle is not None:
        refit = time_apart(lambda: _run_until_warned(oracle), _ERROR_LIMIT_SECONDS, repeat_under=0)
        if refit.result is not None:
            right = refit.result[0, 0]
            outcome.error = abs(scores[0, 0] - right) / max(1, abs(right))
    return outcome


def _repeat_if_short(timing, call):
    """Give a call the repeats that the other side has had, so that both are timed alike."""
    if timing.was_repeated or timing.was_stopped or timing.seconds > _MATCH_UNDER_SECONDS:
        return
    again = time_apart(call, _OUR_LIMIT_SECONDS, repeat_under=math.inf)
    timing.seconds = min(timing.seconds, again.seconds)


def _run_until_warned(job):
    warnings.simplefilter("error", ConvergenceWarning)
    return job.run(ms)


def _run_and_trace(job, forced):
    """Return fastcv's scores, and the routes that it tried."""
    routes = []
    real_budget = Planner.budget
    real_refits = GroupRun._run_refits
    real_start = SharedRoute.start

    def budget(planner, route, successor, within):
        routes.append((route.name.value, route.cost.seconds))
        return real_budget(planner, route, successor, within)

    def refits(run, route, after_overrun):
        routes.append((route.name.value, route.cost.seconds))
        return real_refits(run, route, after_overrun)

    def start_subsets(route):
        solver = real_start(route)
        if solver is not None:
            routes.append((RouteName.SHARED_SUBSETS.value, math.inf))
        return solver

    with (
        planning(forced=forced, kernels=KernelState.LOADED),
        mock.patch.object(Planner, "budget", budget),
        mock.patch.object(GroupRun, "_run_refits", refits),
        mock.patch.object(SharedRoute, "start", start_subsets),
    ):
        return job.run(fastcv), routes


def time_apart(call, limit, repeat_under=_REPEAT_UNDER_SECONDS):
    """Return the call's best `Timing` in a child process, which is killed after `limit` seconds."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = os.fork()
    if not child:
        try:
            _time_in_child(call, sender, repeat_under)
        finally:
            os._exit(0)
    sender.close()
    try:
        first_bytes = receiver.recv()
        timing = Timing(limit, was_stopped=True)
        if receiver.poll(limit):
            timing = receiver.recv()
            timing.seconds = receiver.recv()
    finally:
        os.kill(child, signal.SIGKILL)
        usage = os.wait4(child, 0)[2]
    if timing.was_stopped:
        timing.peak_bytes = usage.ru_maxrss * _BYTES_PER_RSS_UNIT
    timing.peak_bytes -= first_bytes
    return timing


def _time_in_child(call, sender, repeat_under):
    """Send the resident bytes, then the first call's `Timing`, and then the best seconds."""
    warnings.simplefilter("ignore")
    sender.send(_peak_bytes())
    timing = _time_once(call)
    timing.was_repeated = timing.seconds < repeat_under and timing.failure is None
    sender.send(timing)
    best = timing.seconds
    if timing.was_repeated:
        best = min(best, _time_once(call).seconds)
        with threadpool_limits(1):
            best = min(best, _time_once(call).seconds)
    sender.send(best)


def _time_once(call):
    started = time.perf_counter()
    timing = Timing()
    try:
        timing.result = call()
    except Exception as error:
        timing.failure = error
    timing.seconds = time.perf_counter() - started
    timing.peak_bytes = _peak_bytes()
    return timing


def _peak_bytes():
    import resource  # which Windows lacks, as it does `fork`

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _BYTES_PER_RSS_UNIT


def estimate_over_time(outcome):
    """Return the first route's estimate as a multiple of the real time, or NaN without one."""
    if not outcome.routes or not math.isfinite(outcome.routes[0][1]):
        return np.nan
    return outcome.routes[0][1] / outcome.ours.seconds
