"""Updates of storage that take turns, as those of a batch norm that is called twice do."""

from __future__ import annotations

from collections.abc import Sequence

from axgraph.graph.effects import Assign
from axgraph.graph.op import Op, Read
from axgraph.graph.rebuilding import Rebuilder
from axgraph.ir.ordering import ordered


class AssignInTurn(Assign):
    """`write`, whose value is computed from what the storage holds just before.

    Such writes to one storage need no `sequential`. Where nothing orders them, they run by `turn`,
    which is when the user made them, and each one's `reads` see the write before.

    Args:
        reads: The reads of the storage that serve this write alone.
        inputs: The other ops that the value is computed from.
    """

    def __init__(
        self, write: Assign, reads: Sequence[Op], inputs: Sequence[Op], turn: int | None = None
    ) -> None:
        super().__init__(write.storage, write.value, write.views)
        self.reads, self.inputs = tuple(reads), tuple(inputs)
        self.turn = self.serial if turn is None else turn

    def rebuilt(self, args: Sequence[Op], r: Rebuilder) -> Op:
        write = super().rebuilt(args, r)
        assert isinstance(write, Assign)
        reads, inputs = r.each(self.reads), r.each(self.inputs)
        # The old write may run in the same computation, so the two cannot share a read.
        own: dict[Op, Op] = {op: Read(write.storage) for op in reads if op in self.reads}
        if own:
            value = Rebuilder({op: op for op in inputs} | own)(write.value)
            write = Assign(write.storage, value, write.views)
        return AssignInTurn(write, [own.get(op, op) for op in reads], inputs, self.turn)


def in_turn(write: Op, since: int) -> Op:
    """`write`, taking turns. It owns the reads of its storage from the serial number `since` on."""
    assert isinstance(write, Assign)
    ops = ordered([write.value], lambda op: op.args if op.serial >= since else ())
    reads = [op for op in ops if isinstance(op, Read) and op.serial >= since]
    reads = [op for op in reads if op.storage is write.storage]
    return AssignInTurn(write, reads, [op for op in ops if op.serial < since and op.args])
