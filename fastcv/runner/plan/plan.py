"""Plans a request: what is needed of each fold, and which candidates share an engine's run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import process_routing

from fastcv.arrays import BoolArray
from fastcv.compat.versions import is_untested, routing_enabled
from fastcv.errors import Declined, NoFastPathError, declining
from fastcv.models.family import Feature, Job, Model, Recipe
from fastcv.models.recipes import read_recipe
from fastcv.preprocessing.stages import Opaque, having
from fastcv.runner.plan.chunked import check_runs_on_chunks, never_gather
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import Measure
from fastcv.runner.plan.sharing import Shared, find_shared, is_watched
from fastcv.runner.plan.target import Target, read_target
from fastcv.tables import is_chunked

# A grid can have a reason of its own for each candidate.
_MOST_REASONS = 5


@dataclass(frozen=True)
class Needs:
    """What a consumer wants of each fold."""

    methods: Sequence[str] = ()
    """Responses on the held-out rows."""
    measures: Mapping[str, Measure] = field(default_factory=dict)
    """Scores. An engine gives the responses for them, and a refit the scores themselves."""
    training: bool = False
    """Whether the training rows are scored too."""
    estimators: bool = False
    leverage: bool = False
    risk: bool = False
    coefficients: bool = False
    features: Sequence[str] = ()
    """The names of the columns that an engine's coefficients must be of."""

    @property
    def why_refit(self) -> str | None:
        """Why responses won't do."""
        for key, measure in self.measures.items():
            if measure.methods is None:
                return f"the scorer {key!r} needs each fold's fitted estimator"
        return "the fitted estimators themselves are needed" if self.estimators else None

    @property
    def by_fold(self) -> dict[str, Measure]:
        return {key: measure for key, measure in self.measures.items() if not measure.pooled}

    @property
    def pooled_methods(self) -> list[str]:
        """The responses that a pooled measure may read."""
        return [name for one in self.measures.values() if one.pooled for name in one.methods or ()]

    @property
    def only_labels(self) -> bool:
        """Whether nothing is read but the predictions for the held-out rows."""
        read = {m for measure in self.measures.values() for m in measure.methods or ()}
        return {*read, *self.methods} == {"predict"} and not (self.training or self.risk)

    def check_offered(self, offers: Callable[[str], bool]) -> None:
        choices = [measure.methods for measure in self.measures.values() if measure.methods]
        for methods in (*choices, *([method] for method in self.methods)):
            if not any(map(offers, methods)):
                raise Declined(
                    f"{methods[0]} is needed, which the model lacks or its engine leaves to refits"
                )


@dataclass(eq=False)
class Group:
    """Candidates that one run of an engine solves."""

    candidates: list[int]
    recipe: Recipe
    target: Target
    shared: Mapping[str, Any]
    """Their parameters that are not on the engine's path."""
    refitted: bool = False
    """Whether converged refits solve it. The engine then only says if it would take the data."""

    def add(self, candidate: int, recipe: Recipe) -> None:
        self.candidates.append(candidate)
        self.recipe = replace(
            self.recipe,
            models=self.recipe.models + recipe.models,
            counts=self.recipe.counts + recipe.counts,
        )


@dataclass(frozen=True)
class Choice:
    """What to fit on one fold."""

    estimator: Any
    params: Mapping[str, Any]
    """To set on a copy of the estimator."""
    fit_params: Mapping[str, Any]
    converged: Mapping[str, Any] | None
    """The parameters that then make it the oracle, or None to fit it as it is."""


@dataclass(frozen=True)
class Plan:
    request: Request
    needs: Needs
    groups: Sequence[Group] = ()
    reason: str | None = None
    """Why some candidates or all are refitted."""
    choices: Sequence[Choice] = ()
    """If given, each fold's own estimator, in place of the request's."""
    engines: Sequence[str] = ()
    """Those that made the choices."""
    worth_refitting: Callable[[BoolArray], BoolArray] | None = None
    """Picks among the (candidates, folds) that the engines leave. By default all are refitted."""
    transformed: dict[Any, Any] = field(default_factory=dict)
    """Each fold's matrix behind opaque steps, for the next group that has the same ones."""

    def choice(self, candidate: int, fold: int, as_oracle: bool) -> Choice:
        if self.choices:
            return self.choices[fold]
        converged = self.recipe_of(candidate).converged if as_oracle else None
        request = self.request
        return Choice(
            request.estimator, request.candidates[candidate], request.fit_params, converged
        )

    @property
    def models(self) -> list[Model]:
        """One for each group."""
        return [group.recipe.models[0] for group in self.groups]

    def group_of(self, candidate: int) -> Group:
        return next(group for group in self.groups if candidate in group.candidates)

    def recipe_of(self, candidate: int) -> Recipe:
        return self.group_of(candidate).recipe


def make_plan(request: Request, needs: Needs, trusted: bool = False) -> Plan:
    """Nothing is solved yet. With `engine="fast"`, any reason to refit is raised.

    `trusted` is for the trials by which an engine comes to be trusted.
    """
    if needs.training:
        never_gather(request.X, "training scores are not worked out on its chunks")
    if request.target and set(needs.methods) - {"predict"}:
        _job(request, request.target).require_room(request.target.n_classes)
    if request.options.engine == "refit":
        return Plan(request, needs, reason="engine='refit' was asked for")
    groups, reasons = _group_candidates(request, needs)
    for group in list(groups):
        try:
            _check_group(request, group)
            if is_untested() and not trusted:
                from fastcv.runner.score.trust import check_trusted  # its trials make plans

                check_trusted(request.candidate(group.candidates[0]))
        except Declined as declined:
            groups.remove(group)
            reasons.append(str(declined))
    reasons += _leave_lone_candidates_to_refits(request, groups)
    reason = "; ".join(list(dict.fromkeys(reasons))[:_MOST_REASONS]) or needs.why_refit
    return Plan(request, needs, groups, allowed(request, reason))


def allowed(request: Request, reason: str | None) -> str | None:
    """The reason to refit, unless the caller has ruled refits out."""
    if reason and request.options.engine == "fast":
        raise NoFastPathError(reason)
    return reason


def _group_candidates(request: Request, needs: Needs) -> tuple[list[Group], list[str]]:
    """The groups, and why any other candidate is in none."""
    groups: list[Group] = []
    reasons = []
    target_of = _targets(request)
    number = 0
    while number < len(request.candidates):
        try:
            group = _read_candidate(request, needs, number, target_of)
        except Declined as reason:
            reasons.append(str(reason))
            number += 1
            continue
        for known in reversed(groups):
            if _extends(known.recipe, group.recipe) and _same(known.shared, group.shared):
                known.add(number, group.recipe)
                group = known
                break
        else:
            groups.append(group)
        _follow_path(request, group)
        number = group.candidates[-1] + 1
    return groups, reasons


def _read_candidate(
    request: Request, needs: Needs, number: int, target_of: Callable[[Any], Target | None]
) -> Group:
    """A group of this candidate alone. Raises `Declined` if no engine takes it."""
    params = request.candidates[number]
    estimator = request.candidate(number) if params else request.estimator
    target = target_of(estimator)
    recipe = read_recipe(estimator, request.fit_params, _job(request, target))
    if target is None:
        raise Declined("fast engines need y to be one column of labels, or finite numbers")
    if needs.pooled_methods and target is not request.target:
        raise Declined("a pooled metric is taken over both classifiers and regressors")
    needs.check_offered(functools.partial(_offers, estimator, recipe))
    _check_own_score(estimator, recipe, needs)
    shared = {name: value for name, value in params.items() if name not in recipe.path}
    return Group([number], recipe, target, shared)


def _follow_path(request: Request, group: Group) -> None:
    """Add the next candidates to the group, for as long as they only move along its path.

    A clone for each would cost more than an engine does, so all are read from one scratch copy.
    The group keeps their models, which are plain data, and never a step of that copy.
    """
    scratch = None
    for number in range(group.candidates[-1] + 1, len(request.candidates)):
        params = request.candidates[number]
        if not _only_moves_along(group, request, params):
            return
        if scratch is None:
            scratch = request.candidate(number)
        else:
            scratch.set_params(**{name: params[name] for name in params.keys() - group.shared})
        try:
            recipe = read_recipe(scratch, request.fit_params, _job(request, group.target))
        except Declined:
            return
        if not _extends(group.recipe, recipe):
            return
        group.add(number, recipe)


def _extends(known: Recipe, recipe: Recipe) -> bool:
    """Whether one run takes both. An engine with no path of its own solves a single model."""
    has_own_path = len(recipe.path) > len(recipe.counts)
    is_new = has_own_path or not {*recipe.counts} <= {*known.counts}
    return is_new and _outline(known) == _outline(recipe)


def _outline(recipe: Recipe) -> tuple[Any, ...]:
    """What a group has only one of. A value on the path can change it, as an infinite C does."""
    stages = [(type(stage), stage.step.prefix) for stage in recipe.stages]
    # A sampler with no seed is given one at each reading, and the group uses the first.
    oracle = {k: v for k, v in recipe.converged.items() if not k.endswith("random_state")}
    return type(recipe.models[0]), recipe.path, stages, oracle


def _job(request: Request, target: Target | None) -> Job:
    features = [Feature.CHUNKS] * is_chunked(request.X)
    folds = request.folds
    job = Job(features, (), folds.n_rows, target.n_classes if target else 0, len(folds.tests.rows))
    insists = request.options.engine == "fast"
    leaves_one_out = folds.complementary and folds.tests.single_rows and len(folds.repeats) == 1
    return replace(job, leaves_one_out=leaves_one_out, insists=insists)


def _offers(estimator: Any, recipe: Recipe, method: str) -> bool:
    return hasattr(estimator, method) and method not in recipe.models[0].lacks


def _targets(request: Request) -> Callable[[Any], Target | None]:
    """y as each candidate reads it: a grid can put a regressor in a classifier's place."""
    known = {} if request.target is None else {bool(request.target.n_classes): request.target}

    def target_of(estimator: Any) -> Target | None:
        if estimator is request.estimator:
            return request.target
        with declining("the candidate is no estimator"):
            classifies = is_classifier(estimator)
        if classifies not in known and (target := read_target(estimator, request.y)):
            known[classifies] = target
        return known.get(classifies)

    return target_of


def _check_own_score(estimator: Any, recipe: Recipe, needs: Needs) -> None:
    """A pipeline's `score` routes its parameters again, by each candidate's own requests."""
    for given in (m.params for m in needs.measures.values() if m.spec is None):
        if recipe.models[0].own_score and set(given) - {"sample_weight"}:
            raise Declined("the model's score takes no parameter but sample_weight")
        params = given
        step = estimator
        with declining("the pipeline's score does not take its parameters"):
            while routing_enabled() and hasattr(step, "steps"):
                name, last = step.steps[-1]
                params = {"sample_weight": None, **params}  # it routes the default too
                params = process_routing(step, "score", **params)[name]["score"]
                step = last
        if any(params.get(name) is not value for name, value in given.items()):
            raise Declined("the pipeline's score does not hand its parameters on as they are")


def _check_group(request: Request, group: Group) -> None:
    folds = request.folds
    stages = group.recipe.stages
    for stage in having(Opaque, stages):
        if is_watched(stage.step.estimator):
            raise Declined(f"{stage.step.title} has callbacks, which watch each fold's own fit")
    if folds.has_empty_training or not (folds.tests.single_rows or folds.tests.sizes.all()):
        raise Declined("a fold has no rows to train on or none to test")
    if is_chunked(request.X):
        check_runs_on_chunks(request.X, stages, folds)


def _leave_lone_candidates_to_refits(request: Request, groups: list[Group]) -> list[str]:
    """Behind opaque steps, an engine has nothing to share for one candidate. Returns the reasons.

    The result is still the converged one, as it is for a path of candidates.
    """
    lone = [g for g in groups if len(g.candidates) == 1 and having(Opaque, g.recipe.stages)]
    shared = find_shared(request, range(len(request.candidates))) if lone else {}
    reasons = []
    for group in lone:
        if not group.recipe.converged:  # the model as given is its own oracle
            groups.remove(group)
        elif shared.get(group.candidates[0], Shared()).steps:
            continue  # an engine reuses other groups' fitted steps, which converged refits don't
        else:
            group.refitted = True
        reasons.append(having(Opaque, group.recipe.stages)[0].reason)
    return reasons


def _only_moves_along(last: Group, request: Request, params: Mapping[str, Any]) -> bool:
    """Whether these parameters differ from the last candidate's only on its path."""
    same_names = params.keys() == request.candidates[last.candidates[-1]].keys()
    return same_names and _same(last.shared, {name: params[name] for name in last.shared})


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """A grid hands out the same objects again, but an array makes a new scalar each time."""

    def equal(a: Any, b: Any) -> bool:
        return a is b or (type(a) is type(b) and hasattr(a, "is_integer") and a == b)

    return first.keys() == second.keys() and all(equal(first[name], second[name]) for name in first)
