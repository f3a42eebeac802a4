"""Arrays on another device are refitted there, as scikit-learn does."""

import numpy as np
import pytest
import sklearn
from sklearn import model_selection as ms
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.utils.fixes import parse_version

import fastcv
from tests.cases import TABLE, WIDE_WEIGHTS

xp = pytest.importorskip("array_api_strict")
pytestmark = pytest.mark.skipif(
    parse_version(sklearn.__version__).release < (1, 9), reason="it can't split on a device"
)
X, NUMBERS, LABELS = TABLE
DEVICE = xp.Device("device1")
RIDGE = Ridge(solver="svd")


def moved(array):
    return xp.asarray(array, device=DEVICE)


def fetched(array):
    assert array.device == DEVICE
    return np.asarray(array.to_device(xp.Device("CPU_DEVICE")))


@pytest.fixture(autouse=True)
def _dispatch(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with sklearn.config_context(array_api_dispatch=True):
        yield


@pytest.mark.usefixtures("_refits_first")
def test_a_search_is_refitted_on_the_device():
    grid = {"alpha": [1.0, 30.0]}
    search = fastcv.GridSearchCV(RIDGE, grid)
    search.fit(moved(X), moved(NUMBERS), sample_weight=moved(WIDE_WEIGHTS))
    theirs = ms.GridSearchCV(RIDGE, grid).fit(X, NUMBERS, sample_weight=WIDE_WEIGHTS)
    assert search.engine_ == "refit"
    assert "array_api_dispatch" in search.reason_
    assert search.best_score_ == pytest.approx(theirs.best_score_, 1e-9)
    assert fetched(search.best_estimator_.coef_) == pytest.approx(theirs.best_estimator_.coef_)


@pytest.mark.parametrize(
    ("model", "y", "method"),
    [(RIDGE, NUMBERS, "predict"), (LinearDiscriminantAnalysis(), LABELS, "decision_function")],
)
def test_predictions_come_back_on_the_device(model, y, method):
    ours = fastcv.cross_val_predict(model, moved(X), moved(y), method=method)
    assert fetched(ours) == pytest.approx(ms.cross_val_predict(model, X, y, method=method))


@pytest.mark.parametrize("scoring", ["accuracy", fastcv.pooled("roc_auc")])
def test_labels_and_groups_on_the_device_are_scored(scoring):
    groups = np.arange(len(X)) % 6
    options = {"cv": ms.GroupKFold(3), "scoring": scoring}
    model = LinearDiscriminantAnalysis()
    ours = fastcv.cross_val_score(model, moved(X), moved(LABELS), groups=moved(groups), **options)
    plain = fastcv.cross_val_score(model, X, LABELS, groups=groups, **options)
    assert ours == pytest.approx(plain)


def test_evaluate_gives_numpy_results():
    result = fastcv.evaluate(RIDGE, moved(X), moved(NUMBERS), cv=ms.KFold(), scoring="r2")
    assert result.engine == "refit"
    theirs = ms.cross_val_score(RIDGE, X, NUMBERS)
    assert np.ravel(result.fold_scores["r2"]) == pytest.approx(theirs)


def test_rows_on_the_device_are_ranked_under_leave_one_out():
    options = {"cv": "loo", "scoring": "roc_auc"}
    model = LinearDiscriminantAnalysis()
    ours = fastcv.evaluate(model, moved(X[:20]), moved(LABELS[:20]), **options)
    plain = fastcv.evaluate(model, X[:20], LABELS[:20], **options)
    assert ours.pooled_scores["roc_auc"] == pytest.approx(plain.pooled_scores["roc_auc"])
