"""Searches and permutation tests give `evaluate`'s pooled ranking metrics, by every shortcut."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import make_scorer, recall_score

import fastcv
from fastcv.routes import RouteName, planning
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.needs import Needs
from fastcv.runner.score import scores
from fastcv.runner.search.nested import plan_nested_or_not
from tests import naive
from tests.cases import scaled, strengths, two_classes

X, LABELS = two_classes(36)
LOO = ms.LeaveOneOut()
# Folds of two rows hold enough pairs under some orders of the labels, and not under others.
FOLDS = [LOO, ms.StratifiedKFold(4), ms.KFold(18), ms.TimeSeriesSplit(12, test_size=1)]
FOLDS.append(ms.ShuffleSplit(4, test_size=10, random_state=0))
LOGISTIC = scaled(LogisticRegression())
GRID = strengths([1e-3, 1], "logisticregression__")


def evaluated(model, X, y, cv, metric):
    return fastcv.evaluate(model, X, y, cv=cv, scoring=metric).pooled_scores[metric].mean()


def of_candidates(X, y, cv, metric):
    candidates = (clone(LOGISTIC).set_params(**params) for params in ms.ParameterGrid(GRID))
    return [evaluated(candidate, X, y, cv, metric) for candidate in candidates]


@pytest.mark.parametrize("cv", FOLDS, ids=str)
@pytest.mark.parametrize("metric", ["roc_auc", "average_precision"])
@pytest.mark.parametrize("model", [RidgeClassifier(), LOGISTIC], ids=["ridge", "logistic"])
def test_a_permutation_test_gives_the_figures_of_evaluate(model, metric, cv):
    options = {"cv": cv, "scoring": fastcv.pooled(metric), "n_permutations": 4}
    score, permuted, _ = fastcv.permutation_test_score(model, X, LABELS, **options)
    stream = np.random.RandomState(0)
    labels = [LABELS, *(LABELS[stream.permutation(len(X))] for _ in range(4))]
    expected = [evaluated(model, X, y, cv, metric) for y in labels]
    np.testing.assert_allclose([score, *permuted], expected)


def test_a_search_that_pools_by_itself_gives_the_figures_of_evaluate():
    with pytest.warns(UserWarning, match="give no roc_auc"):
        search = fastcv.GridSearchCV(LOGISTIC, GRID, cv=LOO, scoring="roc_auc").fit(X, LABELS)
    assert search.engine_ == "logistic"
    expected = of_candidates(X, LABELS, LOO, "roc_auc")
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)


def inner_means(model, grid, y, outer, **options):
    """Each outer fold's mean scores, as the search's `refit` is shown them."""
    seen = []

    def first(results):
        seen.append(results["mean_test_score"])
        return 0

    search = fastcv.GridSearchCV(model, grid, refit=first, **options)
    result = fastcv.evaluate(search, X, y, cv=outer, scoring="accuracy")
    assert result.engine != "refit"
    return seen


@pytest.mark.parametrize("cv", FOLDS, ids=str)
@pytest.mark.parametrize("metric", ["roc_auc", "average_precision"])
def test_a_nested_search_gives_the_figures_of_evaluate(metric, cv):
    outer = ms.KFold(4)
    seen = inner_means(LOGISTIC, GRID, LABELS, outer, cv=cv, scoring=fastcv.pooled(metric))
    expected = [of_candidates(X[rows], LABELS[rows], cv, metric) for rows, _ in outer.split(X)]
    np.testing.assert_allclose(seen, expected)


def test_folds_that_hold_pairs_are_still_joined(monkeypatch):
    runs = []
    execute = scores.execute
    monkeypatch.setattr(scores, "execute", lambda *given: runs.append(1) or execute(*given))
    options = {"cv": 4, "scoring": fastcv.pooled("roc_auc"), "n_permutations": 9}
    fastcv.permutation_test_score(LOGISTIC, X, LABELS, **options)
    assert len(runs) == 2


@pytest.mark.parametrize("model", [RidgeClassifier(), LOGISTIC], ids=["ridge", "logistic"])
def test_a_nested_search_takes_its_positive_class_from_all_rows(model):
    y = np.where(np.argsort(np.argsort(X[:, 0])) < 17, "a", "b")
    held_out = np.flatnonzero(y == "b")[:6]  # which leaves "b" the rarer class
    outer = [(np.delete(np.arange(len(y)), rows), rows) for rows in (held_out, [0, 1])]
    grid = {"alpha": [1, 300]} if isinstance(model, RidgeClassifier) else GRID
    seen = inner_means(model, grid, y, outer, cv=3, scoring="sensitivity")
    recall = make_scorer(recall_score, pos_label="a")
    search = ms.GridSearchCV(naive.converged(model), grid, cv=3, scoring=recall)
    fits = naive.refits(search, X, y, outer)
    np.testing.assert_allclose(seen, [fit.cv_results_["mean_test_score"] for fit, _ in fits])


# Joining is the quicker route on the first X, and not on the second, which has too few rows.
SHAPES = {"small": X, "square": np.random.default_rng(0).normal(size=(36, 10)) + LABELS[:, None]}
ROUTES = [RouteName.JOINED, RouteName.APART]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("X", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("model", [RidgeClassifier(), LOGISTIC], ids=["ridge", "logistic"])
def test_permutations_score_alike_on_either_route(model, X, route, solves):
    options = {"cv": ms.KFold(3), "scoring": "roc_auc", "n_permutations": 4}
    with planning(forced=[route]):
        _, ours, _ = fastcv.permutation_test_score(model, X, LABELS, engine="fast", **options)
    _, theirs, _ = ms.permutation_test_score(naive.converged(model), X, LABELS, **options)
    np.testing.assert_allclose(ours, theirs)
    assert len(solves) == (2 if route is RouteName.JOINED else 5)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("X", SHAPES.values(), ids=SHAPES)
def test_inner_searches_score_alike_on_either_route(X, route, solves):
    outer = ms.KFold(4)
    options = {"cv": 3, "scoring": "neg_log_loss"}
    seen = []

    def first(results):
        seen.append(results["mean_test_score"])
        return 0

    with planning(forced=[route]):
        fastcv.evaluate(
            ms.GridSearchCV(LOGISTIC, GRID, refit=first, **options), X, LABELS, cv=outer
        )
    search = ms.GridSearchCV(naive.converged(LOGISTIC), GRID, **options)
    fits = naive.refits(search, X, LABELS, outer.split(X))
    expected = [fit.cv_results_["mean_test_score"] for fit, _ in fits]
    np.testing.assert_allclose(seen, expected, rtol=1e-5)
    assert solves == ([12] if route is RouteName.JOINED else [3] * 4)


@pytest.mark.parametrize(("shape", "n_solves"), [("small", 2), ("square", 5)])
def test_only_small_runs_are_joined_unasked(shape, n_solves, solves):
    fastcv.permutation_test_score(LOGISTIC, SHAPES[shape], LABELS, n_permutations=4, engine="fast")
    assert len(solves) == n_solves


def test_an_inner_search_has_the_planner_of_its_outer_request(solves):
    with planning(forced=[RouteName.APART]):
        request = read_request(None, ms.GridSearchCV(LOGISTIC, GRID, cv=3), X, LABELS, cv="4")
    plan_nested_or_not(request, Needs(methods=["predict"]))
    assert solves == [3] * 4


@pytest.mark.usefixtures("_as_many_rows")
def test_a_second_run_sets_each_candidates_parameters_on_a_search():
    search = ms.GridSearchCV(RidgeClassifier(), {"fit_intercept": [True]}, cv=2)
    options = {"cv": LOO, "scoring": fastcv.pooled("roc_auc")}
    data = X[:16] * [1, 30, 1], LABELS[:16]
    alphas = [1e-3, 1e5]
    _, scores = fastcv.validation_curve(
        search, *data, param_name="estimator__alpha", param_range=alphas, **options
    )
    expected = [evaluated(RidgeClassifier(alpha), *data, LOO, "roc_auc") for alpha in alphas]
    assert expected[0] != expected[1]
    np.testing.assert_allclose(scores[:, 0], expected)
