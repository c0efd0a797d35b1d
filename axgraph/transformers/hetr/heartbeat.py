"""Noticing a host that has lost its power or its link. MPI would wait for it for ever.

Each rank has a thread that signals to the next rank, and listens to the one before. So a rank that
is merely busy, as in compiling or in loading data, is never taken for lost.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from typing import Any

import numpy as np

_SECONDS_A_BEAT = 0.5
_GOES_ON, _LEAVES = 1, 0


class Heartbeat:
    """`comm` is an MPI communicator of its own. After `seconds` of silence the process ends."""

    def __init__(self, comm: Any, seconds: float) -> None:
        self._comm, self.seconds = comm, seconds
        rank, size = comm.Get_rank(), comm.Get_size()
        self._before, self._next = (rank - 1) % size, (rank + 1) % size
        self._is_leaving = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="axgraph heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """All ranks call it. It leaves no message under way, as MPI requires at its end."""
        self._is_leaving.set()
        self._thread.join()

    def _beat(self) -> None:
        comm, said, heard = self._comm, np.array([_GOES_ON]), np.array([_GOES_ON])
        sending, receiving = comm.Isend(said, self._next), comm.Irecv(heard, self._before)
        silence = 0.0  # counted in pauses, so that a time for which all were suspended is left out
        while receiving is not None or said[0] == _GOES_ON:
            if self._is_leaving.wait(_SECONDS_A_BEAT):
                threading.Event().wait(pause := _SECONDS_A_BEAT / 50)
            else:
                pause = _SECONDS_A_BEAT
            if said[0] == _GOES_ON and sending.Test():
                said[0] = _LEAVES if self._is_leaving.is_set() else _GOES_ON
                sending = comm.Isend(said, self._next)
            silence += pause
            while receiving is not None and receiving.Test():
                silence = 0.0
                receiving = comm.Irecv(heard, self._before) if heard[0] == _GOES_ON else None
            if silence > self.seconds:
                self._end()
        sending.Wait()

    def _end(self) -> None:
        print(
            f"Rank {self._comm.Get_rank()} has not heard from rank {self._before} within "
            f"silence_timeout={self.seconds:g} seconds, which ends the job. "
            "A host or a link is down.",
            file=sys.stderr,
            flush=True,
        )
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))  # an abort needs the link
