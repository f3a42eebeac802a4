"""Warning filters that hold for one thread, as those of `warnings.catch_warnings` hold for all.

Each filter's category is a marker, which matches a warning only where the running thread has asked
for it. The markers are in `warnings.filters` while any thread needs them.
"""

from __future__ import annotations

import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from fastcv.forks import across_forks


class _ThisThread(threading.local):
    rules: tuple[Rule, ...] = ()
    matches: Callable[[type], bool] = frozenset[type]().__contains__


class _Marker(type):
    # Python code here would let another thread free the list of filters that CPython is reading.
    __subclasscheck__: Any = property(attrgetter("this_thread.matches"))
    this_thread: _ThisThread


class _Raised(Warning, metaclass=_Marker):
    this_thread = _ThisThread()


class _Ignored(Warning, metaclass=_Marker):
    this_thread = _ThisThread()


class _IgnoredByMessage(Warning, metaclass=_Marker):
    this_thread = _ThisThread()


class Rule(NamedTuple):
    marker: Any
    categories: tuple[type, ...]
    message: str


_lock = threading.RLock()
_open_blocks: list[Any] = []
"""For each open block of any thread, the list of filters that it began with."""
across_forks(_lock)


def ignoring(*categories: type[Warning], message: str = "") -> AbstractContextManager[None]:
    """Ignore these warnings in this thread, by default all. `message` is a regular expression."""
    marker = _IgnoredByMessage if message else _Ignored
    return following(Rule(marker, categories or (Warning,), message))


def raising(*categories: type[Warning]) -> AbstractContextManager[None]:
    """Raise these warnings as errors in this thread."""
    return following(Rule(_Raised, categories, ""))


def current_rules() -> tuple[Rule, ...]:
    """This thread's rules, for a worker to follow."""
    return _Raised.this_thread.rules


@contextmanager
def following(*rules: Rule) -> Iterator[None]:
    """Add these rules to this thread's. Later ones win."""
    outer = current_rules()
    try:
        _set_rules(outer + rules)
        with _markers_installed():
            yield
    finally:
        _set_rules(outer)


def _set_rules(rules: tuple[Rule, ...]) -> None:
    for marker in (_Raised, _Ignored, _IgnoredByMessage):
        marker.this_thread.rules = rules
        marker.this_thread.matches = _matcher(marker, rules)


@functools.cache
def _matcher(marker: Any, rules: tuple[Rule, ...]) -> Callable[[type], bool]:
    @functools.cache
    def matches(category: type) -> bool:
        """Whether the innermost rule for this category has this marker."""
        for rule in reversed(rules):
            # A rule with a message leaves other messages to the outer rules.
            if issubclass(category, rule.categories) and (
                rule.marker is marker or not rule.message
            ):
                return rule.marker is marker
        return False

    return matches


@contextmanager
def _markers_installed() -> Iterator[None]:
    if getattr(sys.flags, "context_aware_warnings", False):  # each thread has its own filters
        with warnings.catch_warnings():
            _install()
            yield
        return
    with _lock:
        _open_blocks.append(warnings.filters)
        _install()
    try:
        yield
    finally:
        with _lock:
            first = _open_blocks.pop()
            if not _open_blocks:
                # Another thread's `catch_warnings` may have put the first list aside for now.
                _remove_markers(first)
                _remove_markers(warnings.filters)


def _install() -> None:
    """Put the markers first. Adding a filter also makes Python forget what it has shown."""
    leading = takewhile(_is_marker, list(warnings.filters))
    in_place = {(getattr(entry[1], "pattern", ""), entry[2]) for entry in leading}
    by_message = [(rule.message, rule.marker) for rule in current_rules() if rule.message]
    for message, marker in [("", _Raised), ("", _Ignored), *by_message]:
        # Appending leaves a filter where it is. Moving it would hide it from others for a moment.
        stays = (message, marker) in in_place
        action: Any = "error" if marker is _Raised else "ignore"
        warnings.filterwarnings(action, message, marker, append=stays)


def _is_marker(entry: Any) -> bool:
    return isinstance(entry[2], _Marker)


def _remove_markers(filters: Any) -> None:
    for entry in list(filter(_is_marker, filters)):
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(entry)
