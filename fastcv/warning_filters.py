"""Warning filters that hold for one thread, whereas `warnings.catch_warnings` holds for all.

Python matches a filter with `issubclass(warning's category, filter's category)`. The category of
each filter here is a *marker*: a class whose `issubclass` answers from the rules of the running
thread. So the filter is there for all threads, and matches only in those that asked for it. The
markers are in `warnings.filters` for as long as any thread needs them.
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

from fastcv.forks import hold_across_forks


class _ThreadState(threading.local):
    """What one marker knows in the running thread."""

    rules: tuple[Rule, ...] = ()
    """All of the thread's rules, the outermost first."""
    matches: Callable[[type], bool] = frozenset[type]().__contains__
    """Says whether the marker applies to a category of warning. By default it applies to none."""


class _Marker(type):
    """The metaclass that makes `issubclass(category, marker)` call the thread's `matches`."""

    # Python code here would let another thread free the list of filters that CPython is reading.
    __subclasscheck__: Any = property(attrgetter("this_thread.matches"))
    this_thread: _ThreadState


class _Raised(Warning, metaclass=_Marker):
    """Matches the warnings that the running thread raises as errors."""

    this_thread = _ThreadState()


class _Ignored(Warning, metaclass=_Marker):
    """Matches the warnings that the running thread ignores, whatever their message."""

    this_thread = _ThreadState()


class _IgnoredByMessage(Warning, metaclass=_Marker):
    """Matches the warnings that the running thread ignores if the filter's message fits too."""

    this_thread = _ThreadState()


class Rule(NamedTuple):
    """A thread's request to raise or to ignore some warnings."""

    marker: Any
    """The marker that stands for what is to be done."""
    categories: tuple[type, ...]
    message: str
    """A regular expression for the start of the message. An empty one matches all."""


_lock = threading.RLock()
_filters_of_open_blocks: list[Any] = []
"""For each open `with` block of any thread, the list of filters that it began with."""
hold_across_forks(_lock)


def ignoring(*categories: type[Warning], message: str = "") -> AbstractContextManager[None]:
    """Return a context in which this thread ignores these categories of warning, by default all.

    With a `message`, a regular expression, only the warnings that start with it are ignored.
    """
    marker = _IgnoredByMessage if message else _Ignored
    return following(Rule(marker, categories or (Warning,), message))


def raising(*categories: type[Warning]) -> AbstractContextManager[None]:
    """Return a context in which this thread raises these categories of warning as errors."""
    return following(Rule(_Raised, categories, message=""))


def current_rules() -> tuple[Rule, ...]:
    """Return this thread's rules, for a worker to pass to `following`."""
    return _Raised.this_thread.rules


@contextmanager
def following(*rules: Rule) -> Iterator[None]:
    """Add these rules to this thread's until the block ends. Later rules win over earlier ones."""
    outer_rules = current_rules()
    try:
        _set_rules(outer_rules + rules)
        with _markers_installed():
            yield
    finally:
        _set_rules(outer_rules)


def _set_rules(rules: tuple[Rule, ...]) -> None:
    """Make every marker answer from these rules in the running thread."""
    for marker in (_Raised, _Ignored, _IgnoredByMessage):
        marker.this_thread.rules = rules
        marker.this_thread.matches = _matcher(marker, rules)


@functools.cache
def _matcher(marker: type[Warning], rules: tuple[Rule, ...]) -> Callable[[type], bool]:
    """Return a function that says whether the innermost rule for a category has this marker."""

    @functools.cache
    def matches(category: type) -> bool:
        for rule in reversed(rules):
            if not issubclass(category, rule.categories):
                continue
            if rule.marker is marker:
                return True
            # A rule with a message leaves other messages to the outer rules.
            if not rule.message:
                return False
        return False

    return matches


@contextmanager
def _markers_installed() -> Iterator[None]:
    """Keep the markers in `warnings.filters` until the last such block of any thread ends."""
    if getattr(sys.flags, "context_aware_warnings", False):  # each thread has its own filters
        with warnings.catch_warnings():
            _install_markers()
            yield
        return
    with _lock:
        _filters_of_open_blocks.append(warnings.filters)
        _install_markers()
    try:
        yield
    finally:
        with _lock:
            earlier_filters = _filters_of_open_blocks.pop()
            if not _filters_of_open_blocks:
                # Another thread's `catch_warnings` may have put the earlier list aside for now.
                _remove_markers(earlier_filters)
                _remove_markers(warnings.filters)


def _install_markers() -> None:
    """Put the filters that this thread's rules need at the front of `warnings.filters`.

    Each is added even if it is there, as that makes Python forget which warnings it has shown.
    """
    already_in_front = set()
    for _action, pattern, marker, *_ in takewhile(_has_marker, list(warnings.filters)):
        already_in_front.add((getattr(pattern, "pattern", ""), marker))
    needed: list[tuple[str, type[Warning]]] = [("", _Raised), ("", _Ignored)]
    needed += [(rule.message, rule.marker) for rule in current_rules() if rule.message]
    for message, marker in needed:
        # Appending leaves a filter where it is. Moving it would hide it from others for a moment.
        stays = (message, marker) in already_in_front
        if marker is _Raised:
            warnings.filterwarnings("error", message, marker, append=stays)
        else:
            warnings.filterwarnings("ignore", message, marker, append=stays)


def _has_marker(entry: tuple[object, ...]) -> bool:
    """Return whether the category of an entry of `warnings.filters` is a marker."""
    _action, _message, category, *_ = entry
    return isinstance(category, _Marker)


def _remove_markers(filters: Any) -> None:
    """Remove the markers' entries from a list of filters, in place."""
    for entry in list(filter(_has_marker, filters)):
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(entry)
