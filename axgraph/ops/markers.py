"""Functions that pass a value through, and change its gradient or print it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from axgraph.errors import report
from axgraph.graph import CustomGradient, Op, Print, StopGradient
from axgraph.graph.matching import axes_error, joint_axes
from axgraph.ops.conversion import Operand, as_op, as_ops


def stop_gradient(x: Operand) -> Op:
    """`x`, treated as a constant by `deriv`."""
    return StopGradient(as_op(x))


def PrintOp(x: Operand, prefix: str | None = None) -> Op:
    """`x`, which is also printed, after `prefix`, whenever it is computed."""
    return Print(as_op(x), prefix)


def custom_gradient(
    value: Operand,
    inputs: Op | Sequence[Op],
    rule: Callable[[Op], Operand | Sequence[Operand | None]],
) -> Op:
    """`value`, with `rule(error)` as its derivative: one op, or None, for each of `inputs`.

    No other gradient flows through `value`. A gradient that has axes of `value` which its input
    lacks is summed along them.
    """
    inputs = as_ops([inputs] if isinstance(inputs, Op) else inputs)

    def checked_rule(op: CustomGradient, cotangent: Op) -> list[Op | None]:
        given: Any = rule(cotangent)
        entries = given if isinstance(given, list | tuple) else [given]
        if len(entries) != len(op.inputs):
            problem = f"the rule gave {len(entries)} gradients for {len(op.inputs)} inputs"
            raise ValueError(report(f"custom_gradient: {problem}", at=op.location))
        gradients = [None if entry is None else as_op(entry) for entry in entries]
        for x, gradient in zip(op.inputs, gradients, strict=True):
            if gradient is None:
                continue
            if foreign := joint_axes(op.kind, (x, gradient))[0] - x.axes - op.axes:
                problem = f"a gradient has axes {foreign} that its input lacks"
                raise axes_error(op.kind, problem, [x, gradient], "Reduce them.", op.location)
        return gradients

    return CustomGradient(as_op(value), inputs, checked_rule)
