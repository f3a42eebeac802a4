"""Keeps a lock usable in a forked child."""

import os
from collections.abc import Callable
from typing import Any


def across_forks(lock: Any, in_child: Callable[[], None] = lambda: None) -> None:
    """Hold the lock during every fork, so that no other thread has it when the child starts."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
        os.register_at_fork(after_in_child=in_child)
