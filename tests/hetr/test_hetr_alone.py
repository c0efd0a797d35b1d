"""hetr without a launcher, and how a rank chooses its device."""

import signal
import subprocess
import sys
from types import SimpleNamespace

import loky
import pytest

import axgraph as ng
from axgraph.transformers import allocate_transformer
from axgraph.transformers.hetr import device, job


def test_without_a_launcher_there_is_one_rank_and_no_mpi():
    transformer = allocate_transformer("hetr", threads=1)
    assert (transformer.rank, transformer.rank_count, transformer.share(5)) == (0, 1, slice(0, 5))
    assert transformer.on_first_rank(lambda: 3) == 3
    with ng.metadata(device="gpu", device_id=("0", "1"), parallel="N"):
        x = ng.placeholder(ng.make_axes({"N": 3}))
        total = ng.sum(x, out_axes=())
    assert transformer.computation(total, x)([1, 2, 3]) == 6
    assert "mpi4py.MPI" not in sys.modules


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "flex"}, "device must be"),
        ({"parallel": 3}, "one axis"),
        ({"threads": 0}, "threads"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        allocate_transformer("hetr", **options)


def test_a_launcher_without_mpi4py_gives_the_install_command(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .*\[mpi\]"):
        job._joined(timeout=60)


def test_a_launcher_of_another_mpi_is_refused(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    monkeypatch.setattr(job, "World", lambda: SimpleNamespace(rank=0, size=1))
    with pytest.raises(RuntimeError, match="started 4 processes"):
        job._joined(timeout=60)


FAILING = """
import atexit, sys
import numpy
before = atexit._ncallbacks(), sys.excepthook
import axgraph.transformers as ngt, axgraph.transformers.hetr
assert before == (atexit._ncallbacks(), sys.excepthook)
ngt.set_transformer_factory(ngt.make_transformer_factory(sys.argv[1]))
raise KeyError("the user's own")
"""


@pytest.mark.parametrize(
    ("name", "settings", "status"),
    [
        ("cpu", {"SLURM_STEP_NUM_TASKS": "2"}, 1),
        ("cpu", {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "1"}, 1),
        ("hetr", {"PMI_SIZE": "2", "MPI_LOCALNRANKS": "1"}, -signal.SIGTERM),
    ],
    ids=["slurm", "mpich", "hetr on two hosts"],
)
def test_only_a_process_that_chose_hetr_fails_with_a_signal(name, settings, status, monkeypatch):
    for variable, value in settings.items():
        monkeypatch.setenv(variable, value)
    done = subprocess.run([sys.executable, "-c", FAILING, name], capture_output=True, text=True)
    assert "the user's own" in done.stderr and done.returncode == status


def options_for(monkeypatch, name, place, cores_of_ranks):
    """What the device's transformer is made with, on a host whose ranks may use these cores."""
    world = SimpleNamespace(on_this_host=lambda own: (place, cores_of_ranks))
    own = cores_of_ranks[place]
    monkeypatch.setattr(device.os, "sched_getaffinity", lambda process: own, raising=False)
    monkeypatch.setattr(loky, "cpu_count", lambda only_physical_cores: len(own))
    monkeypatch.setattr(device, "gpu_count", lambda: 2)
    monkeypatch.setattr(device, "allocate_transformer", lambda name, **options: options)
    return device.open_device(name, SimpleNamespace(world=world, meet=lambda purpose: None), {})


def test_ranks_divide_only_the_cores_that_they_share(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    everything, low, high = set(range(8)), set(range(4)), set(range(4, 8))
    assert options_for(monkeypatch, "cpu", 1, [everything] * 4)["threads"] == 2
    assert options_for(monkeypatch, "cpu", 1, [low, high])["threads"] == 4
    assert options_for(monkeypatch, "cpu", 1, [low] * 5)["threads"] == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "3")  # it counts for each rank, and is not divided
    assert options_for(monkeypatch, "cpu", 1, [everything] * 2)["threads"] == 3
    assert options_for(monkeypatch, "cpu", 1, [everything] * 4)["threads"] == 2


def test_each_rank_takes_the_gpu_of_its_place_on_the_host(monkeypatch):
    chosen = [options_for(monkeypatch, "gpu", k, [{0}] * 3)["device_id"] for k in range(3)]
    assert chosen == [0, 1, 0]
