"""Refits on all cores when `n_jobs` is not given."""

import itertools
import multiprocessing
import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import joblib
import numpy as np
import pytest
import sklearn
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn import feature_selection as fs
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, QuantileTransformer, StandardScaler
from sklearn.svm import NuSVC
from sklearn.tree import DecisionTreeClassifier

import fastcv
from fastcv.blocks import processes
from fastcv.runner.execute import attempts, jobs, spreading
from fastcv.runner.plan import cores
from tests import naive

_rng = np.random.default_rng(0)
X = _rng.normal(size=(60, 4))
y = (X[:, 0] + _rng.normal(size=60) > 0).astype(int)
THREE_CLASSES = np.arange(60) % 3
FOREST = RandomForestClassifier(3)
TREE = DecisionTreeClassifier(max_features=1)


@pytest.fixture(scope="module", autouse=True)
def _no_worker_outlives_these_tests():
    yield
    for worker in processes.worker_processes._workers:
        worker.kill()


@pytest.fixture
def two_cores(monkeypatch, _no_workers_unasked):
    """There are two cores and ample memory. Gains the number of cores of each run that spreads."""
    monkeypatch.setattr(cores, "may_start_processes", processes.may_start_processes)
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: 2)
    monkeypatch.setattr(cores, "memory_limit", lambda: 1e12)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    runs, start = [], spreading._SideBySide.__init__

    def counted(self, calls, items, pace, n_cores):
        runs.append(n_cores)
        start(self, calls, items, pace, n_cores)

    monkeypatch.setattr(spreading._SideBySide, "__init__", counted)
    return runs


@pytest.fixture
def spread(monkeypatch, two_cores):
    """Any work is worth workers, and this process and a worker take its batches by turns.

    Gains `runs` that were spread, and whether each attempt in turn was `accepted`.
    """
    for name in ("_SECONDS_WORTH_STARTING", "_BATCH_SECONDS", "_BATCH_SECONDS_PER_ENTRY"):
        monkeypatch.setattr(spreading, name, 0.0)
    record = SimpleNamespace(runs=two_cores, accepted=[], n_by_worker=0)
    turns = itertools.cycle([True, False])
    accept = attempts.Attempt.accept

    class BatchByTurns(spreading._Batch):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.is_for_worker = next(turns)

        def take(self, worker=None):
            is_taken = self.is_for_worker == bool(worker) and super().take(worker)
            record.n_by_worker += is_taken and self.is_for_worker
            return is_taken

    def recorded(self):
        record.accepted.append(accept(self))
        return record.accepted[-1]

    monkeypatch.setattr(spreading, "_Batch", BatchByTurns)
    monkeypatch.setattr(attempts.Attempt, "accept", recorded)
    # A worker that is killed would have to start again for the next test.
    monkeypatch.setattr(processes.WorkerProcess, "kill", lambda _: None)
    return record


def seeded(call, seed=0):
    """The call's result after `np.random.seed`, and the next number of the global stream."""
    np.random.seed(seed)
    return call(), np.random.random()


def assert_same(ours, theirs, seed=0):
    found, next_found = seeded(ours, seed)
    expected, next_expected = seeded(theirs, seed)
    assert_array_equal(found, expected)
    assert next_found == next_expected


def assert_all_spread(spread):
    assert spread.n_by_worker
    assert spread.accepted
    assert all(spread.accepted)


@pytest.mark.parametrize(
    "model",
    [
        FOREST,
        TREE,
        RandomForestClassifier(3, random_state=np.random.RandomState(1)),
        GradientBoostingClassifier(n_estimators=2, max_features=1),
        AdaBoostClassifier(n_estimators=2),
        BaggingClassifier(TREE, n_estimators=2),
        make_pipeline(StandardScaler(), fs.SelectFromModel(FOREST), NuSVC()),
        make_pipeline(PCA(2), FunctionTransformer(np.tanh), TREE),
    ],
    ids=lambda model: type(model).__name__,
)
def test_predictions_and_the_global_stream_are_those_of_one_core(spread, model):
    splits = list(ms.KFold(4).split(X))
    assert_same(
        lambda: fastcv.cross_val_predict(model, X, THREE_CLASSES, cv=splits),
        lambda: naive.responses(model, X, THREE_CLASSES, splits),
    )
    assert spread.accepted == [True] * 4
    assert spread.n_by_worker == 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    seed=st.integers(0, 1000),
    n_folds=st.integers(2, 6),
    kind=st.sampled_from([RandomForestClassifier, ExtraTreesClassifier]),
    n_trees=st.integers(1, 4),
    random_state=st.sampled_from([None, 3]),
)
def test_random_forests_score_as_refits_do(spread, seed, n_folds, kind, n_trees, random_state):
    model = kind(n_trees, random_state=random_state)
    cv = ms.KFold(n_folds, shuffle=True)
    scoring = "neg_brier_score"
    assert_same(
        lambda: fastcv.cross_val_score(model, X, y, cv=cv, scoring=scoring),
        lambda: naive.scores(model, X, y, list(cv.split(X)), get_scorer(scoring)),
        seed,
    )
    assert_all_spread(spread)


@pytest.mark.parametrize("warm_start", [False, True])
def test_draws_that_are_not_as_forecast_leave_the_rest_to_one_core(spread, warm_start):
    model = GradientBoostingClassifier(n_estimators=2, subsample=0.5, warm_start=warm_start)
    splits = list(ms.KFold(5).split(X))
    assert_same(
        lambda: fastcv.cross_val_predict(model, X, y, cv=splits, method="predict_proba"),
        lambda: naive.responses(model, X, y, splits, "predict_proba"),
    )
    assert spread.accepted == [True]


def _search(library, model=TREE, grid=None):
    return library.GridSearchCV(model, grid or {"max_depth": [1, 3]}, cv=3)


_CALLERS = {
    "search": lambda ms, _: _search(ms).fit(X, y).cv_results_["mean_test_score"],
    "nested": lambda ms, _: ms.cross_val_score(
        _search(ms, DecisionTreeClassifier(random_state=0)), X, y, cv=2
    ),
    "shared steps": lambda ms, _: (
        _search(
            ms,
            make_pipeline(QuantileTransformer(n_quantiles=9, subsample=None), TREE),
            {"decisiontreeclassifier__max_depth": [1, 3]},
        )
        .fit(X, y)
        .cv_results_["mean_test_score"]
    ),
    "permutations": lambda ms, _: ms.permutation_test_score(TREE, X, y, cv=2, n_permutations=4)[1],
    "permutations on random folds": lambda library, _: library.permutation_test_score(
        TREE, X, y, cv=ms.StratifiedKFold(2, shuffle=True), n_permutations=3
    )[1],
    "sequential": lambda _, fs: (
        fs.SequentialFeatureSelector(TREE, n_features_to_select=2, cv=2).fit(X, y).support_
    ),
}


@pytest.mark.parametrize("caller", _CALLERS)
def test_every_caller_spreads_its_refits(monkeypatch, spread, caller):
    monkeypatch.setattr("fastcv.runner.subsets.apart._SECONDS_WORTH_BATCHES", 0.0)
    call = _CALLERS[caller]
    assert_same(lambda: call(fastcv, fastcv), lambda: call(ms, fs))
    assert_all_spread(spread)


def test_recursive_elimination_spreads_its_folds(spread):
    def scores(library):
        return library.RFECV(TREE, cv=3).fit(X, y).cv_results_["mean_test_score"]

    assert_array_equal(seeded(lambda: scores(fastcv))[0], seeded(lambda: scores(fs))[0])
    assert spread.accepted == [True] * 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("subsets", "scoring"),
    [
        ([[0, 1], [1, 2], [2, 3], [1, 2]], None),
        ([[0, 1], [1, 2], [2, 3]], fastcv.pooled("roc_auc")),
    ],
)
def test_subsets_are_not_batched_where_that_would_reorder_fits(
    monkeypatch, spread, subsets, scoring
):
    monkeypatch.setattr("fastcv.runner.subsets.apart._SECONDS_WORTH_BATCHES", 0.0)
    model = make_pipeline(fs.SelectFromModel(TREE), TREE)

    def scores(n_jobs):
        options = {"cv": "loo", "scoring": scoring, "n_jobs": n_jobs}
        return fastcv.score_subsets(model, X[:10], np.arange(10) % 2, subsets, **options)

    assert_same(lambda: scores(None), lambda: scores(1))
    assert spread.runs


def test_evaluate_spreads_leave_one_out_in_batches(monkeypatch, spread):
    monkeypatch.setattr(spreading._Pace, "batch_size", lambda *_: 7)
    assert_same(
        lambda: fastcv.evaluate(TREE, X, y, cv="loo").predictions["prediction"],
        lambda: naive.responses(TREE, X, y, naive.leave_out(range(60), 60)),
    )
    assert spread.accepted == [True] * 9


def test_warnings_reach_the_caller_under_the_callers_filters(spread):
    model = NuSVC(max_iter=1)
    filters = list(warnings.filters)
    with pytest.warns(ConvergenceWarning) as caught:
        fastcv.cross_val_score(model, X, y, cv=4)
    assert [Path(one.filename).parent.name for one in caught] == ["svm"] * 4
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="sklearn.svm")
        fastcv.cross_val_score(model, X, y, cv=4)
    assert spread.accepted == [True] * 8
    assert warnings.filters == filters


def test_a_warning_that_is_an_error_fails_the_fit(spread):
    search = _search(fastcv, NuSVC(), {"max_iter": [-1, 1]})
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.simplefilter("error", ConvergenceWarning)
        search.fit(X, y)
    assert FitFailedWarning in [one.category for one in caught]
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
    assert spread.accepted == [True, True, True, False]


def test_an_error_is_raised_by_this_process(spread):
    with pytest.raises(ValueError, match="infeasible") as raised:
        fastcv.cross_val_score(NuSVC(nu=0.9), X, np.arange(60) < 10, error_score="raise")
    assert "svm" in str(raised.traceback[-2].path)
    assert spread.runs == [2]


def test_workers_have_the_callers_configuration(spread):
    model = make_pipeline(StandardScaler(), TREE)
    with sklearn.config_context(transform_output="pandas"):
        fitted = fastcv.cross_validate(model, X, y, cv=2, return_estimator=True)["estimator"]
    assert all(hasattr(pipeline[-1], "feature_names_in_") for pipeline in fitted)
    assert_all_spread(spread)


def test_the_loss_of_a_worker_changes_no_score(monkeypatch, spread):
    def lost(*_):
        raise joblib.externals.loky.BrokenProcessPool

    monkeypatch.setattr(processes.WorkerProcess, "call", lost)
    assert_same(lambda: fastcv.cross_val_score(TREE, X, y), lambda: ms.cross_val_score(TREE, X, y))
    assert spread.n_by_worker


class OwnTree(DecisionTreeClassifier):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (TREE, {"n_jobs": 1}),
        (TREE, {"engine": "refit"}),
        (TREE, {"verbose": 1}),
        (TREE, {"scoring": lambda *_: 0.0}),
        (TREE, {"scoring": make_scorer(lambda *labels: accuracy_score(*labels))}),
        (GradientBoostingClassifier(n_estimators=1), {"params": {"monitor": lambda *_: False}}),
        (OwnTree(), {}),
        (BaggingClassifier(OwnTree(), n_estimators=1), {}),
        (make_pipeline(FunctionTransformer(lambda X: X), TREE), {}),
        (RandomForestClassifier(1, n_jobs=2), {}),
        (RandomForestClassifier(1, verbose=1), {}),
        (HistGradientBoostingClassifier(max_iter=1), {}),
    ],
)
def test_what_may_have_threads_or_side_effects_stays_here(spread, model, options):
    fastcv.cross_val_score(model, X, y, cv=2, **options)
    assert not spread.runs


def test_one_unknown_candidate_keeps_a_search_here(spread):
    _search(fastcv, make_pipeline(TREE), {"decisiontreeclassifier": [TREE, OwnTree()]}).fit(X, y)
    assert not spread.runs


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_blas_serial", [False, True])
def test_models_on_blas_move_only_if_it_has_one_thread(monkeypatch, spread, is_blas_serial):
    monkeypatch.setattr(cores, "is_blas_serial", lambda: is_blas_serial)
    model = MLPClassifier(3, max_iter=3, random_state=0)
    options = {"cv": 2, "scoring": "neg_log_loss"}
    found = fastcv.cross_val_score(model, X, y, **options)
    assert_array_equal(found, ms.cross_val_score(model, X, y, **options))
    assert bool(spread.runs) == is_blas_serial


def test_limits_and_other_pools_are_respected(monkeypatch, spread):
    def score():
        return fastcv.cross_val_score(TREE, X, y, cv=2)

    for config in ({"n_jobs": 1}, {"backend": "threading"}):
        with joblib.parallel_config(**config):
            score()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(score).result()
    with monkeypatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        score()
    with monkeypatch.context() as patch:
        patch.setattr(cores, "memory_limit", lambda: 7e8)
        score()
    with monkeypatch.context() as patch:
        patch.setattr(multiprocessing, "parent_process", object)
        score()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "frozen", True, raising=False)
        score()
    assert not spread.runs
    score()
    assert spread.runs == [2]


def test_a_worker_has_one_thread_and_starts_no_workers():
    (worker,) = processes.worker_processes.get(1, "fastcv")
    assert worker.call(cores.is_blas_serial)
    assert worker.call(cores.thread_count, None) == 1
    assert not worker.call(processes.may_start_processes)


@pytest.mark.parametrize(
    ("seconds_each", "n_runs", "n_spread"),
    [(0.002, 3, 0), (0.15, 1, 0), (0.15, 13, 1), (1.0, 1, 1)],
)
def test_workers_start_once_the_work_repays_them(
    monkeypatch, two_cores, seconds_each, n_runs, n_spread
):
    clock = itertools.count(step=seconds_each)
    monkeypatch.setattr(spreading, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    monkeypatch.setattr(spreading._tally, "seconds", 0.0)
    none_to_be_had = SimpleNamespace(n_started=0, get=lambda *_: [])
    monkeypatch.setattr(spreading, "worker_processes", none_to_be_had)
    for _ in range(n_runs):
        fastcv.cross_val_score(TREE, X, y, cv=4)
    assert len(two_cores) == n_spread


def test_many_cores_get_only_the_workers_that_the_work_repays(monkeypatch, two_cores):
    asked = []
    none_to_be_had = SimpleNamespace(n_started=0, get=lambda count, _: asked.append(count) or [])
    monkeypatch.setattr(spreading, "worker_processes", none_to_be_had)
    monkeypatch.setattr(joblib, "cpu_count", lambda **_: 64)
    for seconds_each in (0.1875, 10.0):
        monkeypatch.setattr(spreading, "estimate_fit_seconds", lambda _, s=seconds_each: s)
        fastcv.cross_val_score(TREE, X, y, cv=20)
    assert asked == [7, 19]


def test_the_estimate_of_a_slow_run_counts_the_cores(monkeypatch, two_cores):
    timed = jobs._timed
    monkeypatch.setattr(jobs, "_timed", lambda *job: (90.0, timed(*job)[1]))
    with pytest.warns(fastcv.SlowPathWarning, match=r"1\.5 minutes"):
        fastcv.cross_val_score(TREE, X, y, cv=3)


_SCRIPT = """
import multiprocessing, threading, _thread, time
import joblib, numpy as np, fastcv
from sklearn.ensemble import RandomForestClassifier
from fastcv.blocks.processes import WorkerProcess

print("imported")
joblib.cpu_count = lambda **_: 2
call = WorkerProcess.call

def interrupted(self, *arguments):
    threading.Timer(0.2, _thread.interrupt_main).start()
    return call(self, *arguments)

WorkerProcess.call = interrupted
X = np.random.default_rng(0).normal(size=(40, 2))
try:
    fastcv.cross_val_score(RandomForestClassifier(100_000), X, X[:, 0] > 0)
except KeyboardInterrupt:
    print("interrupted", multiprocessing.active_children())
"""


@pytest.mark.long
def test_a_script_needs_no_guard_and_an_interrupt_ends_its_workers(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(_SCRIPT)
    env = os.environ | {"PYTHONPATH": str(Path(fastcv.__file__).parents[1]), "OMP_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("imported\ninterrupted []\n", "")
