"""The inner step of every matrix product: a tile of accumulators, held in registers.

A step's *depth* is the number of inputs it consumes. It is 2 where the processor multiplies bfloat16
pairs or int16 pairs (int8 weights with int16 inputs), and 4 where it multiplies bytes (uint8 weights,
offset by 128, with int8 inputs). Elsewhere it is 1: the inputs are float32, and weights are widened
as they load.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from counterpoint.kernels.cpu.jit import HAS_BF16_DOT, HAS_INT16_DOT
from counterpoint.kernels.cpu.simd import (
    FLOAT,
    FLOATS,
    HALF,
    INT,
    INTS,
    LANES,
    TILE_ROWS,
    call,
    emits,
    multiply_add,
    read,
    repeat,
    shuffle,
    vector,
    widen,
)

# Tiles come in three heights, so that a few rows don't pay for a full one.
SHORT, MEDIUM, TALL = TILE_ROWS // 3, 2 * TILE_ROWS // 3, TILE_ROWS


class _BFloat(ir.Type):
    """LLVM's bfloat, which llvmlite does not name."""

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def _map_rows(builder: Any, tile: Any, start: Any, stride: Any, update: Callable[[Any, Any], Any]) -> Any:
    """Replace each row's vector by `update(vector, that row's pointer)`."""
    for row in range(tile.type.count):
        pointer = builder.gep(start, [builder.mul(stride, stride.type(row))])
        tile = builder.insert_value(tile, update(builder.extract_value(tile, row), pointer), row)
    return tile


def _map_registers(builder: Any, operation: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an instruction that takes single registers to both halves of some vectors."""
    low, high = (
        operation(*(shuffle(builder, value, value, half) for value in vectors))
        for half in (range(HALF), range(HALF, LANES))
    )
    return shuffle(builder, low, high, range(LANES))


def _read_halves(builder: Any, pointers: Any, element: Any) -> Any:
    low, high = (read(builder, builder.bitcast(pointer, element.as_pointer()), HALF) for pointer in pointers)
    return shuffle(builder, low, high, range(LANES))


def _dot_pairs(builder: Any, sums: Any, *words: Any) -> Any:
    factors = (builder.bitcast(each, ir.VectorType(_BFloat(), LANES)) for each in words)
    return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", sums.type, sums, *factors)


def _dot_bytes(builder: Any, sums: Any, *words: Any) -> Any:
    """The sums are int32, kept in the bits of a float vector until `add_scaled` converts them."""
    factors = (builder.bitcast(each, ir.VectorType(ir.IntType(8), 4 * HALF)) for each in words)
    integers = builder.bitcast(sums, ir.VectorType(INT, HALF))
    return builder.bitcast(call(builder, "llvm.x86.avx512.vpdpbusd.512", integers.type, integers, *factors), sums.type)


def _dot_shorts(builder: Any, sums: Any, *words: Any) -> Any:
    """The sums are int32, as in `_dot_bytes`."""
    factors = (builder.bitcast(each, ir.VectorType(ir.IntType(16), LANES)) for each in words)
    integers = builder.bitcast(sums, ir.VectorType(INT, HALF))
    products = call(builder, "llvm.x86.avx2.pmadd.wd", integers.type, *factors)
    return builder.bitcast(builder.add(integers, products), sums.type)


def _read_words(builder: Any, halves: Any, dtype: Any) -> Any:
    """Each lane's weights for one step, as 32 bits."""
    if dtype != types.int8:
        return _read_halves(builder, halves, INT)
    shorts = ir.VectorType(ir.IntType(16), LANES)
    low, high = (
        builder.bitcast(builder.sext(read(builder, each), shorts), ir.VectorType(INT, HALF)) for each in halves
    )
    return shuffle(builder, low, high, range(LANES))


_DOTS = {types.uint16: _dot_pairs, types.int8: _dot_shorts, types.uint8: _dot_bytes}


@intrinsic(prefer_literal=True)
def zeros(_typing: Any, rows: Any) -> Any:
    count = rows.literal_value
    return emits(types.UniTuple(vector, count)(rows), lambda _builder, _rows: ir.ArrayType(FLOATS, count)(None))


def _depth(weights: Any) -> int:
    depths = {types.uint16: 2 if HAS_BF16_DOT else 1, types.int8: 2 if HAS_INT16_DOT else 1, types.uint8: 4}
    return depths.get(weights.dtype, 1)


@intrinsic
def depth_of(_typing: Any, weights: Any) -> Any:
    return emits(types.intp(weights), lambda _builder, _weights: cgutils.intp_t(_depth(weights)))


@intrinsic
def as_operands(_typing: Any, scratch: Any, weights: Any) -> Any:
    """Scratch memory, typed as the inputs of a product with these weights."""
    kind, element = (types.uint16, ir.IntType(16)) if _depth(weights) == 2 else (types.float32, FLOAT)
    signature = types.CPointer(kind)(scratch, weights)
    return emits(signature, lambda builder, start, _weights: builder.bitcast(start, element.as_pointer()))


@intrinsic
def accumulate(_typing: Any, tile: Any, operands: Any, _stride: Any, weights: Any, _high: Any) -> Any:
    """One step of a product: tile[row][lane] += sum over d < depth of operands[row * stride + d] * weights[lane][d].

    The weights of the low and the high lanes have a pointer each.
    """

    def emit_widened(builder: Any, sums: Any, start: Any, stride: Any, *halves: Any) -> Any:
        column = widen(builder, _read_halves(builder, halves, halves[0].type.pointee), weights.dtype)

        def update(row: Any, scalar: Any) -> Any:
            return multiply_add(builder, repeat(builder, builder.load(scalar)), column, row)

        return _map_rows(builder, sums, start, stride, update)

    def emit_words(builder: Any, sums: Any, start: Any, stride: Any, *halves: Any) -> Any:
        words, dot = _read_words(builder, halves, weights.dtype), partial(_DOTS[weights.dtype], builder)

        def update(row: Any, inputs: Any) -> Any:
            word = builder.load(builder.bitcast(inputs, INT.as_pointer()), align=1)
            return _map_registers(builder, dot, row, words, repeat(builder, word))

        return _map_rows(builder, sums, start, stride, update)

    signature = tile(tile, operands, types.intp, weights, weights)
    return emits(signature, emit_widened if _depth(weights) == 1 else emit_words)


@intrinsic
def add_scaled(_typing: Any, tile: Any, _part: Any, factors: Any, _stride: Any, _scales: Any, weights: Any) -> Any:
    """tile[row] += (part[row] * factors[row * stride] + factors[row * stride + 1]) * scales"""

    def emit(builder: Any, sums: Any, part: Any, start: Any, stride: Any, scales: Any, _weights: Any) -> Any:
        rows = iter(cgutils.unpack_tuple(builder, part))

        def update(row: Any, pair: Any) -> Any:
            value = builder.sitofp(builder.bitcast(next(rows), INTS), FLOATS) if _depth(weights) > 1 else next(rows)
            factor, offset = (repeat(builder, builder.load(builder.gep(pair, [INT(index)]))) for index in (0, 1))
            return multiply_add(builder, multiply_add(builder, value, factor, offset), scales, row)

        return _map_rows(builder, sums, start, stride, update)

    return emits(tile(tile, tile, factors, types.intp, vector, weights), emit)


@intrinsic
def load_tile(_typing: Any, like: Any, source: Any, _stride: Any) -> Any:
    def emit(builder: Any, sums: Any, start: Any, stride: Any) -> Any:
        return _map_rows(builder, sums, start, stride, lambda _row, pointer: read(builder, pointer))

    return emits(like(like, source, types.intp), emit)


@intrinsic
def store_tile(_typing: Any, target: Any, _stride: Any, tile: Any) -> Any:
    """Write every row of a tile as float32."""

    def emit(builder: Any, start: Any, stride: Any, sums: Any) -> None:
        def write(row: Any, pointer: Any) -> Any:
            builder.store(row, builder.bitcast(pointer, FLOATS.as_pointer()), align=4)
            return row

        _map_rows(builder, sums, start, stride, write)

    return emits(types.void(target, types.intp, tile), emit)
