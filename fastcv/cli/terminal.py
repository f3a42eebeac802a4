"""Makes text from a user's file safe to print."""

from __future__ import annotations

import re

# Control codes, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(*lines: str) -> str:
    """Join the lines, with whatever a terminal would obey spelled out, as in `\\x1b`."""
    return "\n".join(_CONTROL.sub(_escape, line) for line in lines)


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0]).strip("'")
