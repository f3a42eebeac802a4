"""One-hot codes of many rare levels, beside numbers with gaps, stay sparse on every route."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fastcv.blocks import rows
from fastcv.compat.versions import LEAST_SQUARES_HEEDS_TOL
from fastcv.models import each_fold
from fastcv.models.ridge import whitening
from fastcv.models.ridge.sparse_gram import SparseGram
from fastcv.routes import RouteName, planning
from tests.preprocessing.tables import MEDIAN, SPLITTERS, check

STEPS = make_column_transformer(
    (make_pipeline(MEDIAN, StandardScaler()), ["a", "b"]),
    (OneHotEncoder(handle_unknown="ignore"), ["town", "street"]),
)


def addresses(n_rows=700, n_levels=150, seed=0):
    """A frame in which most levels are rare, and one is in most rows, with a quantity."""
    stream = np.random.default_rng(seed)
    numbers = stream.normal(size=(n_rows, 2))
    codes = stream.zipf(1.2, size=(n_rows, 2)) % n_levels
    codes[stream.random(n_rows) < 0.6, 0] = 0
    y = numbers.sum(axis=1) + stream.normal(size=n_levels)[codes].sum(axis=1)
    numbers[stream.random(numbers.shape) < 0.1] = np.nan
    frame = pd.DataFrame(100 + 7 * numbers, columns=["a", "b"])
    frame[["town", "street"]] = np.char.add("level ", codes.astype(str))
    return frame, y + stream.normal(size=n_rows)


FRAME, QUANTITY = addresses()
needs_a_cutoff = pytest.mark.skipif(
    not LEAST_SQUARES_HEEDS_TOL,
    reason="rounding decides which directions this scikit-learn drops, so the folds are refitted",
)


def check_behind_steps(model, X, y, folds, engine, most_rescued=0):
    """The oracle gets dense codes, as scikit-learn's solvers stop early on sparse ones."""
    oracle = make_pipeline(clone(STEPS).set_params(sparse_threshold=0), model)
    check(make_pipeline(STEPS, model), X, y, SPLITTERS[folds], engine, most_rescued, oracle=oracle)


@pytest.fixture(autouse=True, scope="module")
def _small_blocks():
    """Data that fits in one block is made dense, so make the blocks smaller than this data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rows, "_MAX_ENTRIES", 2**14)
        yield


@pytest.mark.parametrize("folds", ["k-fold", "time series"])
@pytest.mark.parametrize(
    ("model", "y", "engine", "route"),
    [
        (Ridge(), QUANTITY, "ridge", RouteName.MAPPED_MATRICES),
        (LogisticRegression(), 1 * (QUANTITY > 0), "logistic", RouteName.MAPPED_MATRICES),
        (KNeighborsRegressor(3), QUANTITY, "neighbours", RouteName.MAPS),
    ],
    ids=["ridge", "logistic", "neighbours"],
)
def test_a_fold_that_is_solved_alone_gets_a_sparse_matrix(
    monkeypatch, model, y, engine, route, folds
):
    matrices = []
    real = each_fold.task_of_one_fold

    def record(task, fold_rows, *arguments):
        matrices.append(fold_rows.X)
        return real(task, fold_rows, *arguments)

    monkeypatch.setattr(each_fold, "task_of_one_fold", record)
    complete = FRAME.a.notna() | FRAME.b.notna()  # rows with neither number tie as neighbours
    X = FRAME[complete].reset_index(drop=True)
    with planning(forced=[route]):
        check_behind_steps(model, X, y[complete], folds, engine, most_rescued=1)
    assert matrices
    assert all(sparse.issparse(matrix) for matrix in matrices)


@pytest.mark.parametrize("has_intercept", [True, False])
def test_a_small_alpha_is_solved_from_a_sparse_gram_matrix(monkeypatch, has_intercept):
    solved = []
    real = SparseGram.solve

    def record(*arguments, **options):
        solved.append(real(*arguments, **options))
        return solved[-1]

    monkeypatch.setattr(SparseGram, "solve", record)
    model = Ridge(1e-3, fit_intercept=has_intercept)
    with planning(forced=[RouteName.MAPPED_MATRICES, RouteName.CONJUGATE_GRADIENTS]):
        check_behind_steps(model, FRAME, QUANTITY, "k-fold", "ridge")
    assert len(solved) == 5 + 1  # the folds, and the fit on all rows


@needs_a_cutoff
@pytest.mark.parametrize("folds", ["k-fold", "time series"])
def test_least_squares_on_dependent_codes_needs_no_eigenvectors(monkeypatch, folds):
    monkeypatch.setattr(whitening, "_by_eigenvectors", lambda *_: pytest.fail("it took them"))
    with planning(forced=[RouteName.MAPS]):
        check_behind_steps(LinearRegression(), FRAME, QUANTITY, folds, "ridge")


@needs_a_cutoff
@settings(max_examples=5, phases=[Phase.generate])
@given(seed=st.integers(0, 1000), n_levels=st.integers(40, 200))
def test_least_squares_gives_the_shortest_solution_on_any_levels(seed, n_levels):
    frame, y = addresses(500, n_levels, seed)
    with planning(forced=[RouteName.MAPS]):
        check_behind_steps(LinearRegression(), frame, y, "k-fold", "ridge")
