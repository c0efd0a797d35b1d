"""Forward-mode derivatives, Jacobians and Hessians, all from the backward pass."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from axgraph.autodiff.backward import inputs_of
from axgraph.autodiff.deriv import deriv
from axgraph.autodiff.mapping import primes
from axgraph.autodiff.tangents import only_to_transpose, refuse_endless_tapes
from axgraph.axes import Axes, AxesLike, Axis
from axgraph.errors import report
from axgraph.graph import Arange, Barrier, CustomGradient, Op, Parameter, Scan, ordered
from axgraph.graph.dtypes import floating, is_complex
from axgraph.graph.loops import UNBOUNDED
from axgraph.graph.markers import Rule
from axgraph.graph.matching import axes_error, own_axes
from axgraph.graph.op import operand
from axgraph.graph.rebuilding import Rebuilder
from axgraph.ops.complex import complex, imag, real
from axgraph.ops.conversion import Operand, as_op, constant_beside, converted, filled, promoted
from axgraph.ops.elementwise import add, apply, where
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import broadcast_for, permuted, renamed
from axgraph.support import trees

_FED = 1000  # what a length that is not yet known is taken to be


def jvp(y: Any, tangents: Mapping[Op, Operand]) -> Any:
    """How fast `y` changes as each op moves along its tangent, in `{op: tangent}`.

    It is the forward-mode derivative, on `y`'s axes. A tangent is broadcast to its op's axes. `y`
    may be nested tuples, lists and dicts. A `while_loop` on the way needs no `max_steps`.
    """
    if not isinstance(tangents, Mapping) or not all(isinstance(x, Op) for x in tangents):
        raise ValueError(report(f"jvp: expected {{op: tangent}}, not {tangents!r}"))
    leaves = [operand(as_op(x)) for x in trees.leaves(y)]
    # The gradients are linear in these, so any will do.
    cotangents = [filled(0, floating(x.dtype), x.axes) for x in leaves]
    if not leaves or not tangents:
        return trees.rebuilt(y, cotangents)
    with only_to_transpose():
        gradients = deriv(_seeded(leaves, cotangents), list(tangents))
        given = []
        for gradient, (x, tangent) in zip(gradients, tangents.items(), strict=True):
            if not isinstance(tangent, Op):
                tangent = constant_beside("jvp", tangent, gradient.dtype, [x])
            given.append(broadcast_for("jvp", operand(promoted(tangent, gradient.dtype)), x.axes))
        total = _seeded(gradients, given)
        _refuse_loops_on(cotangents, total)
        found = deriv(total, cotangents)
    refuse_endless_tapes(found)
    return trees.rebuilt(y, found)


def _seeded(ops: Sequence[Op], seeds: Sequence[Op]) -> Op:
    """A scalar whose backward pass hands each op its seed."""
    floats = (converted(x, seed.dtype) for x, seed in zip(ops, seeds, strict=True))
    marked = (CustomGradient(x, [x], _giving(s), "jvp") for x, s in zip(floats, seeds, strict=True))
    return reduce(add, (real(reduced("add", x, Axes())) for x in marked))


def _refuse_loops_on(cotangents: Sequence[Op], total: Op) -> None:
    """A rule that iterates until its result settles takes no step for cotangents of zeros.

    So the derivative through its steps would lack all that they add.
    """
    steered = set(cotangents)
    for op in ordered([total]):
        if not steered.isdisjoint(op.args[:1] if isinstance(op, Barrier) else op.args):
            steered.add(op)
    for op in ordered([total], inputs_of):
        if isinstance(op, Scan) and op.is_limited and op.starts[0] in steered:
            problem = "jvp: a gradient's rule has a while_loop whose end depends on the error"
            remedy = "Give that loop a custom_gradient too, or use solvers.fixed_point."
            raise ValueError(report(problem, remedy=remedy, at=op.location))


def _giving(tangent: Op) -> Rule:
    return lambda op, cotangent: [tangent]


def jacobian(y: Any, x: Any, batch: AxesLike = ()) -> Any:
    """The derivative of each element of `y` by each of `x`: on `y`'s axes, and then `x`'s.

    An axis of `x` that `y` has too gets a prime, as in `F'`. The `batch` axes are shared instead:
    you vouch that the samples along them do not interact. Both may be nested tuples, lists and
    dicts: the result is built like `y`, with a structure like `x` for each of its leaves.
    """
    if trees.is_branch(y):
        return trees.rebuilt(y, [jacobian(leaf, x, batch) for leaf in trees.leaves(y)])
    if trees.is_branch(x):
        return trees.rebuilt(x, [jacobian(y, leaf, batch) for leaf in trees.leaves(x)])
    y = operand(as_op(y))
    if not isinstance(x, Op):
        raise ValueError(report(f"jacobian: cannot differentiate with respect to {x!r}"))
    if is_complex(y.dtype):
        if is_complex(x.dtype):
            remedy = "Take those of ng.real(y) and ng.imag(y), or use ng.jvp."
            raise TypeError(report("jacobian: y and x are both complex", remedy=remedy))
        return complex(jacobian(real(y), x, batch), jacobian(imag(y), x, batch))
    shared = own_axes("jacobian", y, batch) & x.axes
    outputs, inputs = y.axes - shared, x.axes - shared
    primed = primes(inputs, y.axes)
    if _size(outputs) * _cost_of_reverse_mode(y, x) <= _size(inputs):
        new = {axis: axis.alias() for axis in outputs}
        seed = Parameter(y.axes, floating(y.dtype))
        found = _for_each(deriv(y, x, seed), seed, new)
        found = renamed(found, primed | {alias: axis for axis, alias in new.items()})
    else:
        new = {axis: axis.alias() for axis in inputs}
        seed = Parameter(x.axes, floating(x.dtype))
        found = _for_each(jvp(y, {x: seed}), seed, new)
        found = renamed(found, {alias: primed.get(axis, axis) for axis, alias in new.items()})
    axes = y.axes + [primed.get(axis, axis) for axis in inputs]
    return converted(permuted(found, axes), floating(x.dtype))


def _cost_of_reverse_mode(y: Op, x: Op) -> float:
    """Over that of forward mode. A `while_loop` must write a tape, for a second loop to read."""
    if is_complex(x.dtype):  # a tangent of 1 would miss the imaginary part
        return 0
    ops = ordered([y], lambda op: () if op is x else inputs_of(op))
    loops = [op for op in ops if isinstance(op, Scan) and op.is_limited]
    if not loops or any(op.has_users_rule for op in ops):  # `jvp` may refuse such a rule
        return 1
    return math.inf if any(loop.over.length == UNBOUNDED for loop in loops) else 2


def _size(axes: Axes) -> int:
    return math.prod(_FED if n is None else n for n in axes.lengths)


def _for_each(result: Op, seed: Op, new: Mapping[Axis, Axis]) -> Op:
    """`result` for each unit tensor as its `seed`. The `new` axes say where the 1 is."""
    unit, extra = filled(1, seed.dtype), Axes(list(new.values()))
    for axis, alias in new.items():
        unit = where(apply("equal", Arange(alias), Arange(axis)), unit, 0)
    found = Rebuilder({seed: permuted(unit, extra + seed.axes)}, extra, since=seed.serial)(result)
    return permuted(found, extra + result.axes)


def hessian(y: Operand, x: Any) -> Any:
    """The second derivatives of the scalar `y`: on `x`'s axes, and then the same with primes.

    For a nested `x`, the result is built like it, with another such structure for each leaf.
    """
    y = as_op(y)
    if y.axes:
        raise axes_error("hessian", "y is not a scalar", [y], "Reduce it with out_axes=().")
    return jacobian(deriv(y, x), x)
