import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.cluster import KMeans
from sklearn.exceptions import UndefinedMetricWarning, UnsetMetadataPassedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.svm import SVC

import fastcv
from tests import naive
from tests.cases import LABELS, LINE, assert_within_contract, scaled, two_classes

X, y = two_classes()
LR = naive.converged(LogisticRegression())
WEIGHT = 1.0 + np.arange(60) % 3
PROBLEMS = {
    "logistic": (scaled(LR), X, y),
    "svc": (SVC(), X, y),
    "precomputed": (SVC(kernel="precomputed"), X @ X.T, y),
    "sparse": (LR, sparse.csr_matrix(X), y),
    "wide": (LR, *two_classes(20, 30)),
    "no y": (KMeans(2, n_init=1, random_state=0), X, None),
    "two targets": (Ridge(), X, X[:, :2] ** 2),
}


def assert_same_scores(*arguments, **options):
    ours, theirs = (module.cross_validate(*arguments, **options) for module in (fastcv, ms))
    assert list(ours) == list(theirs)
    for key in theirs:
        if key.startswith(("test_", "train_")):
            assert_allclose(ours[key], theirs[key], rtol=1e-6, err_msg=key)
    return ours, theirs


@pytest.mark.parametrize("name", ["cross_val_score", "cross_validate", "cross_val_predict"])
def test_signatures_equal_scikit_learns(name):
    ours, theirs = (
        [
            (p.name, p.kind, repr(p.default))
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (fastcv, ms)
    )
    assert ours.pop() == ("engine", inspect.Parameter.KEYWORD_ONLY, "'auto'")
    assert ours == theirs


@pytest.mark.parametrize("problem", PROBLEMS.values(), ids=PROBLEMS)
def test_scores_and_predictions_equal_scikit_learns(problem):
    assert_same_scores(*problem, cv=3, return_train_score=True)
    assert_allclose(fastcv.cross_val_predict(*problem, cv=3), ms.cross_val_predict(*problem, cv=3))


@pytest.mark.parametrize(
    "scoring",
    [
        "f1_macro",
        ["roc_auc", "neg_log_loss", "jaccard"],
        {"f2": make_scorer(fbeta_score, beta=2), "right": "accuracy"},
        lambda model, X, y: model.coef_[0, 0],
        lambda model, X, y: {"a": model.score(X, y), "b": model.intercept_[0]},
    ],
)
def test_every_form_of_scoring_equals_scikit_learns(scoring):
    assert_same_scores(LR, X, y, cv=3, scoring=scoring, return_train_score=True)


@pytest.mark.parametrize("method", ["predict_proba", "predict_log_proba", "decision_function"])
def test_every_method_equals_scikit_learns(method):
    arguments = LR, X, np.array(["b", "a"])[y]
    assert_within_contract(*(m.cross_val_predict(*arguments, method=method) for m in (fastcv, ms)))


def test_returned_estimators_are_converged_and_keep_their_parameters():
    ours = fastcv.cross_validate(LogisticRegression(), X, y, return_estimator=True)["estimator"]
    theirs = ms.cross_validate(LR, X, y, return_estimator=True)["estimator"]
    assert_allclose([fit.coef_ for fit in ours], [fit.coef_ for fit in theirs], rtol=1e-6)
    assert ours[0].get_params() == LogisticRegression().get_params()


def test_metadata_is_routed_as_requested():
    params = {"sample_weight": WEIGHT, "groups": np.arange(60) // 7}
    options = {"cv": ms.GroupKFold(3), "params": params}
    with config_context(enable_metadata_routing=True):
        unset = naive.converged(LR).set_fit_request(sample_weight=None)  # 1.10 asks by default
        with pytest.raises(UnsetMetadataPassedError):
            fastcv.cross_validate(unset, X, y, **options)
        model = naive.converged(LR).set_fit_request(sample_weight=True)
        assert_same_scores(model.set_score_request(sample_weight=True), X, y, **options)


@pytest.mark.parametrize("model", [LR, SVC()])
def test_failed_fits_raise_when_asked_or_when_all_fail(model):
    with pytest.raises(ValueError, match="class"):
        fastcv.cross_val_score(model, LINE, [0] * 5 + [1], cv="loo", error_score="raise")
    with pytest.raises(ValueError, match="All the 6 fits failed"):
        fastcv.cross_val_score(model, LINE, [0] * 6, cv="loo")


@pytest.mark.parametrize("model", [LR, SVC()])
@pytest.mark.parametrize("scoring", ["roc_auc", "f1", "neg_log_loss", "balanced_accuracy"])
def test_one_row_scores_equal_scikit_learns_and_warn_once(model, scoring):
    model = LR if scoring == "neg_log_loss" else model
    options = {"cv": ms.LeaveOneOut(), "scoring": scoring, "error_score": -7}
    with warnings.catch_warnings(action="ignore"):
        theirs = ms.cross_val_score(model, LINE, LABELS, **options)
    with pytest.warns(UndefinedMetricWarning, match="evaluate") as caught:
        assert_array_equal(fastcv.cross_val_score(model, LINE, LABELS, **options), theirs)
    assert len(caught) == 1


@pytest.mark.parametrize("scaler_is_weighted", [True, False])
def test_weights_are_routed_through_a_pipeline(scaler_is_weighted):
    with config_context(enable_metadata_routing=True):
        model = scaled(naive.converged(LR).set_fit_request(sample_weight=True))
        model[0].set_fit_request(sample_weight=scaler_is_weighted)
        options = {"params": {"sample_weight": WEIGHT}, "method": "decision_function"}
        assert_within_contract(*(m.cross_val_predict(model, X, y, **options) for m in (fastcv, ms)))


def test_brier_score_works_on_one_row():
    assert_same_scores(LR, LINE, LABELS, cv=ms.LeaveOneOut(), scoring="neg_brier_score")


def test_predictions_need_a_partition():
    with pytest.raises(ValueError, match="only works for partitions"):
        fastcv.cross_val_predict(LR, X, y, cv="2x3")
