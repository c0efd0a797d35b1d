"""The derivatives of every primitive but the elementwise map and the scan."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from axgraph import graph
from axgraph.autodiff.backward import Gradients, backpropagate, derivative
from axgraph.autodiff.elementwise import scaled
from axgraph.errors import report
from axgraph.graph import Op, Span
from axgraph.graph.dtypes import INT32, is_float
from axgraph.lengths import ZERO, Length
from axgraph.ops.arranging import flip
from axgraph.ops.conversion import converted, filled, widened
from axgraph.ops.elementwise import apply, where
from axgraph.ops.library import Library
from axgraph.ops.reductions import hits, reduced
from axgraph.ops.running import recurrence, shifted
from axgraph.ops.shape import permuted

Wanted = Sequence[bool]


def _first(op: Op) -> Sequence[Op]:
    return op.args[:1]


@derivative(
    graph.Storage,
    graph.Constant,
    graph.Arange,
    graph.Size,
    graph.Random,
    graph.Parameter,
    graph.Steps,
    graph.CheckIndex,
    graph.StopGradient,
    inputs=lambda op: (),
)
def no_derivative(op: Op, cotangent: Op, wanted: Wanted) -> Gradients:
    return ()


@derivative(graph.Read, graph.Print, graph.Broadcast, graph.Final, graph.Stacked)
@derivative(graph.Barrier, graph.Require, inputs=_first)
@derivative(graph.Sequential, graph.Recomputed, inputs=lambda op: op.args[-1:])
def same_derivative(op: Op, cotangent: Op, wanted: Wanted) -> Gradients:
    return (cotangent,)


@derivative(graph.CustomGradient, inputs=lambda op: op.inputs)
def custom_derivative(op: graph.CustomGradient, cotangent: Op, wanted: Wanted) -> Gradients:
    return op.rule(op, cotangent)


@derivative(graph.Reduce)
def reduce_derivative(op: graph.Reduce, cotangent: Op, wanted: Wanted) -> Gradients:
    (x,) = op.args
    if op.function == "add":
        return (cotangent,)
    if op.function == "multiply":
        return (scaled(cotangent, _product_of_others(widened(x), op)),)
    tied = hits(x, op)
    count = reduced("add", converted(tied, widened(cotangent).dtype), op.axes)
    return (where(tied, cotangent / count, 0),)


def _product_of_others(x: Op, op: graph.Reduce) -> Op:
    """For each element, the product of the others in its reduction, without dividing by zero."""
    is_zero = apply("equal", x, 0)
    nonzero, counted = where(is_zero, 1, x), converted(is_zero, INT32)
    other_zeros = reduced("add", counted, op.axes) - counted
    others = where(other_zeros, 0, reduced("multiply", nonzero, op.axes) / nonzero)
    return graph.CustomGradient(others, [x], _through_running_products, "prod", op.over)


def _through_running_products(op: graph.CustomGradient, cotangent: Op) -> Gradients:
    """The others are those before times those after, which is right at zeros at every order."""
    (x,) = op.inputs
    kept, line = x.axes - op.over, op.over.flatten(force=True)
    flat = graph.Reshape(permuted(x, kept + op.over), kept + line)

    def before(y: Op) -> Op:
        return shifted(graph.Cumsum(y, line, function="multiply"), line, 1)

    others = before(flat) * flip(before(flip(flat, line)), line)
    others = permuted(graph.Reshape(others, kept + op.over), cotangent.axes)
    return [backpropagate([(others, cotangent)], {x}, {x})[x]]


@derivative(graph.Contract)
def contract_derivative(op: graph.Contract, cotangent: Op, wanted: Wanted) -> Gradients:
    x, y = (converted(arg, cotangent.dtype) for arg in op.args)
    return (
        graph.Contract(cotangent, y, x.axes, op.kind) if wanted[0] else None,
        graph.Contract(x, cotangent, y.axes, op.kind) if wanted[1] else None,
    )


@derivative(graph.Cumsum)
def cumsum_derivative(op: graph.Cumsum, cotangent: Op, wanted: Wanted) -> Gradients:
    (x,), axis = op.args, op.axis
    if op.function == "add":
        return (graph.Cumsum(cotangent, axis, not op.reverse),)
    if op.function == "multiply":  # without dividing, since an element may be 0
        later = recurrence(
            shifted(widened(x), axis, 0, reverse=True), widened(cotangent), axis, True
        )
        return (scaled(later, shifted(widened(op), axis, 1)),)
    reached = permuted(where(hits(x, op), graph.Arange(axis), 0), x.axes)
    sources = graph.Cumsum(reached, axis, function="maximum")
    return (graph.Scatter(cotangent, sources, x.axes.index(axis), x.axes),)


@derivative(graph.Rename, graph.Reshape)
def relabel_derivative(
    op: graph.Rename | graph.Reshape, cotangent: Op, wanted: Wanted
) -> Gradients:
    return (type(op)(cotangent, op.args[0].axes),)


@derivative(graph.Slice)
def slice_derivative(op: graph.Slice, cotangent: Op, wanted: Wanted) -> Gradients:
    return (graph.Pad(cotangent, op.spans, op.args[0].axes, is_gradient=True),)


@derivative(graph.Pad)
def pad_derivative(op: graph.Pad, cotangent: Op, wanted: Wanted) -> Gradients:
    return (graph.Slice(cotangent, op.spans),)


@derivative(graph.Concatenate)
def concatenate_derivative(op: graph.Concatenate, cotangent: Op, wanted: Wanted) -> Gradients:
    gradients, start = [], ZERO
    for part, is_wanted in zip(op.args, wanted, strict=True):
        spans = [Span(axis, start if k == op.dim else ZERO) for k, axis in enumerate(part.axes)]
        gradients.append(graph.Slice(cotangent, spans) if is_wanted else None)
        start = Length.derive(operator.add, start, part.axes[op.dim].extent)
    return gradients


@derivative(graph.Window)
def window_derivative(op: graph.Window, cotangent: Op, wanted: Wanted) -> Gradients:
    return (graph.Fold(cotangent, op.slides, op.args[0].axes),)


@derivative(graph.Fold)
def fold_derivative(op: graph.Fold, cotangent: Op, wanted: Wanted) -> Gradients:
    return (graph.Window(cotangent, op.slides),)


@derivative(graph.Gather, inputs=_first)
def gather_derivative(op: graph.Gather, cotangent: Op, wanted: Wanted) -> Gradients:
    x, indices = op.args
    return (graph.Scatter(cotangent, indices, op.dim, x.axes),)


@derivative(graph.Scatter, inputs=_first)
def scatter_derivative(op: graph.Scatter, cotangent: Op, wanted: Wanted) -> Gradients:
    return (graph.Gather(cotangent, op.args[1], op.dim),)


@derivative(graph.Update, inputs=lambda op: op.args[:2])
def update_derivative(op: graph.Update, cotangent: Op, wanted: Wanted) -> Gradients:
    (x, values, indices), dim = op.args, op.dim

    def back(y: Op) -> Op:
        return graph.Gather(permuted(y, op.axes), indices, dim)

    if op.function == "replace":
        own = indices.axes - (op.axes - op.axes[dim])
        turns = permuted(graph.Arange(own[0]) if own else filled(0, INT32), values.axes)
        winners = graph.Update("replace", filled(-1, INT32, op.axes), turns, indices, dim)
        kept = graph.Update(
            "replace", cotangent, filled(0, cotangent.dtype, values.axes), indices, dim
        )
        return kept, where(apply("equal", back(winners), turns), back(cotangent), 0)
    if op.function == "multiply":
        raise ValueError(
            report("deriv: a scatter that multiplies has no derivative", at=op.location)
        )
    stays, arrives = hits(x, op), permuted(hits(values, back(op)), values.axes)
    dtype = widened(cotangent).dtype
    count = graph.Scatter(converted(arrives, dtype), indices, dim, op.axes) + converted(
        stays, dtype
    )
    return where(stays, cotangent / count, 0), where(arrives, back(cotangent / count), 0)


@derivative(graph.CallResult, inputs=lambda op: op.args if is_float(op.dtype) else ())
@derivative(graph.Call)
def call_derivative(
    op: graph.Call, cotangents: Sequence[tuple[Any, Op]], wanted: Wanted
) -> Gradients:
    if isinstance(op.function, Library):
        totals: dict[int, Op] = {}
        for result, cotangent in cotangents:
            k = result.position
            totals[k] = totals[k] + cotangent if k in totals else cotangent
        return op.function.gradients(op, totals)
    problem = f"deriv: the custom op {op.kind!r} has no derivative"
    remedy = "Give it one with ng.custom_gradient, or put it behind ng.stop_gradient."
    raise ValueError(report(problem, remedy=remedy, at=op.location))
