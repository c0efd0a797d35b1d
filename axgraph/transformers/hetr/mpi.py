"""Everything that touches mpi4py: the job's communicator, and its collectives on memory."""

from __future__ import annotations

import ctypes
import itertools
import math
import os
import time
from functools import partial
from typing import Any

import numpy as np

from axgraph import extras
from axgraph.plan.steps import Exchange
from axgraph.transformers.hetr.heartbeat import Heartbeat

_OPERATIONS = {
    "add": "SUM",
    "multiply": "PROD",
    "maximum": "MAX",
    "minimum": "MIN",
    "scatter": "SUM",
}
_NATIVE_CALLS = "MPI_Iallreduce", "MPI_Iallgatherv", "MPI_Ireduce_scatter", "MPI_Test", "MPI_Wait"
_SPINNING_SECONDS = 2e-3
_LONGEST_NAP = 0.02

# Windows has no `sched_yield`. A sleep of 0 does the same there, but takes far longer on Linux.
_yield_core = getattr(os, "sched_yield", partial(time.sleep, 0))


class World:
    """All ranks of the job, on a communicator that the user's own MPI calls cannot disturb."""

    def __init__(self) -> None:
        self._mpi = mpi = extras.require("mpi4py.MPI", "mpi", "Running on several ranks")
        self._comm = mpi.COMM_WORLD.Dup()
        self._comm.Set_errhandler(mpi.ERRORS_ARE_FATAL)  # native calls have nobody to raise to
        self._objects = extras.require("mpi4py.util.pkl5", "mpi", "MPI").Intracomm(self._comm)
        self._library = ctypes.CDLL(mpi.__file__)  # finds the symbols of the MPI that it links
        self._layouts: dict[tuple[int, ...], np.ndarray] = {}  # native calls hold their addresses
        self._tags = np.zeros((2, 2), np.int64)
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()

    def all_equal(self, tag: int) -> bool:
        """Wait for all ranks, and say whether they came with this tag. A long wait is a sleep."""
        own, highest = self._tags
        own[:] = tag, -tag
        request, began = self._comm.Iallreduce(own, highest, self._mpi.MAX), time.monotonic()
        while not request.Test():
            waited = time.monotonic() - began
            if waited > _SPINNING_SECONDS:
                time.sleep(min(waited / 50, _LONGEST_NAP))
            else:
                _yield_core()
        return bool(highest[0] == -highest[1])

    def from_first(self, value: Any) -> Any:
        return self._objects.bcast(value)

    def from_all(self, value: Any) -> list[Any]:
        return self._comm.allgather(value)

    def on_this_host(self, value: Any) -> tuple[int, list[Any]]:
        """This rank's place among those of its host, and the value of each of them."""
        host = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        found = host.Get_rank(), host.allgather(value)
        host.Free()
        return found

    def heartbeat(self, seconds: float) -> Heartbeat | None:
        """All ranks call it. One host needs none, and a library without threads can have none."""
        _, here = self.on_this_host(None)
        has_threads = all(self.from_all(self._mpi.Query_thread() == self._mpi.THREAD_MULTIPLE))
        return (
            Heartbeat(self._comm.Dup(), seconds) if has_threads and len(here) < self.size else None
        )

    def abort(self) -> None:
        self._mpi.COMM_WORLD.Abort(1)

    @property
    def is_running(self) -> bool:
        return not self._mpi.Is_finalized()

    def exchange(
        self, function: str, counts: tuple[int, ...], source: np.ndarray, target: np.ndarray
    ) -> None:
        sent, received = (x.reshape(-1).view(np.uint8) for x in (source, target))
        kind = self._datatype(function, target.dtype)
        if function == "gather":
            sizes, starts = self._layout(counts, target.shape).tolist()
            self._comm.Allgatherv([sent, kind], [received, sizes, starts, kind])
        elif function == "scatter":
            sizes, _ = self._layout(counts, source.shape).tolist()
            self._comm.Reduce_scatter([sent, kind], [received, kind], sizes, self._mpi.SUM)
        else:
            self._comm.Allreduce([sent, kind], [received, kind], self._operation(function))

    def native_words(self, step: Exchange) -> dict[str, int]:
        source, target = step.source.buffer, step.target.buffer
        assert source is not None and target is not None
        words = {name: self._address(name) for name in _NATIVE_CALLS}
        words["datatype"] = _handle(self._datatype(step.function, target.dtype))
        words["communicator"] = _handle(self._comm)
        if step.function != "gather":
            words["operation"] = _handle(self._operation(step.function))
        if step.counts:
            layout = self._layout(step.counts, target.shape)
            words["sizes"], words["starts"] = (row.ctypes.data for row in layout)
        return words

    def _address(self, name: str) -> int:
        return ctypes.cast(self._library[name], ctypes.c_void_p).value or 0

    def _operation(self, function: str) -> Any:
        return getattr(self._mpi, _OPERATIONS[function])

    def _datatype(self, function: str, dtype: np.dtype) -> Any:
        """What is only moved travels as integers of its width."""
        if function != "gather" and dtype.kind == "f":
            return self._mpi.FLOAT if dtype.itemsize == 4 else self._mpi.DOUBLE
        return getattr(self._mpi, f"{'U' * (dtype.kind == 'u')}INT{8 * dtype.itemsize}_T")

    def _layout(self, counts: tuple[int, ...], whole: tuple[int, ...]) -> np.ndarray:
        """How many elements of the `whole` each rank's shard has, and where they lie."""
        sizes = tuple(count * math.prod(whole[1:]) for count in counts)
        if sizes not in self._layouts:
            starts = tuple(itertools.accumulate(sizes[:-1], initial=0))
            self._layouts[sizes] = np.array([sizes, starts], np.intc)
        return self._layouts[sizes]


def _handle(thing: Any) -> int:
    """What C code knows an MPI object by, an `int` or a pointer, as a signed word."""
    return ctypes.c_int64(thing.handle).value
