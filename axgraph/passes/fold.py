"""Compute once, now, whatever depends on constants alone."""

from __future__ import annotations

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.instances import holds_symbols
from axgraph.ir.interpreter import Evaluator
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program
from axgraph.ir.symbolic import are_numbers

_LARGEST_NEW = 1 << 14  # elements; more is quicker to compute in a kernel than to keep and load
_MOST_WORK = 1 << 22

_FOLDABLE = (
    nodes.Map,
    nodes.Assemble,
    nodes.Fold,
    nodes.Gather,
    nodes.Scatter,
    nodes.Reduce,
    nodes.Prefix,
    nodes.Contract,
)


def fold(program: Program) -> Program:
    return program.rewritten(folded)


def folded(node: Node) -> Node | None:
    if not isinstance(node, _FOLDABLE):
        return None
    bases = [build.unview(arg)[0] for arg in node.args]
    if not all(isinstance(base, nodes.Constant | nodes.Iota) for base in bases):
        return None
    if not all(are_numbers(x.shape) for x in (node, *node.args, *bases)):
        return None
    if holds_symbols([x.attributes() for x in (node, *node.args) if x not in bases]):
        return None
    held = sum(base.size for base in bases if isinstance(base, nodes.Constant))
    if node.size > max(held, _LARGEST_NEW) or node.args[0].size > max(held, _MOST_WORK):
        return None
    value = np.array(Evaluator([node])({})[0], order="C")
    bits = value.view(f"u{value.itemsize}")
    if value.size and (bits == bits.flat[0]).all():
        return build.full(value.flat[0], node.shape, node.dtype, node.origin)
    return build.constant(value, origin=node.origin)
