"""How kernels are compiled, and the few vector operations that numba cannot find by itself.

They are plain LLVM vectors, which compile for any processor. An `@intrinsic` function gets the *types* of its
arguments. It returns a signature, and a function `generate` that emits the instructions for the `given` values.
"""

import re
from collections.abc import Callable, Iterator, Sequence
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
_LONG = ir.IntType(64)
_WORD = ir.IntType(32)
_SHORT = ir.IntType(16)
_FLOAT = ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, LANES)
_FUSED = ("contract",)
_DECORATOR = re.compile(rb"@(kernel|in_place_kernel|intrinsic)")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile once per machine, without the GIL. Sums may be reordered, but infinities keep their meaning."""
    return _compiled(function, counts_references=True)


def in_place_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `kernel`, for a function that neither makes nor returns an array.

    numba then counts no references to arrays, which in a short inner loop can take half of the time.
    """
    return _compiled(function, counts_references=False)


def _compiled(function: Callable[..., Any], *, counts_references: bool) -> Callable[..., Any]:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": counts_references}
    compiled: Any = numba.njit(fastmath={"reassoc", "contract", "nsz"}, **options)(function)
    with suppress(RuntimeError):  # with no writable folder for the cache, each process compiles for itself
        compiled.enable_caching()
        # numba watches only the kernel's own file, but its callees from other files are compiled into it.
        compiled._cache._cache_file._source_stamp = _compiled_sources()
    return compiled


@cache
def _compiled_sources() -> str:
    """A digest of every file here that holds compiled code."""
    texts = (path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return sha256(b"".join(text for text in texts if _DECORATOR.search(text))).hexdigest()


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


def _are_plain(*arrays: Any) -> bool:
    return all(array.layout == "C" and array.dtype == numba.float32 for array in arrays)


def _strips(builder: Any, start: Any, stop: Any, widths: Sequence[int]) -> Iterator[tuple[Any, int]]:
    """Open a loop over the columns for each width in turn, which covers what the wider ones left."""
    for lanes in widths:
        end = builder.sub(stop, builder.urem(builder.sub(stop, start), _LONG(lanes)))
        with cgutils.for_range_slice(builder, start, end, _LONG(lanes)) as (column, _):
            yield column, lanes
        start = end


def _floats(builder: Any, address: Any, column: Any, lanes: int, is_short: bool = False) -> Any:
    floats = ir.VectorType(_FLOAT, lanes)
    if is_short:
        shorts = builder.load(_at(builder, address, column, ir.VectorType(_SHORT, lanes), 2), align=2)
        return builder.sitofp(shorts, floats)
    return builder.load(_at(builder, address, column, floats), align=4)


def _store(builder: Any, floats: Any, address: Any, column: Any) -> None:
    builder.store(floats, _at(builder, address, column, floats.type), align=4)


def _plus(builder: Any, total: Any, factor: Any, floats: Any) -> Any:
    term = builder.fmul(_repeated(builder, factor, floats.type.count), floats, flags=_FUSED)
    return builder.fadd(total, term, flags=_FUSED)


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
    """`target[target_row, skip:] += factor * source[source_row, skip:]`: float32, C order, `skip` in whole LANES.

    Rows are so short that numba's own loop spends most of its time on checks.
    """
    if not _are_plain(target, source):
        return None

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        factor, skip = given[4:]
        into, width = _row(context, builder, target, *given[:2])
        read, _ = _row(context, builder, source, *given[2:4])
        for column, lanes in _strips(builder, skip, width, (LANES, 1)):
            own = _floats(builder, into, column, lanes)
            added = _floats(builder, read, column, lanes)
            _store(builder, _plus(builder, own, factor, added), into, column)

    return numba.void(target, numba.int64, source, numba.int64, numba.float32, numba.int64), generate


def _sparse_row_product(*, transposed: bool) -> Callable[..., Any]:
    """An operation between one row and several others, which keeps that one in registers."""

    def typed(_: Any, one: Any, row: Any, many: Any, rows: Any, values: Any, start: Any, stop: Any, first: Any) -> Any:
        is_short = many.dtype == numba.int16 and not transposed
        if not _are_plain(one, values) or not _are_plain(many.copy(dtype=numba.float32) if is_short else many):
            return None

        def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
            def item(kind: Any, array: Any, entry: Any) -> Any:
                return builder.load(builder.gep(context.make_array(kind)(context, builder, array).data, [entry]))

            matrix, listed_rows, factors, first_entry, end_entry, first_row = given[2:]
            own, width = _row(context, builder, one, *given[:2])
            for column, lanes in _strips(builder, _LONG(0), width, (4 * LANES, 2 * LANES, LANES, 4, 1)):
                in_registers = cgutils.alloca_once_value(builder, _floats(builder, own, column, lanes))
                with cgutils.for_range_slice(builder, first_entry, end_entry, _LONG(1)) as (entry, _):
                    listed = context.cast(builder, item(rows, listed_rows, entry), rows.dtype, numba.int64)
                    other, _ = _row(context, builder, many, matrix, builder.sub(listed, first_row))
                    factor = item(values, factors, entry)
                    theirs = _floats(builder, other, column, lanes, is_short)
                    if transposed:
                        _store(builder, _plus(builder, theirs, factor, builder.load(in_registers)), other, column)
                    else:
                        builder.store(_plus(builder, builder.load(in_registers), factor, theirs), in_registers)
                if not transposed:
                    _store(builder, builder.load(in_registers), own, column)

        return numba.void(one, numba.int64, many, rows, values, numba.int64, numba.int64, numba.int64), generate

    return intrinsic(typed)


# `one[row] += values[start:stop] @ many[rows[start:stop] - first]`. `many` may be int16.
gather_rows = _sparse_row_product(transposed=False)
# `many[rows[start:stop] - first] += outer(values[start:stop], one[row])`.
scatter_row = _sparse_row_product(transposed=True)


@intrinsic
def add_four_rows(_: Any, matrix: Any, row: Any, first: Any, factors: Any, skip: Any) -> Any:
    """`matrix[row, skip:] += factors @ matrix[first : first + 4, skip:]`: float32, in whole LANES."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        into, width = _row(context, builder, matrix, *given[:2])
        reads = [_row(context, builder, matrix, given[0], builder.add(given[2], _LONG(n)))[0] for n in range(4)]
        factors = [builder.extract_value(given[3], n) for n in range(4)]
        with cgutils.for_range_slice(builder, given[4], width, _LONG(LANES)) as (column, _):
            total = _floats(builder, into, column, LANES)
            for factor, read in zip(factors, reads, strict=True):
                total = _plus(builder, total, factor, _floats(builder, read, column, LANES))
            _store(builder, total, into, column)

    return numba.void(matrix, numba.int64, numba.int64, factors, numba.int64), generate


def _pick(builder: Any, pair: list[Any], chosen: range) -> Any:
    return builder.shuffle_vector(*pair, ir.VectorType(_WORD, len(chosen))(list(chosen)))


def _pair_products(builder: Any, left: Any, right: Any) -> Any:
    """Multiply int16 vectors and add adjacent terms, which is one instruction. Rows from `rows.to_int16` fit."""
    count = left.type.count
    terms = builder.mul(*(builder.sext(side, ir.VectorType(_WORD, count)) for side in (left, right)))
    return builder.add(*(_pick(builder, [terms, terms], range(first, count, 2)) for first in (0, 1)))


@intrinsic
def short_dot(_: Any, left: Any, left_row: Any, right: Any, right_row: Any) -> Any:
    """The product of two int16 rows that fill whole cache lines."""
    shorts = ir.VectorType(_SHORT, 2 * LANES)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        one, width = _row(context, builder, left, *given[:2])
        other, _ = _row(context, builder, right, *given[2:])
        total = cgutils.alloca_once_value(builder, ir.VectorType(_WORD, LANES)(None))
        with cgutils.for_range_slice(builder, _LONG(0), width, _LONG(shorts.count)) as (column, _):
            sides = (builder.load(_at(builder, row, column, shorts, 2), align=2) for row in (one, other))
            builder.store(builder.add(builder.load(total), _pair_products(builder, *sides)), total)
        kind = ir.FunctionType(_WORD, [ir.VectorType(_WORD, LANES)])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.add.v{LANES}i32")
        return builder.call(reduce, [builder.load(total)])

    return numba.int32(left, numba.int64, right, numba.int64), generate


@intrinsic
def gram_tile(_: Any, rows: Any, left: Any, right: Any, gram: Any) -> Any:
    """Set the 4 x 4 tile of `gram` at (left, right) from float32 or int16 `rows` that fill whole cache lines."""
    lanes = 16 if "+avx512f" in CPU_FEATURES else 8
    is_short = rows.dtype == numba.int16
    vector = ir.VectorType(_WORD if is_short else _FLOAT, lanes)
    stored = ir.VectorType(_SHORT, 2 * lanes) if is_short else vector
    size = 2 if is_short else 4  # bytes
    evens = range(0, 2 * lanes, 2)
    odds = range(1, 2 * lanes, 2)

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        def four_rows(kind: Any, matrix: Any, first: Any) -> list[Any]:
            return [_row(context, builder, kind, matrix, builder.add(first, _LONG(n)))[0] for n in range(4)]

        def add(left: Any, right: Any) -> Any:
            return builder.add(left, right) if is_short else builder.fadd(left, right, flags=_FUSED)

        def multiply(left: Any, right: Any) -> Any:
            return _pair_products(builder, left, right) if is_short else builder.fmul(left, right, flags=_FUSED)

        lefts, rights = (four_rows(rows, given[0], first) for first in given[1:3])
        width = _row(context, builder, rows, given[0], _LONG(0))[1]
        targets = four_rows(gram, given[3], given[1])
        # As many sums at a time as a register has lanes: more would not fit in the registers.
        for group in (slice(first, first + lanes // 4) for first in range(0, 4, lanes // 4)):
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(lanes)]
            with cgutils.for_range_slice(builder, _LONG(0), width, _LONG(stored.count)) as (column, _):
                left_strips, right_strips = (
                    [builder.load(_at(builder, row, column, stored, size), align=size) for row in side]
                    for side in (lefts[group], rights)
                )
                for number, total in enumerate(sums):
                    product = multiply(left_strips[number // 4], right_strips[number % 4])
                    builder.store(add(builder.load(total), product), total)
            # Adding even lanes to odd ones, again and again, leaves all the sums in one vector.
            level = [builder.load(total) for total in sums]
            while len(level) > 1:
                pairs = [level[n : n + 2] for n in range(0, len(level), 2)]
                level = [add(_pick(builder, pair, evens), _pick(builder, pair, odds)) for pair in pairs]
            if is_short:
                level = [builder.sitofp(level[0], ir.VectorType(_FLOAT, lanes))]
            for number, address in enumerate(targets[group]):
                four = _pick(builder, level * 2, range(4 * number, 4 * number + 4))
                builder.store(four, _at(builder, address, given[2], four.type), align=4)

    return numba.void(rows, numba.int64, numba.int64, gram), generate


@intrinsic
def floor_mask(_: Any, matrix: Any, row: Any, scales: Any, start: Any, floor: Any) -> Any:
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
