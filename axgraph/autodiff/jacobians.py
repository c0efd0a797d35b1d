"""Forward-mode derivatives, Jacobians and Hessians, all from the backward pass."""

from __future__ import annotations

import math
from collections.abc import Mapping

from axgraph.autodiff.backward import inputs_of
from axgraph.autodiff.deriv import deriv
from axgraph.autodiff.mapping import primes
from axgraph.axes import Axes, AxesLike, Axis
from axgraph.errors import report
from axgraph.graph import Arange, Barrier, CustomGradient, Op, Parameter, Scan, ordered
from axgraph.graph.dtypes import floating
from axgraph.graph.markers import Rule
from axgraph.graph.matching import axes_error, own_axes
from axgraph.graph.op import operand
from axgraph.graph.rebuilding import Rebuilder
from axgraph.ops.conversion import Operand, as_op, constant_beside, converted, filled, promoted
from axgraph.ops.elementwise import apply, where
from axgraph.ops.reductions import reduced
from axgraph.ops.shape import broadcast_for, permuted, renamed

_FED = 1000  # what a length that is not yet known is taken to be


def jvp(y: Operand, tangents: Mapping[Op, Operand]) -> Op:
    """How fast `y` changes as each op moves along its tangent, in `{op: tangent}`.

    It is the forward-mode derivative, on `y`'s axes. A tangent is broadcast to its op's axes.
    """
    if not isinstance(tangents, Mapping) or not all(isinstance(x, Op) for x in tangents):
        raise ValueError(report(f"jvp: expected {{op: tangent}}, not {tangents!r}"))
    y = operand(as_op(y))
    cotangent = filled(
        0, floating(y.dtype), y.axes
    )  # the gradients are linear in it, so any will do
    total = None
    for gradient, (x, tangent) in zip(
        deriv(y, list(tangents), cotangent), tangents.items(), strict=True
    ):
        if not isinstance(tangent, Op):
            tangent = constant_beside("jvp", tangent, gradient.dtype, [x])
        tangent = broadcast_for("jvp", operand(promoted(tangent, gradient.dtype)), x.axes)
        term = reduced("add", CustomGradient(gradient, [gradient], _giving(tangent), "jvp"), Axes())
        total = term if total is None else total + term
    if total is None:
        return cotangent
    _refuse_loops_on(cotangent, total)
    return deriv(total, cotangent)


def _refuse_loops_on(cotangent: Op, total: Op) -> None:
    """A rule that iterates until its result settles takes no step for an `cotangent` of zeros.

    So the derivative through its steps would lack all that they add.
    """
    steered = {cotangent}
    for op in ordered([total]):
        if not steered.isdisjoint(op.args[:1] if isinstance(op, Barrier) else op.args):
            steered.add(op)
    for op in ordered([total], inputs_of):
        if isinstance(op, Scan) and op.is_limited and op.starts[0] in steered:
            problem = "jvp: a gradient's rule has a while_loop whose end depends on the error"
            remedy = "Give that loop a custom_gradient too, as examples/fixed_point.py does."
            raise ValueError(report(problem, remedy=remedy, at=op.location))


def _giving(tangent: Op) -> Rule:
    return lambda op, cotangent: [tangent]


def jacobian(y: Operand, x: Op, batch: AxesLike = ()) -> Op:
    """The derivative of each element of `y` by each of `x`: on `y`'s axes, and then `x`'s.

    An axis of `x` that `y` has too gets a prime, as in `F'`. The `batch` axes are shared instead:
    you vouch that the samples along them do not interact.
    """
    y = operand(as_op(y))
    if not isinstance(x, Op):
        raise ValueError(report(f"jacobian: cannot differentiate with respect to {x!r}"))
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


def _cost_of_reverse_mode(y: Op, x: Op) -> int:
    """Over that of forward mode. A `while_loop` must write a tape, for a second loop to read."""
    ops = ordered([y], lambda op: () if op is x else inputs_of(op))
    has_loop = any(isinstance(op, Scan) and op.is_limited for op in ops)
    return 2 if has_loop and not any(op.has_users_rule for op in ops) else 1  # `jvp` may refuse one


def _size(axes: Axes) -> int:
    return math.prod(_FED if n is None else n for n in axes.lengths)


def _for_each(result: Op, seed: Op, new: Mapping[Axis, Axis]) -> Op:
    """`result` for each unit tensor as its `seed`. The `new` axes say where the 1 is."""
    unit, extra = filled(1, seed.dtype), Axes(list(new.values()))
    for axis, alias in new.items():
        unit = where(apply("equal", Arange(alias), Arange(axis)), unit, 0)
    found = Rebuilder({seed: permuted(unit, extra + seed.axes)}, extra)(result)
    return permuted(found, extra + result.axes)


def hessian(y: Operand, x: Op) -> Op:
    """The second derivatives of the scalar `y`: on `x`'s axes, and then the same with primes."""
    y = as_op(y)
    if y.axes:
        raise axes_error("hessian", "y is not a scalar", [y], "Reduce it with out_axes=().")
    return jacobian(deriv(y, x), x)
