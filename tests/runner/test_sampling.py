import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.preprocessing import PowerTransformer, StandardScaler

import fastcv
from tests import naive

pytest.importorskip("imblearn")
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler

rng = np.random.default_rng(0)
y = rng.permutation(np.repeat([0, 1], [70, 20]))
X = (rng.normal(size=(90, 3)) + y[:, None]) * [1, 10, 0.1]
SPLITS = list(ms.KFold(4).split(X))
SAMPLERS = [
    RandomUnderSampler(random_state=0),
    RandomUnderSampler(sampling_strategy={0: 30}, replacement=True, random_state=1),
    RandomOverSampler(sampling_strategy=0.8, random_state=np.random.RandomState(2)),
]


def decisions(model, X, y):
    return fastcv.cross_val_predict(model, X, y, cv=SPLITS, method="decision_function")


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("order", [1, -1], ids=["sampler first", "scaler first"])
@pytest.mark.parametrize("last", [RidgeClassifier(10), LogisticRegression()])
def test_random_samplers_keep_the_fast_path(sampler, order, last):
    model = make_pipeline(*[sampler, StandardScaler()][::order], last)
    assert fastcv.evaluate(model, X, y, cv=SPLITS, engine="fast").n_rescued == 0
    theirs = naive.responses(naive.converged(model), X, y, SPLITS, "decision_function")
    assert_allclose(decisions(model, X, y), theirs, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_held_out_labels_never_affect_their_own_folds_draw(sampler):
    model, test = make_pipeline(StandardScaler(), sampler, RidgeClassifier()), SPLITS[1][1]
    changed = y.copy()
    changed[test[:6]] = 1
    assert_allclose(decisions(model, X, changed)[test], decisions(model, X, y)[test], atol=1e-10)


def test_without_a_seed_every_refit_uses_the_engines_rows():
    model = make_pipeline(RandomUnderSampler(), RidgeClassifier())
    result = fastcv.evaluate(model, X, y, cv=SPLITS, verify=4)
    assert (result.engine, result.n_verified, result.leverage) == ("ridge", 4, None)
    assert result.verify_gap < 1e-9
    options, runs = {"cv": SPLITS, "scoring": "roc_auc", "return_train_score": True}, []
    for refit in (False, True):
        np.random.seed(0)
        runs.append(fastcv.cross_validate(model, X, y, return_estimator=refit, **options))
    for key in ("test_score", "train_score"):
        assert_allclose(runs[0][key], runs[1][key])


def test_oversampling_balances_an_empty_signal():
    model = make_pipeline(RandomOverSampler(), LogisticRegression())
    result = fastcv.evaluate(model, np.zeros((20, 1)), np.arange(20) < 5, cv="loo", engine="fast")
    assert_allclose(result.predictions["probability_True"], 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([SMOTE(random_state=0)], "SMOTE"),
        ([RandomOverSampler(shrinkage=1.0, random_state=0)], "shrinkage"),
        ([SAMPLERS[2], SAMPLERS[0]], "more than one"),
        ([PowerTransformer(), SAMPLERS[0]], "fitted step"),
    ],
)
def test_other_sampling_is_refitted(steps, reason):
    model, grid = make_pipeline(*steps, RidgeClassifier()), {"ridgeclassifier__alpha": [1, 50]}
    with pytest.raises(fastcv.NoFastPathError, match=reason):
        fastcv.evaluate(model, X, y, cv=SPLITS, engine="fast")
    ours, theirs = (
        package.GridSearchCV(model, grid, cv=SPLITS, scoring="roc_auc").fit(X, y).cv_results_
        for package in (fastcv, ms)
    )
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


def test_a_strategy_may_name_the_labels():
    sampler = RandomUnderSampler(sampling_strategy={"no": 30}, random_state=0)
    model, names = make_pipeline(sampler, RidgeClassifier()), np.array(["no", "yes"])[y]
    assert fastcv.evaluate(model, X, names, cv=SPLITS, engine="fast", verify=4).verify_gap < 1e-9
