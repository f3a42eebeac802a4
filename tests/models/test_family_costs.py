"""The estimates of cost that decide between these families' engines and refits."""

import math

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

import fastcv
from fastcv.folds.folds import Folds
from fastcv.models.contract import Workload
from fastcv.models.family import Job
from fastcv.models.recipes import read_recipe
from fastcv.routes import Planner, RouteName

N_ROWS = 5000
DIRECT = [
    GaussianNB(),
    MultinomialNB(),
    LinearDiscriminantAnalysis(),
    QuadraticDiscriminantAnalysis(),
    KernelRidge(),
]


def seconds(estimator, cv, n_columns=40):
    """Return the estimates for the engine, and for refitting every fold."""
    if cv == "loo":
        folds = Folds.leave_one_out(N_ROWS)
    else:
        folds = Folds.from_pairs(cv.split(range(N_ROWS)), N_ROWS)
    (model,) = read_recipe(estimator, {}, Job(n_rows=N_ROWS, n_classes=2)).models
    workload = Workload([model], folds, n_columns=n_columns, n_classes=2)
    return model.engine_cost(workload).seconds, len(folds) * model.refit_cost(workload).seconds


@pytest.mark.parametrize("estimator", DIRECT, ids=str)
def test_a_single_direct_fit_is_quicker_as_a_refit(estimator):
    engine, refits = seconds(estimator, ShuffleSplit(1, random_state=0))
    assert refits < engine


@pytest.mark.parametrize("cv", [KFold(2), KFold(3), ShuffleSplit(2, train_size=0.5), "loo"])
@pytest.mark.parametrize("estimator", [*DIRECT, SVC(), SVC(C=100), LinearSVC()], ids=str)
def test_more_fits_are_quicker_in_the_engine(estimator, cv):
    engine, refits = seconds(estimator, cv)
    assert 0 < engine < refits


@pytest.mark.parametrize(
    ("n_columns", "cv", "is_quicker"),
    [(3, KFold(5), False), (3, KFold(6), True), (3, "loo", True), (40, KFold(2), True)],
)
def test_neighbours_need_six_fits_unless_they_search_by_brute_force(n_columns, cv, is_quicker):
    engine, refits = seconds(KNeighborsClassifier(), cv, n_columns)
    assert (engine < refits) == is_quicker


@pytest.mark.parametrize(
    "estimator",
    [RandomForestClassifier(), fastcv.GradientDescentLogistic(), fastcv.KernelRegression()],
    ids=str,
)
def test_some_families_are_never_refitted_by_choice(estimator):
    engine, refits = seconds(estimator, "loo")
    assert 0 < engine < refits == math.inf


def test_joined_folds_are_costed_on_their_own_rows():
    part = Folds.from_pairs(KFold(10).split(range(500)), 500)
    numbers = np.arange(200 * 500).reshape(200, 500)
    folds = Folds.joined([part] * 200, list(numbers), numbers.size)
    (model,) = read_recipe(LogisticRegression(), {}, Job(n_rows=folds.n_rows, n_classes=2)).models
    first, *_ = Planner().choose(model.routes(Workload([model], folds, n_columns=30, n_classes=2)))
    assert first.name is RouteName.ENGINE
    assert first.cost.seconds < 2


@pytest.mark.parametrize(
    ("estimator", "n_rows", "n_columns", "cv"),
    [
        (LogisticRegression(), 100_000, 50, ShuffleSplit(1, test_size=0.4, random_state=0)),
        (Ridge(), 15_000, 1000, KFold(5)),
    ],
    ids=["logistic", "ridge"],
)
def test_tall_dense_data_is_factored_and_not_iterated_on(estimator, n_rows, n_columns, cv):
    folds = Folds.from_pairs(cv.split(range(n_rows)), n_rows)
    (model,) = read_recipe(estimator, {}, Job(n_rows=n_rows, n_classes=2)).models
    routes = model.routes(Workload([model], folds, n_columns=n_columns, n_classes=2))
    assert Planner().choose(routes)[0].name is RouteName.ENGINE
