"""Derivatives of a solution by the implicit function theorem, which keeps none of the steps.

If F(z, θ) = 0, the gradient by θ for an error g is −λ · ∂F/∂θ, where λ · ∂F/∂z = g. That is written
in differentiable ops of the solution itself, so it has right derivatives of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import axgraph as ng
from axgraph.graph.dtypes import is_inexact
from axgraph.solvers.states import required


class Closure:
    """A function of an op that is `like` the given one. Its `inputs` are the others it uses."""

    def __init__(self, function: Callable[[ng.Op], ng.Op], like: ng.Op) -> None:
        self._argument = ng.placeholder(like.axes, like.dtype)
        result = 1 * function(ng.value_of(self._argument))
        inside, outside = {self._argument}, dict[ng.Op, None]()
        for op in ng.Op.ordered_ops(result):
            if op is result or not inside.isdisjoint(op.args):
                inside.add(op)
                outside.update((x, None) for x in op.args if x not in inside)
        # No one can ask for a derivative by a number that the function itself made.
        numbers = {x for x in outside if x.is_constant and x.serial > self._argument.serial}
        self.inputs = [
            x for x in outside if x.has_value and is_inexact(x.dtype) and x not in numbers
        ]
        self._stand_ins = [ng.placeholder(x.axes, x.dtype) for x in self.inputs]
        self._result = ng.substitute(result, dict(zip(self.inputs, self._stand_ins, strict=True)))

    def copies(self) -> list[ng.Op]:
        """The inputs as new ops, which can be replaced or differentiated by on their own."""
        return [1 * x for x in self.inputs]

    def __call__(self, argument: ng.Op, inputs: list[ng.Op] | None = None) -> ng.Op:
        given = zip(self._stand_ins, self.copies() if inputs is None else inputs, strict=True)
        return ng.substitute(self._result, {self._argument: argument, **dict(given)})


def solution(
    found: ng.Op,
    is_solved: ng.Op,
    residual: Closure,
    multiplier: Callable[[ng.Op, ng.Op], ng.Op],
    failure: tuple[str, str] | None,
) -> ng.Op:
    """`found`, at which `residual` is 0. `multiplier(z, g)` gives λ.

    Where a problem is not solved, the call raises with the `failure`'s problem and remedy. Without
    one, that problem gives NaN, and no gradient.
    """
    if failure is not None:
        found = required(found, is_solved, failure[0], f"{failure[1]} check=False gives NaN.")

    def rule(error: ng.Op) -> list[ng.Op]:
        copies = residual.copies()  # so that none flows on from z to the inputs
        value = residual(z, copies)
        weights = ng.where(is_solved, -multiplier(z, error), 0)
        return ng.deriv(value, copies, ng.broadcast(weights, value.axes))

    z = ng.custom_gradient(
        ng.axes_with_order(ng.where(is_solved, found, 0), found.axes), residual.inputs, rule
    )
    return z if failure else ng.axes_with_order(ng.where(is_solved, z, math.nan), z.axes)
