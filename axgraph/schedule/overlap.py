"""Let exchanges with other ranks travel while kernels run.

An `Exchange` only begins one, and an `Await` ends it. Steps that need its buffers are put off for
as long as there are others to run, so a gradient travels while the backward pass goes on.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from axgraph.ir.symbolic import typical
from axgraph.plan.steps import Await, Buffer, Exchange, Loop, Opaque, Plan, Step, leaves
from axgraph.schedule.footprint import Effects
from axgraph.target import Target

MOST_BYTES_UNDER_WAY = 32 << 20  # since both their buffers must be kept meanwhile


def overlap_exchanges(plan: Plan, target: Target) -> Plan:
    return replace(plan, steps=_overlapped(plan.steps)) if plan.exchanges else plan


def _overlapped(steps: Sequence[Step]) -> tuple[Step, ...]:
    queue = _Queue()
    for step in steps:
        if isinstance(step, Exchange):
            queue.begin(step)
        elif any(isinstance(x, Opaque) and x.keeps_order for x in leaves([step])):
            queue.finish()  # the call may end there, or meet the other ranks
            if isinstance(step, Loop):
                step = replace(step, steps=_overlapped(step.steps))
            queue.done.append(step)
        else:
            queue.offer(step, _on_buffers(step))
    queue.finish()
    return tuple(queue.done)


def _on_buffers(step: Step) -> Effects:
    effects = Effects.of(step)
    for touched in effects.read, effects.written:
        touched -= {x for x in touched if not isinstance(x, Buffer)}
    return effects


class _Queue:
    """`done` has the steps in their new order."""

    def __init__(self) -> None:
        self.done: list[Step] = []
        self._under_way: list[Exchange] = []
        self._put_off: list[tuple[Step, Effects]] = []
        self._blocked = Effects()  # those of both

    def offer(self, step: Step, effects: Effects) -> None:
        if effects.clashes_with(self._blocked):
            self._put_off.append((step, effects))
            self._blocked.include(effects)
        else:
            self.done.append(step)

    def begin(self, exchange: Exchange) -> None:
        effects = _on_buffers(exchange)
        while effects.clashes_with(self._blocked) or self._is_full():
            self._await_oldest()
        self.done.append(exchange)
        self._under_way.append(exchange)
        self._blocked.include(effects)

    def finish(self) -> None:
        while self._under_way:
            self._await_oldest()

    def _is_full(self) -> bool:
        return sum(typical(x.nbytes) for x in self._under_way) >= MOST_BYTES_UNDER_WAY

    def _await_oldest(self) -> None:
        self.done.append(Await(self._under_way.pop(0)))
        put_off, self._put_off, self._blocked = self._put_off, [], Effects()
        for exchange in self._under_way:
            self._blocked.include(_on_buffers(exchange))
        for step, effects in put_off:
            self.offer(step, effects)
