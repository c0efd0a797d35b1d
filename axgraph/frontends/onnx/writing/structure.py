"""Exporting the ops that make tensors, move their elements, or pass them on."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import axgraph as ng
from axgraph import Axes, Axis, Op, graph
from axgraph.frontends.onnx.writing.builder import Data, Value, held, integers, number
from axgraph.frontends.onnx.writing.writer import Tensor, Writer, each, refusal, rule
from axgraph.frontends.positional import dims
from axgraph.frontends.positional.dims import Size
from axgraph.graph.dtypes import INT32, INT64, is_float
from axgraph.ops.conversion import filled
from axgraph.ops.shape import permuted


@rule(graph.Read, graph.Broadcast, graph.StopGradient, graph.Print)
@rule(graph.CustomGradient, graph.Recomputed, graph.Barrier, graph.Require)
def _same(w: Writer, op: Op) -> Tensor:
    return w.tensors[op.args[0]]


@rule(graph.CheckIndex)
def _checked(w: Writer, op: graph.CheckIndex) -> Tensor:
    """To ONNX a negative index counts from the end, and `one_hot` takes any.

    So each index gains the zero of a table of one, beyond which a bad index makes the runtime read.
    """
    emit, (value, axes) = w.emit, w.tensors[op.args[0]]
    wide, length = w.builder.cast(value, INT64), w.lengths.scalar(w.size(op.axis))
    is_bad = emit("Or", emit("Less", wide, number(0, INT64)), emit("GreaterOrEqual", wide, length))
    zeros = emit("Gather", integers([0]), w.builder.cast(is_bad, INT64))
    return Tensor(w.builder.cast(emit("Add", wide, zeros), held(op.dtype)), axes)


@rule(graph.Sequential)
def _last(w: Writer, op: Op) -> Tensor:
    return w.tensors[op.args[-1]]


@rule(graph.DoAll)
def _nothing(w: Writer, op: Op) -> Tensor:
    return Tensor("", Axes())


@rule(graph.Random)
def _random(w: Writer, op: Op) -> Tensor:
    remedy = "Build the outputs inside `with Layer.inference_mode_on():`, or feed the draws."
    raise refusal(op, "another runtime cannot repeat its random draws", remedy)


@rule(graph.Constant)
def _constant(w: Writer, op: graph.Constant) -> Tensor:
    return Tensor(Data(op.value), op.axes if op.value.ndim else Axes())


@rule(graph.Arange)
def _arange(w: Writer, op: Op) -> Tensor:
    return Tensor(w.builder.cast(w.counting(op.axes[0]), INT32), op.axes)


@rule(graph.Size)
def _size(w: Writer, op: graph.Size) -> Tensor:
    count = dims.product([w.size(axis) for axis in op.counted])
    if isinstance(count, int):
        return Tensor(Data(np.array(count).astype(op.dtype)), op.axes)
    return Tensor(w.builder.cast(w.lengths.scalar(count), held(op.dtype)), op.axes)


def _relabelled(tensor: Tensor, old: Sequence[Axis], new: Sequence[Axis]) -> Tensor:
    replacement = dict(zip(old, new, strict=True))
    return Tensor(tensor.value, Axes([replacement.get(axis, axis) for axis in tensor.axes]))


@rule(graph.Rename)
def _rename(w: Writer, op: Op) -> Tensor:
    return _relabelled(w.tensors[op.args[0]], op.args[0].axes, op.axes)


@rule(graph.Reshape)
def _reshape(w: Writer, op: Op) -> Tensor:
    """Adding and dropping axes of length 1 leaves the others in the order in which they lie."""
    (x,) = op.args
    old, new = ([axis for axis in y.axes if w.size(axis) != 1] for y in (x, op))
    if list(map(w.size, old)) != list(map(w.size, new)):
        return Tensor(w.reshaped(w.in_order(x), [w.size(axis) for axis in op.axes]), op.axes)
    tensor = w.tensors[x]
    return _relabelled(_without(w, tensor, x.axes - old), old, new)


def _without(w: Writer, tensor: Tensor, single: Axes) -> Tensor:
    """`tensor` without some dimensions of length 1."""
    dropped = [k for k, axis in enumerate(tensor.axes) if axis in single]
    if isinstance(tensor.value, Data):
        value = tensor.value._replace(array=tensor.value.array.squeeze(tuple(dropped)))
        return Tensor(value, tensor.axes - single)
    return w.parted(tensor.value, [[] if axis in single else [axis] for axis in tensor.axes])


@rule(graph.Slice)
def _slice(w: Writer, op: graph.Slice) -> Tensor:
    (x,) = op.args
    tensor, spans = w.whole(x), dict(zip(x.axes, op.spans, strict=True))
    cuts: list[tuple[Size, Size, int, int]] = []
    for dim, axis in enumerate(tensor.axes):
        along, start, step = spans[axis].axis, w.size(spans[axis].start), spans[axis].step
        count = 1 if along is None else w.size(along)
        if (start, count, step) != (0, w.size(axis), 1):
            end = start + count * step
            # A negative end would count from the back.
            cuts.append((start, end - dims.less(end, 0) * w.size(axis), dim, step))
    value = tensor.value
    if cuts:
        value = w.emit("Slice", value, *map(w.lengths.vector, zip(*cuts, strict=True)))
    kept = [spans[axis].axis for axis in tensor.axes]
    return w.parted(value, [[] if axis is None else [axis] for axis in kept])


@rule(graph.Pad)
def _pad(w: Writer, op: graph.Pad) -> Tensor:
    (x,) = op.args
    spans = dict(zip(op.axes, op.spans, strict=True))
    tensor = _relabelled(w.whole(x), x.axes, [a for a in op.axes if spans[a].axis is not None])
    axes = (op.axes - tensor.axes) + tensor.axes
    value = w.arranged(tensor, [[axis] if axis in tensor.axes else [] for axis in axes])
    before: list[Size] = []
    after: list[Size] = []
    for dim, axis in enumerate(axes):
        along, start, step = spans[axis].axis, w.size(spans[axis].start), spans[axis].step
        count = 1 if along is None else w.size(along)
        if step == 1:
            before.append(start)
            after.append(w.size(axis) - start - count)
        else:
            value = _spaced(w, value, dim, axis, (start, count, step), number(op.fill, op.dtype))
            before.append(0)
            after.append(0)
    if any(width != 0 for width in before + after):
        value = w.emit("Pad", value, w.lengths.vector(before + after), number(op.fill, op.dtype))
    return Tensor(value, axes)


def _spaced(
    w: Writer, x: Value, dim: int, axis: Axis, span: tuple[Size, Size, int], fill: Data
) -> Value:
    """`x` placed along `axis` at a span with gaps. Each gap reads one added position of `fill`."""
    emit, (start, count, step), zero = w.emit, span, number(0, INT64)
    offset, stride, end = w.counting(axis, -start), number(step, INT64), w.lengths.scalar(count)
    source = emit("Div", offset, stride)
    is_inside = emit("And", emit("GreaterOrEqual", source, zero), emit("Less", source, end))
    is_hit = emit("And", is_inside, emit("Equal", emit("Mul", source, stride), offset))
    longer = emit("Pad", x, integers([0, 1]), fill, integers([dim]))
    return emit("Gather", longer, emit("Where", is_hit, source, end), axis=dim)


@rule(graph.Concatenate)
def _concatenate(w: Writer, op: graph.Concatenate) -> Tensor:
    axes = w.whole(op.args[0]).axes
    parts = [w.in_order(part, axes) for part in op.args]
    return Tensor(w.emit("Concat", *parts, axis=axes.index(op.axes[op.dim])), axes)


@rule(graph.Gather)
def _gather(w: Writer, op: graph.Gather) -> Tensor:
    x, indices = op.args
    along = x.axes[op.dim].alias()
    table = _relabelled(w.whole(x), [x.axes[op.dim]], [along])
    positions = w.whole(indices)
    matched, dim = table.axes & positions.axes, table.axes.index(along)
    if not matched:
        axes = table.axes[:dim] + positions.axes + table.axes[dim + 1 :]
        return Tensor(w.emit("Gather", table.value, positions.value, axis=dim), axes)
    rest, own = table.axes - matched - along, positions.axes - matched
    tuples = w.builder.cast(w.arranged(positions, [*each(matched + own), []]), INT64)
    rows = w.arranged(table, each(matched + along + rest))
    return Tensor(w.emit("GatherND", rows, tuples, batch_dims=len(matched)), matched + own + rest)


def scattered(
    w: Writer, values: Tensor, indices: Tensor, rest: Axes, onto: Axis, dtype: np.dtype
) -> Tensor:
    """Zeros on `rest` and `onto`, with `values` added at the positions `indices` along `onto`."""
    shape = w.lengths.vector([*map(w.size, rest), w.size(onto)])
    zeros = Tensor(w.emit("Expand", number(0, dtype), shape), rest + onto)
    return _combined(w, zeros, values, indices, "add")


def _combined(w: Writer, x: Tensor, values: Tensor, indices: Tensor, reduction: str) -> Tensor:
    """The indices are along the last axis of `x`."""
    rest = x.axes[:-1]
    groups = [*each(rest), values.axes - rest]
    positions = w.arranged(w.spread(indices, rest + (values.axes - rest)), groups)
    operands = x.value, positions, w.arranged(values, groups)
    return Tensor(w.emit("ScatterElements", *operands, axis=-1, reduction=reduction), x.axes)


def nan_marks(w: Writer, x: Value, dtype: np.dtype) -> Value:
    """1 for a NaN, and otherwise 0. A runtime's maximum may lose a NaN, but not its mark."""
    return w.builder.cast(w.emit("IsNaN", x), held(dtype))


def nan_where_marked(w: Writer, marks: Value, x: Value, dtype: np.dtype) -> Value:
    return w.emit("Where", w.emit("Greater", marks, number(0, dtype)), number(np.nan, dtype), x)


@rule(graph.Update)
def _update(w: Writer, op: graph.Update) -> Tensor:
    (x, values, indices), onto = op.args, op.axes[op.dim]
    rest = op.axes - onto
    if op.function != "replace":
        start = Tensor(w.in_order(x, rest + onto), rest + onto)
        pair, positions = (start, w.whole(values)), w.tensors[indices]
        found = _combined(w, *pair, positions, op.function[:3])
        if op.function not in ("maximum", "minimum") or not is_float(op.dtype):
            return found
        present, arriving = (Tensor(nan_marks(w, t.value, op.dtype), t.axes) for t in pair)
        marks = _combined(w, present, arriving, positions, "max").value
        return Tensor(nan_where_marked(w, marks, found.value, op.dtype), found.axes)
    # ONNX does not say which of several values wins, so each position looks its own up.
    own, axes = indices.axes - rest, op.axes & (indices.axes | onto)
    nobody, dim = filled(-1, INT32, axes), axes.index(onto)
    turns = graph.Arange(own[0]) if own else filled(0, INT32)
    turns = permuted(turns, graph.Gather(nobody, indices, dim).axes)
    winners = graph.Update("maximum", nobody, turns, indices, dim)
    if own:
        values = graph.Gather(values, ng.maximum(winners, 0), values.axes.index(own[0]))
    return w.instead(ng.where(winners >= 0, values, x))


@rule(graph.CallResult)
def _call(w: Writer, op: graph.CallResult) -> Tensor:
    call = op.call
    if not call.function.is_pure or call.kind != "argsort":
        raise refusal(op, "custom ops, searchsorted, linalg and fft are not exported")
    (along,), (first,) = call.cores[0], call.output_cores[0]
    operands = w.in_order(call.args[0], call.looped + along), w.lengths.vector([w.size(first)])
    values, indices = w.builder.fresh("TopK"), w.builder.fresh("TopK")
    names = [w.builder.name(x) for x in operands]
    w.builder.node("TopK", names, [values, indices], largest=int(call.function.flag))
    return Tensor(w.builder.cast(indices, INT32), call.looped + first)


@rule(graph.Scatter)
def _scatter(w: Writer, op: graph.Scatter) -> Tensor:
    values, indices = op.args
    onto = op.axes[op.dim]
    return scattered(w, w.whole(values), w.tensors[indices], op.axes - onto, onto, op.dtype)
