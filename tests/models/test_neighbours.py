"""Nearest neighbours against refits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection
from sklearn.datasets import load_iris
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from tests import naive

RNG = np.random.default_rng(0)
X, LABELS, TARGETS = RNG.normal(size=(70, 18)), np.arange(70) % 3, RNG.normal(size=(70, 2))
SPLITS = {
    "loo": LeaveOneOut(),
    "small folds": KFold(9),
    "large folds": KFold(2),
    "time series": TimeSeriesSplit(3),
}


def check(model, X, y, cv):
    """Compares every response with refits, and gives the number of rescued folds."""
    splits = cv if isinstance(cv, list) else list(cv.split(X))
    result = fastcv.evaluate(model, X, y, cv=splits, engine="fast", verify=len(splits))
    assert result.engine == "neighbours"
    assert result.verify_gap is None or result.verify_gap <= 1e-9
    if y.dtype.kind == "i":
        ours = fastcv.cross_val_score(model, X, y, cv=splits)
        theirs = naive.scores(model, X, y, splits, lambda fit, X, y: fit.score(X, y))
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
    return result.n_rescued


@pytest.mark.parametrize("cv", SPLITS)
@pytest.mark.parametrize(("weights", "columns"), [("uniform", 3), ("distance", 18)])
def test_votes_equal_refits(cv, weights, columns):
    assert check(KNeighborsClassifier(4, weights=weights), X[:, :columns], LABELS, SPLITS[cv]) == 0


@pytest.mark.parametrize("cv", SPLITS)
@pytest.mark.parametrize("k", [3, 120])
def test_sparse_rows_equal_refits(cv, k):
    words = sparse.random(500, 60, density=0.08, format="csr", random_state=0)
    has_words = words.getnnz(axis=1) > 1  # empty rows would tie
    words = words[has_words]
    splits = list(SPLITS[cv].split(words))[-3:]
    targets = np.random.default_rng(1).normal(size=words.shape[0])
    assert check(KNeighborsRegressor(k), words, targets, splits) == 0


@pytest.mark.parametrize("p", [1, 2, 3.5, np.inf])
@pytest.mark.parametrize("columns", [3, 18])
def test_several_targets_equal_refits(p, columns):
    model, data, cv = KNeighborsRegressor(weights="distance", p=p), X[:, :columns], KFold(7)
    assert check(model, data, TARGETS, cv) == 0
    expected = naive.responses(model, data, TARGETS, cv.split(X))
    np.testing.assert_allclose(fastcv.cross_val_predict(model, data, TARGETS, cv=cv), expected)


def test_repeated_and_overlapping_rows_need_no_rescue():
    splits = [(np.random.default_rng(seed).integers(70, size=70), np.arange(30)) for seed in (0, 1)]
    for weights in ("uniform", "distance"):
        assert check(KNeighborsRegressor(weights=weights), X[:, :3], TARGETS, splits) == 0


def test_a_long_tie_is_rescued_only_if_its_labels_differ():
    data, y = np.repeat([[0.0], [1.0]], 20, axis=0), np.repeat([0, 1], 20)
    assert check(KNeighborsClassifier(2), data, y, LeaveOneOut()) == 0
    y[19] = 1
    assert check(KNeighborsClassifier(2), data, y, LeaveOneOut()) == 19


def test_a_missing_class_is_rescued():
    assert check(KNeighborsClassifier(), X, np.r_[3, LABELS[1:]], KFold(5)) == 1


@pytest.mark.filterwarnings("ignore:verify has nothing to check")
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    k=st.integers(1, 12),
    weights=st.sampled_from(["uniform", "distance"]),
    algorithm=st.sampled_from(["auto", "brute", "ball_tree"]),
    p=st.sampled_from([1, 2, np.inf]),
    offset=st.sampled_from([0, 1e6]),
)
@pytest.mark.long
def test_data_on_a_lattice_equal_refits(seed, k, weights, algorithm, p, offset):
    data = np.random.default_rng(seed).integers(9, size=(21, 2)) / 10 + offset
    model = KNeighborsClassifier(k, weights=weights, algorithm=algorithm, p=p)
    check(model, data, LABELS[:21], LeaveOneOut())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_path_equals_a_search_by_refits_even_beyond_the_training_size():
    data, y = load_iris(return_X_y=True)
    arguments = KNeighborsClassifier(), {"n_neighbors": [8, 1, 2, 30, 140, 500]}
    cv = RepeatedKFold(n_splits=6, n_repeats=2, random_state=0)
    ours, theirs = (
        package.GridSearchCV(*arguments, cv=cv).fit(data, y).cv_results_["mean_test_score"]
        for package in (fastcv, model_selection)
    )
    np.testing.assert_allclose(ours, theirs)


def test_centring_changes_nothing():
    model = make_pipeline(StandardScaler(with_std=False), KNeighborsClassifier(weights="distance"))
    assert check(model, X + 5, LABELS, KFold(5)) == 0


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (KNeighborsClassifier(weights=np.exp), "no function"),
        (KNeighborsClassifier(metric="canberra"), "Minkowski"),
    ],
)
def test_other_models_are_refitted(model, reason):
    assert reason in fastcv.evaluate(model, X, LABELS, cv=3).reason
