"""Reads ARFF, through the private copy of liac-arff that scikit-learn ships."""

from __future__ import annotations

import re
from typing import Any

from sklearn.externals import _arff

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
"""A regular expression for a string in single or double quotes, with backslash escapes."""
_NAME = rf"(?P<name>{QUOTED}|[^ {{]++)"
_TYPE = r"\{(?P<categories>.+)\}|(?P<type>numeric|real|integer|string|date)\b.*"
# A line such as "@attribute age numeric" or "@attribute 'eye colour' {blue, brown}".
_ATTRIBUTE = re.compile(rf"\S+ +{_NAME} *(?:{_TYPE})", re.IGNORECASE)
# An error quotes the bad line, which can be very long.
_MAX_MESSAGE_CHARACTERS = 200


class _Decoder(_arff.ArffDecoder):
    """Replaces the library's reading of attributes, which lacks dates and truncates integers."""

    def _decode_attribute(self, line: str) -> tuple[tuple[str, str], str | list[str]]:
        """Return the attribute's name and declared type, and how the library is to read its cells.

        The pair stands where the library expects the name alone, which it hands back unread.
        """
        match = _ATTRIBUTE.fullmatch(line)
        if match is None:
            raise _arff.BadAttributeType
        name = _arff._unquote(match["name"])
        if match["categories"]:
            return (name, "nominal"), _arff._parse_values(match["categories"].strip())
        declared_type = match["type"].lower()
        if declared_type in ("date", "string"):
            return (name, declared_type), "STRING"
        return (name, declared_type), "REAL"


def decode(lines: list[str]) -> tuple[list[tuple[str, str]], list[list[Any]]]:
    """Return each attribute's name and type, and the rows. A bad line raises `ValueError`."""
    try:
        content = _Decoder().decode(lines)
    except _arff.ArffException as error:
        # The error's own `str` would take a cell's % for a format.
        message = error.message.replace("%d", str(error.line), 1)
        raise ValueError(message[:_MAX_MESSAGE_CHARACTERS]) from None
    attributes = [name_and_type for name_and_type, _ in content["attributes"]]
    return attributes, content["data"]
