"""Under leave-one-out, a metric that fastcv lacks has scikit-learn's values from a few calls."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.linear_model import Ridge
from sklearn.metrics import get_scorer, make_scorer
from sklearn.naive_bayes import GaussianNB

import fastcv
from fastcv.runner.score import scorer

pytestmark = pytest.mark.filterwarnings("ignore")

X = np.random.default_rng(0).normal(size=(18, 2))
CLASSES = np.digitize(X[:, 0] + X[::-1, 1], [-0.5, 0.5])
NUMBERS = np.append(np.exp(X[:-2, 0]), [0.0, -3.0])


@pytest.fixture
def calls(monkeypatch):
    """Gains an entry for each call of a scorer."""
    made, run_scorer = [], scorer.run_scorer
    monkeypatch.setattr(scorer, "run_scorer", lambda **given: made.append(1) or run_scorer(**given))
    return made


def check(model, y, scoring, **options):
    options = {"cv": ms.LeaveOneOut(), "scoring": scoring, **options}
    ours = fastcv.cross_val_score(model, X, y, engine="fast", **options)
    np.testing.assert_allclose(ours, ms.cross_val_score(model, X, y, **options), rtol=1e-9)


@pytest.mark.parametrize(
    ("scoring", "most_calls"),
    [
        ("jaccard_macro", 9),
        (
            make_scorer(metrics.fbeta_score, beta=2, labels=["b"], average="macro"),
            9,
        ),
        (make_scorer(metrics.zero_one_loss, greater_is_better=False), 9),
        ("roc_auc_ovo", 3),
        (make_scorer(metrics.log_loss, response_method="predict_proba", labels=list("abc")), 21),
    ],
)
def test_metrics_of_classes(scoring, most_calls, calls):
    check(GaussianNB(), np.array(list("abc"))[CLASSES], scoring)
    assert 0 < len(calls) <= most_calls


@pytest.mark.parametrize(
    "scoring",
    [
        "neg_max_error",
        "neg_median_absolute_error",
        "neg_mean_absolute_percentage_error",
        "neg_mean_squared_log_error",
        "neg_root_mean_squared_log_error",
        "explained_variance",
        "d2_absolute_error_score",
        make_scorer(metrics.mean_squared_error),
        make_scorer(metrics.root_mean_squared_error),
        make_scorer(metrics.mean_absolute_error),
    ],
)
def test_metrics_of_numbers(scoring, calls):
    check(Ridge(), NUMBERS, scoring, error_score=-7.0)
    assert len(calls) <= 3


@pytest.mark.parametrize("scoring", ["neg_max_error", "neg_median_absolute_error"])
def test_several_targets_are_left_to_the_scorer(scoring):
    check(Ridge(), np.column_stack([NUMBERS, CLASSES]), scoring)


def test_a_function_of_the_users_is_called_for_every_fold(calls):
    @functools.wraps(metrics.accuracy_score)
    def own(y_true, y_pred):
        return metrics.accuracy_score(y_true, y_pred)

    check(GaussianNB(), CLASSES, make_scorer(own))
    assert len(calls) == len(X)


@given(st.permutations(CLASSES.tolist()), st.sampled_from(["jaccard_weighted", "jaccard_micro"]))
def test_evaluate_gives_each_fold_its_own_score(labels, name):
    result = fastcv.evaluate(GaussianNB(), X, labels, cv="loo", scoring={"it": get_scorer(name)})
    is_right = fastcv.cross_val_predict(GaussianNB(), X, labels, cv=ms.LeaveOneOut()) == labels
    np.testing.assert_array_equal(np.ravel(result.fold_scores["it"]), is_right)
