"""The inner step of every matrix product: a tile of accumulators, held in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from counterpoint.kernels.cpu.simd import (
    FLOAT,
    FLOATS,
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
)

# Tiles come in three heights, so that a few rows don't pay for a full one.
SHORT, MEDIUM, TALL = TILE_ROWS // 3, 2 * TILE_ROWS // 3, TILE_ROWS
_REGISTER_LANES = LANES // 2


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
        for half in (range(_REGISTER_LANES), range(_REGISTER_LANES, LANES))
    )
    return shuffle(builder, low, high, range(LANES))


@intrinsic(prefer_literal=True)
def zeros(_typing: Any, rows: Any) -> Any:
    count = rows.literal_value
    return emits(types.UniTuple(vector, count)(rows), lambda _builder, _rows: ir.ArrayType(FLOATS, count)(None))


@intrinsic
def accumulate(_typing: Any, tile: Any, scalars: Any, _stride: Any, _value: Any) -> Any:
    """tile[row] += scalars[row * stride] * value"""

    def emit(builder: Any, sums: Any, start: Any, stride: Any, value: Any) -> Any:
        def update(row: Any, scalar: Any) -> Any:
            return multiply_add(builder, repeat(builder, builder.load(scalar)), value, row)

        return map_rows(builder, sums, start, stride, update)

    return emits(tile(tile, scalars, types.intp, vector), emit)


@intrinsic
def accumulate_pairs(_typing: Any, tile: Any, pairs: Any, _stride: Any, weights: Any) -> Any:
    """tile[row][lane] += the dot product of two bfloat16 pairs, at pairs + row * stride and weights + 2 * lane"""

    def emit(builder: Any, sums: Any, start: Any, stride: Any, columns: Any) -> Any:
        words = read(builder, builder.bitcast(columns, INT.as_pointer()))
        bfloats, floats = ir.VectorType(_BFloat(), LANES), ir.VectorType(FLOAT, _REGISTER_LANES)

        def dot(row: Any, *operands: Any) -> Any:
            left, right = (builder.bitcast(operand, bfloats) for operand in operands)
            return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", floats, row, left, right)

        def update(row: Any, pair: Any) -> Any:
            word = builder.load(builder.bitcast(pair, INT.as_pointer()), align=2)
            return map_registers(builder, dot, row, words, repeat(builder, word))

        return map_rows(builder, sums, start, stride, update)

    return emits(tile(tile, pairs, types.intp, weights), emit)


@intrinsic
def store_tile(_typing: Any, target: Any, _stride: Any, tile: Any) -> Any:
    """Write every row of a tile as float32."""

    def emit(builder: Any, start: Any, stride: Any, sums: Any) -> None:
        def write(row: Any, pointer: Any) -> Any:
            builder.store(row, builder.bitcast(pointer, FLOATS.as_pointer()), align=4)
            return row

        map_rows(builder, sums, start, stride, write)

    return emits(types.void(target, types.intp, tile), emit)
