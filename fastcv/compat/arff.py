"""ARFF, through the private copy of liac-arff that scikit-learn ships."""

from __future__ import annotations

import re
from typing import Any

from sklearn.externals import _arff

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TYPES = r"\{(.+)\}|(numeric|real|integer|string|date)\b.*"
_ATTRIBUTE = re.compile(rf"\S+ +({QUOTED}|[^ {{]++) *(?:{_TYPES})", re.IGNORECASE)


class _Decoder(_arff.ArffDecoder):
    """The library's own reading of an attribute lacks dates, and cuts fractions off integers."""

    def _decode_attribute(self, line: str) -> tuple[Any, Any]:
        if not (found := _ATTRIBUTE.fullmatch(line)):
            raise _arff.BadAttributeType
        name = _arff._unquote(found[1])
        if found[2]:
            return (name, "nominal"), _arff._parse_values(found[2].strip())
        kind = found[3].lower()
        return (name, kind), "STRING" if kind in ("date", "string") else "REAL"


def decode(lines: list[str]) -> tuple[list[tuple[str, str]], list[list[Any]]]:
    """Return each attribute's name and type, and the rows. A bad line is a ValueError."""
    try:
        content = _Decoder().decode(lines)
    except _arff.ArffException as error:
        # Its own `str` would take a cell's % for a format.
        raise ValueError(error.message.replace("%d", str(error.line), 1)[:200]) from None
    return [declared for declared, _ in content["attributes"]], content["data"]
