"""Candidates share a run only where that gives each its own result."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from tests import naive
from tests.cases import strengths

stream = np.random.RandomState(0)
X = stream.randn(120, 4)
NUMBERS = X @ [1, 2, 0, -1] + stream.randn(120)
LABELS = (NUMBERS > 0) * 1
STEPS = [("scaler", StandardScaler()), ("sel", SelectKBest()), ("pca", PCA())]


def assert_same_scores(model, grid, y, scoring):
    options = {"cv": 3, "scoring": scoring, "refit": False}
    ours = fastcv.GridSearchCV(model, grid, **options).fit(X, y)
    theirs = ms.GridSearchCV(naive.converged(model), grid, **options).fit(X, y)
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=1e-6
    )
    return ours


@pytest.mark.parametrize(
    "grid",
    [
        [
            {"sel__k": [2], "pca__n_components": [1, None]},
            {"sel__k": [4], "pca__n_components": [None]},
        ],
        {"sel__k": [2, 4, "all", 3], "pca__n_components": [1, None, 0.9, 2]},
    ],
)
def test_a_later_candidate_leaves_the_steps_of_an_earlier_one_alone(grid):
    model = Pipeline([*STEPS, ("model", LogisticRegression())])
    search = assert_same_scores(model, grid, LABELS, "neg_log_loss")
    assert (search.engine_, search.reason_) == ("logistic", None)


@pytest.mark.filterwarnings("ignore:Setting penalty=None|l1_ratio parameter is only:UserWarning")
@pytest.mark.parametrize("values", [[np.inf, 1], [1, np.inf], [0.1, np.inf, 1, np.inf]])
def test_a_path_that_crosses_families_is_split(values):
    model = naive.converged(LogisticRegression(solver="saga", **naive.l1()))
    search = assert_same_scores(model, strengths(values), LABELS, "neg_log_loss")
    if "penalty" in naive.l1():  # up to 1.7 an infinite C keeps penalty="l1", and is refitted
        assert search.engine_ == "logistic_l1"
    else:
        assert set(search.engine_.split(", ")) == {"logistic", "logistic_l1"}
        assert search.reason_ is None


def test_the_objects_of_a_grid_keep_their_parameters():
    step = Ridge(7.0)
    model = Pipeline([("model", Ridge(5.0))])
    assert_same_scores(model, {"model": [step], "model__alpha": [1, 10, 100]}, NUMBERS, "r2")
    assert (step.alpha, model[-1].alpha) == (7.0, 5.0)


def test_a_path_is_still_one_run(solves):
    grid = {"alpha": [0.01, 0.1, 1, 10], "fit_intercept": [True, False]}
    assert_same_scores(Ridge(), grid, NUMBERS, "r2")
    assert solves == [3, 3]
