"""Forward mode through a `while_loop`, with no tape.

`jvp` differentiates a backward pass by its cotangent, in which that pass is linear. For a backward
loop that would be a third loop, which walks the first one's tape. The same values come from the
first loop alone, if each of its states carries a tangent beside it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from axgraph import graph
from axgraph.autodiff.backward import Gradients, backpropagate, conformed, zeros_like
from axgraph.errors import report
from axgraph.graph import Final, Op, Parameter, Scan, all_ops, ordered
from axgraph.graph.context import Trace
from axgraph.graph.loops import UNBOUNDED
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import close

_ONLY_TO_TRANSPOSE = ContextVar("axgraph_only_to_transpose", default=False)


@contextmanager
def only_to_transpose() -> Iterator[None]:
    """Within this, a backward loop is not meant to run, so its tape needs no bound."""
    token = _ONLY_TO_TRANSPOSE.set(True)
    try:
        yield
    finally:
        _ONLY_TO_TRANSPOSE.reset(token)


def require_bound(scan: Scan) -> None:
    if scan.is_open and scan.over.length == UNBOUNDED and not _ONLY_TO_TRANSPOSE.get():
        problem = "deriv: a while_loop without max_steps has no derivative"
        remedy = "Give it max_steps, which bounds what is kept; or use ng.custom_gradient."
        raise ValueError(report(problem, remedy=remedy, at=scan.location))


def refuse_endless_tapes(results: Sequence[Op]) -> None:
    for op in all_ops(ordered(results)):
        if isinstance(op, Scan) and not op.is_limited:  # a backward loop, or its transpose
            require_bound(op)


def is_repeatable(scan: Scan) -> bool:
    """Whether no one can tell if it runs once more."""
    return not any(isinstance(op, graph.Print) for op in all_ops([scan]))


class Linearized(NamedTuple):
    """What a backward loop is the transpose of.

    After its count, that loop carries cotangents for these `carries` of `scan`, and then the totals
    for these `captures`.
    """

    scan: Scan
    carries: Sequence[Op]
    captures: Sequence[Op]

    def is_linear_in(self, wanted: Sequence[bool]) -> bool:
        """Whether, of the backward loop's args, just its first cotangents are wanted."""
        return not any(wanted[1 + len(self.carries) :])

    def applied(self, cotangents: Sequence[tuple[Any, Op]], args: int) -> Gradients:
        """The backward loop's gradients. Its results' `cotangents` are the tangents of `scan`."""
        scan, moving = self.scan, [*self.carries, *self.captures]
        pairs = ((moving[result.position - 1], tangent) for result, tangent in cotangents)
        given = {x: conformed(tangent, x) for x, tangent in pairs}  # a total has 32 bits or more
        starts = [*scan.starts, *(given[x] if x in given else zeros_like(x) for x in self.carries)]
        position, *states = (Parameter(x.axes, x.dtype, x) for x in (scan.position, *starts))
        tangents = given | dict(zip(self.carries, states[len(scan.carries) :], strict=True))
        trace = Trace(scan.kind, may_assign=False)
        with trace.entered():
            results = [*scan.updates, *self._step(tangents)]
            values = position, *states[: len(scan.carries)], *scan.captured
            known = dict(zip((scan.position, *scan.handed), values, strict=True))
            known.update((x, x) for x in tangents.values())
            results = Rebuilder(known, copies_draws=True, is_shallow=True).each(results)
        body, captured = close(trace, [position, *states], results, position=position)
        both = Scan(scan.kind, scan.over, body, starts, (), captured, is_open=True, is_limited=True)
        both.stops_by_element = scan.stops_by_element
        found = [Final(both, k) for k in range(len(scan.carries), len(starts))]
        return [None, *found, *[None] * (args - 1 - len(found))]

    def _step(self, tangents: dict[Op, Op]) -> list[Op]:
        """The carries' next tangents, by transposing one step's backward pass."""
        updates = dict(zip(self.scan.carries, self.scan.updates, strict=True))
        probes = [zeros_like(carry) for carry in self.carries]
        seeds = zip(map(updates.__getitem__, self.carries), probes, strict=True)
        handed = set(self.scan.handed)
        gradients = backpropagate(seeds, tangents.keys(), handed)
        pairs = [(gradient, tangents[x]) for x, gradient in gradients.items()]
        found = backpropagate(pairs, set(probes), handed)
        return [found.get(probe, probe) for probe in probes]
