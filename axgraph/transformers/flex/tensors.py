"""Which of a graph's ops are flex tensors, and the names under which their scales are saved."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence

from axgraph import graph
from axgraph.graph import Op
from axgraph.graph.dtypes import BOOL, is_float
from axgraph.graph.regions import original
from axgraph.ir.nodes import Slot
from axgraph.lowering import Source
from axgraph.lowering.lower import inner_workings
from axgraph.transformers.flex.autoflex import UNWRITTEN

_ATOMIC = ("sigmoidAtomic", "safelog")

# The other primitives only move their operand's integers, or count.
_MAKING_NUMBERS = (
    graph.CallResult,
    graph.Concatenate,
    graph.Contract,
    graph.Cumsum,
    graph.Fold,
    graph.Map,
    graph.Random,
    graph.Reduce,
    graph.Scatter,
    graph.Storage,
    graph.Update,
)

_INDEX_ARITHMETIC = frozenset(
    "cast floor ceil where minimum maximum add subtract multiply divide floordivide mod".split()  # noqa: SIM905
)
_NOT_INDICES = (graph.Reduce, graph.Contract, graph.Scan, graph.Call, graph.CustomGradient)


class Tensor:
    """The value of `op`, or a `part` of the work towards it, and the `slot` of its Autoflex row."""

    def __init__(self, op: Op, lineage: str, part: str = "") -> None:
        self.op, self.part = op, part
        self.stem = f"flex/{op.kind}-{lineage}{part}"
        self.slot = Slot(self.stem, UNWRITTEN.shape, UNWRITTEN.dtype, UNWRITTEN)

    @property
    def name(self) -> str:
        return self.op.name + self.part


class Tensors:
    """The flex tensors of all of a transformer's computations."""

    def __init__(self) -> None:
        self._of: dict[Op, tuple[Tensor, ...]] = {}
        self._exempt: set[Op] = set()
        self._lineages: dict[Op, str] = {}

    def add(self, source: Source) -> None:
        ops = graph.all_ops(source.ops)
        self._exempt.update(inner_workings(filter(_is_atomic, ops)), _indices(ops))
        fed = set(source.parameters)
        self.admit(op for op in (*ops, *fed) if op in fed or _makes_numbers(op))

    def admit(self, ops: Iterable[Op]) -> None:
        new = [op for op in ops if op not in self._of and self.covers(op)]
        for op in graph.ordered(new, lambda op: () if op in self._lineages else _operands(op)):
            if op not in self._lineages:
                self._lineages[op] = _digest(op, [self._lineages[arg] for arg in _operands(op)])
        for op in new:
            parts = ["", "/exp", "/sum"] if op.kind == "sigmoid" else [""]
            self._of[op] = tuple(Tensor(op, self._lineages[op], part) for part in parts)

    def covers(self, op: Op) -> bool:
        """Whether the numbers that `op` makes, if it makes any, are quantised."""
        is_wanted = op.metadata.get("flex", True) and not op.metadata.get("needs_floats")
        return bool(is_wanted and op not in self._exempt and op.has_value and is_float(op.dtype))

    def of(self, op: Op) -> tuple[Tensor, ...]:
        """The tensor of `op`'s value and then those of its parts, or none."""
        return self._of.get(op, ()) if self.covers(op) else ()

    def slots(self) -> list[Slot]:
        """Every tensor's slot, now named so that a model built again gives the same names.

        A name says how the op is computed from what. Twins are numbered in the order of making.
        """
        seen: Counter[str] = Counter()
        tensors = [t for op in sorted(self._of, key=lambda op: op.serial) for t in self._of[op]]
        for tensor in tensors:
            tensor.slot.name = f"{tensor.stem}#{seen[tensor.stem]}"
            seen[tensor.stem] += 1
        return [tensor.slot for tensor in tensors]


def _is_atomic(op: Op) -> bool:
    return isinstance(op, graph.CustomGradient) and op.kind in _ATOMIC


def _makes_numbers(op: Op) -> bool:
    if isinstance(op, graph.Reduce) and op.function in ("maximum", "minimum"):
        return False  # argmax and the gradient find the chosen element by its value
    if op.kind == "cast" and op.args[0].dtype == BOOL:
        return False  # after a run of zeros, a predicted scale would have no room for a 1
    return isinstance(op, _MAKING_NUMBERS) or _is_atomic(op)


def _operands(op: Op) -> Sequence[Op]:
    """Guards, and how loops hand values on, are left out: names hold from release to release."""
    args = [] if isinstance(op, graph.Random) else map(original, op.args)
    return [x.args[1] if x.kind == "where" and "guard" in x.metadata else x for x in args]


def _digest(op: Op, operands: Sequence[str]) -> str:
    axes = sorted(axis.label for axis in op.axes if axis.is_named)
    description = repr((op.kind, op.given_name, axes, operands))
    return hashlib.blake2b(description.encode(), digest_size=6).hexdigest()


def _indices(ops: Sequence[Op]) -> list[Op]:
    """The ops whose values become indices: floats too may serve as labels."""
    handed = {
        inner: outer
        for op in ops
        if isinstance(op, graph.Scan)
        for inner, outer in list(zip(op.handed, op.args, strict=True))[len(op.carries) :]
    }

    def sources(op: Op) -> Sequence[Op]:
        if isinstance(op, graph.Parameter):
            return [handed[op]] if op in handed else []
        if isinstance(op, graph.Sequential):
            return op.args[-1:]
        if isinstance(op, graph.Map):
            return op.args if op.function in _INDEX_ARITHMETIC else ()
        if isinstance(op, _NOT_INDICES):
            return ()
        return op.args[:1] if isinstance(op, graph.Barrier) else op.running_args

    return graph.ordered([op for op in ops if isinstance(op, graph.CheckIndex)], sources)
