"""Solves tall data in its columns and wide data in its rows, a span of alphas at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import IntArray
from fastcv.errors import Declined
from fastcv.models.class_weights import with_class_weights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import NUMBERS, SCORES
from fastcv.models.ridge import mapped, no_gram, tall, wide
from fastcv.models.ridge.problem import Problem

# One decomposition serves alphas up to this factor apart: each is then within 1e4 of the middle
# one, and loses at most 4 digits.
_ALPHA_SPAN = 1e8


def solve(task: Task) -> Iterator[Batch]:
    if task.n_classes == 1:
        raise Declined("y has only one class")
    if task.models[0].class_weight:
        yield from with_class_weights(task)
        return
    problem = Problem.of(task)
    link = SCORES if task.n_classes else NUMBERS
    complete = None
    if task.n_classes and task.target.ndim == 1:
        complete = task.folds.trains_on_all(task.target, task.n_classes)
    alphas = np.array([model.alpha for model in task.models])
    method = wide if problem.model.is_wide(task.rows.n_rows, task.rows.n_columns) else tall
    for candidates in _spans(alphas):
        if task.maps:
            batches = mapped.solve(
                replace(task, models=[task.models[c] for c in candidates]), problem
            )
        elif found := no_gram.solve(problem, alphas[candidates]):
            batches = iter([problem.with_offset(found)])
        else:
            batches = map(problem.with_offset, method.solve(problem, alphas[candidates]))
        for batch in batches:
            if complete is not None:
                batch.status[:, ~complete[batch.folds]] = Status.RESCUE
            yield replace(batch, candidates=candidates, link=link)


def _spans(alphas: np.ndarray) -> Iterator[IntArray]:
    """Groups of candidates that can share a decomposition. Zeros form a group of their own."""
    if not np.isfinite(alphas).all():
        raise Declined("alpha is infinite")
    left = np.argsort(alphas)
    while len(left):
        near = alphas[left] <= _ALPHA_SPAN * alphas[left[0]]
        yield left[near]
        left = left[~near]
