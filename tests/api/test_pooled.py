import pickle

import numpy as np
import pytest
import sklearn
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import fastcv
from fastcv import pooled
from tests import naive, naive_ranking
from tests.cases import scaled, strengths, two_classes

pytestmark = pytest.mark.usefixtures("_as_many_rows")
X, y = two_classes(40)
LOO, REPEATED = ms.LeaveOneOut(), ms.RepeatedKFold(n_splits=4, n_repeats=3, random_state=0)
LOGISTIC = scaled(LogisticRegression()), strengths([0.01, 1], "logisticregression__"), "logistic"
RIDGE = Ridge(), {"alpha": [0.1, 50]}, "ridge"
TREE = DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3]}, "refit"
NEIGHBOURS = KNeighborsClassifier(), {"n_neighbors": [3, 5]}, "neighbours"


def by_hand(model, y, cv, method, function, X=X):
    """The mean over repeats."""
    if function is metrics.roc_auc_score:
        return naive_ranking.mean_auc(model, X, y, cv, method)
    splits = list(cv.split(X, y))
    rows = np.concatenate([test for _, test in splits]).reshape(-1, len(y))
    found = naive.responses(naive.converged(model), X, y, splits, method)
    found = (found[:, 1] if method == "predict_proba" else found).reshape(rows.shape)
    return np.mean([function(y[own], values) for own, values in zip(rows, found, strict=True)])


@pytest.mark.parametrize("cv", [LOO, REPEATED], ids=["loo", "repeated"])
@pytest.mark.parametrize(
    ("case", "metric", "method", "function"),
    [
        (LOGISTIC, "roc_auc", "decision_function", metrics.roc_auc_score),
        (LOGISTIC, "MCC", "predict", metrics.matthews_corrcoef),
        (LOGISTIC, "log_loss", "predict_proba", lambda *both: -metrics.log_loss(*both)),
        (LOGISTIC, "sensitivity", "predict", metrics.recall_score),
        (
            LOGISTIC,
            metrics.make_scorer(metrics.cohen_kappa_score),
            "predict",
            metrics.cohen_kappa_score,
        ),
        (RIDGE, "q2", "predict", metrics.r2_score),
        (RIDGE, "rmse", "predict", lambda *both: -metrics.root_mean_squared_error(*both)),
        (TREE, "auc", "predict_proba", metrics.roc_auc_score),
        (NEIGHBOURS, "f1", "predict", metrics.f1_score),
    ],
)
def test_a_search_scores_all_held_out_rows_together(case, metric, method, function, cv):
    model, grid, engine = case
    search = fastcv.GridSearchCV(model, grid, cv=cv, scoring=pooled(metric)).fit(X, y)
    candidates = (clone(model).set_params(**params) for params in ms.ParameterGrid(grid))
    expected = [by_hand(one, y, cv, method, function) for one in candidates]
    assert search.engine_ == engine
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected, 1e-6)
    assert search.best_index_ == np.argmax(expected)
    assert np.isfinite(pickle.loads(pickle.dumps(search)).score(X, y))


@pytest.mark.parametrize("cv", [LOO, ms.KFold(4), ms.StratifiedKFold(4)], ids=str)
@pytest.mark.parametrize("model", [RidgeClassifier(), LogisticRegression(), SVC()], ids=str)
def test_permutations_are_pooled_too(model, cv):
    options = {"cv": cv, "scoring": pooled("roc_auc"), "n_permutations": 3}
    score, scores, _ = fastcv.permutation_test_score(model, X, y, **options)
    stream = np.random.RandomState(0)
    labels = [y, *(y[stream.permutation(len(y))] for _ in range(3))]
    expected = [
        by_hand(model, own, cv, "decision_function", metrics.roc_auc_score) for own in labels
    ]
    np.testing.assert_allclose([score, *scores], expected)


def test_an_inner_search_may_pool():
    model, grid, _ = LOGISTIC
    search = fastcv.GridSearchCV(model, grid, cv="loo", scoring=pooled("log_loss"))
    chosen = [clone(search).fit(X[train], y[train]).best_params_ for train, _ in REPEATED.split(X)]
    assert fastcv.evaluate(search, X, y, cv=REPEATED).best_params == chosen


def test_it_mixes_with_other_metrics_and_leaves_training_scores_alone():
    scoring = {"all": pooled("r2"), "each": "r2"}
    found = fastcv.cross_validate(Ridge(), X, y, cv=4, scoring=scoring, return_train_score=True)
    np.testing.assert_array_equal(found["train_all"], found["train_each"])
    np.testing.assert_allclose(
        found["test_all"], by_hand(Ridge(), y, ms.KFold(4), "predict", metrics.r2_score)
    )


def test_it_works_with_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        search = fastcv.GridSearchCV(*RIDGE[:2], cv="loo", scoring=pooled("r2"))
        assert len(fastcv.cross_val_score(search, X, y, cv=2, params={})) == 2


def test_a_repeat_with_a_failed_fit_has_no_score():
    everyone, zeros = np.arange(len(y)), np.flatnonzero(y == 0)
    splits = [(everyone, everyone), (zeros, everyone[:20]), (everyone, everyone[20:])]
    with pytest.warns(FitFailedWarning):
        scores = fastcv.cross_val_score(
            LogisticRegression(), X, y, cv=splits, scoring=pooled("auc")
        )
    assert np.isnan(scores).tolist() == [False, True, True]


@pytest.mark.parametrize("metric", ["r2", "neg_root_mean_squared_error"])
def test_the_warning_under_leave_one_out_points_to_it(metric):
    with pytest.warns(UndefinedMetricWarning, match=rf"fastcv\.pooled\('{metric}'\)"):
        fastcv.cross_val_score(Ridge(), X, y, cv=LOO, scoring=metric)


def test_mistakes_are_named():
    for metric, message in [
        (lambda *_: 1.0, "name or a make_scorer"),
        ("log_loss", "predict_proba, which the model lacks"),
        ("calibration_slope", "not better"),
    ]:
        with pytest.raises(ValueError, match=message):
            fastcv.cross_val_score(RidgeClassifier(), X, y, scoring=pooled(metric))
    with pytest.raises(TypeError, match="one metric"):
        pooled(["auc", "mcc"])
    with pytest.raises(TypeError, match="only fastcv's own"):
        ms.cross_val_score(Ridge(), X, y, scoring=pooled("r2"), error_score="raise")


@pytest.mark.parametrize(
    "metric", ["f1", "precision", "recall", "average_precision", "brier_score"]
)
@pytest.mark.parametrize("labels", [["no", "yes"], [3, 2]])
def test_without_a_label_1_the_positive_class_is_that_of_evaluate(metric, labels):
    given = LogisticRegression(), X, np.array(labels)[y]
    expected = fastcv.evaluate(*given, cv=LOO, scoring=metric).pooled_scores[metric][0]
    scores = fastcv.cross_val_score(*given, cv=LOO, scoring=pooled(metric))
    np.testing.assert_allclose(scores, -expected if metric == "brier_score" else expected)
