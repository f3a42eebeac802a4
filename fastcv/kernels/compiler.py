"""`@kernel`: compile a function on first use, for the one signature in its annotations.

Kernels are serial and release the GIL; `fastcv.blocks` runs them on threads. Numba's own
`parallel=True` can abort the process after a fork or under two Python threads.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import re
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba import types
from numba.core import cgutils, event

from fastcv.arrays import Array
from fastcv.errors import Declined
from fastcv.forks import hold_across_forks
from fastcv.kernel_cache import PACKAGE, kernel_files, source_digest
from fastcv.kernels import read_only
from fastcv.screen import is_watched

# The files that reach into Numba's compiler, and the releases on which they have been tested. With
# any other release they are not even imported, and compiling takes about twice as long.
_PIPELINE_FILES = ("pipeline", "in_line")
_OLDEST_TESTED = (0, 61)
_NEWEST_TESTED = (0, 68)
_RELEASE = tuple(int(part) for part in re.findall(r"\d+", numba.__version__)[:2])
HAS_OWN_PIPELINE = _OLDEST_TESTED <= _RELEASE <= _NEWEST_TESTED
if HAS_OWN_PIPELINE:
    from fastcv.kernels import pipeline

# Listed one by one: `fastmath=True` would also assume that NaN and infinity never occur.
_FAST_MATH = {"reassoc", "contract", "nsz"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
_OPTIONS["no_cfunc_wrapper"] = True  # nothing calls a kernel from C, and it would be compiled too
# Kernels use vector instructions, so they can't run as plain Python.
_NO_COMPILER = "NUMBA_DISABLE_JIT is set, and fastcv's kernels run only when compiled"


def _array(dtype: Any, ndim: int, readonly: bool = True) -> Any:
    """Return Numba's type of a C-ordered array. A read-only one accepts writable arrays too."""
    return types.Array(dtype, ndim, "C", readonly=readonly)


Vector = Annotated[Array, _array(types.float64, 1)]
Matrix = Annotated[Array, _array(types.float64, 2)]
Stack = Annotated[Array, _array(types.float64, 3)]
Matrix32 = Annotated[Array, _array(types.float32, 2)]
Indices = Annotated[Array, _array(types.int64, 1)]
Labels = Annotated[Array, _array(types.int32, 2)]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

Function = TypeVar("Function", bound=Callable[..., Any])
Record = TypeVar("Record", bound=tuple)
_compiling = threading.RLock()  # a kernel may need a shared subroutine compiled
# A fork waits for a compilation in another thread, whose locks the child could never release.
hold_across_forks(_compiling)


def _type_of(hint: Any) -> Any:
    """Return Numba's type for an annotation."""
    return _SCALARS.get(hint) or hint.__metadata__[0]


def numba_type_of(record_class: Any) -> Any:
    """Return Numba's type of a `NamedTuple` whose fields are annotated as a kernel's are.

    A kernel takes such a record only once it is `frozen`.
    """
    hints = inspect.get_annotations(record_class, eval_str=True)
    return types.NamedTuple([_type_of(hint) for hint in hints.values()], record_class)


def frozen(record: Record) -> Record:
    """Return a `NamedTuple` with its arrays read-only and in C order, as its type has them."""
    fields = []
    for field in record:
        if isinstance(field, np.ndarray):
            field = np.ascontiguousarray(field).view()
            field.flags.writeable = False
        fields.append(field)
    return type(record)(*fields)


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
        if HAS_OWN_PIPELINE:
            self._options["pipeline_class"] = pipeline.KernelCompiler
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
        """Return Numba's dispatcher, which the first thread to ask compiles or loads."""
        with _compiling:
            if self._compiled is None:
                self._compiled = self._compile()
        return self._compiled

    def signature(self) -> Any:
        """Return Numba's types of the parameters, from the function's annotations."""
        hints = inspect.get_annotations(self.function, eval_str=True)
        del hints["return"]
        return tuple(_type_of(hint) for hint in hints.values())

    def _compile(self) -> Any:
        """Compile the signature, or load it from a cache."""
        check_compiler()
        signature = self.signature()
        # Numba names its cache files after the function.
        self.function.__qualname__ = f"{self.name}{self._variant}_{source_digest()}"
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


class SharedSubroutine(Kernel):
    """A long subroutine that returns and raises nothing, compiled and cached once for all kernels.

    They call it by a symbol, and so hold no copy of it. That needs `HAS_OWN_PIPELINE`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, _nrt=False)
        self._symbol = f"{function.__module__}.{self.name}"
        if HAS_OWN_PIPELINE:
            pipeline.symbol_loaders[self._symbol] = self.load

    def load(self) -> None:
        """Compile or load the code, and give LLVM its address."""
        (result,) = self.compiled().overloads.values()
        address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        llvmlite.binding.add_symbol(self._symbol, address)

    def typed_call(self) -> tuple[Any, Callable[..., Any]]:
        """Return what an intrinsic that calls it must: its signature, and what emits the call."""
        self.load()

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            convention = context.call_conv
            function_type = convention.get_function_type(types.none, signature.args)
            function = cgutils.get_or_insert_function(builder.module, function_type, self._symbol)
            convention.call_function(builder, function, types.none, signature.args, args)
            return context.get_dummy_value()

        return types.none(*self.signature()), generate


def jit_is_off() -> bool:
    """Return whether the user has switched Numba's compiler off."""
    return bool(getattr(numba.config, "DISABLE_JIT", False))


def check_compiler() -> None:
    """Raise `Declined` if the compiler is off, so that the work is refitted."""
    if jit_is_off():
        raise Declined(_NO_COMPILER)


def require_compiler(user: str) -> None:
    """Raise `ValueError` if the compiler is off. `user` names work that can't be refitted."""
    if jit_is_off():
        raise ValueError(f"{user} can't run: {_NO_COMPILER}. Unset that variable.")


def kernel(function: Function) -> Function:
    """Decorate a function that Python calls."""
    return cast(Function, Kernel(function))


def strict_kernel(function: Function) -> Function:
    """Decorate like `kernel`, for arithmetic that must be rounded just as it is written."""
    return cast(Function, Kernel(function, fastmath=False))


def specialise(template: Function, *subroutines: Any) -> Function:
    """Return a kernel made from `template`, in which these subroutines replace their namesakes.

    That is how one loop is compiled for several losses. Numba can't cache a closure, so the
    template and the subroutines of its module are copied, with other globals. The result must be
    given the template's name in the subroutines' module, where pickle and `all_kernels` look.
    """
    target_module = import_module(subroutines[0].__module__)
    scope = {
        **template.__globals__,
        **{function.__name__: function for function in subroutines},
        "__name__": target_module.__name__,
    }

    def copy_into_scope(function: Any) -> Any:
        copy = FunctionType(function.__code__, scope)
        copy.__annotations__ = function.__annotations__
        return copy

    for name, member in template.__globals__.items():
        if hasattr(member, "py_func") and member.__module__ == template.__module__:
            scope[name] = subroutine(copy_into_scope(member.py_func))
    source = target_module.__name__.encode() + Path(inspect.getfile(target_module)).read_bytes()
    variant = f"_{hashlib.sha256(source).hexdigest()[:12]}"
    return cast(Function, Kernel(copy_into_scope(template), variant))


def all_kernels() -> list[Kernel]:
    """Import every file of kernels, and return the kernels in them."""
    names = [
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for path in kernel_files()
        if path.stem not in _PIPELINE_FILES
    ]
    members = (value for name in names for value in vars(import_module(name)).values())
    return list(dict.fromkeys(member for member in members if isinstance(member, Kernel)))


def subroutine(function: Function) -> Function:
    """Decorate a function that only kernels call, and that allocates nothing.

    It is compiled without reference counts: their atomic updates would cost more than a row.
    """
    return _for_kernels_only(function, {**_OPTIONS, "_nrt": False})


def allocating(function: Function) -> Function:
    """Decorate a function that only kernels call, and that makes arrays."""
    return _for_kernels_only(function, _OPTIONS)


def _for_kernels_only(function: Function, options: dict[str, Any]) -> Function:
    """Return a dispatcher that compiles the function with no entry for Python."""
    options = {**options, "no_cpython_wrapper": True}
    if HAS_OWN_PIPELINE:
        return cast(Function, pipeline.Subroutine(function, options))
    return cast(Function, numba.njit(**options)(function))
