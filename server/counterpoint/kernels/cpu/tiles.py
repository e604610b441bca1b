"""The inner step of every matrix product: a tile of accumulators, held in registers.

A step's *depth* is 2 where the processor multiplies bfloat16 pairs, and the inputs are then bfloat16
too. Elsewhere it is 1: the inputs are float32, and weights are widened as they load.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from counterpoint.kernels.cpu.jit import HAS_BF16_DOT
from counterpoint.kernels.cpu.simd import (
    FLOAT,
    FLOATS,
    HALF,
    INT,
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


def map_rows(builder: Any, tile: Any, start: Any, stride: Any, update: Callable[[Any, Any], Any]) -> Any:
    """Replace each row's vector by `update(vector, that row's pointer)`."""
    for row in range(tile.type.count):
        pointer = builder.gep(start, [builder.mul(stride, stride.type(row))])
        tile = builder.insert_value(tile, update(builder.extract_value(tile, row), pointer), row)
    return tile


def map_registers(builder: Any, operation: Callable[..., Any], *vectors: Any) -> Any:
    """Apply an instruction that takes single registers to both halves of some vectors."""
    low, high = (
        operation(*(shuffle(builder, value, value, half) for value in vectors))
        for half in (range(HALF), range(HALF, LANES))
    )
    return shuffle(builder, low, high, range(LANES))


def read_halves(builder: Any, pointers: Any, element: Any) -> Any:
    low, high = (read(builder, builder.bitcast(pointer, element.as_pointer()), HALF) for pointer in pointers)
    return shuffle(builder, low, high, range(LANES))


def repeat_word(builder: Any, pointer: Any) -> Any:
    return repeat(builder, builder.load(builder.bitcast(pointer, INT.as_pointer()), align=1))


@intrinsic(prefer_literal=True)
def zeros(_typing: Any, rows: Any) -> Any:
    count = rows.literal_value
    return emits(types.UniTuple(vector, count)(rows), lambda _builder, _rows: ir.ArrayType(FLOATS, count)(None))


def _multiplies_pairs(weights: Any) -> bool:
    return HAS_BF16_DOT and weights.dtype == types.uint16


@intrinsic
def depth_of(_typing: Any, weights: Any) -> Any:
    """How many inputs one step of a product with these weights consumes."""
    return emits(types.intp(weights), lambda _builder, _weights: cgutils.intp_t(2 if _multiplies_pairs(weights) else 1))


@intrinsic
def as_operands(_typing: Any, scratch: Any, weights: Any) -> Any:
    """Scratch memory, typed as the inputs of a product with these weights."""
    kind, element = (types.uint16, ir.IntType(16)) if _multiplies_pairs(weights) else (types.float32, FLOAT)
    signature = types.CPointer(kind)(scratch, weights)
    return emits(signature, lambda builder, start, _weights: builder.bitcast(start, element.as_pointer()))


@intrinsic
def accumulate(_typing: Any, tile: Any, operands: Any, _stride: Any, weights: Any, _high: Any) -> Any:
    """One step of a product: tile[row][lane] += sum over d < depth of operands[row * stride + d] * weights[lane][d].

    The weights of the low and the high lanes have a pointer each.
    """

    def emit_widened(builder: Any, sums: Any, start: Any, stride: Any, *halves: Any) -> Any:
        column = widen(builder, read_halves(builder, halves, halves[0].type.pointee), weights.dtype)

        def update(row: Any, scalar: Any) -> Any:
            return multiply_add(builder, repeat(builder, builder.load(scalar)), column, row)

        return map_rows(builder, sums, start, stride, update)

    def emit_pairs(builder: Any, sums: Any, start: Any, stride: Any, *halves: Any) -> Any:
        words, bfloats = read_halves(builder, halves, INT), ir.VectorType(_BFloat(), LANES)

        def dot(row: Any, *factors: Any) -> Any:
            left, right = (builder.bitcast(factor, bfloats) for factor in factors)
            return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", row.type, row, left, right)

        def update(row: Any, pair: Any) -> Any:
            return map_registers(builder, dot, row, words, repeat_word(builder, pair))

        return map_rows(builder, sums, start, stride, update)

    signature = tile(tile, operands, types.intp, weights, weights)
    return emits(signature, emit_pairs if _multiplies_pairs(weights) else emit_widened)


@intrinsic
def store_tile(_typing: Any, target: Any, _stride: Any, tile: Any) -> Any:
    """Write every row of a tile as float32."""

    def emit(builder: Any, start: Any, stride: Any, sums: Any) -> None:
        def write(row: Any, pointer: Any) -> Any:
            builder.store(row, builder.bitcast(pointer, FLOATS.as_pointer()), align=4)
            return row

        map_rows(builder, sums, start, stride, write)

    return emits(types.void(target, types.intp, tile), emit)
