"""Taking complex tensors apart and putting them together, and products of them.

All complex arithmetic is composed of these and of real ops. So its derivatives follow from theirs:
the gradient of a real loss by z is ∂loss/∂(real z) + i·∂loss/∂(imag z), as in PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from axgraph.axes import Axes, Axis
from axgraph.errors import called_from
from axgraph.graph import Arange, Contract, CustomGradient, Map, Op
from axgraph.graph.dtypes import complex_dtype, is_complex, real_dtype, working
from axgraph.graph.lookalikes import check_operands
from axgraph.graph.op import operand
from axgraph.graph.real_only import refusal
from axgraph.ops.conversion import Operand, as_op, common_dtype, constant, operands_in, widened
from axgraph.ops.elementwise import apply, masked_multiply, square, where
from axgraph.ops.shape import permuted

PARTS = Axis(2, "complex_part")
"""The axis along which `as_real` puts the real part and the imaginary one."""


def real(z: Operand) -> Op:
    """The real part."""
    z = operand(as_op(z))
    return Map("real", (z,), real_dtype(z.dtype)) if is_complex(z.dtype) else z


def imag(z: Operand) -> Op:
    """The imaginary part, which for a real tensor is zeros."""
    z = as_op(z)
    if is_complex(z.dtype):
        return Map("imag", (z,), real_dtype(z.dtype))
    return constant(0, z.axes, None if z.is_weak else z.dtype)


def complex(re: Operand, im: Operand) -> Op:
    """re + i·im: complex128 if either is float64, and otherwise complex64."""
    dtype = working(common_dtype((re, im)))
    if is_complex(dtype):
        raise refusal("complex")
    both = operands_in("complex", dtype, (re, im))
    if at := called_from(__name__):
        check_operands("complex", both, at)
    return Map("complex", both, complex_dtype(dtype))


def conj(z: Operand) -> Op:
    """The complex conjugate."""
    z = operand(as_op(z))
    return complex(real(z), -imag(z)) if is_complex(z.dtype) else z


def angle(z: Operand) -> Op:
    """The angle from −π to π between the positive reals and `z`. Its gradient at 0 is 0."""
    z = operand(widened(z))

    def rule(op: Op, cotangent: Op) -> list[Op]:
        (z,) = op.args[1:]
        return [masked_multiply(cotangent, where(z, 1j / conj(where(z, z, 1)), 0))]

    return CustomGradient(apply("arctan2", imag(z), real(z)), [z], rule, "angle")


def squared_magnitude(z: Op) -> Op:
    z = operand(z)
    return square(real(z)) + square(imag(z)) if is_complex(z.dtype) else square(z)


def parts(z: Op) -> list[Op]:
    """The real part, and the imaginary one unless `z` is real or was just converted from a real."""
    z = operand(z)
    if not is_complex(z.dtype):
        return [z]
    return [real(z)] if z.kind == "to_complex" else [real(z), imag(z)]


def bilinear(product: Callable[[Any, Any], Op], x: list[Any], y: list[Any]) -> Op:
    """A `product` of reals, extended to factors that are given by their `parts`."""
    if len(x) == len(y) == 1:
        return product(x[0], y[0])
    if len(x) != len(y):
        return complex(product(x[0], y[0]), product(x[-1], y[-1]))
    (a, b), (c, d) = x, y
    return complex(product(a, c) - product(b, d), product(a, d) + product(b, c))


def contracted(x: Op, y: Op, axes: Axes, kind: str = "dot") -> Op:
    """`Contract`, also for complex factors."""
    if not (is_complex(x.dtype) or is_complex(y.dtype)):
        return Contract(x, y, axes, kind)
    product = bilinear(lambda a, b: Contract(a, b, axes, kind), parts(x), parts(y))
    return product if is_complex(product.dtype) else complex(product, 0)


def real_axes(z: Op) -> Axes:
    """The axes of `as_real(z)`."""
    return PARTS + z.axes if is_complex(z.dtype) else z.axes


def as_real(z: Op) -> Op:
    """A complex tensor as a real one with the axis `PARTS` first. Any other stays."""
    if not is_complex(z.dtype):
        return z
    z = operand(z)
    return permuted(where(Arange(PARTS), imag(z), real(z)), real_axes(z))


def from_real(x: Op) -> Op:
    """The reverse of `as_real`."""
    return complex(x[{PARTS: 0}], x[{PARTS: 1}]) if PARTS in x.axes else x
