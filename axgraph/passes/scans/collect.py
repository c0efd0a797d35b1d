"""Have a loop collect, and walk, only the slices that are used.

    fields = scan(…)  collecting  u  [H, W]            probes = scan(…)  collecting  u[3, 5]
    probes = fields[:, 3, 5]                     →

The backward pass walks what the forward pass collected, so it is narrowed first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import spread
from axgraph.passes.scans.batching import batched
from axgraph.passes.scans.draft import Draft, Finished, results_of


def collect_slices(program: Program) -> Program:
    return program.per_scope(_walking_slices, nodes.Scan).per_scope(_collecting_slices, nodes.Scan)


def are_small_slices(views: Collection[Node], base: Node) -> bool:
    """Whether these views of `base` hold, together, at most half as many elements as it does."""
    sizes = (typical(build.transpose(x, build.varying_dims(x)).size) for x in views)
    return 0 < 2 * sum(sizes) <= typical(base.size)


def _sliced(roots: Sequence[Node]) -> dict[Node, list[Node]]:
    """The nodes of which only small slices are used, with those."""
    views: dict[Node, list[Node]] = defaultdict(list)
    whole = set(roots)
    for node in ordered(roots):
        if isinstance(node, nodes.View):
            views[node.args[0]].append(node)
        else:
            whole.update(node.args)
    return {x: own for x, own in views.items() if x not in whole and are_small_slices(own, x)}


def _walking_slices(roots: Sequence[Node]) -> Sequence[Node]:
    order, finished = ordered(roots), Finished()
    for scan in order:
        if not isinstance(scan, nodes.Scan) or not scan.sequences:
            continue
        draft, replacements = Draft(scan), {}
        for element, views in _sliced(draft.outputs).items():
            for view in views if element in draft.sequences else ():
                part = build.transpose(view, dims := build.varying_dims(view))
                parameter = build.parameter(part.shape, part.dtype, view.origin)
                draft.sequences[parameter] = batched(part, [draft.sequences[element]])
                replacements[view] = spread(parameter, dims, view.shape)
        if replacements:
            draft.substitute(replacements)
            finished[scan] = draft, *draft.finish()
    return substituted(roots, results_of(order, finished))


def _collecting_slices(roots: Sequence[Node]) -> Sequence[Node]:
    """The whole stacks are then unused, and are left for `dce`."""
    drafts: dict[Node, Draft] = {}
    parts: dict[Node, tuple[Node, Node, IndexMap]] = {}  # by view: scan, output, map into its stack
    for stack, views in _sliced(roots).items():
        if not isinstance(stack, nodes.ScanResult) or stack.position < stack.scan.carries:
            continue
        draft = drafts.setdefault(stack.scan, Draft(stack.scan))
        for view in views:
            (dims, steps, offsets), shape = build.unview(view)[1], view.shape
            inner = [k for k in build.varying_dims(view) if dims[k] != 0]
            moved = tuple(dim - 1 for k in inner if (dim := dims[k]))
            index = IndexMap(moved, tuple(steps[k] for k in inner), offsets[1:])
            part = build.view(
                stack.scan.body.outputs[stack.position], [shape[k] for k in inner], index
            )
            draft.stacked.append(part)
            own = [
                0 if dim == 0 else 1 + inner.index(k) if k in inner else None
                for k, dim in enumerate(dims)
            ]
            moves = [
                step if dim == 0 else int(dim is not None)
                for dim, step in zip(own, steps, strict=True)
            ]
            parts[view] = (
                stack.scan,
                part,
                IndexMap(tuple(own), tuple(moves), (offsets[0], *[0] * len(inner))),
            )
    finished = {scan: (draft, *draft.finish()) for scan, draft in drafts.items()}
    replacements = results_of(ordered(roots), finished)
    for view, (scan, part, index) in parts.items():
        replacements[view] = build.view(finished[scan][2][part], view.shape, index, view.origin)
    return substituted(roots, replacements)
