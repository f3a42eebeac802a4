"""Where scikit-learn's converged fit is off, against a reference that keeps its digits."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    ElasticNet,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import fastcv
from tests import naive
from tests.cases import assert_within_contract, logits_of, scaled


def solved(engine, model, X, y, splits, **options):
    result = fastcv.evaluate(model, X, y, cv=splits, **options)
    assert (result.engine, result.n_rescued) == (engine, 0)
    return result


def predictions_of(result):
    return result._details.held.responses["predict"]


def test_pca_of_offset_columns_before_a_model_with_no_intercept():
    """scikit-learn's components have a mean of 1e-9 and not 0, which y's mean multiplies."""
    stream = np.random.default_rng(0)
    near = stream.normal(size=(2100, 5)) * (stream.random((2100, 5)) < 0.4)
    y = near @ [1, -1, 0.5, 0, 0] + stream.normal(size=2100) + 4e4
    near[stream.random(near.shape) < [0.1, 0, 0, 0.1, 0.1]] = np.nan
    offset = np.array([532.4, 6158.3, 47511.4, 1303.4, 1137.2])
    X = near + offset
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    model = make_pipeline(imputer, PCA(4), ElasticNet(0.06, fit_intercept=False))
    splits = list(ms.ShuffleSplit(3, test_size=0.2, train_size=0.5, random_state=0).split(X))
    ours = predictions_of(solved("lasso", model, X, y, splits)).ravel()
    # The subtraction is exact, and PCA ignores it.
    theirs = naive.responses(naive.converged(model), X - offset, y, splits)
    assert np.abs(ours - theirs).max() < 1e-8 * y.std()


def test_a_scaler_of_offset_columns_before_a_model_with_no_intercept():
    """scikit-learn's mean is many roundings off. One rounding, here 7e-9, is unavoidable."""
    stream = np.random.default_rng(0)
    near = stream.normal(size=(2100, 4)).round()
    y = np.digitize(near @ [1, 1, -1, 0] + stream.normal(size=2100), [-1, 0, 1])
    offset = np.array([914.88, 479518.16, 21536489.74, 69912463.72])
    X = near + offset
    model = scaled(RidgeClassifier(1e-7, fit_intercept=False))
    splits = list(ms.KFold(7).split(X))
    ours = logits_of(solved("ridge", model, X, y, splits))
    theirs = naive.responses(model, X - offset, y, splits, "decision_function")
    assert_within_contract(ours, theirs, rtol=np.spacing(offset.max()))


def multinomial_by_newton(X, y, weight, C):
    """Return (classes, columns and 1). It takes all its steps, however small the gradient is."""
    Z = np.c_[X, np.ones(len(X))]
    members = np.eye(y.max() + 1)[y]
    penalty = np.tile(np.r_[np.full(X.shape[1], 1 / C), 0], members.shape[1])
    beta = np.zeros((members.shape[1], Z.shape[1]))
    beta[:, -1] = np.log(weight @ members)
    for _ in range(20):
        p = softmax(Z @ beta.T, axis=1)
        gradient = ((p - members).T * weight @ Z).ravel() + penalty * beta.ravel()
        covariances = p[:, :, None] * (np.eye(len(beta)) - p[:, None])
        hessian = np.einsum("i,iab,ij,ik->ajbk", weight, covariances, Z, Z).reshape(beta.size, -1)
        hessian += np.diag(penalty)
        beta.flat[:-1] -= np.linalg.solve(hessian[:-1, :-1], gradient[:-1])  # one intercept stays
    beta[:, -1] -= beta[:, -1].mean()
    return beta


def test_a_class_with_a_billionth_of_the_weight():
    """scikit-learn stops at a gradient of 1e-12, which leaves that class's logit 1e-4 off."""
    stream = np.random.default_rng(0)
    X = stream.uniform(-1, 1, size=(16, 3))
    y = np.arange(16) % 4
    weight = np.array([1e-4, 2, 3e-9, 4e-3])[y] * stream.uniform(0.5, 1, 16)
    splits = naive.leave_out(range(4), 16)
    model = LogisticRegression(**naive.strength(0.01))
    ours = logits_of(solved("logistic", model, X, y, splits, sample_weight=weight))
    for own, (train, test) in zip(ours, splits, strict=True):
        beta = multinomial_by_newton(X[train], y[train], weight[train], C=0.01)
        assert_within_contract(own, beta @ np.append(X[test], 1))


def test_a_csc_matrix_is_refitted_as_scikit_learns_search_does():
    """Both turn it into CSR. A loop over the CSC one sums in another order, and stops elsewhere."""
    stream = np.random.default_rng(0)
    X = sparse.csc_matrix(stream.normal(size=(16, 4)) + np.array([3.5e6, 1.1e6, 1.9e3, 4.7e6]))
    y = 1000 * stream.normal(size=16)
    grid = {"solver": ["lsqr", "sparse_cg"]}
    options = {"cv": 3, "scoring": "neg_mean_absolute_error", "refit": False}
    ours = fastcv.GridSearchCV(Ridge(), grid, **options).fit(X, y)
    theirs = ms.GridSearchCV(Ridge(), grid, **options).fit(X, y)
    assert ours.engine_ == "refit"
    for key in ("split0_test_score", "split1_test_score", "split2_test_score"):
        np.testing.assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])


def test_pls_with_every_component_of_whitened_columns_is_least_squares():
    """At tol=1e-26 scikit-learn iterates on the rounding of the last one, and can end in NaN."""
    stream = np.random.default_rng(0)
    X = stream.normal(size=(25, 5)) * [0.02, 3e-4, 2e3, 0, 3e-3] + [0, 0, 0, 1, 0]
    y = X[:, :2] / X[:, :2].std(axis=0) + stream.normal(size=(25, 2))
    X[::7, 0] = np.nan
    front = [SimpleImputer(), MinMaxScaler(), PCA(3), StandardScaler()]
    splits = list(ms.LeaveOneOut().split(X))
    model = make_pipeline(*front, PLSRegression(3, scale=False))
    ours = predictions_of(solved("pls", model, X, y, splits))
    theirs = naive.responses(make_pipeline(*clone(front), LinearRegression()), X, y, splits)
    assert_within_contract(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize("C", [100, 1e4])
def test_an_svm_on_raw_columns_is_at_the_optimum_that_float32_misses(C):
    """libsvm is 3e-4 and 4e-2 off. The margins say which x_i are free, and those have a formula."""
    X, y = load_breast_cancer(return_X_y=True)
    splits = list(ms.StratifiedKFold(5).split(X, y))
    ours = logits_of(solved("svm", SVC(C=C), X, y, splits))
    on_training = logits_of(solved("svm", SVC(C=C), X, y, [(train, train) for train, _ in splits]))
    ends = np.cumsum([len(train) for train, _ in splits])
    optimal = []
    for (train, test), values in zip(splits, np.split(on_training, ends[:-1]), strict=True):
        K = np.exp(-cdist(X, X[train], "sqeuclidean") / (X.shape[1] * X[train].var()))
        t = 2.0 * y[train] - 1
        free = np.abs(t * values - 1) < 1e-6
        x = np.where(~free & (t * values < 1), C * t, 0.0)
        G = K[train][free]
        system = np.block([[G[:, free], np.ones((len(G), 1))], [np.ones(len(G)), 0]])
        solution = np.linalg.solve(system, np.append(t[free] - G @ x, -x.sum()))
        x[free] = solution[:-1]
        exact = K @ x + solution[-1]
        # These conditions prove that x is the optimum, wherever the guess came from.
        assert ((t * x >= 0) & (t * x <= C)).all()
        assert (t * exact[train] > 1)[x == 0].all()
        assert (t * exact[train] < 1)[t * x == C].all()
        optimal.append(exact[test])
    assert_within_contract(ours, np.concatenate(optimal), rtol=1e-8)
