"""What a transformer needs from the code that holds its state and runs its programs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from axgraph.graph import Op
from axgraph.graph.dtypes import as_dtype
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Program
from axgraph.plan.ranks import Ranks


class Timing(NamedTuple):
    """What one kernel took over one call. `origins` are the user's ops that it serves."""

    kernel: str
    origins: tuple[Any, ...]
    launches: int
    seconds: float
    flops: int


class Executable(ABC):
    """A program, ready to run at the lengths that it admits. The transformer serialises all calls.

    The feeds' `shapes` are set before `run`, `profile` and `explain`. A `try_run` that takes others
    than those must change them.
    """

    shapes: Sequence[Shape] = ()

    @abstractmethod
    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run once, and return fresh row-major arrays, or raise `Fault`.

        Each feed has its input's shape and dtype, is row-major and aligned, and is only read.
        """

    def try_run(self, feeds: tuple[Any, ...]) -> list[np.ndarray] | None:
        """Run if the caller's own values are just what `run` takes; otherwise return None.

        This lets a back end check the feeds faster than Python can.
        """
        return None

    def exchanges(self) -> list[Any]:
        """Something that describes each of its collectives, in the order in which they run."""
        return []

    @abstractmethod
    def explain(self) -> str:
        """What a call does, as text."""

    @abstractmethod
    def profile(self, feeds: Sequence[np.ndarray]) -> list[Timing]:
        """Run as `run` does, state writes included, timing each kernel."""


class Backend(ABC):
    """Owns the memory of slots, which all of its executables share.

    `ranks` is set before any program with a `Collective` is compiled. Only one that
    `takes_symbols` gets programs with symbolic sizes; any other gets one for each set of shapes.
    """

    ranks: Ranks | None = None
    factors: np.dtype | None = None
    """What float32 products are to round their operands to, if anything."""

    takes_symbols = False
    verify = False
    """Whether to check each stage of compiling: see `axgraph.verify`."""

    @abstractmethod
    def compile(self, program: Program) -> Executable:
        """Prepare a program that the optional passes have already seen."""

    def lay_out(self, slots: Sequence[Slot], program: Callable[[], Program]) -> None:  # noqa: B027
        """Let `program()` choose how `slots` lie in memory, whatever the first call's lengths."""

    @abstractmethod
    def read(self, slot: Slot) -> np.ndarray:
        """A fresh row-major copy of the slot's value."""

    @abstractmethod
    def write(self, slot: Slot, value: np.ndarray) -> None:
        """Copy in a value of the slot's shape and dtype."""

    def device_array(self, value: Any, op: Op) -> Any:
        """An object with a `shape` that executables read for `op` where it lies, or None."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Free threads and scratch memory. The state stays."""


PRECISIONS = ("float32", "bfloat16")


def factors_for(precision: Any) -> np.dtype | None:
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise ValueError(f'precision must be "float32" or "bfloat16", not {precision!r}')
    return None if precision == "float32" else as_dtype(precision)
