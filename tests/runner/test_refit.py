import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold
from sklearn.svm import NuSVC
from sklearn.tree import DecisionTreeClassifier

from fastcv import NoFastPathError, SlowPathWarning, cross_val_predict, cross_val_score, evaluate
from fastcv.models import links
from fastcv.runner.execute import jobs
from tests import naive
from tests.cases import scaled, two_classes

X, y = two_classes()
SPLITS = list(KFold(3).split(X))


class Subclass(LogisticRegression):
    def decision_function(self, X):
        return -super().decision_function(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (scaled(NuSVC()), "NuSVC"),
        (DecisionTreeClassifier(random_state=0), "DecisionTreeClassifier"),
        (RandomForestClassifier(3, random_state=0), "forest"),
        (LogisticRegression(max_iter=2), "max_iter"),
        (LogisticRegression(tol=0.1), "tol"),
        (Subclass(), "Subclass"),
    ],
)
def test_declined_model_is_refitted_as_given_with_a_reason(model, cause):
    result = evaluate(model, X, y, cv=SPLITS, scoring="roc_auc")
    assert result.engine == "refit"
    assert cause in result.reason
    assert_array_equal(result.predictions["prediction"], naive.responses(model, X, y, SPLITS))
    expected = naive.scores(model, X, y, SPLITS, get_scorer("roc_auc"))
    assert result.fold_scores["roc_auc"] == pytest.approx(expected, rel=1e-12)
    with pytest.raises(NoFastPathError, match=cause):
        evaluate(model, X, y, engine="fast")


def test_refit_engine_keeps_the_default_solver():
    result = evaluate(LogisticRegression(), X, y, cv=SPLITS, engine="refit")
    expected = naive.responses(LogisticRegression(), X, y, SPLITS, "predict_proba")
    assert result.engine == "refit"
    assert_array_equal(result.predictions["probability_1"], expected[:, 1])


def test_parallel_refits_keep_their_order():
    with parallel_config("threading"):
        ours = cross_val_predict(NuSVC(), X, y, cv="loo", n_jobs=2, method="decision_function")
    splits = naive.leave_out(range(60), 60)
    assert_array_equal(ours, naive.responses(NuSVC(), X, y, splits, "decision_function"))


@pytest.mark.parametrize("function", [evaluate, cross_val_score, cross_val_predict])
def test_long_run_warns_once_with_the_reason(monkeypatch, function):
    timed = jobs._timed
    monkeypatch.setattr(jobs, "_timed", lambda *job: (60.0, timed(*job)[1]))
    with pytest.warns(SlowPathWarning, match=r"2\.0 minutes.*NuSVC") as caught:
        function(NuSVC(), X, y, cv=3)
    assert len(caught) == 1


def test_verify_reports_the_gap():
    result = evaluate(LogisticRegression(), X, y, cv="loo", verify=5)
    assert result.n_verified == 5
    assert result.verify_gap <= 1e-6


def test_verify_catches_a_wrong_engine(monkeypatch):
    monkeypatch.setitem(links.LOGITS, "decision_function", lambda logits: logits + 0.01)
    with pytest.warns(UserWarning, match="verify found a gap"):
        result = evaluate(LogisticRegression(), X, y, cv=3, verify=3)
    assert np.isclose(result.verify_gap, 0.01, rtol=1e-3)


def test_a_pipeline_that_transforms_no_other_input_is_fast():
    model = scaled(LogisticRegression()).set_params(transform_input=None)
    assert evaluate(model, X, y, cv=3).engine == "logistic"
