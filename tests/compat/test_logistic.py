import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression

import fastcv
from fastcv.compat.logistic import TAKES_ALPHA, strength
from tests import naive
from tests.cases import assert_within_contract, logits_of, two_classes

X, y = two_classes()
SPLITS = list(ms.KFold(3).split(X))
PARAMETERS = LogisticRegression().get_params()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Setting penalty=None")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 0.05},
        {"C": np.inf},
        {"alpha": 20},
        {"alpha": 0},
        {"alpha": 0, "l1_ratio": 0.5},
        {"alpha": 20, "solver": "newton-cd-gram"},
        {"penalty": None, "C": 0.05},
        {"penalty": "l2", "C": 0.05},
        {"solver": "liblinear"},
        {"solver": "liblinear", "intercept_scaling": 10, "C": 0.05},
    ],
    ids=str,
)
def test_every_spelling_of_the_penalty_is_read_as_scikit_learn_reads_it(options):
    if not options.keys() <= PARAMETERS.keys():
        pytest.skip("this scikit-learn has no such parameter")
    model = LogisticRegression(**options)
    result = fastcv.evaluate(model, X, y, cv=SPLITS, engine="fast")
    theirs = naive.responses(naive.converged(model), X, y, SPLITS, "decision_function")
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    assert_within_contract(logits_of(result), theirs)


@pytest.mark.skipif(not TAKES_ALPHA, reason="this scikit-learn has no alpha")
def test_both_alpha_and_c_get_scikit_learns_error():
    with pytest.raises(ValueError, match="not both"):
        fastcv.evaluate(LogisticRegression(alpha=2, C=3), X, y, cv=SPLITS)


def test_a_path_of_strengths_is_one_fit_and_one_standard_error_takes_the_strongest(monkeypatch):
    grid = [{name: [value]} for C in (3, 1, 2) for name, value in strength(C=C).items()]
    search = fastcv.GridSearchCV(
        LogisticRegression(), grid, refit=fastcv.one_standard_error, engine="fast"
    )
    calls = []
    fit = LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda *a: calls.append(1) or fit(*a))
    assert search.fit(X, y).best_params_ == strength(alpha=1)
    assert len(calls) == 1
