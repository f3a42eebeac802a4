"""The planner knows which engines are compiled, and compiles one once refits have lost as much."""

import os

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC

import fastcv
from fastcv import kernel_cache
from fastcv.models.glm import cascade, first_use
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.routes import planning
from fastcv.runner.plan import start_up
from tests import naive
from tests.cases import run_python, scaled, two_classes

X, y = two_classes()
FIND_NOTE_FOLDERS = kernel_cache._note_folders.__wrapped__


@pytest.fixture
def restart(monkeypatch, tmp_path):
    """Plans by the notes in an empty cache. Calling it forgets what a new process would."""

    def restart():
        monkeypatch.setattr(kernel_cache, "_compiled_kinds", set())
        monkeypatch.setattr(kernel_cache, "_seconds_lost", {})
        monkeypatch.setattr(start_up.refit_tally, "seconds", 0.0)

    monkeypatch.setattr(kernel_cache, "_note_folders", lambda: [tmp_path])
    monkeypatch.setattr(start_up, "LOADING_SECONDS", 0.0)
    restart()
    with planning(kernels=None):
        yield restart


@pytest.fixture
def _real_folders(restart, monkeypatch, tmp_path):
    """The notes' folders are found as they really are. Nothing may be compiled meanwhile."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kernel_cache, "_note_folders", FIND_NOTE_FOLDERS)


def engine_of(model, target=y, cv=10):
    return fastcv.GridSearchCV(model, {}, cv=cv, refit=False).fit(X, target).engine_


def test_only_the_kind_of_job_that_has_run_counts_as_compiled(restart):
    assert engine_of(LogisticRegression()) == "refit"
    fastcv.evaluate(LogisticRegression(), X, y, cv=3)
    restart()
    assert engine_of(LogisticRegression()) == "logistic"
    assert engine_of(LogisticRegression(), np.arange(len(y)) % 3) == "refit"
    assert engine_of(LogisticRegression(), cv=ms.LeaveOneOut()) == "refit"
    assert engine_of(GaussianNB()) == "refit"


def test_compiling_ahead_of_time_counts_for_every_engine(restart):
    kernel_cache.mark_compiled(kernel_cache.EVERY_KIND)
    restart()
    assert engine_of(GaussianNB()) == "naive_bayes"


def test_a_script_that_is_run_again_compiles_once_refits_have_lost_as_much(restart, monkeypatch):
    assert engine_of(LogisticRegression()) == "refit"
    restart()
    lost_in_one_run = kernel_cache.seconds_lost("Logistic")
    monkeypatch.setattr(Logistic, "compile_seconds", 2.5 * lost_in_one_run)
    engines = []
    for _ in range(3):
        restart()
        engines.append(engine_of(LogisticRegression()))
    assert engines == ["refit", "logistic", "logistic"]


@pytest.fixture
def first_tiers(monkeypatch):
    """Gains an entry each time that the cascade's first tier runs."""
    runs = []
    tier = cascade.newton_step
    monkeypatch.setattr(cascade, "newton_step", lambda *given: runs.append(1) or tier(*given))
    return runs


@pytest.mark.parametrize("cv", [ms.LeaveOneOut(), ms.KFold(4, shuffle=True, random_state=0)])
@pytest.mark.parametrize(
    ("model", "target", "method", "engine"),
    [
        (scaled(LogisticRegression()), y, "predict_proba", "logistic"),
        (LogisticRegression(), np.arange(len(y)) % 3, "predict_proba", "logistic"),
        (PoissonRegressor(), np.arange(len(y)) % 3, "predict", "glm"),
    ],
)
def test_first_jobs_have_the_converged_result_without_the_quick_tiers(
    restart, first_tiers, model, target, method, engine, cv
):
    ours = fastcv.cross_val_predict(model, X, target, cv=cv, method=method, engine="fast")
    expected = ms.cross_val_predict(naive.converged(model), X, target, cv=cv, method=method)
    np.testing.assert_allclose(ours, expected, atol=1e-6)
    result = fastcv.evaluate(model, X, target, cv=cv)
    assert (result.engine, result.n_rescued, first_tiers) == (engine, 0, [])


def test_the_quick_tiers_are_compiled_once_their_lack_has_cost_enough(
    restart, first_tiers, monkeypatch
):
    monkeypatch.setattr(kernel_cache, "_MIN_SECONDS_LOST", 0.0)
    first = fastcv.evaluate(LogisticRegression(), X, y, cv="loo", scoring="log_loss")
    lost_in_one_run = kernel_cache.seconds_lost("BinaryLoss-cascade-loo")
    monkeypatch.setattr(first_use, "_MAX_SECONDS_LOST", 2.5 * lost_in_one_run)
    counts = []
    for _ in range(3):
        restart()
        later = fastcv.evaluate(LogisticRegression(), X, y, cv="loo", scoring="log_loss")
        counts.append(len(first_tiers))
    assert counts == [0, 1, 2]
    np.testing.assert_allclose(first.leverage, later.leverage, rtol=1e-6)
    np.testing.assert_allclose(first.influence, later.influence, atol=1e-5)


def test_evaluate_refits_in_place_of_a_long_compilation(restart):
    options = {"cv": 3, "scoring": ["accuracy", "roc_auc"]}
    first = fastcv.evaluate(SVC(), X, y, **options)
    assert first.engine == "refit"
    assert "fastcv warmup" in first.reason
    assert fastcv.evaluate(SVC(), X, y, verify=1, **options).n_verified == 1
    later = fastcv.evaluate(SVC(), X, y, **options)
    assert later.engine == "svm"
    for name, scores in later.pooled_scores.items():
        np.testing.assert_allclose(first.pooled_scores[name], scores)


@pytest.mark.parametrize("model", [KernelRidge(), fastcv.KernelRegression(), PoissonRegressor()])
def test_the_first_evaluate_has_leverages(restart, model):
    assert fastcv.evaluate(model, X, y, cv="loo").leverage.shape == y.shape


def test_a_job_that_is_quicker_than_loading_leaves_no_note(restart, monkeypatch, tmp_path):
    monkeypatch.setattr(start_up, "LOADING_SECONDS", 1.0)
    monkeypatch.setattr(kernel_cache, "is_numba_loaded", lambda: False)
    assert engine_of(LogisticRegression()) == "refit"
    assert not any(tmp_path.iterdir())


def test_a_damaged_note_is_taken_for_no_loss(restart, tmp_path):
    kernel_cache.add_seconds_lost("Logistic", 100.0)
    (note,) = tmp_path.rglob("*.lost")
    note.write_bytes(b"\xff damaged")
    restart()
    assert engine_of(LogisticRegression()) == "refit"


@pytest.mark.usefixtures("_real_folders")
def test_notes_are_read_from_a_cache_that_cannot_be_written(restart, monkeypatch, tmp_path):
    kernel_cache.source_digest()  # it reads the real package, whose own notes are then left out
    monkeypatch.setattr(kernel_cache, "PACKAGE", tmp_path / "package")
    kernel_cache.mark_compiled("Shipped")
    restart()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    monkeypatch.setattr(os, "access", lambda path, _: "user" in path.parts)
    assert kernel_cache.is_compiled("Shipped")
    kernel_cache.mark_compiled("Later")
    assert [note.name for note in (tmp_path / "user").rglob("*.compiled")] == ["Later.compiled"]


@pytest.mark.usefixtures("_real_folders")
def test_the_notes_are_read_without_numba():
    kernel_cache.mark_compiled("Logistic")
    code = """if True:
        import sys
        from fastcv.kernel_cache import is_compiled
        print(is_compiled("Logistic"), is_compiled("Ridge"), "numba" in sys.modules)"""
    assert run_python(code) == "True False False"
