"""Each transformation of plans fires, and keeps what the interpreter of plans gives."""

from dataclasses import replace

import numpy as np
import pytest
from networks import NETWORKS
from plans import (
    CPU,
    GPU,
    compiled,
    on_cpu,
    outcome,
    outcome_of_program,
    plan_of,
    program_of,
    training_program,
)
from random_ir import KINDS, Maker, assert_close

import axgraph as ng
from axgraph.plan.steps import Kernel, Loop, Prefix, Tiled, buffers_of, leaves
from axgraph.schedule import bands, tiling
from axgraph.schedule.footprint import invariance
from axgraph.schedule.splitting import split_matmul, split_reductions

THREADED = replace(CPU, threads=3)


def tiles_of(plan):
    return [step for step in plan.steps if isinstance(step, Tiled)]


@pytest.mark.parametrize("target", [CPU, GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_a_plan_means_what_its_program_does_tiled_or_not(eagerly, kind, seed, target):
    program, feeds = getattr(Maker(700 + seed), kind)()
    plan = plan_of(program, target)
    for version in (plan, tiling.tile(plan, THREADED)):
        assert_close(outcome(version, {}, feeds), outcome_of_program(program, feeds))


@pytest.mark.parametrize("name", NETWORKS)
def test_a_training_step_in_uneven_tiles(eagerly, name):
    network, layouts = NETWORKS[name](batch=11), {}
    program = training_program(network)
    plan = tiling.tile(plan_of(program, CPU, layouts), THREADED)
    assert any(len(tiled.versions) == 2 for tiled in tiles_of(plan))
    assert any(tiled.private for tiled in tiles_of(plan))
    found = outcome(plan, layouts, network.feeds, program.writes)
    for ours, theirs in zip(found, outcome_of_program(program, network.feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("is_open", [False, True])
def test_bands_within_a_loop_that_is_not_tiled_as_a_whole(eagerly, is_open):
    x, w = ng.placeholder({"T": 7, "N": 11, "f": 8}), ng.placeholder({"f": 8, "g": 8})

    def layer(h):
        h = ng.softmax(ng.rename(ng.dot(h, w), {"g": "f"}), over="f")
        return h * 1.5 + ng.mean(h, over="N")  # here the samples meet

    if is_open:
        last = ng.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, layer(s[1])), (0, x[0]), 5)[1]
    else:
        last, _ = ng.scan(lambda h, x: (layer(h + x), None), x[0], x, "T", recompute=True)
    program = program_of(ng.deriv(ng.sum(last * last, out_axes=()), [x, w]), x, w)
    feeds = [np.random.default_rng(0).random(op.axes.lengths, np.float32) for op in (x, w)]
    plan = tiling.tile(plan_of(program, CPU), THREADED)
    assert any(tiles_of(step) for step in plan.steps if isinstance(step, Loop))
    assert_close(outcome(plan, {}, feeds), outcome_of_program(program, feeds))
    assert_close(compiled(on_cpu(3), program).run(feeds), outcome_of_program(program, feeds))


def in_parts(split, dim, size):
    """The steps that run a split kernel for each `size` positions of `dim`."""
    kernel = split.partial
    space, rank = list(kernel.space), len(kernel.shape)
    count, space[dim] = space[dim] // size, size

    def moved(access, k=None):
        along = access.strides[dim] * size if dim < len(access.strides) else 0
        return replace(access, loop_strides=(split.moves.get(k, along),))

    matmul = kernel.matmul and kernel.matmul._replace(
        left=moved(kernel.matmul.left),
        right=moved(kernel.matmul.right),
        depth=tuple(space[rank:]),
    )
    operands = tuple(moved(access, k) for k, access in enumerate(kernel.operands))
    part = replace(kernel, shape=tuple(space[:rank]), operands=operands, matmul=matmul)
    return (Loop(count, (part,)), *split.rest)


def test_splitting_reductions():
    x = ng.placeholder({"a": 12, "b": 5})
    plan = plan_of(program_of([ng.sum(x, over="a"), ng.max(x, over="a"), ng.min(x)], x), CPU)
    (kernel,), data = plan.steps, np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32)
    split = split_reductions(kernel, kernel.reductions, 4, apart=64)
    assert len(split.moves) == 3 and len(split.rest) == 2
    found = outcome(replace(plan, steps=in_parts(split, 0, 3)), {}, [data])
    assert_close(found, [data.sum(0), data.max(0), data.min()])


def test_splitting_a_product():
    x, y = ng.placeholder({"a": 6, "k": 12}), ng.placeholder({"k": 12, "b": 5})
    plan = plan_of(program_of(ng.tanh(ng.dot(x, y) + 2), x, y), CPU)
    a, b = (np.random.default_rng(0).normal(size=s).astype(np.float32) for s in ((6, 12), (12, 5)))
    split = split_matmul(plan.steps[0], 3)
    assert [step.matmul is None for step in (split.partial, *split.rest)] == [False, True, True]
    found = outcome(replace(plan, steps=in_parts(split, 2, 4)), {}, [a, b])
    assert_close(found, [np.tanh(a @ b + 2)])


def test_a_loops_weights_are_invariant_and_its_state_is_not():
    plan = plan_of(training_program(NETWORKS["lstm"](batch=8)), CPU)
    loop = next(step for step in plan.steps if isinstance(step, Loop))
    (matmul,) = (step.matmul for step in loop.steps if step.matmul)
    (factor,) = (x for x in matmul[:2] if invariance(loop.steps, 1)([x]))
    assert np.prod(factor.buffer.shape) == 6 * 4 * 6


def test_open_loops_calls_and_prefixes():
    x = ng.placeholder({"N": 3, "T": 37})
    flipped = ng.custom_op("(T)->(T)", compile=False)(lambda v, out: np.copyto(out, v[::-1]))
    y = ng.while_loop(lambda v: ng.max(v, over="T") < 99, lambda v: ng.cumsum(v, "T"), x, 9)
    program = program_of([flipped(y), ng.deriv(ng.sum(y, out_axes=()), x)], x)
    feeds = [np.random.default_rng(0).random((3, 37), np.float32) * [[1], [9], [0.1]]]
    feeds = [feeds[0].astype(np.float32)]
    for target in (CPU, GPU):
        plan = plan_of(program, target)
        assert any(isinstance(step, Prefix) for step in leaves(plan.steps)) == target.prefixes
        assert plan.is_stoppable and any(b.kind == "tape" for b in buffers_of(plan.steps))
        assert_close(outcome(plan, {}, feeds), outcome_of_program(program, feeds))


def test_a_long_plan_only_overwrites_after_its_halt():
    network, layouts = NETWORKS["transformer"](), {}
    program = training_program(network)
    plan = plan_of(program, CPU, layouts, is_long=True)
    halt = next(k for k, step in enumerate(plan.steps) if getattr(step, "is_last", False))

    def writes_state(step):
        return any(access.buffer.kind == "state" for access in step.written)

    assert not any(map(writes_state, leaves(plan.steps[:halt])))
    for step in plan.steps[halt + 1 :]:
        assert isinstance(step, Kernel) and not step.matmul and not step.reductions
    found = outcome(plan, layouts, network.feeds, program.writes)
    for ours, theirs in zip(found, outcome_of_program(program, network.feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_the_search_for_bands_is_linear(monkeypatch):
    tries, admits = [], tiling._Band.admits
    monkeypatch.setattr(tiling._Band, "admits", lambda *args: tries.append(1) or admits(*args))
    y = x = ng.placeholder({"N": 128, "f": 256})
    for _ in range(300):
        y = ng.exp(y - ng.max(y, over="f"))
    plan = plan_of(program_of(y, x), CPU)
    assert not tiles_of(tiling.tile(plan, CPU))
    assert len(plan.steps) < len(tries) < len(plan.steps) + bands.LONGEST_GAP**2


def test_a_lookup_in_a_vector_over_tokens_leaves_the_heads_outside():
    q, k = (ng.placeholder({"T": 40, "A": 6, "K": 16}) for _ in range(2))
    places = ng.placeholder({"T": 40}, np.int32)
    positions = ng.cast(ng.arange(q.axes[0]), np.float32)
    placed = q + positions + ng.take(ng.exp(positions), places, "T")
    scores = ng.dot(placed, ng.rename(k, {"T": "S"}), over="K")
    program = program_of([ng.sum(ng.softmax(scores, "S") * scores)], q, k, places)
    (matmul,) = (x for x in plan_of(program, CPU).steps if getattr(x, "matmul", None))
    assert matmul.shape == (6, 40, 40)
