"""A loop's gradient keeps out of memory what is cheaper to make again, or to sum later."""

import numpy as np
import pytest
import torch
from plans import with_cache

import axgraph as ng
from axgraph.ir import nodes
from axgraph.passes import pipeline
from axgraph.transformers import allocate_transformer


def program_of(results, *parameters):
    """Optimized for a processor with AVX2."""
    seen = []
    transformer = allocate_transformer("numpy", passes=[lambda x: seen.append(x) or x])
    transformer.computation(results, *parameters).scratch_bytes()
    return pipeline.optimized(seen[0], with_cache(512 << 10, passes=pipeline.DEFAULT))


def state_space(steps, width, states=8):
    rates, inputs = (ng.placeholder({"T": steps, "N": 2, "C": width}) for _ in range(2))
    mixes = ng.placeholder({"T": steps, "N": 2, "S": states})
    decay = ng.placeholder({"C": width, "S": states})

    def advance(h, now):
        rate, x, mix = now
        h = ng.exp(ng.multiply(rate, decay)) * h + ng.multiply(*ng.outer(x, mix))
        return h, ng.dot(h, mix, over="S")

    start = ng.constant(0, {"N": 2, "C": width, "S": states})
    _, y = ng.scan(advance, start, (rates, inputs, mixes), over="T")
    feeds = [rates, inputs, mixes, decay]
    return ng.deriv(ng.sum(ng.sin(y), out_axes=()), feeds), feeds


@pytest.mark.parametrize(("steps", "width"), [(300, 256), (1000, 200), (64, 3000)])
def test_a_state_space_model_keeps_its_states_alone(steps, width):
    results, feeds = state_space(steps, width)
    large = [x for x in program_of(results, *feeds).order if x.size >= steps * 2 * width * 8]
    assert sum(not isinstance(x, nodes.View) for x in large) == 1


def test_its_gradients():
    results, feeds = state_space(300, 256)
    rng = np.random.default_rng(0)
    arrays = [
        rng.uniform(0.1, 1, x.axes.lengths) * sign
        for x, sign in zip(feeds, (1, 1, 1, -1), strict=True)
    ]
    *sequences, decay = given = [torch.tensor(x, requires_grad=True) for x in arrays]
    h = loss = 0
    for rate, x, mix in zip(*sequences, strict=True):
        h = (rate[..., None] * decay).exp() * h + x[..., None] * mix[:, None]
        loss = loss + (h * mix[:, None]).sum(-1).sin().sum()
    found = allocate_transformer("cpu").computation(results, *feeds)(*arrays)
    for ours, theirs in zip(found, torch.autograd.grad(loss, given), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * float(theirs.abs().max()))


def test_small_stacks_stay():
    results, feeds = state_space(10, 16)
    loops = [x for x in program_of(results, *feeds).order if isinstance(x, nodes.Scan)]
    assert not any(getattr(x, "function", "") == "exp" for x in loops[-1].body.outputs.order)


@pytest.mark.parametrize(("batch", "side", "steps"), [(4, 128, 200), (2, 300, 20), (8, 64, 3000)])
def test_samples_that_share_a_field_never_meet_in_the_loop(batch, side, steps):
    start, field = (
        ng.placeholder({"N": batch, "H": side, "W": side}),
        ng.placeholder({"H": side, "W": side}),
    )
    last, _ = ng.scan(lambda u, _: (u + field * ng.sin(u), None), start, None, ng.make_axis(steps))
    program = program_of([ng.deriv(ng.sum(ng.square(last), out_axes=()), field)], start, field)
    inside = [y for x in program.order if isinstance(x, nodes.Scan) for y in x.body.outputs.order]
    assert not any(isinstance(x, nodes.Reduce | nodes.Contract) for x in inside)
