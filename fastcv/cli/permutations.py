"""`--permutations`: tests the leading metric against shuffles of the label."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator

from fastcv.api.permutation import has_one_label_per_group, permutation_test_score
from fastcv.cli.inputs import Inputs
from fastcv.cli.report import finite_or_none
from fastcv.cli.scoring import make_scoring, scorer_name


def check_permutable(metric: str) -> None:
    """Raise a ValueError for a metric that is best at some value in the middle of its range."""
    if metric.startswith("calibration"):
        raise ValueError(
            f"--permutations needs a first metric for which higher or lower is better, not {metric}"
        )


def what_to_permute(inputs: Inputs) -> str:
    """Return "groups" if no group has two labels, so that none could move within it, or "rows"."""
    if has_one_label_per_group(inputs.y, inputs.data.groups):
        return "groups"
    return "rows"


def permutation_test(
    inputs: Inputs, estimator: BaseEstimator, cv: str, metric: str
) -> dict[str, Any]:
    """Run the test, and return the "permutation_test" of a report."""
    args = inputs.args
    scoring = make_scoring(metric, inputs)
    # A splitter makes new folds for each shuffled label. Stored folds can only stay as they are.
    splitter = inputs.folds(cv) if args.folds else inputs.splitter(cv)
    permute = what_to_permute(inputs)
    score, _, p_value = permutation_test_score(
        estimator,
        inputs.data.X,
        inputs.y,
        groups=inputs.data.groups,
        cv=splitter,
        scoring=scoring,
        n_permutations=args.permutations,
        random_state=args.seed,
        n_jobs=args.jobs,
        permute=permute,
    )
    return {
        "metric": scorer_name(metric, inputs),
        "permutations": args.permutations,
        "permute": permute,
        "score": finite_or_none(score),
        "p_value": finite_or_none(p_value),
    }
