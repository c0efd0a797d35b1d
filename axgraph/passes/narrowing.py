"""Compute only the part of a tensor that is used, or that can be other than zero.

    h = gelu(contract(x, w))   [N, T, C]             h = gelu(contract(x[:, :1], w))   [N, 1, C]
    y = h[:, 0]                                 →    y = h[:, 0]

The gradient of that slice is padded with zeros, and so is all that is linear in it. Once the
backward pass leaves those out, it too uses just a slice of each forward value. So a classifier that
reads one token runs its last layer on that token, and a spectrum is made only where it is kept.

A narrowed node is put back into a padded tensor, which its users see through and so never store.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap, Shape
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, rebuilt
from axgraph.ir.symbolic import Symbolic, surely, typical, typical_product
from axgraph.passes.joins import without_detour
from axgraph.passes.simplify import is_finite

_LEAST_CUT = 2  # times shorter. Odd lengths and extra copies would take back a smaller gain
_HUGE = 1 << 22  # elements. Any cut of so many is made, since a product is tiled only if used whole


class Range(NamedTuple):
    start: int
    length: int


Box = dict[int, Range]
"""A part of a tensor. It has the whole of each dimension that is not listed."""


def narrow(program: Program) -> Program:
    return program.per_scope(_without_zeros, nodes.Assemble).per_scope(_without_unused, nodes.View)


# Boxes


def _box(bounds: Iterable[tuple[int, tuple[int, int]]], shape: Shape) -> Box:
    """From the lowest and the highest position along some dimensions, where that is worth it."""
    ranges = ((dim, Range(low, high + 1 - low)) for dim, (low, high) in bounds)
    return _worthwhile(dict(ranges), shape)


def _worthwhile(box: Box, shape: Shape) -> Box:
    if typical_product(shape) >= _HUGE:
        return {
            k: x for k, x in box.items() if surely(x.length > 0) and surely(x.length < shape[k])
        }
    return {
        dim: own
        for dim, own in box.items()
        if not isinstance(own.length, Symbolic)
        and 0 < _LEAST_CUT * own.length <= typical(shape[dim])
    }


def _reached(index: IndexMap, domain: Shape, base: Shape) -> Box:
    if 0 in domain:
        return {}
    return _box(((dim, index.bounds(dim, domain)) for dim in range(len(base))), base)


def _hull(boxes: Sequence[Box], shape: Shape) -> Box:
    bounds = []
    for dim in (dim for dim in boxes[0] if all(dim in box for box in boxes)):
        ends = [(box[dim].start, sum(box[dim]) - 1) for box in boxes]
        low, high = min((x for x, _ in ends), key=typical), max((x for _, x in ends), key=typical)
        if all(surely(low <= first) and surely(last <= high) for first, last in ends):
            bounds.append((dim, (low, high)))
    return _box(bounds, shape)


def _kept(node: Node) -> list[int]:
    """The dimensions of its operands that an elementwise node, a reduction or a product has too."""
    reduced = node.dims if isinstance(node, nodes.Reduce | nodes.Contract) else ()
    return [k for k in range(len(node.args[0].shape)) if k not in reduced]


def _looped(box: Box, call: nodes.Call) -> Box:
    return {dim: own for dim, own in box.items() if dim < len(call.looped)}


def _beginning(box: Box, call: nodes.Call) -> Box:
    """Of a core that has one dimension, from its start to the end of the box."""
    own = box.get(dim := len(call.looped))
    return {} if own is None or isinstance(own.start, Symbolic) else {dim: Range(0, sum(own))}


# Rebuilding


def _view_of(x: Node, box: Box) -> Node:
    for dim, own in box.items():
        x = build.narrow(x, dim, *own)
    return x


def _cut(x: Node, box: Box) -> Node:
    return without_detour(part := _view_of(x, box)) or part


def _padded(part: Node, box: Box, shape: Shape) -> Node:
    if part.shape == shape:
        return part
    offsets = tuple(box[dim].start if dim in box else 0 for dim in range(len(shape)))
    return build.assemble([part], [IndexMap.identity(len(shape))._replace(offsets=offsets)], shape)


def _rebuilt(
    roots: Sequence[Node], boxes: Mapping[Node, Box], cores: Mapping[Node, Box]
) -> list[Node]:
    """`boxes` are parts of the nodes' operands. `cores` are parts of some calls' outputs."""
    new: dict[Node, Node] = {}
    for old in ordered(roots):
        args, box = [new[arg] for arg in old.args], boxes.get(old, {})
        if box:
            args = [_cut(arg, box) for arg in args]
        if isinstance(old, nodes.Call):
            rank, first = len(old.looped), cores.get(old)
            outputs = tuple((first[rank].length,) if first else core for core in old.cores)
            is_same = not first and tuple(args) == old.args
            changed = replace(old, args=tuple(args), looped=args[0].shape[:rank], cores=outputs)
            new[old] = old if is_same else changed
        elif isinstance(old, nodes.CallResult) and isinstance(call := args[0], nodes.Call):
            shape = call.looped + call.cores[old.position]
            part: Node = old if call is old.call else replace(old, args=(call,), shape=shape)
            new[old] = _padded(part, _looped(boxes.get(old.call, {}), call), old.shape)
        elif box:
            dims = _kept(old)
            part = replace(old, args=tuple(args), shape=tuple(args[0].shape[k] for k in dims))
            new[old] = _padded(part, {j: box[k] for j, k in enumerate(dims) if k in box}, old.shape)
        else:
            node = rebuilt(old, args)
            is_new_view = node is not old and isinstance(node, nodes.View)
            new[old] = (is_new_view and without_detour(node)) or node
    return [new[root] for root in roots]


# What is used


def _without_unused(roots: Sequence[Node]) -> Sequence[Node]:
    used: dict[Node, Box] = {root: {} for root in roots}
    boxes: dict[Node, Box] = {}
    cores: dict[Node, Box] = {}
    for node in reversed(ordered(roots)):
        own, needed = used[node], Box()
        match node:
            case nodes.View(args=(base,)):
                part = _view_of(node, own)
                needed = _reached(build.unview(part)[1], part.shape, base.shape)
            case nodes.CallResult():
                needed = own
            case nodes.Map() | nodes.Reduce() | nodes.Contract() if own:
                needed = boxes[node] = {_kept(node)[dim]: span for dim, span in own.items()}
            case nodes.Call() if own and node.function.is_pure:
                needed = boxes[node] = _looped(own, node)
                cores[node] = _beginning(own, node) if node.function.has_open_output else {}
        for arg in node.args:
            if arg not in used:
                used[arg] = needed
            elif used[arg]:
                shape = node.shape if isinstance(arg, nodes.Call) else arg.shape
                used[arg] = _hull([used[arg], needed], shape)
    return _rebuilt(roots, boxes, cores) if boxes else roots


# What can be other than zero


def _without_zeros(roots: Sequence[Node]) -> Sequence[Node]:
    order = ordered(roots)
    supports: dict[Node, Box] = {}
    spaces: dict[Node, Box] = {}
    gradients: set[Node] = set()  # whose zeros all come from the gradients of slices
    for node in order:
        if isinstance(node, nodes.Assemble) and node.fill == 0:
            places = zip(node.places, node.args, strict=True)
            box = _hull([_reached(place, x.shape, node.shape) for place, x in places], node.shape)
        elif supports.keys().isdisjoint(node.args):
            continue
        elif isinstance(node, nodes.View):
            box = _seen_through(node, supports[node.args[0]])
        elif isinstance(node, nodes.CallResult):
            box = supports[node.call]
        else:
            box = spaces[node] = _where_terms_are(
                node, [supports.get(x, {}) for x in node.args], gradients
            )
            if isinstance(node, nodes.Reduce | nodes.Contract):
                box = {j: box[k] for j, k in enumerate(_kept(node)) if k in box}
                box = _worthwhile(box, node.shape)
            elif isinstance(node, nodes.Call):
                box = _looped(box, node)
        if box:
            supports[node] = box
            derived = gradients.issuperset(x for x in node.args if x in supports)
            if node.is_gradient if isinstance(node, nodes.Assemble) else derived:
                gradients.add(node)
    # Elementwise work is cheaper than the padding that it would need, unless heavier work gains.
    heavy = [x for x, box in spaces.items() if box and not isinstance(x, nodes.Map)]
    leading = ordered(heavy, lambda x: [arg for arg in x.args if arg in supports])
    return _rebuilt(roots, {x: spaces[x] for x in leading if x in spaces}, {}) if heavy else roots


def _seen_through(view: nodes.View, support: Box) -> Box:
    bounds = []
    for dim, (start, length) in support.items():
        movers = view.index.movers(dim, view.shape)
        if len(movers) == 1 and view.index.steps[movers[0]] == 1:
            low, last = start - view.index.offsets[dim], view.shape[movers[0]] - 1
            low, high = 0 if surely(low < 0) else low, low + length - 1
            high = last if surely(high > last) else high
            if surely(low >= 0) and surely(high <= last):
                bounds.append((movers[0], (low, high)))
    return _box(bounds, view.shape)


def _where_terms_are(node: Node, supports: Sequence[Box], gradients: set[Node]) -> Box:
    """The part of the operands' shape beyond which the node meets only zeros."""
    shape = node.args[0].shape
    match node:
        case nodes.Map(function="negative" | "cast" | "masked_multiply"):
            return supports[0]
        case nodes.Reduce(function="add") | nodes.Contract(masked=True):
            return supports[0]
        case nodes.Map(function="multiply") | nodes.Contract():  # 0 times a NaN is not 0
            sides = zip(supports, node.args, node.args[::-1], strict=True)
            scaled = (
                box for box, x, other in sides if box and (x in gradients or is_finite(other))
            )
            return next(scaled, None) or _hull(supports, shape)
        case nodes.Map(function="divide"):
            divisor = build.uniform_value(node.args[1])
            return supports[0] if divisor is not None and abs(divisor) > 0 else {}
        case nodes.Map(function="add" | "subtract" | "where"):
            terms = zip(supports[-2:], node.args[-2:], strict=True)
            return _hull([box for box, x in terms if build.uniform_value(x) != 0] or [{}], shape)
        case nodes.Call() if node.function.is_linear:
            box = _hull(supports, shape)
            return _looped(box, node) | (
                _beginning(box, node) if node.function.has_open_input else {}
            )
    return {}
