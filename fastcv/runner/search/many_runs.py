"""Scores many cross-validations that differ only in their data.

A nested search has one for each outer fold, and a permutation test one for each order of y. Where
they are so small that the fixed cost of each call would dominate, they are joined: their folds are
run together, as the folds of one cross-validation.

Otherwise they are run *apart*. A *pooled* measure is a metric over all the held-out rows of a
repeat. A pooled AUC needs a *second run*, on other folds, unless each fold holds both classes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from fastcv.arrays import IntArray
from fastcv.errors import NoFastPathError
from fastcv.folds.comparable import PairSource
from fastcv.folds.folds import Folds
from fastcv.folds.joining import joining_routes
from fastcv.models.family import Feature
from fastcv.preprocessing.stages import Mapped, Opaque, RowwiseStage
from fastcv.routes import RouteName
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.score.ranking import pairing_for
from fastcv.runner.score.scores import Scores, score_folds
from fastcv.tables import count_rows

Result = TypeVar("Result")


class ScoredRun(NamedTuple):
    """One of the cross-validations, with its scores."""

    plan: Plan
    """The plan that solved it, which may cover other runs too."""
    folds: Folds
    """Its own folds."""
    scores: Scores


@dataclass(frozen=True)
class StackedRuns:
    """Several cross-validations, laid out on one X and y."""

    request: Request
    """Has the data of all the runs. Its folds are not read."""
    needs: Needs
    runs: Sequence[Request]
    """Each run's own folds, target and measures. Its X and y are not read."""
    rows: Sequence[IntArray]
    """For each run, where its rows are in the data of `request`."""


class Runs(Protocol):
    """Some cross-validations of the same candidates, on different data."""

    def __len__(self) -> int: ...

    def score_alone(self, number: int) -> ScoredRun:
        """Run one of them by itself."""

    def stack(self) -> StackedRuns | None:
        """Lay them all out on one X and y. Return None if they would not be scored alike."""


def choose_route(plan: Plan, obstacle: str | None = None) -> RouteName:
    """Return `JOINED` or `APART`, for many runs like this plan's.

    `obstacle` is the caller's own reason why they can't be joined, if it has one.
    """
    request = plan.request
    obstacle = obstacle or _obstacle_to_joining(plan)
    n_columns = 0 if obstacle else request.X.shape[1]
    routes = joining_routes(request.folds, n_columns, obstacle)
    return request.options.planner.choose(routes)[0].name


def _obstacle_to_joining(plan: Plan) -> str | None:
    """Return why runs like this plan's can't be joined, or None if they can."""
    if plan.reason or not plan.groups:
        return "some candidates are refitted"
    # `np.shape` would copy a list of texts, each at the length of the longest.
    if len(getattr(plan.request.X, "shape", ())) != 2:
        return "X is not a matrix"
    if not _ranks_within_folds(plan.request):
        return "a pooled ranking metric needs more than the pairs within each fold"
    for group in plan.groups:
        for stage in group.recipe.stages:
            if isinstance(stage, RowwiseStage | Mapped | Opaque):
                return "a step transforms X before the model"
        if not group.recipe.models[0].takes(Feature.SMALL_FOLDS):
            return "the engine is slow on thousands of folds that share few rows"
    return None


def _ranks_within_folds(request: Request) -> bool:
    """Return whether any pooled ranking measures, such as AUC, need only the pairs in each fold.

    Joining keeps their values only then. A second run would redraw the folds across the joined
    runs, and with more than two classes the weights of the classes could mix.
    """
    if not any(measure.pooled and measure.ranks for measure in request.measures.values()):
        return True
    if request.target is None or request.target.n_classes != 2:
        return False
    return pairing_for(request) is PairSource.WITHIN_FOLDS


def score_runs(runs: Runs, route: RouteName) -> Iterator[ScoredRun | Exception]:
    """Yield each run's scores in order, or the error that stopped it.

    If they are to be joined, and that proves impossible or fails, they are run apart.
    """
    if route is RouteName.JOINED:
        joined = result_or_error(partial(_score_joined, runs))
        if isinstance(joined, list):
            yield from joined
            return
    for number in range(len(runs)):
        yield result_or_error(partial(runs.score_alone, number))


def _score_joined(runs: Runs) -> list[ScoredRun] | None:
    """Score the runs as the folds of one request. Return None if that could change a score."""
    stacked = runs.stack()
    if stacked is None or not all(_ranks_within_folds(run) for run in stacked.runs):
        return None
    folds_by_run = [run.folds for run in stacked.runs]
    all_folds = Folds.joined(folds_by_run, stacked.rows, count_rows(stacked.request.X))
    request = replace(stacked.request, folds=all_folds)
    if not _ranks_within_folds(request):
        return None
    plan = make_plan(request, stacked.needs)
    scores = score_folds(plan)
    scored_runs = []
    first = 0
    for folds in folds_by_run:
        stop = first + len(folds)
        scored_runs.append(ScoredRun(plan, folds, scores.of_folds(first, stop)))
        first = stop
    return scored_runs


def result_or_error(call: Callable[[], Result]) -> Result | Exception:
    """Make the `call`, and return its result or the error that it raises.

    Errors that must end the whole call are still raised: a refusal to refit, a lack of memory, and
    a warning that the user has turned into an error.
    """
    try:
        return call()
    except (NoFastPathError, MemoryError, Warning):
        raise
    except Exception as error:
        return error
