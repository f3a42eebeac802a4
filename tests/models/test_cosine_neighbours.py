"""Nearest neighbours under the cosine distance, against refits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import fastcv
from fastcv.routes import RouteName, planning
from tests import naive
from tests.differential.internals import SOLVED, coverages

N_ROWS = 40
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N_ROWS, 18)) * RNG.uniform(0.5, 3, 18) + 1
LABELS = np.arange(N_ROWS) % 3
TARGETS = RNG.normal(size=N_ROWS)
LOO = naive.leave_out(range(N_ROWS), N_ROWS)
FOUR_FOLDS = list(KFold(4).split(X))
WEIGHTS = ["uniform", "distance"]


def regressor(k=3, weights="uniform"):
    return KNeighborsRegressor(k, weights=weights, metric="cosine")


def check(model, X, y, splits, method="predict"):
    """Compare a response with refits, and return the number of rescued folds."""
    scoring = "accuracy" if y.dtype.kind == "i" else "neg_mean_absolute_error"
    result = fastcv.evaluate(model, X, y, cv=splits, scoring=scoring, engine="fast")
    assert result.engine == "neighbours"
    found = fastcv.cross_val_predict(model, X, y, cv=splits, method=method, engine="fast")
    assert found == pytest.approx(naive.responses(model, X, y, splits, method), rel=0, abs=1e-9)
    return result.n_rescued


@pytest.mark.parametrize("splits", [LOO, FOUR_FOLDS], ids=["loo", "four"])
@pytest.mark.parametrize(("weights", "columns"), [("uniform", 3), ("distance", 18)])
def test_votes_equal_refits(splits, weights, columns):
    model = KNeighborsClassifier(4, weights=weights, metric="cosine")
    assert check(model, X[:, :columns], LABELS, splits, "predict_proba") == 0


def test_many_rows_of_few_columns_equal_refits():
    rng = np.random.default_rng(1)
    data = rng.normal(size=(1500, 3))  # enough for the engine to search a tree
    splits = list(KFold(2).split(data))
    assert check(regressor(), data, rng.normal(size=1500), splits) == 0


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_row_of_zeros_is_at_distance_one_and_only_its_own_fold_is_rescued(weights, container):
    data = X[:, :4] - 1
    data[7] = 0
    assert check(regressor(22, weights), container(data), TARGETS, LOO) == 1


@pytest.mark.parametrize("steps", [[], [MaxAbsScaler()]], ids=str)
@pytest.mark.parametrize("splits", [LOO, FOUR_FOLDS], ids=["loo", "four"])
def test_sparse_rows_equal_refits(steps, splits):
    words = sparse.random(N_ROWS, 400, density=0.07, format="lil", random_state=0)
    words[::4, :3] = np.random.default_rng(2).random((N_ROWS // 4, 3)) / 4  # common words
    words[5] = 0
    model = make_pipeline(*steps, regressor(3, "distance"))
    assert check(model, words.tocsr(), TARGETS, splits) == 1


@pytest.mark.parametrize("weights", WEIGHTS)
def test_parallel_rows_are_rescued_only_if_their_targets_differ(weights):
    data = np.repeat(X[:4, :5], 10, axis=0) * np.linspace(0.1, 7, N_ROWS)[:, None]
    y = np.repeat([0.0, 1.0, 2.0, 3.0], 10)
    assert check(regressor(2, weights), data, y, LOO) == 0
    y[0] = 9.0
    assert check(regressor(2, weights), data, y, LOO) == 9


@pytest.mark.parametrize("splits", [LOO, FOUR_FOLDS], ids=["loo", "four"])
@pytest.mark.parametrize(
    "steps",
    [[StandardScaler()], [StandardScaler(with_std=False)], [MinMaxScaler()], [PCA(3)]],
    ids=str,
)
def test_steps_in_front(steps, splits):
    model = make_pipeline(*steps, regressor(3, "distance"))
    assert check(model, X[:, :6], TARGETS, splits) == 0


@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), n_columns=st.integers(2, 4), k=st.integers(1, 3))
def test_folds_that_move_the_origin_far_equal_refits(seed, n_columns, k):
    rng = np.random.default_rng(seed)
    data = rng.standard_t(2, size=(N_ROWS, n_columns))
    data[::9, 0] = np.nan
    check(make_pipeline(SimpleImputer(), StandardScaler(), regressor(k)), data, TARGETS, LOO)


@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999), k=st.integers(1, 9), weights=st.sampled_from(WEIGHTS))
def test_data_on_a_lattice_equal_refits(seed, k, weights):
    data = np.random.default_rng(seed).integers(-2, 4, size=(N_ROWS, 3)) / 10
    model = KNeighborsClassifier(k, weights=weights, metric="cosine")
    check(model, data, LABELS, LOO, "predict_proba")


def test_inexact_weights_are_rescued_for_probabilities_but_not_for_labels():
    model = KNeighborsClassifier(4, weights="distance", metric="cosine")
    data = X[:, :3] + 3000  # all rows are nearly parallel
    assert check(model, data, LABELS, FOUR_FOLDS, "predict_proba") == 4
    expected = naive.responses(model, data, LABELS, FOUR_FOLDS)
    with coverages() as seen:
        found = fastcv.cross_val_predict(model, data, LABELS, cv=FOUR_FOLDS, engine="fast")
    assert (found == expected).all()
    assert (seen[0].status == SOLVED).all()


@pytest.mark.parametrize("weights", WEIGHTS)
def test_training_scores_equal_refits(weights):
    arguments = regressor(3, weights), X, TARGETS
    ours = fastcv.cross_validate(*arguments, cv=4, return_train_score=True, engine="fast")
    theirs = model_selection.cross_validate(*arguments, cv=4, return_train_score=True)
    assert ours["train_score"] == pytest.approx(theirs["train_score"], abs=1e-9)


def test_a_row_that_centring_takes_to_zero_is_rescued():
    data = X[:, :3] + 100
    data[0] = np.nan
    model = make_pipeline(SimpleImputer(), StandardScaler(), regressor())
    assert check(model, data, TARGETS, FOUR_FOLDS) == 4


def test_a_row_too_short_for_scikit_learn_to_normalise_is_declined():
    data = X.copy()
    data[3] *= 1e-20
    assert "near to zero" in fastcv.evaluate(regressor(), data, TARGETS, cv=4).reason


def test_a_tree_is_refused_as_by_scikit_learn():
    with pytest.raises(ValueError, match="not valid"):
        fastcv.cross_val_predict(regressor().set_params(algorithm="kd_tree"), X, TARGETS)


def test_a_search_may_mix_metrics():
    grid = {"n_neighbors": [1, 4, 9], "metric": ["cosine", "euclidean"]}
    ours = fastcv.GridSearchCV(regressor(), grid, cv=FOUR_FOLDS, engine="fast").fit(X, TARGETS)
    theirs = model_selection.GridSearchCV(regressor(), grid, cv=FOUR_FOLDS).fit(X, TARGETS)
    expected = theirs.cv_results_["mean_test_score"]
    assert ours.cv_results_["mean_test_score"] == pytest.approx(expected, abs=1e-9)


def test_each_subset_of_columns_has_its_own_directions():
    subsets = [[0, 1], [1, 2, 3], [2, 5, 7, 9]]
    with planning(forced=[RouteName.SHARED_SUBSETS]):
        found = fastcv.score_subsets(regressor(), X, TARGETS, subsets, cv=4, engine="fast")
    for scores, columns in zip(found, subsets, strict=True):
        expected = model_selection.cross_val_score(regressor(), X[:, columns], TARGETS, cv=4)
        assert scores == pytest.approx(expected, abs=1e-9)
