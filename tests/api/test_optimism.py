import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy.special import logit
from sklearn import config_context, metrics
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import fastcv
from fastcv.metrics.catalogue import METRICS
from tests import naive_bootstrap as naive
from tests.naive import strength

RNG = np.random.RandomState(0)
X = RNG.randn(90, 4)
NUMBERS = X @ [1, 0.5, 0, -1] + 1.5 * RNG.randn(90)
LABELS = (NUMBERS > 0.3).astype(int)
GROUPS = RNG.randint(25, size=90)
LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12))


def probability(model, X):
    return model.predict_proba(X)[:, 1]


def predict(model, X):
    return model.predict(X)


def calibration_slope(y, probabilities):
    unpenalised = LogisticRegression(**strength(1e14), solver="newton-cholesky", tol=1e-12)
    return unpenalised.fit(logit(probabilities)[:, None], y).coef_[0, 0]


def assert_agrees(result, name, apparent, optimism):
    line = result.optimism.loc[name, ["apparent", "optimism", "corrected"]]
    assert line.tolist() == pytest.approx([apparent, optimism, apparent - optimism], abs=1e-6)


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
@pytest.mark.parametrize(
    ("name", "respond", "score"),
    [
        ("roc_auc", probability, metrics.roc_auc_score),
        ("average_precision", probability, metrics.average_precision_score),
        ("brier_score", probability, metrics.brier_score_loss),
        ("log_loss", probability, metrics.log_loss),
        ("calibration_slope", probability, calibration_slope),
        ("accuracy", predict, metrics.accuracy_score),
        ("matthews_corrcoef", predict, metrics.matthews_corrcoef),
        ("jaccard", predict, metrics.jaccard_score),  # only scikit-learn has this one
    ],
)
def test_optimism_is_that_of_a_loop(name, respond, score, groups):
    result = fastcv.evaluate(
        LOGISTIC, X, LABELS, cv="bootstrap:12", scoring=name, groups=groups, engine="fast"
    )
    splits = naive.resamples(90, 12, groups=groups)
    apparent, optimism, responses = naive.optimism(LOGISTIC, X, LABELS, splits, respond, score)
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    assert_agrees(result, name, apparent, optimism)
    out_of_bag = [
        score(LABELS[test], response[test])
        for (_, test), response in zip(splits, responses, strict=True)
    ]
    assert result.fold_scores[name] == pytest.approx(out_of_bag, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (make_pipeline(StandardScaler(), Ridge()), "ridge"),
        (make_pipeline(SimpleImputer(strategy="median"), Ridge()), "ridge"),
        (make_pipeline(StandardScaler(), Lasso(0.1, tol=1e-12)), "lasso"),
        (make_pipeline(StandardScaler(), PCA(2), Ridge()), "pcr"),
        (PLSRegression(2), "pls"),
    ],
)
def test_each_regression_engine_counts_the_copies_of_a_row(model, engine):
    data = X.copy()
    if "simpleimputer" in model.get_params():
        data[::7, 1] = np.nan
    result = fastcv.evaluate(model, data, NUMBERS, cv="bootstrap:10", engine="fast")
    splits = naive.resamples(90, 10)
    apparent, optimism, _ = naive.optimism(model, data, NUMBERS, splits, predict, metrics.r2_score)
    assert result.engine == engine
    assert_agrees(result, "r2", apparent, optimism)


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (GaussianNB(), "naive_bayes"),
        (LinearDiscriminantAnalysis(), "discriminant"),
        (SVC(tol=1e-10), "svm"),
        (KNeighborsClassifier(), "neighbours"),
        (DecisionTreeClassifier(max_depth=3, random_state=0), "refit"),
    ],
)
def test_other_classifiers_have_the_optimism_of_a_loop(model, engine):
    choice = "auto" if engine == "refit" else "fast"
    result = fastcv.evaluate(model, X, LABELS, cv="bootstrap:8", scoring="accuracy", engine=choice)
    splits = naive.resamples(90, 8)
    apparent, optimism, _ = naive.optimism(
        model, X, LABELS, splits, predict, metrics.accuracy_score
    )
    assert result.engine == engine
    assert_agrees(result, "accuracy", apparent, optimism)


@pytest.mark.parametrize(
    ("model", "y", "name", "loss"),
    [
        (LOGISTIC, LABELS, "error_rate", np.not_equal),
        (KNeighborsClassifier(1), RNG.permutation(LABELS), "error_rate", np.not_equal),
        (Ridge(), NUMBERS, "mse", lambda y, prediction: (y - prediction) ** 2),
        (Ridge(), RNG.randn(90), "mae", lambda y, prediction: abs(y - prediction)),
    ],
)
def test_632_plus_is_that_of_the_paper_for_a_loss_and_its_opposite(model, y, name, loss):
    opposite, total = {
        "error_rate": ("accuracy", 1),
        "mse": ("neg_mean_squared_error", 0),
        "mae": ("neg_mean_absolute_error", 0),
    }[name]
    result = fastcv.evaluate(model, X, y, cv="bootstrap:15", scoring=[name, opposite])
    expected = naive.loss_632_plus(model, X, y, naive.resamples(90, 15), loss)
    assert result.optimism[".632+"].tolist() == pytest.approx([expected, total - expected])


@pytest.mark.parametrize("y", [LABELS, np.digitize(NUMBERS, [-1, 1]), np.exp(NUMBERS / 4)])
def test_every_metric_has_an_optimism(y):
    n_classes = 0 if y.dtype == float else y.max() + 1
    names = [name for name, metric in METRICS.items() if metric.suits(n_classes)]
    names = [name for name in names if name != "tweedie_deviance"]
    model = LOGISTIC if n_classes else Ridge(100)
    table = fastcv.evaluate(model, X, y, cv="bootstrap:10", scoring=names).optimism
    assert table.index.tolist() == names
    assert table.columns.tolist() == ["apparent", "optimism", "corrected", ".632+"]
    assert np.isfinite(table.to_numpy()).all()


def test_the_positive_class_is_the_one_that_was_asked_for():
    def optimism_of(name, pos_label):
        result = fastcv.evaluate(
            LOGISTIC, X, LABELS, cv="bootstrap:10", scoring=name, pos_label=pos_label
        )
        return result.optimism.to_numpy()

    assert optimism_of("sensitivity", 0) == pytest.approx(optimism_of("specificity", 1))


def test_the_corrected_auc_on_noise_is_near_chance():
    rng = np.random.RandomState(1)
    tables = []
    for _ in range(20):
        noise = rng.randn(200, 5)
        y = rng.randint(2, size=200)
        tables.append(
            fastcv.evaluate(LOGISTIC, noise, y, cv="bootstrap:50", scoring="auc").optimism
        )
    mean = pd.concat(tables).mean()
    assert mean["apparent"] > 0.57
    assert abs(mean["corrected"] - 0.5) < 0.05
    assert abs(mean[".632+"] - 0.5) < 0.05


def test_a_model_that_memorises_noise_is_pointed_out():
    y = np.random.RandomState(1).permutation(LABELS)
    forest = RandomForestClassifier(10, random_state=0)
    result = fastcv.evaluate(forest, X, y, cv="bootstrap:10", scoring="auc")
    assert result.optimism.loc["auc", "corrected"] > 0.7
    assert result.optimism.loc["auc", ".632+"] < 0.62
    assert "Report the .632+ estimate" in str(result)
    clear_signal = fastcv.evaluate(LOGISTIC, X, LABELS, cv="bootstrap:50", scoring="auc")
    assert "overfits" not in str(clear_signal)


def test_only_the_corrected_calibration_slope_is_printed():
    rng = np.random.RandomState(3)
    data = rng.randn(200, 8)
    y = rng.rand(200) < 1 / (1 + np.exp(0.5 - 0.8 * data[:, 0]))
    result = fastcv.evaluate(LOGISTIC, data, y, cv="bootstrap:50", scoring="calibration_slope")
    corrected = result.optimism.loc["calibration_slope", "corrected"]
    assert result.pooled_scores["calibration_slope"][0] < corrected - 0.2
    cells = str(result).splitlines()[2].split()
    assert (cells[1], cells[4], cells[5]) == ("-", f"{corrected:.4f}", "-")
    assert "overfits" not in str(result)
    legend = result.plot("calibration", Figure().subplots()).get_legend()
    assert "out of bag" in legend.get_texts()[0].get_text()


@pytest.mark.parametrize("engine", ["auto", "refit"])
@pytest.mark.parametrize("inner_cv", ["5", 5])
def test_a_search_does_not_test_on_copies_of_its_training_rows(inner_cv, engine):
    grid = {"n_neighbors": [1, 15]}
    search = fastcv.GridSearchCV(KNeighborsClassifier(), grid, cv=inner_cv)
    result = fastcv.evaluate(search, X, LABELS, cv="bootstrap:12", engine=engine)
    # With copies on both sides, one neighbour wins every time.
    assert sum(params["n_neighbors"] == 15 for params in result.best_params) >= 6
    assert np.isfinite(result.optimism.to_numpy()).all()


def test_a_scorer_that_needs_the_model_has_out_of_bag_scores_and_no_optimism():
    scoring = {"own": lambda model, X, y: model.score(X, y), "accuracy": "accuracy"}
    result = fastcv.evaluate(LOGISTIC, X, LABELS, cv="bootstrap:10", scoring=scoring)
    assert result.fold_scores["own"] == pytest.approx(result.fold_scores["accuracy"])
    assert result.optimism.isna().all(axis=1).tolist() == [True, False]


def test_resamples_that_lack_a_class_are_left_out():
    y = (np.arange(90) < 2).astype(int)
    with pytest.warns(FitFailedWarning, match="folds failed"):
        result = fastcv.evaluate(LOGISTIC, X, y, cv="bootstrap:30", scoring="brier_score")
    splits = [split for split in naive.resamples(90, 30) if y[split[0]].any()]
    apparent, optimism, _ = naive.optimism(
        LOGISTIC, X, y, splits, probability, metrics.brier_score_loss
    )
    assert len(splits) < 30
    assert_agrees(result, "brier_score", apparent, optimism)


def test_the_other_options_of_evaluate_work_on_the_resamples():
    weight = 1.0 + GROUPS % 3
    result = fastcv.evaluate(
        Ridge(),
        X,
        NUMBERS,
        cv="bootstrap:10",
        sample_weight=weight,
        verify=4,
        coefficients=True,
        models=True,
        refit=True,
    )
    train, test = naive.resamples(90, 10)[3]
    refit = Ridge().fit(X[train], NUMBERS[train], weight[train])
    predictions = result.predictions.query("fold == 3")
    assert predictions["row"].tolist() == test.tolist()
    assert predictions["prediction"].to_numpy() == pytest.approx(refit.predict(X[test]))
    assert result.coefficients.iloc[3].to_numpy() == pytest.approx(refit.coef_)
    assert result.models[3].coef_ == pytest.approx(refit.coef_)
    assert result.verify_gap < 1e-10
    assert result.optimism.loc["r2", "apparent"] == pytest.approx(result.model.score(X, NUMBERS))
    assert result.press == pytest.approx(90 * result.pooled_scores["rmse"][0] ** 2)
    low, high = result.interval("press")
    assert low < result.press < high


def test_the_result_prints_and_pickles_its_optimism():
    result = fastcv.evaluate(Ridge(), X, NUMBERS, cv="bootstrap:10")
    restored = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(restored.optimism, result.optimism)
    assert str(restored) == str(result)
    assert str(result).startswith("10 bootstrap resamples, 90 rows")
    assert f"{result.optimism.loc['rmse', 'corrected']:.4f}" in str(result)
    assert fastcv.evaluate(Ridge(), X, NUMBERS, cv=5).optimism is None


def test_compare_gives_no_p_value_on_resamples():
    comparison = fastcv.compare({"a": Ridge(), "b": Ridge(100)}, X, NUMBERS, cv="bootstrap:10")
    assert "bootstrap" in comparison.reason
    assert comparison.results["a"].optimism is not None


@settings(max_examples=20)
@given(n_rows=st.integers(4, 30), n_groups=st.integers(2, 4), seed=st.integers(0, 99))
def test_a_drop_in_trains_on_whole_groups_and_tests_on_those_it_missed(n_rows, n_groups, seed):
    groups = np.random.RandomState(seed).permutation(np.arange(n_rows) % n_groups)
    options = {"scoring": "neg_mean_squared_error", "groups": groups}
    data = (Ridge(), X[:n_rows], NUMBERS[:n_rows])
    ours = fastcv.cross_val_score(*data, cv="bootstrap:6", engine="fast", **options)
    theirs = ms.cross_val_score(*data, cv=naive.resamples(n_rows, 6, groups=groups), **options)
    assert ours == pytest.approx(theirs)


def test_groups_are_routed_to_the_bootstrap():
    plain = fastcv.cross_val_score(Ridge(), X, NUMBERS, cv="bootstrap:5", groups=GROUPS)
    with config_context(enable_metadata_routing=True):
        params = {"groups": GROUPS}
        routed = fastcv.cross_val_score(Ridge(), X, NUMBERS, cv="bootstrap:5", params=params)
    assert routed == pytest.approx(plain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": "bootstrap"}, "'bootstrap:200'"),
        ({"cv": "bootstrap:1"}, "at least 2 resamples"),
        ({"cv": "bootstrap:9999999"}, "more folds than the limit"),
        ({"cv": "bootstrap:5", "groups": np.zeros(90)}, "at least 2 groups"),
        ({"cv": "bootstrap:5", "groups": "patient"}, "pass the column itself"),
        ({"cv": "bootstrap:5", "scoring": "slope"}, "Did you mean 'calibration_slope'"),
    ],
)
def test_bad_resamples_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fastcv.evaluate(Ridge(), X, NUMBERS, **options)


def test_resamples_are_not_undersampled():
    with pytest.raises(ValueError, match="can't be combined with the bootstrap"):
        fastcv.Undersampled("bootstrap:20")
