"""Ending a job in which a rank does not come to join. This file also runs as a script.

A launcher overlooks a process that merely exits, and the other ranks would wait in `MPI_Init` for
ever. So a rank is watched while it joins. That takes a process, since `MPI_Init` holds the GIL.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

# The process of MPICH's or Open MPI's launcher on each host, whose children are the ranks.
_PROXIES = "hydra_pmi_proxy", "prterun", "prte", "prted"
_SECONDS_BETWEEN_LOOKS = 1


@contextlib.contextmanager
def watched(seconds: float, rank: int | None, ranks: int, ranks_here: int) -> Iterator[None]:
    """This process is killed if the block takes longer, or a rank of this host has exited."""
    settings = json.dumps([os.getpid(), seconds, rank, ranks, ranks_here])
    command = [sys.executable, "-P", __file__, settings]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _watch(process: int, seconds: float, rank: int | None, ranks: int, ranks_here: int) -> None:
    deadline = time.monotonic() + seconds
    time.sleep(min(_SECONDS_BETWEEN_LOOKS, seconds))  # most jobs have been joined by now
    import psutil

    def is_alive(child: psutil.Process) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE
        return False

    def end(reason: str) -> None:
        print(reason, file=sys.stderr, flush=True)
        own.kill()  # the launcher does notice a signal

    with contextlib.suppress(psutil.Error):
        own = psutil.Process(process)
        proxy = next((parent for parent in own.parents() if parent.name() in _PROXIES), None)
        while is_alive(own):
            if proxy is not None and sum(map(is_alive, proxy.children())) < ranks_here:
                return end("A rank has exited without joining the job, which ends it.")
            if time.monotonic() >= deadline:
                waiting = {rank, *_waiting_here(own)}
                return end(_timeout(seconds, [k for k in range(ranks) if k not in waiting]))
            time.sleep(min(_SECONDS_BETWEEN_LOOKS, seconds))


def _waiting_here(own: Any) -> Iterator[int]:
    """The ranks beside this one that have come to join, as their own watchers show."""
    import psutil

    for other in own.parent().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if (command := other.cmdline())[2:3] == [__file__]:
                yield json.loads(command[3])[2]


def _timeout(seconds: float, unseen: list[int]) -> str:
    who = f"One or more of the ranks {unseen} have" if unseen else "A rank has"
    return (
        f"{f'Rank {unseen[0]} has' if len(unseen) == 1 else who} not joined the job within "
        f"join_timeout={seconds:g} seconds, which ends it. Look for a script that has exited, or a "
        "host that cannot be reached. If it is merely slow to start, raise join_timeout."
    )


if __name__ == "__main__":
    _watch(*json.loads(sys.argv[1]))
