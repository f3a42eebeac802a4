"""Whether someone is watching this process."""

import multiprocessing
import sys


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def is_watched() -> bool:
    """On a terminal or in a notebook, and not in a worker."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    return (on_terminal or in_notebook()) and multiprocessing.parent_process() is None
