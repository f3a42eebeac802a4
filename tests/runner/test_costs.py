"""Where refits are quicker than an engine, the numbers are still the converged ones."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import fastcv
from tests import naive
from tests.cases import run_python, scaled, strengths, two_classes

X, y = two_classes()


def search(model, X=X, grid=None, **options):
    return fastcv.GridSearchCV(model, grid or {}, refit=False, **options).fit(X, y)


def test_a_small_script_never_loads_numba():
    code = """if True:
        import sys, fastcv
        from sklearn import datasets, impute, linear_model, pipeline, preprocessing
        steps = impute.SimpleImputer(), preprocessing.StandardScaler()
        model = pipeline.make_pipeline(*steps, linear_model.LogisticRegression())
        scores = fastcv.cross_val_score(model, *datasets.load_breast_cancer(return_X_y=True))
        print(scores.mean().round(4), "numba" in sys.modules)"""
    assert run_python(code) == "0.9807 False"


@pytest.mark.parametrize(
    "model", [LogisticRegression(), make_pipeline(SimpleImputer(), LogisticRegression()), SVC()]
)
@pytest.mark.usefixtures("_fresh_process")
def test_small_jobs_are_refitted_to_convergence(solves, model):
    ours = fastcv.cross_val_predict(model, X, y, method="decision_function")
    theirs = ms.cross_val_predict(naive.converged(model), X, y, method="decision_function")
    np.testing.assert_allclose(ours, theirs, atol=1e-12)
    assert not solves


@pytest.mark.usefixtures("_fresh_process")
def test_refits_stop_once_they_would_have_paid_for_loading():
    model, grid = scaled(LogisticRegression()), strengths([0.1, 1, 10], "logisticregression__")
    searches = [search(model, grid=grid, scoring="neg_log_loss") for _ in range(15)]
    assert (searches[0].engine_, searches[-1].engine_) == ("refit", "logistic")
    assert "quicker" in searches[0].reason_
    assert searches[0].best_score_ == pytest.approx(searches[-1].best_score_, abs=1e-7)


@pytest.mark.usefixtures("_fresh_process")
def test_many_runs_and_evaluate_take_the_engine_at_once(solves):
    fastcv.permutation_test_score(Ridge(), X, y, n_permutations=500)
    assert solves[0] == 5
    assert fastcv.evaluate(Ridge(), X, y, cv=2).engine == "ridge"


@pytest.mark.usefixtures("_fresh_process")
def test_a_refit_that_does_not_converge_leaves_the_job_to_the_engine():
    twins = np.column_stack([X, X[:, 0]]) * 1e9
    assert search(LogisticRegression(), twins).reason_ != search(LogisticRegression()).reason_


@pytest.mark.usefixtures("_fresh_process")
def test_what_an_engine_would_decline_is_refitted_as_given():
    given = LassoCV(alphas=[0.01, 0.1]), sparse.csr_matrix(X), y
    np.testing.assert_array_equal(fastcv.cross_val_score(*given), ms.cross_val_score(*given))


def test_a_single_fit_shares_nothing(solves):
    holdout, wide = ms.ShuffleSplit(1, random_state=0), np.tile(X, 200)
    assert "too little to share" in search(Ridge(), wide, cv=holdout).reason_
    assert not solves


@pytest.mark.parametrize("cv", [ms.ShuffleSplit(1, random_state=0), ms.KFold(2)])
@pytest.mark.parametrize("step", [SimpleImputer(), PCA(70, random_state=0)])
def test_few_folds_of_many_columns_behind_a_step_go_to_the_engine_together(solves, cv, step):
    stream = np.random.default_rng(0)
    X, y = stream.normal(size=(600, 520)), stream.integers(2, size=600)
    model, options = make_pipeline(step, LogisticRegression()), {"scoring": "neg_log_loss"}
    theirs = ms.cross_val_score(naive.converged(model), X, y, cv=cv, **options)
    np.testing.assert_allclose(fastcv.cross_val_score(model, X, y, cv=cv, **options), theirs, 1e-6)
    assert solves == [cv.n_splits]


def test_many_raw_columns_are_left_to_the_engine(solves):
    stream = np.random.default_rng(0)
    X, y = 50 * stream.normal(size=(1200, 310)), stream.integers(2, size=1200)
    ours = fastcv.cross_val_score(LogisticRegression(), X, y, cv=4)
    assert solves == [4]
    theirs = ms.cross_val_score(naive.converged(LogisticRegression()), X, y, cv=4)
    np.testing.assert_array_equal(ours, theirs)


def test_rows_of_no_weight_are_left_to_the_engine(solves):
    weight = 1.0 * (np.arange(len(y)) > 0)
    holdout = ms.ShuffleSplit(1, random_state=0)
    fastcv.cross_val_score(Ridge(), X, y, cv=holdout, params={"sample_weight": weight})
    assert solves == [1]
