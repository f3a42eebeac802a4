"""Runs a range of seeds, and reports on them."""

import argparse
import gc
import multiprocessing
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import sklearn
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import validation
from threadpoolctl import threadpool_limits

import fastcv
from tests.differential import compare, internals, returns, subsets
from tests.differential.case import make_case
from tests.differential.dice import Dice
from tests.differential.subset_cases import draw_subset_call

# Seeds that a process takes at a time: a few seconds of work.
_BATCH = 50
# Routes have dice of their own, so every seed keeps its case.
_ROUTE_STREAM = 29
_SUBSET_ROUTE_STREAM = 31
# One seed in so many also draws a call on subsets of columns, which costs several other cases.
_SUBSETS_EVERY = 8


@dataclass
class Tally:
    engines: Counter = field(default_factory=Counter)
    folds: Counter = field(default_factory=Counter)
    calls: Counter = field(default_factory=Counter)
    traits: Counter = field(default_factory=Counter)
    """Of the calls whose return values agree."""
    hazards: Counter = field(default_factory=Counter)
    """The traits of the numerical cases."""
    subset_calls: Counter = field(default_factory=Counter)
    """The calls on subsets of columns, by name."""
    subset_engines: Counter = field(default_factory=Counter)
    subset_findings: Counter = field(default_factory=Counter)
    routes: Counter = field(default_factory=Counter)
    """The routes that the planner took, over all requests of all seeds."""
    seconds: Counter = field(default_factory=Counter)
    """The CPU time of each seed."""
    mismatches: list[str] = field(default_factory=list)

    @property
    def share_fast(self):
        return 1 - self.engines["refit"] / max(1, self.engines.total())

    def __add__(self, other):
        return Tally(**{name: part + getattr(other, name) for name, part in vars(self).items()})

    def __str__(self):
        lines = []
        for title, counts in {
            f"{self.engines.total()} numerical cases, {self.share_fast:.1%} fast": self.engines,
            "Among them": self.hazards,
            "Their folds and final models": self.folds,
            f"{self.calls.total()} whole return values": self.calls,
            "Among those that agree": self.traits,
            f"{self.subset_calls.total()} calls on subsets of columns": self.subset_calls,
            "The engines on which they share work": self.subset_engines,
            "Their scores and choices": self.subset_findings,
            "Routes taken": self.routes,
        }.items():
            if counts:
                lines += [title, *(f"{count:8} {name}" for name, count in counts.most_common())]
        total = self.engines.total() + self.calls.total() + self.subset_calls.total()
        slowest = ", ".join(f"{seed} ({took:.1f} s)" for seed, took in self.seconds.most_common(3))
        lines.append(f"{self.seconds.total() / max(1, total):.3f} s of CPU a case; most: {slowest}")
        last = f"{len(self.mismatches)} of {total} cases mismatch on scikit-learn"
        return "\n".join([*lines, f"{last} {sklearn.__version__}"])


def is_call(seed):
    """Every fourth seed is a call whose whole return value is compared."""
    return seed % 4 == 3


def forced_routes(seed):
    """Half of the seeds force routes at random. The rest leave the choice to the planner."""
    dice = Dice((seed, _ROUTE_STREAM))
    if dice.chance(0.5):
        return []
    return [dice.pick(*routes) for routes in internals.ROUTES]


def forced_subset_routes(seed):
    """Most calls on subsets are made to share their work, and some to run apart."""
    dice = Dice((seed, _SUBSET_ROUTE_STREAM))
    others = [route for route in forced_routes(seed) if route is not internals.APART]
    return dice.pick(*[[internals.SHARED_SUBSETS]] * 4, [internals.APART], []) + others


def run_all(seeds):
    """Run each seed's case, and some seeds' calls on subsets of columns."""
    some = [seed for seed in seeds if seed % _SUBSETS_EVERY == 0]
    return run_seeds(seeds) + run_subset_seeds(some)


def run_seeds(seeds):
    """Each mismatch is printed at once."""
    tally = Tally()
    with threadpool_limits(1):
        for seed in seeds:
            started = time.process_time()
            forced = forced_routes(seed)
            try:
                with internals.forcing(forced), internals.coverages() as seen:
                    case, mismatches = (_run_call if is_call(seed) else _run_case)(seed, tally)
                tally.routes.update(route.value for one in seen for route in one.routes)
            except Exception:
                case, mismatches = "A crash", traceback.format_exc(limit=-4).splitlines()
                (tally.calls if is_call(seed) else tally.engines)["crash"] += 1
            tally.seconds[seed] = time.process_time() - started
            if mismatches:
                _report(tally, f"1 {seed}", case, mismatches, forced)
    return tally


def run_subset_seeds(seeds):
    """Run each seed's call of `score_subsets` or of a selector."""
    tally = Tally()
    with threadpool_limits(1):
        for seed in seeds:
            started = time.process_time()
            forced = forced_subset_routes(seed)
            call = draw_subset_call(seed)
            try:
                with internals.forcing(forced):
                    verdict = subsets.check(call)
            except Exception:
                crash = traceback.format_exc(limit=-4).splitlines()
                verdict = compare.Verdict("crash", Counter(), crash)
            tally.subset_calls[call.name] += 1
            tally.subset_engines[verdict.engine] += 1
            tally.subset_findings += verdict.folds
            tally.seconds[seed] = time.process_time() - started
            if verdict.mismatches:
                _report(tally, f"1 {seed} --subsets", call, verdict.mismatches, forced)
    return tally


def _report(tally, arguments, case, mismatches, forced):
    lines = [f"scripts/differential {arguments}", str(case), *mismatches]
    lines.append(f"forced routes: {', '.join(forced) or 'none'}")
    tally.mismatches.append("\n    ".join(lines))
    print(tally.mismatches[-1], flush=True)


def _run_case(seed, tally):
    case = make_case(seed)
    verdict = compare.check(case)
    tally.engines[verdict.engine.partition(",")[0]] += 1  # a grid may use several
    tally.folds += verdict.folds
    tally.hazards.update(case.traits)
    return case, verdict.mismatches


def _run_call(seed, tally):
    call, finding = returns.check(seed)
    is_mismatch = finding not in (*compare.FINDINGS, returns.TIE, returns.POOLS)
    tally.calls["mismatch" if is_mismatch else finding] += 1
    if finding == compare.AGREES:
        tally.traits.update([call.entry, *call.traits])
    return call, [finding] * is_mismatch


def _start_worker():
    # This spares what takes a quarter of the time on data this small: the objects of all that a
    # call loads are kept from the garbage collector, and scikit-learn's own checks are cached.
    fastcv.evaluate(LogisticRegression(), np.eye(4), [0, 1, 0, 1], cv="loo")
    gc.freeze()
    BaseEstimator._get_param_names = classmethod(cache(BaseEstimator._get_param_names.__func__))
    if is_frame := getattr(validation, "_nw_into_df_or_series", None):
        validation._nw_into_df_or_series = lambda X: type(X) is not np.ndarray and is_frame(X)


def main():
    parser = argparse.ArgumentParser("scripts/differential", description=__doc__)
    parser.add_argument("cases", type=int, nargs="?", default=5000)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("-j", "--jobs", type=int, default=1, help="processes (default: 1)")
    parser.add_argument(
        "--subsets", action="store_true", help="draw only score_subsets and the two selectors"
    )
    given = parser.parse_args()
    if given.cases < 1 or given.jobs < 1 or given.first_seed < 0:
        parser.error("there must be at least one case and one job, and seeds start at 0")
    seeds, tally = range(given.first_seed, given.first_seed + given.cases), Tally()
    batches = [seeds[start : start + _BATCH] for start in range(0, len(seeds), _BATCH)]
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(given.jobs, spawn, _start_worker) as pool:
        for part in pool.map(run_subset_seeds if given.subsets else run_all, batches):
            tally += part
    print(tally)
    return bool(tally.mismatches)


if __name__ == "__main__":
    sys.exit(main())
