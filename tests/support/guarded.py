"""Memory between pages that no one may touch, so that a kernel which strays stops the process."""

import ctypes
import math
import mmap
from types import SimpleNamespace

import numpy as np

from axgraph.compiler import pipeline
from axgraph.ir.instances import at_values
from axgraph.plan.dims import round_up
from axgraph.plan.steps import buffers_of
from axgraph.runtime.cpu import entry, pool, storage
from axgraph.transformers.cpu import executable

_PROTECT = ctypes.CDLL(None).mprotect
_PROTECT.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_MARGIN = 16 * mmap.PAGESIZE


def guarded(array, at_end=True):
    """A copy that ends, or else begins, just where such a page does. Its other side is poisoned."""
    array = np.asarray(array)
    room = math.ceil(array.nbytes / mmap.PAGESIZE) * mmap.PAGESIZE
    raw = np.frombuffer(mmap.mmap(-1, room + 2 * _MARGIN), np.uint8)
    raw[_MARGIN:][:room] = 255
    for start in (0, _MARGIN + room):
        assert _PROTECT(raw.ctypes.data + start, _MARGIN, 0) == 0
    start = _MARGIN + (room - array.nbytes) * at_end
    copy = raw[start:][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def fence_scratch(monkeypatch):
    """From now on each of `cpu`'s results and scratch buffers ends at such a page, in each call."""
    ends, run = {}, executable.CPUExecutable.run

    def apart(steps, kept, alignment, elsewhere):
        offsets, end = {}, 0
        for buffer in dict.fromkeys([*buffers_of(steps), *kept]):
            if buffer.kind == "scratch" and buffer not in elsewhere:
                end += round_up(buffer.nbytes, mmap.PAGESIZE) + mmap.PAGESIZE
                offsets[buffer] = end - mmap.PAGESIZE - buffer.nbytes
                ends[buffer] = end - mmap.PAGESIZE
        return offsets, end

    def fenced_run(self, feeds):
        self._make_room(self._workspace, [x.shape for x in feeds])
        arena = int(self._workspace.pool.words[pool.ARENA])
        own = [ends[buffer] for buffer in self._scheduled.buffers if buffer in ends]
        pages = [arena + end for end in at_values(own, self._values([x.shape for x in feeds]))]
        for page in pages:
            assert _PROTECT(page, mmap.PAGESIZE, 0) == 0
        try:
            return run(self, feeds)
        finally:
            self.unload()  # so that the next call comes this way too
            for page in pages:
                _PROTECT(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE)

    def poisoned(shape, dtype):
        nbytes = int(np.prod(shape)) * dtype.itemsize
        return guarded(np.full(nbytes, 255, np.uint8), at_end=False).view(dtype).reshape(shape)

    results = {"empty": lambda shape, dtype: guarded(np.empty(shape, dtype))}
    monkeypatch.setattr(entry, "np", SimpleNamespace(**vars(np) | results))
    monkeypatch.setattr(storage, "aligned_zeros", poisoned)
    monkeypatch.setattr(pipeline, "assign_offsets", apart)
    monkeypatch.setattr(executable.CPUExecutable, "run", fenced_run)
