"""A GPU, through the CUDA driver. It shares the device's primary context with other libraries."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from axgraph.codegen.gpu.blas import Blas, GemmShape
from axgraph.codegen.gpu.code import WARP, Code, Parameter
from axgraph.ir.memory import format_bytes
from axgraph.runtime.gpu.cuda import cublas, driver
from axgraph.runtime.gpu.cuda.compiler import ptx_of
from axgraph.runtime.gpu.cuda.driver import checked
from axgraph.runtime.gpu.device import BRANCHES, Address, Device, Memory
from axgraph.target.machine import Accelerator

_OLDEST_CAPABILITY = (7, 5)  # that CUDA 13 compiles for
_LEGACY_STREAM = 1  # as `__cuda_array_interface__` numbers it

STEERING = Code(
    "def kernel(handle, condition):\n"
    "    set_condition(handle, uint32(greater(load(condition, int32(0), True), 0)))\n",
    (Parameter("uint64", False), Parameter("int64", True)),
    WARP,
)
"""The kernel that tells a conditional node whether to run its body."""


class _Context:
    """What the transformers on one GPU share: its context, its loaded kernels and its tidying."""

    def __init__(self, api: Any, handle: Any) -> None:
        self._api, self._process = api, os.getpid()
        self.handle = checked(api.cuDevicePrimaryCtxRetain(handle))
        self.functions: dict[Code, Any] = {}
        self.capturing = threading.Lock()
        self._garbage: deque[tuple[Callable[[Any], Any], Any]] = deque()

    def release_with(self, owner: object, destroy: Callable[[Any], Any], resource: Any) -> None:
        weakref.finalize(owner, self._discard, destroy, resource).atexit = False

    def tidy(self) -> None:
        """Freeing may wait for the whole device, which would break a capture; so it is put off."""
        if os.getpid() == self._process and self.capturing.acquire(blocking=False):
            try:
                self._api.cuCtxPushCurrent(self.handle)
                while self._garbage:
                    destroy, resource = self._garbage.popleft()
                    destroy(resource)
                self._api.cuCtxPopCurrent()
            finally:
                self.capturing.release()

    def _discard(self, destroy: Callable[[Any], Any], resource: Any) -> None:
        self._garbage.append((destroy, resource))
        self.tidy()


@cache
def _context_of(number: int) -> _Context:
    api = driver.load()
    return _Context(api, checked(api.cuDeviceGet(number)))


class _Event:
    def __init__(self, handle: Any) -> None:
        self.handle = handle


class CudaDevice(Device):
    """Work runs on a stream that waits for the default one, on which others fill their arrays.

    Capturing such a stream would disturb those others, so graphs are captured on further ones.
    """

    def __init__(self, number: int, tf32: bool) -> None:
        api = self._api = driver.load()
        count = checked(api.cuDeviceGetCount())
        if number >= count:
            found = "only GPU 0" if count == 1 else f"GPUs 0 to {count - 1}"
            raise ValueError(f"there is no GPU {number}: this process sees {found}")
        handle, facts = checked(api.cuDeviceGet(number)), api.CUdevice_attribute

        def fact(name: str) -> int:
            return checked(
                api.cuDeviceGetAttribute(getattr(facts, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
            )

        self.name = checked(api.cuDeviceGetName(256, handle)).split(b"\0")[0].decode()
        self.description = Accelerator(
            fact("MULTIPROCESSOR_COUNT"), 4 * fact("MAX_REGISTERS_PER_BLOCK")
        )
        self.memory_bytes = checked(api.cuDeviceTotalMem(handle))
        self._capability = (fact("COMPUTE_CAPABILITY_MAJOR"), fact("COMPUTE_CAPABILITY_MINOR"))
        if self._capability < _OLDEST_CAPABILITY:
            raise RuntimeError(f"the {self.name} is too old: compute capability 7.5 is the least")
        self._number, self._tf32, self._context = number, tf32, _context_of(number)
        with self:
            self._running = self._new_stream(api.CUstream_flags.CU_STREAM_DEFAULT)
            apart = api.CUstream_flags.CU_STREAM_NON_BLOCKING
            self._branches = [self._new_stream(apart) for _ in range(BRANCHES)]
        self._stream, self._branch = self._running, 0
        self._blas: Blas | None = None
        self._spare_streams: list[Any] = []  # on which the bodies of loops are captured

    def __enter__(self) -> None:
        checked(self._api.cuCtxPushCurrent(self._context.handle))

    def __exit__(self, *exception: object) -> None:
        self._api.cuCtxPopCurrent()

    def allocate(self, nbytes: int) -> Memory:
        try:
            pointer = checked(self._api.cuMemAlloc(max(nbytes, 1)))
        except MemoryError:
            free, total = map(format_bytes, checked(self._api.cuMemGetInfo()))
            raise MemoryError(
                f"GPU {self._number} is out of memory: {format_bytes(nbytes)} more are needed, and "
                f"{free} of {total} are free. Shorten the batch, or close other transformers."
            ) from None
        memory = Memory(int(pointer), nbytes)
        self._context.release_with(memory, self._api.cuMemFree, pointer)
        return memory

    def allocate_pinned(self, nbytes: int) -> Memory:
        # Under unified addressing, kernels reach pinned memory at its address on the host.
        try:
            address = int(checked(self._api.cuMemAllocHost(max(nbytes, 1))))
        except MemoryError:
            raise MemoryError(f"the host cannot pin {format_bytes(nbytes)} of memory") from None
        raw: Any = (ctypes.c_char * nbytes).from_address(address)
        self._context.release_with(raw, self._api.cuMemFreeHost, address)
        return Memory(address, nbytes, np.frombuffer(raw, np.uint8))

    def accept(self, address: int, stream: int | None) -> None:
        where = self._api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, number = self._api.cuPointerGetAttribute(where, address)
        if status or number != self._number:
            raise ValueError(f"it is not in the memory of GPU {self._number}")
        if stream not in (None, _LEGACY_STREAM):
            checked(self._api.cuStreamSynchronize(stream))

    def prepare(self, code: Code) -> None:
        if code not in self._context.functions:
            module = checked(self._api.cuModuleLoadData(ptx_of(code, self._capability) + b"\0"))
            function = checked(self._api.cuModuleGetFunction(module, b"kernel"))
            self._context.functions[code] = function

    def launch(self, code: Code, blocks: int, arguments: Sequence[Address | np.generic]) -> None:
        self._launch(code, blocks, code.threads, arguments)

    def _launch(self, code: Code, blocks: int, threads: int, arguments: Sequence[Any]) -> None:
        api = self._api
        self.prepare(code)
        words = np.array([_word(argument) for argument in arguments], np.uint64)
        pointers = words.ctypes.data + 8 * np.arange(len(words), dtype=np.uint64)
        function, sizes = self._context.functions[code], (blocks, 1, 1, threads, 1, 1)
        checked(api.cuLaunchKernel(function, *sizes, 0, self._stream, pointers.ctypes.data, 0))

    def prepare_gemm(self) -> None:
        if self._blas is None:
            self._blas_memory = self.allocate(BRANCHES * cublas.workspace_bytes(self._capability))
            self._blas = blas = cublas.open_cublas(self._tf32)
            self._context.release_with(self, blas.library.cublasDestroy_v2, blas.handle)

    def gemm(self, shape: GemmShape, dtype: np.dtype, a: int, b: int, c: int) -> None:
        assert self._blas is not None
        nbytes = cublas.workspace_bytes(self._capability)
        workspace = self._blas_memory.address + self._branch * nbytes
        cublas.direct(self._blas, int(self._stream), workspace, nbytes)
        self._blas.gemm(shape, dtype, a, b, c)

    def switch(self, branch: int, signals: Sequence[Any]) -> None:
        self._stream, self._branch = self._branches[branch], branch
        if branch not in self._begun:  # a stream joins a capture by waiting for one of its events
            self._begun.add(branch)
            signals = signals or [self._start]
        for event in signals:
            checked(self._api.cuStreamWaitEvent(self._stream, event.handle, 0))

    def signal(self) -> Any:
        event = self._new_event(self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        checked(self._api.cuEventRecord(event.handle, self._stream))
        return event

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            checked(self._api.cuMemcpyAsync(target, source, nbytes, self._stream))

    def prepare_loops(self) -> None:
        self.prepare(STEERING)

    def loop(self, condition: Address, body: Callable[[], None], is_branch: bool) -> None:
        api, outer = self._api, self._stream
        graph = checked(api.cuStreamGetCaptureInfo(outer))[2]
        handle = checked(api.cuGraphConditionalHandleCreate(graph, self._context.handle, 0, 0))

        def steer() -> None:
            self._launch(STEERING, 1, 1, [np.uint64(int(handle)), condition])

        steer()
        kinds, node = api.CUgraphConditionalNodeType, api.CUgraphNodeParams()
        node.type = api.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        conditional = node.conditional
        conditional.type = (
            kinds.CU_GRAPH_COND_TYPE_IF if is_branch else kinds.CU_GRAPH_COND_TYPE_WHILE
        )
        conditional.handle, conditional.size, conditional.ctx = handle, 1, self._context.handle
        *_, earlier, edges, count = checked(api.cuStreamGetCaptureInfo(outer))
        added = checked(api.cuGraphAddNode(graph, earlier, edges, count, node))
        only = api.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES
        checked(api.cuStreamUpdateCaptureDependencies(outer, [added], None, 1, only))

        apart, spare = api.CUstream_flags.CU_STREAM_NON_BLOCKING, self._spare_streams
        inner = spare.pop() if spare else self._new_stream(apart)
        mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        own_graph = node.conditional.phGraph_out[0]
        checked(api.cuStreamBeginCaptureToGraph(inner, own_graph, None, None, 0, mode))
        try:
            self._stream = inner
            body()
            if not is_branch:
                steer()
        finally:
            self._stream, ended = outer, api.cuStreamEndCapture(inner)
            spare.append(inner)
        checked(ended)

    def mark(self) -> Any:
        api = self._api
        event = self._new_event(api.CUevent_flags.CU_EVENT_DEFAULT)
        as_a_node = api.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
        checked(api.cuEventRecordWithFlags(event.handle, self._stream, as_a_node))
        return event

    def seconds_between(self, earlier: Any, later: Any) -> float:
        return checked(self._api.cuEventElapsedTime(earlier.handle, later.handle)) * 1e-3

    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        api, stream = self._api, self._running
        with self._context.capturing:
            mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            checked(api.cuStreamBeginCapture(self._branches[0], mode))
            try:
                self._begun = {0}
                self.switch(0, [])
                self._start = self.signal()
                queue()
                for branch in sorted(self._begun)[1:]:
                    self.switch(branch, [])
                    self.switch(0, [self.signal()])
            finally:
                self._stream = stream
                ended = api.cuStreamEndCapture(self._branches[0])
        self._context.tidy()
        graph = checked(ended)
        try:
            executable = checked(api.cuGraphInstantiate(graph, 0))
        finally:
            api.cuGraphDestroy(graph)

        def replay() -> None:
            checked(api.cuGraphLaunch(executable, stream))

        self._context.release_with(replay, api.cuGraphExecDestroy, executable)
        return replay

    def synchronize(self) -> None:
        checked(self._api.cuStreamSynchronize(self._running))

    def _new_event(self, flags: Any) -> _Event:
        event = _Event(checked(self._api.cuEventCreate(flags)))
        self._context.release_with(event, self._api.cuEventDestroy, event.handle)
        return event

    def _new_stream(self, flags: Any) -> Any:
        stream = checked(self._api.cuStreamCreate(flags))
        self._context.release_with(self, self._api.cuStreamDestroy, stream)
        return stream


def _word(argument: Address | np.generic) -> int:
    return (
        int(argument) if isinstance(argument, int) else int.from_bytes(argument.tobytes(), "little")
    )
