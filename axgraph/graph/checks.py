"""A condition on values, which is checked while a computation runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from axgraph.graph.op import Op
from axgraph.graph.rebuilding import Rebuilder


class Failure(NamedTuple):
    """What the user is told when a check fails."""

    error: type[Exception]
    problem: str
    remedy: str = ""


class Require(Op):
    """`x`, unchanged. Unless `holds` is true everywhere, the call fails and changes no state.

    `holds` is bool, on some of `x`'s axes. The error names the first position at which it is false.
    """

    kind = "require"

    def __init__(self, x: Op, holds: Op, failure: Failure) -> None:
        super().__init__((x, holds), x.axes, x.dtype)
        self.failure = failure

    def _stays_weak(self) -> bool:
        return False

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        return Require(r.spread(args[0], r.extra_of(args)), args[1], self.failure)
