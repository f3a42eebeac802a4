"""Walks the steps of an estimator."""

from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline


def steps_in(value):
    """Each estimator in a pipeline, a `ColumnTransformer` or a grid, however deep."""
    if isinstance(value, BaseEstimator):
        yield value
    if isinstance(value, Pipeline):
        yield from steps_in(value.steps)
    elif isinstance(value, ColumnTransformer):
        yield from steps_in([value.transformers, getattr(value, "transformers_", [])])
    elif isinstance(value, dict):
        yield from steps_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from steps_in(part)


def set_copy(value, copy):
    """Set `copy` or `copy_X` in each step that has one, and say whether any has."""
    flags = [
        (step, name)
        for step in steps_in(value)
        for name in ("copy", "copy_X")
        if name in vars(step)
    ]
    for step, name in flags:
        setattr(step, name, copy)
    return bool(flags)
