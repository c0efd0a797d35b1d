"""Fusion, in-place updates and the reuse of buffers, as `explain` shows them on cpu."""

import re

import numpy as np
import pytest
from plans import plan_of, program_of

import axgraph as ng
from axgraph.optimizers import Adam, GradientDescentMomentum
from axgraph.plan import steps
from axgraph.transformers import allocate_transformer

N, F, H = ng.make_axes({"N": 64, "F": 256, "H": 512})
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20}


def explained(results):
    return allocate_transformer("cpu").computation(results, "all").explain()


def kernels(results):
    return explained(results).split("kernel: ")[1:]


def scratch_bytes(results):
    size, unit = re.search(r"\(scratch ([\d.]+) (\w+)", explained(results)).groups()
    return float(size) * UNITS[unit]


def test_a_chain_of_elementwise_ops_and_its_sum_are_one_kernel():
    x, bias = ng.placeholder([N, F]), ng.variable([F])
    total = ng.sum(ng.tanh(x + bias) * ng.exp(-x))
    (kernel,) = kernels(total)
    assert all(f"<{kind} " in kernel for kind in ("add", "tanh", "exp", "sum"))
    assert f"test_fusion_and_buffers.py:{total.location.line}" in kernel


def test_bias_and_activation_are_a_products_epilogue():
    x, w, bias = ng.placeholder([N, F]), ng.variable([F, H]), ng.variable([H])
    (kernel,) = kernels(ng.relu(ng.dot(x, w) + bias))
    assert kernel.startswith("product")


def test_bias_and_activation_are_a_convolutions_epilogue():
    x = ng.placeholder({"N": 4, "H": 12, "W": 12, "C": 8})
    filters, bias = ng.variable({"R": 5, "S": 5, "C": 8, "K": 16}), ng.variable({"K": 16})
    found = kernels(ng.tanh(ng.conv(x, filters, {"H": "R", "W": "S"}) + bias))
    assert ["<tanh " in kernel for kernel in found if kernel.startswith("product")] == [True]


@pytest.mark.parametrize("optimizer", [GradientDescentMomentum(0.1, 0.9), Adam()], ids=type)
def test_the_update_is_in_place_and_the_weights_gradient_is_never_stored(optimizer):
    x, w = ng.placeholder([N, F]), ng.variable([F, H], name="weights")
    update = optimizer(ng.sum(ng.tanh(ng.dot(x, w))))
    (writer,) = (k for k in kernels(update) if re.search(f"writes .*state '{w.name}' ", k))
    assert writer.startswith("product")
    assert scratch_bytes(update) < 4 * F.length * H.length


def test_buffers_are_reused_down_a_deep_network():
    def network(depth):
        x = ng.placeholder([N, F])
        for _ in range(depth):
            x = ng.tanh(ng.dot(ng.variable([F, F - 1]), x))
        return x

    assert scratch_bytes(network(30)) <= 1.1 * scratch_bytes(network(4))


@pytest.mark.parametrize("width", [24, 300])
@pytest.mark.parametrize("function", [ng.gelu, ng.silu, lambda x: ng.gelu(x, approximate=True)])
def test_a_gated_activation_stores_its_result_and_its_slope_alone(function, width):
    x = ng.placeholder({"N": 40, "F": 16})
    first, second = ng.variable({"F": 16, "H": width}), ng.variable({"H": width, "G": 8})
    loss = ng.sum(ng.square(ng.dot(function(ng.dot(x, first) + 1), second)), out_axes=())
    plan = plan_of(program_of(ng.deriv(loss, [first, second]), x))
    wide = {b for b in steps.buffers_of(plan.steps) if np.prod(b.shape) == 40 * width}
    assert len(wide) == 3  # the third is the gradient
    applied = [getattr(x, "function", "") for k in steps.leaves(plan.steps) for x in k.code]
    assert applied.count("exp") + applied.count("sigmoid") == 1


@pytest.mark.parametrize("rows", [7, 300])
def test_an_inner_loop_updates_the_outer_ones_state_where_it_lies(rows):
    start, places = ng.placeholder({"R": rows, "C": 5}), ng.placeholder({"I": 3, "J": 2}, np.int32)

    def inner(table, place):
        return ng.put(table, place, "R", ng.cast(place, np.float32)), None

    last, _ = ng.scan(lambda table, own: ng.scan(inner, table, own, "J"), start, places, "I")
    plan = plan_of(program_of([last], start, places))
    (outer,) = (step for step in plan.steps if isinstance(step, steps.Loop))
    assert len({b for b in steps.buffers_of(outer.steps) if b.shape == (rows, 5)}) == 1
    found = allocate_transformer("cpu").computation(last, start, places)
    expected = np.minimum(np.arange(rows), 6) % 6
    np.testing.assert_array_equal(found(0, np.arange(6).reshape(3, 2))[:, 0], expected)
