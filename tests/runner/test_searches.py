"""What a model has once it is fitted is known before."""

import pytest
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, StackingClassifier, StackingRegressor
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB

import fastcv
from fastcv.runner.plan.searches import always_has
from tests import naive
from tests.cases import scaled, two_classes

X, Y = two_classes()
STACK = StackingClassifier([("a", GaussianNB())])


@pytest.mark.parametrize(
    "model",
    [
        STACK,
        scaled(STACK),
        OneVsRestClassifier(scaled(STACK)),
        GridSearchCV(STACK, {"passthrough": [True, False]}, cv=2),
        StackingClassifier([("a", GaussianNB())], RidgeClassifier()),
        StackingClassifier([("a", GaussianNB())], STACK),
        StackingRegressor([("a", Ridge())]),
        BaggingClassifier(),
    ],
)
def test_methods_are_those_of_the_fitted_model(model):
    fitted = clone(model).fit(X, Y)
    for method in ("predict", "predict_proba", "decision_function"):
        assert always_has(model, method) == hasattr(fitted, method), method


def test_a_stack_with_its_default_final_estimator_is_evaluated():
    result = fastcv.evaluate(STACK, X, Y, cv=KFold(3), scoring=["accuracy", "neg_log_loss"])
    for name, scores in result.fold_scores.items():
        expected = naive.scores(STACK, X, Y, KFold(3).split(X), get_scorer(name))
        assert scores == pytest.approx(expected)
