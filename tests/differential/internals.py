"""All that these tests know of fastcv's private names.

Only `evaluate` says which engine ran, and nothing public says on which folds.
"""

from contextlib import contextmanager
from unittest import mock

from fastcv.models.contract import Status
from fastcv.models.registry import FAMILIES
from fastcv.routes import KernelState, RouteName, planning
from fastcv.runner.execute import coverage, execute
from fastcv.runner.subsets.shared import SharedRoute

SOLVED, RESCUE, REFITTED = Status.SOLVED, Status.RESCUE, coverage.REFITTED
AS_GIVEN = None
SHARED_SUBSETS = RouteName.SHARED_SUBSETS
APART = RouteName.APART


# One of each list is forced, wherever it can do the job.
ROUTES = (
    (
        RouteName.SHARED_ROWS,
        RouteName.MAPS,
        RouteName.MAPPED_MATRICES,
        RouteName.REFITTED_STEPS,
        RouteName.REFITS,
        RouteName.SPARSE_REFITS,
    ),
    (
        RouteName.ENGINE,
        RouteName.CONJUGATE_GRADIENTS,
        RouteName.NEWTON_PER_FOLD,
        RouteName.WARM_STARTS,
    ),
    (RouteName.JOINED, RouteName.APART),
)


def forcing(routes):
    """A block in which the planner prefers these routes, and else plans as in a warm process."""
    return planning(forced=routes, kernels=KernelState.LOADED)


def engine_names():
    return {model.engine for model in FAMILIES if not model.is_random}


@contextmanager
def coverages():
    """A list with each request's `engine` and its `status`, which is (candidates, folds)."""
    seen, real = [], execute.Coverage

    def recorded(**fields):
        seen.append(real(**fields))
        return seen[-1]

    with mock.patch.object(execute, "Coverage", recorded):
        yield seen


@contextmanager
def shared_engines():
    """A list with the name of each engine on which subsets start to share their work."""
    seen = []
    real = SharedRoute.start

    def recorded(route):
        solver = real(route)
        if solver is not None:
            seen.append(route.model.engine)
        return solver

    with mock.patch.object(SharedRoute, "start", recorded):
        yield seen


def with_each_folds_rankings():
    """A block in which `RFECV` reports them, even where scikit-learn's is too old to."""
    return mock.patch("fastcv.api.rfecv.ELIMINATION_REPORTS_RANKINGS", True)


def responses_by_fold(result):
    """For each fold of a `CVResult` that did not fail, its held-out outputs by method."""
    details = result._details
    responses, starts = details.held.responses, details.held.folds.starts
    return {
        fold: {method: responses[method][first:stop] for method in responses}
        for fold, first, stop in zip(map(int, details.kept), starts[:-1], starts[1:], strict=True)
    }
