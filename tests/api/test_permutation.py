import inspect

import joblib
import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import fastcv
from fastcv.runner.execute import group_run
from tests import naive
from tests.cases import scaled, two_classes

X, LABELS = two_classes(48)
NUMBERS = X @ [1.0, 0.3, 0.1] + np.random.default_rng(0).standard_normal(48)
THREE = load_iris().target[::3][:48]
GROUPS = np.arange(48) % 6
SHUFFLED = ms.KFold(4, shuffle=True, random_state=1)
MSE = "neg_mean_squared_error"


@pytest.mark.parametrize(
    ("model", "y", "options", "passes"),
    [
        (RidgeClassifier(), LABELS, {"cv": SHUFFLED, "scoring": "roc_auc"}, 2),
        (scaled(RidgeClassifier()), THREE, {"cv": SHUFFLED}, 2),
        (Ridge(), np.c_[NUMBERS, LABELS], {"cv": ms.GroupKFold(3), "groups": GROUPS}, 2),
        (Ridge(), NUMBERS, {"cv": ms.LeaveOneOut(), "scoring": MSE}, 2),
        (KernelRidge(kernel="rbf"), NUMBERS, {"cv": ms.TimeSeriesSplit(3)}, 2),
        (make_pipeline(PCA(2), LinearRegression()), NUMBERS, {}, 2),
        (RidgeClassifier(), LABELS, {"params": {"sample_weight": 1.0 + GROUPS}}, 2),
        (scaled(LogisticRegression()), LABELS, {"scoring": "neg_log_loss"}, 2),
        (LogisticRegression(class_weight="balanced"), THREE, {"cv": SHUFFLED}, 2),
        (KernelRidge(), NUMBERS, {"scoring": "explained_variance"}, 9),
        (ms.GridSearchCV(Ridge(), {"alpha": [1, 30]}), NUMBERS, {}, 9),
        (DecisionTreeClassifier(random_state=0), LABELS, {"n_jobs": 2}, 0),
    ],
)
def test_scores_equal_scikit_learns_for_the_same_seed(model, y, options, passes, monkeypatch):
    options = {"n_permutations": 8, "random_state": 3, **options}
    theirs = ms.permutation_test_score(naive.converged(model), X, y, **options)
    calls, solve = [], group_run.solve
    monkeypatch.setattr(group_run, "solve", lambda *run: calls.append(1) or solve(*run))
    ours = fastcv.permutation_test_score(model, X, y, **options)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-6)
    assert len(calls) == passes


def test_a_permutation_whose_training_fold_lacks_a_class_is_refitted():
    y, options = np.minimum(np.arange(48) // 23, 2), {"cv": ms.KFold(2), "n_permutations": 12}
    ours, theirs = (
        m.permutation_test_score(RidgeClassifier(), X, y, **options) for m in (fastcv, ms)
    )
    np.testing.assert_allclose(ours[1], theirs[1])


def test_the_signature_is_scikit_learns():
    ours, theirs = (inspect.signature(m.permutation_test_score).parameters for m in (fastcv, ms))
    assert set(ours) - {"engine", "permute"} == set(theirs) - {"fit_params"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_a_score_of_nan_is_not_significant():
    score, _, p_value = fastcv.permutation_test_score(Ridge(), X, NUMBERS, cv=ms.LeaveOneOut())
    assert np.isnan([score, p_value]).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("as_generator", [False, True])
def test_any_splits_reach_the_multiprocessing_backend(as_generator):
    model = DecisionTreeClassifier(random_state=0)
    cv = ms.ShuffleSplit(3, train_size=0.5, random_state=0)
    theirs = ms.permutation_test_score(model, X, LABELS, cv=cv, n_permutations=4)
    cv = cv.split(X) if as_generator else cv
    with joblib.parallel_config(backend="multiprocessing"):
        ours = fastcv.permutation_test_score(model, X, LABELS, cv=cv, n_permutations=4, n_jobs=2)
    np.testing.assert_allclose(ours[1], theirs[1])


def test_every_permutation_has_the_same_positive_class():
    y = np.where(np.quantile(NUMBERS, 0.6) < NUMBERS, "ill", "well")
    options = {"cv": SHUFFLED, "n_permutations": 5}
    ours = fastcv.permutation_test_score(RidgeClassifier(), X, y, scoring="sensitivity", **options)
    recall = make_scorer(recall_score, pos_label="ill")
    theirs = ms.permutation_test_score(RidgeClassifier(), X, y, scoring=recall, **options)
    np.testing.assert_allclose([ours[0], *ours[1]], [theirs[0], *theirs[1]])
