"""The kernels' vocabulary as numba intrinsics. A pack is a tuple, and so lives in registers.

numba's own operators would widen `int32 + int32` and `float32 * 0.1` to 64 bits. Here a result has
the type of the first operand, and an integer literal among the others is converted to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_SHARED_SPACE = 3
_RUN_BYTES = 16
_BUTTERFLY, _WHOLE_WARP, _LAST_LANE = 3, -1, 31  # operands of llvm.nvvm.shfl.sync
_TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_TYPES += ["float32", "float64"]
_IN_LIBDEVICE = "floor ceil rint sqrt exp expm1 log log1p sin cos tanh erf".split()  # noqa: SIM905
_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_COMPARISONS |= {"greater": ">", "greater_equal": ">="}


def _element(kind: Any) -> Any:
    return types.unliteral(kind.dtype if isinstance(kind, types.UniTuple) else kind)


def _is_float(kind: Any) -> bool:
    return isinstance(kind, types.Float)


def _is_signed(kind: Any) -> bool:
    return getattr(kind, "signed", False)


def _with_count(arity: int, typer: Callable[..., Any]) -> Any:
    """An intrinsic whose last operand is a literal. numba offers that once a plain int fails."""
    return _with_arity(
        arity, lambda *kinds: typer(*kinds) if isinstance(kinds[-1], types.IntegerLiteral) else None
    )


def _with_arity(arity: int, typer: Callable[..., Any]) -> Any:
    """An intrinsic whose `typer` takes the operands' types."""
    forms: list[Callable[..., Any]] = [
        lambda context, a: typer(a),
        lambda context, a, b: typer(a, b),
        lambda context, a, b, c: typer(a, b, c),
        lambda context, a, b, c, d: typer(a, b, c, d),
    ]
    return intrinsic(forms[arity - 1])


def _lanewise(
    arity: int, emit: Callable[..., Any], rule: Callable[..., tuple[Any, Sequence[Any]]]
) -> Any:
    """`rule` gives, from the operands' element types, the result's and those that `emit` takes."""

    def typer(*operands: Any) -> Any:
        result, wanted = rule(*map(_element, operands))
        counts = {kind.count for kind in operands if isinstance(kind, types.UniTuple)}
        assert len(counts) <= 1, "packs of different lengths"

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            results = []
            for lane in range(max(counts, default=1)):
                taken = []
                for kind, value, target in zip(operands, values, wanted, strict=True):
                    if isinstance(kind, types.UniTuple):
                        value = builder.extract_value(value, lane)
                    taken.append(_converted(context, builder, value, _element(kind), target))
                results.append(emit(builder, wanted, *taken))
            if result is types.none:
                return context.get_dummy_value()
            return cgutils.pack_array(builder, results) if counts else results[0]

        packed = counts and result is not types.none
        return (types.UniTuple(result, max(counts)) if packed else result)(*operands), codegen

    return _with_arity(arity, typer)


def _converted(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if source == target:
        return value
    to = context.get_value_type(target)
    if _is_float(source) and _is_float(target):
        return (builder.fpext if target > source else builder.fptrunc)(value, to)
    if _is_float(source):
        return (builder.fptosi if target.signed else builder.fptoui)(value, to)
    if _is_float(target):
        return (builder.sitofp if _is_signed(source) else builder.uitofp)(value, to)
    if to.width <= value.type.width:
        return builder.trunc(value, to) if to != value.type else value
    return (builder.sext if _is_signed(source) else builder.zext)(value, to)


def _like_the_first(*kinds: Any) -> tuple[Any, Sequence[Any]]:
    assert all(kind in (kinds[0], types.int64) for kind in kinds), f"operands of {kinds}"
    return kinds[0], [kinds[0]] * len(kinds)


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _libdevice(name: str, builder: Any, kinds: Any, *values: Any) -> Any:
    suffix = "f" if kinds[0] == types.float32 else ""
    return _call(builder, f"__nv_{name}{suffix}", values[0].type, *values)


def _instruction(floats: str, signed: str, unsigned: str = "", arity: int = 2) -> Any:
    """By the operands' kind, a method of the builder or else a function of libdevice."""

    def emit(builder: Any, kinds: Any, *values: Any) -> Any:
        if _is_float(kinds[0]) and not hasattr(builder, floats):
            return _libdevice(floats, builder, kinds, *values)
        integer = signed if _is_signed(kinds[0]) else unsigned or signed
        return getattr(builder, floats if _is_float(kinds[0]) else integer)(*values)

    return _lanewise(arity, emit, _like_the_first)


def _rounding_alone(name: str) -> Any:
    """NVIDIA's compilers fuse a product with a sum, unless the rounding mode is spelled out."""

    def emit(builder: Any, kinds: Any, x: Any, y: Any) -> Any:
        if not _is_float(kinds[0]):
            return getattr(builder, name)(x, y)
        width = "f" if kinds[0] == types.float32 else "d"
        return _call(builder, f"__nv_{width}{name}_rn", x.type, x, y)

    return _lanewise(2, emit, _like_the_first)


def _negative(builder: Any, kinds: Any, x: Any) -> Any:
    return builder.fsub(x.type(-0.0), x) if _is_float(kinds[0]) else builder.neg(x)


def _compare(relation: str, builder: Any, kinds: Any, x: Any, y: Any) -> Any:
    if _is_float(kinds[0]):
        return (builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered)(
            relation, x, y
        )
    return (builder.icmp_signed if _is_signed(kinds[0]) else builder.icmp_unsigned)(relation, x, y)


def _advance(builder: Any, kinds: Any, start: Any, index: Any, factor: Any) -> Any:
    return builder.add(start, builder.mul(index, factor, flags=["nsw"]), flags=["nsw"])


def _load(builder: Any, kinds: Any, pointer: Any, at: Any, live: Any) -> Any:
    before = builder.block
    with builder.if_then(live, likely=True):
        value, inside = builder.load(builder.gep(pointer, [at])), builder.block
    result = builder.phi(value.type)
    result.add_incoming(value, inside)
    result.add_incoming(value.type(0), before)
    return result


def _store(builder: Any, kinds: Any, pointer: Any, at: Any, value: Any, live: Any) -> None:
    with builder.if_then(live, likely=True):
        builder.store(value, builder.gep(pointer, [at]))


def _atomic_add(builder: Any, kinds: Any, pointer: Any, at: Any, value: Any, live: Any) -> None:
    with builder.if_then(live, likely=True):
        address = builder.gep(pointer, [at])
        if _is_float(kinds[2]):
            bits = kinds[2].bitwidth
            name = f"llvm.nvvm.atomic.load.add.f{bits}.p0f{bits}"
            _call(builder, name, value.type, address, value)
        else:
            builder.atomic_rmw("add", address, value, "monotonic")


def _atomic_extreme(operation: str) -> Any:
    """It takes the memory for integers of the value's type."""

    def emit(builder: Any, kinds: Any, pointer: Any, at: Any, value: Any, live: Any) -> None:
        with builder.if_then(live, likely=True):
            address = builder.bitcast(builder.gep(pointer, [at]), value.type.as_pointer())
            builder.atomic_rmw(
                "u" * (not _is_signed(kinds[2])) + operation, address, value, "monotonic"
            )

    return _lanewise(
        4, emit, lambda p, at, value, live: (types.none, [p, types.int64, value, live])
    )


def _set_condition(builder: Any, kinds: Any, handle: Any, value: Any) -> None:
    """The driver supplies this function when it loads the kernel."""
    _call(builder, "cudaGraphSetConditional", ir.VoidType(), handle, value)


def _writing(pointer: Any, at: Any, value: Any, live: Any) -> tuple[Any, Sequence[Any]]:
    assert value == pointer.dtype, f"a {value} for a {pointer}"
    return types.none, [pointer, types.int64, value, live]


def _shuffle_xor(builder: Any, kinds: Any, value: Any, distance: Any) -> Any:
    """The hardware moves 32 bits at a time."""
    width = getattr(kinds[0], "bitwidth", 1)
    bits, total = builder.zext(builder.bitcast(value, ir.IntType(width)), _I64), _I64(0)
    for shift in range(0, width, 32):
        word = builder.trunc(builder.lshr(bits, _I64(shift)), _I32)
        operands = (_I32(_WHOLE_WARP), _I32(_BUTTERFLY), word, distance, _I32(_LAST_LANE))
        returned = ir.LiteralStructType([_I32, ir.IntType(1)])
        word = builder.extract_value(
            _call(builder, "llvm.nvvm.shfl.sync.i32", returned, *operands), 0
        )
        total = builder.or_(total, builder.shl(builder.zext(word, _I64), _I64(shift)))
    return builder.bitcast(builder.trunc(total, ir.IntType(width)), value.type)


def _packing(kind: Any, count: int, operands: Sequence[Any], lanes: Callable[..., Any]) -> Any:
    """The typing of a function whose result's lanes are `lanes(builder, *values)`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, list(lanes(builder, *values)))

    return types.UniTuple(kind, count)(*operands), codegen


def _lanes(count: Any) -> Any:
    n = count.literal_value
    return _packing(types.int32, n, [count], lambda builder, _: map(_I32, range(n)))


def _spread(x: Any, count: Any) -> Any:
    n = count.literal_value
    return _packing(_element(x), n, [_element(x), count], lambda builder, value, _: [value] * n)


def _half(which: int, pack: Any) -> Any:
    n = pack.count // 2
    if n == 1:
        return pack.dtype(pack), lambda _, builder, __, v: builder.extract_value(v[0], which)
    chosen = slice(which * n, which * n + n)
    return _packing(pack.dtype, n, [pack], lambda b, v: cgutils.unpack_tuple(b, v)[chosen])


def _add_outer(mask: int | None, tile: Any, down: Any, across: Any) -> Any:
    """A term is left out where the factor at position `mask`, if there is one, is 0."""

    def lanes(builder: Any, *packs: Any) -> Any:
        sums, xs, ys = (cgutils.unpack_tuple(builder, pack) for pack in packs)
        for total, pair in zip(sums, ((x, y) for x in xs for y in ys), strict=True):
            more = _libdevice("fma", builder, [tile.dtype], *pair, total)
            if mask is not None:
                is_zero = builder.fcmp_ordered("==", pair[mask], total.type(0))
                more = builder.select(is_zero, total, more)
            yield more

    return _packing(tile.dtype, tile.count, [tile, down, across], lanes)


def _load_run(pointer: Any, at: Any, count: Any) -> Any:
    """Adjacent elements, aligned, in as few instructions as there can be."""
    n, size = count.literal_value, pointer.dtype.bitwidth // 8
    width = min(n, _RUN_BYTES // size)

    def lanes(builder: Any, start: Any, offset: Any, _: Any) -> Any:
        for first in range(0, n, width):
            address = builder.gep(builder.gep(start, [offset]), [_I32(first)])
            kind = ir.VectorType(start.type.pointee, width).as_pointer()
            vector = builder.load(builder.bitcast(address, kind), align=width * size)
            yield from (builder.extract_element(vector, _I32(k)) for k in range(width))

    return _packing(pointer.dtype, n, [pointer, at, count], lanes)


def _shared(like: Any, count: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.ArrayType(values[0].type, count.literal_value)
        array = cgutils.add_global_variable(builder.module, kind, "shared", _SHARED_SPACE)
        array.initializer, array.align = ir.Constant(kind, ir.Undefined), _RUN_BYTES
        array.linkage = "internal"
        return builder.addrspacecast(array, values[0].type.as_pointer())

    return types.CPointer(like)(like, count), codegen


def _conversion(target: Any) -> Any:
    return _lanewise(1, lambda builder, kinds, x: x, lambda kind: (target, [target]))


def _comparison(relation: str) -> Any:
    def rule(*kinds: Any) -> tuple[Any, Sequence[Any]]:
        return types.boolean, _like_the_first(*kinds)[1]

    return _lanewise(2, partial(_compare, relation), rule)


@cache
def vocabulary() -> dict[str, Any]:
    """The globals of a kernel."""
    return {
        **{name: _conversion(getattr(types, name)) for name in _TYPES},
        **{name: _comparison(relation) for name, relation in _COMPARISONS.items()},
        **{name: _instruction(name, "", arity=1) for name in _IN_LIBDEVICE},
        "cuda": cuda,
        "inf": math.inf,
        "negative": _lanewise(1, _negative, _like_the_first),
        "absolute": _instruction("fabs", "", arity=1),
        "add": _rounding_alone("add"),
        "subtract": _rounding_alone("sub"),
        "multiply": _rounding_alone("mul"),
        "divide": _instruction("fdiv", "sdiv", "udiv"),
        "fmod": _instruction("fmod", "srem", "urem"),
        "power": _instruction("pow", ""),
        "copysign": _instruction("copysign", ""),
        "bitwise_and": _instruction("", "and_"),
        "bitwise_or": _instruction("", "or_"),
        "bitwise_xor": _instruction("", "xor"),
        "shift_left": _instruction("", "shl"),
        "shift_right": _instruction("", "ashr", "lshr"),
        "above": _instruction("", "udiv"),
        "within": _instruction("", "urem"),
        "advance": _lanewise(3, _advance, lambda start, index, factor: (index, [index] * 3)),
        "where": _lanewise(
            3, lambda builder, _, *values: builder.select(*values), lambda c, x, y: (x, [c, x, x])
        ),
        "reinterpret": _lanewise(
            2, lambda builder, _, x, like: builder.bitcast(x, like.type), lambda *k: (k[1], k)
        ),
        "load": _lanewise(3, _load, lambda p, at, live: (p.dtype, [p, types.int64, live])),
        "store": _lanewise(4, _store, _writing),
        "atomic_add": _lanewise(4, _atomic_add, _writing),
        "atomic_maximum": _atomic_extreme("max"),
        "atomic_minimum": _atomic_extreme("min"),
        "store_alike": _lanewise(4, _store, _writing),
        "moved": _lanewise(
            2, lambda builder, _, p, by: builder.gep(p, [by]), lambda p, by: (p, [p, types.int64])
        ),
        "set_condition": _lanewise(
            2, _set_condition, lambda *_: (types.none, [types.uint64, types.uint32])
        ),
        "shuffle_xor": _lanewise(2, _shuffle_xor, lambda x, distance: (x, [x, types.int32])),
        "lanes": _with_count(1, _lanes),
        "spread": _with_count(2, _spread),
        "lower_half": _with_arity(1, partial(_half, 0)),
        "upper_half": _with_arity(1, partial(_half, 1)),
        "multiply_add": _instruction("fma", "", arity=3),
        "add_outer": _with_arity(3, partial(_add_outer, None)),
        "add_outer_by_rows": _with_arity(3, partial(_add_outer, 0)),
        "add_outer_by_columns": _with_arity(3, partial(_add_outer, 1)),
        "load_run": _with_count(3, _load_run),
        "shared": _with_count(2, _shared),
    }
