"""Arrays between pages that no one may touch, so that a kernel which strays stops the process."""

import ctypes
import math
import mmap

import numpy as np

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
