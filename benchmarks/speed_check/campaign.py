"""Times random jobs beside scikit-learn's default call. Fails if they miss the targets."""

import argparse
import gc
import pkgutil
import sys
from importlib import import_module

import numpy as np

import fastcv.models
from benchmarks import report
from benchmarks.speed_check.jobs import make_job
from benchmarks.speed_check.measure import NOTICEABLE_SECONDS, estimate_over_time, measure
from benchmarks.speed_check.subset_jobs import draws_subsets, make_subset_job
from fastcv.kernels.compiler import all_kernels
from fastcv.results.table import duration
from fastcv.routes import RouteName

_SLOW_RATIO = 1.5
_MOST_SLOW_SHARE = 0.03
_WORST_RATIO = 2.5
_MEDIAN_GAIN = 3
_TITLES = {"speed_check": "Cross-validations and searches", "subset_speed_check": "Column subsets"}


def load_everything():
    """Load the engines and their kernels once, for all the processes that are forked."""
    for module in pkgutil.walk_packages(fastcv.models.__path__, "fastcv.models."):
        import_module(module.name)
    for kernel in all_kernels():
        kernel.compiled()
    for name in fastcv.__all__:
        getattr(fastcv, name)
    gc.freeze()


def why_left_out(outcome):
    """Return why the job tells nothing of speed, or None."""
    if outcome.peer.failure is not None:
        return f"scikit-learn raises {type(outcome.peer.failure).__name__}"
    if outcome.ours.was_stopped and outcome.peer.was_stopped:
        return "both were stopped"
    return None


def describe(outcome):
    """Return two lines: the job, and what was measured."""
    head = f"{outcome.seed} {outcome.job}\n    "
    if reason := why_left_out(outcome):
        return f"{head}left out: {reason}"
    if outcome.ours.failure is not None:
        return f"{head}FAILED: {outcome.ours.failure!r}"
    peer_name = "converged" if outcome.peer_is_converged else "default"
    names = dict.fromkeys(name for name, _ in outcome.routes)
    route = " > ".join(names) or "no route"
    if outcome.routes and np.isfinite(outcome.routes[0][1]):
        route += f", estimate {outcome.routes[0][1]:.3f} s"
    error = "-" if outcome.error is None else f"{outcome.error:.0e}"
    return (
        f"{head}ratio {outcome.ratio:.2f}: {_words(outcome.ours)} against {peer_name} "
        f"{_words(outcome.peer)}; error {error}; {route}"
    )


def _words(timing):
    mark = "over " if timing.was_stopped else ""
    return f"{mark}{duration(timing.seconds)} and {timing.peak_bytes / 1e6:.0f} MB"


def summarise(outcomes):
    """Return the rows of the summary table, and whether every target is met."""
    timed = [outcome for outcome in outcomes if not why_left_out(outcome)]
    if not timed:
        return [("Jobs timed", f"0 of {len(outcomes)}")], False
    n_failed = sum(outcome.ours.failure is not None for outcome in timed)
    ratios = np.array([outcome.ratio for outcome in timed])
    slow_share = np.mean(ratios > _SLOW_RATIO)
    gains = np.percentile(1 / ratios, [25, 50])
    worst = max(timed, key=lambda outcome: outcome.ratio)
    fullest = max(timed, key=lambda outcome: outcome.memory_share)
    n_too_full = sum(outcome.memory_share > 1 for outcome in timed)
    errors = [outcome.error for outcome in timed if outcome.error is not None]
    noticeable = [outcome for outcome in timed if outcome.ours.seconds > NOTICEABLE_SECONDS]
    estimates = [estimate_over_time(outcome) for outcome in noticeable]
    estimates = [estimate for estimate in estimates if not np.isnan(estimate)]
    seeds = f"seeds {outcomes[0].seed:,} to {outcomes[-1].seed:,}"
    rows = [
        ("Jobs timed", f"{len(timed)} of {len(outcomes)}, {seeds}; fastcv failed on {n_failed}"),
        ("Median gain", f"{gains[1]:.1f}×; three jobs in four gain at least {gains[0]:.1f}×"),
        (f"Over {_SLOW_RATIO} times the peer's time", f"{slow_share:.1%}"),
        ("Worst ratio", f"{worst.ratio:.2f}: {worst.job}"),
        ("Over the allowance of memory", str(n_too_full)),
        ("Largest share of that allowance", f"{fullest.memory_share:.2f}: {fullest.job}"),
    ]
    if errors:
        rows.append(("Largest error in a score", f"{max(errors):.0e}, of {len(errors)} checked"))
    if estimates:
        low, middle, high = np.percentile(estimates, [10, 50, 90])
        words = f"median {middle:.2f}; four in five from {low:.2f} to {high:.2f}"
        rows.append(("The planner's estimate over the real time", words))
    is_fast = gains[1] >= _MEDIAN_GAIN
    has_cliffs = slow_share > _MOST_SLOW_SHARE or worst.ratio > _WORST_RATIO
    return rows, is_fast and not (has_cliffs or n_too_full or n_failed)


def draw_jobs(seed, only_subsets):
    """Yield each of a seed's jobs, with the name of the table that it counts in."""
    if not only_subsets:
        yield "speed_check", make_job(seed)
    if only_subsets or draws_subsets(seed):
        yield "subset_speed_check", make_subset_job(seed)


def main():
    parser = argparse.ArgumentParser("scripts/speed-check", description=__doc__)
    parser.add_argument("jobs", type=int, nargs="?", default=300)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument(
        "--force",
        action="append",
        default=[],
        choices=[route.value for route in RouteName],
        metavar="ROUTE",
        help="take this route wherever it can do the job",
    )
    parser.add_argument(
        "--subsets", action="store_true", help="draw only score_subsets and the two selectors"
    )
    parser.add_argument("--write-docs", action="store_true", help="update docs/benchmarks.md")
    given = parser.parse_args()
    if given.jobs < 1 or given.first_seed < 0:
        parser.error("there must be at least one job, and seeds start at 0")
    load_everything()
    tables = {table: [] for table in _TITLES}
    for seed in range(given.first_seed, given.first_seed + given.jobs):
        for table, job in draw_jobs(seed, only_subsets=given.subsets):
            outcome = measure(seed, job, given.force)
            tables[table].append(outcome)
            print(describe(outcome), flush=True)
    for table, outcomes in tables.items():
        if not outcomes:
            continue
        rows, _ = summarise(outcomes)
        print(_TITLES[table], *(f"    {name}: {value}" for name, value in rows), sep="\n")
        if given.write_docs:
            report.update_docs([(table, row) for row in rows])
    _, meets_targets = summarise([*tables["speed_check"], *tables["subset_speed_check"]])
    return not meets_targets


if __name__ == "__main__":
    sys.exit(main())
