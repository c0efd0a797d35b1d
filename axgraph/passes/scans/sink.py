"""Move behind the loop the sums that it only adds to, such as a weight's gradient.

One product over all steps is much faster than a small one added in at each. A sum with few terms,
such as one over the batch, is not worth keeping every step's terms for. The loop then adds those up
element by element, and sums them once at its end, so that its samples never meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, use_counts
from axgraph.ir.remarks import decline
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import from_base, terms_of, total_of, under_permutation
from axgraph.passes.scans.batching import batched, repeated
from axgraph.passes.scans.budget import Budget, ShortSums
from axgraph.passes.scans.collect import are_small_slices
from axgraph.passes.scans.draft import Draft, rewrite_scans
from axgraph.target import Target

_MOST_STEPS_IN_A_TOTAL = 1024  # behind the loop, more are summed in blocks, which rounds less


def sink(program: Program, target: Target) -> Program:
    return rewrite_scans(program, partial(_sunk, target=target), target)


def _sunk(draft: Draft, target: Target) -> Sequence[Node]:
    order, carries, wanted = ordered(draft.outputs), list(draft.updates), list(draft.stacked)
    uses = use_counts(draft.outputs)
    sums = {
        carry: terms
        for carry, update in draft.updates.items()
        if uses[carry] == uses[update] == 1 and carry in (terms := terms_of(update, uses))
    }
    stacked, budget, products = {*wanted, *draft.sequences}, Budget(draft, target), set[Node]()
    short = ShortSums([x for x in carries if x not in sums], steps := typical(draft.scan.length))
    for x in (_base(x) for terms in sums.values() for x in terms):
        if short.is_better_in_loop(x, target) and steps <= _MOST_STEPS_IN_A_TOTAL:
            continue
        if isinstance(x, nodes.Contract) or nodes.is_scatter_add(x):
            new = {base: None for base in map(_base, x.args) if base not in stacked and base.args}
            carried = [
                base for base in map(_base, x.args) if base in draft.updates.keys() - stacked
            ]
            if budget.affords(*new, *carried):
                stacked.update(new, carried)
                products.add(x)
            elif x not in short:
                reason = (
                    "a product stays in its loop, since its factors for all steps are too large"
                )
                decline("sinking", reason, [x])
    moved = {
        carry: [x for x in terms if _can_move(x, products, stacked)]
        for carry, terms in sums.items()
    }
    unsummed: dict[Node, list[tuple[Node, Node]]] = {}
    for carry, terms in moved.items():
        staying = [x for x in sums[carry] if x not in terms]
        delayed = [x for x in staying if _base(x) in short and under_permutation(x)]
        unsummed[carry] = [(x, _carry_for_terms(_base(x), draft)) for x in delayed]
        draft.updates[carry] = total_of([x for x in staying if x not in delayed])
        if draft.updates[carry] is carry:
            del draft.updates[carry]

    stacks = _Stacks(draft, order)
    needed = [_base(arg) for terms in moved.values() for x in terms for arg in _base(x).args]
    last = stacks.finish([*wanted, *needed])

    def total(carry: Node) -> Node:
        terms = [last.get(carry, draft.starts[carry]), *map(stacks.summed, moved.get(carry, ()))]
        return total_of([*terms, *(_summed(x, last[own]) for x, own in unsummed.get(carry, ()))])

    return [*map(total, carries), *map(stacks.of, wanted)]


def _carry_for_terms(x: Node, draft: Draft) -> Node:
    terms = x.args[0]
    if isinstance(x, nodes.Contract):
        terms = build.contract_like(x, terms, x.args[1], ())
    carry = build.parameter(terms.shape, terms.dtype, x.origin)
    draft.starts[carry] = build.full(0, terms.shape, terms.dtype, x.origin)
    draft.updates[carry] = build.apply("add", carry, terms)
    return carry


def _summed(term: Node, terms: Node) -> Node:
    base, index = build.unview(term)
    assert isinstance(base, nodes.Reduce | nodes.Contract)
    return build.view(build.reduce("add", terms, base.dims, base.origin), term.shape, index)


def _base(x: Node) -> Node:
    return build.unview(x)[0]


def _can_move(term: Node, products: set[Node], stacked: set[Node]) -> bool:
    """A plain sum goes too if a product needs its operand's stack anyway."""
    base = _base(term)
    is_sum = isinstance(base, nodes.Reduce) and base.function == "add"
    worthwhile = base in products or (is_sum and _base(base.args[0]) in stacked)
    return worthwhile and under_permutation(term) is not None


class _Stacks:
    """The values that a step's nodes take over all steps."""

    def __init__(self, draft: Draft, order: Sequence[Node]) -> None:
        self._draft, self._steps = draft, draft.scan.length
        self._stacks: dict[Node, Node] = {}
        self._apart: set[Node] = set()
        # The parts of a joined tensor are stacked with it, and so are stored only once.
        self._wholes: dict[Node, Node] = {
            _base(part): build.view(node, _base(part).shape, back.then(place))
            for node in order
            if isinstance(node, nodes.Assemble) and sum(x.size for x in node.args) == node.size
            for part, place in zip(node.args, node.places, strict=True)
            if isinstance(_base(part), nodes.Map) and (back := from_base(part))
        }

    def finish(self, needed: Sequence[Node]) -> dict[Node, Node]:
        """Build the scan, and return the carries' last values."""
        draft = self._draft
        self._stacks = dict(draft.sequences)
        self._stacks.update((x, repeated(value, self._steps)) for x, value in draft.shared.items())
        views: dict[Node, list[Node]] = {}
        for x in needed:
            views.setdefault(_base(self._stored(x)), []).append(x)
        # Small slices are stacked by themselves, and not with all that they are slices of.
        self._apart = {
            x
            for base, own in views.items()
            if base not in self._stacks and are_small_slices(own, base)
            for x in own
        }
        bases = [x if x in self._apart else _base(self._stored(x)) for x in needed]
        fixed = (x for x in bases if isinstance(x, nodes.Constant | nodes.Iota))
        self._stacks.update((x, repeated(x, self._steps)) for x in fixed)
        draft.stacked = [x for x in bases if x not in self._stacks]
        last, stacks = draft.finish()
        self._stacks.update(stacks)
        return last

    def _stored(self, x: Node) -> Node:
        base, index = build.unview(x)
        return build.view(self._wholes.get(base, base), x.shape, index)

    def of(self, x: Node) -> Node:
        if x in self._apart:
            return self._stacks[x]
        x = x if _base(x) in self._apart else self._stored(x)
        stack = self._stacks[_base(x)]
        return batched(x, [stack]) if isinstance(x, nodes.View) else stack

    def summed(self, term: Node) -> Node:
        base, index = build.unview(term)
        args = tuple(map(self.of, base.args))
        total: Node
        if isinstance(base, nodes.Scatter):
            place = base.index
            every_step = IndexMap((None, *place.dims), (0, *place.steps), place.offsets)
            total = replace(base, args=args, index=every_step)
        else:
            assert isinstance(base, nodes.Reduce | nodes.Contract)
            total = replace(base, args=args, dims=(0, *(dim + 1 for dim in base.dims)))
        return build.view(total, term.shape, index)
