"""Let a product read operands that are stored in few bits as they are, and multiply them so."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node

_FLOAT32, _INT32 = np.dtype(np.float32), np.dtype(np.int32)
_READABLE = {_FLOAT32: ("bfloat16", "int8"), _INT32: ("int8", "int16")}


def with_rounded_operands(node: Node) -> Node | None:
    """For kernels that convert nothing. `factors` then only tells what the operands hold."""
    if not isinstance(node, nodes.Contract) or node.factors is None:
        return None
    return node.with_args([build.rounded(x, node.factors) for x in node.args])


def with_narrow_operands(node: Node) -> Node | None:
    if not isinstance(node, nodes.Contract) or node.masked or node.dtype not in _READABLE:
        return None
    args = tuple(_source(x) or x for x in node.args)
    dtypes, factors = {x.dtype for x in args}, node.factors
    if node.dtype == _INT32:
        factors = max(dtypes, key=lambda dtype: dtype.itemsize)
        return None if factors == _INT32 else replace(node, args=args, factors=factors)
    if factors is None and _FLOAT32 not in dtypes:
        factors = next((dtype for dtype in dtypes if dtype.kind != "i"), _FLOAT32)
    elif factors is None:  # it pays for weights, which would otherwise be converted in memory
        narrow = (build.unview(x)[0] for x in args if x.dtype != _FLOAT32)
        is_held = any(isinstance(x, nodes.State | nodes.Input) for x in narrow)
        factors = _FLOAT32 if is_held and not any(map(build.slides, args)) else None
    return None if factors is None else replace(node, args=args, factors=factors)


def _source(x: Node, may_be_padded: bool = True) -> Node | None:
    """The same values in a narrow dtype, if they are there already."""
    (base, index), names = build.unview(x), _READABLE[x.dtype]
    found = None
    if isinstance(base, nodes.Map) and base.function == "cast":
        is_stored = not isinstance(build.unview(base.args[0])[0], nodes.Iota)
        found = base.args[0] if is_stored and base.args[0].dtype.name in names else None
    elif isinstance(base, nodes.Constant) and x.dtype == _INT32:
        copies = (base.value.astype(name) for name in names)
        exact = next((copy for copy in copies if np.array_equal(copy, base.value)), None)
        found = None if exact is None else build.constant(exact, origin=base.origin)
    elif isinstance(base, nodes.Assemble) and may_be_padded and len(base.args) == 1:
        part = _source(base.args[0], may_be_padded=False) if base.fill == 0 else None
        found = part and replace(base, args=(part,), dtype=part.dtype)
    return found and build.view(found, x.shape, index, x.origin)
