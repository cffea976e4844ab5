"""Matrix products of byte codes: VNNI instructions where the processor has them, BLAS elsewhere.

Both give the same whole numbers, so the neighbours found do not depend on the machine.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

from llme_dask.kernels.compiled import kernel

PANEL = 32  # words side by side: two 512-bit registers
_QUERIES = 8  # against one panel at a time, which fills sixteen accumulators
_FEATURES = numba.config.CPU_FEATURES
HAS_VNNI = "+avx512vnni" in (binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES)


@kernel
def quantise(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round float32 rows to bytes, padded with zeros to a multiple of four columns.

    Returns
    -------
    codes : (n_words, padded_dim) int8
    scales : (n_words,) float32, with `vectors ≈ codes * scales`
    """
    count, dim = vectors.shape
    codes, scales = np.zeros((count, dim + -dim % 4), np.int8), np.empty(count, np.float32)
    bits = vectors.view(np.int32)
    for row in range(count):
        largest = np.int32(0)
        for column in range(dim):
            largest = max(largest, np.int32(bits[row, column] & 0x7FFFFFFF))  # the bits of |x| order as |x| does
        scales[row] = scale = np.float32(max(np.int32(largest).view(np.float32), 1e-30) / 127)
        for column in range(dim):
            codes[row, column] = np.int32(np.rint(vectors[row, column] / scale))
    return codes, scales


def pack(codes: np.ndarray) -> np.ndarray:
    """Lay int8 rows out as (n_panels, padded_dim / 4, PANEL, 4) uint8, shifted by 128 as VNNI wants."""
    count, dim = codes.shape
    padded = np.zeros((count + -count % PANEL, dim), np.int8)
    padded[:count] = codes
    return np.ascontiguousarray((padded.view(np.uint8) ^ 128).reshape(-1, PANEL, dim // 4, 4).swapaxes(1, 2))


@intrinsic
def _vnni_tile(_: Any, queries: Any, shifts: Any, panel: Any, steps: Any, out: Any, out_stride: Any) -> Any:
    """Multiply `_QUERIES` rows by one panel. All arguments but `steps` and `out_stride` are addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        queries, shifts, panel, steps, out, out_stride = arguments
        long, word = ir.IntType(64), ir.IntType(32)
        words, floats = ir.VectorType(word, 16), ir.VectorType(ir.FloatType(), 16)
        operand = ir.VectorType(ir.IntType(8), 64) if binding.llvm_version_info[0] >= 22 else words
        kind = ir.FunctionType(words, [words, operand, operand])
        multiply_add = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx512.vpdpbusd.512")

        def at(base: Any, offset: Any, element: Any) -> Any:
            return builder.inttoptr(builder.add(base, offset), element.as_pointer())

        def repeated(address: Any) -> Any:
            first = builder.insert_element(words(None), builder.load(address, align=1), word(0))
            return builder.shuffle_vector(first, first, words(None))

        rows = [builder.load(at(queries, long(8 * query), long)) for query in range(_QUERIES)]
        starts = [repeated(at(shifts, long(4 * query), word)) for query in range(_QUERIES)]
        sums = [[cgutils.alloca_once_value(builder, start) for _ in range(2)] for start in starts]
        with cgutils.for_range(builder, steps) as loop:
            step = builder.add(panel, builder.mul(loop.index, long(4 * PANEL)))
            halves = [builder.load(at(step, long(64 * half), operand), align=1) for half in range(2)]
            for row, pair in zip(rows, sums, strict=True):
                four = builder.bitcast(repeated(at(row, builder.mul(loop.index, long(4)), word)), operand)
                for half, total in zip(halves, pair, strict=True):
                    builder.store(builder.call(multiply_add, [builder.load(total), half, four]), total)
        for query, pair in enumerate(sums):
            line = builder.add(out, builder.mul(out_stride, long(query)))
            for half, total in enumerate(pair):
                builder.store(builder.sitofp(builder.load(total), floats), at(line, long(64 * half), floats), align=4)

    return numba.void(*[numba.int64] * 6), generate


@kernel
def vnni_products(
    codes: np.ndarray, shifts: np.ndarray, chosen: np.ndarray, panels: np.ndarray, out: np.ndarray
) -> None:
    addresses, offsets = np.empty(_QUERIES, np.int64), np.empty(_QUERIES, np.int32)
    for first in range(0, len(chosen), _QUERIES):
        for slot in range(_QUERIES):
            query = chosen[min(first + slot, len(chosen) - 1)]
            addresses[slot] = np.int64(codes.ctypes.data) + query * codes.strides[0]
            offsets[slot] = shifts[query]
        for panel in range(len(panels)):
            source = np.int64(panels.ctypes.data) + panel * panels.strides[0]
            target = np.int64(out.ctypes.data) + first * out.strides[0] + panel * PANEL * 4
            _vnni_tile(addresses.ctypes.data, offsets.ctypes.data, source, panels.shape[1], target, out.strides[0])
    # Only their addresses were passed on; this use keeps the two arrays alive until here.
    addresses[0] = offsets[0]


@kernel
def blas_products(
    codes: np.ndarray, shifts: np.ndarray, chosen: np.ndarray, panels: np.ndarray, out: np.ndarray
) -> None:
    count, steps = panels.shape[:2]
    left = np.empty((len(chosen), 4 * steps), np.float32)
    for slot in range(len(chosen)):
        code = codes[chosen[slot]]
        for column in range(4 * steps):
            left[slot, column] = code[column]
    right = np.empty((4 * steps, count * PANEL), np.float32)
    quads = panels.reshape(count, steps, 4 * PANEL).view(np.uint32)
    for step in range(steps):
        for byte in range(4):
            for panel in range(count):
                source, target = quads[panel, step], right[4 * step + byte, panel * PANEL :]
                for lane in range(PANEL):
                    target[lane] = np.int32(source[lane] >> (8 * byte) & 255) - 128
    np.dot(left, right, out[: len(chosen)])


def shifts_of(codes: np.ndarray) -> np.ndarray:
    """What each query must add to undo the panels' shift by 128."""
    return -128 * codes.sum(axis=1, dtype=np.int32)


# Writes `codes[chosen] @ words.T` to the first rows of `out`: (a multiple of eight rows, len(panels) * PANEL).
products = vnni_products if HAS_VNNI else blas_products
QUERIES_AT_ONCE = 64 if HAS_VNNI else 512
