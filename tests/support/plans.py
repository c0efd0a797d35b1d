"""Plans of programs and of networks, and their values by the interpreter of plans."""

import numpy as np

import axgraph as ng
from axgraph.codegen.llvm import machine
from axgraph.compiler.pipeline import AFTER_LAYOUT, LAYOUT
from axgraph.optimizers import GradientDescentMomentum
from axgraph.passes import pipeline
from axgraph.plan.interpreter import interpret
from axgraph.plan.planner import make_plan
from axgraph.target import Target
from axgraph.target.machine import FAMILIES, Accelerator
from axgraph.transformers import allocate_transformer
from axgraph.transformers.cpu.transformer import CPUBackend
from axgraph.verify.plans import verify_plan


def with_cache(nbytes, family="avx2", **options):
    return Target(FAMILIES[family]._replace(cache_bytes=nbytes), **options)


CPU, GPU = with_cache(1 << 20), Target(device=Accelerator(108))


def plan_of(program, target=CPU, layouts=None, is_long=False):
    """The verified plan of an optimized program. `layouts` gains those that it chooses."""
    program = pipeline.run(program, [*LAYOUT, *AFTER_LAYOUT], target)
    verify_plan(plan := make_plan(program, target, is_long))
    if layouts is not None:
        layouts.update(program.layouts)
    return plan


def on_cpu(threads, **options):
    return CPUBackend(Target(machine.current(), threads, **options))


def compiled(backend, program):
    """An executable for a program that the passes have seen already."""
    return backend.compile(program, backend.target)


def program_of(results, *parameters):
    """The optimized program of a computation whose lengths are all set."""
    seen = []

    def note(program):
        seen.append(program)
        return program

    transformer = allocate_transformer("numpy", rng_seed=1, passes=[*pipeline.DEFAULT, note])
    transformer.computation(results, *parameters).scratch_bytes()
    return seen[0]


def training_program(network):
    loss = ng.mean(network.cost, out_axes=())
    update = GradientDescentMomentum(0.1, 0.9)(network.cost)
    return program_of([loss, update], network.x, network.labels)


def outcome(plan, layouts, feeds, written=()):
    """The results, and then the `written` slots' new values."""
    orders = {
        slot: [*layout, *(dim for dim in range(len(slot.shape)) if dim not in layout)]
        for slot, layout in layouts.items()
    }
    state = {
        slot: np.broadcast_to(slot.initial, slot.shape).transpose(order).copy()
        for slot, order in orders.items()
    }
    results = interpret(plan, feeds, state)
    return [*results, *(state[slot].transpose(np.argsort(orders[slot])) for slot in written)]


def outcome_of_program(program, feeds):
    """The same, from the interpreter of programs."""
    backend = allocate_transformer("numpy")._backend
    results = compiled(backend, program).run(feeds)
    return [*results, *map(backend.read, program.writes)]
