"""The product of two tensors, summed along paired axes."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from axgraph.axes import Axes, AxesLike, Axis
from axgraph.errors import Location, called_from, report
from axgraph.graph import Op
from axgraph.graph.context import CONTEXT
from axgraph.graph.dtypes import BOOL, INT32, as_dtype, is_inexact
from axgraph.graph.lookalikes import check_outer
from axgraph.graph.matching import axes_error, own_axes, tied
from axgraph.graph.roles import check_flags
from axgraph.ops.complex import contracted
from axgraph.ops.conversion import Operand, cast, common_dtype, operands_in
from axgraph.ops.shape import renamed
from axgraph.ops.sparse import Sparse


def dot(
    x: Operand | Sparse, y: Operand | Sparse, over: AxesLike = None, dtype: DTypeLike | None = None
) -> Op:
    """Multiply, and sum along the axes that `x` and `y` share.

    With `over`, only those are summed and the other shared axes are kept, as in a batched product.
    An axis `a` of `x` pairs with the dual `a + 1` of `y` sooner than with `a` itself. The result
    has `x`'s remaining axes, then `y`'s.

    `dtype` is that of the sum and of the result: int8 by int8 into int32 is exact, and fast. Sums
    in a 16-bit float are made in float32, and rounded once. One factor may be `sparse`.
    """
    if isinstance(x, Sparse):
        return x._times(y if dtype is None else cast(y, dtype), over, comes_first=True)  # type: ignore[arg-type]
    if isinstance(y, Sparse):
        return y._times(x if dtype is None else cast(x, dtype), over, comes_first=False)
    x, y = _factors(x, y, dtype)
    candidates = x.axes - CONTEXT.get().members if over is None else own_axes("dot", x, over)
    duals = {axis: y.axes[y.axes.index(axis + 1)] for axis in candidates if axis + 1 in y.axes}
    tied("dot", duals.items(), [x, y])
    common = {axis: Axis() for axis in duals}
    left = renamed(x, {a: common[a].with_extent(a.extent) for a in duals})
    right = renamed(y, {b: common[a].with_extent(b.extent) for a, b in duals.items()})
    equal = candidates - list(duals)
    equal = equal & right.axes if over is None else own_axes("dot", right, equal)
    result = contracted(left, right, (left.axes | right.axes) - equal - Axes(common.values()))
    if at := called_from(__name__):
        if over is None:
            _refuse_summed_batch(x, y, equal, at)
        check_flags("dot", [x, y], at, consumed=equal)
        if over is None and not equal and not duals:
            check_outer("dot", [x, y], at, "write over=() for an outer product")
    return result


def _factors(x: Operand, y: Operand, wanted: DTypeLike | None) -> Sequence[Op]:
    if wanted is None:
        dtype = common_dtype((x, y))
        return operands_in("dot", INT32 if dtype == BOOL else dtype, (x, y))
    dtype = as_dtype(wanted)
    if dtype == BOOL or (not is_inexact(dtype) and is_inexact(common_dtype((x, y)))):
        problem = f"dot: these products cannot be added up in {dtype}"
        raise ValueError(report(problem, remedy="Ask for a float, or cast the operands first."))
    return operands_in("dot", dtype, (x, y))


def _refuse_summed_batch(x: Op, y: Op, summed: Axes, at: Location) -> None:
    for axis in (*summed.batch_axes(), *(y.axes & summed).batch_axes()):
        problem = f"both operands have the batch axis {axis.label!r}, so it would be summed"
        remedy = "Name the axes to sum with over=; the other shared axes are then kept."
        raise axes_error("dot", problem, [x, y], remedy, at)
