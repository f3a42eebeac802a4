"""Times scikit-learn and the other peers at their best, and measures fastcv's error."""

import time
from dataclasses import dataclass

import numpy as np
from joblib import cpu_count
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_limits

import fastcv

# A peer's loop that would take longer than this is estimated from a sample of its folds.
LOOP_SECONDS = 8
LOO = ms.LeaveOneOut()
REPEATED = ms.RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)


@dataclass(frozen=True)
class Peer:
    name: str
    seconds: float
    estimated: bool = False
    unit: str = ""
    """Set where the ratio is told as a multiple of the peer's time, such as "fits"."""


def best_seconds(call, rounds=3):
    times = []
    while len(times) < rounds and sum(times) < 3:
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def at_best(call, rounds=3):
    """Native thread pools often slow small work down, so try with and without them."""
    with threadpool_limits(1):
        serial = best_seconds(call, rounds)
    return min(serial, best_seconds(call, rounds))


def over_jobs(call, rounds=2):
    """The best time of `call(n_jobs)` in one process or on all cores, with warm workers."""
    cross_val_score(*_trivial(), cv=2 * cpu_count(), n_jobs=-1)
    parallel = best_seconds(lambda: call(-1), rounds)
    with threadpool_limits(1):
        return min(parallel, best_seconds(lambda: call(1), rounds))


def _trivial():
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(), np.arange(400.0)[:, None], np.arange(400) % 2


def one_fit(model, X, y):
    return Peer("one fit", at_best(lambda: clone(model).fit(X, y), 5), unit="fits")


def loop(model, X, y, cv, groups=None, scoring=None):
    """`cross_val_score`. A long loop is estimated from its first folds."""
    n_folds = cv.get_n_splits(X, y, groups)
    fit = at_best(lambda: clone(model).fit(X, y), 2)
    count = min(n_folds, max(4 * cpu_count(), int(LOOP_SECONDS / fit)))
    if count < n_folds:
        count = max(4 * cpu_count(), count // 4)
        cv = [split for split, _ in zip(cv.split(X, y, groups), range(count), strict=False)]
        groups = None

    def call(n_jobs):
        cross_val_score(model, X, y, cv=cv, groups=groups, scoring=scoring, n_jobs=n_jobs)

    seconds = over_jobs(call) * n_folds / count
    if count == n_folds:
        return Peer("`cross_val_score`", seconds)
    # A sample overstates the cost of starting jobs, so credit the peer with perfect scaling.
    return Peer("`cross_val_score`", min(seconds, fit * n_folds / cpu_count()), estimated=True)


def verified_gap(model, X, y, count, most_rescued=0.0, tolerance=1e-6, **options):
    """The largest gap to converged refits, on the most influential folds and some at random."""
    result = fastcv.evaluate(model, X, y, verify=count, engine="fast", n_jobs=-1, **options)
    n_folds = len(next(iter(result.fold_scores.values())))
    assert result.n_verified == min(count, n_folds)
    assert result.n_rescued <= most_rescued * n_folds
    assert result.verify_gap <= tolerance
    return result.verify_gap


def against(race, work, model, X, y, cv=LOO, peer=None, scoring=None, tolerance=1e-6):
    """Races `cross_val_score`, by default against scikit-learn's."""
    race(
        work,
        lambda: fastcv.cross_val_score(model, X, y, cv=cv, scoring=scoring),
        peer or (lambda: loop(model, X, y, cv, scoring=scoring)),
        lambda _: verified_gap(model, X, y, 6, 0.03, tolerance, cv=cv),
    )


def against_permutations(race, work, model, X, y, count):
    """Under leave-one-out. The peer's time is estimated from 20 permutations."""

    def run(package, count, **options):
        return package.permutation_test_score(model, X, y, cv=LOO, n_permutations=count, **options)

    def peer():
        seconds = over_jobs(lambda n_jobs: run(ms, 20, n_jobs=n_jobs), 1)
        return Peer("`permutation_test_score`", seconds * (count + 1) / 22, estimated=True)

    race(
        work,
        lambda: run(fastcv, count),
        peer,
        lambda ours: np.abs(ours[1][:6] - run(ms, 6)[1]).max(),
    )
