"""Programs whose memory is someone else's, and programs that are cut into two calls."""

from dataclasses import replace

import numpy as np
import pytest
from plans import on_cpu, outcome_of_program, program_of

import axgraph as ng
from axgraph import compiler, nn
from axgraph.ir import build, nodes
from axgraph.ir.program import Program
from axgraph.runtime.cpu.storage import StateMemory, Workspace
from axgraph.transformers.cpu.borrowing import BorrowingExecutable
from axgraph.transformers.cpu.executable import CPUExecutable


def with_late_input(program, position):
    def marked(node):
        is_it = isinstance(node, nodes.Input) and node.position == position
        return replace(node, is_late=True) if is_it else None

    return replace(program.rewritten(marked), inputs=tuple(marked(x) or x for x in program.inputs))


MODELS = {
    "attention": lambda: nn.Attention(2, causal=True),
    "lstm": lambda: nn.Sequential([nn.LSTM(16), nn.LayerNorm()]),
}


@pytest.mark.parametrize(("name", "length"), [("attention", 1024), ("attention", 9), ("lstm", 9)])
def test_two_forward_calls_and_then_their_backward_calls(name, length):
    x, model = ng.placeholder({"N": 1, "REC": length, "F": 16}), MODELS[name]()
    y = model(x)
    cotangent = ng.placeholder(y.axes)
    gradients = ng.deriv(y, [x, *model.variables.values()], cotangent)
    program, backend = with_late_input(program_of([y, *gradients], x, cotangent), 1), on_cpu(2)
    artifacts = compiler.compile_entries(program, backend.target, 1)
    state = StateMemory()
    state.layouts.update(artifacts[0].layouts)
    forward, backward = (
        CPUExecutable(x, backend.target, state, Workspace(backend.target.machine, 2), None)
        for x in artifacts
    )
    rng = np.random.default_rng(0)
    calls = [[rng.standard_normal(z.axes.lengths, np.float32) for z in (x, y)] for _ in range(2)]
    records = [forward.run(feeds[:1]) for feeds in calls]
    for feeds, (found, *residuals) in zip(calls, records, strict=True):
        assert 0 < sum(each.nbytes for each in residuals) < 30 * feeds[0].nbytes
        outcome = [found, *backward.run([*feeds, *residuals])]
        for ours, theirs in zip(outcome, outcome_of_program(program, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_state_is_written_where_its_owner_has_it(order):
    slot = nodes.Slot("w", (2, 3, 4), np.dtype(np.float32), np.zeros(()))
    x = nodes.Input((), slot.shape, slot.dtype, None, 0)
    new = build.apply("multiply", nodes.State((), slot.shape, slot.dtype, None, slot), x)
    target = on_cpu(1).target
    artifact = compiler.compile(Program((x,), (), {slot: new}, layouts={slot: order}), target)
    executable = BorrowingExecutable(
        artifact, target, StateMemory(), Workspace(target.machine, 1), None
    )
    given = np.arange(24, dtype=np.float32).reshape(slot.shape)
    for theirs in [given.transpose(order).copy() for _ in range(2)]:
        executable.run_at([given.ctypes.data, theirs.ctypes.data], [given.shape])
        np.testing.assert_array_equal(theirs, given.transpose(order) ** 2)
