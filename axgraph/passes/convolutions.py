"""Compute a convolution's input gradient as a convolution, where little work is wasted by that.

Differentiation gives a product whose result is folded back over overlapping windows. Reading the
cotangent through reversed windows instead writes each element once, so that an epilogue can follow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from axgraph.ir import build, nodes
from axgraph.ir.indexing import IndexMap
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered
from axgraph.ir.program import Program, substituted, use_counts
from axgraph.ir.symbolic import larger, smaller, surely, typical
from axgraph.passes.matching import under_permutation

_MOST_WASTE = 1.3


def unfold_convolutions(program: Program, most_waste: float = _MOST_WASTE) -> Program:
    """`most_waste` bounds how many times as many multiplications the new form may take."""
    return program.per_scope(partial(_unfolded, most_waste=most_waste), nodes.Fold)


def _unfolded(roots: Sequence[Node], most_waste: float) -> Sequence[Node]:
    order, uses = ordered(roots), use_counts(roots)
    views: dict[Node, list[nodes.View]] = {}
    for node in order:
        if isinstance(node, nodes.View) and isinstance(node.args[0], nodes.Fold):
            views.setdefault(node.args[0], []).append(node)
    replacements: dict[Node, Node] = {}
    for fold in order:
        if not isinstance(fold, nodes.Fold) or not fold.args[0].size:
            continue
        # Where every use is through a view, as with padding's gradient, only its region is needed.
        through = views.get(fold, [])
        only_viewed = sum(uses[view] for view in through) == uses[fold] and all(
            v.size for v in through
        )
        region = [(0, n - 1) for n in fold.shape]
        if only_viewed:
            bounds = [[v.index.bounds(dim, v.shape) for v in through] for dim in range(len(region))]
            ends = (zip(*found, strict=True) for found in bounds)
            region = [(reduce(smaller, lows), reduce(larger, highs)) for lows, highs in ends]
        result = _as_convolution(fold, region, most_waste)
        if result is not None and not only_viewed:
            replacements[fold] = result
        elif result is not None:
            shift = IndexMap.identity(len(region))._replace(
                offsets=tuple(-low for low, _ in region)
            )
            for view in through:
                replacements[view] = build.view(result, view.shape, view.index.then(shift))
    return substituted(roots, replacements)


def _as_convolution(
    fold: nodes.Fold, region: Sequence[tuple[int, int]], most_waste: float
) -> Node | None:
    """The fold's values between the bounds in `region`."""
    product, dims = under_permutation(fold.args[0]) or (None, [])
    if isinstance(product, nodes.Map) and product.function == "multiply":  # a depthwise filter's
        product = nodes.Contract(product.args, product.shape, fold.dtype, fold.origin, (), False)
    if not isinstance(product, nodes.Contract) or product.masked or not product.args[0].size:
        return None
    # From here on, the product's space is the fold's operand's dimensions, then the summed ones.
    kept = [k for k in range(len(product.args[0].shape)) if k not in product.dims]
    order = [None if dim is None else kept[dim] for dim in dims] + list(product.dims)
    space = [1 if dim is None else product.args[0].shape[dim] for dim in order]
    operands = [build.broadcast(x, space, order) for x in product.args]
    if any(dim is None and n > 1 for dim, n in zip(fold.index.dims, space, strict=False)):
        return None
    options = [_gathered(fold, product, region, *pair) for pair in (operands, operands[::-1])]
    work = {x: typical(x.args[0].size) for x in options if x is not None}
    best = min(work, key=work.__getitem__, default=None)
    if best is None or work[best] > most_waste * typical(math.prod(space)):
        return None
    return best


def _gathered(
    fold: nodes.Fold,
    product: nodes.Contract,
    region: Sequence[tuple[int, int]],
    cotangent: Node,
    filters: Node,
) -> Node | None:
    """`out[h] = Σ cotangent[h − r · dilation] · filters[r]`, with zeros beyond its ends."""
    index, space = fold.index, cotangent.shape
    in_cotangent, in_filters = build.varying_dims(cotangent), build.varying_dims(filters)
    shape = [high - low + 1 for low, high in region]
    summed = list(range(len(index.dims), len(space)))
    # For each new dimension: the old ones that it moves in the cotangent and the filters, and how.
    moves: list[tuple[int | None, int, int | None]] = []
    taps: list[tuple[int | None, int, int | None]] = []
    starts, widths = [0] * len(space), [(0, 0)] * len(space)
    for dim, (low, high) in enumerate(region):
        movers = index.movers(dim, space)
        first, last = low - index.offsets[dim], high - index.offsets[dim]
        if len(movers) < 2:
            k = movers[0] if movers else None
            is_inside = surely(first >= 0) and surely(last < (1 if k is None else space[k]))
            if not is_inside or (movers and index.steps[movers[0]] != 1):
                return None
            moves.append((k, 1, k))
            if k is not None:
                starts[k] = first
            continue
        position, tap = sorted(movers, key=in_filters.__contains__)[:2]
        if (
            len(movers) > 2
            or position in in_filters
            or tap in in_cotangent
            or position not in in_cotangent
        ):
            return None
        if index.steps[position] != 1 or index.steps[tap] < 1:
            return None
        before = larger(index.steps[tap] * (space[tap] - 1) - first, 0)
        widths[position] = (before, larger(last - space[position] + 1, 0))
        starts[position] = first + before
        moves.append((position, 1, None))
        taps.append((position, -index.steps[tap], tap))
        shape.append(space[tap])
    moves += [*taps, *((k, 1, k) for k in summed)]
    shape += [space[k] for k in summed]

    padded = build.pad(build.transpose(cotangent, in_cotangent), [widths[k] for k in in_cotangent])
    cotangent_dims = [in_cotangent.index(k) if k in in_cotangent else None for k, _, _ in moves]
    steps = [
        0 if dim is None else step for dim, (_, step, _) in zip(cotangent_dims, moves, strict=True)
    ]
    windows = IndexMap(tuple(cotangent_dims), tuple(steps), tuple(starts[k] for k in in_cotangent))
    along = IndexMap.of((k for _, _, k in moves), len(space))
    along = along._replace(offsets=tuple(starts[k] * (k in in_filters) for k in range(len(space))))
    x, y = build.view(padded, shape, windows), build.view(filters, shape, along)
    result = build.contract(
        x, y, range(len(region), len(shape)), fold.origin, False, product.factors
    )
    return result if isinstance(result, nodes.Contract) else None
