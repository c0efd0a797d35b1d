"""Every benchmark's model is planned for an H100, and looked at for what would make it slow.

Assembling a kernel takes a while, so by default only those that keep weights in registers are
checked for spills. With AXGRAPH_ALL_KERNELS=1, as under `make test-simulated`, all are.
"""

import importlib
import os
import re
import subprocess
import sys
from functools import partial
from importlib import metadata
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import axgraph.transformers as ngt
from axgraph.codegen.gpu import schedule
from axgraph.codegen.gpu.commands import Launch
from axgraph.codegen.gpu.loops import DeviceLoop
from axgraph.ir.symbolic import typical
from axgraph.plan.steps import Loop, Opaque, While, leaves
from axgraph.runtime.gpu.cuda.compiler import ptx_of
from axgraph.runtime.gpu.cuda.device import STEERING
from axgraph.transformers.base import Transformer

with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
    SUITES = {
        suite: [importlib.import_module(f"{suite}.{x}") for x in ("workloads", "with_axgraph")]
        for suite in ("blocks", "models", "variety")
    }
LONG = 8  # a block's work, in the time of a launch, beyond which it should have been divided


def assembled(code, folder):
    """What NVIDIA's assembler says about a kernel."""
    (ptxas,) = (x.locate() for x in metadata.files("nvidia-cuda-nvcc") if x.stem == "ptxas")
    (folder / "kernel.ptx").write_bytes(ptx_of(code, (9, 0)))
    command = [ptxas, "-v", "-arch=sm_90", "kernel.ptx", "-o", "kernel.cubin"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr


def spilled_bytes(code, folder):
    return int(re.search(r"(\d+) bytes spill stores", assembled(code, folder))[1])


def planned(suite, name, monkeypatch):
    workloads, module = SUITES[suite]
    made, add = [], Transformer.computation
    simulated = ngt.allocate_transformer("gpu", simulate=True, verify=False)
    monkeypatch.setattr(ngt, "allocate_transformer", lambda _: simulated)
    monkeypatch.setattr(ngt, "make_transformer", lambda: simulated)
    monkeypatch.setattr(ngt, "set_transformer_factory", lambda _: None)
    monkeypatch.setattr(
        Transformer, "computation", lambda *args: made.append(add(*args)) or made[0]
    )
    weights, (batch, *_) = workloads.make(name, workloads.SIZES[name])
    module.build(name, workloads.SIZES[name], weights, workloads.RATES[name], "gpu")
    remarks = made[0].remarks(*map(np.asarray, batch[-1] if isinstance(batch, list) else batch))
    executable = made[0]._latest().executable
    return executable._schedule(executable._from_host).commands, executable._costs, remarks


def launches_noted(monkeypatch):
    """Will map each launch to its job or band."""
    made_from = {}

    def noting(make, given, *args):
        made_from[launch := make(given, *args)] = given
        return launch

    for name in "launch_alone", "launch_band":
        monkeypatch.setattr(schedule, name, partial(noting, getattr(schedule, name)))
    return made_from


def needs_the_host(command):
    if not isinstance(command, Loop):
        return isinstance(command, Opaque) and not isinstance(command, While)
    is_steered = command.condition and not isinstance(command, DeviceLoop)
    return is_steered or any(map(needs_the_host, command.steps))


@pytest.mark.parametrize(
    ("suite", "name"), [(suite, name) for suite, (x, _) in SUITES.items() for name in x.SIZES]
)
def test_no_spill_no_idle_device_and_no_hidden_round_trip(suite, name, monkeypatch, tmp_path):
    made_from = launches_noted(monkeypatch)
    commands, costs, remarks = planned(suite, name, monkeypatch)
    launches = [x for x in leaves(commands) if isinstance(x, Launch)]
    assert launches
    for launch in launches:
        jobs = getattr(made_from[launch], "members", [made_from[launch]])
        blocks, work = typical(launch.blocks), max(costs.elements(job.kernel) for job in jobs)
        if blocks < costs.device.processors // 4 and launch.passes == 1:  # a recurrence has no more
            assert work / blocks <= LONG * costs.device.elements_a_launch, launch.sources[0].origins
    assert any(map(needs_the_host, commands)) == any(x.kind == "host" for x in remarks)
    checks_all = os.environ.get("AXGRAPH_ALL_KERNELS")
    for code in {x.code for x in launches if checks_all or getattr(made_from[x], "resident", None)}:
        assert not spilled_bytes(code, tmp_path), code.text


def test_the_kernel_that_steers_loops_needs_nothing_linked_in(tmp_path):
    assert b"cudaGraphSetConditional" in ptx_of(STEERING, (9, 0))
    assert not spilled_bytes(STEERING, tmp_path)
