"""How kernels are compiled, and the few vector operations that numba cannot find by itself.

They are plain LLVM vectors, which compile for any processor.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils
from numba.core.registry import cpu_target

# What numba compiles for, which its settings may cut below what the processor has.
CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
LANES = 16  # floats in a cache line
MASK_BITS = 32
_LONG, _WORD, _SHORT, _FLOAT = ir.IntType(64), ir.IntType(32), ir.IntType(16), ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, LANES)
_FUSED = ("contract",)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile once per machine, without the GIL. Sums may be reordered, but infinities keep their meaning."""
    compiled: Any = numba.njit(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")(function)
    with suppress(RuntimeError):  # with no writable folder for the cache, each process compiles for itself
        compiled.enable_caching()
        # numba watches only the kernel's own file, but its callees from other files are compiled into it.
        compiled._cache._cache_file._source_stamp = _compiled_sources()
    return compiled


@cache
def _compiled_sources() -> str:
    """A digest of every file here that holds compiled code."""
    texts = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return sha256(b"".join(text for text in texts if b"@kernel" in text or b"@intrinsic" in text)).hexdigest()


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Callers leave out the first argument, which numba's own annotation does not know."""
    return extending.intrinsic(function)


def _row(context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> tuple[Any, Any]:
    """The address of a matrix's row, and its length."""
    array = context.make_array(kind)(context, builder, matrix)
    offset = builder.mul(row, builder.extract_value(array.strides, 0))
    return builder.add(builder.ptrtoint(array.data, _LONG), offset), builder.extract_value(array.shape, 1)


def _at(builder: Any, address: Any, column: Any, element: Any, size: int = 4) -> Any:
    return builder.inttoptr(builder.add(address, builder.mul(column, _LONG(size))), element.as_pointer())


def _repeated(builder: Any, value: Any, lanes: int = LANES) -> Any:
    first = builder.insert_element(_FLOATS(None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_WORD, lanes)(None))


@intrinsic
def prefetch_row(_: Any, matrix: Any, row: Any) -> Any:
    """Ask for a row ahead of its use: random reads, not arithmetic, bound the sparse kernels."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        address, length = _row(context, builder, matrix, *given)
        width = builder.udiv(builder.mul(length, _LONG(matrix.dtype.bitwidth)), _LONG(32))
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer(), _WORD, _WORD, _WORD])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range_slice(builder, _LONG(0), width, _LONG(LANES)) as (column, _):
            builder.call(hint, [_at(builder, address, column, ir.IntType(8)), _WORD(0), _WORD(3), _WORD(1)])

    return numba.void(matrix, numba.int64), generate


@intrinsic
def add_scaled_row(_: Any, target: Any, target_row: Any, source: Any, source_row: Any, factor: Any, skip: Any) -> Any:
    """`target[target_row, skip:] += factor * source[source_row, skip:]`: C order, `skip` in whole LANES.

    `target` is float32, and `source` that or int16. Rows are so short that numba's own loop spends most of its time
    on checks.
    """
    is_short = source.dtype == numba.int16
    if not all(matrix.layout == "C" for matrix in (target, source)) or target.dtype != numba.float32:
        return None
    if not is_short and source.dtype != numba.float32:
        return None

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        into, width = _row(context, builder, target, *given[:2])
        read, _ = _row(context, builder, source, *given[2:4])
        whole = builder.and_(width, _LONG(-LANES))
        factors = _repeated(builder, given[4])
        for start, stop, step, scale in ((given[5], whole, LANES, factors), (whole, width, 1, given[4])):
            with cgutils.for_range_slice(builder, start, stop, _LONG(step)) as (column, _):
                place = _at(builder, into, column, scale.type)
                if is_short:
                    kind = _SHORT if step == 1 else ir.VectorType(_SHORT, step)
                    values = builder.sitofp(builder.load(_at(builder, read, column, kind, 2), align=2), scale.type)
                else:
                    values = builder.load(_at(builder, read, column, scale.type), align=4)
                term = builder.fmul(scale, values, flags=_FUSED)
                builder.store(builder.fadd(builder.load(place, align=4), term, flags=_FUSED), place, align=4)

    return numba.void(target, numba.int64, source, numba.int64, numba.float32, numba.int64), generate


@intrinsic
def add_four_rows(_: Any, matrix: Any, row: Any, first: Any, factors: Any, skip: Any) -> Any:
    """`matrix[row, skip:] += factors @ matrix[first : first + 4, skip:]`: float32, in whole LANES."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        into, width = _row(context, builder, matrix, *given[:2])
        reads = [_row(context, builder, matrix, given[0], builder.add(given[2], _LONG(n)))[0] for n in range(4)]
        scales = [_repeated(builder, builder.extract_value(given[3], n)) for n in range(4)]
        with cgutils.for_range_slice(builder, given[4], width, _LONG(LANES)) as (column, _):
            total = builder.load(place := _at(builder, into, column, _FLOATS), align=4)
            for scale, read in zip(scales, reads, strict=True):
                term = builder.fmul(scale, builder.load(_at(builder, read, column, _FLOATS), align=4), flags=_FUSED)
                total = builder.fadd(total, term, flags=_FUSED)
            builder.store(total, place, align=4)

    return numba.void(matrix, numba.int64, numba.int64, factors, numba.int64), generate


@intrinsic
def gram_tile(_: Any, rows: Any, left: Any, right: Any, gram: Any) -> Any:
    """Set the 4 x 4 tile of `gram` at (left, right) from float32 or int16 `rows` that fill whole cache lines.

    Processors multiply int16 in pairs, twice as fast. The sums fit 32 bits for rows from `rows.to_int16`.
    """
    lanes, is_short = 16 if "+avx512f" in CPU_FEATURES else 8, rows.dtype == numba.int16
    vector = ir.VectorType(_WORD if is_short else _FLOAT, lanes)
    stored, size = (ir.VectorType(_SHORT, 2 * lanes), 2) if is_short else (vector, 4)
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        def four_rows(kind: Any, matrix: Any, first: Any) -> list[Any]:
            return [_row(context, builder, kind, matrix, builder.add(first, _LONG(n)))[0] for n in range(4)]

        def pick(pair: list[Any], chosen: range) -> Any:
            return builder.shuffle_vector(*pair, ir.VectorType(_WORD, len(chosen))(list(chosen)))

        def add(left: Any, right: Any) -> Any:
            return builder.add(left, right) if is_short else builder.fadd(left, right, flags=_FUSED)

        def multiply(left: Any, right: Any) -> Any:
            if not is_short:
                return builder.fmul(left, right, flags=_FUSED)
            terms = builder.mul(*(builder.sext(side, ir.VectorType(_WORD, 2 * lanes)) for side in (left, right)))
            return builder.add(pick([terms, terms], evens), pick([terms, terms], odds))

        lefts, rights = (four_rows(rows, given[0], first) for first in given[1:3])
        width, targets = _row(context, builder, rows, given[0], _LONG(0))[1], four_rows(gram, given[3], given[1])
        # As many sums at a time as a register has lanes: more would not fit in the registers.
        for group in (slice(first, first + lanes // 4) for first in range(0, 4, lanes // 4)):
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(lanes)]
            with cgutils.for_range_slice(builder, _LONG(0), width, _LONG(stored.count)) as (column, _):
                ups, downs = (
                    [builder.load(_at(builder, row, column, stored, size), align=size) for row in side]
                    for side in (lefts[group], rights)
                )
                for number, total in enumerate(sums):
                    builder.store(add(builder.load(total), multiply(ups[number // 4], downs[number % 4])), total)
            # Adding even lanes to odd ones, again and again, leaves all the sums in one vector.
            level = [builder.load(total) for total in sums]
            while len(level) > 1:
                pairs = [level[n : n + 2] for n in range(0, len(level), 2)]
                level = [add(pick(pair, evens), pick(pair, odds)) for pair in pairs]
            if is_short:
                level = [builder.sitofp(level[0], ir.VectorType(_FLOAT, lanes))]
            for number, address in enumerate(targets[group]):
                four = pick(level * 2, range(4 * number, 4 * number + 4))
                builder.store(four, _at(builder, address, given[2], four.type), align=4)

    return numba.void(rows, numba.int64, numba.int64, gram), generate


@intrinsic
def reaching(_: Any, matrix: Any, row: Any, scales: Any, start: Any, floor: Any) -> Any:
    """A bit for each of MASK_BITS columns from `start`: whether `matrix[row] * scales >= floor` there. All float32."""
    floats = ir.VectorType(_FLOAT, MASK_BITS)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        factors = builder.ptrtoint(context.make_array(scales)(context, builder, given[2]).data, _LONG)
        addresses = _row(context, builder, matrix, *given[:2])[0], factors
        scores = builder.fmul(*(builder.load(_at(builder, each, given[3], floats), align=4) for each in addresses))
        bits = builder.fcmp_ordered(">=", scores, _repeated(builder, given[4], MASK_BITS))
        return builder.zext(builder.bitcast(bits, ir.IntType(MASK_BITS)), _LONG)

    return numba.int64(matrix, numba.int64, scales, numba.int64, numba.float32), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The place of the lowest set bit of a mask that has one."""
    return numba.int64(numba.int64), lambda context, builder, _, given: builder.cttz(given[0], ir.IntType(1)(1))


@kernel
def dot(left: Any, right: Any) -> np.float32:
    total = np.float32(0)
    for column in range(len(left)):
        total += left[column] * np.float32(right[column])
    return total
