import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder, StandardScaler

import fastcv
from tests.cases import TABLE

X, NUMBERS, LABELS = TABLE
MARKED = X.astype("float32")
MARKED[::5, 1] = -999.9
TENTHS = np.clip(X.round(), -1, 1).astype("float32") / 10
MIXED = pd.DataFrame(X, columns=list("abcd")).astype({"b": "float32"})
COUNTS = MIXED.astype({"a": "int64", "b": "float64"})


def _by_type(**types):
    return make_column_transformer((StandardScaler(), make_column_selector(**types)))


def _mark_gaps(table):
    return np.where(table == -999.9, 0, table)


SENSITIVE = {
    "missing_values": ([SimpleImputer(missing_values=-999.9)], MARKED),
    "in a branch": ([make_column_transformer((SimpleImputer(missing_values=-999.9), [1]))], MARKED),
    "in a pipeline": ([make_pipeline(KNNImputer(missing_values=-999.9), StandardScaler())], MARKED),
    "dtype": ([_by_type(dtype_include="float64")], MIXED),
    "nullable dtype": ([_by_type(dtype_exclude="Float32")], MIXED.astype({"b": "Float32"})),
    "dtype after a scaler": (
        [StandardScaler().set_output(transform="pandas"), _by_type(dtype_include="float64")],
        COUNTS,
    ),
    "categories": (
        [OneHotEncoder(categories=[[-0.1, 0.1]] * 4, handle_unknown="ignore", sparse_output=False)],
        TENTHS,
    ),
    "threshold": ([Binarizer(threshold=0.1)], TENTHS - np.float32(0.1) * (TENTHS < 0)),
    "function": ([FunctionTransformer(_mark_gaps)], MARKED),
    "row-wise function": ([fastcv.rowwise(FunctionTransformer(_mark_gaps))], MARKED),
}


def _check_routes(steps, table):
    model = make_pipeline(*steps, Ridge())
    grid = {"ridge__alpha": [1.0, 30.0]}
    theirs = ms.GridSearchCV(model, grid).fit(table, NUMBERS).cv_results_["mean_test_score"]
    search = fastcv.GridSearchCV(model, grid).fit(table, NUMBERS)
    assert search.cv_results_["mean_test_score"] == pytest.approx(theirs, abs=1e-6)
    assert fastcv.cross_val_score(model, table, NUMBERS).mean() == pytest.approx(
        theirs[0], abs=1e-6
    )
    kept = fastcv.cross_validate(model, table, NUMBERS, return_estimator=True)
    assert kept["test_score"].mean() == pytest.approx(theirs[0], abs=1e-6)
    assert kept["estimator"][0].get_params().keys() == model.get_params().keys()
    return search


@pytest.mark.parametrize("case", SENSITIVE)
def test_steps_see_the_users_own_types(case):
    assert _check_routes(*SENSITIVE[case]).engine_ == "ridge"


@pytest.mark.usefixtures("_refits_first")
@pytest.mark.parametrize("case", SENSITIVE)
def test_steps_see_the_users_own_types_in_refits_that_are_quicker(case):
    _check_routes(*SENSITIVE[case])


def test_the_oracle_is_widened_after_the_step_that_tells_types():
    model = make_pipeline(SimpleImputer(missing_values=-999.9), StandardScaler(), Ridge())
    result = fastcv.evaluate(model, MARKED, NUMBERS, cv=ms.KFold(5), verify=5)
    assert result.engine == "ridge"
    assert result.verify_gap < 1e-12
    (note,) = (note for note in result._details.notes if "as given" in note)
    assert 1e-9 < float(note.split()[-1].rstrip(".")) < 1e-5


@pytest.mark.parametrize(
    ("step", "table"),
    [
        (SimpleImputer(missing_values=-999.0), np.where(MARKED < -999, np.float32(-999), MARKED)),
        (_by_type(dtype_include="number"), MIXED),
    ],
)
def test_steps_that_cannot_tell_share_one_run(step, table, solves):
    model = make_pipeline(step, Ridge())
    scores = fastcv.cross_val_score(model, table, NUMBERS)
    assert scores == pytest.approx(ms.cross_val_score(model, table.astype(float), NUMBERS), 1e-9)
    assert solves == [5]


@pytest.mark.parametrize("threshold", [0.1, np.float64(0.1), 0.0])
@pytest.mark.parametrize("steps", [[], [SimpleImputer()]])
def test_a_models_threshold_compares_as_in_scikit_learn(steps, threshold):
    model = make_pipeline(*steps, BernoulliNB(binarize=threshold))
    options = {"scoring": "neg_log_loss"}
    theirs = ms.cross_val_score(model, TENTHS, LABELS, **options)
    assert fastcv.cross_val_score(model, TENTHS, LABELS, **options) == pytest.approx(theirs, 1e-5)


def test_a_converged_final_model_fills_the_gaps_and_has_the_users_steps():
    table = np.where(MARKED < -999, MARKED, MARKED * [1e4, 1, 1e-2, 100] + 300).astype("float32")
    model = make_pipeline(SimpleImputer(missing_values=-999.9), LogisticRegression())
    with pytest.warns(ConvergenceWarning, match="final model"):
        final = fastcv.evaluate(model, table, LABELS, cv=3, refit=True).model
    assert list(final.named_steps) == list(model.named_steps)
    assert final[0].statistics_[1] == pytest.approx(300, abs=1)
    assert final[1].coef_.dtype == np.float64
