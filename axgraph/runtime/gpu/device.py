"""What the back end asks of a device, real or simulated."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from axgraph.codegen.gpu.blas import GemmShape
from axgraph.codegen.gpu.code import Code
from axgraph.target.machine import Accelerator

ALIGNMENT = 256
BRANCHES = 6


class Address(int):
    """A device address that remembers the bounds of its buffer, for the simulation to check."""

    start: int
    end: int

    def __new__(cls, start: int, nbytes: int, offset: int = 0) -> Self:
        address = super().__new__(cls, start + offset)
        address.start, address.end = start, start + nbytes
        return address


class Memory:
    """An allocation, which is freed with this object. `host` is its bytes if they are pinned."""

    def __init__(self, address: int, nbytes: int, host: Any = None) -> None:
        self.address, self.nbytes, self.host = address, nbytes, host


class Device(ABC):
    """One queue of work on one device. Use it only inside `with device:`."""

    name: str
    description: Accelerator
    memory_bytes: int

    @abstractmethod
    def __enter__(self) -> None: ...

    @abstractmethod
    def __exit__(self, *exception: object) -> None: ...

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Device memory, or a `MemoryError`."""

    @abstractmethod
    def allocate_pinned(self, nbytes: int) -> Memory:
        """Host memory that kernels can read and write too."""

    @abstractmethod
    def accept(self, address: int, stream: int | None) -> None:
        """Wait for the stream that fills someone else's array; `ValueError` if it is not here."""

    @abstractmethod
    def prepare(self, code: Code) -> None:
        """Do whatever is slow about the first launch of `code`."""

    @abstractmethod
    def launch(self, code: Code, blocks: int, arguments: Sequence[Address | np.generic]) -> None:
        """Queue a kernel."""

    @abstractmethod
    def prepare_gemm(self) -> None:
        """Load cuBLAS, which cannot be done in a capture."""

    @abstractmethod
    def gemm(self, shape: GemmShape, dtype: np.dtype, a: int, b: int, c: int) -> None:
        """Queue a call of cuBLAS."""

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy. Host memory must last until `synchronize`."""

    @abstractmethod
    def switch(self, branch: int, signals: Sequence[Any]) -> None:
        """In a capture, go on after the last work of this branch and after the `signals`."""

    @abstractmethod
    def signal(self) -> Any:
        """In a capture, the end of the work so far on the present branch."""

    @abstractmethod
    def prepare_loops(self) -> None:
        """Load what `loop` needs, which cannot be done in a capture."""

    @abstractmethod
    def loop(self, condition: Address, body: Callable[[], None], is_branch: bool) -> None:
        """In a capture: repeat what `body` queues while the int64 at `condition` is above 0.

        If it `is_branch`, the body runs at most once. It must not `switch` or `mark`.
        """

    @abstractmethod
    def mark(self) -> Any:
        """Record a moment of the graph that is being captured."""

    @abstractmethod
    def seconds_between(self, earlier: Any, later: Any) -> float:
        """The time between two marks in the latest replay."""

    @abstractmethod
    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        """A function that queues, as one graph, all that `queue` queues. Nothing runs yet."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until the queue is empty."""

    def upload(self, target: int, array: np.ndarray) -> None:
        array = np.asarray(array, order="C")
        self.copy(target, array.ctypes.data, array.nbytes)
        self.synchronize()

    def download(self, source: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        array = np.empty(shape, dtype)
        self.copy(array.ctypes.data, source, array.nbytes)
        self.synchronize()
        return array
