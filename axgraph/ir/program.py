"""A whole call as a pure function, and the ways to walk and rebuild one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from axgraph.ir import build
from axgraph.ir.nodes import Body, Input, Node, Scan, Slot, View
from axgraph.ir.ordering import Roots, ordered

Rule = Callable[[Node], Node | None]
"""Gives a replacement of the same shape and dtype for a node, or None to keep it."""

Kinds = type[Node] | tuple[type[Node], ...]

Layouts = dict[Slot, tuple[int, ...]]
"""For each slot, its dimensions but those of length 1, from outermost to innermost in memory."""

FAILED_GUARD = -1
"""The fault code of a plan that does not serve the values which it has met. Another one does."""


class Fault(Exception):
    """A program's fault code was not 0. No state was written."""

    def __init__(self, code: int, detail: int) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail


@dataclass(frozen=True, eq=False)
class Program:
    """(state, inputs) → (results, new state).

    `fault`, if there is one, is two int64 scalars, a code and a detail such as the bad index.
    Where the code is not 0 the call raises `Fault` and none of `writes` happens. It `is_guarded`
    if that code may be `FAILED_GUARD`. `layouts` has the slots whose order in memory is settled.
    """

    inputs: tuple[Input, ...]
    results: tuple[Node, ...]
    writes: dict[Slot, Node] = field(default_factory=dict)
    fault: tuple[Node, ...] = ()
    layouts: Layouts = field(default_factory=dict)
    is_guarded: bool = False

    @cached_property
    def roots(self) -> Roots[Node]:
        return Roots((*self.fault, *self.results, *self.writes.values()))

    @property
    def order(self) -> list[Node]:
        return self.roots.order

    def with_roots(self, roots: Sequence[Node]) -> Program:
        if tuple(roots) == self.roots:
            return self
        first_result = len(self.fault)
        first_write = first_result + len(self.results)
        return Program(
            self.inputs,
            tuple(roots[first_result:first_write]),
            dict(zip(self.writes, roots[first_write:], strict=True)),
            tuple(roots[:first_result]),
            self.layouts,
            self.is_guarded,
        )

    def rewritten(self, rule: Rule) -> Program:
        return self.with_roots(rewrite(self.roots, rule))

    def per_scope(
        self, transform: Callable[[Sequence[Node]], Sequence[Node]], holding: Kinds = Node
    ) -> Program:
        """Apply `transform`, from roots to roots, to each scan's body and then to the whole.

        It is spared the scopes that have no node of the kinds `holding`.
        """

        def transformed(roots: Sequence[Node]) -> Sequence[Node]:
            return transform(roots) if holds(roots, holding) else roots

        def transform_body(node: Node) -> Node | None:
            if not isinstance(node, Scan):
                return None
            return with_outputs(node, transformed(node.body.outputs))

        inside = self.rewritten(transform_body) if holds(self.roots, Scan) else self
        return inside.with_roots(transformed(inside.roots))


def holds(roots: Iterable[Node], kinds: Kinds) -> bool:
    """Whether the scope has a node of these kinds."""
    return any(issubclass(kind, kinds) for kind in set(map(type, ordered(roots))))


def all_nodes(roots: Iterable[Node]) -> list[Node]:
    """As `ordered`, followed by the nodes of every scan's body."""
    found = ordered(roots)
    for node in found:  # the list grows as bodies are met
        if isinstance(node, Scan):
            found.extend(ordered(node.body.outputs))
    return found


def numbered_effects(order: Iterable[Node]) -> list[Node]:
    """Those of the nodes that have a serial number, or whose bodies do, in the numbers' order."""
    serials: dict[Node, int] = {}
    for node in order:
        inside = all_nodes(node.body.outputs) if isinstance(node, Scan) else [node]
        if serial := max((getattr(x, "serial", 0) for x in inside), default=0):
            serials[node] = serial
    return sorted(serials, key=serials.__getitem__)


def in_effect_order(roots: Sequence[Node]) -> list[Node]:
    """As `ordered`, and with the side effects in the order of their serial numbers."""
    order = ordered(roots)
    return ordered([*effects, *roots]) if (effects := numbered_effects(order)) else order


def users(order: Iterable[Node]) -> dict[Node, list[Node]]:
    """For each of the `ordered` nodes, those that take it as an operand, once for each use."""
    found: dict[Node, list[Node]] = {}
    for node in order:
        found[node] = []
        for arg in node.args:
            found[arg].append(node)
    return found


def rebuilt(node: Node, args: Sequence[Node]) -> Node:
    """`node` on new operands; a view of a view becomes one view."""
    if isinstance(node, View) and isinstance(args[0], View):
        return build.view(args[0], node.shape, node.index, node.origin)
    return node.with_args(args)


def with_outputs(scan: Scan, outputs: Sequence[Node]) -> Scan:
    if tuple(outputs) == scan.body.outputs:
        return scan
    return replace(scan, body=Body(scan.body.parameters, tuple(outputs)))


def rewrite(roots: Sequence[Node], rule: Rule, *, bodies: bool = True) -> Sequence[Node]:
    """Offer each node, already rebuilt on its rewritten operands, to `rule`, once."""
    new: dict[Node, Node] = {}  # only what has changed
    changed = new.keys()
    for old in ordered(roots):
        is_same = changed.isdisjoint(old.args)
        node = old if is_same else rebuilt(old, [new.get(arg, arg) for arg in old.args])
        if bodies and isinstance(node, Scan):
            node = with_outputs(node, rewrite(node.body.outputs, rule))
        if (node := rule(node) or node) is not old:
            new[old] = node
    return Roots(new.get(root, root) for root in roots) if new else roots


def substituted(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> Sequence[Node]:
    """`roots` with nodes replaced, also within the replacements. Bodies are not entered."""
    if not replacements:
        return roots
    new: dict[Node, Node] = {}
    for node in ordered(roots, lambda x: (replacements[x],) if x in replacements else x.args):
        if node in replacements:
            new[node] = new[replacements[node]]
        else:
            new[node] = rebuilt(node, [new[arg] for arg in node.args])
    return Roots(new[root] for root in roots)


def use_counts(roots: Sequence[Node]) -> Counter[Node]:
    """How often each node is an operand or a root. A view's uses count for what it views, too."""
    counts = Counter(roots)
    for node in reversed(ordered(roots)):
        for arg in node.args:
            counts[arg] += counts[node] if isinstance(node, View) else 1
    return counts
