import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the limit below reaches it)
from hypothesis import settings
from threadpoolctl import threadpool_limits

from fastcv.routes import KernelState, RouteName, planning

pytest.register_assert_rewrite("tests.cases", "tests.preprocessing.tables")
settings.register_profile("quick", max_examples=10, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread():
    """Threads only slow the naive loops' small fits."""
    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture(autouse=True)
def _kernels_are_loaded():
    """The planner is on, and plans as in a warm process, whichever tests ran before."""
    with planning(kernels=KernelState.LOADED):
        yield


@pytest.fixture(autouse=True)
def _no_workers_unasked(monkeypatch):
    """Refits stay in this process, where a test's patches see them, however slow the machine."""
    monkeypatch.setattr("fastcv.runner.plan.cores.may_start_processes", lambda: False)


@pytest.fixture
def _fresh_process(monkeypatch):
    """The planner plans as in a process that has loaded nothing, and refitted nothing."""
    monkeypatch.setattr("fastcv.runner.plan.start_up.refit_tally.seconds", 0.0)
    with planning(kernels=KernelState.CACHED):
        yield


@pytest.fixture
def _refits_first():
    """Converged refits take an engine's place wherever they can."""
    with planning(forced=[RouteName.REFITS]):
        yield


@pytest.fixture
def _as_many_rows(monkeypatch):
    """Leave-one-out is ranked on rebalanced folds, as it is on more rows than a test can afford."""
    monkeypatch.setattr("fastcv.folds.comparable._FEW_ROWS", 0)


@pytest.fixture
def solves(monkeypatch):
    """Gains the number of folds in each run of an engine."""
    from fastcv.runner.execute import group_run

    counts, solve = [], group_run.solve

    def counted(plan, group, run):
        counts.append(len(run.task.folds))
        return solve(plan, group, run)

    monkeypatch.setattr(group_run, "solve", counted)
    return counts
