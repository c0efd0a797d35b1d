"""The derivative of a loop: another loop, which runs the other way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from axgraph import graph
from axgraph.autodiff.backward import Gradients, backpropagate, derivative, inputs_of, zeros_like
from axgraph.autodiff.tangents import Linearized, is_repeatable, require_bound
from axgraph.axes import NO_AXES
from axgraph.graph import Final, Op, Parameter, Rename, Scan, Stacked, Steps, ordered
from axgraph.graph.context import Trace
from axgraph.graph.dtypes import BOOL, INT64, floating, working
from axgraph.graph.loops import ScanResult
from axgraph.graph.rebuilding import Rebuilder
from axgraph.graph.regions import close

_VIEWS = (
    graph.Broadcast,
    graph.Rename,
    graph.Reshape,
    graph.Slice,
    graph.Pad,
    graph.Window,
    graph.Barrier,
)


@derivative(Scan)
def scan_derivative(
    scan: Scan, cotangents: Sequence[tuple[ScanResult, Op]], wanted: Sequence[bool]
) -> Gradients:
    """`cotangents` pairs each of the scan's results that has a cotangent with that cotangent."""
    require_bound(scan)
    if scan.transposes is not None and scan.transposes.is_linear_in(wanted):
        return scan.transposes.applied(cotangents, len(wanted))
    updates = dict(zip(scan.carries, scan.updates, strict=True))
    last_cotangents = {scan.carries[r.position]: e for r, e in cotangents if isinstance(r, Final)}
    stacked_cotangents = [(r.inner, e) for r, e in cotangents if isinstance(r, Stacked)]
    inners = [inner for inner, _ in stacked_cotangents]
    sources = [op for op, is_wanted in zip(scan.handed, wanted, strict=True) if is_wanted]
    live = _between(scan, sources, [*last_cotangents, *inners])

    # The backward step is handed the cotangents of the updates and of the stacked ops.
    carried = {carry: _parameter_like(carry) for carry in scan.carries if carry in live}
    handed = [(inner, _parameter_like(inner), cotangent) for inner, cotangent in stacked_cotangents]
    starts: dict[Op, Op] = {
        own: last_cotangents[carry] if carry in last_cotangents else zeros_like(carry)
        for carry, own in carried.items()
    }
    position, trace = Parameter(NO_AXES, INT64), Trace(scan.kind, may_assign=False)
    with trace.entered():
        seeds = [(updates[carry], cotangent) for carry, cotangent in carried.items()]
        seeds += [(inner, parameter) for inner, parameter, _ in handed]
        found = backpropagate(seeds, live.intersection(scan.handed), set(scan.handed))
        results = [found[carry] if carry in found else zeros_like(carry) for carry in carried]
        totals = [op for op in scan.body.captures if op in found]
        for op in totals:
            total = Parameter(op.axes, working(op.dtype))  # 16 bits would lose the later terms
            starts[total] = zeros_like(total)
            results.append(total + found[op])
        if scan.is_open:
            remaining = Parameter(NO_AXES, INT64)
            starts, results = {remaining: Steps(scan), **starts}, [remaining - 1, *results]
        elements = [element for element in scan.elements if element in found]
        results += [found[element] for element in elements]

        # So far it uses the forward step's ops. Those that are kept become its elements.
        kept = {op: Parameter.copy_of(op) for op in _kept(scan, inners, results)}
        outer = dict(zip(scan.body.captures, scan.captured, strict=True))
        known = {**kept, **outer, scan.position: position}
        results = Rebuilder(known, is_for_gradient=True, is_shallow=True).each(results)

    given = dict(zip(scan.elements, scan.sequences, strict=True))
    sequences = {parameter: cotangent for _, parameter, cotangent in handed}
    sequences |= {own: given[op] if op in given else Stacked(scan, op) for op, own in kept.items()}
    parameters = [position, *starts, *sequences]
    is_branch = scan.kind == "cond"  # none of whose work may happen if it is not taken
    body, captured = close(trace, parameters, results, position=None if is_branch else position)
    operands = list(starts.values()), list(sequences.values()), captured
    backward = Scan(
        scan.kind, scan.over, body, *operands, reverse=not scan.reverse, is_open=scan.is_open
    )

    if scan.is_limited and not stacked_cotangents and is_repeatable(scan):
        backward.transposes = Linearized(scan, list(carried), totals)
    finals = enumerate([*carried, *totals], int(scan.is_open))
    gradients: dict[Op, Op] = {op: Final(backward, k) for k, op in finals}
    for element, output in zip(elements, body.results[len(starts) :], strict=True):
        stack, axes = Stacked(backward, output), given[element].axes
        gradients[element] = stack if stack.axes == axes else Rename(stack, axes)
    return [gradients.get(op) for op in scan.handed]


def _parameter_like(op: Op) -> Op:
    return Parameter(op.axes, floating(op.dtype))


def _between(scan: Scan, sources: Iterable[Op], roots: Iterable[Op]) -> set[Op]:
    """The ops of the step through which `sources` affect `roots`, in any number of steps."""
    updates = dict(zip(scan.carries, scan.updates, strict=True))
    users: dict[Op, list[Op]] = defaultdict(list)

    def followed(op: Op) -> Sequence[Op]:
        inputs = [updates[op]] if op in updates else inputs_of(op)
        for x in inputs:
            users[x].append(op)
        return inputs

    needed = set(ordered(roots, followed))
    return set(ordered([op for op in sources if op in needed], users.__getitem__))


def _kept(scan: Scan, inners: Sequence[Op], roots: Sequence[Op]) -> list[Op]:
    """The ops of the forward step that `roots` use, and that are stored rather than made again."""
    forward = {*ordered([*scan.body.results, *inners]), *scan.carries, *scan.elements}
    forward -= {*scan.body.captures, scan.position}

    def is_kept(op: Op) -> bool:
        if isinstance(op, ScanResult):  # an inner loop's gradient asks it for new results
            return op.scan in forward and not (op.scan.is_open and isinstance(op, Stacked))
        is_mask = op.kind == "cast" and op.args[0].dtype == BOOL
        return op in forward and op.has_value and not (is_mask or isinstance(op, _VIEWS))

    return [op for op in ordered(roots, lambda op: () if is_kept(op) else op.args) if is_kept(op)]
