"""Functions of single elements. Operands are broadcast against each other by axis name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from axgraph.errors import called_from, report
from axgraph.graph import Map, Op, operators
from axgraph.graph.dtypes import (
    BOOL,
    INT32,
    as_dtype,
    default_float,
    floating,
    is_complex,
    is_inexact,
    promote,
)
from axgraph.graph.lookalikes import check_operands
from axgraph.graph.op import operand
from axgraph.graph.operators import IMPLEMENTATIONS
from axgraph.ir.functions import FUNCTIONS
from axgraph.ops.conversion import (
    Operand,
    as_op,
    common_dtype,
    constant_beside,
    converted,
    declared,
    operands_in,
    promoted,
)

OPERATORS = operators.__name__


def apply(function: str, *operands: Operand, dtype: DTypeLike | None = None) -> Op:
    """A scalar function of the operands, in the dtype that they promote to.

    A comparison gives bool. `dtype` is the result's; arithmetic is also done in it if it is wider.
    """
    scalar = FUNCTIONS.get(function) or FUNCTIONS["exp"]  # a special function takes floats too
    wanted = None if dtype is None else as_dtype(dtype)
    common = common_dtype(operands, widen=scalar.gives_bool or wanted is not None)
    if wanted is not None and not scalar.gives_bool:
        common = promote(common, wanted)
    if not is_inexact(common) and common.kind not in scalar.kinds:
        common = INT32 if "i" in scalar.kinds else default_float()
    args = operands_in(function, common, operands)
    if is_complex(common) and not Map.acts_on_each_part(function):
        result = IMPLEMENTATIONS["apply_complex"](function, *args)
    else:
        result = Map(function, args, BOOL if scalar.gives_bool else common)
    if len(args) == 2 and args[0].axes is not args[1].axes and args[0].axes and args[1].axes:
        _check(function, args, result)
    return result if wanted is None else declared(result, wanted)


def _check(what: str, args: Sequence[Op], result: Op) -> None:
    """Look for mistakes, unless the cheapest of tests show that there are none."""
    is_outer, has_flags = True, False
    for x in args:
        is_outer = is_outer and len(x.axes) < len(result.axes)
        for axis in x.axes:
            has_flags = has_flags or axis._has_flags
    if (is_outer or has_flags) and (at := called_from(__name__, OPERATORS)):
        check_operands(what, args, at)


def masked_multiply(mask: Operand, x: Operand) -> Op:
    """`mask * x`, but 0 wherever `mask` is 0, even where `x` is NaN or infinite."""
    return apply("masked_multiply", mask, x)


def _compare(function: str, operands: Sequence[Operand], dtype: DTypeLike | None) -> Op:
    truth = apply(function, *operands)
    return converted(truth, default_float()) if dtype is None else declared(truth, as_dtype(dtype))


def _rounded(function: str, x: Operand) -> Op:
    x = as_op(x)
    return apply(function, x) if is_inexact(x.dtype) else operand(x)


def negative(x: Operand) -> Op:
    """−x."""
    return apply("negative", x)


def absolute(x: Operand) -> Op:
    """|x|."""
    return apply("absolute", x)


def sign(x: Operand) -> Op:
    """−1, 0 or 1, as `x` is negative, zero or positive."""
    return apply("sign", x)


def sin(x: Operand) -> Op:
    """The sine of `x`, in radians."""
    return apply("sin", x)


def cos(x: Operand) -> Op:
    """The cosine of `x`, in radians."""
    return apply("cos", x)


def tanh(x: Operand) -> Op:
    """The hyperbolic tangent."""
    return apply("tanh", x)


def exp(x: Operand) -> Op:
    """e to the power `x`."""
    return apply("exp", x)


def log(x: Operand) -> Op:
    """The natural logarithm."""
    return apply("log", x)


def log1p(x: Operand) -> Op:
    """log(1 + x), accurate for small `x`."""
    return apply("log1p", x)


def expm1(x: Operand) -> Op:
    """exp(x) − 1, accurate for small `x`."""
    return apply("expm1", x)


def sqrt(x: Operand) -> Op:
    """The square root."""
    return apply("sqrt", x)


def square(x: Operand) -> Op:
    """x times x."""
    x = operand(as_op(x))
    return apply("multiply", x, x)


def reciprocal(x: Operand) -> Op:
    """1 / x."""
    return apply("divide", 1, x)


def sigmoid(x: Operand) -> Op:
    """The logistic function, 1 / (1 + exp(−x))."""
    return apply("sigmoid", x)


def erf(x: Operand) -> Op:
    """The Gauss error function."""
    return apply("erf", x)


def floor(x: Operand) -> Op:
    """`x` rounded down, in the same dtype."""
    return _rounded("floor", x)


def ceil(x: Operand) -> Op:
    """`x` rounded up, in the same dtype."""
    return _rounded("ceil", x)


def isnan(x: Operand) -> Op:
    """1 where `x` is NaN and 0 elsewhere, in float32."""
    return _compare("isnan", [x], None)


def add(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """x + y."""
    return apply("add", x, y, dtype=dtype)


def subtract(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """x − y."""
    return apply("subtract", x, y, dtype=dtype)


def multiply(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """x times y."""
    return apply("multiply", x, y, dtype=dtype)


def divide(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """x / y. Integers give float32."""
    return apply("divide", x, y, dtype=dtype)


def floordivide(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """x / y rounded down. An integer divided by zero gives 0."""
    return apply("floordivide", x, y, dtype=dtype)


def mod(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """The remainder of `floordivide`, which has the sign of `y`."""
    return apply("mod", x, y, dtype=dtype)


def power(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """x to the power y."""
    return apply("power", x, y, dtype=dtype)


def maximum(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """The larger of the two, or NaN if either is. At a tie the gradient goes to `y`."""
    return apply("maximum", x, y, dtype=dtype)


def minimum(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """The smaller of the two, or NaN if either is. At a tie the gradient goes to `y`."""
    return apply("minimum", x, y, dtype=dtype)


def equal(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """1 where x equals y and 0 elsewhere, in float32 unless `dtype` is given."""
    return _compare("equal", (x, y), dtype)


def not_equal(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """1 where x differs from y and 0 elsewhere, in float32 unless `dtype` is given."""
    return _compare("not_equal", (x, y), dtype)


def greater(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """1 where x > y and 0 elsewhere, in float32 unless `dtype` is given."""
    return _compare("greater", (x, y), dtype)


def less(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """1 where x < y and 0 elsewhere, in float32 unless `dtype` is given."""
    return _compare("less", (x, y), dtype)


def greater_equal(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """1 where x ≥ y and 0 elsewhere, in float32 unless `dtype` is given."""
    return _compare("greater_equal", (x, y), dtype)


def less_equal(x: Operand, y: Operand, dtype: DTypeLike | None = None) -> Op:
    """1 where x ≤ y and 0 elsewhere, in float32 unless `dtype` is given."""
    return _compare("less_equal", (x, y), dtype)


def clip(x: Operand, low: Operand | None, high: Operand | None) -> Op:
    """`x` limited to the range from `low` to `high`. A limit of None leaves that side open."""
    x = as_op(x)
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def where(condition: Operand, a: Operand, b: Operand) -> Op:
    """`a` where `condition` is not 0, and `b` elsewhere.

    A NaN or infinity that elementwise ops make in the branch not chosen stays out of gradients.
    """
    ops = [x for x in (condition, a, b) if isinstance(x, Op)]
    if isinstance(condition, bool) and called_from(__name__):
        problem = f"where: the condition is Python's {condition}, so one branch is always taken"
        remedy = (
            "Compare tensors with ==, <, & and |, not with is, in, not, and or or; "
            "for a setting, write a if setting else b."
        )
        raise ValueError(report(problem, remedy=remedy))
    if not isinstance(condition, Op):
        condition = constant_beside("where", condition, BOOL, ops)
    dtype = common_dtype((a, b))
    branches = [
        promoted(x, dtype) if isinstance(x, Op) else constant_beside("where", x, dtype, ops)
        for x in (a, b)
    ]
    result = Map("where", (is_true(condition), *branches), dtype)
    _check("where", result.args, result)
    return result


def is_true(x: Op) -> Op:
    """Bool: where `x` is not 0."""
    return x if x.dtype == BOOL else apply("not_equal", x, 0)


def lowest(dtype: np.dtype) -> float:
    """The most negative finite value of float32 or float64."""
    return float(np.finfo(floating(dtype)).min)
