"""The engine for ridge regression and least squares. docs/ridge.md has the mathematics."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import IntArray
from fastcv.engines.contract import NUMBERS, Batch, Status, Task
from fastcv.engines.limits import check_classes
from fastcv.engines.ridge import tall, wide
from fastcv.engines.ridge.problem import Problem
from fastcv.errors import Declined
from fastcv.metrics.held_out import Link

# One decomposition serves alphas up to this factor apart: each is then within 1e4 of the middle
# one, and loses at most 4 digits.
_ALPHA_SPAN = 1e8

_TWO_CLASSES: Link = {
    "decision_function": lambda values: values[:, 0],
    "predict": lambda values: (values[:, 0] > 0).astype(np.int64),
}
_MANY_CLASSES: Link = {
    "decision_function": lambda values: values,
    "predict": lambda values: values.argmax(axis=1),
}


def solve(task: Task) -> Iterator[Batch]:
    targets, link, complete = task.target, NUMBERS, None
    if task.n_classes == 1:
        raise Declined("y has only one class")
    if task.n_classes:
        check_classes(task.n_classes, task.folds)
        classes = np.arange(task.n_classes) if task.n_classes > 2 else np.array([1])
        targets = np.where(task.target[..., None] == classes, 1.0, -1.0).reshape(len(targets), -1)
        link = _MANY_CLASSES if task.n_classes > 2 else _TWO_CLASSES
        if task.target.ndim == 1:
            complete = task.folds.trains_on_all(task.target, task.n_classes)
    problem = Problem.of(task, targets)
    alphas = np.array([model.alpha for model in task.recipe.models])
    method = wide if problem.size >= task.rows.n_rows else tall
    for candidates in _spans(alphas):
        for batch in method.solve(problem, alphas[candidates]):
            np.add(batch.values, problem.offset, out=batch.values)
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
