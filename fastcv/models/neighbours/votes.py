"""Predictions for every k from sorted lists of neighbours, and which could change with rounding.

Lists are (rows, ranks), with the nearest neighbour at rank 0. `last_ranks`, (ks,), is k − 1 for
each candidate k. The solver has a fold refitted if any of its rows is flagged here.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import EPS, Array, BoolArray, FloatArray, IntArray

TOLERANCE = 1e-9
"""The contract's, as a share of the targets' range."""
LABEL_TOLERANCE = 1e-4
"""Where only a vote's winner is wanted, the errors need only be small enough to add up linearly."""
# Two shares of a vote each meet the weights' error twice: in the sum, and in its divisor.
_VOTE_MARGIN = 4


def ties_at_cutoffs(
    distances: FloatArray, errors: FloatArray, labels: IntArray, last_ranks: IntArray
) -> tuple[BoolArray, BoolArray]:
    """Return where ties make the k nearest ambiguous, (rows, ks), and which lists are too short.

    Neighbours are tied if their distances differ by at most the sum of their `errors`. A k is
    ambiguous if it cuts through a run of ties whose labels differ. A list is too short if some k
    ends in a run that has one label so far, but goes on to the end of the list. The solver searches
    again for such a row.
    """
    ties_with_next = np.zeros(distances.shape, dtype=bool)
    ties_with_next[:, :-1] = np.diff(distances) <= errors[:, :-1] + errors[:, 1:]
    # Runs are numbered through all lists: a rank's run is the number that ended before it.
    ends_run = ~ties_with_next.ravel()
    runs = (np.cumsum(ends_run) - ends_run).reshape(distances.shape)
    label_changes_in_run = ties_with_next[:, :-1] & (np.diff(labels) != 0)
    run_has_two_labels = np.zeros(distances.size, dtype=bool)
    run_has_two_labels[runs[:, :-1][label_changes_in_run]] = True

    cutoff_runs = runs[:, last_ranks]
    has_two_labels = run_has_two_labels[cutoff_runs]
    may_go_on = (cutoff_runs == runs[:, -1:]) & np.isfinite(distances[:, -1:])
    is_ambiguous = ties_with_next[:, last_ranks] & has_two_labels
    return is_ambiguous, (may_go_on & ~has_two_labels).any(axis=1)


def win_whatever_ties(
    indicators: BoolArray, distances: FloatArray, errors: FloatArray, k: int
) -> BoolArray:
    """Return where one class wins a vote of the k nearest however ties are broken, (rows,).

    `indicators` is (rows, ranks, classes). The neighbours that are clearly nearer than the k-th
    vote for sure, and the other votes may all go to the runner-up.
    """
    cutoff = distances[:, k - 1 : k] - 2 * errors[:, k - 1 : k]
    votes_for_sure = distances + 2 * errors < cutoff
    sure_votes = np.sort((indicators & votes_for_sure[..., None]).sum(axis=1), axis=1)
    runner_up = sure_votes[:, -2] if sure_votes.shape[1] > 1 else 0
    return np.asarray(sure_votes[:, -1] > runner_up + k - votes_for_sure.sum(axis=1))


def uniform_means(targets: Array, last_ranks: IntArray) -> FloatArray:
    """Return the means, (rows, ks, outputs), of the listed targets, (rows, ranks, outputs)."""
    return targets.cumsum(axis=1)[:, last_ranks] / (last_ranks + 1)[:, None]


def weighted_means(
    targets: Array,
    distances: FloatArray,
    errors: FloatArray,
    last_ranks: IntArray,
    is_vote: bool,
    tolerance: float = TOLERANCE,
) -> tuple[FloatArray, BoolArray]:
    """Return means weighted by 1 / distance, (rows, ks, outputs), and which are doubtful.

    A mean is doubtful, (rows, ks), if the distances' `errors` could move it beyond the tolerance
    or, where the outputs are a vote among classes, change the winner. Unless its neighbours all
    agree, one doubtful row gets its whole fold refitted.
    """
    # As in scikit-learn, neighbours at distance zero share all the weight.
    has_duplicate = distances[:, :1] == 0
    weights = np.where(has_duplicate, distances == 0, 1 / distances)
    sums = (weights[..., None] * targets).cumsum(axis=1)[:, last_ranks]
    total_weights = weights.cumsum(axis=1)[:, last_ranks]
    means = sums / total_weights[..., None]

    # An error e in a distance d moves its weight by e / d². The guard avoids 0 / 0 at a duplicate.
    relative_errors = weights * errors
    weight_errors = np.where(relative_errors > 0, relative_errors / distances, 0)
    mean_error = weight_errors.cumsum(axis=1)[:, last_ranks] / total_weights
    is_doubtful = ~(mean_error <= tolerance)  # negated, so that NaN is doubtful
    if is_vote:
        ordered = np.sort(means, axis=2)
        lead = ordered[..., -1] - ordered[..., -2]
        sum_rounding = (last_ranks + 1) * EPS
        is_doubtful |= ~has_duplicate & (lead <= _VOTE_MARGIN * (mean_error + sum_rounding))
    return means, is_doubtful


def are_unanimous(labels: IntArray, last_ranks: IntArray) -> BoolArray:
    """Return whether the k nearest all have one label, (rows, ks), so that no weights matter."""
    return np.logical_and.accumulate(labels == labels[:, :1], axis=1)[:, last_ranks]
