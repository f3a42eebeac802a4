"""How a long kernel learns that it should return, after Ctrl-C.

Its last parameter is `stop`, an array of one entry that another thread may set. What it returns
after that is never read. `fastcv.blocks.interrupts` makes such calls.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from fastcv.arrays import Array
from fastcv.kernels.compiler import subroutine

# Multiply-adds in a product of matrices between two looks at the flag: about 0.1 s.
PRODUCT_WORK = 2 * 10**9


@intrinsic
def _load_first(_typing_context: Any, flags: Any) -> Any:
    """Return `flags[0]` by an atomic load. The compiler could move a plain one out of its loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, args[0])
        return builder.load_atomic(array.data, "monotonic", 8)

    return types.int64(flags), generate


@subroutine
def is_set(stop: Array) -> bool:
    """Return whether the kernel has been asked to stop."""
    return _load_first(stop) != 0  # type: ignore[call-arg]
