"""The subproblems of an SVM: one for each pair of classes, or one for a regression.

The solvers on a shared kernel matrix and on each fold's own kernel both use this module.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.errors import Declined, warn
from fastcv.models.contract import Task
from fastcv.models.svm.duals import DualProblem
from fastcv.models.svm.spec import SupportVectors

# The solver's tolerance grows with the target's deviation only up to this, and so stays under 1e-8.
_LARGEST_TARGET_SCALE = 1e3


@dataclass(frozen=True)
class Subproblem:
    """One problem whose decision values the engine gives: a pair of classes, or a regression."""

    problem: DualProblem
    membership: FloatArray
    """(rows,): 1 for the rows that it is trained on, and 0 for those of other classes."""
    offset: float = 0.0
    """What was subtracted from a numeric target, and is added back to its predictions."""


def subproblems_of(task: Task[SupportVectors]) -> list[Subproblem]:
    """Return one subproblem for a regressor, or one per pair of classes in each set of labels."""
    if not task.n_classes:
        return [_regression_subproblem(task)]
    subproblems = []
    for labels in task.target.reshape(task.rows.n_rows, -1).T:
        for first, second in combinations(range(task.n_classes), 2):
            signs = np.where(labels == first, 1.0, -1.0)
            is_member = (labels == first) | (labels == second)
            problem = DualProblem(signs, epsilon=0.0, is_classifier=True)
            subproblems.append(Subproblem(problem, membership=is_member.astype(float)))
    return subproblems


def _regression_subproblem(task: Task[SupportVectors]) -> Subproblem:
    """Return the subproblem of a numeric target, centred so that no offset costs digits."""
    y = task.target[:, 0]
    y_with_weight = y if task.weight is None else y[task.weight > 0]
    offset = float(np.median(y_with_weight))
    problem = DualProblem(
        target=y - offset,
        epsilon=task.models[0].epsilon,
        is_classifier=False,
        target_scale=min(y_with_weight.std(), _LARGEST_TARGET_SCALE) or 1.0,
    )
    return Subproblem(problem, membership=np.ones(len(y)), offset=offset)


def by_increasing_C(task: Task[SupportVectors]) -> list[tuple[int, float]]:
    """Return each candidate's position and C, in the order in which each starts from the last."""
    candidates = enumerate(model.C for model in task.models)
    return sorted(candidates, key=lambda candidate: candidate[1])


def decline_as_ill_conditioned() -> Declined:
    """Warn that the refits may be slow, and return the error that hands the task to them."""
    reason = "the problem is too ill-conditioned to vouch for; scale the columns, or lower C"
    warn(f"SVM: {reason}. Each fold is refitted, which can take libsvm very long.")
    return Declined(reason)
