"""Chooses the positive class of two, where the user names none."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any

_AFFIRMATIVE = {"yes", "true", "positive"}
# A letter is affirmative only beside its opposite: T may be a tumour, or a treatment.
_OPPOSITES = ({"0", "1"}, {"-1", "1"}, {"n", "y"}, {"f", "t"})
_AFFIRMATIVE_BESIDE_ITS_OPPOSITE = {"1", "y", "t"}


def default_positive(labels: Sequence[Any], counts: Sequence[int]) -> int:
    """Return which of two labels, 0 or 1, is the positive class, given how many rows each has.

    It is the label that says yes, or else the rarer one. A tie goes to the second.
    """
    words = [_as_word(label) for label in labels]
    affirmative = _AFFIRMATIVE
    if set(words) in _OPPOSITES:
        affirmative = _AFFIRMATIVE_BESIDE_ITS_OPPOSITE
    for position, word in enumerate(words):
        if word in affirmative:
            return position
    return 1 if counts[1] <= counts[0] else 0


def _as_word(label: Any) -> str:
    """Return a label as lower-case text. A number or a boolean becomes an integer's digits."""
    if isinstance(label, str):
        return unicodedata.normalize("NFKC", label).strip().casefold()
    return str(int(label))
