"""`Target`: the hardware, the user's options, and the thresholds that follow from them."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from axgraph.ir.symbolic import typical
from axgraph.target.machine import FAMILIES, Accelerator, Machine


@dataclass(frozen=True)
class Target:
    """With the program, it is all that an artifact depends on.

    Attributes:
        machine: The processor; with a `device`, it is not asked about.
        threads: How many share a kernel.
        device: The GPU that runs the kernels, if any does.
        passes: The optional rewrites, as names or as the user's own functions.
        factors: What float32 products are to round their operands to, if anything.
        check_nans: Whether the program is to check each op for a NaN or an infinity.
        winograd: Whether convolutions may use Winograd's method.
        epilogues: Whether elementwise work may follow a product in its kernel.
        guards: Whether a plan may rest on what it checks as it runs, since its caller can fall
            back on one that does not.
        verify: Whether each step is checked: see `axgraph.verify`.
    """

    machine: Machine = FAMILIES["generic"]
    threads: int = 1
    device: Accelerator | None = None
    passes: tuple[str | Callable[[Any], Any], ...] = ()
    factors: np.dtype | None = None
    check_nans: bool = False
    winograd: bool = True
    epilogues: bool = True
    guards: bool = False
    verify: bool = field(default_factory=lambda: os.environ.get("AXGRAPH_VERIFY") == "1")

    # Which kernels the emitter can write

    @property
    def folding_matmuls(self) -> bool:
        """A product's kernel may add its result into overlapping windows."""
        return self.device is None

    @property
    def mixed_reductions(self) -> bool:
        """One kernel may reduce along several different sets of dimensions."""
        return self.device is None

    @property
    def prefixes(self) -> bool:
        """An associative scan may be a step of its own."""
        return self.device is None

    @property
    def narrow_matmuls(self) -> bool:
        """A product's kernel converts its operands, and may multiply integers."""
        return self.device is None

    @property
    def side_sums(self) -> bool:
        """A kernel that scatters rows can itself sum apart those that meet."""
        return self.device is None

    @property
    def strided_calls(self) -> bool:
        """A custom call may use its operands where they lie, if its function can."""
        return self.device is None

    @property
    def largest_kernel(self) -> int:
        """The most operations that are fused; it bounds compile time and register pressure."""
        return 160 if self.device is None else 120

    # Memory

    @property
    def beyond_cache(self) -> int:
        """The bytes of a tensor that surely does not stay in cache."""
        return self.device.cache_bytes if self.device else 2 * self.machine.cache_bytes

    @property
    def within_cache(self) -> int:
        """The bytes of one that is still there when it is read back, beside a few others."""
        return self.machine.cache_bytes // 4

    # Time, in cycles

    @property
    def rate(self) -> int:
        """The float32 operations of a core in a cycle."""
        return 2 * self.machine.vector_bytes // 4

    @property
    def meeting(self) -> float:
        """What it costs all threads to begin and end a kernel together."""
        return self.machine.signal_cycles * math.log2(max(self.threads, 2))

    @property
    def worth_sharing(self) -> float:
        """Below this, one thread is done with a kernel sooner than all are."""
        return self.meeting / (1 - 1 / max(self.threads, 2))

    @property
    def worth_tiling(self) -> float:
        """Below this, no band begins at a step."""
        return 8 * self.machine.signal_cycles

    @property
    def smallest_launch(self) -> float:
        """A tile's kernels should be this long, for their calls and loops' ends not to count."""
        return 150 * self.machine.launch_cycles

    def elapsed(self, cycles: float, tasks: int) -> float:
        """From the start to the end of a launch that would take one thread so many `cycles`."""
        tasks = typical(tasks)
        if self.threads == 1 or tasks == 1 or cycles < self.worth_sharing:
            return cycles
        return cycles * -(-tasks // self.threads) / tasks + self.meeting
