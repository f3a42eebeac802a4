"""Sorts the candidates of a grid into groups that one engine pass can solve."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from fastcv.errors import Declined
from fastcv.recipes.read import read_recipe
from fastcv.recipes.recipe import Recipe
from fastcv.runner.request import Request


@dataclass
class Pass:
    candidates: list[int]
    recipe: Recipe
    shared: Mapping[str, Any]
    """The grid parameters that are not on the engine's path."""


def plan_passes(request: Request) -> tuple[list[Pass], list[Declined]]:
    """The passes, and why any other candidate is in none."""
    passes: list[Pass] = []
    declined, estimator = [], request.estimator
    for number, params in enumerate(request.candidates):
        if (
            passes
            and passes[-1].candidates[-1] == number - 1
            and _only_moves_along(passes[-1], request, params)
        ):
            # No step that the recipe refers to is touched, so the last copy can be used again.
            estimator.set_params(
                **{name: params[name] for name in params.keys() - passes[-1].shared}
            )
        else:
            estimator = request.candidate(number) if params else request.estimator
        try:
            recipe = read_recipe(estimator, request.fit_params, request.folds.n_rows)
        except Declined as reason:
            declined.append(reason)
            continue
        shared = {name: value for name, value in params.items() if name not in recipe.path}
        for known in reversed(passes):
            if known.recipe.path == recipe.path and _same(known.shared, shared):
                known.candidates.append(number)
                known.recipe = replace(known.recipe, models=(*known.recipe.models, *recipe.models))
                break
        else:
            passes.append(Pass([number], recipe, shared))
    return passes, declined


def _only_moves_along(last: Pass, request: Request, params: Mapping[str, Any]) -> bool:
    """Whether these parameters differ from the last candidate's only on its path."""
    same_names = params.keys() == request.candidates[last.candidates[-1]].keys()
    return same_names and _same(last.shared, {name: params[name] for name in last.shared})


def _same(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """A grid hands out the same objects again, but an array makes a new scalar each time."""

    def equal(a: Any, b: Any) -> bool:
        return a is b or (type(a) is type(b) and hasattr(a, "is_integer") and a == b)

    return first.keys() == second.keys() and all(equal(first[name], second[name]) for name in first)
