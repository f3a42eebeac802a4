"""Runs a command. A mistake gets one line on stderr and exit status 2."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from fastcv.cli.arguments import make_parser
from fastcv.cli.terminal import printable


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    said: set[str] = set()

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        if (line := _one_line(message)) not in said:
            said.add(line)
            print(f"fastcv: warning: {line}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            # A command's module is imported only now, so that --help is quick.
            import_module(f"fastcv.cli.{args.command}").command(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, TypeError, OSError, MemoryError, ImportError, ExceptionGroup) as error:
        for each in error.exceptions if isinstance(error, ExceptionGroup) else [error]:
            print(f"fastcv: error: {_one_line(each)}", file=sys.stderr)
        return 2
    return 0


def _one_line(message: object) -> str:
    if isinstance(message, OSError) and message.filename and message.strerror:
        message = f"{message.filename}: {message.strerror}"
    return printable(" ".join(str(message).split()))
