"""A Numba value type for a small grid of SIMD registers, so that kernels read like array code.

A tile of shape ``(rows, columns)`` holds that many registers of ``width`` numbers each. Arithmetic broadcasts
over the grid and over scalars, as in NumPy. Shapes are compile-time constants. Memory is addressed by a
typed pointer and an offset, and nothing is bounds-checked.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
REGISTER_BYTES = 64 if "+avx512f" in FEATURES else 32

routine = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
inlined = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
I32 = ir.IntType(32)


class Tile(types.Type):
    def __init__(self, dtype: Any, shape: tuple[int, int] = (1, 1), is_mask: bool = False) -> None:
        self.dtype, self.shape, self.is_mask = dtype, shape, is_mask
        self.width = REGISTER_BYTES * 8 // dtype.bitwidth
        number = ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType()
        self.register = ir.VectorType(ir.IntType(1) if is_mask else number, self.width)
        self.cells = [(r, c) for r in range(shape[0]) for c in range(shape[1])]
        super().__init__(f"Tile({dtype}, {shape}, {is_mask})")

    def __reduce__(self) -> tuple[Any, ...]:
        return Tile, (self.dtype, self.shape, self.is_mask)


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, ir.ArrayType(tile.register, len(tile.cells)))


def _splat(builder: Any, value: Any, width: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, width)(None), value, I32(0))
    return builder.shuffle_vector(single, single, ir.VectorType(I32, width)(None))


def _call(builder: Any, name: str, tile: Tile, returns: Any, *args: Any, suffix: str = "") -> Any:
    """Call an LLVM intrinsic on this tile's kind of register."""
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    full_name = f"llvm.{name}.v{tile.width}f{tile.dtype.bitwidth}{suffix}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), args)


def _address(builder: Any, tile: Tile, pointer: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), tile.register.as_pointer())


# Elementwise operations


def _broadcast(args: tuple[Any, ...], is_mask: bool) -> Tile | None:
    tiles = [arg for arg in args if isinstance(arg, Tile)]
    if not tiles:
        return None
    return Tile(tiles[0].dtype, (max(t.shape[0] for t in tiles), max(t.shape[1] for t in tiles)), is_mask)


def _elementwise(function: Any, arity: int, emit: Callable[..., Any], is_mask: bool = False) -> None:
    typers = [lambda a: _broadcast((a,), is_mask), lambda a, b: _broadcast((a, b), is_mask)]
    typers.append(lambda a, b, c: _broadcast((a, b, c), is_mask))
    type_callable(function)(lambda context: typers[arity - 1])

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = signature.return_type

        def register(kind: Any, value: Any, r: int, c: int) -> Any:
            if not isinstance(kind, Tile):
                return _splat(builder, context.cast(builder, value, kind, result.dtype), result.width)
            return builder.extract_value(value, r % kind.shape[0] * kind.shape[1] + c % kind.shape[1])

        operands = list(zip(signature.args, args, strict=True))
        cells = [emit(builder, result, *(register(*x, r, c) for x in operands)) for r, c in result.cells]
        return cgutils.pack_array(builder, cells)

    if arity == 2:
        lower_builtin(function, Tile, types.Number)(lower)
        lower_builtin(function, types.Number, Tile)(lower)
    lower_builtin(function, Tile, *([Tile] if arity == 2 else [types.Any] * (arity - 1)))(lower)


def _name(name: str) -> Any:
    """A placeholder for a function that exists only in compiled code."""
    return type(name, (), {"__module__": __name__})


where, sqrt, copysign, fma = map(_name, ("where", "sqrt", "copysign", "fma"))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, tile, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, tile, a, b: builder.fcmp_ordered(sign, a, b)


def _builtin(name: str) -> Callable[..., Any]:
    return lambda builder, tile, *args: _call(builder, name, tile, tile.register, *args)


for _operator, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _elementwise(getattr(operator, _operator), 2, _arithmetic(_instruction))
    _elementwise(getattr(operator, "i" + _operator), 2, _arithmetic(_instruction))
for _operator, _sign in (("lt", "<"), ("le", "<="), ("gt", ">"), ("eq", "==")):
    _elementwise(getattr(operator, _operator), 2, _comparison(_sign), is_mask=True)
_elementwise(operator.and_, 2, lambda builder, tile, a, b: builder.and_(a, b), is_mask=True)
_elementwise(where, 3, lambda builder, tile, mask, a, b: builder.select(mask, a, b))
_elementwise(fma, 3, _builtin("fmuladd"))  # a * b + c, where it matters which product is fused
_elementwise(operator.neg, 1, lambda builder, tile, a: builder.fneg(a))
_elementwise(abs, 1, _builtin("fabs"))
_elementwise(sqrt, 1, _builtin("sqrt"))
_elementwise(copysign, 2, _builtin("copysign"))


# Memory


@intrinsic
def address(typing: Any, array: Any) -> Any:
    """A pointer to the array's first element. The caller keeps the array alive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """The pointer moved by ``offset`` numbers."""
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@intrinsic
def width(typing: Any, pointer: Any) -> Any:
    """How many of the pointer's numbers a register holds."""
    count = Tile(pointer.dtype).width
    return types.intp(pointer), lambda context, *_: context.get_constant(types.intp, count)


def cell_addresses(
    builder: Any, tile: Tile, pointer: Any, offset: Any, stride: Any, hop: Any = None
) -> list[Any]:
    """Rows lie ``stride`` apart, and a row's registers ``hop`` apart, or else side by side."""
    hop = offset.type(tile.width) if hop is None else hop
    moves = (
        builder.add(builder.mul(stride, hop.type(r)), builder.mul(hop, hop.type(c))) for r, c in tile.cells
    )
    return [_address(builder, tile, pointer, builder.add(offset, move)) for move in moves]


def _maker(cells: Callable[..., list[Any]]) -> Callable[[int, int], Any]:
    """Turn ``cells(builder, tile, pointer, offset, stride)`` into a family of intrinsics, one for each shape."""

    def for_shape(rows: int, columns: int) -> Any:
        def make(typing: Any, pointer: Any, offset: Any, stride: Any, hop: Any = None) -> Any:
            tile = Tile(pointer.dtype, (rows, columns))

            def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                return cgutils.pack_array(builder, cells(builder, tile, *args[:3], *args[3 : 3 + hops]))

            hops = isinstance(hop, types.Integer)
            return tile(pointer, types.intp, types.intp, types.intp if hops else types.Omitted(None)), emit

        return intrinsic(make)

    return for_shape


@_maker
def loader(builder: Any, tile: Tile, *args: Any) -> list[Any]:
    """``loader(rows, columns)(pointer, offset, stride)`` reads rows that lie ``stride`` apart."""
    return [builder.load(cell, align=1, typ=tile.register) for cell in cell_addresses(builder, tile, *args)]


@_maker
def splatter(builder: Any, tile: Tile, *args: Any) -> list[Any]:
    """``splatter(rows, 1)(pointer, offset, stride)`` fills each row with one number."""
    number = tile.register.element
    cells = (builder.bitcast(cell, number.as_pointer()) for cell in cell_addresses(builder, tile, *args))
    return [_splat(builder, builder.load(cell, typ=number), tile.width) for cell in cells]


@_maker
def ramp(builder: Any, tile: Tile, pointer: Any, offset: Any, stride: Any) -> list[Any]:
    """``ramp(1, 1)(pointer, offset, 1)`` holds the numbers ``offset``, ``offset + 1``, and so on."""
    first = _splat(builder, builder.sitofp(offset, tile.register.element), tile.width)
    return [builder.fadd(first, tile.register([float(i) for i in range(tile.width)]))]


@intrinsic
def store(typing: Any, pointer: Any, offset: Any, stride: Any, tile: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for index, cell in enumerate(cell_addresses(builder, tile, *args[:3])):
            builder.store(builder.extract_value(args[3], index), cell, align=1)

    return types.void(pointer, types.intp, types.intp, tile), emit


def first_mask(builder: Any, tile: Tile, count: Any) -> Any:
    lanes = ir.VectorType(I32, tile.width)(list(range(tile.width)))
    return builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(count, I32), tile.width))


def _last_mask(builder: Any, tile: Tile, count: Any) -> Any:
    """Which numbers of a row's last register are among the row's first ``count``."""
    return first_mask(builder, tile, builder.sub(count, count.type((tile.shape[1] - 1) * tile.width)))


def masked_load(builder: Any, tile: Tile, cell: Any, mask: Any) -> Any:
    operands = cell, I32(1), mask, tile.register(None)
    return _call(builder, "masked.load", tile, tile.register, *operands, suffix=".p0")


def masked_store(builder: Any, tile: Tile, cell: Any, mask: Any, register: Any) -> None:
    _call(builder, "masked.store", tile, ir.VoidType(), register, cell, I32(1), mask, suffix=".p0")


def registers_of(builder: Any, tile: Tile, value: Any) -> list[Any]:
    return [builder.extract_value(value, index) for index in range(len(tile.cells))]


def first_loader(columns: int) -> Any:
    """``first_loader(columns)(pointer, offset, count)`` reads a row of registers.

    It reads ``count`` numbers, which must reach into the last register. The rest of that one is zero.
    """

    def load_row(typing: Any, pointer: Any, offset: Any, count: Any) -> Any:
        tile = Tile(pointer.dtype, (1, columns))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            *whole, last = cell_addresses(builder, tile, args[0], args[1], args[1].type(0))
            registers = [builder.load(cell, align=1, typ=tile.register) for cell in whole]
            mask = _last_mask(builder, tile, args[2])
            return cgutils.pack_array(builder, [*registers, masked_load(builder, tile, last, mask)])

        return tile(pointer, types.intp, types.intp), emit

    return intrinsic(load_row)


@intrinsic
def store_first(typing: Any, pointer: Any, offset: Any, stride: Any, count: Any, tile: Any) -> Any:
    """Write only the first ``count`` numbers of each row, which must reach into its last register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cells, mask = cell_addresses(builder, tile, *args[:3]), _last_mask(builder, tile, args[3])
        for (_, c), cell, register in zip(
            tile.cells, cells, registers_of(builder, tile, args[4]), strict=True
        ):
            if c < tile.shape[1] - 1:
                builder.store(register, cell, align=1)
            else:
                masked_store(builder, tile, cell, mask, register)

    return types.void(pointer, types.intp, types.intp, types.intp, tile), emit


# Reductions


@intrinsic
def zeros_like(typing: Any, tile: Any) -> Any:
    return tile(tile), lambda context, builder, signature, args: args[0].type(None)


@intrinsic
def sum_lanes(typing: Any, tile: Any) -> Any:
    """Fill each register with the sum of its numbers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cells = registers_of(builder, tile, args[0])
        for level in range(tile.width.bit_length() - 1):
            partners = ir.VectorType(I32, tile.width)([i ^ 1 << level for i in range(tile.width)])
            cells = [builder.fadd(cell, builder.shuffle_vector(cell, cell, partners)) for cell in cells]
        return cgutils.pack_array(builder, cells)

    return tile(tile), emit


def _fold(combine: Callable[..., Any]) -> Any:
    """Return ``f(start, tile)``, which combines the one register ``start`` with all the tile's registers."""

    def fold(typing: Any, start: Any, tile: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            cells = registers_of(builder, tile, args[1])
            return cgutils.pack_array(
                builder, [reduce(partial(combine, builder, tile), cells, builder.extract_value(args[0], 0))]
            )

        return start(start, tile), emit

    return intrinsic(fold)


sum_registers = _fold(_arithmetic("fadd"))
max_registers = _fold(lambda builder, tile, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))


@intrinsic
def largest_lane(typing: Any, tile: Any) -> Any:
    """The largest number in a register."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register = builder.extract_value(args[0], 0)
        return _call(builder, "vector.reduce.fmax", tile, tile.register.element, register)

    return tile.dtype(tile), emit


@intrinsic
def first_lanes(typing: Any, tile: Any) -> Any:
    """The first number of each register, as a tuple."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        cells = registers_of(builder, tile, args[0])
        return cgutils.pack_array(builder, [builder.extract_element(cell, I32(0)) for cell in cells])

    return types.UniTuple(tile.dtype, len(tile.cells))(tile), emit


@intrinsic
def epsilon(typing: Any, pointer: Any) -> Any:
    """The spacing of the pointer's numbers at 1."""
    value = 2.0**-52 if pointer.dtype.bitwidth == 64 else 2.0**-23
    return types.float64(pointer), lambda *_: ir.DoubleType()(value)


load, load_pair, load_rows, load_first = loader(1, 1), loader(1, 2), loader(4, 1), first_loader(1)
splat, splat_rows, iota = splatter(1, 1), splatter(4, 1), ramp(1, 1)
Pointer = Any
