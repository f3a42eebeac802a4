"""Where float32 becomes float64: after the last step that could tell the difference.

Only arithmetic is widened. A step that selects by type, or compares with a number that float32
rounds, sees the user's own types, and so does every step whose effect is unknown.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.preprocessing import FunctionTransformer

from fastcv.preprocessing.linear import steps_of
from fastcv.preprocessing.mappable import BY_COLUMN, effect_of
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.transform import elementwise_function
from fastcv.tables import in_double_precision, narrowest_float

# Parameters whose numbers a step or a model looks for in X, or writes among its values.
_COMPARED = ("missing_values", "fill_value", "categories", "drop", "binarize")
_WIDENING_STEP = "in double precision"


def count_as_given(transformers: Sequence[Any], X: Any) -> int:
    """How many of the leading transformers must run before X is widened."""
    narrow = narrowest_float(X)
    count = 0
    for position, transformer in enumerate(transformers):
        parts = list(_parts(transformer, sees_X=position == 0))
        if any(_is_unknown(part) for part, _ in parts):
            narrow = narrow or np.float32  # which it may well give
            count = position + 1
        elif any(_tells_types(part, X if sees_X else None, narrow) for part, sees_X in parts):
            count = position + 1
    return count


def needs_own_types(transformers: Sequence[Any], X: Any) -> bool:
    """Whether these transformers could do something else to X in float64 than they do as given."""
    if narrowest_float(X):
        return count_as_given(transformers, X) > 0
    return any(
        _selectors_by_type(part) and not sees_X
        for position, transformer in enumerate(transformers)
        for part, sees_X in _parts(transformer, sees_X=position == 0)
    )


def compares_rounded(estimator: Any, narrow: Any) -> bool:
    """Whether the estimator compares its input with a number that the type `narrow` rounds."""
    if narrow is None:
        return False
    numbers = _numbers([getattr(estimator, name, None) for name in _COMPARED])
    with np.errstate(over="ignore"):
        return any(number == number and float(narrow(number)) != number for number in numbers)


def widen_for_oracle(estimator: Any, X: Any) -> bool:
    """Whether to widen X itself. If that must wait, the fresh estimator gains a step to do it."""
    *transformers, model = steps_of(estimator)
    count = count_as_given(transformers, X)
    if compares_rounded(model, narrowest_float(X) or (np.float32 if count else None)):
        return False
    for pipeline in _pipelines(estimator) if count else ():
        for position, (_, step) in enumerate(pipeline.steps):
            if step is transformers[count - 1]:
                steps = list(pipeline.steps)
                steps.insert(
                    position + 1, (_WIDENING_STEP, FunctionTransformer(in_double_precision))
                )
                pipeline.steps = steps
    return count == 0


def remove_widening(estimator: Any) -> None:
    """Give a fitted oracle the user's own steps again."""
    for pipeline in _pipelines(estimator):
        pipeline.steps = [step for step in pipeline.steps if step[0] != _WIDENING_STEP]


def _pipelines(estimator: Any) -> Iterator[Any]:
    if hasattr(estimator, "steps"):
        yield estimator
        for _, step in estimator.steps:
            yield from _pipelines(step)
    elif kind_of(estimator) == "sklearn.FixedThresholdClassifier":
        yield from _pipelines(estimator.estimator)
        yield from _pipelines(getattr(estimator, "estimator_", None))


def _parts(transformer: Any, sees_X: bool) -> Iterator[tuple[Any, bool]]:
    """The transformer and those in its branches, each with whether no step comes before it."""
    yield transformer, sees_X
    if effect_of(transformer) != BY_COLUMN:
        return
    for branch in (*(entry[1] for entry in transformer.transformers), transformer.remainder):
        for position, step in enumerate([] if isinstance(branch, str) else steps_of(branch)):
            yield from _parts(step, sees_X and position == 0)


def _is_unknown(transformer: Any) -> bool:
    """Whether it may look at the types of its input, or give narrow ones."""
    if kind_of(transformer) == "fastcv.Rowwise":
        return elementwise_function(transformer) is None
    if effect_of(transformer) == BY_COLUMN:
        pickers = [entry[2] for entry in transformer.transformers if callable(entry[2])]
        return any(kind_of(picker) != "sklearn.make_column_selector" for picker in pickers)
    gives_narrow = getattr(transformer, "dtype", None) in (np.float16, np.float32)
    return gives_narrow or not effect_of(transformer)


def _tells_types(transformer: Any, X: Any, narrow: Any) -> bool:
    """X is its input, or None if earlier steps make that."""
    selectors = _selectors_by_type(transformer)
    if not selectors:
        return compares_rounded(transformer, narrow)
    if not hasattr(X, "iloc"):
        return True
    head = X.iloc[:1]
    return any(select(head) != select(in_double_precision(head)) for select in selectors)


def _selectors_by_type(transformer: Any) -> list[Any]:
    entries = transformer.transformers if effect_of(transformer) == BY_COLUMN else ()
    return [
        columns
        for _, _, columns in entries
        if kind_of(columns) == "sklearn.make_column_selector"
        and not (columns.dtype_include is None and columns.dtype_exclude is None)
    ]


def _numbers(value: Any) -> Iterator[float]:
    """Those in nested lists and arrays."""
    if isinstance(value, Real):
        yield float(value)
    elif np.iterable(value) and not isinstance(value, str | bytes):
        for item in value:
            yield from _numbers(item)
