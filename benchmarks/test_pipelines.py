"""Imputers, encoders, PCA and selection in front of a model."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
    SGDClassifier,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

import fastcv
from benchmarks import datasets, peers
from benchmarks.peers import LOO, REPEATED, against

FRONTS = {
    "mean": [SimpleImputer(), StandardScaler()],
    "median, `RobustScaler`": [SimpleImputer(strategy="median"), RobustScaler()],
}


def with_gaps(X):
    """A tenth of every other column is missing."""
    X = X.copy()
    X[:, ::2][np.random.default_rng(0).random(X[:, ::2].shape) < 0.1] = np.nan
    return X


def usual(frame, numeric, imputes=True):
    numbers = list(frame.select_dtypes("number"))
    text = [SimpleImputer(strategy="most_frequent")] * imputes
    columns = make_column_transformer(
        (make_pipeline(*numeric), numbers),
        (
            make_pipeline(*text, OneHotEncoder(handle_unknown="ignore")),
            list(frame.columns.drop(numbers)),
        ),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=1000))


def generated(n_rows):
    """20 columns, of which the last two are text."""
    X, y = datasets.built_in(f"{n_rows} × 20")
    frame = pd.DataFrame(with_gaps(X)).add_prefix("x")
    for name in ("x18", "x19"):
        frame[name] = pd.qcut(frame[name], [0, 0.2, 0.5, 1], list("abc")).astype(object)
    return frame, y


def test_adult(race, data_folder):
    options = {"header": None, "skipinitialspace": True}
    frame = pd.read_csv(data_folder / "adult.data", na_values="?", **options).add_prefix("x")
    y = frame.pop("x14").to_numpy()
    whole = frame.fillna("?")
    plain = usual(whole, [StandardScaler()], imputes=False)

    def without():
        seconds = peers.best_seconds(lambda: fastcv.cross_val_score(plain, whole, y, cv=LOO))
        return peers.Peer("the same without imputers", seconds, unit="times")

    against(
        race, "Usual pipeline, LOO, adult", usual(frame, FRONTS["mean"]), frame, y, peer=without
    )


@pytest.mark.parametrize(("size", "front"), [("400", "mean"), ("5,000", "median, `RobustScaler`")])
def test_usual(race, size, front):
    X, y = generated(size)
    against(race, f"Usual pipeline ({front}), LOO, {size} × 20", usual(X, FRONTS[front]), X, y)


@pytest.mark.parametrize("cv", ["LOO", "10×10-fold"])
@pytest.mark.parametrize("front", FRONTS)
def test_usual_on_many_rows(race, front, cv):
    X, y = generated("100,000")
    model, work = usual(X, FRONTS[front]), f"Usual pipeline ({front}), {cv}, 100,000 × 20"
    if cv == "LOO":
        against(race, work, model, X, y, peer=lambda: peers.one_fit(model, X, y))
    else:
        against(race, work, model, X, y, REPEATED)


def sales(n_rows=3000):
    """Positive prices, from four numbers and three texts whose levels have a Zipf-like tail."""
    stream = np.random.default_rng(0)
    frame = pd.DataFrame(stream.normal(size=(n_rows, 4))).add_prefix("x")
    log_price = 12 + 0.1 * frame.sum(axis=1).to_numpy() + 0.2 * stream.normal(size=n_rows)
    for name, n_levels, exponent in (("street", 300, 1.3), ("builder", 100, 1.7), ("roof", 8, 3)):
        shares = np.arange(1.0, n_levels + 1) ** -exponent
        levels = stream.choice(n_levels, size=n_rows, p=shares / shares.sum())
        frame[name] = [f"{name} {label}" for label in stream.permutation(n_levels)[levels]]
        log_price += 0.2 * stream.normal(size=n_levels)[levels]
    return frame, np.exp(log_price)


def price_model(**encoding):
    columns = make_column_transformer(
        (StandardScaler(), ["x0", "x1", "x2", "x3"]),
        (OneHotEncoder(**encoding), ["street", "builder", "roof"]),
    )
    model = make_pipeline(columns, Ridge())
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


ENCODINGS = {
    "`min_frequency=5`": {"min_frequency": 5, "handle_unknown": "infrequent_if_exist"},
    "`min_frequency=5`, unknown ignored": {"min_frequency": 5, "handle_unknown": "ignore"},
    '`drop="first"`': {"drop": "first", "handle_unknown": "ignore"},
}


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_rare_levels(race, encoding):
    X, y = sales()
    model = price_model(**ENCODINGS[encoding])
    work = f"Log target, one-hot ({encoding}) + ridge, LOO, 3,000 rows with rare levels"
    against(race, work, model, X, y, scoring="neg_mean_squared_error")


BEHIND_A_SCALER = {
    "`PCA(8)` + logistic": ("wdbc", PCA(8), LogisticRegression()),
    "`SelectKBest(k=50)` + logistic": ("colon", SelectKBest(k=50), LogisticRegression()),
    "kNN": ("wdbc", KNeighborsClassifier()),
    "LDA with shrinkage": ("wdbc", LinearDiscriminantAnalysis("lsqr", 0.1)),
}


@pytest.mark.parametrize("name", BEHIND_A_SCALER)
def test_behind_a_scaler(race, load, name):
    data, *steps = BEHIND_A_SCALER[name]
    against(
        race, f"Scaler + {name}, LOO, {data}", make_pipeline(StandardScaler(), *steps), *load(data)
    )


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("ridge", Ridge()),
        ("`RidgeCV` of 15 alphas", RidgeCV(np.geomspace(1e-3, 1e3, 15))),
        ("kernel ridge", KernelRidge(kernel="rbf")),
    ],
)
def test_regressors(race, name, model):
    X, y = datasets.regression(400, 20)
    model = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), model)
    work = f"Median imputer + scaler + {name}, LOO, 400 × 20"
    against(race, work, model, with_gaps(X), y, scoring="neg_mean_squared_error")


def test_tuned_logistic(race, load):
    model = make_pipeline(StandardScaler(), LogisticRegressionCV())
    against(
        race,
        "Scaler + `LogisticRegressionCV`, 10×10-fold, 400 × 20",
        model,
        *load("400 × 20"),
        REPEATED,
    )


def test_permutations_of_a_selection(race, load):
    X, y = load("colon")
    model = make_pipeline(StandardScaler(), SelectKBest(k=50), LogisticRegression())

    work = "200 permutations of scaler + `SelectKBest(k=50)` + logistic, LOO, colon"
    peers.against_permutations(race, work, model, X, y, 200)


def texts():
    stream = np.random.default_rng(0)
    y = stream.integers(2, size=3000)
    return [" ".join(f"w{k}" for k in stream.zipf(1.3, 150) % 20_000 + label) for label in y], y


SEARCHES = {
    "12 candidates of `SGDClassifier` behind `TfidfVectorizer`, 5-fold, 3,000 texts": (
        make_pipeline(TfidfVectorizer(), SGDClassifier(random_state=0)),
        {"sgdclassifier__alpha": np.geomspace(1e-5, 1e-2, 12)},
        5,
    ),
    "Forest of 50, 100, 150 and 200 trees, 5-fold, wdbc": (
        RandomForestClassifier(random_state=0),
        {"n_estimators": [50, 100, 150, 200]},
        5,
    ),
}


@pytest.mark.parametrize("work", SEARCHES)
def test_searches_of_refitted_models(race, load, work):
    model, grid, cv = SEARCHES[work]
    X, y = load("wdbc") if "wdbc" in work else texts()

    def run(package, n_jobs=-1):
        search = package.GridSearchCV(model, grid, cv=cv, n_jobs=n_jobs, refit=False)
        return search.fit(X, y).cv_results_["mean_test_score"]

    race(
        work,
        lambda: run(fastcv),
        lambda: peers.Peer("`GridSearchCV`", peers.over_jobs(lambda n_jobs: run(ms, n_jobs))),
        lambda ours: np.abs(ours - run(ms)).max(),
    )
