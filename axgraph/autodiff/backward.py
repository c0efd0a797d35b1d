"""The backward pass, and the table of rules that it applies."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from axgraph.axes import Axes
from axgraph.graph import CustomGradient, Op, Result, Stacked, ordered
from axgraph.graph.context import CONTEXT, Context
from axgraph.graph.dtypes import floating, is_complex
from axgraph.graph.recomputing import bypass
from axgraph.ops.complex import real
from axgraph.ops.conversion import converted, filled
from axgraph.ops.elementwise import add
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import permuted

Gradients = Sequence[Op | None]
F = TypeVar("F", bound=Callable[..., Gradients])


class Rule(NamedTuple):
    """How to differentiate one primitive.

    `inputs(op)` lists the args that a gradient reaches. `gradients(op, cotangent, wanted)` gives
    one gradient for each of those, and may give None where `wanted` is false. A gradient need not
    have its input's axes and dtype: `conformed` sees to that.
    """

    inputs: Callable[[Any], Sequence[Op]]
    gradients: Callable[..., Gradients]


RULES: dict[type[Op], Rule] = {}


def derivative(
    *primitives: type[Op], inputs: Callable[[Any], Sequence[Op]] = lambda op: op.args
) -> Callable[[F], F]:
    """Register the decorated function as the rule of `primitives`."""

    def register(gradients: F) -> F:
        RULES.update(dict.fromkeys(primitives, Rule(inputs, gradients)))
        return gradients

    return register


def inputs_of(op: Op) -> Sequence[Op]:
    return RULES[type(op)].inputs(op)


def summed_to(gradient: Op, x: Op) -> Op:
    """`gradient`, summed along the axes that `x` was broadcast along."""
    axes = gradient.axes
    if axes is x.axes or axes.is_sub_set(x.axes):
        return gradient
    return reduced("add", gradient, Axes([axes[axes.index(a)] for a in x.axes if a in axes]))


def conformed(gradient: Op, x: Op) -> Op:
    """`gradient` with `x`'s axes, in order, and in its dtype, or float32 if that is no float."""
    if is_complex(gradient.dtype) and not is_complex(x.dtype):
        gradient = real(gradient)
    return permuted(converted(summed_to(gradient, x), floating(x.dtype)), x.axes)


def zeros_like(x: Op) -> Op:
    return filled(0, floating(x.dtype), x.axes)


def backpropagate(
    seeds: Iterable[tuple[Op, Op]], targets: Collection[Op], boundary: Collection[Op] = ()
) -> dict[Op, Op]:
    """The gradients of those `targets` that the `(op, cotangent)` seeds reach.

    The pass does not go behind the ops of `boundary`. A gradient's ops take their line, scope and
    metadata from the op that they differentiate.
    """
    pending: dict[Op, list[Any]] = {}
    for op, seed in seeds:
        pending.setdefault(op, []).append(seed)
    inputs = _paths(pending, targets, boundary)

    found: dict[Op, list[Op]] = {}
    outside = CONTEXT.get()
    try:
        for op in reversed(inputs):
            if op not in pending:
                continue
            tags = {**outside.metadata, **op.metadata}
            kind = op.gradient_of or op.kind
            CONTEXT.set(Context(op.scope, tags, op.location, outside.traces, gradient_of=kind))
            parts = pending.pop(op)
            if isinstance(op, Stacked) and op.scan.is_open:  # only loops may touch a tape
                pending.setdefault(op.scan, []).extend((op, part) for part in parts)
                continue
            cotangent: Any = reduce(add, parts) if op.has_value else parts
            if op in targets:
                found.setdefault(op, []).append(cotangent)
            for target, part in _skipped_gradients(op, cotangent, targets, boundary).items():
                found.setdefault(target, []).append(part)
            wanted = [x in inputs for x in inputs[op]]
            if not any(wanted):
                continue
            if isinstance(op, Result) and op.producer in inputs[op]:  # once for all its results
                pending.setdefault(op.producer, []).append((op, cotangent))
                continue
            gradients = RULES[type(op)].gradients(op, cotangent, wanted)
            for x, gradient, is_wanted in zip(inputs[op], gradients, wanted, strict=True):
                if is_wanted and gradient is not None:
                    pending.setdefault(x, []).append(conformed(gradient, x))
    finally:
        CONTEXT.set(outside)
    return {op: reduce(add, parts) for op, parts in found.items()}


def _paths(
    roots: Iterable[Op], targets: Collection[Op], boundary: Collection[Op]
) -> dict[Op, Sequence[Op]]:
    """The ops on the way from `targets` to `roots`, in order, each with its rule's inputs."""
    inputs: dict[Op, Sequence[Op]] = {}
    plain = bypass(targets)

    def followed(op: Op) -> Sequence[Op]:
        value = plain(op)
        inputs[op] = () if op in boundary else inputs_of(op) if value is None else [value]
        return inputs[op]

    paths: dict[Op, Sequence[Op]] = {}
    for op in ordered(roots, followed):
        is_start = op in targets or _skipped_targets(op, targets, boundary)
        if is_start or not paths.keys().isdisjoint(inputs[op]):
            paths[op] = inputs[op]
    return paths


def _skipped_targets(op: Op, targets: Collection[Op], boundary: Collection[Op]) -> list[Op]:
    """The targets that `op` is computed without.

    A boundary's gradients flow on afterwards, and would then count such a one twice.
    """
    if not isinstance(op, CustomGradient) or op.skipped is None:
        return []
    return [x for x in op.skipped.ops if x in targets and x not in boundary]


def _skipped_gradients(
    op: Any, cotangent: Op, targets: Collection[Op], boundary: Collection[Op]
) -> dict[Op, Op]:
    if not (skipped := _skipped_targets(op, targets, boundary)):
        return {}
    _, sources, last, rule = op.skipped
    return backpropagate([(last, conformed(rule(op, cotangent)[0], last))], set(skipped), sources)
