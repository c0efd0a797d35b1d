"""The pass that turns a whole program into one rank's part of it.

Each node is computed whole by every rank, or in shards along one dimension of the space that it
walks. Where that dimension is summed over, each rank is left with a term, and the terms are added
up when something needs the sum. Every choice depends on the whole program alone, so all ranks make
the same ones, and their programs differ only in lengths and offsets.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.build import apply
from axgraph.ir.dimensions import carried
from axgraph.ir.nodes import Node, Slot
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, use_counts
from axgraph.ir.symbolic import are_numbers, typical
from axgraph.passes.matching import terms_of, total_of
from axgraph.plan.ranking import Ranking
from axgraph.transformers.hetr import collectives
from axgraph.transformers.hetr.dimensions import dims_of
from axgraph.transformers.hetr.dividing import updates_of
from axgraph.transformers.hetr.holdings import Given, Held, Holdings
from axgraph.transformers.hetr.naming import Preferences
from axgraph.transformers.hetr.shards import Shards

_STATE_PENALTY = 1 << 20  # weights stay where they are, whatever else must travel


class Placed(NamedTuple):
    """A slot on this rank: the shard along `dim`, or all, of the slot that it stands for."""

    slot: Slot
    dim: int | None


class Part(NamedTuple):
    """One rank's program. For each input, `feeds` has a position and the dimension to split."""

    program: Program
    feeds: list[tuple[int, int | None]]


def split(
    program: Program,
    shards: Shards,
    preferences: Preferences,
    state: Mapping[Slot, Placed],
    fed_in_shards: Mapping[int, int],
    are_alike: bool,
) -> Part:
    """`program` has no work on empty tensors. `fed_in_shards` maps positions to dimensions.

    Unless the ranks `are_alike`, they may round differently, so all take rank 0's of the results
    and the state that each has computed whole.
    """
    inputs: dict[tuple[int, int | None], nodes.Input] = {}

    def fed(x: nodes.Input, dim: int | None) -> Node:
        own = replace(x, shape=shards.shape(x.shape, dim), position=len(inputs))
        return inputs.setdefault((x.position, dim), own)

    def fetch(x: nodes.Input, dim: int | None) -> Node:
        if dim is None or not (dim or has_symbols):  # only such a shard is a row-major array
            return fed(x, dim)
        start = shards.span(x.shape[dim]).start
        return build.narrow(fed(x, None), dim, start, shards.shape(x.shape, dim)[dim])

    # Symbols stand for the lengths of the whole feeds, which must then keep their places.
    has_symbols = not all(are_numbers(x.shape) for x in program.inputs)
    for x in program.inputs if has_symbols else ():
        fed(x, None)
    ranking = Ranking(program, {})
    scope = _Scope(shards, preferences, ranking.order, program.roots)
    scope.updates = updates_of(program, preferences.divided)
    for node in ordered(program.roots):
        if isinstance(node, nodes.State):
            slot, dim = state[node.slot]
            scope.held[node] = Held(replace(node, shape=slot.shape, slot=slot), dim)
        elif isinstance(node, nodes.Input):
            dim = fed_in_shards.get(node.position)
            if dim is not None and shards.can_split(node.shape[dim]):
                scope.held[node] = Held(fed(node, dim), dim)
            else:
                scope.held[node] = Given(partial(fetch, node))
    scope.convert(program.roots)

    def final(x: Node, dim: int | None) -> Node:
        own = scope.take(x, dim)
        is_given = isinstance(build.unview(own)[0], nodes.Collective | nodes.Input | nodes.State)
        if are_alike or is_given or dim is not None or not own.size:
            return own
        return collectives.merged(collectives.first_rank_only(own, shards), ranking.order(x))

    results = tuple(final(x, None) for x in program.results)
    writes = {state[s].slot: final(x, state[s].dim) for s, x in program.writes.items()}
    fault = tuple(scope.take(x, None) for x in program.fault)
    own = Program(
        tuple(inputs.values()), results, writes, fault and collectives.agreed(fault, shards)
    )
    return Part(collectives.numbered(own.per_scope(collectives.in_buckets)), list(inputs))


class _Operand(NamedTuple):
    """`dims` gives, for each dimension of a node's space that can be split, the operand's."""

    node: Node
    dims: Mapping[int, int]

    @staticmethod
    def elementwise(node: Node) -> _Operand:
        return _Operand(node, {k: k for k in range(len(node.shape))})


class _Scope(Holdings):
    """Converts the nodes of the program, or of one scan's body."""

    def __init__(
        self,
        shards: Shards,
        preferences: Preferences,
        order: Callable[[Node], tuple[int, ...]],
        roots: Sequence[Node],
    ) -> None:
        super().__init__(shards, order, preferences.divided)
        self.updates: set[Node] = set()  # which each rank does just its shard of
        self._preferences = preferences
        self._uses = use_counts(roots)
        self._scans: dict[Node, list[Held]] = {}

    def convert(self, roots: Sequence[Node]) -> None:
        for node in ordered(roots):
            if isinstance(node, nodes.Scan):
                self._scans[node] = self._scan(node)
            elif not isinstance(node, nodes.View) and node not in self.held:
                self.held[node] = self._converted(node)

    def _converted(self, node: Node) -> Held:
        match node:
            case nodes.Constant() | nodes.Iota():
                return Held(node)
            case nodes.Map():
                return self._map(node)
            case nodes.Assemble():
                return self._assemble(node)
            case nodes.Gather():
                return self._gather(node)
            case nodes.Fold() | nodes.Scatter(function="add"):
                return self._spread(node)
            case nodes.Reduce() | nodes.Contract():
                return self._reduce(node)
            case nodes.Prefix():
                others = {k: k for k in range(len(node.shape)) if k != node.dim}
                dim = self._choose(node, [_Operand(node.args[0], others)], others)
                return self._on(node, [self.take(node.args[0], dim)], dim)
            case nodes.Barrier():
                x, *after = (self.take(x, self.split_of(x)) for x in node.args)
                return Held(build.barrier(x, after, node.origin), self.split_of(node.args[0]))
            case nodes.Call():  # on all ranks whole, so that all meet any error
                return Held(node.with_args([self.take(x, None) for x in node.args]))
            case nodes.CallResult() | nodes.Scatter():
                return Held(node.with_args([self.take(x, None) for x in node.args]))
            case nodes.ScanResult(position=position):
                held = self._scans[node.args[0]][position]
                return held._replace(node=replace(held.node, origin=node.origin))
        raise NotImplementedError(f"no rule splits {node}")

    # Choosing a dimension

    def _preferred(self, node: Node) -> list[int]:
        """The node's own dimensions that split state pins, or else those that are named."""
        own = [
            (k, dim) for k, dim in enumerate(dims_of(node)) if self._shards.can_split(node.shape[k])
        ]
        pinned = [k for k, dim in own if dim in self._preferences.pinned]
        return pinned or [k for k, dim in own if dim in self._preferences.wanted(node)]

    def _is_state(self, x: Node) -> bool:
        return not self._preferences.pinned.isdisjoint(dims_of(build.unview(x)[0]))

    def _choose(
        self, node: Node, operands: Sequence[_Operand], kept: Mapping[int, int]
    ) -> int | None:
        """The dimension of the node's space whose split sends the fewest bytes, if any is wanted.

        `kept` gives the node's own dimension for those of the space that are not summed over.
        """
        preferred, wanted = self._preferred(node), self._preferences.wanted(node)
        if node in self.updates:
            preferred = [k for k, dim in enumerate(dims_of(node)) if dim in self._divided]
        first = [k for k, own in kept.items() if own in preferred]
        options = list(first)
        for x, dims in operands:
            lies, its = self.split_of(x), dims_of(x)
            options += [
                k
                for k, dim in dims.items()
                if dim == lies
                or self.can_be_scattered(x, dim)
                or (its[dim] in wanted and self._shards.can_split(x.shape[dim]))
            ]

        def cost(k: int) -> int:
            moved = [build.unview(x)[0] for x, dims in operands if self.must_gather(x, dims.get(k))]
            if k not in kept or (k not in first and self._is_state(node)):
                moved.append(node)
            return sum(
                typical(x.nbytes) * (_STATE_PENALTY if self._is_state(x) else 1) for x in moved
            )

        options = list(dict.fromkeys(options))
        return min(options, key=cost) if len(options) > 1 else next(iter(options), None)

    def _on(self, node: Node, args: Sequence[Node], dim: int | None) -> Held:
        shape = self._shards.shape(node.shape, dim)
        return Held(replace(node, args=tuple(args), shape=shape), dim)

    # The rules

    def _map(self, node: nodes.Map) -> Held:
        if node.function == "add" and all(self._uses[build.unview(x)[0]] == 1 for x in node.args):
            terms = [term for x in node.args if (term := self.term_of(x)) is not None]
            if len(terms) == len(node.args):
                return Held(node.with_args(terms), is_term=True)
        operands = list(map(_Operand.elementwise, node.args))
        dim = self._choose(node, operands, operands[0].dims)
        return self._on(node, [self.take(x, dim) for x in node.args], dim)

    def _reduce(self, node: nodes.Reduce | nodes.Contract) -> Held:
        space = [k for k in range(len(node.args[0].shape)) if k not in node.dims]
        kept = {k: own for own, k in enumerate(space)}
        dim = self._choose(node, list(map(_Operand.elementwise, node.args)), kept)
        args = [self.take(x, dim) for x in node.args]
        if dim is None or dim in kept:
            return self._on(node, args, None if dim is None else kept[dim])
        own = replace(node, args=tuple(args))
        if isinstance(node, nodes.Reduce) and node.function != "add":
            return Held(self.combined(node.function, node, own))
        return Held(own, is_term=True)

    def _assemble(self, node: nodes.Assemble) -> Held:
        """It can be split along the dimensions that every part fills from end to end."""
        filled = [
            {dim: k for k, dim in carried(place, part.shape, node.shape).items()}
            for part, place in zip(node.args, node.places, strict=True)
        ]
        common = {dim: dim for dim in filled[0] if all(dim in dims for dims in filled)}
        operands = [
            _Operand(part, {dim: dims[dim] for dim in common})
            for part, dims in zip(node.args, filled, strict=True)
        ]
        dim = self._choose(node, operands, common)
        parts = [self.take(part, None if dim is None else dims[dim]) for part, dims in operands]
        return self._on(node, parts, dim)

    def _gather(self, node: nodes.Gather) -> Held:
        table, indices = node.args
        can_add = node.dtype.kind in "iuf" and node.dtype.itemsize >= 4
        if can_add and self.split_of(table) == node.dim:  # each rank looks up the rows that it has
            rows, is_own = self._among_own(indices, table.shape[node.dim])
            found = replace(node, args=(self.take(table, node.dim), rows))
            return Held(apply("where", is_own, found, 0, origin=node.origin), is_term=True)
        looked_up = _Operand(table, carried(node.index, node.shape, table.shape))
        positions = _Operand.elementwise(indices)
        dim = self._choose(node, [looked_up, positions], positions.dims)
        table, index = self.take_through(table, node.index, node.shape, dim)
        return self._on(replace(node, index=index), [table, self.take(indices, dim)], dim)

    def _spread(self, node: nodes.Fold | nodes.Scatter) -> Held:
        space = node.args[0].shape
        if isinstance(node, nodes.Scatter) and self._preferred(node)[:1] == [node.dim]:
            rows, is_own = self._among_own(node.args[1], node.shape[node.dim])
            values = apply("where", is_own, self.take(node.args[0], None), 0, origin=node.origin)
            return self._on(node, [values, rows], node.dim)
        kept = carried(node.index, space, node.shape)
        dim = self._choose(node, list(map(_Operand.elementwise, node.args)), kept)
        args = [self.take(x, dim) for x in node.args]
        if dim is None or dim in kept:
            return self._on(node, args, None if dim is None else kept[dim])
        index = self.shifted(node.index, space, dim)
        return Held(replace(node, args=tuple(args), index=index), is_term=True)

    def _among_own(self, indices: Node, length: int) -> tuple[Node, Node]:
        """Indices counted from the start of this rank's shard, and whether each lies within it."""
        span = self._shards.span(length)
        wide = build.cast(self.take(indices, None), np.int64)
        rows = apply(
            "subtract", apply("minimum", apply("maximum", wide, 0), length - 1), span.start
        )
        return rows, apply("less", build.bitcast(rows, np.uint64), span.stop - span.start)

    def _scan(self, scan: nodes.Scan) -> list[Held]:
        """The body asks for shards of what it is handed, so those are made before the loop."""
        body, count = scan.body, scan.carries
        inner = _Scope(self._shards, self._preferences, self._order, body.outputs)
        sequences: dict[nodes.Parameter, Node] = {}
        shared: dict[nodes.Parameter, Node] = {}

        def fetch(old: Node, outer: Node, walked: bool, dim: int | None) -> Node:
            new = build.parameter(self._shards.shape(old.shape, dim), old.dtype, old.origin)
            value = self.take(outer, None if dim is None else dim + walked)
            (sequences if walked else shared)[new] = value
            return new

        for k in range(count, len(scan.args)):
            old, outer, walked = body.parameters[k], scan.args[k], k < count + scan.sequences
            lies = self.split_of(outer)
            lies = None if lies is None or lies < walked else lies - walked
            inner.held[old] = Given(cache(partial(fetch, old, outer, walked)), lies)
            if walked and scan.is_open:  # a tape travels step by step, if it must
                inner.held[old] = Held(fetch(old, outer, walked, lies), lies)

        carries, sums = [], {}
        for old, start, update in zip(
            body.parameters[:count], scan.args, body.outputs, strict=False
        ):
            dim = next(iter(self._preferred(old)), self.split_of(start))
            new = build.parameter(self._shards.shape(old.shape, dim), old.dtype, old.origin)
            inner.held[old] = Held(new, dim)
            carries.append(new)
            if dim is None and inner._uses[old] == inner._uses[update] == 1:
                sums[old] = terms_of(update, inner._uses)
        if scan.is_open:
            sums.pop(body.parameters[0], None)
        sums = {
            old: [x for x in terms if x is not old] for old, terms in sums.items() if old in terms
        }
        steps = [
            sums.get(old, [x])
            for old, x in zip(body.parameters, body.outputs[:count], strict=False)
        ]
        inner.convert([*(x for terms in steps for x in terms), *body.outputs[count:]])

        starts, outputs = [], []
        for old, new, start, terms in zip(body.parameters, carries, scan.args, steps, strict=False):
            dim = inner.held[old].dim
            start = self.take(start, dim)
            if old in sums and any(map(inner.term_of, terms)):  # added up once, after the loop
                start = collectives.first_rank_only(start, self._shards)
                outputs.append(Held(total_of([new, *map(inner._as_term, terms)]), is_term=True))
            else:
                values = [inner.take(x, dim) for x in terms]
                outputs.append(Held(total_of([new, *values] if old in sums else values), dim))
            starts.append(start)
        outputs += (inner.as_it_lies(x, not scan.is_open) for x in body.outputs[count:])
        if scan.is_open:  # a rank that rounded otherwise must not leave the loop alone
            starts[0] = collectives.allreduce("maximum", starts[0], ())
            outputs[0] = Held(collectives.allreduce("maximum", outputs[0].node, ()))

        own = nodes.Body((*carries, *sequences, *shared), tuple(held.node for held in outputs))
        operands = starts, list(sequences.values()), list(shared.values())
        results = build.scan_like(scan, own, *operands)
        return [
            Held(result, None if dim is None else dim + (k >= count), is_term)
            for k, (result, (_, dim, is_term)) in enumerate(zip(results, outputs, strict=True))
        ]

    def _as_term(self, x: Node) -> Node:
        return self.term_of(x) or collectives.first_rank_only(self.take(x, None), self._shards)
