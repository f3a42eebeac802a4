"""New pickles hold a version and plain data, and old ones tie down no private name."""

import copy
import copyreg
import doctest
import inspect
import pickle
import pickletools
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pytest
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier, TweedieRegressor
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import fastcv
from fastcv.pickles import format as pickle_format
from fastcv.pickles.old_names import OLD_NAMES
from tests.cases import run_python
from tests.release_1.uses import NUMBERS, THREE_CLASSES, TWO_CLASSES, X, use
from tests.release_2 import write as samples

HERE = Path(__file__).parent
ALPHAS = {"alpha": [0.1, 10.0]}


@pytest.fixture(autouse=True)
def _own_pickling_of_exceptions(monkeypatch):
    """Once Dask's workers are imported, tblib has taken over the pickling of every exception."""
    for exception in (fastcv.NoFastPathError, fastcv.SlowPathWarning):
        monkeypatch.delitem(copyreg.dispatch_table, exception, raising=False)


class OwnOrder(fastcv.GridSearchCV):
    """scikit-learn's own `fit` runs this search."""

    def _run_search(self, evaluate_candidates):
        evaluate_candidates(list(ParameterGrid(self.param_grid))[::-1])


class OwnError(fastcv.NoFastPathError):
    pass


def more_samples():
    """What the stored samples lack."""
    pending = fastcv.evaluate(LogisticRegression(), X, TWO_CLASSES, cv="loo", scoring="accuracy")
    yield "second_run_pending", pending
    tweedie = TweedieRegressor(power=1.5)
    y = np.exp(NUMBERS / 3)
    yield "power", fastcv.evaluate(tweedie, X, y, cv=3, scoring="tweedie_deviance")
    scaled = make_pipeline(StandardScaler(), LogisticRegression(tol=10))
    yield "float32", fastcv.evaluate(scaled, X.astype("f4"), TWO_CLASSES, cv=3, refit=True)
    scoring = {"sp": "specificity_macro", "acc": "accuracy"}
    subclass = OwnOrder(RidgeClassifier(), ALPHAS, scoring=scoring, refit="sp", cv="2x2")
    yield "subclass", subclass.fit(X, THREE_CLASSES)


def private_names(thing):
    """Return what a pickle of the object names of fastcv, other than as `fastcv.<public name>`."""
    found = set()
    # Protocol 2 has a name and its module in one opcode. Later ones have the module as a string.
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        for opcode, argument, _ in pickletools.genops(pickle.dumps(thing, protocol)):
            prefix = "fastcv" if opcode.name == "GLOBAL" else "fastcv."
            if isinstance(argument, str) and argument.startswith(prefix):
                found.add(argument)
    return found - {f"fastcv {name}" for name in fastcv.__all__}


def round_trip(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        samples.results,
        samples.comparisons,
        samples.selections,
        samples.searches,
        samples.estimators,
        samples.first_release.splitters,
        samples.first_release.exceptions,
        more_samples,
    ],
)
def test_a_new_pickle_names_only_public_names_and_keeps_the_values(make):
    for name, thing in make():
        assert not private_names(thing), name
        restored = round_trip(thing)
        assert type(restored) is type(thing), name
        expected = use(thing)
        assert not private_names(thing), f"{name}, after its lazy attributes were read"
        values = use(restored)
        assert values.keys() == expected.keys(), name
        for key, value in values.items():
            if (name, key) != ("scorers", "interval.f2"):  # a result drops its scorers
                np.testing.assert_equal(value, expected[key], f"{name}: {key}")


def test_the_small_public_objects_are_pickled_by_public_names():
    cv_results = fastcv.GridSearchCV(Ridge(), ALPHAS, cv="2x3").fit(X, NUMBERS).cv_results_
    pooled = fastcv.pooled("auc")
    step = fastcv.rowwise(Normalizer()).set_output(transform="pandas").fit(X)
    assert not private_names([cv_results, pooled, step, fastcv.one_standard_error])
    np.testing.assert_equal(round_trip(cv_results).errors, cv_results.errors)
    assert round_trip(pooled) == pooled
    assert round_trip(step).transform(X).equals(step.transform(X))
    assert round_trip(fastcv.one_standard_error) is fastcv.one_standard_error


def test_a_slow_second_run_is_left_out_of_the_pickle():
    result = fastcv.evaluate(DummyClassifier(), X, TWO_CLASSES, cv="loo", scoring="accuracy")
    assert not private_names(result)
    with pytest.raises(ValueError, match="pickled without one"):
        round_trip(result).interval("roc_auc")
    assert np.isfinite(copy.copy(result).interval("roc_auc")).all()


@pytest.mark.parametrize("kind", [fastcv.NoFastPathError, fastcv.SlowPathWarning, OwnError])
def test_an_exception_keeps_its_class_arguments_and_notes(kind):
    error = kind("reason", 2)
    error.add_note("note")
    for restored in (round_trip(error), copy.copy(error), copy.deepcopy(error)):
        assert type(restored) is kind
        assert restored.args == ("reason", 2)
        assert restored.__notes__ == ["note"]


def test_an_estimator_keeps_its_requests_and_added_attributes():
    with config_context(enable_metadata_routing=True):
        model = fastcv.KernelRegression().set_fit_request(sample_weight=True)
        model.itself = model
        restored = round_trip(model)
        assert restored.get_metadata_routing().consumes("fit", ["sample_weight"])
    assert restored.itself is restored
    assert vars(restored).keys() == vars(model).keys()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_fitted_search_has_its_attributes(duplicate):
    search = fastcv.GridSearchCV(Ridge(), ALPHAS, engine="fast").fit(X, NUMBERS)
    copied = duplicate(search)
    assert vars(copied).keys() == vars(search).keys()
    assert copied.engine == "fast"
    assert copied.cv_results_["params"] == search.cv_results_["params"]
    assert (copied.best_estimator_ is search.best_estimator_) == (duplicate is copy.copy)


def test_objects_travel_to_a_worker_and_back():
    search = fastcv.GridSearchCV(Ridge(), ALPHAS, scoring=fastcv.pooled("r2"), engine="refit")
    (fitted,) = joblib.Parallel(n_jobs=2)([joblib.delayed(search.fit)(X, NUMBERS)])
    assert fitted.best_score_ == pytest.approx(search.fit(X, NUMBERS).best_score_)


@pytest.mark.parametrize(
    "thing",
    [
        fastcv.KernelRegression(),
        fastcv.pooled("r2"),
        fastcv.NoFastPathError("reason"),
        OwnOrder(Ridge(), ALPHAS),
    ],
)
def test_a_later_format_is_refused_with_advice(thing):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pickle_format, "FORMAT_VERSION", pickle_format.FORMAT_VERSION + 1)
        stored = pickle.dumps(thing)
    with pytest.raises(pickle.UnpicklingError, match=r"from a later fastcv.*upgrade fastcv"):
        pickle.loads(stored)


def test_a_kind_of_object_that_was_added_later_is_refused_with_advice():
    with pytest.raises(pickle.UnpicklingError, match="upgrade fastcv"):
        fastcv.restore_pickled("LaterResult", 1)


@pytest.mark.parametrize("name", fastcv.__all__)
def test_a_public_name_keeps_its_source_and_its_doctest(name):
    public = getattr(fastcv, name)
    assert re.search(rf"^(def|class) {name}\b", inspect.getsource(public), re.M)
    if public.__module__ == "fastcv":
        home = sys.modules[public.__globals__["__name__"]]
        found = doctest.DocTestFinder().find(home)
        assert any(test.name.endswith(f".{name}") and test.examples for test in found)


def test_a_module_with_old_names_has_no_other_surprises():
    code = (
        "import inspect, fastcv.errors, fastcv.runner.scorers as gone;"
        "print(hasattr(gone, 'Measure'), hasattr(fastcv.errors, 'Folds'),"
        "type(fastcv.errors.__loader__) is type(inspect.__loader__))"
    )
    assert run_python(code) == "False False True"


# It says what each stored pickle holds, without loading Numba, whose cache a copy would miss.
DESCRIBE = """
import pickle, sys, warnings
from pathlib import Path
import fastcv
assert Path(fastcv.__file__).parent.parent.samefile(".")
warnings.simplefilter("ignore")
for path in sorted(Path(sys.argv[1]).glob("*/pickles/*/*.pickle")):
    thing = pickle.loads(path.read_bytes())
    print(path, type(thing).__name__, getattr(thing, "cv_results_", ""))
    if path.parent.name in ("results", "comparisons", "selections"):
        print(thing)
    if "roc_auc" in getattr(thing, "pooled_scores", ()):
        print(thing.interval("roc_auc"))
"""


def describe_stored_pickles(folder):
    """Return what `DESCRIBE` prints with the fastcv that is in this folder."""
    command = [sys.executable, "-c", DESCRIBE, str(HERE)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_stored_pickles_open_after_private_modules_classes_and_fields_are_renamed(tmp_path):
    package = Path(fastcv.__file__).parent
    renamed = tmp_path / "fastcv"
    shutil.copytree(package, renamed, ignore=shutil.ignore_patterns("__pycache__"))
    for moved in ("metrics", "folds", "arrays.py"):
        (renamed / moved).rename(renamed / f"moved_{moved}")
    old_names = {name for names in OLD_NAMES.values() for name in names.split()}
    classes = {name for name in old_names if name[0].isupper()} - set(fastcv.__all__)
    classes -= {"Rowwise", "ResultsTable"}  # `format.py` has a line for each, which would change
    fields = {"kept", "truth", "repeat_starts", "tests", "mutual", "row_mean", "_details"}
    # A word in quotes is a key of the stored format, or text for the user.
    words = re.compile(rf"""(?<!["'])\b({"|".join(classes | fields)})\b(?!["'])""")
    for path in [*renamed.rglob("*.py"), renamed / "__init__.pyi"]:
        if path.parent.name == "pickles":
            continue
        code = words.sub(r"\1Renamed", path.read_text("utf-8"))
        code = code.replace('"_details"', '"_detailsRenamed"')
        code = re.sub(r"(fastcv\.|from \.)(metrics|folds|arrays)\b", r"\1moved_\2", code)
        path.write_text(code, "utf-8")
    assert describe_stored_pickles(tmp_path) == describe_stored_pickles(package.parent)


def test_an_old_search_gets_the_default_engine():
    stored = HERE / "release_2" / "pickles" / "searches" / "randomized.pickle"
    with warnings.catch_warnings(action="ignore"):
        search = pickle.loads(stored.read_bytes())
    assert search.get_params(deep=False)["engine"] == "auto"
    assert not private_names(search)
