"""What a user does with each kind of object, and the plain values that this gives."""

import pickle
import re

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

import fastcv

_random = np.random.RandomState(0)
X = _random.randn(36, 3)
TARGETS = X @ _random.randn(3, 2) + _random.randn(36, 2)
NUMBERS = TARGETS[:, 0]
TWO_CLASSES = np.where(NUMBERS > 0.5, "yes", "no")
THREE_CLASSES = np.argsort(np.argsort(NUMBERS)) // 12 + 1
GROUPS = np.arange(36) % 6
WEIGHTS = _random.uniform(0.5, 2, 36)


def use(thing):
    """Arrays of numbers or of text, by name."""
    uses = next(uses for kind, uses in _USES if isinstance(thing, kind))
    values = {name: np.asarray(value) for name, value in uses(thing)}
    return {k: v.astype(float if v.dtype.kind in "biuf" else str) for k, v in values.items()}


def _result(result):
    yield from _attributes(result, "engine reason n_rescued n_verified verify_gap best_params")
    yield from _attributes(result, "seconds classes leverage residuals press confusion_matrix")
    yield from _under("fold_scores", result.fold_scores.items())
    yield from _under("pooled_scores", result.pooled_scores.items())
    yield from _attributes(result, "influence")
    if getattr(result, "coefficients", None) is not None:
        yield "coefficients", result.coefficients
    if getattr(result, "model", None) is not None:
        yield "model.predict", result.model.predict(X)
    for table in ("predictions", "class_scores", "thresholds"):
        yield from _under(table, getattr(result, table, {}).items())
    for metric in [*result.pooled_scores, "press"]:
        yield f"interval.{metric}", _unless_refused(result.interval, metric)
    kinds = "confusion roc precision-recall calibration predicted folds influence coefficients"
    for kind in kinds.split():
        yield f"plot.{kind}", _unless_refused(_drawn, result, kind=kind)
    yield "print", _printed(result)


def _comparison(comparison):
    yield from _attributes(comparison, "metric test reason")
    yield from _under("differences", comparison.differences.items())
    yield from {"plot": _drawn(comparison), "print": _printed(comparison)}.items()
    for name, result in comparison.results.items():
        yield from _under(name, result.fold_scores.items())
        yield f"{name}.interval", result.interval(comparison.metric)


def _selection(selection):
    yield from _attributes(selection, "press rmsep n_components rule engine reason")
    yield from {"plot": _drawn(selection), "print": _printed(selection)}.items()
    yield "predict", selection.model.predict(X)


def _estimator(estimator):
    y = THREE_CLASSES if is_classifier(estimator) else NUMBERS
    yield "print", repr(estimator).partition("(")[0]
    if hasattr(estimator, "n_features_in_") or hasattr(estimator, "cv_results_"):
        yield from _fitted(estimator, y)
    yield from _under("clone", _fitted(clone(estimator).fit(X[::-1], y[::-1]), y))
    again = pickle.loads(pickle.dumps(estimator))
    yield from _under("fit again", _fitted(again.fit(X[3:], y[3:]), y))
    if not hasattr(estimator, "param_grid"):
        # A new `Pipeline`, as scikit-learn changes the defaults of its own.
        model = Pipeline(estimator.steps) if isinstance(estimator, Pipeline) else estimator
        result = fastcv.evaluate(model, X, y, cv=3)
        yield from _under("evaluate", [("engine", result.engine), *result.fold_scores.items()])


def _fitted(estimator, y):
    yield from _attributes(estimator, "best_index_ best_params_ best_score_ n_splits_ multimetric_")
    yield from _attributes(estimator, "engine_ classes_ n_features_in_ coef_ intercept_ n_iter_")
    for key, column in getattr(estimator, "cv_results_", {}).items():
        column = np.ma.filled(column, -1) if key.startswith("param_") else column
        yield f"cv_results_.{key}", np.shape(column) if key.endswith("_time") else column
    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(estimator, method):
            yield method, getattr(estimator, method)(X[:6])
    if hasattr(estimator, "predict"):
        yield "score", estimator.score(X, y)
        scorers = getattr(estimator, "scorer_", None)
        for name, scorer in scorers.items() if isinstance(scorers, dict) else ():
            yield f"scorer_.{name}", scorer(estimator, X, y)


def _splitter(splitter):
    groups = GROUPS if "Group" in repr(splitter) else None
    yield "get_n_splits", splitter.get_n_splits(X, TWO_CLASSES, groups)
    for fold, (train, test) in enumerate(splitter.split(X, TWO_CLASSES, groups)):
        yield from {f"train.{fold}": train, f"test.{fold}": test}.items()
    model = fastcv.GradientDescentLogistic(max_iter=20)
    yield "scores", fastcv.cross_val_score(model, X, TWO_CLASSES, cv=splitter, groups=groups)


def _exception(error):
    yield "message", str(error)
    kinds = (fastcv.NoFastPathError, fastcv.SlowPathWarning, ValueError, UserWarning)
    yield "caught by", [kind.__name__ for kind in kinds if isinstance(error, kind)]


_USES = (
    (fastcv.CVResult, _result),
    (fastcv.Comparison, _comparison),
    (fastcv.ComponentSelection, _selection),
    (fastcv.Undersampled, _splitter),
    (Exception, _exception),
    (object, _estimator),
)


def _attributes(thing, names):
    return [(name, getattr(thing, name)) for name in names.split() if hasattr(thing, name)]


def _under(prefix, pairs):
    return [(f"{prefix}.{name}", value) for name, value in pairs]


def _unless_refused(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except ValueError:
        return "ValueError"


def _printed(thing):
    """The decimal numbers, since the words around them may change."""
    return [float(number) for number in re.findall(r"-?\d+\.\d+", str(thing))]


def _drawn(thing, **options):
    """The sum of the coordinates of each line and set of points, and of each image."""
    figure = Figure()
    ax = thing.plot(ax=figure.subplots(), **options)
    parts = [line.get_xydata() for line in ax.lines] + [image.get_array() for image in ax.images]
    return [np.nansum(part) for part in parts + [dots.get_offsets() for dots in ax.collections]]
