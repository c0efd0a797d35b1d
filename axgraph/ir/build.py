"""Constructors that work out a node's shape and dtype.

A new node takes its first operand's origin unless it is given one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from axgraph.ir import nodes
from axgraph.ir.calls import CustomFunction
from axgraph.ir.functions import FUNCTIONS
from axgraph.ir.indexing import IndexMap, Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.symbolic import Symbolic

BOOL = np.dtype(bool)


def constant(value: Any, dtype: DTypeLike | None = None, origin: Any = None) -> Node:
    if isinstance(value, Symbolic):  # the position of that number
        line = nodes.Iota((), (value + 1,), np.dtype(np.int64), origin)
        return cast(view(line, (), IndexMap((), (), (value,))), dtype or np.int64)
    array = np.asarray(value, dtype)
    return nodes.Constant((), array.shape, array.dtype, origin, array)


def full(value: Any, shape: Shape, dtype: DTypeLike, origin: Any = None) -> Node:
    return broadcast(constant(value, dtype, origin), shape, [None] * len(shape))


def count(size: int, dtype: DTypeLike, origin: Any = None) -> Node:
    """A size as a scalar, which wraps or overflows where `dtype` cannot hold it."""
    is_number = not isinstance(size, Symbolic)
    return constant(np.array(size).astype(dtype) if is_number else size, dtype, origin)


def uniform_value(x: Node) -> Any:
    """The one value that `x` is known to have everywhere, as a NumPy scalar, or None."""
    base = x.args[0] if isinstance(x, nodes.View) else x
    if isinstance(base, nodes.Constant) and base.size == 1:
        return base.value.flat[0]
    return None


def iota(shape: Shape, dim: int, dtype: DTypeLike = np.int32, origin: Any = None) -> Node:
    """Each element's position along `dim`."""
    line = nodes.Iota((), (shape[dim],), np.dtype(dtype), origin)
    return broadcast(line, shape, [0 if k == dim else None for k in range(len(shape))])


def apply(function: str, *operands: Node | int | float, origin: Any = None) -> Node:
    """Apply a scalar function. A number takes the shape and dtype of the last node given."""
    tensors = [x for x in operands if isinstance(x, Node)]
    like = tensors[-1]
    args = tuple(x if isinstance(x, Node) else full(x, like.shape, like.dtype) for x in operands)
    dtype = BOOL if FUNCTIONS[function].gives_bool else like.dtype
    return nodes.Map(args, like.shape, dtype, _origin(origin, tensors[0]), function)


def cast(x: Node, dtype: DTypeLike, origin: Any = None) -> Node:
    if x.dtype == dtype:
        return x
    return nodes.Map((x,), x.shape, np.dtype(dtype), _origin(origin, x), "cast")


def bitcast(x: Node, dtype: DTypeLike, origin: Any = None) -> Node:
    """The same bits as another dtype of the same width."""
    if x.dtype == dtype:
        return x
    return nodes.Map((x,), x.shape, np.dtype(dtype), _origin(origin, x), "bitcast")


def view(x: Node, shape: Sequence[int], index: IndexMap, origin: Any = None) -> Node:
    """`out[i] = x[index(i)]`. A view of a view is one view, and the identity is `x` itself."""
    shape, origin = tuple(shape), _origin(origin, x)
    if isinstance(x, nodes.View):
        index = index.then(x.index)
        x = x.args[0]
    if shape == x.shape and _is_identity(index, shape):
        return x
    return nodes.View((x,), shape, x.dtype, origin, index)


def _is_identity(index: IndexMap, shape: Shape) -> bool:
    return index.offsets.count(0) == len(index.offsets) and all(
        n == 1 or (index.dims[k] == k and index.steps[k] == 1) for k, n in enumerate(shape)
    )


def unview(x: Node) -> tuple[Node, IndexMap]:
    """The node under `x`'s view and the map into it; `x` and the identity if it is no view."""
    if isinstance(x, nodes.View):
        return x.args[0], x.index
    return x, IndexMap.identity(len(x.shape))


def varying_dims(x: Node) -> tuple[int, ...]:
    """The dimensions of `x` that are neither broadcast nor of length 1."""
    _, index = unview(x)
    return tuple(k for k, n in enumerate(x.shape) if n != 1 and index.dims[k] is not None)


def slides(x: Node) -> bool:
    """Whether `x` is a view of windows that overlap."""
    base, index = unview(x)
    return any(index.overlaps(dim, x.shape) for dim in range(len(base.shape)))


def broadcast(x: Node, shape: Sequence[int], dims: Iterable[int | None]) -> Node:
    """Dimension `k` of the result is `x`'s `dims[k]`, or new. Those left out are read at 0."""
    return view(x, shape, IndexMap.of(dims, len(x.shape)))


def transpose(x: Node, order: Sequence[int]) -> Node:
    """Dimension `k` of the result is `x`'s `order[k]`. Those left out are read at 0."""
    return broadcast(x, [x.shape[dim] for dim in order], order)


def narrow(x: Node, dim: int, start: int, length: int, step: int = 1) -> Node:
    """`length` positions along `dim`, from `start`."""
    rank = len(x.shape)
    index = IndexMap(
        tuple(range(rank)),
        tuple(step if k == dim else 1 for k in range(rank)),
        tuple(start if k == dim else 0 for k in range(rank)),
    )
    return view(x, (*x.shape[:dim], length, *x.shape[dim + 1 :]), index)


def assemble(
    parts: Sequence[Node],
    places: Sequence[IndexMap],
    shape: Sequence[int],
    fill: int | float = 0,
    origin: Any = None,
) -> Node:
    first = parts[0]
    origin = _origin(origin, first)
    return nodes.Assemble(tuple(parts), tuple(shape), first.dtype, origin, tuple(places), fill)


def pad(x: Node, widths: Sequence[tuple[int, int]], fill: int | float = 0) -> Node:
    """Put `(before, after)` positions of `fill`, neither negative, around each dimension."""
    if all(pair == (0, 0) for pair in map(tuple, widths)):
        return x
    shape = [before + n + after for n, (before, after) in zip(x.shape, widths, strict=True)]
    place = IndexMap.identity(len(shape))._replace(offsets=tuple(before for before, _ in widths))
    return assemble([x], [place], shape, fill)


def concatenate(parts: Sequence[Node], dim: int, origin: Any = None) -> Node:
    shape = parts[0].shape
    identity, places, end = IndexMap.identity(len(shape)), [], 0
    for part in parts:
        offsets = tuple(end if k == dim else 0 for k in range(len(shape)))
        places.append(identity._replace(offsets=offsets))
        end += part.shape[dim]
    return assemble(parts, places, (*shape[:dim], end, *shape[dim + 1 :]), origin=origin)


def reshape(x: Node, shape: Sequence[int], origin: Any = None) -> Node:
    """Row-major onto `shape`: merge runs of dimensions, then split them, each only if needed."""
    shape = tuple(shape)
    if x.size == 0:
        return full(0, shape, x.dtype, _origin(origin, x))
    runs = _matching_runs(x.shape, shape)
    merged = tuple(math.prod(x.shape[k] for k in old) for old, _ in runs)
    if all(len(old) == 1 for old, _ in runs):
        x = transpose(x, [old[0] for old, _ in runs])
    else:
        x = assemble([x], [_into_runs(x.shape, [old for old, _ in runs])], merged, origin=origin)
    return view(x, shape, _into_runs(shape, [new for _, new in runs]), origin)


def _matching_runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of dimensions, one of each shape, that hold equally many elements."""
    left = [k for k in reversed(range(len(old))) if old[k] != 1]
    right = [k for k in reversed(range(len(new))) if new[k] != 1]
    runs = []
    while left:
        ours, theirs = [left.pop()], [right.pop()]
        while gap := math.prod(old[k] for k in ours) - math.prod(new[k] for k in theirs):
            if gap < 0:
                ours.append(left.pop())
            else:
                theirs.append(right.pop())
        runs.append((ours, theirs))
    return runs


def _into_runs(shape: Shape, runs: Sequence[list[int]]) -> IndexMap:
    dims: list[int | None] = [None] * len(shape)
    steps = [0] * len(shape)
    for position, run in enumerate(runs):
        for k, step in zip(run, row_major([shape[k] for k in run]), strict=True):
            dims[k], steps[k] = position, step
    return IndexMap(tuple(dims), tuple(steps), (0,) * len(runs))


def fold(x: Node, shape: Sequence[int], index: IndexMap, origin: Any = None) -> Node:
    """The transpose of `view`: `out[index(i)] += x[i]`."""
    if index.is_injective(x.shape):
        return assemble([x], [index], shape, origin=origin)
    return nodes.Fold((x,), tuple(shape), x.dtype, _origin(origin, x), index)


def gather(x: Node, indices: Node, index: IndexMap, dim: int, origin: Any = None) -> Node:
    return nodes.Gather((x, indices), indices.shape, x.dtype, _origin(origin, x), index, dim)


def scatter(
    values: Node, indices: Node, shape: Shape, index: IndexMap, dim: int, origin: Any = None
) -> Node:
    origin = _origin(origin, values)
    return nodes.Scatter((values, indices), shape, values.dtype, origin, index, dim)


def reduce(function: str, x: Node, dims: Iterable[int], origin: Any = None) -> Node:
    dims = tuple(sorted(dims))
    if not dims:
        return x
    return nodes.Reduce((x,), _without(x.shape, dims), x.dtype, _origin(origin, x), function, dims)


def prefix(function: str, x: Node, dim: int, reverse: bool = False, origin: Any = None) -> Node:
    if x.shape[dim] <= 1:
        return x
    return nodes.Prefix((x,), x.shape, x.dtype, _origin(origin, x), function, dim, reverse)


def contract(
    x: Node,
    y: Node,
    dims: Iterable[int],
    origin: Any = None,
    masked: bool = False,
    factors: np.dtype | None = None,
) -> Node:
    dims = tuple(sorted(dims))
    if not dims:
        x, y = (z if factors is None else rounded(z, factors) for z in (x, y))
        return apply("masked_multiply" if masked else "multiply", x, y, origin=origin)
    shape = _without(x.shape, dims)
    return nodes.Contract((x, y), shape, x.dtype, _origin(origin, x), dims, masked, factors)


def contract_like(old: nodes.Contract, x: Node, y: Node, dims: Iterable[int]) -> Node:
    """As `contract`, with the arithmetic of `old`."""
    if not (dims := tuple(sorted(dims))):
        x, y = (cast_below(z, old.dtype) for z in (x, y))
        return contract(x, y, (), old.origin, old.masked, old.factors)
    return replace(old, args=(x, y), shape=_without(x.shape, dims), dims=dims)


def cast_below(x: Node, dtype: np.dtype) -> Node:
    """A cast below any view, so that what is broadcast is converted once."""
    base, index = unview(x)
    return view(cast(base, dtype), x.shape, index, x.origin)


def rounded(x: Node, dtype: np.dtype) -> Node:
    """`x`, with the nearest values that `dtype` has."""
    base = unview(x)[0]
    source = base.args[0] if isinstance(base, nodes.Map) and base.function == "cast" else base
    if source.dtype == dtype or source.dtype.itemsize == 1:
        return x
    return cast_below(cast_below(x, dtype), x.dtype)


def parameter(shape: Shape, dtype: DTypeLike, origin: Any = None) -> nodes.Parameter:
    return nodes.Parameter((), shape, np.dtype(dtype), origin)


def scan(
    body: nodes.Body,
    starts: Sequence[Node],
    sequences: Sequence[Node],
    shared: Sequence[Node],
    length: int,
    reverse: bool = False,
    origin: Any = None,
    is_open: bool = False,
) -> list[Node]:
    """The last carries, then the stacked outputs."""
    args = (*starts, *sequences, *shared)
    counts = len(starts), len(sequences)
    loop = nodes.Scan(args, (), BOOL, origin, body, *counts, length, reverse, is_open)
    return [
        nodes.ScanResult(
            (loop,), out.shape if k < len(starts) else (length, *out.shape), out.dtype, origin, k
        )
        for k, out in enumerate(body.outputs)
    ]


def scan_like(
    old: nodes.Scan,
    body: nodes.Body,
    starts: Sequence[Node],
    sequences: Sequence[Node],
    shared: Sequence[Node],
) -> list[Node]:
    """As `scan`, with the steps of `old`."""
    return scan(body, starts, sequences, shared, old.length, old.reverse, old.origin, old.is_open)


def call(
    function: CustomFunction, operands: Sequence[Node], cores: Sequence[Shape], origin: Any = None
) -> list[Node]:
    """The outputs, whose shapes end with `cores`."""
    first = operands[0].shape
    looped = first[: len(first) - function.input_ranks[0]]
    node = nodes.Call(tuple(operands), (), BOOL, origin, function, looped, tuple(cores))
    outputs = enumerate(zip(cores, function.output_dtypes, strict=True))
    return [nodes.CallResult((node,), looped + s, dtype, origin, k) for k, (s, dtype) in outputs]


def barrier(x: Node, after: Sequence[Node] = (), origin: Any = None) -> Node:
    """The barrier goes below a view, so that what is broadcast is never stored."""
    base, index = unview(x)
    waits = dict.fromkeys(unview(y)[0] for y in after if uniform_value(y) is None)
    held = nodes.Barrier((base, *waits), base.shape, x.dtype, _origin(origin, x))
    return view(held, x.shape, index)


def _without(shape: Shape, dims: tuple[int, ...]) -> Shape:
    return tuple(n for k, n in enumerate(shape) if k not in dims)


def _origin(origin: Any, operand: Node) -> Any:
    return operand.origin if origin is None else origin
