"""`SubsetScorer`: the scores of any subsets of a request's columns, or the best of them.

Subsets take the route on which they share their work, or else are cross-validated *apart*. On the
first, a fold is *pending* until it has been rescued. Choosing the best subset rescues only those
that could still win, which their *ceiling* tells: the highest mean score that they might have.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.progress import Progress, show_progress
from fastcv.errors import Declined
from fastcv.models.subset_contract import Subsets, SubsetSolver, SubsetValues
from fastcv.routes import Route, RouteName
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.plan.request import OnColumns, Request
from fastcv.runner.plan.scorers import SINGLE, Measure
from fastcv.runner.score.responses import RunResponses
from fastcv.runner.score.scorer import ResponseScorer
from fastcv.runner.score.scores import report_failures, warn_of_single_rows
from fastcv.runner.subsets.apart import LEAST_COST, ApartRoute
from fastcv.runner.subsets.doubts import Doubts, find_doubts
from fastcv.runner.subsets.lines import responses_of, runs_of, score_errors, score_lines, scorer_for
from fastcv.runner.subsets.near_ties import NO_SCORES, NearTies, TieBreak, contenders, first_highest
from fastcv.runner.subsets.shared import SharedRoute, join_values


class Scored(NamedTuple):
    """One subset with its scores."""

    columns: IntArray
    scores: FloatArray
    """(folds,)."""
    margin: float
    """How far scikit-learn's mean score may be from theirs."""

    @property
    def mean(self) -> float:
        return float(self.scores.mean())


@dataclass
class _Table:
    """The scores of some subsets so far."""

    scores: FloatArray
    """(subsets, folds)."""
    is_pending: BoolArray
    """(subsets, folds)."""
    ceilings: FloatArray
    """(subsets,), for those with a pending fold."""
    errors: FloatArray
    """(subsets,): that of the values, on average over the folds."""
    is_exact: BoolArray
    """(subsets,): whether the scores are scikit-learn's own."""

    @property
    def is_settled(self) -> BoolArray:
        """(subsets,): whether no fold is pending."""
        return ~np.asarray(self.is_pending.any(axis=1))

    @classmethod
    def empty(cls, n_subsets: int, n_folds: int) -> _Table:
        return cls(
            scores=np.empty((n_subsets, n_folds)),
            is_pending=np.zeros((n_subsets, n_folds), dtype=bool),
            ceilings=np.full(n_subsets, np.inf),
            errors=np.zeros(n_subsets),
            is_exact=np.zeros(n_subsets, dtype=bool),
        )


@contextmanager
def subset_scorer(
    request: Request, n_subsets: int, used: IntArray | None = None, *, skips_failures: bool = False
) -> Iterator[SubsetScorer]:
    """Provide a scorer for about `n_subsets` subsets, with its threads and its progress bar.

    The request has one measure. `used` lists the columns that subsets may have, if not all.
    With `skips_failures`, a subset on which every fit fails scores NaN, and is not an error.
    """
    n_fits = n_subsets * len(request.folds)
    with show_progress(n_fits, request.options.progress) as progress, ExitStack() as exits:
        plan = make_plan(request, Needs(measures=request.measures))
        shared = SharedRoute(plan, exits, used)
        scorer = SubsetScorer(plan, shared, ApartRoute(plan, skips_failures), progress, n_subsets)
        yield scorer
    scorer.report_failures()


class SubsetScorer:
    """Scores subsets of a plan's columns by its one measure. Get it from `subset_scorer`."""

    def __init__(
        self, plan: Plan, shared: SharedRoute, apart: ApartRoute, progress: Progress, n_subsets: int
    ) -> None:
        self._plan = plan
        self._request = plan.request
        self._measure = plan.needs.measures[SINGLE]
        self._shared = shared
        self._second_run: SharedRoute | None = None
        self._apart = apart
        self._near_ties = NearTies(plan)
        self._progress = progress
        self._n_expected = n_subsets
        self._n_scored = 0
        self._has_shared = False
        self._why_apart: str | None = None

    @property
    def engine(self) -> str:
        """The names of the engines that have scored subsets, or "refit"."""
        shared = [self._shared.model.engine] if self._has_shared else []
        return ", ".join(dict.fromkeys([*shared, *self._apart.engines])) or "refit"

    @property
    def reason(self) -> str | None:
        """Why some subsets were refitted or else cross-validated apart, if any were."""
        return self._apart.reason or self._why_apart

    def scores(self, subsets: Subsets) -> FloatArray:
        """Return each subset's score on each fold, (subsets, folds)."""
        table = self._estimate(subsets, self._measure)
        self._count(len(subsets))
        self._rescue_all(table, subsets, self._measure)
        return table.scores

    def best(self, subsets: Subsets) -> tuple[int, Scored]:
        """Return the first subset with the highest mean score, as scikit-learn would find it."""
        table = self._estimate(subsets, self._measure)
        self._count(len(subsets))
        self._rescue_contenders(table, subsets)
        means = table.scores.mean(axis=1)
        margins = np.where(table.is_exact, 0.0, self._near_ties.margins(means, table.errors))
        is_settled = table.is_settled
        skips_nan = self._request.options.engine != "refit"
        if skips_nan and np.isnan(means[is_settled]).all():
            self.report_failures()
            raise ValueError(NO_SCORES)
        rivals = np.flatnonzero(contenders(means, margins, is_settled))
        if not margins[rivals].any():
            number = first_highest(np.where(is_settled, means, np.nan), skips_nan=skips_nan)
        else:
            rivals = self._distinct_rivals(subsets, rivals, table.scores[rivals[0]])
            if len(rivals) > 1:
                table.scores[rivals] = self._exact_scores(subsets.select(rivals))
                margins[rivals] = 0.0
            number = rivals[first_highest(table.scores[rivals].mean(axis=1), skips_nan=True)]
        (columns,) = subsets.select(np.array([number])).listed()
        return int(number), Scored(columns, table.scores[number].copy(), float(margins[number]))

    def exactly(self, scored: Scored) -> Scored:
        """Return a subset with scikit-learn's own scores, where it has any."""
        if scored.margin == 0 or self._near_ties.tie_break is TieBreak.FIRST:
            return scored
        (scores,) = self._exact_scores(Subsets.of_one(scored.columns))
        return Scored(scored.columns, scores, margin=0.0)

    def report_failures(self) -> None:
        """Warn of the fits that failed, in scikit-learn's words."""
        n_fits = self._n_scored * len(self._request.folds)
        report_failures(self._apart.failures, n_fits, self._request.options.error_score)

    def _count(self, n_subsets: int) -> None:
        self._n_scored += n_subsets
        self._progress.set_done(self._n_scored * len(self._request.folds))

    def _estimate(self, subsets: Subsets, measure: Measure) -> _Table:
        """Score the subsets by the quickest route, and leave any doubtful folds pending."""
        n_folds = len(self._request.folds)
        table = _Table.empty(len(subsets), n_folds)
        n_left = max(self._n_expected - self._n_scored, len(subsets))
        solver = self._choose_solver(subsets, n_left, measure)
        if solver is None:
            for numbers, scores, by_engine in self._apart.scores(subsets.listed(), measure, n_left):
                table.scores[numbers] = scores
                table.errors[numbers] = self._near_ties.engine_error
                table.is_exact[numbers] = not by_engine
                self._progress.advance(len(numbers) * n_folds)
            return table
        scorer = scorer_for(self._plan, measure)
        for numbers, block in self._shared.solve(subsets, n_left):
            self._enter(table, numbers, subsets.select(numbers), block, solver, scorer)
            self._progress.advance(len(numbers) * n_folds)
        if not self._has_shared and self._request.folds.test_sets.single_rows:
            warn_of_single_rows(self._request, {SINGLE: table.scores})
        self._has_shared = True
        return table

    def _choose_solver(
        self, subsets: Subsets, n_left: int, measure: Measure
    ) -> SubsetSolver | None:
        """Return the solver on which these subsets share their work, or None to run them apart."""
        shared = self._shared
        route = shared.route(subsets.mean_size, n_left, is_step=subsets.is_step)
        planner = self._request.options.planner
        if route.obstacle:
            self._why_apart = route.obstacle
            return None
        rival = Route(RouteName.APART, LEAST_COST)
        if planner.choose([route, rival])[0] is not route:  # a better estimate takes time itself
            (example,) = subsets.select(np.array([len(subsets) // 2])).listed()
            rival = self._apart.route(np.resize(example, subsets.mean_size), n_left)
        if planner.choose([route, rival])[0] is not route:
            once_started = shared.cost(subsets.mean_size, n_left, is_step=subsets.is_step)
            shared.start_up.put_off(
                rival.cost.seconds * len(subsets), once_started.seconds * len(subsets)
            )
            self._why_apart = "these subsets are quicker to cross-validate one by one"
            return None
        try:
            scorer_for(self._plan, measure)
        except Declined as reason:
            shared.obstacle = str(reason)
        solver = shared.start()
        self._why_apart = self._why_apart or shared.obstacle
        return solver

    def _enter(
        self,
        table: _Table,
        numbers: IntArray,
        subsets: Subsets,
        block: SubsetValues,
        solver: SubsetSolver,
        scorer: ResponseScorer,
    ) -> None:
        """Score the values of the subsets with these `numbers`, and write them into the table."""
        doubts = find_doubts(self._plan, solver, block, indices(len(self._request.folds)))
        responses = responses_of(block.values, solver, scorer.target.n_classes)
        if solver.gives_squared_errors:
            scores = score_errors(self._plan, scorer, block.values)
        else:
            plan = self._plan
            if scorer.measure.pooled and scorer.measure.ranks:
                candidates = [OnColumns(columns) for columns in subsets.listed()]
                plan = replace(plan, request=replace(self._request, candidates=candidates))
            rerun = partial(self._rerun, subsets, doubts.is_pending)
            scores = score_lines(plan, scorer, responses, ~doubts.is_unsolved, rerun)
        table.scores[numbers] = scores
        table.errors[numbers] = block.errors.mean(axis=1)
        if not doubts.is_pending.any():
            return
        if scorer.measure.pooled:  # it needs every fold's responses, so a subset is rescued whole
            table.is_pending[numbers] = doubts.is_pending.any(axis=1, keepdims=True)
        else:
            table.is_pending[numbers] = doubts.is_pending
        ceilings = self._ceilings(scores, block, responses, doubts, scorer)
        table.ceilings[numbers] = np.where(np.isnan(ceilings), np.inf, ceilings)

    def _ceilings(
        self,
        scores: FloatArray,
        block: SubsetValues,
        responses: Mapping[str, Array],
        doubts: Doubts,
        scorer: ResponseScorer,
    ) -> FloatArray:
        """Return the highest mean score that each subset might have, or NaN if that is unknown."""
        ceilings = np.full(len(scores), np.nan)
        if doubts.unsure_labels is not None and scorer.metric is not None:
            # None of fastcv's metrics falls when a wrong label is put right.
            truth = scorer.target.values[self._request.folds.test_sets.rows]
            predicted = responses["predict"].reshape(len(scores), -1)
            at_best = {"predict": np.where(doubts.unsure_labels, truth, predicted).ravel()}
            ceilings = score_lines(self._plan, scorer, at_best, ~doubts.is_unsolved).mean(axis=1)
        elif doubts.unsure_labels is None and block.unsure is None and not scorer.measure.ranks:
            means = scores.mean(axis=1)  # of values that lack nothing but accuracy
            ceilings = means + self._near_ties.margins(means, block.errors.mean(axis=1))
        ceilings[doubts.is_unsolved.any(axis=1)] = np.nan
        return ceilings

    def _rerun(
        self, subsets: Subsets, is_pending: BoolArray, request: Request
    ) -> Sequence[RunResponses]:
        """Return the subsets' responses on the other folds that a pooled ranking metric asks for.

        A subset that is doubtful on those is marked in `is_pending`.
        """
        if self._second_run is None:
            self._second_run = self._shared.on_folds_of(replace(request, candidates=[{}]))
        solver = self._second_run.start()
        shape = (len(subsets), len(request.folds))
        if solver is None:
            is_pending[:] = True
            nothing = np.zeros(len(subsets) * len(self._request.folds.test_sets.rows))
            responses: Mapping[str, Array] = dict.fromkeys(self._measure.methods or (), nothing)
            return runs_of(responses, self._measure, np.zeros(shape, dtype=bool))
        blocks = [block for _, block in self._second_run.solve(subsets, self._n_expected)]
        block = join_values(blocks, axis=0)
        second_plan = replace(self._plan, request=request)
        doubts = find_doubts(second_plan, solver, block, indices(len(request.folds)))
        is_pending |= doubts.is_pending.any(axis=1, keepdims=True)
        assert request.target is not None
        responses = responses_of(block.values, solver, request.target.n_classes)
        return runs_of(responses, self._measure, np.ones(shape, dtype=bool))

    def _rescue(self, table: _Table, subsets: Subsets, number: int, measure: Measure) -> None:
        """Score one subset's pending folds apart, and write the scores into the table."""
        folds = np.flatnonzero(table.is_pending[number])
        (columns,) = subsets.select(np.array([number])).listed()
        rescued = self._apart.rescue(columns, measure, folds)
        table.scores[number, folds] = rescued.scores[0]
        table.is_pending[number] = False
        table.errors[number] = self._near_ties.engine_error
        table.is_exact[number] = not rescued.by_engine and len(folds) == len(self._request.folds)

    def _rescue_all(self, table: _Table, subsets: Subsets, measure: Measure) -> None:
        for number in np.flatnonzero(~table.is_settled).tolist():
            self._rescue(table, subsets, number, measure)

    def _rescue_contenders(self, table: _Table, subsets: Subsets) -> None:
        """Rescue subsets, the most promising first, until none that is pending could be best."""
        pending = np.flatnonzero(~table.is_settled)
        for number in pending[np.argsort(-table.ceilings[pending], kind="stable")]:
            if table.ceilings[number] < np.inf:
                is_settled = table.is_settled
                means = table.scores[is_settled].mean(axis=1)
                floors = means - 2 * self._near_ties.margins(means, table.errors[is_settled])
                if (floors > table.ceilings[number]).any():
                    return
            self._rescue(table, subsets, number, self._measure)

    def _distinct_rivals(
        self, subsets: Subsets, numbers: IntArray, first_scores: FloatArray
    ) -> IntArray:
        """Return those of some nearly tied subsets that scikit-learn could prefer to the first.

        It prefers none to a perfect score, and none whose matrix is the same as an earlier one's.
        """
        if self._near_ties.goes_to_first(first_scores):
            return numbers[:1]
        X = self._request.X
        if len(numbers) == 1 or not isinstance(X, np.ndarray):
            return numbers
        first_with: dict[int, int] = {}
        for number, columns in zip(numbers, subsets.select(numbers).listed(), strict=True):
            first_with.setdefault(hash(X[:, columns].tobytes()), number)
        return np.array(list(first_with.values()))

    def _exact_scores(self, subsets: Subsets) -> FloatArray:
        """Return the scores that scikit-learn gives these subsets with converged fits."""
        if self._near_ties.tie_break is TieBreak.REFITS:
            return self._apart.refitted(subsets.listed(), self._measure)
        # A measure with no name is scored by its scorer.
        measure = replace(self._measure, spec=self._measure.scorer)
        table = self._estimate(subsets, measure)
        self._rescue_all(table, subsets, measure)
        return table.scores
