"""Write a group of fused work as a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from axgraph.ir import build, nodes
from axgraph.ir.nodes import Node
from axgraph.plan import steps
from axgraph.plan.steps import Access, Kernel
from axgraph.plan.work import Work


def access_to(node: Node, accesses: dict[Node, Access]) -> Access:
    base, index = build.unview(node)
    return accesses[base].through(index)


def write_kernel(
    members: Sequence[Work], accesses: dict[Node, Access]
) -> tuple[Kernel, list[tuple[Node, Access]]]:
    """`members` are in order. Those of their values that have a buffer are stored there.

    It also returns, for each of the kernel's outputs, the value that it leaves and where.
    """
    writer = _Writer(accesses)
    made: list[tuple[Node, Access]] = []
    for item in members:
        if item.kind == "copy":
            assert item.target is not None
            writer.output(steps.Store, item.target, writer.value(item.node))
            made.append((item.value or item.node, item.target))
        else:
            writer.compute(item.node)
            made += [(item.node, accesses[item.node])] if item.node in accesses else []
    origins = dict.fromkeys(item.node.origin for item in members)
    kernel = Kernel(
        members[0].space,
        tuple(writer.operands),
        tuple(writer.code),
        tuple(writer.outputs),
        tuple(writer.scalars),
        writer.matmul,
        tuple(origin for origin in origins if origin is not None),
    )
    return kernel, made


class _Writer:
    def __init__(self, accesses: dict[Node, Access]) -> None:
        self._accesses = accesses
        self._values: dict[Node, int] = {}
        self.operands: dict[Access, int] = {}
        self.code: dict[steps.Instruction, int] = {}
        self.outputs: list[steps.Output] = []
        self.scalars: list[np.generic] = []
        self.matmul: steps.Matmul | None = None

    def value(self, node: Node) -> int:
        """The instruction that gives `node`: one that computed it here, or one that fetches it."""
        if node in self._values:
            return self._values[node]
        number = build.uniform_value(node)
        if number is not None:
            return self._number(number, node.dtype)
        access = access_to(node, self._accesses)
        fetch = steps.Position if access.buffer is None else steps.Load
        return self._emit(fetch(node.dtype, self._operand(access)))

    def output(self, kind: Callable[..., steps.Output], target: Access, *fields: Any) -> None:
        self.outputs.append(kind(self._operand(target), *fields))

    def compute(self, node: Node) -> None:
        stored = self._accesses.get(node)
        if isinstance(node, nodes.Map | nodes.Gather | nodes.Contract):
            self._values[node] = self._emit(self._instruction(node))
            if stored is not None:
                self.output(steps.Store, stored, self._values[node])
            return
        assert stored is not None
        value, space = self.value(node.args[0]), node.args[0].shape
        if isinstance(node, nodes.Reduce):
            kept = iter(range(len(node.shape)))
            dims = [None if k in node.dims else next(kept) for k in range(len(space))]
            target = stored.through(build.IndexMap.of(dims, len(node.shape)))
            self.output(steps.Reduction, target, value, node.function)
            return
        assert isinstance(node, nodes.Fold | nodes.Scatter)
        index = node.index
        exclusive = tuple(dim is not None and not index.overlaps(dim, space) for dim in index.dims)
        moved: tuple[Any, ...] = ()
        if not isinstance(node, nodes.Fold):
            moved = (self.value(node.args[1]), stored.strides[node.dim], node.shape[node.dim])
            moved += (node.function, node.direct, node.is_unordered)
        self.output(steps.Accumulation, stored.through(index), value, exclusive, *moved)

    def _instruction(self, node: nodes.Map | nodes.Gather | nodes.Contract) -> steps.Instruction:
        if isinstance(node, nodes.Map):
            return steps.Apply(node.dtype, node.function, tuple(map(self.value, node.args)))
        if isinstance(node, nodes.Contract):
            left, right = (access_to(arg, self._accesses) for arg in node.args)
            depth = node.args[0].shape[len(node.shape) :]
            self.matmul = steps.Matmul(
                left, right, depth, node.masked, node.factors, node.is_causal
            )
            return steps.MatmulValue(node.dtype)
        table, indices = node.args
        whole = access_to(table, self._accesses)
        operand = self._operand(whole.through(node.index))
        stride, limit = whole.strides[node.dim], table.shape[node.dim]
        return steps.Load(node.dtype, operand, self.value(indices), stride, limit)

    def _number(self, number: np.generic, dtype: np.dtype) -> int:
        if dtype.kind in "biu" or not any(number.tobytes()):
            return self._emit(steps.Immediate(dtype, int(number)))
        # Each use gets its own entry, so that the code is the same whichever numbers are equal.
        self.scalars.append(number)
        return self._emit(steps.Scalar(dtype, len(self.scalars) - 1))

    def _operand(self, access: Access) -> int:
        return self.operands.setdefault(access, len(self.operands))

    def _emit(self, instruction: steps.Instruction) -> int:
        return self.code.setdefault(instruction, len(self.code))
