"""fastcv's own `SequentialFeatureSelector` and `RFECV`, which select anew in each fold."""

from __future__ import annotations

from fastcv.errors import Declined
from fastcv.preprocessing.transformers.base import TransformerSpec


class SubsetSelectorSpec(TransformerSpec):
    """A step that cross-validates subsets of its columns, on engines of its own where it can."""

    kinds = ("fastcv.SequentialFeatureSelector", "fastcv.RFECV")
    selects_or_projects = True
    is_modelled = False

    def check(self) -> None:
        """Decline the step, which no map describes."""
        raise Declined(
            f"{self.step.title} selects in each fold; once fitted, its own engine_ and reason_ say "
            "how"
        )

    @property
    def has_unknown_types(self) -> bool:
        return True
