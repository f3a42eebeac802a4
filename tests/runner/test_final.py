"""The model that is delivered is the one that was scored."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import fastcv
from fastcv.routes import RouteName, planning
from tests import naive
from tests.cases import scaled, strengths, two_classes

X, y = load_breast_cancer(return_X_y=True)
LOGISTIC = LogisticRegression()


def silently_short():
    """The columns are so small that the gradient is within lbfgs's tolerance from the start."""
    X, y = two_classes(400)
    return X / 30_000, y


def assert_converged(delivered, model, X, y):
    optimum = naive.converged(model).fit(X, y).decision_function(X)
    np.testing.assert_allclose(delivered.decision_function(X), optimum, 0, 1e-6)


@pytest.mark.parametrize("route", [RouteName.SHARED_ROWS, RouteName.REFITS])
def test_a_search_delivers_the_converged_fit_and_warns_once(route):
    search = fastcv.GridSearchCV(LOGISTIC, strengths([0.1, 1]), cv=3, scoring="roc_auc")
    with (
        planning(forced=[route]),
        pytest.warns(ConvergenceWarning, match="solver='newton-cholesky'") as caught,
    ):
        search.fit(X, y)
    assert len(caught) == 1
    assert_converged(search, clone(LOGISTIC).set_params(**search.best_params_), X, y)


def test_a_fit_that_stops_short_without_a_warning_is_found_out():
    (X, y), model = silently_short(), LogisticRegression(**naive.strength(1e8))
    clone(model).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="short of the optimum"):
        result = fastcv.evaluate(model, X, y, cv=3, refit=True)
    assert_converged(result.model, model, X, y)


@pytest.mark.parametrize(
    "model", [scaled(LOGISTIC), Ridge(), DecisionTreeClassifier(random_state=0)], ids=str
)
def test_a_fit_that_is_close_enough_is_delivered_as_given(model):
    delivered = fastcv.evaluate(model, X, y, cv=3, refit=True).model
    assert repr(delivered) == repr(model)
    np.testing.assert_array_equal(delivered.predict(X), clone(model).fit(X, y).predict(X))
    assert not hasattr(model, "n_features_in_")


@pytest.mark.filterwarnings("ignore:lbfgs failed")
def test_refits_as_given_deliver_the_model_as_given():
    result = fastcv.evaluate(LOGISTIC, X, y, cv=2, refit=True, engine="refit")
    assert result.model.solver == LOGISTIC.solver
    assert "scaler" not in str(result)


def test_a_nested_search_of_scikit_learns_delivers_a_converged_choice():
    search = ms.GridSearchCV(LOGISTIC, strengths([1.0]), cv=2)
    with pytest.warns(ConvergenceWarning, match="final model"):
        assert_converged(fastcv.evaluate(search, X, y, cv=2, refit=True).model, LOGISTIC, X, y)


def test_chosen_components_are_the_exact_ones():
    stream = np.random.default_rng(0)
    X = stream.normal(size=(60, 600)) * np.r_[[1.6] * 3, [1] * 597]
    y, model = (
        PCA(1, svd_solver="full").fit_transform(X)[:, 0],
        make_pipeline(PCA(random_state=0), LinearRegression()),
    )
    with pytest.warns(ConvergenceWarning, match="svd_solver='full'"):
        chosen = fastcv.select_components(model, np.tile(X, (3, 1)), np.tile(y, 3), 2, cv=3)
    np.testing.assert_allclose(chosen.model.predict(X), y, 0, 1e-8)


def test_undersampling_does_not_reach_the_final_fit():
    with pytest.warns(UserWarning, match="unthinned"):
        fastcv.evaluate(scaled(LOGISTIC), X, y, cv=fastcv.Undersampled(3), refit=True)


@pytest.mark.parametrize(
    ("model", "told"),
    [
        (LOGISTIC, True),
        (make_pipeline(SimpleImputer(), LOGISTIC), True),
        (scaled(LOGISTIC), False),
        (Ridge(), False),
        (make_pipeline(SimpleImputer(), scaled(LOGISTIC)), False),
        (LogisticRegression(solver="newton-cholesky"), False),
    ],
    ids=str,
)
def test_the_printed_result_says_when_scales_stall_the_solver(model, told):
    assert ("lbfgs solver stops short" in str(fastcv.evaluate(model, X, y, cv=3))) == told


def test_verify_reports_the_gap_of_the_model_as_given():
    model, cv = scaled(LOGISTIC), ms.KFold(3)
    given, exact = (
        naive.responses(one, X, y, cv.split(X), "decision_function")
        for one in (model, naive.converged(model))
    )
    gap = np.max(np.abs(given - exact) / np.maximum(1, np.abs(given)))
    assert f"as given: {gap:.1e}." in str(fastcv.evaluate(model, X, y, cv=cv, verify=3))
