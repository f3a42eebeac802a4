"""Tells whether someone is watching this process."""

import multiprocessing
import sys


def in_notebook() -> bool:
    """Return whether this process is a Jupyter kernel, without importing IPython."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def is_watched() -> bool:
    """Return whether this process writes to a terminal or a notebook, and is not a worker."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    is_worker = multiprocessing.parent_process() is not None
    return (on_terminal or in_notebook()) and not is_worker
