"""Starts MPI jobs on this machine, by MPIEXEC, or else by the mpiexec that lies beside Python."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parent.parent


def _program():
    beside = shutil.which("mpiexec", path=Path(sys.executable).parent)
    return os.environ.get("MPIEXEC") or beside or "mpiexec"


def is_open_mpi():
    return "HYDRA" not in subprocess.check_output([_program(), "--version"], text=True)


def mpiexec():
    freely = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    return [_program(), *(freely if is_open_mpi() else [])]


def launch(ranks, *arguments, seconds=600, on_hosts=False):
    """Run Python with `arguments` on every rank; return the exit status and all the output."""
    start = [sys.executable, HERE / "hosts.py"] if on_hosts else [*mpiexec(), "-n"]
    settings = {"OPENBLAS_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with subprocess.Popen(
        [*start, str(ranks), sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, HERE]))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output, _ = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            job.send_signal(signal.SIGKILL if on_hosts else signal.SIGTERM)  # which ends the ranks
            output, _ = job.communicate()
            raise AssertionError(f"the job hung:\n{output}") from None
    return job.returncode, output
