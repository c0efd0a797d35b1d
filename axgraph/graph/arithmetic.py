"""Primitives that compute. On 16-bit floats each works in float32 and rounds its result once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from axgraph.axes import Axes, Axis
from axgraph.graph.dtypes import FLOAT32, is_complex, is_float
from axgraph.graph.matching import joint_axes
from axgraph.graph.op import Op
from axgraph.graph.real_only import refusal
from axgraph.graph.rebuilding import Rebuilder


class Map(Op):
    """`function`, from `ir.functions.FUNCTIONS` or `lowering.special`, or "cast", on each element.

    Each operand has some of the op's axes, in any order, and is broadcast along the rest. The
    operands share one dtype that the function takes, except for the bool condition of "where".
    Comparisons and "isnan" give bool; "cast" gives the op's dtype. So does "stochastic_cast", from
    a float32 or float64 tensor and uniform draws on the same axes.

    "real" and "imag" take a complex operand, and "complex" makes one. Beyond those, only what
    `acts_on_each_part` is complex, and `axgraph.ops.complex_functions` composes the rest.
    """

    @staticmethod
    def acts_on_each_part(function: str) -> bool:
        return function in ("add", "subtract", "negative", "where", "cast")

    def __init__(self, function: str, operands: Sequence[Op], dtype: np.dtype) -> None:
        axes, ties = joint_axes(function, operands)
        super().__init__(operands, axes, dtype, ties)
        self.kind = self.function = function
        if function == "cast":  # see `axgraph.ops.precision`
            self.is_weak = dtype == FLOAT32 and not is_float(operands[0].dtype)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        if self.function == "stochastic_cast":  # its draws must have the tensor's axes
            args = [r.spread(arg, r.extra_of(args)) for arg in args]
        new = Map(self.function, args, self.dtype)
        if self.function == "cast" and not self.is_weak:  # the user declared its dtype
            new.is_weak = False
        return new


class Reduce(Op):
    """Combine the operand along the axes `over` with "add", "multiply", "maximum" or "minimum".

    The op's axes are the operand's others, in any order.
    """

    def __init__(self, function: str, x: Op, axes: Axes) -> None:
        super().__init__((x,), axes, x.dtype)
        self.function = function
        self.kind = _REDUCTION_KINDS[function]
        if is_complex(x.dtype) and function != "add":
            raise refusal(self.kind)
        self.over = x.axes - axes

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Reduce(self.function, args[0], r.axes(self.axes, args))


_REDUCTION_KINDS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


class Contract(Op):
    """The product of two operands of one dtype, matched by name and summed along `over`.

    Both operands have every axis of `over`, which may be empty. The op's axes are all their
    others, in any order. Duals were renamed to a common axis beforehand, which records the pairing.
    """

    OF_MATRICES = "matrix_product"  # the kind within linear algebra, which no precision rounds

    def __init__(self, x: Op, y: Op, axes: Axes, kind: str = "dot") -> None:
        if is_complex(x.dtype):
            raise refusal(kind)
        joint, ties = joint_axes(kind, (x, y))
        super().__init__((x, y), Axes([joint[joint.index(a)] for a in axes]), x.dtype, ties)
        self.kind = kind
        self.over = joint - axes

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Contract(args[0], args[1], r.axes(self.axes, args), self.kind)


class Cumsum(Op):
    """`Reduce`'s `function` of all up to each position along `axis`; from its end if `reverse`."""

    def __init__(self, x: Op, axis: Axis, reverse: bool = False, function: str = "add") -> None:
        super().__init__((x,), x.axes, x.dtype)
        self.axis, self.reverse, self.function = axis, reverse, function
        self.kind = f"cum{_REDUCTION_KINDS[function]}"
        if is_complex(x.dtype) and function != "add":
            raise refusal(self.kind)

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Cumsum(args[0], r.axis(self.axis), self.reverse, self.function)
