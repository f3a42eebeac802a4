"""Finds the work that a search's candidates have in common: leading steps, and trees."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any

from sklearn.utils import get_tags

from fastcv.compat.private import has_callbacks
from fastcv.compat.versions import UNCUT_PARAMS, is_untested, routing_enabled
from fastcv.preprocessing.parameters import changed_parameters, kind_of, parts_of
from fastcv.runner.ensembles.registry import fit_class_of
from fastcv.runner.plan.request import Request, with_params


@dataclass(frozen=True)
class SharedWork:
    """What one candidate has in common with others. Equal keys mean equal work."""

    steps: tuple[Hashable, ...] = ()
    """A key for each of its leading steps, which covers the steps before it too."""
    trees: Hashable = None
    """A key that is the same for all candidates that differ only in their number of rounds."""


def candidate_key(request: Request, candidate: int, matters: Callable[[str], bool]) -> Hashable:
    """Return a key of the candidate's columns, and of its parameters whose name `matters`.

    Candidates with equal keys are sure to agree in those.
    """
    params = request.candidates[candidate]
    values = tuple((name, _value_key(params[name])) for name in sorted(params) if matters(name))
    return request.columns_of(candidate), values


def _value_key(value: Any) -> Hashable:
    """Return a key that compares numbers, strings and tuples by value, and all else by identity."""
    if type(value) is tuple:
        return tuple(map(_value_key, value))
    if isinstance(value, Number | str | None):
        return repr(value)
    return id(value)


def find_shared_work(request: Request, candidates: Sequence[int]) -> dict[int, SharedWork]:
    """Return what each of these candidates shares with another, for those that share anything."""
    if len(candidates) < 2:
        return {}
    step_names = _step_names(request)
    n_shareable = _count_shareable_steps(request, step_names)
    work = {}
    for candidate in candidates:
        steps = tuple(
            _steps_key(request, candidate, step_names[: depth + 1]) for depth in range(n_shareable)
        )
        work[candidate] = SharedWork(steps, _trees_key(request, candidate, step_names))

    n_uses = Counter(key for keys in work.values() for key in (*keys.steps, keys.trees))
    shared_work = {}
    for candidate, keys in work.items():
        steps = tuple(key for key in keys.steps if n_uses[key] > 1)
        trees = keys.trees if n_uses[keys.trees] > 1 else None
        if steps or trees:
            shared_work[candidate] = SharedWork(steps, trees)
    return shared_work


def _step_of(parameter: str) -> str:
    """Return the name of the step that a pipeline's parameter, such as "pca__whiten", is for."""
    return parameter.split("__")[0]


def _step_names(request: Request) -> list[str]:
    """Return the steps' names if the estimator is a pipeline that only calls them in turn.

    The list is empty for any other estimator, and for a pipeline with options, callbacks, a
    precomputed kernel or fit parameters for its transformers.
    """
    pipeline = request.estimator
    if kind_of(pipeline) != "sklearn.Pipeline" or has_callbacks(pipeline):
        return []
    with suppress(Exception):  # its own fit reports what is wrong with it
        names = [name for name, _ in pipeline.steps]
        tuned = {_step_of(name) for params in request.candidates for name in params}
        with_fit_params = {_step_of(name) for name in request.fit_params}
        if not routing_enabled():
            with_fit_params.discard(names[-1])
        has_no_options = changed_parameters(pipeline) == ["steps"] and tuned <= set(names)
        if has_no_options and not with_fit_params and not get_tags(pipeline).input_tags.pairwise:
            return names
    return []


def _count_shareable_steps(request: Request, step_names: Sequence[str]) -> int:
    """Return how many leading steps could be fitted once for several candidates.

    They are those before the model, and before any step that has callbacks in some candidate.
    """
    if not step_names:
        return 0
    # The pipeline hands validation rows through its own steps to the model.
    if any(name.split("__")[-1] in UNCUT_PARAMS for name in request.fit_params):
        return 0
    unshareable = {step_names[-1]}
    for params in [dict(request.estimator.steps), *request.candidates]:
        unshareable.update(_step_of(name) for name, value in params.items() if is_watched(value))
    return next(depth for depth, name in enumerate(step_names) if name in unshareable)


def is_watched(value: Any) -> bool:
    """Return whether an estimator, or any that is inside it or in a list, has callbacks.

    Callbacks expect to see every fit, so such a fit can't be shared.
    """
    for _, part in parts_of(value):
        is_estimator = hasattr(part, "get_params") and not isinstance(part, type)
        if is_estimator and has_callbacks(part):
            return True
    return False


def _steps_key(request: Request, candidate: int, step_names: Sequence[str]) -> Hashable:
    """Return a key that is equal for candidates whose steps of these names are the same."""
    key = candidate_key(request, candidate, lambda name: _step_of(name) in step_names)
    return len(step_names), key


def _trees_key(request: Request, candidate: int, step_names: Sequence[str]) -> Hashable:
    """Return a key that is equal for ensembles which differ only in their number of rounds.

    It is None for a candidate whose trees can't be taken from a larger fit.
    """
    params: Mapping[str, Any] = request.candidates[candidate]
    model = request.estimator
    prefix = ""
    if step_names:
        model = params.get(step_names[-1], model.steps[-1][1])
        prefix = f"{step_names[-1]}__"
    fit_class = fit_class_of(model)
    if fit_class is None or is_untested():
        return None
    count_name = prefix + fit_class.count_name
    if not _is_count(params.get(count_name)):
        return None

    model_params = {
        name.removeprefix(prefix): value
        for name, value in params.items()
        if name.startswith(prefix)
    }
    fit_params = [name.removeprefix(prefix) for name in request.fit_params]
    with suppress(Exception):  # its own fit reports what is wrong with it
        has_watchers = is_watched([model, model_params])
        if not has_watchers and fit_class.can_share(with_params(model, model_params), fit_params):
            return "trees", candidate_key(request, candidate, lambda name: name != count_name)
    return None


def _is_count(value: Any) -> bool:
    """Return whether a parameter's value is a positive integer."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0
