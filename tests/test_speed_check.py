"""The speed check's draws and its verdict. Nothing is timed."""

import numpy as np
import pytest
from sklearn import model_selection

import fastcv
from benchmarks.speed_check.campaign import summarise
from benchmarks.speed_check.jobs import make_job
from benchmarks.speed_check.measure import Outcome, Timing
from benchmarks.speed_check.subset_jobs import make_subset_job


def outcome(seconds=0.1, peer_seconds=1.0, peak_bytes=0.0, failure=None):
    ours = Timing(seconds, peak_bytes, failure=failure)
    return Outcome(0, "a job", ours, Timing(peer_seconds, 1e6), peer_is_converged=False)


def test_a_seed_always_draws_the_same_job():
    first = make_job(76)
    second = make_job(76)
    assert str(first) == str(second) != str(make_job(153))
    assert np.array_equal(first.y, second.y)


@pytest.mark.parametrize(
    ("seed", "name"), [(26, "score_subsets"), (6, "SequentialFeatureSelector"), (18, "RFECV")]
)
def test_both_sides_of_a_job_on_subsets_give_the_same_scores(seed, name):
    job = make_subset_job(seed)
    assert job.name == name
    scores = job.run(fastcv)
    np.testing.assert_allclose(scores, job.run(model_selection))
    if first_fit := job.first_fit():
        np.testing.assert_allclose(scores[0, 0], first_fit.run(model_selection)[0, 0])


@pytest.mark.parametrize(
    ("others", "passes"),
    [
        ([], True),
        ([outcome(seconds=2)], True),
        ([outcome(seconds=0.04, peer_seconds=0.001)], True),
        ([outcome(seconds=2)] * 2, False),
        ([outcome(seconds=3)], False),
        ([outcome(seconds=1)] * 60, False),
        ([outcome(peak_bytes=205e6)], False),
        ([outcome(failure=ValueError())], False),
    ],
    ids=["fast", "one slow", "unnoticed", "two slow", "cliff", "no gain", "memory", "failure"],
)
def test_each_target_can_fail_the_check(others, passes):
    _, meets_targets = summarise([outcome()] * 50 + others)
    assert meets_targets == passes
