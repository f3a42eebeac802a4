"""`LinearSVC`'s two kinds of Newton step against naive refits."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import fastcv
from fastcv.models.svm.hinge import solver
from fastcv.models.svm.hinge.leave_one_out import NearMargin
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.routes import RouteName, planning
from tests.cases import FOLDS, TABLE, check_engine, check_path, scaled

X, NUMBERS, TWO = (part[:48] for part in TABLE)
THREE = np.digitize(NUMBERS, [-1, 1])
WEIGHT = 0.5 + np.arange(48) % 4 * 0.7
ROUTES = [RouteName.NEWTON_PER_FOLD, RouteName.CONJUGATE_GRADIENTS]


@contextmanager
def by_route(route):
    """Forces the route, and checks that it, and no other, has run."""
    with (
        planning(forced=[route]),
        mock.patch.object(solver, "solve", wraps=solver.solve) as solve,
        mock.patch("fastcv.models.lasso.classifiers.solve_hinge", side_effect=AssertionError),
    ):
        yield solve
    assert {call.args[0].route for call in solve.call_args_list} == {route}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (LinearSVC(C=10), TWO),
        (scaled(LinearSVC(class_weight="balanced", intercept_scaling=3)), THREE),
        (LinearSVC(fit_intercept=False, class_weight={1: 2}), THREE),
    ],
)
def test_weights_steps_and_folds(model, y, folds, route):
    with by_route(route):
        check_engine("linear_svm", model, X, y, folds, WEIGHT)


@pytest.mark.parametrize("route", ROUTES)
def test_a_path_with_training_scores(route):
    with by_route(route):
        check_path("linear_svm", LinearSVC(), {"C": [3, 0.1, 1]}, X, TWO, "roc_auc")


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    n_columns=st.sampled_from([10, 60, 200]),
    C=st.sampled_from([0.01, 1, 20]),
    route=st.sampled_from(ROUTES),
)
def test_sparse_rows_equal_refits(seed, n_columns, C, route):
    stream = np.random.default_rng(seed)
    X = stream.random((40, n_columns)) * (stream.random((40, n_columns)) < 0.15)
    y = np.arange(40) % (2 + seed % 3)
    # A small sparse matrix would otherwise be made dense at once.
    with mock.patch("fastcv.blocks.rows._MAX_ENTRIES", 300), by_route(route) as solve:
        check_engine("linear_svm", LinearSVC(C=C), sparse.csr_matrix(X), y, "k-fold")
    assert sparse.issparse(solve.call_args.args[0].rows.X)


@pytest.mark.parametrize("route", ROUTES)
def test_raw_columns(route):
    with by_route(route):
        check_engine("linear_svm", LinearSVC(), (X + 2) * np.geomspace(0.01, 30, X.shape[1]), TWO)


@pytest.mark.parametrize("with_numbers", [False, True])
def test_many_codes_stay_sparse(with_numbers):
    stream = np.random.default_rng(0)
    codes = stream.integers(1200, size=3000)
    X = np.column_stack([codes, stream.normal(size=3000)])
    y = (stream.normal(size=1200)[codes] + stream.normal(size=3000) > 0).astype(int)
    steps = [(OneHotEncoder(handle_unknown="ignore"), [0])]
    steps += [(StandardScaler(), [1])] * with_numbers
    model = make_pipeline(make_column_transformer(*steps), LinearSVC())
    with mock.patch.object(solver, "solve", wraps=solver.solve) as solve:
        check_engine("linear_svm", model, X, y, "bootstrap")
    assert sparse.issparse(solve.call_args.args[0].rows.X)


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [MinMaxScaler()]], ids=str)
def test_leave_one_out_reads_only_rows_near_the_margin(steps, monkeypatch):
    stream = np.random.default_rng(0)
    X = stream.normal(size=(150, 4)) + 1
    y = (X[:, 0] - X[:, 1] + stream.normal(size=150) > 0).astype(int)
    proved = []
    held_out_values = NearMargin.held_out_values

    def counting(near_margin, folds):
        values = held_out_values(near_margin, folds)
        proved.extend(np.isfinite(values))
        return values

    monkeypatch.setattr(NearMargin, "held_out_values", counting)
    with by_route(RouteName.NEWTON_PER_FOLD):
        check_engine("linear_svm", make_pipeline(*steps, LinearSVC(intercept_scaling=2)), X, y)
    assert np.mean(proved) > 0.8


def test_an_l1_penalty_on_sparse_rows_is_refitted():
    result = fastcv.evaluate(LinearSVC(penalty="l1"), sparse.csr_matrix(X), TWO, cv=3)
    assert result.engine == "refit"


def test_the_classes_share_each_folds_fitted_steps():
    stream = np.random.default_rng(0)
    y = np.arange(120) % 12
    X = stream.normal(size=(120, 8)) + stream.normal(size=(12, 8))[y]
    model = make_pipeline(SelectKBest(k=5), LinearSVC())
    with (
        planning(forced=[RouteName.MAPS, RouteName.ENGINE]),
        mock.patch.object(FoldMaps, "_fit", autospec=True, side_effect=FoldMaps._fit) as fit,
    ):
        check_engine("linear_svm", model, X, y, "k-fold", rtol=1e-5)
    assert 0 < fit.call_count < 12
