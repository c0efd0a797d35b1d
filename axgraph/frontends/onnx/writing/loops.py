"""Exporting `scan` as `Scan`."""

from __future__ import annotations

from onnx import ValueInfoProto, helper

from axgraph import Axes, Op, cast, graph, where
from axgraph.frontends.onnx.reading.files import code_of
from axgraph.frontends.onnx.writing.builder import Builder, held, number
from axgraph.frontends.onnx.writing.writer import Tensor, Writer, rule
from axgraph.frontends.positional.dims import Dim
from axgraph.graph.loops import ScanResult
from axgraph.graph.rebuilding import Rebuilder
from axgraph.ops.conversion import filled


def _batch_first(axes: Axes) -> Axes:
    return axes.batch_axes() + axes.sample_axes()


def _declared(w: Writer, name: str, op: Op, axes: Axes) -> ValueInfoProto:
    shape = [None if isinstance(size, Dim) else size for size in map(w.size, axes)]
    return helper.make_tensor_value_info(name, code_of(held(op.dtype)), shape)


def _of_a_branch(op: ScanResult) -> Op:
    """A result of a loop of at most one step, which is computed whether it is taken or not."""
    scan = op.scan
    if isinstance(op, graph.Steps):
        return cast(scan.starts[0] > 0, op.dtype)
    elements = [graph.Reshape(x, x.axes[1:]) for x in scan.sequences]
    given = dict(zip(scan.handed, (*scan.starts, *elements, *scan.captured), strict=True))
    step = Rebuilder(given | {scan.position: filled(0, scan.position.dtype)})
    if isinstance(op, graph.Stacked):
        return graph.Broadcast(step(op.inner), op.axes)
    assert isinstance(op, graph.Final)
    return where(scan.starts[0], step(scan.updates[op.position]), scan.starts[op.position])


@rule(graph.Final, graph.Stacked, graph.Steps)
def _scan(w: Writer, op: ScanResult) -> Tensor:
    """One node gives every result that is taken from `op`'s scan."""
    scan = op.scan
    if scan.is_open:
        return w.instead(_of_a_branch(op))
    if w.size(scan.over) == 0:  # which runtimes refuse
        if isinstance(op, graph.Final):
            return w.tensors[scan.starts[op.position]]
        return Tensor(number(0, op.dtype), Axes())
    wanted = [x for x in w.pending if isinstance(x, ScanResult) and x.scan is scan]
    stacked = [x for x in wanted if isinstance(x, graph.Stacked)]
    sequences = dict(zip(scan.elements, scan.sequences, strict=True))
    results = [*scan.updates, *(x.inner for x in stacked)]
    if not sequences or scan.position in graph.ordered(results):  # some input must count the steps
        sequences[scan.position] = cast(graph.Arange(scan.over), scan.position.dtype)
        w.instead(sequences[scan.position])

    builder, pairs = Builder(w.builder), zip(scan.body.captures, scan.captured, strict=True)
    step = Writer(builder, w.lengths, w.tensors.new_child({x: w.tensors[y] for x, y in pairs}))
    operands, inputs = [], []
    for inner, outer in [*zip(scan.carries, scan.starts, strict=True), *sequences.items()]:
        axes, name = _batch_first(inner.axes), builder.fresh("step_input")
        step.tensors[inner] = Tensor(name, axes)
        inputs.append(_declared(w, name, inner, axes))
        walked = len(outer.axes) - len(axes)
        order = [*range(walked), *(walked + inner.axes.index(axis) for axis in axes)]
        operands.append(w.in_order(outer, Axes([outer.axes[k] for k in order])))

    step.run(results)
    outputs = []
    for result in results:
        axes, name = _batch_first(result.axes), builder.fresh("step_output")
        builder.node("Identity", [step.in_order(result, axes)], [name])
        outputs.append(_declared(w, name, result, axes))

    names = [builder.fresh("Scan") for _ in results]
    directions = {}
    if scan.reverse:
        directions["scan_input_directions"] = [1] * len(sequences)
    if scan.reverse and stacked:
        directions["scan_output_directions"] = [1] * len(stacked)
    body = builder.graph(builder.fresh("step"), inputs, outputs)
    w.builder.node("Scan", operands, names, body=body, num_scan_inputs=len(sequences), **directions)
    for x, name in zip(stacked, names[len(scan.updates) :], strict=True):
        w.tensors[x] = Tensor(name, x.axes[:1] + _batch_first(x.inner.axes))
    for final in (x for x in wanted if isinstance(x, graph.Final)):
        w.tensors[final] = Tensor(names[final.position], _batch_first(final.axes))
    return w.tensors[op]
