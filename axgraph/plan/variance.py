"""Take a large tensor's mean and variance in one trip through memory.

Each slice along the outermost dimension is centred on its own mean while it is in cache, and the
slices' sums are then corrected for the distance to the overall mean, after Chan, Golub and LeVeque.
No large numbers cancel, as they would in the mean of the squares less the square of the mean.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.ir.program import Program, ordered, substituted
from axgraph.ir.symbolic import typical
from axgraph.passes.matching import spread

_FEWEST_TERMS = 32  # in a slice's sums, so that correcting them costs little


def in_one_pass(program: Program, cache_bytes: int) -> Program:
    return program.per_scope(partial(_rewritten, cache_bytes=cache_bytes))


def _rewritten(roots: Sequence[Node], cache_bytes: int) -> Sequence[Node]:
    sums = {(x.args[0], x.dims): x for x in ordered(roots) if _is_sum(x)}  # type: ignore[attr-defined]
    replacements: dict[Node, Node] = {}
    for (squares, dims), variance in sums.items():
        if not _is_map(squares, "multiply") or squares.args[0] is not squares.args[1]:
            continue
        centred = squares.args[0]
        if not _is_map(centred, "subtract") or not _is_worth_slicing(centred, dims, cache_bytes):
            continue
        x, mean = centred.args[0], build.unview(centred.args[1])[0]
        kept = [k for k in range(len(x.shape)) if k not in dims]
        if not _is_map(mean, "divide") or mean.args[0] is not sums.get((x, dims)):
            continue
        if build.unview(centred.args[1])[1] == build.unview(spread(mean, kept, x.shape))[1]:
            olds = mean.args[0], sums.get((centred, dims)), variance
            news = _moments(x, mean, dims, variance)
            replacements.update((old, new) for old, new in zip(olds, news, strict=True) if old)
    return substituted(roots, replacements)


def _is_sum(node: Node) -> bool:
    return isinstance(node, nodes.Reduce) and node.function == "add" and node.dtype.kind == "f"


def _is_map(node: Node, function: str) -> bool:
    return isinstance(node, nodes.Map) and node.function == function


def _is_worth_slicing(x: Node, dims: Sequence[int], cache_bytes: int) -> bool:
    terms, nbytes = typical(math.prod(x.shape[k] for k in dims[1:])), typical(x.nbytes)
    fits = nbytes // typical(x.shape[0]) <= cache_bytes < nbytes
    return dims[0] == 0 and terms >= _FEWEST_TERMS and fits


def _moments(x: Node, mean: Node, dims: Sequence[int], like: Node) -> list[Node]:
    """The sums of `x`, of its distance from `mean`, and of the square of that."""
    apply = partial(build.apply, origin=like.origin)
    within = partial(build.reduce, "add", dims=dims[1:], origin=like.origin)
    totals, terms = within(x), math.prod(x.shape[k] for k in dims[1:])
    count = spread(build.count(terms, x.dtype, like.origin), [], totals.shape)
    means = apply("divide", totals, count)
    own = [k for k in range(len(x.shape)) if k not in dims[1:]]
    centred = apply("subtract", x, spread(means, own, x.shape))
    residue, squares = within(centred), within(apply("multiply", centred, centred))

    apart = apply("subtract", means, spread(mean, range(1, len(own)), means.shape))
    distance = apply("add", residue, apply("multiply", count, apart))
    squares = apply("add", squares, apply("multiply", apart, apply("add", residue, distance)))
    squares = apply("maximum", squares, 0)  # equal elements may round to just below
    return [build.reduce("add", part, [0], like.origin) for part in (totals, distance, squares)]
