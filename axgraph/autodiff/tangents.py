"""Forward mode through a `while_loop`, with no tape.

`jvp` differentiates a backward pass by its cotangent, in which that pass is linear. For a backward
loop that would be a third loop, which walks the first one's tape. The same values come from the
first loop alone, if each of its states carries a tangent beside it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from axgraph import graph
from axgraph.autodiff.backward import Gradients, backpropagate, zeros_like
from axgraph.graph import Final, Op, Parameter, Scan, all_ops
from axgraph.graph.context import Trace
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import close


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
        given = {moving[result.position - 1]: tangent for result, tangent in cotangents}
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
