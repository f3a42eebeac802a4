"""The warnings and errors that fastcv adds to scikit-learn's."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parent / "_")[:-1]


class SlowPathWarning(UserWarning):
    """Refitting is about to take over a minute. The message gives the reason and the time."""


class NoFastPathError(ValueError):
    """No fast engine takes this work, and `engine="fast"` or a Dask X rules out refitting."""


class Declined(Exception):
    """An engine can't take this work, so it is refitted. The message is shown to the user."""


class NeedsOracle(Declined):
    """The engine could give the scores but not all that is asked, so the refits must converge."""


class BadData(Declined):
    """The estimator refuses these values. If every candidate and most folds would fail, so does
    the call."""


@contextmanager
def declining(what: str) -> Iterator[None]:
    """Decline on any error. If it is the user's, the refits meet it again and report it."""
    try:
        yield
    except (Declined, MemoryError):
        raise
    except Exception as error:
        raise Declined(f"{what}: {error}") from error


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the first caller outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, category, stacklevel=level)
