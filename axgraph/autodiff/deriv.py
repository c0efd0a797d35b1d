"""`deriv`, and which ops a derivative reaches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import Any

from axgraph.autodiff.backward import backpropagate, conformed, inputs_of, zeros_like
from axgraph.autodiff.elementwise import STEPWISE
from axgraph.autodiff.mapping import at_each_position
from axgraph.autodiff.unused_views import note_used_views, refuse_unused_views
from axgraph.axes import Axes, AxesLike
from axgraph.errors import UnmatchedAxesError, called_from, report
from axgraph.graph import (
    Assign,
    CustomGradient,
    DoAll,
    Final,
    Map,
    Op,
    Parameter,
    Read,
    Recomputed,
    Rename,
    Scan,
    Sequential,
    Stacked,
    all_ops,
    ordered,
)
from axgraph.graph.dtypes import floating, is_complex, is_float
from axgraph.graph.matching import axes_error, own_axes
from axgraph.graph.op import Leaf, operand
from axgraph.graph.recomputing import inside_if_shared
from axgraph.graph.regions import refuse_enclosed
from axgraph.graph.renaming import check_names
from axgraph.graph.roles import check_flags
from axgraph.ops.conversion import Operand, as_argument, as_op, constant_beside, filled, promoted
from axgraph.ops.shape import broadcast_for
from axgraph.support import trees


def deriv(
    dependent: Operand, independent: Any, error: Operand | None = None, *, keep: AxesLike = ()
) -> Any:
    """The gradient of `dependent` with respect to `independent`, on the latter's axes.

    A `dependent` that is no scalar needs an `error` on its axes, and the result is then the
    gradient of the sum of their product, with `error` held fixed. `independent` is any op, or
    nested lists, tuples and dicts of ops; the result is built alike, from one backward pass. An op
    that `dependent` does not depend on gets zeros.

    The axes of `dependent` in `keep` are not summed, need no `error`, and come first in the result:
    `deriv(loss, w, keep="N")` is each sample's gradient. An axis of that name in `independent` gets
    a prime. If the samples interact, as in a batch norm, each takes a backward pass of its own.
    """
    if isinstance(independent, Iterable) and not trees.is_branch(independent):
        independent = list(independent)
    targets: list[Any] = [None] if independent is None else trees.leaves(independent)
    for target in targets:
        if not isinstance(target, Op) or not target.has_value:
            raise ValueError(report(f"deriv: cannot differentiate with respect to {target!r}"))
    dependent, targets = operand(as_op(dependent)), list(map(inside_if_shared, targets))
    graph = ordered([dependent])
    check_names(graph)
    _refuse_skipped(graph, {x for x in targets if x.args and x.enclosed_by is None})
    if isinstance(error, Op) and (at := called_from(__name__)):
        check_flags("deriv", [dependent, error], at)
    keep = own_axes("deriv", dependent, keep)
    value = _seed(dependent, error, keep)
    seed = Parameter(value.axes, value.dtype) if keep else value
    found = backpropagate([(dependent, seed)], set(targets))
    if unreached := [x for x in targets if x not in found and not isinstance(x, Leaf)]:
        for x in unreached:
            refuse_enclosed("deriv", x, unless="recompute")
        if called_from(__name__):
            refuse_unused_views(graph, unreached, differentiable_sources(dependent))
    note_used_views(x for x in targets if x in found)
    gradients = [found[x] if x in found else zeros_like(x) for x in targets]
    if keep:
        gradients = at_each_position(gradients, seed, value, keep)
    return trees.rebuilt(independent, _after_writes(dependent, graph, gradients))


def grad(f: Callable[..., Operand], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that gives the *partial* derivative of the scalar `f(...)` by one argument.

    However that argument was computed, all else that `f` uses is held fixed, as in JAX. It may be
    nested tuples, lists and dicts. For several `argnums`, the result is a tuple.
    """
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not callable(f) or not all(isinstance(k, Integral) for k in numbers):
        problem = f"grad: expected a function and its arguments' positions, not {f!r}, {argnums!r}"
        raise ValueError(report(problem, remedy="For the gradient of an op, write ng.deriv(y, x)."))

    def gradient(*args: Any, **keywords: Any) -> Any:
        if not all(-len(args) <= k < len(args) for k in numbers):
            raise ValueError(report(f"grad: argnums is {argnums}, with {len(args)} arguments"))
        given = list(args)
        for k in {k % len(args) for k in numbers}:  # copies, which nothing else depends on
            leaves = map(as_argument, trees.leaves(args[k]))
            given[k] = trees.rebuilt(args[k], [Rename(x, x.axes, "argument") for x in leaves])
        value = as_op(f(*given, **keywords))
        if value.axes:
            remedy = "Reduce it with out_axes=(); ng.jacobian takes any result."
            raise axes_error("grad", "the function's result is not a scalar", [value], remedy)
        found = deriv(value, tuple(given[k] for k in numbers))
        return found if isinstance(argnums, Sequence) else found[0]

    return gradient


def differentiable_sources(dependent: Op) -> set[Op]:
    """The ops that have a differentiable path to `dependent`, though its derivative may be 0.

    There is none through `stop_gradient`, a comparison or an index. There is one through `floor`
    and its like, as in PyTorch.
    """
    handed: dict[Op, list[Op]] = defaultdict(list)
    for scan in all_ops(ordered([dependent])):
        if isinstance(scan, Scan):
            inner = (*scan.handed, *scan.carries)
            for op, x in zip(inner, (*scan.args, *scan.updates), strict=True):
                handed[op].append(x)

    def followed(op: Op) -> Sequence[Op]:
        if isinstance(op, Final):
            return [op.scan.carries[op.position]]
        if isinstance(op, Stacked):
            return [op.inner]
        if isinstance(op, Recomputed):
            return op.running_args
        is_flat = isinstance(op, Map) and op.function in STEPWISE and is_float(op.dtype)
        return [*handed.get(op, ()), *(op.args if is_flat else inputs_of(op))]

    return set(ordered([dependent], followed))


def _seed(dependent: Op, error: Operand | None, keep: Axes) -> Op:
    dtype = floating(dependent.dtype)
    if error is None:
        if is_complex(dtype):
            remedy = "Take ng.real or ng.abs of it, or give an error."
            raise TypeError(
                report("deriv: a loss must be real", dependent.describe(), remedy=remedy)
            )
        if dependent.axes - keep:
            remedy = "Reduce it to a scalar with out_axes=(), or give an error with its axes."
            raise axes_error("deriv", "the dependent is not a scalar", [dependent], remedy)
        return filled(1, dtype, dependent.axes)
    if not isinstance(error, Op):
        error = constant_beside(
            "deriv", error, dtype, [dependent, filled(0, dtype, dependent.axes - keep)]
        )
    if not (error.axes | keep).is_equal_set(dependent.axes):
        problem, remedy = "the error's axes are not the dependent's", "Give it the same axes."
        raise axes_error("deriv", problem, [dependent, error], remedy, error=UnmatchedAxesError)
    error = promoted(error, dtype) if error.is_weak else error
    return conformed(broadcast_for("deriv", operand(error), dependent.axes), dependent)


def _refuse_skipped(graph: list[Op], targets: set[Op]) -> None:
    """A loss in a region takes the logits behind outer probabilities, which so get nothing."""
    for k, op in enumerate(all_ops(graph) if targets else ()):
        is_enclosed = k >= len(graph) or op.enclosed_by is not None
        if is_enclosed and isinstance(op, CustomGradient) and op.skipped and op.skips(targets):
            problem = "deriv: a loss in a loop, branch or recompute skips these probabilities"
            remedy = "Differentiate with respect to the logits, or make the loss outside."
            raise ValueError(report(problem, f"the loss is at {op.location}", remedy=remedy))


def _after_writes(dependent: Op, graph: list[Op], gradients: list[Op]) -> list[Op]:
    """Make the gradients run `dependent`'s assignments, if they read what those write.

    Otherwise a gradient computed without `dependent` would see other values than it does.
    """
    written = {op.storage for op in graph if isinstance(op, Assign)}
    if not written:
        return gradients
    used = ordered(gradients, lambda op: () if isinstance(op, Sequential) else op.args)
    if not any(isinstance(op, Read) and op.storage in written for op in used):
        return gradients
    together = DoAll([dependent, *gradients])  # in one entry, so that no new order arises
    return [Sequential([together, gradient]) for gradient in gradients]
