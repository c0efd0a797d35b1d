"""Processors, as far as schedules and emitted code depend on them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

LINE_BYTES = 64
_ARM = ("aarch64", "arm64")


class Machine(NamedTuple):
    """`name` is the family of vector unit; `triple`, `cpu` and `features` are LLVM's terms."""

    name: str
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cache_bytes: int = 1 << 20  # of one core's second level
    first_cache_bytes: int = 32 << 10
    cache_bytes_a_cycle: int = 24  # that one core reads or writes in its second level
    memory_bytes_a_cycle: int = 7  # and beyond that
    signal_cycles: int = 1250  # for one core to hand work to another, and to hear that it is done
    launch_cycles: int = 20

    def lanes(self, dtype: np.dtype) -> int:
        return self.vector_bytes // dtype.itemsize

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(_ARM)


class Accelerator(NamedTuple):
    """A GPU. The rest describes one of its `processors`, and has not changed from A100 to H100."""

    processors: int
    register_bytes: int = 256 << 10  # that one block may have
    nearest_cache_bytes: int = 128 << 10  # its L1 cache has at least so many
    threads: int = 1024  # in a block, at most
    elements_a_launch: int = 4096  # that it computes and stores in the time of a launch
    terms_an_element: int = 4  # of a product, for the cost of one such element
    tiled_terms_an_element: int = 256  # the same, with the operands in shared memory
    cache_bytes: int = 32 << 20  # of the whole device


FAMILIES = {
    machine.name: machine
    for machine in (
        Machine("avx512", "x86_64-unknown-linux-gnu", "x86-64-v4", "", 64, 32),
        Machine("avx2", "x86_64-unknown-linux-gnu", "x86-64-v3", "", 32, 16),
        Machine("neon", "aarch64-unknown-linux-gnu", "", "", 16, 32),
        Machine("generic", "", "", "", 16, 16),
    )
}
"""A typical member of each family, best first. A plan for any can be made on any host."""
