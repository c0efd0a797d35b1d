"""What the environment says about an MPI launcher that started this process."""

from __future__ import annotations

import atexit
import os
import signal
import sys

_JOB_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_RANKS = ("PMI_RANK", "PMIX_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID")
_OTHER_SIGNS = ("PMI_RANK", "PMI_PORT", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")


def processes() -> int:
    """How many the launcher started, or 1 if none says."""
    return _first_number(_JOB_SIZES) or 1


def rank() -> int | None:
    """This process's number among those, if the launcher says."""
    return _first_number(_RANKS)


def _first_number(names: tuple[str, ...]) -> int | None:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def is_launched() -> bool:
    return processes() > 1 or any(name in os.environ for name in _OTHER_SIGNS)


def ranks_here() -> int:
    """How many processes MPICH's or Open MPI's launcher started on this host; otherwise 0."""
    return _first_number(("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")) or 0


def report_early_failures() -> None:
    """For a process that has chosen hetr: have an uncaught exception end a job not yet joined.

    MPICH's launcher overlooks a process that merely exits, but notices a signal. Within one host
    there is no need, since the ranks that wait there watch their neighbours.
    """
    if 0 < ranks_here() < processes():
        atexit.register(_die_if_failed, os.getpid())


def _die_if_failed(process: int) -> None:
    if hasattr(sys, "last_value") and os.getpid() == process:
        sys.stdout.flush()
        sys.stderr.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
