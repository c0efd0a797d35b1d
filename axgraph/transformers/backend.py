"""What a transformer needs from the code that holds its state and runs its programs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from axgraph.graph import Op
from axgraph.graph.dtypes import as_dtype
from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Slot
from axgraph.ir.program import Layouts, Program
from axgraph.ir.remarks import Declined
from axgraph.plan.ranks import Ranks
from axgraph.target import Target
from axgraph.transformers.summary import Estimate


class Timing(NamedTuple):
    """What one kernel took over one call. `origins` are the user's ops that it serves."""

    kernel: str
    origins: tuple[Any, ...]
    launches: int
    seconds: float
    flops: int


class Executable(ABC):
    """A program, ready to run at the lengths that it admits. The transformer serialises all calls.

    The feeds' `shapes` are set before any of its methods is called. A `try_run` that takes others
    than those must change them. Making one allocates no memory for its tensors.
    """

    shapes: Sequence[Shape] = ()
    declined: Sequence[Declined] = ()
    is_guarded = False
    """If so, a call may raise `Fault` with `FAILED_GUARD`, and is to be made without guards."""

    @property
    def is_outdated(self) -> bool:
        """Whether the state now lies otherwise than it expects, so that it must be made again."""
        return False

    @abstractmethod
    def run(self, feeds: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Run once, and return fresh row-major arrays, or raise `Fault`.

        Each feed has its input's shape and dtype, is row-major and aligned, and is only read.
        """

    def try_run(self, feeds: Any) -> list[np.ndarray] | None:
        """Run if the caller's own values are just what `run` takes; otherwise return None.

        This lets a back end check the feeds faster than Python can.
        """
        return None

    def exchanges(self) -> list[Any]:
        """Something that describes each of its collectives, in the order in which they run."""
        return []

    @abstractmethod
    def explain(self) -> tuple[str, str]:
        """For people: a line on what runs it, and what a call does."""

    @abstractmethod
    def text(self) -> str:
        """Its plan in full, which is the same in any process."""

    @abstractmethod
    def estimates(self) -> Iterable[Estimate]:
        """The time of each piece of a call's work."""

    @abstractmethod
    def scratch_bytes(self) -> int:
        """What a call needs beyond state, feeds and results."""

    @abstractmethod
    def profile(self, feeds: Sequence[np.ndarray]) -> list[Timing]:
        """Run as `run` does, state writes included, timing each kernel."""


class Backend(ABC):
    """Owns the memory of slots, which all of its executables share.

    Attributes:
        target: The hardware that it compiles for. A transformer adds the user's options.
        ranks: Set before any program with a `Collective` is compiled.
        layouts: If it takes programs with symbolic sizes, how its slots lie in memory. Any other
            back end gets a program for each set of shapes.
    """

    target = Target()
    ranks: Ranks | None = None
    layouts: Layouts | None = None

    @abstractmethod
    def compile(self, program: Program, target: Target) -> Executable:
        """`target` is its own, with options. The optional passes have yet to see the program."""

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
