"""Parses the parameters in --model and --grid. They are read as literals, and never evaluated.

Throughout, `flag_text` is all that was typed for the flag, for messages.
"""

from __future__ import annotations

import ast
import math
import re
from typing import Any

_BARE_WORD = re.compile(r"[A-Za-z_][\w-]*")
_CONSTANTS = {"inf": math.inf, "true": True, "false": False, "none": None}


def parse_parameters(assignments: str, flag_text: str) -> dict[str, Any]:
    """Return the parameters in text such as "kernel=rbf,C=10"."""
    call = _parse_expression(f"f({assignments})", flag_text)
    # A keyword without a name is `**something`.
    if not isinstance(call, ast.Call) or call.args or not all(kw.arg for kw in call.keywords):
        raise ValueError(f"write the parameters in {flag_text!r} as name=value,name=value")
    return {str(keyword.arg): _read_value(keyword.value, flag_text) for keyword in call.keywords}


def parse_grid(flag_texts: list[str]) -> dict[str, list[Any]]:
    """Return each parameter's values, from uses of --grid such as "C=0.1,1,10"."""
    grid = {}
    for flag_text in flag_texts:
        name, _, values = flag_text.partition("=")
        name = name.strip()
        expression = _parse_expression(f"[{values}]", flag_text)
        if not (name.isidentifier() and isinstance(expression, ast.List) and expression.elts):
            raise ValueError(f"write --grid {flag_text} as name=value,value,...")
        if name in grid:
            raise ValueError(f"--grid names {name} twice; list all its values in one flag")
        grid[name] = [_read_value(node, flag_text) for node in expression.elts]
    return grid


def _parse_expression(source: str, flag_text: str) -> ast.expr:
    """Return the syntax tree of a Python expression, without running it."""
    try:
        return ast.parse(source, mode="eval").body
    except SyntaxError:
        raise ValueError(f"can't read the parameters in {flag_text!r}") from None


def _read_value(node: ast.expr, flag_text: str) -> Any:
    """Return the value of a Python literal, or of a bare word such as `rbf`, `inf` or `true`."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        word = ast.unparse(node).replace(" - ", "-")  # Python reads newton-cg as a subtraction
    if not _BARE_WORD.fullmatch(word):
        raise ValueError(f"{word} in {flag_text!r} is not a number, a word or another literal")
    return _CONSTANTS.get(word, word)
