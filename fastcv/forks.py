"""Keeps a lock usable in a forked child."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threading import Lock, RLock


def hold_across_forks(lock: Lock | RLock, in_child: Callable[[], None] | None = None) -> None:
    """Hold the lock during every fork, so that no other thread has it when the child starts.

    `in_child` is called in each child, after the lock has been released there.
    """
    if not hasattr(os, "register_at_fork"):  # Windows can't fork
        return
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    if in_child is not None:
        os.register_at_fork(after_in_child=in_child)
