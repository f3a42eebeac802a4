from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, metrics
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import fastcv
from fastcv.arrays import Segments
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from tests import naive
from tests.cases import LABELS, LINE, two_classes

X, y = two_classes(120)
NAMES = [
    *("accuracy", "balanced_accuracy", "precision", "recall", "f1", "matthews_corrcoef"),
    *("roc_auc", "average_precision", "neg_log_loss", "neg_brier_score"),
]


def reference(table, positive, negative):
    truth = table["truth"] == positive
    said = table["prediction"] == positive
    chance = table[f"probability_{positive}"]
    assert_allclose(chance + table[f"probability_{negative}"], 1)
    of_labels = {
        "accuracy": metrics.accuracy_score,
        "error_rate": metrics.zero_one_loss,
        "balanced_accuracy": metrics.balanced_accuracy_score,
        "precision": metrics.precision_score,
        "sensitivity": metrics.recall_score,
        "specificity": partial(metrics.recall_score, pos_label=False),
        "f1": metrics.f1_score,
        "matthews_corrcoef": metrics.matthews_corrcoef,
    }
    of_chances = {
        "roc_auc": metrics.roc_auc_score,
        "average_precision": metrics.average_precision_score,
        "log_loss": metrics.log_loss,
        "brier_score": metrics.brier_score_loss,
    }
    values = {name: metric(truth, said) for name, metric in of_labels.items()}
    return values | {name: metric(truth, chance) for name, metric in of_chances.items()}


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), DecisionTreeClassifier(max_depth=3, random_state=0)],
    ids=["smooth", "ties"],
)
@pytest.mark.parametrize("labels", [("yes", "no"), ("no", "yes")])
def test_fold_and_pooled_scores_equal_scikit_learns(model, labels):
    names = np.array(["no", "yes"])[y]
    run = partial(fastcv.evaluate, model, X, names, cv="2x2", pos_label=labels[0])
    table = run().predictions
    result = run(scoring=list(reference(table, *labels)))
    for by, scores in (("fold", result.fold_scores), ("repeat", result.pooled_scores)):
        for number, part in table.groupby(by):
            ours = {name: values[number] for name, values in scores.items()}
            expected = reference(part, *labels)
            if by == "repeat":
                folds = [fold for _, fold in part.groupby("fold")]
                areas = [reference(fold, *labels)["roc_auc"] for fold in folds]
                pairs = [fold["truth"].value_counts().prod() for fold in folds]
                expected["roc_auc"] = np.average(areas, weights=pairs)
            assert ours == pytest.approx(expected, rel=1e-9)
    assert_array_equal(
        result.confusion_matrix, metrics.confusion_matrix(table["truth"], table["prediction"])
    )


@pytest.mark.parametrize("name", NAMES)
def test_weighted_scores_with_ties_equal_scikit_learns(name):
    tied = np.sign(X - 1)
    weight = np.arange(120) % 4 * 0.7
    with config_context(enable_metadata_routing=True):
        model = naive.converged(LogisticRegression()).set_fit_request(sample_weight=False)
        scorer = metrics.get_scorer(name).set_score_request(sample_weight=True)
        options = {"cv": 3, "params": {"sample_weight": weight}}
        theirs = ms.cross_val_score(model, tied, y, scoring=scorer, **options)
        ours = fastcv.cross_val_score(model, tied, y, scoring=scorer, **options)
    assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("labels", [(0, 1), (1, 2), (-1, 1), (False, True)])
def test_drop_in_scores_equal_scikit_learns(labels):
    arguments = naive.converged(LogisticRegression()), np.sign(X - 1), np.array(labels)[y]
    ours = fastcv.cross_validate(*arguments, cv=3, scoring=NAMES)
    for name in NAMES:
        # One at a time: given several, scikit-learn reuses the first one's response for the rest,
        # even where their positive classes differ.
        theirs = ms.cross_val_score(*arguments, cv=3, scoring=name)
        assert_allclose(ours[f"test_{name}"], theirs, rtol=1e-6, err_msg=name)


def test_log_loss_is_pooled_under_leave_one_out():
    result = fastcv.evaluate(LogisticRegression(), LINE, LABELS, cv="loo", scoring="log_loss")
    assert result.pooled_scores["log_loss"] == pytest.approx([0.742175], abs=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_vectorised_metrics_take_weights_and_ties(name):
    tied = np.sign(X - 1)
    weight = np.arange(120) % 4 * 0.7
    fit = LogisticRegression().fit(tied, y)
    parts = np.split(np.arange(120), [30, 75])
    methods = "predict", "predict_proba", "decision_function"
    responses = {method: getattr(fit, method)(tied) for method in methods}
    ours = METRICS[name](HeldOut(Segments.of(parts), y, responses, weight, 2, 1))
    scorer = metrics.get_scorer(name)
    theirs = [scorer(fit, tied[rows], y[rows], sample_weight=weight[rows]) for rows in parts]
    assert_allclose(ours, theirs, rtol=1e-12)
