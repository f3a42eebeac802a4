"""Text from a user's file, made safe to print."""

from __future__ import annotations

import re

# Control codes, and the marks that reorder a line.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(*lines: str) -> str:
    """The lines, with whatever a terminal would obey spelled out, as in `\\x1b`."""
    return "\n".join(_CONTROL.sub(lambda code: ascii(code[0])[1:-1], line) for line in lines)
