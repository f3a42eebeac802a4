import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.svm import SVC

from fastcv import evaluate
from tests.cases import two_classes

X, y = two_classes()


def test_table_shows_the_mean_and_labels_the_spread():
    result = evaluate(LogisticRegression(), X, y, cv="2x3")
    mean = f"{result.fold_scores['accuracy'].mean():.4f}"
    for part in ("6 folds in 2 repeats", "accuracy", "std over folds", mean):
        assert part in str(result)


def test_undefined_folds_are_counted():
    order = np.r_[np.flatnonzero(y)[:6], :54]
    result = evaluate(LogisticRegression(), X[order], y[order], cv=KFold(10), scoring="roc_auc")
    count = sum(len(set(part)) == 1 for part in y[order].reshape(10, 6))
    assert f"undefined on {count} of 10 folds" in str(result)


def test_html_is_escaped():
    labels = np.array(["<a>", "<u>"])[y]
    html = evaluate(LogisticRegression(), X, labels, cv=3, scoring={"<i>": "f1"})._repr_html_()
    for tag in "ai":
        assert f"&lt;{tag}&gt;" in html
        assert f"<{tag}>" not in html


@pytest.mark.parametrize("model", [LogisticRegression(), SVC()])
@pytest.mark.parametrize("cv", ["loo", "holdout:0.3"])
def test_result_survives_pickling(model, cv):
    result = evaluate(model, X, y, cv=cv, scoring=["f1", "roc_auc"])
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy) == str(result)
    assert copy.predictions.equals(result.predictions)
