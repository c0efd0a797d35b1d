"""Connectionist temporal classification, as a scan in log space."""

from __future__ import annotations

import math
from functools import reduce
from numbers import Integral

from axgraph.axes import Axis, AxisLike
from axgraph.errors import report
from axgraph.graph import Arange, CustomGradient, Gather, Op
from axgraph.graph.dtypes import floating
from axgraph.graph.floats import needs_floats
from axgraph.graph.matching import axes_error, own_axes
from axgraph.ops.activations import log_softmax, logsumexp
from axgraph.ops.conversion import Operand, as_ops, converted, filled, widened
from axgraph.ops.elementwise import add, apply, exp, log, lowest, masked_multiply, maximum, where
from axgraph.ops.indexing import as_integers, checked_indices
from axgraph.ops.loops import scan
from axgraph.ops.shape import broadcast_for, relabelled
from axgraph.ops.slicing import padded, tensor_slice


def ctc_loss(
    logits: Operand,
    labels: Operand,
    frames: Operand,
    lengths: Operand,
    *,
    time: AxisLike,
    classes: AxisLike,
    blank: int = 0,
) -> Op:
    """Each sample's negative log-likelihood of its transcript, summed over all alignments.

    `logits` are unnormalised, with the axes `time`, `classes` and those of the samples. `labels`
    has the samples' axes and one of its own, along which the first `lengths` entries count. Only
    the first `frames` of `time` count. A transcript that cannot be aligned costs `inf` and passes
    no gradient. A label or count that is out of range raises `IndexError` at the call.
    """
    what = "ctc_loss"
    logits, labels, frames, lengths = as_ops((logits, labels, frames, lengths))
    time, classes = own_axes(what, logits, [time, classes])
    samples = logits.axes - [time, classes]
    own = labels.axes - samples
    if len(own) != 1:
        problem = f"the labels need exactly one axis besides the samples' {samples}"
        raise axes_error(what, problem, [logits, labels], "Pad the transcripts to one length.")
    if not isinstance(blank, Integral) or not 0 <= blank < (classes.length or math.inf):
        raise ValueError(report(f"{what}: blank {blank!r} is not a position of axis {classes}"))
    frames = broadcast_for(what, checked_counts(what, frames, time), samples)
    lengths = broadcast_for(what, checked_counts(what, lengths, own[0]), samples)

    # The states of an alignment are the transcript's labels, with a blank around each.
    states = Axis().with_extent(own[0].resized(lambda n: 2 * n + 1).extent)
    state = Arange(states)
    is_label = apply("and", apply("equal", state % 2, 1), apply("less", state, 2 * lengths))
    spare = padded(as_integers(labels), {own[0]: (0, 1)})
    label = Gather(spare, state // 2, labels.axes.index(own[0]))
    emitted = checked_indices(what, where(is_label, label, blank), classes)
    may_skip = apply("and", is_label, apply("not_equal", emitted, _shifted(emitted, states, 2, 0)))

    counted = apply("less", Arange(time), frames)
    inputs = where(counted, widened(logits), 0)

    def step(paths: Op, frame: tuple[Op, Op]) -> tuple[Op, None]:
        emission, counts = frame
        moved = _shifted(paths, states, 1, -math.inf)
        skipped = where(may_skip, _shifted(paths, states, 2, -math.inf), -math.inf)
        return where(counts, _log_add(paths, moved, skipped) + emission, paths), None

    with needs_floats():  # −inf stands for a path that cannot be
        scores = log_softmax(inputs, [classes])
        emissions = Gather(scores, emitted, scores.axes.index(classes))
        start = where(apply("equal", state, 0), filled(0, scores.dtype), -math.inf)
        paths, _ = scan(
            step, broadcast_for(what, start, samples + states), (emissions, counted), time
        )
        ends = apply("equal", (state + 1) // 2, lengths)  # the last label, or the blank after it
        likelihood = logsumexp(where(ends, paths, -math.inf), out_axes=samples)
    return converted(0 - likelihood, floating(logits.dtype))


def checked_counts(what: str, counts: Op, axis: Axis) -> Op:
    """`counts` as integers, each of which must lie between 0 and the length of `axis`."""
    choices = Axis(name=f"counts along {axis.label}")
    return checked_indices(what, counts, choices.with_extent(axis.resized(lambda n: n + 1).extent))


def _shifted(x: Op, axis: Axis, by: int, fill: float) -> Op:
    """`x` moved `by` positions further along `axis`."""
    cut = tensor_slice(padded(x, {axis: (by, 0)}, fill), {axis: slice(None, -by)})
    return relabelled("ctc_loss", cut, x.axes)


def _log_add(*terms: Op) -> Op:
    """log(Σ exp(term)). Terms of −inf make no NaN, here or in the gradient."""
    floor = lowest(terms[0].dtype)
    peak = maximum(reduce(maximum, terms), floor)
    total = log(reduce(add, [exp(term - peak) for term in terms])) + peak

    def rule(result: Op, cotangent: Op) -> list[Op]:
        finite = maximum(result, floor)
        return [masked_multiply(cotangent, exp(term - finite)) for term in terms]

    return CustomGradient(total, terms, rule, "ctc_loss")
