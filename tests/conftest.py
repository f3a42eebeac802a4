import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the limit below reaches it)
from hypothesis import settings
from threadpoolctl import threadpool_limits

pytest.register_assert_rewrite("tests.cases", "tests.preprocessing.tables")
settings.register_profile("quick", max_examples=10, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _one_blas_thread():
    """Threads only slow the naive loops' small fits."""
    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture(autouse=True)
def _engines_at_any_cost(request, monkeypatch):
    """Most tests have so little data that a drop-in would refit it."""
    if not request.node.get_closest_marker("weighs_costs"):
        monkeypatch.setattr("fastcv.runner.plan.costs.why_refits_are_quicker", lambda *_: None)
        monkeypatch.setattr("fastcv.runner.plan.costs.maps_cost_more", lambda *_: False)


@pytest.fixture
def _as_many_rows(monkeypatch):
    """Leave-one-out is ranked on rebalanced folds, as it is on more rows than a test can afford."""
    monkeypatch.setattr("fastcv.folds.comparable._FEW_ROWS", 0)


@pytest.fixture
def solves(monkeypatch):
    """Gains the number of folds in each run of an engine."""
    from fastcv.runner.execute import execute

    counts, solve = [], execute.solve

    def counted(plan, group, run):
        counts.append(len(run.task.folds))
        return solve(plan, group, run)

    monkeypatch.setattr(execute, "solve", counted)
    return counts
