"""Solves tall data in its columns and wide data in its rows, a span of alphas at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import IntArray
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.links import NUMBERS, SCORES
from fastcv.models.ridge import tall, wide
from fastcv.models.ridge.problem import Problem

# One decomposition serves alphas up to this factor apart: each is then within 1e4 of the middle
# one, and loses at most 4 digits.
_ALPHA_SPAN = 1e8


def solve(task: Task) -> Iterator[Batch]:
    targets, link, complete = task.target, NUMBERS, None
    if task.n_classes == 1:
        raise Declined("y has only one class")
    if task.n_classes:
        classes = np.arange(task.n_classes) if task.n_classes > 2 else np.array([1])
        targets = np.where(task.target[..., None] == classes, 1.0, -1.0).reshape(len(targets), -1)
        link = SCORES
        if task.target.ndim == 1:
            complete = task.folds.trains_on_all(task.target, task.n_classes)
    problem = Problem.of(task, targets)
    alphas = np.array([model.alpha for model in task.models])
    method = wide if problem.model.is_wide(task.rows.n_rows, task.rows.n_columns) else tall
    for candidates in _spans(alphas):
        for batch in method.solve(problem, alphas[candidates]):
            np.add(batch.values, problem.offset, out=batch.values)
            if batch.coefficients and problem.model.intercept:
                batch.coefficients.values[..., -1] += problem.offset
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
