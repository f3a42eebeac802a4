"""Lists the routes by which a group's folds can reach its model, for the planner to choose from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from scipy import sparse

from fastcv.devices import is_dispatched
from fastcv.models.family import Feature, Job, Recipe
from fastcv.preprocessing.stages import Mapped, Opaque, Sampler, having
from fastcv.routes import Cost, Route, RouteName
from fastcv.runner.plan.estimates import ENGINE_SET_UP, Estimates
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.start_up import StartUp
from fastcv.runner.plan.survey import (
    ModelInput,
    measure_model_input,
    measure_text_input,
    predict_model_input,
    size_for_sparse_refits,
)
from fastcv.runner.plan.text import runs_on_counts
from fastcv.tables import is_chunked

REFIT_ROUTES = (RouteName.REFITS, RouteName.SPARSE_REFITS)
"""The routes on which no engine runs."""

# `evaluate` always waits for so many seconds of compiling. Kernel smoothers, whose leverages only
# their engines give, take less.
_BRIEF_COMPILING = 2.0


class GroupRoutes:
    """The routes of one group of candidates."""

    def __init__(self, plan: Plan, group: Group) -> None:
        self._plan = plan
        self._group = group
        self._model = group.recipe.models[0]
        self._options = plan.request.options
        self._builds_at_once = group.builds_estimators and plan.needs.why_estimators is not None
        self.X = plan.request.X_of(group.candidates[0])
        """The columns of X that the group's candidates see."""
        self._is_on_counts = (
            runs_on_counts(plan.request, plan.needs, group) and not group.needs_refits
        )
        self.start_up = StartUp.of_engine(
            self._options.planner, self._model, plan.request.folds, group.target.n_classes
        )

    def in_order(self) -> list[Route]:
        """Return the routes that can do the job, in the order in which to try them.

        The estimates start from a prediction of the model's input. If refits then come first, the
        steps are fitted once, and the choice is made again on the real input.
        """
        choose = self._options.planner.choose
        if self._is_on_counts:
            return choose(self._list_for_texts())
        routes = choose(self._list(predict_model_input(self.X, self._group)))
        if routes[0].name not in REFIT_ROUTES:
            return routes
        if self._measured_input is None:
            return [route for route in routes if route.name not in REFIT_ROUTES]
        return choose(self._list(self._measured_input))

    def why_refits(self, route: Route, after_overrun: bool) -> str:
        """Return the user's reason for taking this route of refits in place of an engine."""
        if after_overrun:
            return f"the {self._model.engine} engine converged too slowly on this data"
        if route.name is RouteName.SPARSE_REFITS and not self._is_on_counts:
            return (
                "the encoder gives many sparse columns, on which converged refits are quicker "
                f"than the {self._model.engine} engine"
            )
        n_fits = len(self._plan.request.folds) * len(self._group.candidates)
        seconds_to_start = self._share_of_start_up.seconds + ENGINE_SET_UP.seconds
        if n_fits == 1 or route.cost.seconds >= seconds_to_start:
            return "so few fits have too little to share, and are quicker as converged refits"
        seconds_to_compile = self.start_up.compiling / self._options.n_runs
        if route.cost.seconds >= seconds_to_start - seconds_to_compile:
            return (
                "converged refits are quicker than compiling the engine; `fastcv warmup` compiles "
                "it once and for all"
            )
        return "this job is so small that converged refits are quicker than an engine"

    def recipe_for_sparse_refits(self) -> Recipe:
        """Return the group's recipe, with converged parameters that leave its encoders sparse."""
        model_input = self._measured_input or predict_model_input(self.X, self._group)
        n_outputs = max(1, self._group.target.n_classes - 1)
        n_coefficients = model_input.n_columns * n_outputs
        if self._is_on_counts:
            n_coefficients = size_for_sparse_refits(model_input.matrix, n_coefficients)
        recipe = self._group.recipe.of_size(n_coefficients)
        return replace(recipe, converged=recipe.converged_with_sparse_codes)

    def count_refits(self, route: Route, engine_routes: Sequence[Route]) -> None:
        """Note that refits have put off the engine's start, so that they don't do so for ever."""
        with_start_up = min(engine_route.cost.seconds for engine_route in engine_routes)
        self.start_up.put_off(route.cost.seconds, with_start_up - self._share_of_start_up.seconds)

    @cached_property
    def _measured_input(self) -> ModelInput | None:
        if self._is_on_counts:
            return measure_text_input(self._plan.request, self._group, self.X)
        return measure_model_input(self._plan.request, self._group, self.X)

    @property
    def _share_of_start_up(self) -> Cost:
        """This run's share of loading and compiling. A call may make many runs like it."""
        return Cost(self.start_up.seconds / self._options.n_runs)

    def _list(self, model_input: ModelInput) -> list[Route]:
        """Return every route, with its cost or its obstacle."""
        plan = self._plan
        estimates = Estimates(plan.request, plan.needs, self._group, self.X, model_input)
        engine_routes = [
            replace(route, cost=route.cost + self._share_of_start_up + estimates.building())
            for route in self._engine_routes(estimates, model_input)
        ]
        obstacle = self._obstacle_to_refits(engine_routes)
        if obstacle:
            return [*engine_routes, Route(RouteName.REFITS, obstacle=obstacle)]
        refits = Route(RouteName.REFITS, estimates.refits())
        routes = [*engine_routes, refits]
        if refits.cost.seconds < math.inf and self._engine_makes_codes_dense(model_input):
            routes.append(Route(RouteName.SPARSE_REFITS, estimates.sparse_refits()))
        return routes

    def _list_for_texts(self) -> list[Route]:
        """Return the routes behind a vectoriser, both of which work from its shared counts.

        Refits can only spare the engine's start. No parameter tells the size of a vocabulary, so
        it is measured where that is still to come.
        """
        engine_route = Route(RouteName.REFITTED_STEPS)
        has_no_choice = self.start_up.seconds == 0 or self._why_only_engines()
        if has_no_choice or self._measured_input is None:
            return [engine_route]
        plan = self._plan
        estimates = Estimates(plan.request, plan.needs, self._group, self.X, self._measured_input)
        cost = estimates.refitted_steps() + self._share_of_start_up
        engine_route = replace(engine_route, cost=cost)
        if self._why_refits_could_differ([engine_route]):
            return [engine_route]
        return [engine_route, Route(RouteName.SPARSE_REFITS, estimates.refits_on_counts())]

    def _engine_routes(self, estimates: Estimates, model_input: ModelInput) -> list[Route]:
        """Return the routes on which the engine solves the folds.

        Whether mapped steps come to a mere penalty is known only once they are read. So shared
        rows are listed behind them too, and the route hands over at once if they don't.
        """
        recipe = self._group.recipe
        if having(Opaque, recipe.stages):
            return [Route(RouteName.REFITTED_STEPS, estimates.refitted_steps())]
        if not having(Mapped, recipe.stages):
            return [Route(RouteName.SHARED_ROWS, estimates.shared_rows())]
        shared_rows = Route(RouteName.SHARED_ROWS, estimates.shared_rows())
        if recipe.counts:
            shared_rows = replace(shared_rows, obstacle="a step selects or mixes columns")
        return [
            shared_rows,
            self._maps(estimates, model_input),
            self._mapped_matrices(estimates),
            self._refitted_steps_in_place_of_maps(estimates, model_input),
        ]

    def _maps(self, estimates: Estimates, model_input: ModelInput) -> Route:
        """Return the route on which the engine reads the maps, if it can for so many columns."""
        folds = self._plan.request.folds
        job = Job(
            features=[Feature.MAPS],
            n_rows=folds.n_rows,
            n_classes=self._group.target.n_classes,
            n_columns=model_input.n_columns,
            n_folds=len(folds),
        )
        if self._model.obstacle(job) is None:
            cost = estimates.maps()
            if cost.seconds < math.inf:
                return Route(RouteName.MAPS, cost)
        return Route(RouteName.MAPS, obstacle="the engine can't read these maps")

    def _mapped_matrices(self, estimates: Estimates) -> Route:
        """Return the route on which the engine sees each fold's matrix, and not its map."""
        if self._model.jumps_with_rounding:
            obstacle = "the engine needs the maps, to tell where their rounding decides"
            return Route(RouteName.MAPPED_MATRICES, obstacle=obstacle)
        if self._plan.needs.coefficients or self._builds_at_once:
            return Route(RouteName.MAPPED_MATRICES, obstacle="it gives no coefficients")
        return Route(RouteName.MAPPED_MATRICES, estimates.mapped_matrices())

    def _refitted_steps_in_place_of_maps(
        self, estimates: Estimates, model_input: ModelInput
    ) -> Route:
        """Return the route that has scikit-learn fit steps for which fastcv has maps.

        It gives no leverages or estimators, and takes no sampler after a fitted step. For those it
        is the last resort, except that sparse columns are worth keeping sparse without leverages.
        """
        cost = estimates.refitted_steps()
        stays_sparse = model_input.is_sparse and self._model.takes(Feature.SPARSE)
        loses_leverage = self._plan.needs.leverage and not stays_sparse
        if loses_leverage or self._builds_at_once or having(Sampler, self._group.recipe.stages):
            cost = replace(cost, seconds=math.inf)
        return Route(RouteName.REFITTED_STEPS, cost)

    def _obstacle_to_refits(self, engine_routes: list[Route]) -> str | None:
        """Return why converged refits can't take the engine's place, or None if they can."""
        if reason := self._why_only_engines():
            return reason
        if is_chunked(self.X):
            return "a Dask array is never gathered"
        if is_dispatched(self.X) or len(getattr(self.X, "shape", ())) != 2:
            return "X is not a matrix that NumPy reads"
        if having(Opaque, self._group.recipe.stages):
            return "only a fold's own fit of the steps tells whether the engine would decline"
        return self._why_refits_could_differ(engine_routes)

    def _why_only_engines(self) -> str | None:
        """Return why the call rules out converged refits in the engine's place, if it does."""
        may_refit = self._options.may_prefer_refits or self._compiling_would_add_nothing()
        if not may_refit or self._options.engine == "fast":
            return "the caller wants an engine"
        return None

    def _why_refits_could_differ(self, engine_routes: list[Route]) -> str | None:
        """Return why converged refits might not give the result of the engine's routes."""
        recipe = self._group.recipe
        if all(route.obstacle or route.cost.seconds == math.inf for route in engine_routes):
            return "the engine may decline, and the estimator is then refitted as given"
        if not all(model.has_optimum for model in recipe.models):
            return "the engine must find the folds that have no optimum"
        if recipe.weight is not None and not recipe.weight.all():
            return "an extreme value in a row of no weight can cost scikit-learn its digits"
        return None

    def _compiling_would_add_nothing(self) -> bool:
        """Return whether the engine has yet to be compiled, at length, for what refits also give.

        `evaluate` has a linear model's leverage, influence and coefficients from the engine, and
        `verify` is a check of the engine. Behind a vectoriser it has none of the three.
        """
        needs = self._plan.needs
        has_influence = self._model.is_linear and not self._is_on_counts
        if has_influence or needs.risk or needs.coefficients:
            return False
        return self.start_up.compiling > 0 and self._model.compile_seconds > _BRIEF_COMPILING

    def _engine_makes_codes_dense(self, model_input: ModelInput) -> bool:
        """Return whether an encoder's columns are dense to the engine, but not to scikit-learn."""
        has_sparse_codes = model_input.is_sparse and not sparse.issparse(self.X)
        is_iterative = not self._model.is_direct
        return has_sparse_codes and is_iterative and not self._model.takes(Feature.SPARSE)
