"""Writes pickles/ and files/, with fastcv at commit 6c15f84 and the oldest versions it admitted.

    git worktree add ../release 6c15f84
    cp -r tests/release_* ../release/tests && cd ../release && python -m tests.release_2.write

It adds what is missing, and never rewrites a file.
"""

import contextlib
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn import metrics
from sklearn import model_selection as sk
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fastcv
from fastcv import GridSearchCV, evaluate, pooled
from fastcv.cli.main import main
from tests.release_1 import write as first_release
from tests.release_1.uses import GROUPS, NUMBERS, TARGETS, THREE_CLASSES, TWO_CLASSES, X, use

HERE = Path(__file__).parent.resolve()
COMMANDS = [
    "split classes.csv --cv 2x2 --out folds",
    "run classes.csv --folds folds --out results",
    "run classes.csv --cv loo --out results",
    "run classes.csv --cv 2 --scoring accuracy --out results",
    "run classes.csv --cv 2 --scoring SN --grid C=0.1,1 --permutations 9 --out results",
    "run flags.csv --cv 2 --scoring SN,SP --out results",
    "run ids.csv --cv 2 --scoring accuracy --out results",
    "run numbers.csv --cv 4 --model ridge --model ridge:alpha=100 --out results",
]


def results():
    yield from first_release.results()
    logistic = LogisticRegression()
    scoring = first_release.every_metric(0)
    yield "deviances", evaluate(PoissonRegressor(), X, np.exp(NUMBERS / 3), cv=3, scoring=scoring)
    scaled = make_pipeline(StandardScaler(), Ridge())
    yield "model", evaluate(scaled, X, NUMBERS, cv="loo", refit=True, coefficients=True)
    read = evaluate(logistic, X, TWO_CLASSES, cv="loo", coefficients=True)
    use(read)
    yield "coefficients_read", read
    yield "svm", evaluate(SVC(), X, TWO_CLASSES, cv=3, scoring="auc")
    windows = [(np.arange(origin), np.arange(origin, origin + 3)) for origin in range(20, 33)]
    yield "windows", evaluate(Ridge(), X, NUMBERS, cv=windows)


def comparisons():
    yield from first_release.comparisons()
    two = {"logistic": LogisticRegression(), "ridge": RidgeClassifier()}
    yield "auc", fastcv.compare(two, X, TWO_CLASSES, cv="2x3", scoring="roc_auc")
    yield "groups", fastcv.compare(two, X, TWO_CLASSES, cv="loo", groups=GROUPS, scoring="mcc")


def selections():
    yield from first_release.selections()
    yield "repeats", fastcv.select_components(PLSRegression(), X, TARGETS, cv="2x3")


def searches():
    yield from first_release.searches()
    alphas = first_release.ALPHAS
    yield "pooled", GridSearchCV(Ridge(), alphas, cv="loo", scoring=pooled("r2")).fit(X, NUMBERS)
    scoring = pooled(metrics.make_scorer(metrics.mean_absolute_error, greater_is_better=False))
    yield "pooled_unfitted", GridSearchCV(Ridge(), alphas, cv=3, scoring=scoring)
    drawn = fastcv.RandomizedSearchCV(Ridge(), alphas, n_iter=2, cv=sk.KFold(3), random_state=0)
    yield "randomized", drawn.fit(X, NUMBERS)


def estimators():
    yield from first_release.estimators()
    yield "pls_classifier_unfitted", fastcv.PLSClassifier()
    yield "pls_classifier", fastcv.PLSClassifier().fit(X, THREE_CLASSES)


def write_files(folder):
    folder.mkdir()
    table = pd.DataFrame(X.round(2), columns=["a", "b", "c"])
    table.assign(label=TWO_CLASSES).to_csv(folder / "classes.csv", index=False)
    table.assign(label=np.where(NUMBERS > -1, "Y", "N")).to_csv(folder / "flags.csv", index=False)
    table.assign(Id=range(1, 37), label=TWO_CLASSES).to_csv(folder / "ids.csv", index=False)
    table.assign(label=NUMBERS.round(2)).to_csv(folder / "numbers.csv", index=False)
    with contextlib.chdir(folder):
        for command in COMMANDS:
            assert main(command.split()) == 0
    for picture in folder.rglob("*.png"):
        picture.unlink()  # fastcv never reads them


if __name__ == "__main__":
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=Path(fastcv.__file__).parent)
    if not head.startswith(b"6c15f84") or sklearn.__version__ != "1.6.0":
        raise SystemExit(__doc__)
    kinds = [results, comparisons, selections, searches, estimators]
    for kind in [*kinds, first_release.splitters, first_release.exceptions]:
        folder = HERE / "pickles" / kind.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for name, thing in kind():
            if not (folder / f"{name}.pickle").exists():
                first_release.write(folder / f"{name}.pickle", thing)
    if not (HERE / "files").exists():
        write_files(HERE / "files")
