"""Makes calls ahead of their turn, in any process, so that they leave no trace until accepted.

A refit touches two things that a process has only one of: NumPy's global random stream, and the
warnings. An attempt starts from a given state of the stream, and records its end and its warnings.
"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context, get_config

from fastcv.errors import warn


class Stream(NamedTuple):
    """A state of NumPy's global Mersenne Twister. Equal states compare equal."""

    key: bytes
    position: int
    has_gaussian: int
    gaussian: float

    @classmethod
    def now(cls) -> Stream:
        """Return the state of the global stream."""
        return cls._of(np.random.get_state())

    def install(self) -> None:
        """Put the global stream in this state, unless it is already."""
        if self != Stream.now():
            np.random.set_state(self._for_numpy())

    def after(self, n_words: int) -> Stream:
        """Return the state that follows so many draws of 32 bits."""
        if n_words == 0:
            return self
        generator = np.random.RandomState(0)
        generator.set_state(self._for_numpy())
        generator.randint(2**32, size=n_words, dtype=np.uint32)
        return self._of(generator.get_state())

    @classmethod
    def _of(cls, state: Any) -> Stream:
        _, key, position, has_gaussian, gaussian = state
        return cls(key.tobytes(), position, has_gaussian, gaussian)

    def _for_numpy(self) -> Any:
        key = np.frombuffer(self.key, dtype=np.uint32)
        return "MT19937", key, self.position, self.has_gaussian, self.gaussian


def has_usual_stream() -> bool:
    """Return whether the global stream is one that `Stream` can hold, as it is unless replaced."""
    generator = np.random.get_bit_generator()  # type: ignore[attr-defined]
    return type(generator) is np.random.MT19937


class Settings(NamedTuple):
    """What a fit reads from its thread and its process."""

    config: dict[str, Any]
    float_errors: Any
    stream: Stream

    @classmethod
    def with_stream(cls, stream: Stream) -> Settings:
        """Return this thread's settings, for calls that start at `stream`."""
        return cls(get_config(), np.geterr(), stream)


class _Warned(NamedTuple):
    """A warning, in the order of the arguments of `warnings.warn_explicit`."""

    message: Any
    category: type[Warning]
    filename: str
    lineno: int
    module: str | None


class Attempt(NamedTuple):
    """What some consecutive calls gave and did."""

    results: list[Any]
    seconds: float
    start: Stream
    end: Stream
    warned: list[_Warned]

    def accept(self) -> bool:
        """Issue the warnings and move the stream on, as if the calls had been made here and now.

        Returns False if they would have gone otherwise: the stream is not where they started, or
        the caller's filters make one of their warnings an error.
        """
        if self.start != Stream.now():
            return False
        try:
            for warned in self.warned:
                if (warned.module or "").startswith("joblib.externals."):
                    warn(warned.message, warned.category)  # it was meant for fastcv's caller
                elif warned.module is None:
                    warnings.warn_explicit(*warned[:-1])
                else:
                    warnings.warn_explicit(*warned)
        except Warning:
            return False
        self.end.install()
        return True


def attempt(
    function: Callable[..., Any], calls: Sequence[Sequence[Any]], settings: Settings
) -> Attempt | None:
    """Call the function with each list of arguments. Return None if any call raises an error."""
    own_stream = Stream.now()
    started = time.perf_counter()
    try:
        settings.stream.install()
        with (
            config_context(**settings.config),
            np.errstate(**settings.float_errors),
            warnings.catch_warnings(record=True, action="always") as caught,
        ):
            results = [function(*arguments) for arguments in calls]
        end = Stream.now()
    except Exception:
        return None
    finally:
        own_stream.install()
    return Attempt(
        results=results,
        seconds=time.perf_counter() - started,
        start=settings.stream,
        end=end,
        warned=_with_modules(caught),
    )


def _with_modules(caught: Sequence[warnings.WarningMessage]) -> list[_Warned]:
    """Return the warnings, each with the name of its module, which a filter may ask for."""
    if not caught:
        return []
    module_of_file = {}
    for name, module in list(sys.modules.items()):
        if type(module) is type(sys):  # a lazy module would be loaded by a look at it
            module_of_file[vars(module).get("__file__")] = name
    return [
        _Warned(
            one.message, one.category, one.filename, one.lineno, module_of_file.get(one.filename)
        )
        for one in caught
    ]
