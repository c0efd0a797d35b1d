"""Plans for other processors and thread counts than the host's."""

import functools
import re

import numpy as np
import pytest
from networks import NETWORKS
from plans import (
    CPU,
    compiled,
    on_cpu,
    outcome_of_program,
    plan_of,
    program_of,
    training_program,
    with_cache,
)

import axgraph as ng
from axgraph import nn
from axgraph.codegen.cpu.launch import Tiles, cycles_of, elapsed, launches_in
from axgraph.codegen.cpu.matmul.microkernel import Microkernel, microtile_shapes, unrolling_for
from axgraph.codegen.cpu.schedule import choose_launches
from axgraph.codegen.llvm import compiler, machine
from axgraph.optimizers import Adam
from axgraph.plan.dims import Dim
from axgraph.plan.steps import Loop
from axgraph.schedule.tiling import tile
from axgraph.target import Target
from axgraph.target.machine import FAMILIES

THREADS = [1, 3, 16, 64]


def encoder():
    width = ng.make_axis(512, "F")
    wide = nn.Affine(nout=2048, activation=ng.gelu)
    layers = [
        nn.ResidualModule([nn.LayerNorm(), nn.Attention(8)]),
        nn.ResidualModule([nn.LayerNorm(), wide, nn.Affine(axes=width)]),
    ]
    return nn.Sequential(layers), {"N": 24, "REC": 256, "F": 512}


def convolutions():
    layers = [
        nn.Convolution((3, 3, 96), padding="same", batch_norm=True, activation=ng.relu)
        for _ in range(2)
    ]
    return nn.Sequential([*layers, nn.Pooling((2, 2), strides=2)]), {
        "N": 40,
        "C": 48,
        "H": 40,
        "W": 40,
    }


LARGE = {
    "mlp": lambda: (
        nn.Sequential([nn.Affine(nout=n, activation=ng.relu) for n in (3000, 1500)]),
        {"N": 700, "F": 2000},
    ),
    "encoder": encoder,
    "convolutions": convolutions,
    "lstm": lambda: (nn.LSTM(384), {"N": 200, "REC": 100, "F": 200}),
}


@functools.cache
def large_plan(name):
    model, axes = LARGE[name]() if name in LARGE else (nn.LSTM(96), {"N": 32, "REC": 50, "F": 64})
    x = ng.placeholder(axes)
    loss = ng.mean(ng.square(model(x)), out_axes=())
    return plan_of(program_of([loss, Adam(1e-3)(loss)], x), CPU)


@pytest.mark.parametrize("family", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("name", LARGE)
def test_most_threads_have_work(name, threads, family):
    """By the estimates: what is tested is how the work is divided."""
    target = Target(FAMILIES[family], threads)
    steps = choose_launches(tile(large_plan(name), target), target)
    waited = sum(cycles for _, cycles in elapsed(steps, target))
    assert cycles_of(steps, target) / threads / waited > 0.5


@pytest.mark.parametrize("threads", [2, 16, 48, 64])
def test_a_small_recurrent_loop_is_tiled_though_threads_outnumber_samples(threads):
    target = Target(FAMILIES["avx512"], threads)
    steps = choose_launches(tile(large_plan("small"), target), target)
    assert not any(isinstance(step, Loop) for step in steps)
    assert any(isinstance(step, Tiles) for step in steps)


def scheduled(model, axes, threads):
    x, target = ng.placeholder(axes), with_cache(512 << 10, threads=threads)
    plan = plan_of(program_of([model(x)], x), target)
    return choose_launches(tile(plan, target), target)


@pytest.mark.parametrize(("samples", "threads", "width"), [(2, 2, 160), (2, 8, 128), (3, 16, 160)])
def test_threads_share_each_step_of_a_loop_with_few_samples(samples, threads, width):
    steps = scheduled(nn.LSTM(width), {"N": samples, "REC": 50, "F": 64}, threads)
    (loop,) = (step for step in steps if isinstance(step, Loop))
    assert max(launch.tasks for launch, _ in launches_in([loop])) >= min(threads, 4 * samples)


@pytest.mark.parametrize(("rows", "is_tiled"), [(400, False), (1500, False), (20_000, True)])
def test_few_rows_share_large_weights_rather_than_each_tile_fetching_them(rows, is_tiled):
    model = nn.Sequential([nn.Affine(nout=n, activation=ng.relu) for n in (1536, 384)])
    steps = scheduled(model, {"N": rows, "F": 384}, 2)
    assert any(isinstance(step, Tiles) for step in steps) == is_tiled


@pytest.mark.parametrize("threads", [7, 16, 24])
def test_a_short_outer_axis_leaves_no_thread_idle(threads):
    (launch,) = scheduled(lambda x: x[:, 1:-1, 1:-1] + 1, {"N": 4, "H": 300, "W": 300}, threads)
    assert launch.tasks >= threads


@pytest.mark.parametrize("family", machine.available())
@pytest.mark.parametrize(("threads", "name"), list(zip(THREADS, NETWORKS, strict=True)))
@pytest.mark.slow
def test_those_that_the_host_can_run_give_the_interpreters_values(
    monkeypatch, threads, name, family
):
    monkeypatch.setenv("AXGRAPH_CPU_TARGET", family)
    network, backend = NETWORKS[name](batch=1500), on_cpu(threads)
    program = training_program(network)
    executable = compiled(backend, program)
    assert "a tile at a time" in executable.explain()[1] or threads == 1
    found = [*executable.run(network.feeds), *map(backend.read, program.writes)]
    backend.close()
    for ours, theirs in zip(found, outcome_of_program(program, network.feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("family", ["avx512", "avx2", "neon"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("inner", [0, 64], ids=["matrix", "convolution"])
def test_no_microkernel_spills_a_vector_in_its_inner_loop(family, dtype, inner):
    target, dtype = FAMILIES[family], np.dtype(dtype)
    for rows, vectors in microtile_shapes(target):
        columns, steps = vectors * target.lanes(dtype), unrolling_for(rows, vectors)
        depth = (Dim(0, (999, inner * columns)),) * bool(inner) + (Dim(inner, (1, columns)),)
        routine = Microkernel(dtype, rows, columns, depth, None, steps, pace=1)
        emitter = compiler._new_target(target)
        text = emitter.emit_assembly(compiler.optimized(routine, "product", target))
        blocks = re.split(r"\n\.LBB|\n\t(?:j|b\.)", text)
        loop = max(blocks, key=lambda block: len(re.findall("fmla|vfmadd", block)))
        assert len(re.findall("fmla|vfmadd", loop)) == rows * vectors * steps
        assert not re.search(r"\b[qd]\d+, \[sp|mm.*%rsp|%rsp.*mm", loop), loop
