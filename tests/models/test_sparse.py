import numpy as np
import pytest
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler
from sklearn.svm import SVR

import fastcv
from fastcv.blocks import rows
from fastcv.routes import RouteName, planning
from tests import naive
from tests.cases import assert_within_contract, logits_of, two_classes

X, y = two_classes(40, 5)
X = X * (np.random.default_rng(0).random(X.shape) < 0.4)


def check(model, given, cv):
    result = fastcv.evaluate(model, given, y, cv=cv)
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    oracle, table = naive.converged(model), sparse.csr_matrix(given, dtype=np.float64)
    theirs = naive.responses(oracle, table, y, cv.split(X), "decision_function")
    assert_within_contract(logits_of(result), theirs)


@pytest.mark.parametrize(
    "form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix]
)
def test_any_format_equals_refits(form):
    check(LogisticRegression(), form(X.astype(np.float32)), ms.KFold(4))


@pytest.mark.parametrize("cv", [ms.LeaveOneOut(), ms.KFold(4), ms.TimeSeriesSplit(2)], ids=str)
@pytest.mark.parametrize("scaler", [None, MaxAbsScaler(), StandardScaler(with_mean=False)], ids=str)
def test_a_matrix_of_several_blocks_equals_refits(scaler, cv, monkeypatch):
    monkeypatch.setattr(rows, "_MAX_ENTRIES", 60)
    check(make_pipeline(scaler, LogisticRegression()), sparse.csr_array(X), cv)


@pytest.mark.parametrize("route", [RouteName.SHARED_ROWS, RouteName.REFITS])
@pytest.mark.parametrize(
    "model", [KNeighborsRegressor(3, weights="distance"), Lasso(0.01), SVR()], ids=str
)
def test_repeated_entries_of_a_cell_are_summed_on_every_route(model, route):
    single = sparse.random(60, 20, density=0.5, format="csr", random_state=0)
    parts = np.outer(single.data, [0.25, 0.75]).ravel()
    repeated = sparse.csr_matrix((parts, single.indices.repeat(2), 2 * single.indptr), (60, 20))
    target = single @ np.arange(20.0) / 20
    with planning(forced=[route]):
        ours = fastcv.cross_val_predict(model, repeated, target, cv=4)
    theirs = ms.cross_val_predict(naive.converged(model), single.toarray(), target, cv=4)
    assert_within_contract(ours, theirs, 1e-4 if isinstance(model, SVR) else 1e-6)
    assert repeated.nnz == 2 * single.nnz


def test_only_blocks_are_made_dense(monkeypatch):
    sizes, dense = [], rows._dense
    monkeypatch.setattr(rows, "_MAX_ENTRIES", 2**13)
    monkeypatch.setattr(rows, "_dense", lambda block: sizes.append(block.shape[0]) or dense(block))
    tall, labels = two_classes(20_000, 4)
    model = make_pipeline(MaxAbsScaler(), LogisticRegression())
    result = fastcv.evaluate(model, sparse.csr_array(tall * (tall > 1)), labels, cv=5)
    assert result.engine == "logistic"
    assert max(sizes) < 5000


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()], ids=str)
def test_a_scaler_that_shifts_fails_as_in_scikit_learn(scaler):
    with pytest.raises((TypeError, ValueError), match="sparse"):
        fastcv.cross_val_predict(
            make_pipeline(scaler, LogisticRegression()), sparse.csr_array(X), y
        )


def test_least_squares_is_refitted_as_its_sparse_solver_is_iterative():
    assert fastcv.evaluate(LinearRegression(), sparse.csr_array(X), y, cv=3).engine == "refit"
