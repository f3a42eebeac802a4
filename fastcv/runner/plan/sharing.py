"""What the refitted candidates of a search have in common: leading steps, and trees."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Number
from typing import Any

from sklearn.base import clone
from sklearn.utils import get_tags

from fastcv.compat.private import has_callbacks
from fastcv.compat.versions import UNCUT_PARAMS, is_untested, routing_enabled
from fastcv.preprocessing.parameters import changed_parameters, kind_of, parts_of
from fastcv.preprocessing.transform import fit_step
from fastcv.runner.plan.request import Request, with_params

MOST_SHARED_BYTES = 2**30
"""Of transformed rows that are kept for later candidates."""

# A seeded fit's first trees are those of any fit with fewer.
_GROWN = {
    f"sklearn.{kind}{task}"
    for kind in ("RandomForest", "ExtraTrees", "GradientBoosting")
    for task in ("Classifier", "Regressor")
}


def key_of(params: Mapping[str, Any], counts: Callable[[str], bool]) -> Hashable:
    """Equal for candidates that are sure to agree in the parameters that count."""

    def mark(value: Any) -> Hashable:
        if type(value) is tuple:
            return tuple(map(mark, value))
        return repr(value) if isinstance(value, Number | str | None) else id(value)

    return tuple((name, mark(params[name])) for name in sorted(params) if counts(name))


@dataclass(frozen=True)
class Shared:
    """What one candidate has in common with others."""

    steps: tuple[Hashable, ...] = ()
    """A key for each of its leading steps, which covers the steps before it too."""
    trees: Hashable = None
    """The same for all that differ only in `n_estimators`."""


def find_shared(request: Request, candidates: Sequence[int]) -> dict[int, Shared]:
    """For those of these candidates that share something."""
    if len(candidates) < 2:
        return {}
    names = _step_names(request)
    found = {}
    depths = range(1, _count_shareable(request, names) + 1)
    for number in candidates:
        params = request.candidates[number]
        steps = tuple(_steps_key(params, names[:depth]) for depth in depths)
        found[number] = Shared(steps, _trees_key(request, names, params))
    uses = Counter(key for one in found.values() for key in (*one.steps, one.trees))
    shared = {
        number: Shared(
            tuple(key for key in one.steps if uses[key] > 1),
            one.trees if uses[one.trees] > 1 else None,
        )
        for number, one in found.items()
    }
    return {number: one for number, one in shared.items() if one != Shared()}


def _step_names(request: Request) -> list[str]:
    """Those of a pipeline that does nothing but call its steps in turn, or else none."""
    pipeline = request.estimator
    if kind_of(pipeline) != "sklearn.Pipeline" or has_callbacks(pipeline):
        return []
    with suppress(Exception):  # its own fit reports what is wrong with it
        names = [name for name, _ in pipeline.steps]
        touched = {name.split("__")[0] for params in request.candidates for name in params}
        fitted = {name.split("__")[0] for name in request.fit_params}
        plain = changed_parameters(pipeline) == ["steps"] and touched <= set(names)
        plain &= fitted <= (set() if routing_enabled() else {names[-1]})
        if plain and not get_tags(pipeline).input_tags.pairwise:
            return names
    return []


def _count_shareable(request: Request, names: Sequence[str]) -> int:
    """How many leading steps of the pipeline could be fitted once for several candidates."""
    # The pipeline hands validation rows through its own steps to the model.
    if not names or any(name.split("__")[-1] in UNCUT_PARAMS for name in request.fit_params):
        return 0
    settings = [dict(request.estimator.steps), *request.candidates]
    watched = {
        name.split("__")[0]
        for params in settings
        for name, value in params.items()
        if is_watched(value)
    }
    return next(depth for depth, name in enumerate(names) if name in {*watched, names[-1]})


def is_watched(part: Any) -> bool:
    """Whether callbacks expect to see each fit of an estimator, or of any inside it or a list."""
    estimators = (one for _, one in parts_of(part) if not isinstance(one, type))
    return any(hasattr(one, "get_params") and has_callbacks(one) for one in estimators)


def _steps_key(params: Mapping[str, Any], names: Sequence[str]) -> Hashable:
    return len(names), key_of(params, lambda name: name.split("__")[0] in names)


def _trees_key(request: Request, names: Sequence[str], params: Mapping[str, Any]) -> Hashable:
    model = request.estimator
    name = "n_estimators"
    if names:
        model = params.get(names[-1], model.steps[-1][1])
        name = f"{names[-1]}__{name}"
    count: Any = params.get(name)
    grows = kind_of(model) in _GROWN and isinstance(count, Integral) and int(count) > 0
    if not grows or has_callbacks(model) or is_untested():
        return None
    return "trees", key_of(params, lambda other: other != name)


def transform_fold(
    pipeline: Any, wanted: Sequence[tuple[Mapping[str, Any], Shared]], y: Any, parts: Sequence[Any]
) -> dict[Hashable, Sequence[Any]]:
    """`parts` after each candidate's last shared step. The first is fitted on.

    A step that fails is left out, so that each candidate's own fit reports it.
    """
    done: dict[Hashable, Sequence[Any]] = {}
    for params, shared in wanted:
        before = parts
        with suppress(Exception):
            for depth, key in enumerate(shared.steps):
                if key not in done:
                    step = with_params(pipeline, params).steps[depth][1]
                    idle = step is None or (isinstance(step, str) and step == "passthrough")
                    done[key] = before if idle else fit_step(step, y, {}, *copy.deepcopy(before))
                before = done[key]
    last = {shared.steps[-1] for _, shared in wanted}
    return {key: done[key] for key in last & done.keys()}


def grow_from_one(estimators: Sequence[Any]) -> None:
    """Make the last step of each take its trees from one fit of the largest."""
    models = [one.steps[-1][1] if hasattr(one, "steps") else one for one in estimators]
    largest = clone(max(models, key=lambda model: model.n_estimators))

    def fit_of(model: Any) -> Any:
        def fit(*data: Any, **params: Any) -> Any:
            if not hasattr(largest, "estimators_"):
                vars(largest).update(vars(clone(largest).fit(*data, **params)))
            count = model.n_estimators
            vars(model).update(vars(largest), n_estimators=count)
            model.estimators_ = largest.estimators_[:count]
            del model.fit
            return model

        return fit

    for model in models:
        model.fit = fit_of(model)
