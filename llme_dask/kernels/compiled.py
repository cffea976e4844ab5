"""How kernels are compiled, and the small pieces that they share."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile once per machine, without the GIL. Sums may be reordered, but infinities keep their meaning."""
    return numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")(function)


@intrinsic
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(hint, [builder.inttoptr(arguments[0], pointer), word(0), word(3), word(1)])

    return numba.void(numba.int64), generate


@kernel
def prefetch_row(matrix: Any, row: int) -> None:
    """Ask for a row ahead of its use: random reads, not arithmetic, bound the sparse kernels."""
    start = numba.int64(matrix.ctypes.data) + row * matrix.strides[0]
    for offset in range(0, matrix.strides[0], 64):
        _prefetch(start + offset)


@kernel
def dot(left: Any, right: Any) -> float:
    total = numba.float32(0)
    for column in range(len(left)):
        total += left[column] * right[column]
    return total
