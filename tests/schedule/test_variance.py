"""A large tensor's mean and variance come from one pass, and lose no accuracy by it."""

from dataclasses import replace

import numpy as np
import pytest
from plans import program_of

import axgraph as ng
from axgraph.codegen.cpu.schedule import TARGET
from axgraph.plan.planner import make_plan
from axgraph.plan.steps import Tiled, leaves
from axgraph.schedule.costs import Costs
from axgraph.schedule.machine import FAMILIES
from axgraph.schedule.tiling import tile
from axgraph.transformers import allocate_transformer

SHAPE = (24, 4001, 48)
PIXELS = ["N", "P"]


def images(batch=SHAPE[0]):
    return ng.placeholder({"N": batch, "P": SHAPE[1], "C": SHAPE[2]})


def test_one_band_reads_the_tensor():
    x = images()
    program = program_of([ng.variance(x, over=PIXELS)], x)
    plan = make_plan(program, replace(TARGET, cache_bytes=1 << 21), {})
    readers = [
        step
        for step in tile(plan, Costs(FAMILIES["avx512"], 2)).steps
        if any(x.buffer is plan.inputs[0] for leaf in leaves([step]) for x in leaf.accesses)
    ]
    assert [type(step) for step in readers] == [Tiled]


@pytest.mark.parametrize("batch", [SHAPE[0], None])
def test_far_from_zero_and_with_samples_that_differ(batch):
    rng = np.random.default_rng(0)
    data = 1000 + rng.normal(size=SHAPE) + 3 * rng.normal(size=(SHAPE[0], 1, SHAPE[2]))
    data[..., 0], data[3, 5, 1], data[7, 9, 2] = 0.1, np.inf, np.nan
    data, x = data.astype(np.float32), images(batch)
    variance = ng.variance(x, over=PIXELS)
    results = [ng.mean(x, over=PIXELS), variance, ng.deriv(ng.sum(variance), x)]
    mean, found, gradient = allocate_transformer("cpu").computation(results, x)(data)
    with np.errstate(invalid="ignore"):
        exact = data.astype(np.float64)
        np.testing.assert_allclose(mean, exact.mean((0, 1)), rtol=1e-5)
        np.testing.assert_allclose(found, exact.var((0, 1)), rtol=1e-5, atol=1e-12)
        slope = 2 * (exact - exact.mean((0, 1))) / exact[..., 0].size
    assert found[0] >= 0
    np.testing.assert_allclose(gradient[..., 3:], slope[..., 3:], atol=1e-5 * slope[..., 3:].max())
