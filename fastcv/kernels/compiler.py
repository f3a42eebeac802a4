"""`@kernel`: compile a function on first use, for the one signature in its annotations.

Kernels are serial and release the GIL; `fastcv.blocks` runs them on threads. Numba's own
`parallel=True` can abort the process after a fork or under two Python threads.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, TypeVar, cast

import numba
from numba import types
from numba.core import event

from fastcv.arrays import Array
from fastcv.errors import Declined
from fastcv.forks import across_forks
from fastcv.kernels import read_only
from fastcv.screen import is_watched

# Listed one by one: `fastmath=True` would also assume that NaN and infinity never occur.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
_OPTIONS["no_cfunc_wrapper"] = True  # nothing calls a kernel from C, and it would be compiled too
# Kernels use vector instructions, so they can't run as plain Python.
_NO_COMPILER = "NUMBA_DISABLE_JIT is set, and fastcv's kernels run only when compiled"


def _array(dtype: Any, ndim: int, readonly: bool = True) -> Any:
    # A read-only parameter takes writable arrays too, so one signature serves both.
    return types.Array(dtype, ndim, "C", readonly=readonly)


Vector = Annotated[Array, _array(types.float64, 1)]
Matrix = Annotated[Array, _array(types.float64, 2)]
Stack = Annotated[Array, _array(types.float64, 3)]
Matrix32 = Annotated[Array, _array(types.float32, 2)]
Indices = Annotated[Array, _array(types.int64, 1)]
Labels = Annotated[Array, _array(types.int32, 2)]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

_PACKAGE = Path(__file__).parents[1]
Function = TypeVar("Function", bound=Callable[..., Any])
_compiling = threading.Lock()
# A fork waits for a compilation in another thread, whose locks the child could never release.
across_forks(_compiling)


def _kernel_files() -> list[Path]:
    """The shared kernels and each family's, which are in a module or package called `kernels`."""
    return sorted([*_PACKAGE.rglob("kernels/*.py"), *_PACKAGE.rglob("kernels.py")])


@functools.cache
def _source_digest() -> str:
    """Changes with any kernel's source. Numba's cache alone misses edits to a callee's file."""
    sources = b"".join(path.read_bytes() for path in _kernel_files())
    return hashlib.sha256(sources).hexdigest()[:12]


class _Notice(event.Listener):
    """Tells whoever is watching why a call is slow, once. Loading from the cache is no event."""

    said = False

    def on_start(self, _: Any) -> None:
        if not self.said and is_watched():
            print("fastcv is compiling, which takes some seconds, once.", file=sys.stderr)
        self.said = True

    def on_end(self, _: Any) -> None:
        pass


_notice = _Notice()


class Kernel:
    """A function that is compiled, or loaded from Numba's cache, when it is first called."""

    def __init__(self, function: Callable[..., Any], variant: str = "", **options: Any) -> None:
        self.function = function
        self._variant = variant
        self._options = _OPTIONS | options
        self.name = function.__name__
        self.__module__ = function.__module__
        self.__doc__ = function.__doc__
        self._compiled: Any = None

    def __call__(self, *args: Any) -> Any:
        try:
            return (self._compiled or self.compiled())(*args)
        except SystemError as error:
            # Numba runs Python to return an array, and wraps a Ctrl-C that was waiting for that.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    def __reduce__(self) -> str:
        return self.name

    def compiled(self) -> Any:
        with _compiling:
            if self._compiled is None:
                self._compiled = self._compile()
        return self._compiled

    def _compile(self) -> Any:
        if jit_is_off():
            raise Declined(_NO_COMPILER)
        hints = inspect.get_annotations(self.function, eval_str=True)
        del hints["return"]
        signature: Any = tuple(
            _SCALARS.get(hint) or hint.__metadata__[0] for hint in hints.values()
        )
        # Numba names its cache files after the function.
        self.function.__qualname__ = f"{self.name}{self._variant}_{_source_digest()}"
        if loaded := read_only.load(self.function, signature, self._options):
            return loaded
        try:
            with event.install_listener("numba:compile", _notice):
                return numba.njit(signature, cache=True, **self._options)(self.function)
        except Exception:
            # There is nowhere to write, or a cache file is damaged. A fault in the kernel
            # itself is raised again below. Emptying the index lets the next process cache anew.
            with contextlib.suppress(Exception):
                numba.njit(cache=True)(self.function).recompile()
            return numba.njit(signature, **self._options)(self.function)


def jit_is_off() -> bool:
    return bool(getattr(numba.config, "DISABLE_JIT", False))


def require_compiler(user: str) -> None:
    """For work that has no refit to fall back on."""
    if jit_is_off():
        raise ValueError(f"{user} can't run: {_NO_COMPILER}. Unset that variable.")


def kernel(function: Function) -> Function:
    """Decorate a function that Python calls."""
    return cast(Function, Kernel(function))


def strict_kernel(function: Function) -> Function:
    """`kernel`, for arithmetic that must be rounded just as it is written."""
    return cast(Function, Kernel(function, fastmath=False))


def specialise(template: Function, *subroutines: Any) -> Function:
    """A kernel from a plain function, whose module's calls by these subroutines' names go to them.

    The result must be given the template's name in the subroutines' module, where pickle and
    `all_kernels` look for it. It is a copy with other globals: Numba can't cache a closure.
    """
    home = import_module(subroutines[0].__module__)
    shared = template.__globals__
    scope = {**shared, **{one.__name__: one for one in subroutines}, "__name__": home.__name__}

    def copy(function: Any) -> Any:
        result = FunctionType(function.__code__, scope)
        result.__annotations__ = function.__annotations__
        return result

    for name, member in shared.items():
        if hasattr(member, "py_func") and member.__module__ == template.__module__:
            scope[name] = subroutine(copy(member.py_func))
    source = home.__name__.encode() + Path(inspect.getfile(home)).read_bytes()
    return cast(Function, Kernel(copy(template), f"_{hashlib.sha256(source).hexdigest()[:12]}"))


def all_kernels() -> list[Kernel]:
    names = [
        ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)
        for path in _kernel_files()
    ]
    members = (value for name in names for value in vars(import_module(name)).values())
    return list(dict.fromkeys(member for member in members if isinstance(member, Kernel)))


def subroutine(function: Function) -> Function:
    """Decorate a function that only kernels call, and that allocates nothing.

    It is compiled without reference counts: their atomic updates would cost more than a row.
    """
    options = {**_OPTIONS, "no_cpython_wrapper": True}
    options["_nrt"] = False
    return cast(Function, numba.njit(**options)(function))


def allocating(function: Function) -> Function:
    """Decorate a function that only kernels call, and that makes arrays."""
    options = {**_OPTIONS, "no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(function))
