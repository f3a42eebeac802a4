"""Runs a command. A mistake gets one line on stderr and exit status 2."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from fastcv.cli.arguments import make_parser
from fastcv.cli.terminal import printable

_EXIT_MISTAKE = 2
# As a shell reports a signal: 128, plus the number of SIGINT or SIGPIPE.
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141
# scikit-learn quotes these lines in its reports of failed fits. The error itself follows them.
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(  .*\n)+")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that the arguments name, and return the exit status."""
    args = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run_command(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as `head` does, so Python's last flush must go elsewhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_BROKEN_PIPE
    except ExceptionGroup as group:
        _print_errors(group.exceptions)
        return _EXIT_MISTAKE
    except (ValueError, TypeError, OSError, MemoryError, ImportError) as error:
        _print_errors([error])
        return _EXIT_MISTAKE
    return 0


def _run_command(args: Namespace) -> None:
    """Run the command, and print each distinct warning once, on one line."""
    shown: set[str] = set()

    def show_warning(message: Warning | str, *_: object, **__: object) -> None:
        line = _one_line(message)
        if line not in shown:
            shown.add(line)
            print(f"fastcv: warning: {line}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        # A command's module is imported only now, so that --help is quick.
        import_module(f"fastcv.cli.{args.command}").command(args)


def _print_errors(errors: Sequence[Exception]) -> None:
    for error in errors:
        print(f"fastcv: error: {_one_line(error)}", file=sys.stderr)


def _one_line(message: Exception | str) -> str:
    """Return an error or a warning as one line that is safe to print."""
    if isinstance(message, OSError) and message.filename and message.strerror:
        message = f"{message.filename}: {message.strerror}"
    text = _TRACEBACK.sub("", str(message))
    return printable(" ".join(text.split()))
