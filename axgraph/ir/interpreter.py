"""What each primitive means, in NumPy. The `numpy` transformer and constant folding run this."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from axgraph.ir import calls, functions, memory, nodes
from axgraph.ir.build import varying_dims
from axgraph.ir.indexing import IndexMap, Shape, row_major
from axgraph.ir.nodes import Node
from axgraph.ir.ordering import ordered


class Evaluator:
    """Computes `roots` from the values of their inputs, state and parameters, as often as asked."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.roots = tuple(roots)
        self.order = ordered(roots)
        uses = Counter(arg for node in self.order for arg in node.args)
        uses.update(self.roots)
        self._uses = dict(uses)

    def __call__(self, given: Mapping[Node, np.ndarray]) -> list[np.ndarray]:
        """The roots' values, which may share memory with those given and with each other."""
        values: dict[Node, Any] = dict(given)
        uses_left = self._uses.copy()
        with np.errstate(all="ignore"):
            for node in self.order:
                if node not in values:
                    values[node] = evaluate(node, [values[arg] for arg in node.args])
                for arg in node.args:
                    uses_left[arg] -= 1
                    if not uses_left[arg]:
                        del values[arg]
        return [values[root] for root in self.roots]


def evaluate(node: Node, operands: Sequence[Any]) -> Any:
    return RULES[type(node)](node, *operands)


def strided(x: np.ndarray, shape: Shape, index: IndexMap) -> np.ndarray:
    """The NumPy view of `x` that `index` describes."""
    if 0 in shape:
        return np.empty(shape, x.dtype)
    starts: Any = (*(slice(start, None) for start in index.offsets), ...)
    corner = x[starts]
    bits = corner.view(f"u{x.itemsize}")  # as_strided cannot describe bfloat16
    return as_strided(bits, shape, index.strides(x.strides)).view(x.dtype)


def _assemble(node: nodes.Assemble, *parts: np.ndarray) -> np.ndarray:
    out = np.full(node.shape, node.fill, node.dtype)
    for part, place in zip(parts, node.places, strict=True):
        strided(out, part.shape, place)[...] = part
    return out


def _fold(node: nodes.Fold, x: np.ndarray) -> np.ndarray:
    """Add one slice at a time, each of which lands without overlap."""
    out = np.zeros(node.shape, node.dtype)
    target = strided(out, x.shape, node.index)
    longest = {
        max(movers, key=lambda k: x.shape[k])
        for dim in range(out.ndim)
        if (movers := node.index.movers(dim, x.shape))
    }
    looped = [k for k in range(x.ndim) if k not in longest]
    order = [*looped, *longest]
    target, x = target.transpose(order), x.transpose(order)
    for position in np.ndindex(x.shape[: len(looped)]):
        target[(*position, ...)] += x[position]
    return out


def _flat_positions(
    node: nodes.Gather | nodes.Scatter, indices: np.ndarray, base_shape: Shape
) -> np.ndarray:
    strides = row_major(base_shape)
    clamped = np.clip(indices.astype(np.int64), 0, base_shape[node.dim] - 1)
    positions = clamped * strides[node.dim] + node.index.start(strides)
    grid: Sequence[np.ndarray] = np.indices(indices.shape, sparse=True)
    for line, stride in zip(grid, node.index.strides(strides), strict=True):
        positions = positions + line * stride
    return np.asarray(positions)


def _gather(node: nodes.Gather, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.asarray(np.ravel(x)[_flat_positions(node, indices, x.shape)])


def _scatter(
    node: nodes.Scatter, values: np.ndarray, indices: np.ndarray, x: Any = 0
) -> np.ndarray:
    is_float_sum = node.function == "add" and node.dtype.kind == "f"
    out = np.full(node.shape, x, np.float64 if is_float_sum else node.dtype).reshape(-1)
    positions = _flat_positions(node, indices, node.shape)
    functions.combine_at(node.function, out, positions, values.astype(out.dtype, copy=False))
    return out.astype(node.dtype, copy=False).reshape(node.shape)


def _contract(node: nodes.Contract, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One batched matrix product."""
    if x.size == 0:
        return np.zeros(node.shape, node.dtype)
    in_x, in_y = map(varying_dims, node.args)
    summed = list(node.dims)
    kept = [k for k in range(x.ndim) if k not in summed]
    batch = [k for k in kept if (k in in_x) == (k in in_y)]
    rows = [k for k in kept if k in in_x and k not in in_y]
    columns = [k for k in kept if k in in_y and k not in in_x]

    def matrices(operand: np.ndarray, groups: list[list[int]], absent: list[int]) -> np.ndarray:
        moved = operand.transpose([*absent, *(k for group in groups for k in group)])
        sizes = [math.prod(x.shape[k] for k in group) for group in groups]
        first: Any = (0,) * len(absent) + (...,)
        return moved[first].reshape(sizes)

    left = matrices(x, [batch, rows, summed], columns)
    right = matrices(y, [batch, summed, columns], rows)
    if node.factors is not None:
        left, right = (z.astype(node.factors).astype(node.dtype) for z in (left, right))
    if node.dtype.kind == "f" and left.shape[2] > _LONGEST_NARROW_SUM:
        left, right = left.astype(np.float64), right.astype(np.float64)
    order = [*batch, *rows, *columns]
    product = np.matmul(left, right)
    if node.masked:
        masked_multiply = functions.FUNCTIONS["masked_multiply"].evaluate
        for k, row in np.argwhere(np.isnan(product).any(axis=2)):
            product[k, row] = masked_multiply(left[k, row, :, None], right[k]).sum(axis=0)
    product = product.astype(node.dtype, copy=False)
    return product.reshape([x.shape[k] for k in order]).transpose(np.argsort(order).tolist())


_LONGEST_NARROW_SUM = 1 << 14


def _scan(node: nodes.Scan, *operands: np.ndarray) -> list[np.ndarray]:
    body, first_shared = node.body, node.carries + node.sequences
    carries = list(operands[: node.carries])
    allocate = memory.tape if node.is_open else np.empty
    stacks = [allocate((node.length, *y.shape), y.dtype) for y in body.outputs[node.carries :]]
    step = Evaluator(body.outputs)
    steps = range(int(carries[0]) if node.is_open and node.reverse else node.length)
    for t in reversed(steps) if node.reverse else steps:
        if node.is_open and carries[0] <= 0:
            break
        slices = [x[t, ...] for x in operands[node.carries : first_shared]]
        given = [*carries, *slices, *operands[first_shared:]]
        outputs = step(dict(zip(body.parameters, given, strict=True)))
        carries = outputs[: node.carries]
        for stack, y in zip(stacks, outputs[node.carries :], strict=True):
            stack[t] = y
    return carries + stacks


def _call(node: nodes.Call, *inputs: np.ndarray) -> list[np.ndarray]:
    kinds = zip(node.cores, node.function.output_dtypes, strict=True)
    outputs = [np.empty(node.looped + core, dtype) for core, dtype in kinds]
    calls.run(node.function, inputs, outputs)
    return outputs


RULES: dict[type[Node], Callable[..., Any]] = {
    nodes.Constant: lambda node: node.value,
    nodes.Iota: lambda node: np.arange(node.size).astype(node.dtype),
    nodes.Map: lambda node, *xs: functions.evaluate(node.function, node.dtype, *xs),
    nodes.View: lambda node, x: strided(x, node.shape, node.index),
    nodes.Assemble: _assemble,
    nodes.Fold: _fold,
    nodes.Gather: _gather,
    nodes.Scatter: _scatter,
    nodes.Reduce: lambda node, x: functions.reduce(node.function, x, node.dims),
    nodes.Prefix: lambda node, x: functions.prefix(node.function, x, node.dim, node.reverse),
    nodes.Contract: _contract,
    nodes.Barrier: lambda node, x, *after: x,
    nodes.Call: _call,
    nodes.CallResult: lambda node, results: results[node.position],
    nodes.Scan: _scan,
    nodes.ScanResult: lambda node, results: results[node.position],
}
