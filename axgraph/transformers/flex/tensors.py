"""Which of a graph's ops are flex tensors, and the slots that hold their scales."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from axgraph import graph
from axgraph.graph import Op
from axgraph.graph.dtypes import BOOL, is_float
from axgraph.graph.floats import NEEDS_FLOATS, PREFERS_FLOATS
from axgraph.ir.nodes import Slot
from axgraph.lowering import Source
from axgraph.lowering.nans import inner_workings
from axgraph.transformers.flex.autoflex import UNWRITTEN
from axgraph.transformers.flex.keys import Key, lineage_of, operands, paired, place_of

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
    """The value of `op`, or a `part` of the work towards it, and the `slot` of its Autoflex row.

    One that `was_rounded` is a factor of an update, which an earlier release rounded. It keeps its
    float, unless a checkpoint brings a history for it: a resumed run goes on as it began.
    """

    def __init__(self, op: Op, lineage: str, part: str = "") -> None:
        self.op, self.part = op, part
        self.was_rounded = "update_factor" in op.metadata and "flex" not in op.metadata
        self.key = Key(place_of(op), op.kind, lineage, part)
        self.slot = _slot(self.key)

    @property
    def name(self) -> str:
        return self.op.name + self.part


def _slot(key: Key) -> Slot:
    return Slot(key.stem, UNWRITTEN.shape, UNWRITTEN.dtype, UNWRITTEN)


class Tensors:
    """The flex tensors of all of a transformer's computations.

    Attributes:
        spares: For a checkpoint's rows that no tensor has claimed: a slot, by the row's position.
    """

    def __init__(self) -> None:
        self.spares: dict[int, Slot] = {}
        self._saved: list[Key] = []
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
        for op in graph.ordered(new, lambda op: () if op in self._lineages else operands(op)):
            if op not in self._lineages:
                self._lineages[op] = lineage_of(op, self._lineages)
        for op in new:
            parts = ["", "/exp", "/sum"] if op.kind == "sigmoid" else [""]
            self._of[op] = tuple(Tensor(op, self._lineages[op], part) for part in parts)

    def covers(self, op: Op) -> bool:
        """Whether the numbers that `op` makes, if it makes any, are quantised."""
        marks = op.metadata  # "flex" is the user's choice, and the others are the library's
        is_wanted = marks.get("flex", PREFERS_FLOATS not in marks) and NEEDS_FLOATS not in marks
        return bool(is_wanted and op not in self._exempt and op.has_value and is_float(op.dtype))

    def of(self, op: Op) -> tuple[Tensor, ...]:
        """The tensor of `op`'s value and then those of its parts, or none."""
        return self._of.get(op, ()) if self.covers(op) else ()

    def slots(self) -> list[Slot]:
        """All slots, now named so that a model built again gives the same names.

        Twins are numbered in the order of making.
        """
        seen: Counter[Key] = Counter()
        keyed = [(tensor.key, tensor.slot) for tensor in self._in_order()]
        keyed += [(self._saved[k], slot) for k, slot in self.spares.items()]
        for key, slot in keyed:
            slot.name = f"{key.stem}#{seen[key]}"
            seen[key] += 1
        return [slot for _, slot in keyed]

    def slots_for(self, saved: list[Key]) -> list[Slot]:
        """A slot for each of a checkpoint's rows: its tensor's, or else a spare one."""
        claimed = {k: tensor.slot for tensor, k in self._paired(saved).items()}
        self._saved = saved
        self.spares = {k: _slot(key) for k, key in enumerate(saved) if k not in claimed}
        return [claimed.get(k) or self.spares[k] for k in range(len(saved))]

    def claim_spares(self) -> dict[Tensor, Slot]:
        """Hand over those that belong to the tensors of computations which have come since."""
        pairs = self._paired(self._saved) if self.spares else {}
        return {tensor: self.spares.pop(k) for tensor, k in pairs.items() if k in self.spares}

    def _paired(self, saved: list[Key]) -> dict[Tensor, int]:
        """Twins pair in order, so that must be the file's. The one that fits it best is."""
        orders = [self._in_order()]
        if not all(key.place for key in saved):  # the first release did not copy a loop's ops
            orders.append(
                sorted(orders[0], key=lambda x: getattr(x.op, "first_serial", x.op.serial))
            )
        found = [(tensors, paired([(x.op, x.key) for x in tensors], saved)) for tensors in orders]
        tensors, pairs = max(found, key=lambda each: _neighbours_kept(each[1]))
        return {tensors[ours]: theirs for ours, theirs in pairs.items()}

    def _in_order(self) -> list[Tensor]:
        return [t for op in sorted(self._of, key=lambda op: op.serial) for t in self._of[op]]


def _neighbours_kept(pairs: dict[int, int]) -> int:
    return sum(pairs.get(ours + 1) == theirs + 1 for ours, theirs in pairs.items())


def _is_atomic(op: Op) -> bool:
    return isinstance(op, graph.CustomGradient) and op.kind in _ATOMIC


def _makes_numbers(op: Op) -> bool:
    if isinstance(op, graph.Reduce) and op.function in ("maximum", "minimum"):
        return False  # argmax and the gradient find the chosen element by its value
    if op.kind == "cast" and op.args[0].dtype == BOOL:
        return False  # after a run of zeros, a predicted scale would have no room for a 1
    return isinstance(op, _MAKING_NUMBERS) or _is_atomic(op)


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
