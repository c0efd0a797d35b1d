"""The older ops and op classes, as adapters over `axgraph.ops`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from axgraph.axes import Axes, AxesLike, Axis, AxisLike
from axgraph.errors import report
from axgraph.graph import Arange, Concatenate, Contract, Gather, Map, Op, Size
from axgraph.graph.dtypes import INT32
from axgraph.graph.floats import needs_floats
from axgraph.graph.matching import axes_error, own_axis, tied
from axgraph.graph.op import Leaf, operand
from axgraph.ops.activations import unit
from axgraph.ops.conversion import Operand, as_op, as_ops
from axgraph.ops.convolution import conv, conv_transpose
from axgraph.ops.ctc import checked_counts, ctc_loss
from axgraph.ops.elementwise import apply, masked_multiply, minimum, sigmoid, where
from axgraph.ops.indexing import as_integers, checked_indices
from axgraph.ops.markers import stop_gradient
from axgraph.ops.pooling import pool
from axgraph.ops.running import cumsum
from axgraph.ops.shape import cast_role, expand_dims, relabelled, renamed
from axgraph.ops.slicing import padded
from axgraph.ops.storage import assign


class _Recogniser(type):
    """A class that nothing derives from, and that `isinstance` answers with its `matches`."""

    matches: Callable[[object], bool]

    def __instancecheck__(cls, op: object) -> bool:
        return cls.matches(op)


class Add(metaclass=_Recogniser):
    """For `isinstance`: the result of `add` or `+`."""

    @staticmethod
    def matches(op: object) -> bool:
        return isinstance(op, Map) and op.function == "add"


class DotOp(metaclass=_Recogniser):
    """For `isinstance`: the result of `dot`."""

    @staticmethod
    def matches(op: object) -> bool:
        return isinstance(op, Contract) and op.kind == "dot"


ConcatOp = Concatenate
"""For `isinstance`: the result of `concat_along_axis`."""

AssignableTensorOp = Leaf
"""For `isinstance`: storage or a constant."""


def AssignOp(tensor: Op, val: Operand) -> Op:
    """An older name for `assign`."""
    return assign(tensor, val)


def ExpandDims(x: Operand, axis: Axis, dim: int) -> Op:
    """An older name for `expand_dims`."""
    return expand_dims(x, axis, dim)


def map_roles(tensor: Operand, axes_map: Mapping[Any, AxisLike]) -> Op:
    """An older `rename`, which keeps the tensor's lengths and ignores axes that it lacks."""
    x = as_op(tensor)
    Axes([Axis(name=new) if isinstance(new, str) else new for new in axes_map.values()])  # distinct
    new = {own_axis("map_roles", x, old): to for old, to in axes_map.items() if old in x.axes}
    return cast_role(x, [new.get(axis, axis) for axis in x.axes])


def sigmoidAtomic(x: Operand) -> Op:
    """`sigmoid`, which the flex transformer quantises once rather than after each of its steps."""
    x = operand(as_op(x))
    return unit("sigmoidAtomic", x, sigmoid(x), lambda y, g: masked_multiply(g, y * (1 - y)))


def _require_rank(what: str, rank: int, layout: str, *operands: Op) -> None:
    for x in operands:
        if len(x.axes) != rank:
            raise axes_error(what, f"expected {rank} axes, not {len(x.axes)}", [x], layout)


def _settings(what: str, params: Mapping[str, Any], keys: list[str]) -> list[Any]:
    if missing := [key for key in keys if key not in params]:
        raise ValueError(report(f"{what}: the parameters lack {', '.join(map(repr, missing))}"))
    return [params[key] for key in keys]


def _convolve(
    what: str, params: Mapping[str, Any], inputs: Operand, filters: Operand, axes: AxesLike
) -> Op:
    x, filters = as_ops((inputs, filters))
    _require_rank(what, 5, "Inputs are (C, D, H, W, N) and filters (C, T, R, S, K).", x, filters)
    transposed = what == "deconvolution"
    summed = -1 if transposed else 0
    if not transposed and x.axes[0] != filters.axes[0]:
        remedy = "Put the input channels first in both."
        raise axes_error(what, "the first axes differ", [x, filters], remedy)
    tied(what, [(x.axes[0], filters.axes[summed])], [x, filters])
    own = [axis.alias() for axis in filters.axes]  # positions matter here, and names do not
    own[summed] = x.axes[0].with_extent(filters.axes[summed].extent)
    filters = renamed(filters, dict(zip(filters.axes, own, strict=True)))
    moving = x.axes[1:4]
    stride, padding, dilation = (
        dict(zip(moving, _settings(what, params, [f"{option}_{d}" for d in "dhw"]), strict=True))
        for option in ("str", "pad", "dil")
    )
    window = dict(zip(moving, own[1:4], strict=True))
    result = (conv_transpose if transposed else conv)(x, filters, window, stride, padding, dilation)
    return relabelled(what, result, axes)


def convolution(
    conv_params: Mapping[str, Any], inputs: Operand, filters: Operand, axes: AxesLike
) -> Op:
    """An older `conv`, by position: (C, D, H, W, N) with (C, T, R, S, K) gives (K, M, P, Q, N).

    `conv_params` has the keys `pad_d`, `str_d` and `dil_d`, and the same for `h` and `w`.
    """
    return _convolve("convolution", conv_params, inputs, filters, axes)


def deconvolution(
    conv_params: Mapping[str, Any], inputs: Operand, filters: Operand, axes: AxesLike
) -> Op:
    """An older `conv_transpose`. As `convolution`, but the filters' input channels come last."""
    return _convolve("deconvolution", conv_params, inputs, filters, axes)


def pooling(poolparams: Mapping[str, Any], inputs: Operand, axes: AxesLike) -> Op:
    """An older `pool`, by position, over the first four of (C, D, H, W, N).

    `poolparams` has the keys `op`, the sizes `J`, `T`, `R` and `S`, and `pad_c` and `str_c` and
    the same for `d`, `h` and `w`.
    """
    x = as_op(inputs)
    _require_rank("pooling", 5, "Inputs are (C, D, H, W, N).", x)
    (op,) = _settings("pooling", poolparams, ["op"])
    settings = {
        axis: _settings("pooling", poolparams, [size, f"str_{d}", f"pad_{d}"])
        for axis, size, d in zip(x.axes[:4], "JTRS", "cdhw", strict=True)
    }
    moving = {axis: s for axis, s in settings.items() if s != [1, 1, 0]} or settings
    window, stride, padding = ({axis: s[k] for axis, s in moving.items()} for k in range(3))
    return relabelled("pooling", pool(x, window, op, stride, padding), axes)


def lookuptable(
    lut: Operand, idx: Operand, axes: AxesLike, update: bool = True, pad_idx: int | None = None
) -> Op:
    """An older `take`, of a 2-D table at 1-D indices.

    `axes` is the table's, with the one to look up replaced by that of `idx`. The entry `pad_idx`
    gets no gradient, and none does unless `update`.
    """
    what = "lookuptable"
    table, idx, axes = as_op(lut), as_op(idx), Axes(axes)
    _require_rank(what, 2, "The table has an axis of entries and one of features.", table)
    _require_rank(what, 1, "Flatten the indices, or use ng.take.", idx)
    dim = axes.index(idx.axes[0]) if idx.axes[0] in axes else None
    if len(axes) != 2 or dim is None or axes[1 - dim] != table.axes[1 - dim]:
        problem = f"{axes} is not the table's axes with one replaced by that of the indices"
        raise axes_error(what, problem, [table, idx], "Keep the other axis in its place.")
    indices = checked_indices(what, idx, table.axes[dim])
    rows: Op = Gather(table, indices, dim)
    if pad_idx is not None:
        rows = where(apply("equal", indices, pad_idx), stop_gradient(rows), rows)
    return relabelled(what, rows if update else stop_gradient(rows), axes)


def ctc(
    activations: Operand,
    labels: Operand,
    activation_lens: Operand,
    label_lens: Operand,
    axes: AxesLike = None,
) -> Op:
    """An older `ctc_loss`, of activations on (time, batch, classes) with class 0 as the blank.

    `labels` holds the transcripts end to end. `activation_lens` are percentages of the time axis.
    A transcript that cannot be aligned costs 0.
    """
    logits, labels, percent, lengths = as_ops((activations, labels, activation_lens, label_lens))
    _require_rank("ctc", 3, "Activations are (time, batch, classes).", logits)
    _require_rank("ctc", 1, "Labels and lengths are vectors.", labels, percent, lengths)
    time, batch, classes = logits.axes
    frames = relabelled("ctc", percent, [batch]) * Size(Axes(time), INT32) // 100
    (joined,) = labels.axes
    lengths = checked_counts("ctc", relabelled("ctc", lengths, [batch]), joined)
    starts = checked_counts("ctc", cumsum(lengths, batch), joined) - lengths

    longest = Axis().with_extent(joined.resized(min, time).extent)  # more labels cannot be aligned
    limit = Size(Axes(longest), INT32)
    positions = minimum(starts + Arange(longest), Size(labels.axes, INT32))
    transcripts = Gather(padded(as_integers(labels), {joined: (0, 1)}), positions, 0)
    with needs_floats():  # the cost may be infinite
        cost = ctc_loss(
            logits, transcripts, frames, minimum(lengths, limit), time=time, classes=classes
        )
        impossible = apply("or", apply("equal", cost, math.inf), apply("greater", lengths, limit))
    cost = where(impossible, 0, cost)
    return cost if axes is None else relabelled("ctc", cost, axes)


def ContiguousOp(x: Op) -> Op:
    """`x` itself: the compiler chooses how tensors lie in memory."""
    return x
