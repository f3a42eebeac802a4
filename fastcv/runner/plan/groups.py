"""Sorts a request's candidates into groups that one run of an engine can solve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.metadata_routing import process_routing

from fastcv.compat.versions import routing_enabled
from fastcv.errors import Declined, declining
from fastcv.models.family import Feature, Job, Recipe
from fastcv.models.recipes import read_recipe
from fastcv.preprocessing.thresholds import Threshold
from fastcv.runner.plan.building import can_build
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.target import Target, read_target
from fastcv.tables import is_chunked


@dataclass(eq=False)
class Group:
    """Candidates that differ only in parameters along an engine's path, such as `alpha`."""

    candidates: list[int]
    """Their numbers in the request: one for each model, and as many again for each of
    `other_thresholds`."""
    recipe: Recipe
    target: Target
    fixed_params: Mapping[str, Any]
    """Their parameters that are not on the path, and so are the same for all."""
    needs_refits: bool = False
    """Whether converged refits must solve it. The engine only says if it would take the data."""
    builds_estimators: bool = False
    """Whether fitted estimators are wanted, and can be built from the engine's coefficients."""
    other_thresholds: list[Threshold] = field(default_factory=list)
    """Further thresholds on the same models, which are solved once for all of them."""

    def add(self, candidate: int, recipe: Recipe) -> None:
        """Add a candidate, whose recipe has a single model."""
        self.candidates.append(candidate)
        self.recipe = replace(
            self.recipe,
            models=self.recipe.models + recipe.models,
            counts=self.recipe.counts + recipe.counts,
        )


def group_candidates(request: Request, needs: Needs) -> tuple[list[Group], list[str]]:
    """Return the groups, and the reason for each candidate that no engine takes."""
    groups: list[Group] = []
    reasons = []
    targets = _Targets(request)
    candidate = 0
    while candidate < len(request.candidates):
        try:
            single = _read_candidate(request, needs, candidate, targets)
        except Declined as reason:
            reasons.append(str(reason))
            candidate += 1
            continue
        group = _find_group_for(single, groups, request)
        if group is None:
            group = single
            groups.append(group)
        else:
            group.add(candidate, single.recipe)
        _add_following_candidates(request, needs, group)
        candidate = group.candidates[-1] + 1
    return _join_thresholds(request, groups), reasons


def job_of(request: Request, target: Target | None) -> Job:
    """Return what is known of the engine's job before X is read."""
    folds = request.folds
    leaves_one_out = folds.complementary and folds.test_sets.single_rows and len(folds.repeats) == 1
    return Job(
        features=[Feature.CHUNKS] if is_chunked(request.X) else [],
        n_rows=folds.n_rows,
        n_classes=target.n_classes if target else 0,
        n_held_out=len(folds.test_sets.rows),
        leaves_one_out=leaves_one_out,
        insists=request.options.engine == "fast",
    )


class _Targets:
    """Reads y once as labels and once as numbers: a grid can swap a classifier for a regressor."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._by_is_classifier: dict[bool, Target] = {}
        if request.target is not None:
            self._by_is_classifier[request.target.n_classes > 0] = request.target

    def of(self, estimator: BaseEstimator) -> Target | None:
        """Return y as this estimator reads it, or None if no engine can take that."""
        if estimator is self._request.estimator:
            return self._request.target
        with declining("the candidate is no estimator"):
            classifies = is_classifier(estimator)
        if classifies not in self._by_is_classifier:
            target = read_target(estimator, self._request.y)
            if target is None:
                return None
            self._by_is_classifier[classifies] = target
        return self._by_is_classifier[classifies]


def _read_candidate(request: Request, needs: Needs, candidate: int, targets: _Targets) -> Group:
    """Return a group of this candidate alone. Raises `Declined` if no engine takes it."""
    params = request.candidates[candidate]
    estimator = request.candidate(candidate) if params else request.estimator
    target = targets.of(estimator)
    job = replace(job_of(request, target), wants_estimators=needs.wants_estimators)
    recipe = read_recipe(estimator, request.fit_params, job)
    if needs.wants_estimators and recipe.models[0].is_random:
        raise Declined(needs.why_estimators or "each fold's own forest is needed")
    if target is None:
        raise Declined("fast engines need y to be one column of labels, or finite numbers")
    if needs.pooled_methods and target is not request.target:
        raise Declined("a pooled metric is taken over both classifiers and regressors")

    def is_offered(method: str) -> bool:
        return hasattr(estimator, method) and method not in recipe.models[0].lacks

    needs.check_offered(is_offered)
    _check_default_score(estimator, recipe, needs)
    fixed_params = {name: value for name, value in params.items() if name not in recipe.path}
    builds_estimators = needs.wants_estimators and can_build(request, candidate, recipe)
    return Group([candidate], recipe, target, fixed_params, builds_estimators=builds_estimators)


def _find_group_for(single: Group, groups: list[Group], request: Request) -> Group | None:
    """Return the latest of `groups` that a group of a single candidate can join, if any."""
    for group in reversed(groups):
        if (
            _can_share_a_run(group.recipe, single.recipe)
            and _same_params(group.fixed_params, single.fixed_params)
            and request.have_same_columns(group.candidates[0], single.candidates[0])
        ):
            return group
    return None


def _add_following_candidates(request: Request, needs: Needs, group: Group) -> None:
    """Add the next candidates to the group, for as long as they only move along its path.

    A clone for each would cost more than an engine does, so all are read from one scratch copy.
    The group keeps their models, which are plain data, and never a step of that copy.
    """
    scratch = None
    job = replace(job_of(request, group.target), wants_estimators=needs.wants_estimators)
    for candidate in range(group.candidates[-1] + 1, len(request.candidates)):
        if not _differs_only_on_path(request, group, candidate):
            return
        if scratch is None:
            scratch = request.candidate(candidate)
        else:
            params = request.candidates[candidate]
            on_path = params.keys() - group.fixed_params
            scratch.set_params(**{name: params[name] for name in on_path})
        try:
            recipe = read_recipe(scratch, request.fit_params, job)
        except Declined:
            return
        if not _can_share_a_run(group.recipe, recipe):
            return
        group.add(candidate, recipe)


def _join_thresholds(request: Request, groups: list[Group]) -> list[Group]:
    """Return the groups, with those that differ only in the level of a threshold made one."""
    joined: list[Group] = []
    for group in groups:
        threshold = group.recipe.threshold
        if threshold is None:
            joined.append(group)
            continue
        for earlier in joined:
            if _differs_only_in(request, threshold.parameter, earlier, group):
                earlier.candidates += group.candidates
                earlier.other_thresholds.append(threshold)
                break
        else:
            joined.append(group)
    return joined


def _differs_only_in(request: Request, name: str, earlier: Group, group: Group) -> bool:
    """Return whether two groups have the same models, in order, but for the parameter `name`."""

    def other_params(candidate: int) -> dict[str, Any]:
        return {key: value for key, value in request.candidates[candidate].items() if key != name}

    return len(earlier.recipe.models) == len(group.candidates) and all(
        _same_params(other_params(first), other_params(second))
        and request.have_same_columns(first, second)
        for first, second in zip(earlier.candidates, group.candidates, strict=False)
    )


def _differs_only_on_path(request: Request, group: Group, candidate: int) -> bool:
    """Return whether a candidate differs from the group's last only in its path parameters."""
    last = group.candidates[-1]
    params = request.candidates[candidate]
    if params.keys() != request.candidates[last].keys():
        return False
    off_path = {name: params[name] for name in group.fixed_params}
    return _same_params(group.fixed_params, off_path) and request.have_same_columns(last, candidate)


def _can_share_a_run(of_group: Recipe, single: Recipe) -> bool:
    """Return whether the recipe of a single candidate can join that of a group.

    An engine with no path solves one model at a time. Candidates then share a run only if each has
    another count of components or columns in a step before the model.
    """
    model_has_path = len(single.path) > len(single.counts)
    has_new_count = not set(single.counts) <= set(of_group.counts)
    return (model_has_path or has_new_count) and _structure(of_group) == _structure(single)


def _structure(recipe: Recipe) -> tuple[object, ...]:
    """Return the parts of a recipe that must be equal in a group.

    They are the family, the path, the stages and the settings that make the solver converge. Even
    a value on the path can change them, as an infinite C does.
    """
    stages = [(type(stage), stage.step.prefix) for stage in recipe.stages]
    # A sampler with no seed is given one at each reading, and the group uses the first.
    converged = {
        name: value for name, value in recipe.converged.items() if not name.endswith("random_state")
    }
    return type(recipe.models[0]), recipe.path, stages, converged


def _same_params(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether two sets of parameters hold the same objects, or equal numbers.

    A grid hands out the same objects again, but an array makes a new scalar each time.
    """

    def is_same(a: Any, b: Any) -> bool:
        is_number = hasattr(a, "is_integer")
        return a is b or (is_number and type(a) is type(b) and a == b)

    if first.keys() != second.keys():
        return False
    return all(is_same(first[name], second[name]) for name in first)


def _check_default_score(estimator: BaseEstimator, recipe: Recipe, needs: Needs) -> None:
    """Raise `Declined` unless an engine can stand in for the estimator's `score` method.

    That method is the scorer when `scoring` is None. Under metadata routing a pipeline's `score`
    routes its parameters again, by each candidate's requests, and they must arrive unchanged.
    """
    for measure in needs.measures.values():
        if measure.spec is not None:
            continue
        if recipe.models[0].own_score and set(measure.params) - {"sample_weight"}:
            raise Declined("the model's score takes no parameter but sample_weight")
        arriving = _params_reaching_last_score(estimator, measure.params)
        if any(arriving.get(name) is not value for name, value in measure.params.items()):
            raise Declined("the pipeline's score does not hand its parameters on as they are")


def _params_reaching_last_score(
    estimator: BaseEstimator, params: Mapping[str, Any]
) -> Mapping[str, Any]:
    """Return what the last step's `score` gets, if the whole estimator's is given `params`."""
    with declining("the pipeline's score does not take its parameters"):
        while routing_enabled() and hasattr(estimator, "steps"):
            name, last_step = estimator.steps[-1]
            params = {"sample_weight": None, **params}  # it routes the default too
            params = process_routing(estimator, "score", **params)[name]["score"]
            estimator = last_step
    return params
