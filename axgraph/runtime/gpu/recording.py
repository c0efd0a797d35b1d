"""Commands with their addresses filled in, captured once and replayed for every call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from axgraph.codegen.gpu.commands import Gemm, Launch
from axgraph.codegen.gpu.loops import DeviceLoop
from axgraph.ir import calls
from axgraph.plan.ranks import Ranks
from axgraph.plan.steps import Access, Buffer, CustomCall, Exchange, Loop, Opaque, While, leaves
from axgraph.runtime.gpu.branches import Branches
from axgraph.runtime.gpu.device import Address, Device

Passes = tuple[int, ...]
"""Which pass each enclosing loop is in."""


class Recording:
    """One graph, with loops written out; or one between each two steps that need the host.

    Those are exchanges, custom calls, and the open loops that hold such steps, whose commands the
    host queues one by one. In a `timed` recording it steers all open loops.

    If it is `timed`, `marks` holds each command that ran, with the moments before and after it.
    Otherwise, if no buffers share memory, it `may_branch`.
    """

    def __init__(
        self,
        commands: Sequence[Any],
        addresses: Mapping[Buffer, int],
        device: Device,
        ranks: Ranks | None,
        timed: bool,
        may_branch: bool,
    ) -> None:
        self._addresses, self._device, self._ranks = addresses, device, ranks
        self._is_timed = timed
        self.marks: list[tuple[Launch | Gemm, Any, Any]] = []
        self._parts: list[Callable[[], None]] = []
        for command in leaves(commands):
            if isinstance(command, Launch):
                device.prepare(command.code)
            elif isinstance(command, Gemm):
                device.prepare_gemm()
            elif isinstance(command, While):
                device.prepare_loops()
        for on_host, run in groupby(_unrolled(commands, ()), self._needs_the_host):
            if on_host:
                self._parts += [partial(self._on_host, *x) for x in run]
            else:
                queue = partial(self._queue, run, timed, may_branch and not timed)
                self._parts.append(device.capture(queue))

    def replay(self) -> None:
        for part in self._parts:
            part()

    def _needs_the_host(self, command: tuple[Any, Passes]) -> bool:
        if isinstance(command[0], DeviceLoop):
            return self._is_timed
        return isinstance(command[0], Opaque | Loop)

    def _on_host(self, step: Any, passes: Passes) -> None:
        if isinstance(step, Loop):
            self._open_loop(step, passes)
        elif isinstance(step, Exchange):
            _exchange(step, self._addresses, self._device, self._ranks)
        else:
            self._custom_call(step, passes)

    def _open_loop(self, loop: Loop, passes: Passes) -> None:
        condition = loop.condition
        assert condition is not None
        remaining = partial(self._downloaded, condition.remaining, (), passes)
        for number in range(loop.count - remaining() if condition.counts_down else 0, loop.count):
            if remaining() <= 0:
                break
            own = 0 if isinstance(loop, DeviceLoop) else number
            for command in _unrolled(loop.steps[1:], (*passes, own)):
                if self._needs_the_host(command):
                    self._on_host(*command)
                else:
                    self._queue([command])

    def _custom_call(self, step: CustomCall, passes: Passes) -> None:
        inputs = [self._downloaded(*x, passes) for x in zip(step.read, step.shapes, strict=False)]
        kinds = zip(step.shapes[len(inputs) :], step.function.output_dtypes, strict=True)
        outputs = [np.empty(shape, dtype) for shape, dtype in kinds]
        calls.run(step.function, inputs, outputs)
        for access, output in zip(step.written, outputs, strict=True):
            if output.size:
                self._device.upload(_resolved(access, passes, self._addresses), output)

    def _downloaded(self, access: Access, shape: tuple[int, ...], passes: Passes) -> Any:
        assert access.buffer is not None
        (low, count), dtype = access.span(shape), access.buffer.dtype
        if not count:
            return np.empty(shape, dtype)
        start = _resolved(replace(access, offset=access.offset + low), passes, self._addresses)
        return access.view(self._device.download(start, (count,), dtype), shape)

    def _queue(
        self, run: Iterable[tuple[Any, Passes]], timed: bool = False, may_branch: bool = False
    ) -> None:
        addresses, device = self._addresses, self._device
        before = device.mark() if timed else None
        branches = Branches(device) if may_branch else None
        for command, passes in run:
            if branches:
                branches.begin(command)
            if isinstance(command, DeviceLoop):
                assert command.condition is not None
                body = partial(self._queue, _unrolled(command.steps[1:], (*passes, 0)))
                condition = _resolved(command.condition.remaining, passes, addresses)
                device.loop(condition, body, is_branch=command.count == 1)
            elif isinstance(command, Gemm):
                a, b, c = (_resolved(x, passes, addresses) for x in command.accesses)
                device.gemm(command.shape, command.dtype, a, b, c)
            else:
                arguments: list[Any] = list(command.arguments)
                for k, (dtype, is_pointer, _) in enumerate(command.code.parameters):
                    if isinstance(arguments[k], Access):
                        found = _resolved(arguments[k], passes, addresses)
                        arguments[k] = found if is_pointer else np.dtype(dtype).type(found)
                    elif isinstance(arguments[k], int):
                        arguments[k] = np.dtype(dtype).type(arguments[k])
                device.launch(command.code, command.blocks, arguments)
            if branches:
                branches.end(command)
            if timed:
                self.marks.append((command, before, before := device.mark()))


def _unrolled(commands: Sequence[Any], passes: Passes) -> Iterator[tuple[Any, Passes]]:
    for command in commands:
        if isinstance(command, Loop) and command.condition is None:
            for number in range(command.count):
                yield from _unrolled(command.steps, (*passes, number))
        else:
            yield command, passes


def _resolved(access: Access, passes: Passes, addresses: Mapping[Buffer, int]) -> Any:
    offset, buffer = access.start(passes), access.buffer
    if buffer is None:
        return offset
    return Address(addresses[buffer], buffer.nbytes, offset * buffer.dtype.itemsize)


def _exchange(
    step: Exchange, addresses: Mapping[Buffer, int], device: Device, ranks: Ranks | None
) -> None:
    source, target = step.source.buffer, step.target.buffer
    assert ranks is not None and source is not None and target is not None
    sent = device.download(addresses[source], source.shape, source.dtype)
    received = np.empty(target.shape, target.dtype)
    ranks.exchange(step.function, step.counts, sent, received)
    device.upload(addresses[target], received)
