"""The product of two tensors, summed along paired axes."""

from __future__ import annotations

from axgraph.axes import Axes, AxesLike, Axis
from axgraph.errors import AxisWarning, Location, called_from, warn
from axgraph.graph import Contract, Op
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import BOOL, INT32
from axgraph.graph.lookalikes import check_outer
from axgraph.graph.matching import operand_rows, own_axes, tied
from axgraph.graph.roles import check_flags
from axgraph.ops.conversion import Operand, common_dtype, operands_in
from axgraph.ops.shape import renamed


def dot(x: Operand, y: Operand, over: AxesLike = None) -> Op:
    """Multiply, and sum along the axes that `x` and `y` share.

    With `over`, only those are summed and the other shared axes are kept, as in a batched product.
    An axis `a` of `x` pairs with the dual `a + 1` of `y` sooner than with `a` itself. The result
    has `x`'s remaining axes, then `y`'s.
    """
    dtype = common_dtype((x, y))
    x, y = operands_in("dot", INT32 if dtype == BOOL else dtype, (x, y))
    candidates = x.axes - CONTEXT.get().members if over is None else own_axes("dot", x, over)
    duals = {axis: y.axes[y.axes.index(axis + 1)] for axis in candidates if axis + 1 in y.axes}
    tied("dot", duals.items(), [x, y])
    common = {axis: Axis() for axis in duals}
    left = renamed(x, {a: common[a].with_extent(a.extent) for a in duals})
    right = renamed(y, {b: common[a].with_extent(b.extent) for a, b in duals.items()})
    equal = candidates - list(duals)
    equal = equal & right.axes if over is None else own_axes("dot", right, equal)
    result = Contract(left, right, (left.axes | right.axes) - equal - Axes(common.values()))
    if at := called_from(__name__):
        check_flags("dot", [x, y], at)
        if over is None:
            _check_default_sum(x, y, [*equal, *duals], at)
    return result


def _check_default_sum(x: Op, y: Op, summed: list[Axis], at: Location) -> None:
    if not summed:
        check_outer("dot", [x, y], at, "write over=() for an outer product")
    for axis in summed:
        if axis.is_batch:
            problem = f"dot: both operands have the batch axis {axis.label!r}, so it is summed"
            remedy = "Name the axes to sum with over=; the other shared axes are then kept."
            warn(AxisWarning, problem, *operand_rows([x, y]), remedy=remedy, at=at)
