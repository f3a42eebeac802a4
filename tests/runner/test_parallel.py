import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import sklearn
from sklearn import model_selection as ms
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import fastcv
from fastcv.routes import KernelState, planning
from fastcv.runner.execute.parallel import in_parallel
from fastcv.warning_filters import ignoring
from tests.cases import TABLE, scaled, strengths

X, _, LABELS = TABLE


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_have_the_callers_configuration_and_filters(backend):
    def report(category):
        try:
            warnings.warn("text", category, stacklevel=1)
        except category:
            return "raised"
        return sklearn.get_config()["working_memory"]

    calls = [[UserWarning], [FutureWarning]]
    with sklearn.config_context(working_memory=7), ignoring(UserWarning):
        assert list(in_parallel(report, calls, n_jobs=2, backend=backend)) == [7, "raised"]


@pytest.mark.usefixtures("_fresh_process")
@pytest.mark.filterwarnings("ignore")
def test_searches_on_two_threads_make_no_warning_an_error():
    grid = strengths([0.1, 1, 10], "logisticregression__")

    def search(_):
        with planning(kernels=KernelState.CACHED):
            return fastcv.GridSearchCV(scaled(LogisticRegression()), grid).fit(X, LABELS).reason_

    with ThreadPoolExecutor(2) as pool:
        assert all("so small" in reason for reason in pool.map(search, range(4)))
    assert not [entry for entry in warnings.filters if entry[2] is ConvergenceWarning]
    assert LogisticRegression(max_iter=1).fit(X, LABELS).n_iter_ == 1


@pytest.mark.usefixtures("_refits_first")
def test_cheap_refits_start_no_workers():
    before = list(warnings.filters)

    def thread(*_):
        return threading.get_native_id()

    with joblib.parallel_config(backend="threading"):
        found = fastcv.cross_val_score(
            scaled(LogisticRegression()), X, LABELS, scoring=thread, n_jobs=2
        )
    assert set(found) == {thread()}
    assert warnings.filters == before


def test_dask_is_sent_the_data_once(monkeypatch):
    distributed = pytest.importorskip("distributed")
    table = np.random.default_rng(0).normal(size=(2000, 50))
    scattered = []
    scatter = distributed.Client.scatter

    def counted(client, data, **options):
        scattered.append(data)
        return scatter(client, data, **options)

    monkeypatch.setattr(distributed.Client, "scatter", counted)
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 2}
    options |= {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        warnings.catch_warnings(action="ignore"),
        distributed.Client(**options),
        joblib.parallel_config(backend="dask"),
    ):
        scores = fastcv.cross_val_score(DummyRegressor(), table, table[:, 0], cv=10, n_jobs=2)
    assert scores == pytest.approx(ms.cross_val_score(DummyRegressor(), table, table[:, 0], cv=10))
    assert sum(data is table for data in scattered) == 1
