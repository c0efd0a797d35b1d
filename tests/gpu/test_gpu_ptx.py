"""The kernels compile without a driver, and float32 work stays float32."""

import re

import gpu_programs as programs
import numpy as np
import pytest
from plans import GPU, plan_of
from random_ir import Maker

from axgraph.codegen.gpu.commands import Launch
from axgraph.codegen.gpu.schedule import schedule
from axgraph.ir import build
from axgraph.plan.steps import leaves
from axgraph.runtime.gpu.cuda.compiler import ptx_of
from axgraph.schedule.costs import DeviceCosts
from axgraph.target.machine import Accelerator

# libdevice's sinf and cosf reduce arguments above 10⁵ with one float64 product, by π/2⁶⁵.
RANGE_REDUCTION = re.compile(
    r"cvt\.rn\.f64\.s64[^;]*;\s*mul\.f64[^;]*0d3BF921FB54442D19;\s*cvt\.rn\.f32\.f64"
)


def in_float32(kind, seed):
    maker = Maker(seed)
    maker.dtype = "float32"
    return getattr(maker, kind)()[0]


PROGRAMS = {
    "functions": lambda: programs.every_function("float32", programs.DTYPES[:-1])[1],
    "integers": lambda: programs.every_function("int8", ["bool", "uint64", "float32"])[1],
    "reductions": lambda: programs.every_reduction("float32")[0],
    "any and all": lambda: programs.every_reduction("bool", (3, 900))[0],
    "lookup": lambda: in_float32("lookup", 0),
    "recurrence": lambda: in_float32("recurrence", 0),
    "convolution": lambda: in_float32("convolution", 2),
}


def compiled(program, capability):
    commands = schedule(plan_of(program, GPU).steps, DeviceCosts(Accelerator(108)))
    codes = {command.code for command in leaves(commands) if isinstance(command, Launch)}
    return "\n".join(ptx_of(code, capability).decode() for code in codes)


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_float32_programs_compile_without_float64(name, capability, monkeypatch):
    if name == "convolution":
        monkeypatch.setattr(DeviceCosts, "largest_small", 0)
    ptx = compiled(PROGRAMS[name](), capability)
    assert f".target sm_{capability[0]}0" in ptx and ".entry kernel(" in ptx
    assert not re.findall(r"\w[\w.]*\.f64\b.*", RANGE_REDUCTION.sub("", ptx))
    assert name != "convolution" or ("ld.shared.v" in ptx and ".local" not in ptx)


def test_float64_programs_compile_with_it():
    assert "atom.global.add.f64" in compiled(programs.scatter("float64", 30)[0], (8, 0))
    assert "add.rn.f64" in compiled(programs.every_reduction("float64", (2, 900))[0], (8, 0))


def test_no_product_can_be_fused_with_a_sum():
    """Only an instruction that names its rounding mode is safe from that, in ptxas too."""
    maker = Maker(0)
    x, y = (maker.feed(np.ones(100, np.float32)) for _ in range(2))
    difference = build.apply("subtract", build.apply("multiply", x, y), x)
    ptx = compiled(maker.program([build.apply("add", difference, y)])[0], (9, 0))
    found = set(re.findall(r"\b(?:add|sub|mul|fma)[.\w]*\.f32", ptx))
    assert found == {"add.rn.f32", "sub.rn.f32", "mul.rn.f32"}
