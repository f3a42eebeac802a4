"""The positive class of two, where the user names none."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any

_AFFIRMATIVE = {"yes", "true", "positive"}
# A letter is affirmative only beside its opposite: T may be a tumour, or a treatment.
_OPPOSITES = ({"0", "1"}, {"-1", "1"}, {"n", "y"}, {"f", "t"})
_AFFIRMATIVE_BESIDE_ITS_OPPOSITE = {"1", "y", "t"}


def default_positive(labels: Sequence[Any], counts: Sequence[int]) -> int:
    """The position of the label that says yes, or else of the rarer. A tie goes to the second."""
    words = [_as_word(label) for label in labels]
    affirmative = _AFFIRMATIVE_BESIDE_ITS_OPPOSITE if set(words) in _OPPOSITES else _AFFIRMATIVE
    for position, word in enumerate(words):
        if word in affirmative:
            return position
    return int(counts[1] <= counts[0])


def _as_word(label: Any) -> str:
    if isinstance(label, str):
        return unicodedata.normalize("NFKC", label).strip().casefold()
    return str(int(label))
