"""An executable for tensors that are someone else's, such as PyTorch's."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress

from axgraph.ir.indexing import Shape
from axgraph.ir.nodes import Slot
from axgraph.ir.symbolic import value_of
from axgraph.plan.steps import Buffer
from axgraph.transformers.cpu.executable import CPUExecutable, accepted


class BorrowingExecutable(CPUExecutable):
    """Each call is given the addresses of its feeds, its state and its results.

    Nothing about them is checked. State lies as the artifact's `layouts` say, and all else is
    row-major. What the call writes must not overlap anything else that it is given.
    """

    _takes_addresses = True

    @property
    def _borrowed(self) -> Sequence[Buffer]:
        return [buffer for buffer in self._scheduled.buffers if buffer.kind == "state"]

    @property
    def slots(self) -> list[Slot]:
        """The state that it uses."""
        return [buffer.source for buffer in self._borrowed]

    @property
    def read_feeds(self) -> list[int]:
        """The positions of the feeds that it uses."""
        return [buffer.source for buffer in self._scheduled.buffers if buffer.kind == "input"]

    def results_for(self, shapes: Sequence[Shape]) -> list[tuple[Shape, int]]:
        """Each result's shape and its size in bytes, in a call with feeds of these `shapes`."""
        values = self._symbols.values(shapes, self._result_sizes) if self._symbols else []
        number = {size: value_of(size, values) for size in self._result_sizes}.__getitem__
        return [(tuple(map(number, shape)), number(nbytes)) for shape, nbytes in self._results]

    @cached_property
    def _results(self) -> list[tuple[Shape, int]]:
        return [(x.shape, x.nbytes) for x in self._plan.results]

    @cached_property
    def _result_sizes(self) -> set[int]:
        return {size for shape, nbytes in self._results for size in (*shape, nbytes)}

    def fed_lengths(self, shapes: Sequence[Shape]) -> list[int]:
        return list(compress(chain(*shapes), self._is_fed))

    def run_at(self, words: Sequence[int], shapes: Sequence[Shape]) -> None:
        """`words` has the addresses of feeds, `slots` and results, and then the `fed_lengths`."""
        given = struct.pack(f"{len(words)}q", *words)
        if self.try_run(given) is None:
            if self._workspace.is_busy:
                raise RuntimeError("a compiled function was called amid the call of another")
            self._prepare(shapes)
            accepted(self.try_run(given))
