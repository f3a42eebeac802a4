"""Parses the command line. A command's own module is imported only when it runs."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from fastcv import __version__


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="fastcv", description="Cross-validation for about the cost of one fit."
    )
    parser.add_argument("--version", action="version", version=f"fastcv {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="time exact cross-validation beside the naive loop")
    parser.parse_args(argv)
    from fastcv.cli.demo import run_demo

    try:
        run_demo()
    except KeyboardInterrupt:
        return 130
    return 0
