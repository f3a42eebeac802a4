"""Numba's compiler, changed so that each line of a kernel is optimised and assembled once.

Numba optimises a function that is called and makes machine code of it, and then does both again
inside each of its callers. Here a subroutine stays as LLVM's plain text until a kernel takes it
in. Only fastcv's own functions are compiled in this way, and only on the releases of Numba that
`fastcv.kernels.compiler` lists.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import codegen, compiler, registry, untyped_passes

from fastcv.kernels.in_line import ReplaceCalls

# How Numba's name for the function that unpacks Python's arguments starts.
_WRAPPER_PREFIX = "_ZN7cpython"
_SCALAR_TYPES = (types.Number, types.Boolean, types.NoneType)

symbol_loaders: dict[str, Callable[[], None]] = {}
"""For each function that kernels call by its symbol, what makes it ready. It must pickle."""


class _SubroutineLibrary(codegen.JITCodeLibrary):
    """A subroutine's code, which is only ever linked into its callers."""

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(codegen.JITCodeLibrary):
    """A kernel's code, with that of its subroutines."""

    def add_ir_module(self, ir_module: Any) -> None:
        # The wrapper is often as long as the kernel, and spends its time in calls to Python.
        for function in ir_module.functions:
            if function.name.startswith(_WRAPPER_PREFIX):
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(ir_module)

    def _optimize_functions(self, ll_module: Any) -> None:
        # Numba would set up its passes anew for each of Python's functions that the wrapper names.
        if any(function.name.startswith(_WRAPPER_PREFIX) for function in ll_module.functions):
            ll_module.data_layout = self._codegen._data_layout
        else:
            super()._optimize_functions(ll_module)


class _Compiler(compiler.Compiler):
    """Numba's passes and `ReplaceCalls`, which write into a library of the subclass's kind."""

    library_class: Any

    def define_pipelines(self) -> Any:
        state = self.state
        state.library = self.library_class(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
        passes.add_pass_after(ReplaceCalls, untyped_passes.IRProcessing)
        passes.finalize()
        return [passes]


class KernelCompiler(_Compiler):
    """The `pipeline_class` of a kernel."""

    library_class = _KernelLibrary

    def compile_extra(self, func: Any) -> Any:
        """Compile, and note which symbols must be ready before the cache can load the result."""
        result = super().compile_extra(func)
        called = {function.name for function in result.library._final_module.functions}
        loaders = [load for symbol, load in symbol_loaders.items() if symbol in called]
        return result._replace(reload_init=[*result.reload_init, *loaders])


class _SubroutineCompiler(_Compiler):
    library_class = _SubroutineLibrary

    def compile_extra(self, func: Any) -> Any:
        self.state.flags.no_compile = True
        result = super().compile_extra(func)
        # Callers look a function up by its entry point, and this one has none.
        key = object()
        result.target_context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)


class Subroutine(registry.CPUDispatcher):
    """A function that only compiled code can call."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, {}, {**options, "nopython": True}, _SubroutineCompiler)

    def __call__(self, *_: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} is a subroutine, which only a kernel can call")

    def add_overload(self, cres: Any) -> None:
        """Keep a compiled signature for callers, and don't offer it to Python."""
        self.overloads[tuple(cres.signature.args)] = cres

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Type a call. Numba would compile anew for each constant, and for each writable array."""
        args = tuple(types.unliteral(argument) for argument in args)
        compiled: Any = self.overloads
        # A read-only argument could come back as a read-only result, which the caller can't write.
        serving = (
            parameters
            for parameters, result in compiled.items()
            if isinstance(result.signature.return_type, _SCALAR_TYPES) and _serves(parameters, args)
        )
        return super().get_call_template(next(serving, args), kws)


def _serves(parameters: tuple[Any, ...], arguments: tuple[Any, ...]) -> bool:
    """Return whether the types are the same, but that a writable array may be taken read-only."""
    return len(parameters) == len(arguments) and all(
        parameter == argument
        or (isinstance(argument, types.Array) and parameter == argument.copy(readonly=True))
        for parameter, argument in zip(parameters, arguments, strict=True)
    )
