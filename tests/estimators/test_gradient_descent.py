import re

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import check_estimator

from fastcv import GradientDescentLogistic
from fastcv.models.gradient_descent import descent
from tests import textbook_descent

X, Y = load_iris(return_X_y=True)


def assert_follows_the_loop(X, y, **schedule):
    model = GradientDescentLogistic(**schedule).fit(X, y)
    coef, steps = textbook_descent.fit(X, y, **schedule)
    assert model.n_iter_.tolist() == steps
    assert np.column_stack([model.coef_, model.intercept_]) == pytest.approx(coef, abs=1e-9)
    return model


@pytest.mark.filterwarnings("ignore:learning_rate=.* is too large")
def test_passes_the_checks_of_scikit_learn():
    check_estimator(GradientDescentLogistic(), on_skip=None)


@pytest.mark.parametrize("y", [Y, Y == 1])
@pytest.mark.parametrize("schedule", [{}, {"max_iter": 7, "init": -0.5}, {"tol": 0}])
def test_each_class_stops_where_the_loop_does(y, schedule):
    assert_follows_the_loop(scale(X), y, **schedule)


def test_a_path_may_span_many_tiles_and_kernel_calls(monkeypatch):
    monkeypatch.setattr(descent, "_CALL_WORK", 1)
    assert_follows_the_loop(np.tile(scale(X), (3, 1)), np.tile(Y, 3), learning_rate=0.003)


def test_probabilities_are_normalised_sigmoids():
    model = GradientDescentLogistic().fit(scale(X), Y)
    sigmoids = expit(model.decision_function(scale(X)))
    assert model.predict_proba(scale(X)) == pytest.approx(sigmoids / sigmoids.sum(1)[:, None])


def test_a_chaotic_path_warns_once_and_names_a_stable_rate():
    with pytest.warns(UserWarning, match="unreliable") as caught:
        GradientDescentLogistic().fit(X, Y)
    assert len(caught) == 1
    rate = float(re.search(r"=(\S+) or less", str(caught[0].message))[1])
    assert 0.9 < rate * np.linalg.norm(np.c_[X, np.ones(150)], 2) ** 2 / 8 <= 1
    assert_follows_the_loop(X, Y, learning_rate=rate)


def test_a_repeatable_oscillation_warns():
    with pytest.warns(UserWarning, match="unreliable"):
        GradientDescentLogistic(3.0).fit(np.zeros((4, 1)), [0, 0, 1, 1])


def test_a_stable_path_above_the_safe_rate_does_not_warn():
    wine, y = load_wine(return_X_y=True)
    assert np.linalg.norm(scale(wine), 2) ** 2 * 0.03 > 8
    assert_follows_the_loop(scale(wine), y, learning_rate=0.03)


@pytest.mark.parametrize(
    ("name", "value"),
    [("learning_rate", 0), ("max_iter", 2.5), ("max_iter", 0), ("tol", np.nan), ("init", "one")],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        GradientDescentLogistic(**{name: value}).fit(X, Y)


def test_overflow_is_an_error():
    with pytest.raises(ValueError, match="overflows"):
        GradientDescentLogistic().fit(X * 1e200, Y)
