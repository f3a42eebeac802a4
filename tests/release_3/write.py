"""Writes pickles/, with fastcv 0.2.0 at commit a336b2f and the oldest versions that it admitted.

    git worktree add ../release a336b2f
    cp -r tests/release_* ../release/tests && cd ../release && python -m tests.release_3.write

These are the objects whose pickles changed after release_2, and one of each other kind. It adds
what is missing, and never rewrites a file.
"""

import subprocess
from pathlib import Path

import numpy as np
import sklearn
from sklearn import model_selection as sk
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, TweedieRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import fastcv
from fastcv import GridSearchCV, evaluate
from tests.release_1 import write as first_release
from tests.release_1.uses import NUMBERS, TARGETS, THREE_CLASSES, TWO_CLASSES, X


def results():
    logistic = LogisticRegression()
    yield "second_run", evaluate(logistic, X, TWO_CLASSES, cv="loo", scoring=["auc", "f1_macro"])
    yield "second_run_pending", evaluate(logistic, X, TWO_CLASSES, cv="loo", scoring="accuracy")
    refitted = evaluate(logistic, X, TWO_CLASSES, cv="loo", scoring="accuracy", engine="refit")
    yield "second_run_lost", refitted
    scoring = ["roc_auc_ovr", "neg_log_loss"]
    yield "three_classes", evaluate(GaussianNB(), X, THREE_CLASSES, cv="2x3", scoring=scoring)
    yield "time_order", evaluate(Ridge(), X, NUMBERS, cv=sk.TimeSeriesSplit(3))
    yield "random_splits", evaluate(Ridge(), X, NUMBERS, cv=sk.ShuffleSplit(4, random_state=0))
    tweedie = TweedieRegressor(power=1.5)
    scoring = ["tweedie_deviance", "neg_mean_gamma_deviance"]
    yield "power", evaluate(tweedie, X, np.exp(NUMBERS / 3), cv=3, scoring=scoring, engine="refit")


def comparisons():
    models = {"logistic": LogisticRegression(), "ridge": RidgeClassifier()}
    yield "auc", fastcv.compare(models, X, TWO_CLASSES, cv="2x3", scoring="roc_auc")


def selections():
    yield "repeats", fastcv.select_components(PLSRegression(), X, TARGETS, cv="2x3")


def searches():
    alphas = first_release.ALPHAS
    repeated = GridSearchCV(Ridge(), alphas, cv="2x3", refit=fastcv.one_standard_error)
    assert repeated.fit(X, NUMBERS).cv_results_
    yield "repeats_read", repeated
    scoring = {"q2": fastcv.pooled("r2"), "mae": "neg_mean_absolute_error"}
    pooled = GridSearchCV(Ridge(), alphas, cv="loo", scoring=scoring, refit="q2")
    yield "pooled", pooled.fit(X, NUMBERS)
    model = fastcv.GradientDescentLogistic()
    own_metric = GridSearchCV(model, {"max_iter": [1, 10]}, cv=3, scoring="specificity_macro")
    yield "own_metric", own_metric.fit(X, THREE_CLASSES)


def estimators():
    model = make_pipeline(fastcv.rowwise(np.tanh), fastcv.KernelRegression())
    yield "rowwise", model.fit(X, NUMBERS)


def write_all(folder):
    kinds = [results, comparisons, selections, searches, estimators]
    for kind in [*kinds, first_release.splitters, first_release.exceptions]:
        (folder / kind.__name__).mkdir(parents=True, exist_ok=True)
        for name, thing in kind():
            path = folder / kind.__name__ / f"{name}.pickle"
            if not path.exists():
                first_release.write(path, thing)


if __name__ == "__main__":
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=Path(fastcv.__file__).parent)
    if not head.startswith(b"a336b2f") or sklearn.__version__ != "1.6.0":
        raise SystemExit(__doc__)
    write_all(Path(__file__).parent / "pickles")
