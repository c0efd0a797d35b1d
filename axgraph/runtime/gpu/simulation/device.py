"""The simulated device. Its memory is the host's, and its queue runs at once."""

from __future__ import annotations

import ctypes
import graphlib
import math
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from axgraph.codegen.gpu.blas import Blas, GemmShape
from axgraph.codegen.gpu.code import MOST_THREADS, WARP, Code
from axgraph.ir import memory
from axgraph.runtime.gpu.device import ALIGNMENT, Address, Device, Memory
from axgraph.runtime.gpu.simulation.cublas import CublasModel
from axgraph.runtime.gpu.simulation.memory import KernelError, Ledger, Pointer, elements
from axgraph.runtime.gpu.simulation.vocabulary import Blocks
from axgraph.target.machine import Accelerator

_THREADS_AT_ONCE = 1 << 15
_MOST_BLOCKS = 2**31 - 1
_MOST_PARAMETERS = 512  # 4 KiB


class _Allocation(Memory):
    """Filled with set bits, so that a float that is read before it is written is a NaN."""

    def __init__(self, nbytes: int) -> None:
        array = np.full(nbytes + ALIGNMENT, 0xFF, np.uint8)
        start = -array.ctypes.data % ALIGNMENT
        super().__init__(array.ctypes.data + start, nbytes, array[start : start + nbytes])


class _Queue:
    """Runs work at once or, in a capture, notes it with the positions of what it follows."""

    def __init__(self) -> None:
        self.captured: list[tuple[Callable[[], None], set[int]]] | None = None
        self.tails: dict[int, set[int]] = {}
        self.branch = 0

    def __call__(self, work: Callable[[], None]) -> None:
        if self.captured is None:
            work()
        else:
            self.captured.append((work, self.tails.get(self.branch, set())))
            self.tails[self.branch] = {len(self.captured) - 1}


class SimulatedDevice(Device):
    """It has as many processors as an H100, so that kernels get the grids that they get there."""

    name = "simulated on the CPU"
    description = Accelerator(processors=132)

    def __init__(self) -> None:
        self.memory_bytes = int(min(memory.host_limit(), 2**62))
        self._queue = _Queue()
        self._blas = Blas(CublasModel(self._queue), None)
        self._allocations: weakref.WeakSet[Memory] = weakref.WeakSet()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def allocate(self, nbytes: int) -> Memory:
        allocation = _Allocation(nbytes)
        self._allocations.add(allocation)
        return allocation

    allocate_pinned = allocate

    def accept(self, address: int, stream: int | None) -> None:
        if not any(0 <= address - own.address < own.nbytes for own in self._allocations):
            raise ValueError("a simulation cannot read the memory of a real device")

    def prepare(self, code: Code) -> None:
        _compiled(code.text)

    def launch(self, code: Code, blocks: int, arguments: Sequence[Address | np.generic]) -> None:
        fits = 0 < code.threads <= MOST_THREADS and not code.threads % WARP
        if not (fits and 0 < blocks <= _MOST_BLOCKS and len(arguments) <= _MOST_PARAMETERS):
            raise KernelError(f"a device would refuse {blocks} blocks of {code.threads} threads")
        self._queue(partial(_run, code, blocks, arguments))

    def prepare_gemm(self) -> None:
        pass

    def gemm(self, shape: GemmShape, dtype: np.dtype, a: int, b: int, c: int) -> None:
        self._blas.gemm(shape, dtype, a, b, c)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._queue(partial(ctypes.memmove, target, source, nbytes))  # type: ignore[arg-type]

    def switch(self, branch: int, signals: Sequence[Any]) -> None:
        self._queue.branch = branch
        self._queue.tails[branch] = self._queue.tails.get(branch, set()).union(*signals)

    def signal(self) -> Any:
        return self._queue.tails[self._queue.branch]

    def prepare_loops(self) -> None:
        pass

    def loop(self, condition: Address, body: Callable[[], None], is_branch: bool) -> None:
        queue = self._queue
        if queue.captured is None:
            raise KernelError("a conditional node needs a graph")
        outside = queue.captured, queue.tails, queue.branch
        try:
            one_pass = self.capture(body)
        finally:
            queue.captured, queue.tails, queue.branch = outside
        words, k = elements(condition, np.int64)

        def run() -> None:
            while words[k] > 0:
                one_pass()
                if is_branch:
                    break

        queue(run)

    def mark(self) -> Any:
        moment = [math.nan]
        self._queue(lambda: moment.__setitem__(0, time.perf_counter()))
        return moment

    def seconds_between(self, earlier: Any, later: Any) -> float:
        return later[0] - earlier[0]

    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        captured = self._queue.captured = []
        self._queue.tails, self._queue.branch = {}, 0
        try:
            queue()
        finally:
            self._queue.captured = None
        return partial(_replay, list(_latest_first(captured)))

    def synchronize(self) -> None:
        if self._queue.captured is not None:
            raise KernelError("a stream cannot be waited for while it is captured")


def _latest_first(
    graph: Sequence[tuple[Callable[[], None], set[int]]],
) -> Iterator[Callable[[], None]]:
    """The allowed order that is least like that of the capture, so that a missing edge shows."""
    sorter = graphlib.TopologicalSorter({k: earlier for k, (_, earlier) in enumerate(graph)})
    sorter.prepare()
    ready: list[int] = []
    while ready := sorted([*ready, *sorter.get_ready()]):
        sorter.done(position := ready.pop())
        yield graph[position][0]


def _replay(graph: Sequence[Callable[[], None]]) -> None:
    for work in graph:
        work()


@lru_cache(maxsize=4096)
def _compiled(text: str) -> CodeType:
    module = compile(text, "<generated kernel>", "exec")
    return next(entry for entry in module.co_consts if isinstance(entry, CodeType))


def _run(code: Code, blocks: int, arguments: Sequence[Any]) -> None:
    pairs = list(zip(code.parameters, arguments, strict=True))
    ledgers = {
        address.start: Ledger(elements(address, parameter.dtype)[0].size, code.threads)
        for parameter, address in pairs
        if parameter.is_written
    }
    values: list[Any] = []
    for parameter, argument in pairs:
        if parameter.is_pointer:
            array, first = elements(argument, parameter.dtype)
            ledger = ledgers.get(argument.start)
            argument = Pointer(array, first, array.size, ledger, parameter.is_written)
        elif argument.dtype != parameter.dtype:
            raise KernelError(f"a {argument.dtype} is passed for a {parameter.dtype}")
        values.append(argument)
    at_once = _THREADS_AT_ONCE // code.threads
    with np.errstate(all="ignore"):
        for first in range(0, blocks, at_once):
            group = Blocks(
                range(first, min(first + at_once, blocks)), code.threads, [*ledgers.values()]
            )
            FunctionType(_compiled(code.text), group.vocabulary())(*values)
            group.syncthreads()
    for ledger in ledgers.values():
        ledger.at_end()
