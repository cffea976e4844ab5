"""Matrix products of byte codes: VNNI or AVX2 instructions where the processor has them, BLAS elsewhere.

All give the same whole numbers, so the neighbours found do not depend on the machine.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils

from llme_dask.kernels.compiled import CPU_FEATURES, intrinsic, kernel

PANEL = 32  # words side by side: two 512-bit registers
_LONG = ir.IntType(64)
_WORD = ir.IntType(32)
HAS_VNNI = "+avx512vnni" in CPU_FEATURES
_HAS_TILES = HAS_VNNI or "+avx2" in CPU_FEATURES
_QUERIES = 8 if HAS_VNNI else 2  # against one panel at a time
_LARGEST_SUM = 2**15 - 1
_LARGEST_CODE = 78  # the most for which two products with a shifted byte stay within _LARGEST_SUM


@kernel
def quantise(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Round rows to bytes, padded with zeros to a multiple of four columns.

    AVX2 is twice as fast if it may sum in 16 bits: one sum for the first two of every four columns, and one for
    the others. The codes are small enough that neither overflows, for any two rows.

    Returns
    -------
    codes : (n_words, padded_dim) int8
    scales : (n_words,) float32, with `vectors ≈ codes * scales`
    """
    count, dim = vectors.shape
    codes = np.zeros((count, dim + -dim % 4), np.int8)
    scales = np.empty(count, np.float32)
    for row in range(count):
        largest = np.int32(0)
        for column in range(dim):
            bits = np.float32(vectors[row, column]).view(np.int32)
            largest = max(largest, np.int32(bits & 0x7FFFFFFF))  # the bits of |x| order as |x| does
        scale = np.float32(max(float(np.int32(largest).view(np.float32)), 1e-30) / _LARGEST_CODE)
        while True:
            squares = np.int32(0)
            second_squares = np.int32(0)
            for column in range(dim):
                code = np.int32(np.rint(vectors[row, column] / scale))
                codes[row, column] = code
                squares += np.int32(code * code)
                second_squares += np.int32(code * code) if column & 2 else np.int32(0)
            excess = max(squares - second_squares, second_squares) / _LARGEST_SUM
            if excess <= 1:
                break
            scale *= np.float32(1.01 * excess**0.5)
        scales[row] = scale
    return codes, scales


def pack(codes: np.ndarray) -> np.ndarray:
    """Lay int8 rows out as (n_panels, padded_dim / 4, PANEL, 4) uint8, shifted by 128 as VNNI wants."""
    count, dim = codes.shape
    padded = np.zeros((count + -count % PANEL, dim), np.int8)
    padded[:count] = codes
    quads = (padded.view(np.uint8) ^ 128).view(np.uint32).reshape(-1, PANEL, dim // 4)
    return np.ascontiguousarray(quads.swapaxes(1, 2)).view(np.uint8).reshape(-1, dim // 4, PANEL, 4)


def _at(builder: Any, base: Any, offset: Any, element: Any) -> Any:
    return builder.inttoptr(builder.add(base, offset), element.as_pointer())


def _repeated(builder: Any, address: Any, vector: Any) -> Any:
    first = builder.insert_element(vector(None), builder.load(address, align=1), _WORD(0))
    return builder.shuffle_vector(first, first, vector(None))


def _instruction(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands)


def _vnni_step(builder: Any, total: Any, words: Any, query: Any) -> Any:
    if binding.llvm_version_info[0] < 22:
        words, query = (builder.bitcast(each, total.type) for each in (words, query))
    return _instruction(builder, "x86.avx512.vpdpbusd.512", total.type, total, words, query)


def _avx2_step(builder: Any, total: Any, words: Any, query: Any) -> Any:
    """The 16-bit sums may wrap on the way, and are right at the end."""
    return builder.add(total, _instruction(builder, "x86.avx2.pmadd.ub.sw", total.type, words, query))


@intrinsic
def _tile(_: Any, queries: Any, shifts: Any, panel: Any, steps: Any, out: Any, out_stride: Any) -> Any:
    """Multiply `_QUERIES` rows by one panel. All arguments but `steps` and `out_stride` are addresses."""
    lanes = 16 if HAS_VNNI else 8  # the words in a register
    step = _vnni_step if HAS_VNNI else _avx2_step
    whole = ir.VectorType(_WORD, lanes)
    floats = ir.VectorType(ir.FloatType(), lanes)
    codes = ir.VectorType(ir.IntType(8), 4 * lanes)
    running = whole if HAS_VNNI else ir.VectorType(ir.IntType(16), 16)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        queries, shifts, panel, steps, out, out_stride = arguments
        rows = [builder.load(_at(builder, queries, _LONG(8 * query), _LONG)) for query in range(_QUERIES)]
        starts = [_repeated(builder, _at(builder, shifts, _LONG(4 * query), _WORD), whole) for query in range(_QUERIES)]
        offsets = [_LONG(4 * first) for first in range(0, PANEL, lanes)]
        sums = [
            [cgutils.alloca_once_value(builder, builder.bitcast(start, running)) for _ in offsets] for start in starts
        ]
        with cgutils.for_range(builder, steps) as loop:
            line = builder.add(panel, builder.mul(loop.index, _LONG(4 * PANEL)))
            registers = [builder.load(_at(builder, line, offset, codes), align=1) for offset in offsets]
            for row, totals in zip(rows, sums, strict=True):
                four = _repeated(builder, _at(builder, row, builder.mul(loop.index, _LONG(4)), _WORD), whole)
                for words, total in zip(registers, totals, strict=True):
                    builder.store(step(builder, builder.load(total), words, builder.bitcast(four, codes)), total)
        for query, totals in enumerate(sums):
            line = builder.add(out, builder.mul(out_stride, _LONG(query)))
            for offset, total in zip(offsets, totals, strict=True):
                scores = builder.load(total)
                if not HAS_VNNI:
                    scores = _instruction(builder, "x86.avx2.pmadd.wd", whole, scores, running([1] * 16))
                builder.store(builder.sitofp(scores, floats), _at(builder, line, offset, floats), align=4)

    return numba.void(*[numba.int64] * 6), generate


@kernel
def tiled_products(
    codes: np.ndarray, shifts: np.ndarray, chosen: np.ndarray, panels: np.ndarray, out: np.ndarray
) -> None:
    count = len(chosen) + -len(chosen) % _QUERIES
    addresses = np.empty(count + 1, np.int64)
    offsets = np.empty(count + 1, np.int32)
    for slot in range(count):
        query = chosen[min(slot, len(chosen) - 1)]
        addresses[slot] = np.int64(codes.ctypes.data) + query * codes.strides[0]
        offsets[slot] = shifts[query]
    for panel in range(len(panels)):
        source = np.int64(panels.ctypes.data) + panel * panels.strides[0]
        for first in range(0, count, _QUERIES):
            queries = np.int64(addresses.ctypes.data) + 8 * first
            starts = np.int64(offsets.ctypes.data) + 4 * first
            target = np.int64(out.ctypes.data) + first * out.strides[0] + panel * PANEL * 4
            _tile(queries, starts, source, panels.shape[1], target, out.strides[0])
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
                source = quads[panel, step]
                target = right[4 * step + byte, panel * PANEL :]
                for lane in range(PANEL):
                    target[lane] = np.int32(source[lane] >> (8 * byte) & 255) - 128
    np.dot(left, right, out[: len(chosen)])


@kernel
def shifts_of(codes: np.ndarray) -> np.ndarray:
    """What each query must add to undo the panels' shift by 128: one number, or for AVX2 one for each sum."""
    shifts = np.empty(len(codes), np.int32)
    for row in range(len(codes)):
        both = np.int32(0)
        second = np.int32(0)
        for column in range(codes.shape[1]):
            both += np.int32(codes[row, column])
            second += np.int32(codes[row, column]) if column & 2 else np.int32(0)
        if HAS_VNNI:
            shifts[row] = -128 * both
        else:
            first = both - second
            shifts[row] = ((-128 * second) << 16) | ((-128 * first) & 0xFFFF)
    return shifts


# Writes `codes[chosen] @ words.T` to the first rows of `out`: (a multiple of eight rows, len(panels) * PANEL).
products = tiled_products if _HAS_TILES else blas_products
QUERIES_AT_ONCE = 64 if _HAS_TILES else 512
