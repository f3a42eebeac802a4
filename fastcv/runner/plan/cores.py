"""How many cores a plan's refits may use when `n_jobs` is not given.

A fit may move to another process only if that changes nothing that the user can see. So each part
of the estimator must be known to have no side effects, and to use no threads of its own: they would
compete for the cores, and BLAS on fewer threads gives other digits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from numbers import Integral, Number
from types import FunctionType
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastcv.blocks.blas import is_blas_serial
from fastcv.blocks.memory import memory_limit, peak_memory
from fastcv.blocks.processes import is_left_to_joblib, may_start_processes
from fastcv.blocks.workers import thread_count
from fastcv.compat.private import has_callbacks, metric_function
from fastcv.preprocessing.parameters import kind_of, parts_of
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Options, Request


def _kinds(names: str) -> frozenset[str]:
    return frozenset(f"sklearn.{name}" for name in names.split())


TREES = _kinds(
    "DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor"
)
BOOSTING = _kinds("GradientBoostingClassifier GradientBoostingRegressor")
ENSEMBLES = BOOSTING | _kinds("""
    RandomForestClassifier RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor
    AdaBoostClassifier AdaBoostRegressor BaggingClassifier BaggingRegressor
""")
LIBSVM = _kinds("SVC NuSVC SVR NuSVR OneClassSVM")
# These use neither BLAS's threads nor OpenMP's, and their memory follows from the size of X.
_OF_KNOWN_SIZE = (TREES | ENSEMBLES | LIBSVM) | _kinds("""
    Pipeline ColumnTransformer make_column_selector SimpleImputer OrdinalEncoder
    StandardScaler MinMaxScaler MaxAbsScaler RobustScaler Normalizer Binarizer
    QuantileTransformer PowerTransformer VarianceThreshold SelectKBest SelectPercentile
    SelectFromModel RFE GaussianNB DummyClassifier DummyRegressor
""")
# Nor do these use threads, but only a fit shows how much memory they take.
_OF_UNKNOWN_SIZE = _kinds("""
    OneHotEncoder TargetEncoder PolynomialFeatures SplineTransformer FunctionTransformer
    CountVectorizer TfidfVectorizer HashingVectorizer TfidfTransformer DictVectorizer FeatureUnion
    VotingClassifier VotingRegressor OneVsRestClassifier OneVsOneClassifier IsolationForest
    MultiOutputClassifier MultiOutputRegressor GridSearchCV RandomizedSearchCV
    KFold StratifiedKFold RepeatedKFold RepeatedStratifiedKFold GroupKFold LeaveOneOut
    ShuffleSplit StratifiedShuffleSplit TimeSeriesSplit
""") | {"fastcv.SharedVectorizer"}
# The only threads of the estimators in these modules are those of BLAS.
_BLAS_MODULES = (
    "sklearn.calibration",
    "sklearn.compose",
    "sklearn.cross_decomposition",
    "sklearn.decomposition",
    "sklearn.discriminant_analysis",
    "sklearn.ensemble._stacking",
    "sklearn.gaussian_process",
    "sklearn.kernel_approximation",
    "sklearn.kernel_ridge",
    "sklearn.linear_model",
    "sklearn.naive_bayes",
    "sklearn.neural_network",
    "sklearn.svm",
)
# But for these, whose losses use OpenMP's.
_OPENMP_MODULE = "sklearn.linear_model._glm"
# With other values of these parameters, a fit has workers, prints, or writes or reads files.
_HARMLESS_VALUES = {
    "n_jobs": (None, 1),
    "verbose": (None, 0),
    "memory": (None,),
    "input": ("content",),
}
_DATA_PACKAGES = ("numpy", "scipy", "pandas", "polars")
_PLAIN_TYPES = (str, bytes, type(None), list, tuple, dict, set, frozenset, range, slice)
# OpenBLAS threads the product of two vectors, which libsvm asks for, from this length.
_LONG_VECTOR = 10_000

# What a row is taken to become, if X is no matrix: a text has about this many distinct terms.
_USUAL_WIDTH = 256
# A worker with scikit-learn imported, and libsvm's default cache.
_WORKER_BYTES = 4e8
# X is held as a pickle at both ends, as an array, as a fold's rows and as the model's own copy.
_COPIES_OF_X = 5
# A fully grown tree has up to two nodes a row, each of 64 bytes and a value for each class.
_NODE_BYTES = 64
# Measured on forests: for a tree, and for each entry of X in it.
_TREE_SECONDS = 5e-4
_TREE_ENTRY_SECONDS = 1e-8
# For each pair of rows, in libsvm's quicker fits.
_PAIR_SECONDS = 1e-8


def chooses_cores(options: Options) -> bool:
    """Return whether the caller leaves it to fastcv where refits run.

    `engine="refit"` is scikit-learn at its own speed, and `verbose` asks for joblib's report.
    """
    if options.n_jobs is not None or options.engine == "refit" or options.verbose:
        return False
    return not is_left_to_joblib()


def count_cores(plan: Plan) -> int:
    """Return on how many processes, this one included, the plan's refits are safe to run."""
    request = plan.request
    if not (chooses_cores(request.options) and may_start_processes()):
        return 1
    n_cores = thread_count(None)
    if n_cores == 1 or not _may_move(plan):
        return 1
    # A worker may need all that this process ever has, which covers any fit that it has made.
    in_use = peak_memory()
    bytes_each = max(_estimate_bytes(plan), in_use)
    n_that_fit = (memory_limit() - in_use) / bytes_each
    return int(max(1, min(n_cores, n_that_fit)))


def _parts(plan: Plan) -> Iterator[tuple[Any, Any]]:
    """Yield the name and value of all that the plan's estimators and their parameters hold."""
    request = plan.request
    if plan.choices:
        roots = [[choice.estimator, dict(choice.params)] for choice in plan.choices]
        return parts_of([roots, dict(request.fit_params)])
    candidates = [dict(params) for params in request.candidates]
    return parts_of([request.estimator, candidates, dict(request.fit_params)])


def _may_move(plan: Plan) -> bool:
    """Return whether the data, the scorers and every estimator act the same in a worker."""
    request = plan.request
    if not (_is_data(request.X) and _is_data(request.y)):
        return False
    for measure in plan.needs.measures.values():
        if measure.spec is None or measure.name:
            continue
        function, keywords, _ = metric_function(measure.scorer)
        if not _is_library_function(function):
            return False
        if not all(_is_data(part) for _, part in parts_of(keywords)):
            return False
    threaded_kinds: frozenset[str] = frozenset()
    if isinstance(request.X, np.ndarray) and math.prod(request.X.shape[1:]) > _LONG_VECTOR:
        threaded_kinds = LIBSVM
    for name, part in _parts(plan):
        if not _is_harmless_setting(name, part):
            return False
        if not (_is_data(part) or _is_library_function(part) or _is_serial(part, threaded_kinds)):
            return False
    return True


def _is_harmless_setting(name: Any, value: Any) -> bool:
    """Return whether a parameter, which may be named as in "step__verbose", has no side effect."""
    harmless = _HARMLESS_VALUES.get(str(name).rpartition("__")[2])
    return harmless is None or (isinstance(value, str | Number | None) and value in harmless)


def _is_data(value: Any) -> bool:
    """Return whether a value is a number, text, container, table or type, with no user's code."""
    if isinstance(value, Number) or type(value) in _PLAIN_TYPES:
        return True
    if isinstance(value, type):
        return value.__module__ in ("builtins", "numpy")
    if isinstance(value, np.random.RandomState):
        return value is not check_random_state(None)  # a copy of that depends on when it is made
    package = type(value).__module__.partition(".")[0]
    return package in _DATA_PACKAGES and hasattr(value, "shape")


def _is_library_function(value: Any) -> bool:
    """Return whether a value is a function of scikit-learn's, or one like `numpy.log1p`."""
    if isinstance(value, np.ufunc):
        return getattr(np, value.__name__, None) is value
    return isinstance(value, FunctionType) and value.__module__.startswith("sklearn.")


def _is_serial(part: Any, threaded_kinds: frozenset[str]) -> bool:
    """Return whether an object is one of scikit-learn's that will run on one thread, unwatched."""
    kind = kind_of(part)
    is_listed = kind in _OF_KNOWN_SIZE or kind in _OF_UNKNOWN_SIZE
    if is_listed and kind not in threaded_kinds:
        return not has_callbacks(part)
    module = type(part).__module__
    if module.startswith(_BLAS_MODULES) and not module.startswith(_OPENMP_MODULE):
        return hasattr(part, "get_params") and is_blas_serial() and not has_callbacks(part)
    return False


def count_entries(request: Request) -> int:
    """Return how many numbers X stores or, if it is no matrix, how many it is likely to become."""
    if hasattr(request.X, "nnz"):
        return int(request.X.nnz)
    shape = getattr(request.X, "shape", ())
    if len(shape) > 1:
        return int(math.prod(shape))
    return request.folds.n_rows * _USUAL_WIDTH


def _estimate_bytes(plan: Plan) -> float:
    """Estimate a worker's memory, with its copies of X and the trees of the largest ensemble."""
    request = plan.request
    n_trees = 0
    for name, value in _parts(plan):
        if str(name).endswith("n_estimators") and isinstance(value, Integral):
            n_trees = max(n_trees, int(value))
    n_classes = request.target.n_classes if request.target else 0
    tree_bytes = 2 * request.folds.n_rows * (_NODE_BYTES + 8 * max(1, n_classes))
    return _WORKER_BYTES + _COPIES_OF_X * 8 * count_entries(request) + n_trees * tree_bytes


def estimate_fit_seconds(plan: Plan) -> float:
    """Estimate one fit of a lone ensemble or SVM, so that workers need not wait for the first.

    It is 0 for any other plan, whose first fit must show its time and its memory.
    """
    request = plan.request
    if plan.choices or len(request.candidates) > 1 or request.candidates[0]:
        return 0.0
    model = request.estimator
    if kind_of(model) == "sklearn.Pipeline":
        model = next((part for _, part in parts_of(model.steps) if _is_long_fit(part)), None)
    if not _is_long_fit(model):
        return 0.0
    if any(
        hasattr(part, "fit") and kind_of(part) not in _OF_KNOWN_SIZE for _, part in _parts(plan)
    ):
        return 0.0
    if kind_of(model) in LIBSVM:
        return _PAIR_SECONDS * request.folds.n_rows**2
    n_trees = model.n_estimators if isinstance(model.n_estimators, Integral) else 0
    return int(n_trees) * (_TREE_SECONDS + _TREE_ENTRY_SECONDS * count_entries(request))


def _is_long_fit(part: Any) -> bool:
    return kind_of(part) in ENSEMBLES or kind_of(part) in LIBSVM
