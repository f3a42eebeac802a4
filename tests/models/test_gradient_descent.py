import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from fastcv import GradientDescentLogistic, evaluate
from tests import naive, textbook_descent

IRIS = load_iris(return_X_y=True)
N = 30
ROWS = np.arange(N)
X, Y = (part[ROWS % 3 * 50 + ROWS // 3] for part in IRIS)
SPLITS = {
    "loo": naive.leave_out(ROWS, N),
    "repeated": list(ms.RepeatedKFold(n_splits=5, n_repeats=2, random_state=0).split(X)),
    "time series": list(ms.TimeSeriesSplit(3, test_size=4, gap=1).split(X)),
    "overlapping": [(ROWS[:20], ROWS[15:]), (np.r_[ROWS[5:], 7, 7, 9], np.array([3, 0, 0, 7]))],
}


def assert_follows_the_loop(X, y, splits, centre=False, scale=False, rescued=0, **schedule):
    model = GradientDescentLogistic(**schedule)
    if centre or scale:
        model = make_pipeline(StandardScaler(with_mean=centre, with_std=scale), model)
    result = evaluate(model, X, y, cv=splits)
    assert (result.engine, result.n_rescued) == ("gradient_descent", rescued)
    ours = result._details.held.responses["decision_function"]
    theirs = textbook_descent.held_out_logits(X, y, splits, centre, scale, **schedule)
    assert ours.reshape(theirs.shape) == pytest.approx(theirs, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("splits", SPLITS)
@pytest.mark.parametrize("y", [Y, Y == 1], ids=["three classes", "two classes"])
@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize("scale", [False, True])
def test_each_fold_follows_its_own_loop(splits, y, centre, scale):
    rate = 0.01 if centre else 0.0005
    schedule = {"learning_rate": rate, "tol": 2 * rate, "max_iter": 150}
    assert_follows_the_loop(X, y, SPLITS[splits], centre, scale, **schedule)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(2, 4), st.floats(-2, 2))
def test_random_problems_follow_the_loop(seed, n_columns, n_classes, init):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((N, n_columns)) * rng.lognormal(0, 3, n_columns) + 10
    splits = list(ms.KFold(3).split(X))
    assert_follows_the_loop(X, ROWS % n_classes, splits, True, True, init=init, max_iter=40)


def test_a_held_out_row_does_not_reach_its_scaler():
    spiked = np.column_stack([X, 50.0 * (ROWS == 4), np.full(N, 3.0)])
    assert_follows_the_loop(spiked, Y, SPLITS["loo"], True, True)


def test_a_stop_within_rounding_of_tol_is_rescued():
    train = SPLITS["loo"][0][0]
    before, after = (
        textbook_descent.fit(X[train], Y[train] == 1, 0.001, steps, 0)[0] for steps in (9, 10)
    )
    model = GradientDescentLogistic(0.001, tol=np.abs(after - before).max())
    assert evaluate(model, X, Y == 1, cv="loo").n_rescued == 1


def test_a_fold_that_lacks_a_class_is_rescued():
    y, model = np.where(ROWS == 0, 3, Y), GradientDescentLogistic(0.001, 50)
    assert evaluate(model, X, y, cv="loo", scoring="accuracy").n_rescued == 1
    expected = naive.responses(model, X, y, SPLITS["loo"])
    assert (fastcv.cross_val_predict(model, X, y, cv=SPLITS["loo"]) == expected).all()


def test_unstable_folds_warn_once_and_name_a_stable_rate():
    with pytest.warns(UserWarning, match="of 150 folds.*unreliable") as caught:
        result = evaluate(GradientDescentLogistic(), *IRIS, cv="loo")
    assert (len(caught), result.engine, result.n_rescued) == (1, "gradient_descent", 0)
    rate = float(re.search(r"=(\S+) or less", str(caught[0].message))[1])
    assert_follows_the_loop(*IRIS, naive.leave_out([0, 70, 140], 150), learning_rate=rate)


def test_a_grid_matches_scikit_learn():
    grid = {"learning_rate": [0.001, 0.002], "max_iter": [5, 50]}
    ours, theirs = (
        search(GradientDescentLogistic(), grid, cv=3, scoring="neg_log_loss").fit(X, Y).cv_results_
        for search in (fastcv.GridSearchCV, ms.GridSearchCV)
    )
    assert ours["mean_test_score"] == pytest.approx(theirs["mean_test_score"], rel=1e-9)
