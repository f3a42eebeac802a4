"""Memory maps and Dask arrays. The maps take 6 GB in pytest's temporary folder."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import datasets, peers, report

MODELS = {
    "logistic": LogisticRegression(),
    "logistic with a scaler": make_pipeline(StandardScaler(), LogisticRegression()),
    "ridge": Ridge(),
}
MILLION = 1_000_000


def target(name, X):
    rng = np.random.default_rng(1)
    signal = np.concatenate(
        [X[i : i + MILLION, :8].sum(axis=1) / 4 for i in range(0, len(X), MILLION)]
    )
    noisy = signal + rng.logistic(size=len(X))
    return noisy if name == "ridge" else (noisy > 0).astype(int)


def responses(result):
    return next(iter(result._details.held.responses.values()))


def gap(ours, theirs):
    return np.max(
        np.abs(responses(ours) - responses(theirs)) / np.maximum(1, np.abs(responses(theirs)))
    )


@pytest.fixture(scope="module", params=["float64", "float32"])
def map_file(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / f"{request.param}.npy"
    X = np.lib.format.open_memmap(path, "w+", request.param, (10 * MILLION, 50))
    part, rng = datasets.built_in("1,000,000 × 50")[0], np.random.default_rng(0)
    for first in range(0, len(X), MILLION):
        X[first : first + MILLION] = part + 0.1 * rng.standard_normal(part.shape, np.float32)
    X.flush()
    yield path
    path.unlink()


def measure_on_a_map(path, name):
    """Seconds for a tenth of the rows and for all, and the process's peak of anonymous memory."""
    X, y, peak = np.load(path, mmap_mode="r"), np.load(f"{path}.y.npy"), [0]

    def watch():
        while True:
            with open("/proc/self/status") as status:
                line = next(line for line in status if line.startswith("RssAnon"))
            peak[0] = max(peak[0], 1024 * int(line.split()[1]))
            time.sleep(0.005)

    def seconds(n_rows):
        def call():
            result = fastcv.evaluate(MODELS[name], X[:n_rows], y[:n_rows], cv="loo", engine="fast")
            assert result.n_rescued == 0

        return peers.best_seconds(call, 1)

    threading.Thread(target=watch, daemon=True).start()
    times = np.min([(seconds(MILLION), seconds(len(X))) for _ in range(3)], axis=0)
    print(json.dumps([*times, peak[0]]))


@pytest.mark.parametrize("name", MODELS)
def test_a_memory_map(record, map_file, name):
    X = np.load(map_file, mmap_mode="r")
    np.save(f"{map_file}.y.npy", y := target(name, X))
    code = f"from benchmarks.test_large import *; measure_on_a_map({str(map_file)!r}, {name!r})"
    tenth, whole, peak = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    error = peers.verified_gap(MODELS[name], X[:MILLION], y[:MILLION], 2, cv="loo")
    peer = peers.Peer("its first 1,000,000 rows", tenth, unit="times")
    work = f"LOO, {name}, a {map_file.stem} map of 10,000,000 × 50"
    record(work, *report.race_cells(whole, peer, error, peak))


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # A cluster sets OMP_NUM_THREADS=1 in this process, which would slow the later benchmarks.
    with (
        patch.dict(os.environ),
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def chunked(client):
    X = da.random.default_rng(0).standard_normal((2 * MILLION, 50), chunks=(250_000, 50)).persist()
    wait(X)
    return X, X.compute()


@pytest.mark.parametrize("cv", ["loo", "10"])
@pytest.mark.parametrize("name", ["logistic", "ridge"])
def test_dask(race, chunked, name, cv):
    (X, local), y = chunked, target(name, chunked[1])

    def call(data):
        return fastcv.evaluate(MODELS[name], data, y, cv=cv, n_jobs=-1)

    race(
        f"{'LOO' if cv == 'loo' else '10-fold'}, {name}, Dask with 2 workers, 2,000,000 × 50",
        lambda: call(X),
        lambda: peers.Peer("in memory", peers.best_seconds(lambda: call(local), 4), unit="times"),
        lambda result: gap(result, call(local)),
    )


def test_a_killed_worker(client, chunked):
    (X, local), y = chunked, target("logistic", chunked[1])
    victim = next(iter(client.run(os.getpid).values()))
    killer = threading.Timer(0.4, os.kill, (victim, signal.SIGKILL))
    killer.start()
    result = fastcv.evaluate(MODELS["logistic"], X, y, cv="loo")
    assert killer.finished.is_set()
    assert gap(result, fastcv.evaluate(MODELS["logistic"], local, y, cv="loo")) < 1e-9
