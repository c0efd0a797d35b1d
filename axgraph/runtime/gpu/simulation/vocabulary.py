"""The kernels' vocabulary in NumPy, for many threads at once.

Since all threads of a kernel take the same path, one pass of its source can serve a whole group of
blocks: a value is an array over (block, thread, lane). Threads then move in step, which would hide
a missing barrier, so every access to memory that the kernel writes is checked for races as well.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from axgraph.codegen.gpu.code import WARP
from axgraph.ir.functions import FUNCTIONS
from axgraph.runtime.gpu.simulation.memory import KernelError, Ledger, Pointer

_SHARED_BYTES = 48 << 10
_RUN_BYTES = 16
_TYPES = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_TYPES += ["float32", "float64"]
_AS_IN_NUMPY = """negative absolute floor ceil rint sqrt exp expm1 log log1p sin cos tanh add
    subtract multiply fmod power copysign equal not_equal less less_equal greater greater_equal
    bitwise_and bitwise_or bitwise_xor""".split()  # noqa: SIM905


def _converter(name: str) -> Callable[[Any], Any]:
    return lambda x: np.array(x, name) if type(x) in (int, float) else np.asarray(x).astype(name)


def _divide(x: Any, y: Any) -> Any:
    """Integers round towards zero."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _advance(start: Any, index: Any, factor: int) -> Any:
    return start + index * factor


def _add_outer(mask: int | None, tile: Any, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    factors = down[..., :, None], across[..., None, :]
    outer = np.multiply(*factors)
    if mask is not None:
        outer = np.where(factors[mask] == 0, 0, outer)
    return tile + outer.reshape(*outer.shape[:2], -1)


PURE: dict[str, Any] = {
    **{name: _converter(name) for name in _TYPES},
    **{name: getattr(np, name) for name in _AS_IN_NUMPY},
    "inf": np.inf,
    "erf": lambda x: FUNCTIONS["erf"].evaluate(np.asarray(x)),
    "divide": _divide,
    "where": np.where,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "reinterpret": lambda x, like: np.asarray(x).view(like.dtype),
    "advance": _advance,
    "moved": Pointer.moved,
    "above": np.floor_divide,
    "within": np.mod,
    "lanes": lambda count: np.arange(count, dtype=np.int32).reshape(1, 1, count),
    "spread": lambda x, count: np.full((1, 1, count), x),
    "lower_half": lambda pack: pack[..., : pack.shape[-1] // 2],
    "upper_half": lambda pack: pack[..., pack.shape[-1] // 2 :],
    "multiply_add": lambda x, y, z: x * y + z,
    "add_outer": partial(_add_outer, None),
    "add_outer_by_rows": partial(_add_outer, 0),
    "add_outer_by_columns": partial(_add_outer, 1),
}


class Blocks:
    """The rest of the vocabulary, for the blocks with these `numbers`."""

    def __init__(self, numbers: range, threads: int, ledgers: list[Ledger]) -> None:
        self._thread = np.arange(threads, dtype=np.int32).reshape(1, -1, 1)
        self._block = np.array(numbers, np.int32).reshape(-1, 1, 1)
        self._ids = self._block * np.int32(threads) + self._thread
        self._ledgers = list(ledgers)
        self._shared_bytes = 0

    def vocabulary(self) -> dict[str, Any]:
        cuda = SimpleNamespace(
            threadIdx=SimpleNamespace(x=self._thread),
            blockIdx=SimpleNamespace(x=self._block),
            syncthreads=self.syncthreads,
        )
        methods: list[Any] = [self.shared, self.load, self.load_run, self.store, self.store_alike]
        methods += [self.atomic_add, self.shuffle_xor]
        extremes = {
            f"atomic_{function.__name__}": partial(self._atomic_extreme, function)
            for function in (np.maximum, np.minimum)
        }
        return {**PURE, "cuda": cuda, **extremes, **{f.__name__: f for f in methods}}

    def syncthreads(self) -> None:
        for ledger in self._ledgers:
            ledger.at_barrier()

    def shared(self, like: np.ndarray, size: int) -> Pointer:
        self._shared_bytes += size * like.itemsize
        if self._shared_bytes > _SHARED_BYTES:
            raise KernelError(f"a block asks for {self._shared_bytes} bytes of shared memory")
        blocks = len(self._block)
        array = np.full(blocks * size * like.itemsize, 0xFF, np.uint8).view(like.dtype)
        self._ledgers.append(Ledger(array.size, self._thread.size, is_shared=True))
        origins = np.arange(blocks).reshape(-1, 1, 1) * size
        return Pointer(array, origins, size, self._ledgers[-1], is_written=True)

    def load(self, pointer: Pointer, at: np.ndarray, live: Any) -> np.ndarray:
        at = pointer.locate(at, live)
        if pointer.ledger is not None:
            pointer.ledger.reads.append(self._of_the_live(live, at)[:2])
        values = pointer.array[at]
        return values if live is True else np.where(live, values, values.dtype.type(0))

    def load_run(self, pointer: Pointer, at: np.ndarray, count: int) -> np.ndarray:
        if (at % min(count, _RUN_BYTES // pointer.array.itemsize)).any():
            raise KernelError("a misaligned run")
        return self.load(pointer, at + PURE["lanes"](count), True)

    def store(self, pointer: Pointer, at: np.ndarray, value: Any, live: Any) -> None:
        ledger, (threads_at, values) = self._writing(pointer, at, value, live)
        ledger.writes.append(threads_at)
        pointer.array[threads_at[0]] = values

    def atomic_add(self, pointer: Pointer, at: np.ndarray, value: Any, live: Any) -> None:
        ledger, (threads_at, values) = self._writing(pointer, at, value, live)
        ledger.reads.append(threads_at)  # like reads, they get on with each other but no store
        np.add.at(pointer.array, threads_at[0], values)

    def store_alike(self, pointer: Pointer, at: np.ndarray, value: Any, live: Any) -> None:
        ledger, (threads_at, values) = self._writing(pointer, at, value, live)
        ledger.reads.append(threads_at)
        pointer.array[threads_at[0]] = values
        if pointer.array[threads_at[0]].tobytes() != values.tobytes():
            raise KernelError("a race between threads that write different values")

    def _atomic_extreme(
        self, function: np.ufunc, pointer: Pointer, at: np.ndarray, value: Any, live: Any
    ) -> None:
        if value.dtype.kind not in "iu" or value.dtype.itemsize < 4:
            raise KernelError(f"there is no atomic {function.__name__} of {value.dtype}")
        as_stored = np.asarray(value).view(pointer.array.dtype)
        ledger, (threads_at, values) = self._writing(pointer, at, as_stored, live)
        ledger.reads.append(threads_at)
        function.at(pointer.array.view(value.dtype), threads_at[0], values.view(value.dtype))

    def shuffle_xor(self, value: Any, distance: int) -> np.ndarray:
        if not 0 < distance < WARP:
            raise KernelError("a shuffle reaches outside its warp")
        return np.broadcast_arrays(value, self._ids)[0][:, self._thread.ravel() ^ distance]

    def _writing(
        self, pointer: Pointer, at: np.ndarray, value: Any, live: Any
    ) -> tuple[Ledger, Any]:
        if pointer.ledger is None or not pointer.is_written:
            raise KernelError("a write through a pointer that is only for reading")
        if value.dtype != pointer.array.dtype:
            raise KernelError(f"a {value.dtype} is written to a buffer of {pointer.array.dtype}")
        at, threads, values = self._of_the_live(live, pointer.locate(at, live), value)
        return pointer.ledger, ((at, threads), values)

    def _of_the_live(self, live: Any, at: np.ndarray, *others: Any) -> tuple[Any, ...]:
        """Flat arrays of the positions, the threads and the `others`."""
        live, *arrays = np.broadcast_arrays(live, at, self._ids, *others)
        return tuple(array[live] for array in arrays)
