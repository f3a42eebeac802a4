"""The warnings and errors that fastcv adds to scikit-learn's."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import sep
from pathlib import Path
from types import FrameType
from typing import Any, SupportsIndex

from fastcv.pickles.format import is_fastcvs_own, pickled_as

# With the separator, a folder such as fastcv_examples is not taken for this package.
_PACKAGE_FOLDER = f"{Path(__file__).parent}{sep}"


class SlowPathWarning(UserWarning):
    """Refitting is about to take over a minute. The message gives the reason and the time.

    Parameters
    ----------
    *args
        The message, as for any warning.

    Examples
    --------
    >>> import fastcv, warnings
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", fastcv.SlowPathWarning)  # the wait is expected
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return _reduce_exception(self, "SlowPathWarning")


class NoFastPathError(ValueError):
    """No fast engine takes this work, and `engine="fast"` or a Dask X rules out refitting.

    Parameters
    ----------
    *args
        The message, which gives the reason.

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> try:
    ...     fastcv.evaluate(DecisionTreeRegressor(), X, y, engine="fast")
    ... except fastcv.NoFastPathError as error:
    ...     print("DecisionTreeRegressor" in str(error))
    True
    """

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return _reduce_exception(self, "NoFastPathError")


def _reduce_exception(exception: Exception, kind: str) -> Any:
    """Return how to pickle a public exception. A user's subclass is pickled as usual."""
    if not is_fastcvs_own(exception):
        return exception.__reduce__()
    return pickled_as(kind, *exception.args, state=vars(exception))


class Declined(Exception):
    """An engine can't take this work, so it is refitted. The message is shown to the user."""


class NeedsConvergedRefit(Declined):
    """The engine could give the scores but not all that is asked, so the refits must converge."""


class BadData(Declined):
    """The estimator refuses these values.

    If every candidate and most folds would fail, so does the call.
    """


@contextmanager
def declining(what: str) -> Iterator[None]:
    """Turn an error in the block into `Declined`, with `what` in front of its message.

    If the error is the user's, the refits meet it again and report it.
    """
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
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
