"""Dask arrays, on a cluster of worker processes and without one."""

import os
import signal
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures
from sklearn.svm import NuSVC

import fastcv
from fastcv.blocks import chunks
from tests import naive
from tests.cases import assert_within_contract, logits_of, run_python, scaled, two_classes

X, y = two_classes(90, 4)
TARGET = X @ np.arange(4.0) + np.random.default_rng(0).standard_normal(90)
WEIGHT = np.random.default_rng(1).integers(0, 4, 90) * 1.7
CHUNKED = da.from_array(X, chunks=((40, 0, 1, 49), 4))
SPLITTERS = {
    "loo": ms.LeaveOneOut(),
    "shuffled loo": ms.KFold(90, shuffle=True, random_state=0),
    "repeated": ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    "small folds": ms.KFold(18),
}
MODELS = {
    "logistic": LogisticRegression(),
    "scaled logistic": scaled(LogisticRegression(**naive.strength(0.1))),
    "ranged logistic": make_pipeline(MinMaxScaler(), LogisticRegression()),
    "ridge": Ridge(),
    "scaled ridge": scaled(Ridge(3)),
    "ranged ridge": make_pipeline(MinMaxScaler(), Ridge()),
    "least squares": LinearRegression(),
    "ridge classifier": RidgeClassifier(),
}


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def assert_equals_refits(model, splitter, chunked=CHUNKED, **options):
    classifies = hasattr(model, "decision_function")
    truth, method = (y, "decision_function") if classifies else (TARGET, "predict")
    result = fastcv.evaluate(model, chunked, da.from_array(truth, 30), cv=splitter, **options)
    assert result.engine == ("logistic" if "Logistic" in repr(model) else "ridge")
    params = {f"{list(model.named_steps)[-1]}__sample_weight": WEIGHT} if options else None
    data = chunked.compute().astype(float), truth
    expected = naive.responses(naive.converged(model), *data, splitter.split(X), method, params)
    ours = result._details.held.responses[method].ravel()
    assert_within_contract(ours, expected, 1e-6 if result.engine == "logistic" else 1e-9)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("splitter", SPLITTERS.values(), ids=SPLITTERS)
def test_without_a_cluster_equals_refits(model, splitter):
    assert_equals_refits(model, splitter)


@pytest.mark.parametrize("model", ["scaled logistic", "scaled ridge"])
@pytest.mark.parametrize("name", ["loo", "repeated"])
def test_on_a_cluster_equals_refits(client, model, name):
    weight = da.from_array(WEIGHT, 50)
    assert_equals_refits(MODELS[model], SPLITTERS[name], CHUNKED.astype("f4"), sample_weight=weight)


def test_the_drop_ins_take_chunks():
    model = scaled(LogisticRegression())
    labels = da.from_array(y, 30)
    for function in (fastcv.cross_val_score, fastcv.cross_val_predict):
        assert np.array_equal(function(model, CHUNKED, labels), function(model, X, y))
    search = fastcv.GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, refit=False)
    means = [search.fit(data, TARGET).cv_results_["mean_test_score"] for data in (CHUNKED, X)]
    np.testing.assert_allclose(*means, rtol=1e-12)


@pytest.mark.parametrize("model", ["scaled logistic", "scaled ridge"])
@pytest.mark.parametrize("cv", ["loo", 5])
@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_little_of_x_reaches_the_client(client, monkeypatch, model, cv):
    X, y = two_classes(100_000, 40)
    X[::500] *= 3  # heavy rows, which take the later tiers
    gather = client.gather
    received = []

    def counting(futures):
        results = gather(futures)
        received.extend(part.nbytes for result in results for part in result)
        return results

    chunked = client.persist(da.from_array(X, chunks=(40_000, 40)))
    monkeypatch.setattr(client, "gather", counting)
    remote, local = (fastcv.evaluate(MODELS[model], data, y, cv=cv) for data in (chunked, X))
    assert 0 < sum(received) < X.nbytes / 3
    np.testing.assert_allclose(remote.predictions, local.predictions, 1e-6, 1e-9)
    column = "leverage" if local.classes is None else "probability_1"
    np.testing.assert_allclose(remote.predictions[column], local.predictions[column], 1e-6)


def test_balanced_weights_take_the_model_where_the_rows_are(monkeypatch):
    (X, y) = two_classes(20_000, 3)
    fetched = []
    take = chunks.ChunkedRows.take
    model = LogisticRegression(class_weight="balanced")
    weight = np.linspace(0.5, 2, len(y))

    def counting(rows, chosen):
        fetched.append(taken := take(rows, chosen))
        return taken

    monkeypatch.setattr(chunks.ChunkedRows, "take", counting)
    result = fastcv.evaluate(model, da.from_array(X, (7000, 3)), y, cv="loo", sample_weight=weight)
    assert result.engine == "logistic"
    assert 0 < sum(map(len, fetched)) < len(y) / 20
    splits = naive.leave_out([0, 9000, 19_999], len(y))
    params = {"sample_weight": weight}
    expected = naive.responses(naive.converged(model), X, y, splits, "decision_function", params)
    assert_within_contract(logits_of(result)[[0, 9000, 19_999]], expected)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_worker_changes_nothing(client, monkeypatch):
    X, y = two_classes(4000, 6)
    expected = logits_of(fastcv.evaluate(scaled(LogisticRegression()), X, y, cv=5))
    run = chunks._Cluster.run
    passes = []

    def killing(host, job, inputs):
        for done, result in enumerate(run(host, job, inputs)):
            passes.append(done)
            if passes.count(0) == 6 and done == 0:
                holder = next(iter(client.who_has(host._chunks[-1]).values()))[0]
                os.kill(client.run(os.getpid, workers=[holder])[holder], signal.SIGKILL)
            yield result

    before = set(client.run(os.getpid).values())
    monkeypatch.setattr(chunks._Cluster, "run", killing)
    monkeypatch.setattr(chunks, "_RESULTS_PER_FETCH", 1)
    result = fastcv.evaluate(scaled(LogisticRegression()), da.from_array(X, (500, 6)), y, cv=5)
    assert result.engine == "logistic"
    assert_within_contract(logits_of(result), expected, 1e-9)
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_refits_run_on_the_cluster(client):
    def process(estimator, X, y):
        time.sleep(0.05)
        return os.getpid()

    with parallel_config(backend="dask"):
        ours = fastcv.cross_validate(NuSVC(), X, y, cv=12, scoring={"a": "accuracy", "in": process})
        result = fastcv.evaluate(NuSVC(), X, y, cv=ms.StratifiedKFold(12))
    expected = ms.cross_val_score(NuSVC(), X, y, cv=12)
    assert np.array_equal(ours["test_a"], expected)
    assert np.array_equal(result.fold_scores["accuracy"], expected)
    # Which of its workers take them is up to Dask.
    assert set(ours["test_in"]) <= set(client.run(os.getpid).values())


LEVERED = da.from_array(np.c_[X, np.arange(90) == 0], (30, 5))
SEARCH = fastcv.GridSearchCV(Ridge(), {"alpha": [1, 2]})
REFUSED = {
    "no fast engine handles NuSVC": lambda: fastcv.cross_val_score(NuSVC(), CHUNKED, y),
    "only ridge, least": lambda: fastcv.evaluate(PLSRegression(), CHUNKED, y),
    "two classes, not 3": lambda: fastcv.evaluate(LogisticRegression(), CHUNKED, np.arange(90) % 3),
    "but one scaler": lambda: fastcv.evaluate(
        make_pipeline(PolynomialFeatures(), Ridge()), CHUNKED, y
    ),
    "more rows than": lambda: fastcv.evaluate(Ridge(), CHUNKED[:4], y[:4], cv="loo"),
    "and k-fold": lambda: fastcv.evaluate(Ridge(), CHUNKED, y, cv=ms.TimeSeriesSplit()),
    "refit 1 of the folds": lambda: fastcv.evaluate(LinearRegression(), LEVERED, y, cv="loo"),
    "verify refits": lambda: fastcv.evaluate(Ridge(), CHUNKED, y, verify=2),
    "was asked for": lambda: fastcv.evaluate(Ridge(), CHUNKED, y, engine="refit"),
    "estimators themselves": lambda: fastcv.cross_validate(
        Ridge(), CHUNKED, y, return_estimator=True
    ),
    "training scores": lambda: fastcv.cross_validate(Ridge(), CHUNKED, y, return_train_score=True),
    "use refit=False": lambda: SEARCH.fit(CHUNKED, y),
    "nested search": lambda: fastcv.evaluate(SEARCH, CHUNKED, y),
    "permutation test": lambda: fastcv.permutation_test_score(Ridge(), CHUNKED, y),
    "PLS and PCR": lambda: fastcv.select_components(PLSRegression(), CHUNKED, y),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_anything_else_is_refused_with_the_reason(reason):
    with pytest.raises(fastcv.NoFastPathError, match=f"never gathered.*{reason}"):
        REFUSED[reason]()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CHUNKED.rechunk((30, 2)), "whole rows"),
        (CHUNKED[CHUNKED[:, 0] < 99], "compute_chunk_sizes"),
        (CHUNKED.map_blocks(lambda chunk: chunk[1:]), r"\(39, 4\), but .* declares \(40, 4\)"),
        (CHUNKED[:, 0], "matrix of numbers"),
        (dd.from_array(X), "to_dask_array"),
        (da.where(CHUNKED > 9, np.nan, CHUNKED), "contains NaN"),
    ],
)
def test_bad_input_names_its_cause(data, message):
    for function in (fastcv.evaluate, fastcv.cross_val_score):
        with pytest.raises((TypeError, ValueError), match=message):
            function(Ridge(), data, y)


def test_an_array_needs_no_distributed_without_a_client():
    run_python(
        """
import sys
sys.modules["distributed"] = None  # as if it were not installed
import dask.array as da, numpy as np, fastcv
from sklearn.linear_model import Ridge
X = np.random.default_rng(0).normal(size=(60, 3))
y = X[:, 0] + X[:, 1] ** 2
chunked = fastcv.cross_val_score(Ridge(), da.from_array(X, chunks=(20, -1)), y)
np.testing.assert_allclose(chunked, fastcv.cross_val_score(Ridge(), X, y))
"""
    )
