import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.svm import NuSVC

import fastcv

X, y = make_classification(60, 4, flip_y=0.3, random_state=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": "holdout:1.5"}, "share between 0 and 1"),
        ({"groups": np.arange(60) % 3}, "cv='loo'"),
        ({"sample_weight": np.arange(60) - 1}, "negative"),
    ],
)
def test_a_mistake_is_named_in_the_callers_terms(options, message):
    with pytest.raises(ValueError, match=message):
        fastcv.evaluate(LogisticRegression(), X, y, **options)


def test_verify_says_when_it_has_nothing_to_check():
    with pytest.warns(UserWarning, match="nothing to check"):
        assert fastcv.evaluate(NuSVC(), X, y, cv=3, verify=2).n_verified == 0


def test_a_scorer_shows_a_mean_under_loo_only_if_it_is_a_mean_over_rows():
    scoring = ["jaccard_macro", "neg_mean_squared_log_error"]
    result = fastcv.evaluate(LogisticRegression(), X, y, cv="loo", scoring=scoring)
    jaccard, log_error = (line.split()[2] for line in str(result).splitlines()[2:4])
    assert jaccard == "-"
    assert float(log_error) == pytest.approx(result.pooled_scores[scoring[1]][0], abs=1e-4)


def test_a_rescue_says_why():
    labels = np.append(y[:-1], 2)
    result = fastcv.evaluate(LogisticRegression(), X, labels, cv="loo", scoring="accuracy")
    assert result.n_rescued == 1
    assert "because a fold's training rows lack a class" in str(result)


@pytest.mark.parametrize(("name", "meant"), [("AUROC", "roc_auc"), ("pr_auc", "average_precision")])
def test_another_name_for_a_metric_points_to_ours(name, meant):
    with pytest.raises(ValueError, match=f"Did you mean '{meant}'\\?"):
        fastcv.evaluate(LogisticRegression(), X, y, scoring=name)


def test_a_class_that_was_never_scored_is_named():
    with pytest.warns(Warning, match="1 of 60"):
        result = fastcv.evaluate(LogisticRegression(), X, np.arange(60) < 1, cv="loo")
    assert "The scores leave out these classes: True." in str(result)
