"""Pointers and float32 vectors for Numba, so that a kernel can say what stays in registers.

LLVM lowers a vector to whatever registers the processor has. A *tile* is a tuple of vectors, one per
row of a matrix product. Nothing here checks bounds, and a pointer does not keep its array alive:
take pointers only to a kernel's arguments.

NumPy has no 16-bit floats that Numba accepts, so uint16 stands for bfloat16 and int16 for float16.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from counterpoint.kernels.cpu.jit import HAS_AVX512

# A vector is two x86 registers, and a full tile leaves just enough registers for its operands.
LANES, TILE_ROWS = (32, 12) if HAS_AVX512 else (16, 6)
HALF = LANES // 2

FLOAT, INT = ir.FloatType(), ir.IntType(32)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)
_SUFFIX = f"v{LANES}f32"


class Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name=_SUFFIX)


vector = Vector()


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


def emits(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """An intrinsic's definition, from a function of the IR builder and the arguments."""
    return signature, lambda _context, builder, _signature, arguments: emit(builder, *arguments)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT, len(lanes))(list(lanes)))


def repeat(builder: Any, scalar: Any, count: int = LANES) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, INT(0))
    return shuffle(builder, single, single, [0] * count)


def read(builder: Any, pointer: Any, count: int = LANES) -> Any:
    kind = ir.VectorType(pointer.type.pointee, count)
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def widen(builder: Any, stored: Any, dtype: Any) -> Any:
    if dtype == types.uint16:
        return builder.bitcast(builder.shl(builder.zext(stored, INTS), INTS(16)), FLOATS)
    if dtype == types.int16:
        return builder.fpext(builder.bitcast(stored, ir.VectorType(ir.HalfType(), LANES)), FLOATS)
    if dtype == types.int8:
        return builder.sitofp(stored, FLOATS)
    return stored


def _narrow(builder: Any, value: Any, dtype: Any) -> Any:
    shorts = ir.VectorType(ir.IntType(16), LANES)
    if dtype == types.uint16:  # round to nearest, ties to even
        bits = builder.bitcast(value, INTS)
        bias = builder.add(builder.and_(builder.lshr(bits, INTS(16)), INTS(1)), INTS(0x7FFF))
        return builder.trunc(builder.lshr(builder.add(bits, bias), INTS(16)), shorts)
    if dtype == types.int16:
        return builder.bitcast(builder.fptrunc(value, ir.VectorType(ir.HalfType(), LANES)), shorts)
    return value


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", INTS(list(range(LANES))), repeat(builder, builder.trunc(count, INT)))


@intrinsic
def address(_typing: Any, array: Any) -> Any:
    """A pointer to a contiguous array's first element. Adding to it counts elements."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return (types.CPointer(array.dtype)(array), emit) if array.layout == "C" else None


@intrinsic
def _advance(_typing: Any, pointer: Any, _count: Any) -> Any:
    return emits(pointer(pointer, types.intp), lambda builder, start, count: builder.gep(start, [count]))


@overload(operator.add, strict=False)
def _add_to_pointer(pointer: Any, count: Any) -> Any:
    return (lambda pointer, count: _advance(pointer, count)) if isinstance(pointer, types.CPointer) else None


@intrinsic
def prefetch(_typing: Any, pointer: Any) -> Any:
    """Start bringing a cache line into L2. Any address is safe."""

    def emit(builder: Any, start: Any) -> None:
        line = builder.bitcast(start, cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), line, INT(0), INT(2), INT(1))

    return emits(types.void(pointer), emit)


@intrinsic
def load(_typing: Any, pointer: Any) -> Any:
    return emits(vector(pointer), lambda builder, start: widen(builder, read(builder, start), pointer.dtype))


@intrinsic
def load_first(_typing: Any, _pointer: Any, _count: Any) -> Any:
    """Up to `count` float32 values; the other lanes are zero."""

    def emit(builder: Any, start: Any, count: Any) -> Any:
        mask = _first_lanes(builder, count)
        return call(builder, f"llvm.masked.load.{_SUFFIX}.p0", FLOATS, start, INT(4), mask, FLOATS(None))

    return emits(vector(types.CPointer(types.float32), types.intp), emit)


@intrinsic
def store(_typing: Any, pointer: Any, _value: Any) -> Any:
    def emit(builder: Any, start: Any, value: Any) -> None:
        stored = _narrow(builder, value, pointer.dtype)
        builder.store(stored, builder.bitcast(start, stored.type.as_pointer()), align=1)

    return emits(types.void(pointer, vector), emit)


@intrinsic
def store_integers(_typing: Any, pointer: Any, _value: Any) -> Any:
    """Write whole numbers as such: here alone, int16 is not float16."""

    def emit(builder: Any, start: Any, value: Any) -> None:
        stored = builder.trunc(builder.fptosi(value, INTS), ir.VectorType(start.type.pointee, LANES))
        builder.store(stored, builder.bitcast(start, stored.type.as_pointer()), align=1)

    return emits(types.void(pointer, vector), emit)


@intrinsic
def lanes_of(_typing: Any, _value: Any, like: Any) -> Any:
    """A pointer to the vector's lanes, on the stack and in the element type of `like`."""

    def emit(builder: Any, value: Any, _like: Any) -> Any:
        stored = _narrow(builder, value, like.dtype)
        return builder.bitcast(cgutils.alloca_once_value(builder, stored), stored.type.element.as_pointer())

    return emits(types.CPointer(like.dtype)(vector, like), emit)


@intrinsic
def finite(_typing: Any, _value: Any) -> Any:
    """Zero in place of anything that is not finite in bfloat16."""

    def emit(builder: Any, value: Any) -> Any:
        size = call(builder, f"llvm.fabs.{_SUFFIX}", FLOATS, value)
        return builder.select(builder.fcmp_ordered("<", size, FLOATS(3e38)), value, FLOATS(None))

    return emits(vector(vector), emit)


@intrinsic
def store_first(_typing: Any, _pointer: Any, _value: Any, _count: Any) -> Any:
    """Write up to `count` lanes as float32."""

    def emit(builder: Any, start: Any, value: Any, count: Any) -> None:
        mask = _first_lanes(builder, count)
        call(builder, f"llvm.masked.store.{_SUFFIX}.p0", ir.VoidType(), value, start, INT(4), mask)

    return emits(types.void(types.CPointer(types.float32), vector, types.intp), emit)


@intrinsic
def within(_typing: Any, _value: Any, _first: Any, _end: Any) -> Any:
    """Minus infinity outside the lanes from `first` up to `end`."""

    def emit(builder: Any, value: Any, first: Any, end: Any) -> Any:
        inside = builder.and_(_first_lanes(builder, end), builder.not_(_first_lanes(builder, first)))
        return builder.select(inside, value, FLOATS(float("-inf")))

    return emits(vector(vector, types.intp, types.intp), emit)


@intrinsic
def splat(_typing: Any, _scalar: Any) -> Any:
    return emits(vector(types.float32), repeat)


@intrinsic
def swap_halves(_typing: Any, _value: Any) -> Any:
    order = [*range(HALF, LANES), *range(HALF)]
    return emits(vector(vector), lambda builder, value: shuffle(builder, value, value, order))


def _define_arithmetic(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_typing: Any, _left: Any, _right: Any) -> Any:
        return emits(vector(vector, vector), lambda builder, *operands: getattr(builder, instruction)(*operands))

    @overload(symbol, strict=False)
    def _(left: Any, right: Any) -> Any:
        if left != vector:
            return None
        if right == vector:
            return lambda left, right: apply(left, right)
        return lambda left, right: apply(left, splat(right))


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{_SUFFIX}", FLOATS, left, right, addend)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), right, left)


@intrinsic
def maximum(_typing: Any, _left: Any, _right: Any) -> Any:
    return emits(vector(vector, vector), _larger)


@intrinsic
def rounded(_typing: Any, _value: Any) -> Any:
    return emits(vector(vector), lambda builder, value: call(builder, f"llvm.rint.{_SUFFIX}", FLOATS, value))


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    while (count := value.type.count) > 1:
        halves = range(count // 2), range(count // 2, count)
        value = combine(*(shuffle(builder, value, value, half) for half in halves))
    return builder.extract_element(value, INT(0))


@intrinsic
def total(_typing: Any, _value: Any) -> Any:
    return emits(types.float32(vector), lambda builder, value: _fold(builder, value, builder.fadd))


@intrinsic
def peak(_typing: Any, _value: Any) -> Any:
    return emits(
        types.float32(vector), lambda builder, value: _fold(builder, value, lambda a, b: _larger(builder, a, b))
    )


@intrinsic
def exp(_typing: Any, _value: Any) -> Any:
    """e ** x to about 2e-7; exactly 0 from -88 down, and constant from 88 up."""

    def emit(builder: Any, x: Any) -> Any:
        x = _larger(builder, x, FLOATS(-88.0))
        x = builder.select(builder.fcmp_ordered(">", x, FLOATS(88.0)), FLOATS(88.0), x)
        # Adding 1.5 * 2**23 rounds to an integer and leaves it, plus the exponent's bias, in the low bits.
        shifter = FLOATS(1.5 * 2**23 + 127)
        shifted = multiply_add(builder, x, FLOATS(1.4426950408889634), shifter)
        power = builder.fsub(shifted, shifter)
        for part_of_ln2 in (0.693359375, -2.12194440e-4):
            x = multiply_add(builder, power, FLOATS(-part_of_ln2), x)
        series = FLOATS(1 / 720)
        for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
            series = multiply_add(builder, series, x, FLOATS(coefficient))
        return builder.fmul(series, builder.bitcast(builder.shl(builder.bitcast(shifted, INTS), INTS(23)), FLOATS))

    return emits(vector(vector), emit)
