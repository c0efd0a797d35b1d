"""Programs whose memory is someone else's, and programs that are cut into two calls."""

from dataclasses import replace

import numpy as np
import pytest
from plans import compiled, on_cpu, outcome_of_program, program_of

import axgraph as ng
from axgraph import compiler, nn
from axgraph.ir import build, nodes
from axgraph.ir.program import Program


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
    forward, backward = (backend.load(artifact, backend.target) for artifact in artifacts)
    rng = np.random.default_rng(0)
    calls = [[rng.standard_normal(z.axes.lengths, np.float32) for z in (x, y)] for _ in range(2)]
    records = [forward.run(feeds[:1]) for feeds in calls]
    for feeds, (found, *residuals) in zip(calls, records, strict=True):
        assert 0 < sum(each.nbytes for each in residuals) < 30 * feeds[0].nbytes
        outcome = [found, *backward.run([*feeds, *residuals])]
        for ours, theirs in zip(outcome, outcome_of_program(program, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("index", [np.s_[:], np.s_[::2, 1:], np.s_[::-1, ::3]])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_weight_is_read_at_its_own_strides(order, index):
    whole = np.random.default_rng(0).standard_normal((40, 30), np.float32).copy(order)
    w, data = whole[index], np.ones((7, whole[index].shape[1]), np.float32)
    memory = nodes.Input((), (whole.size,), whole.dtype, None, 0, is_weight=True)
    x = nodes.Input((), data.shape, data.dtype, None, 1)
    offset = (w.ctypes.data - whole.ctypes.data) // 4
    weight = build.strided(memory, w.shape, [stride // 4 for stride in w.strides], offset)
    space = 7, *w.shape
    y = build.contract(
        build.broadcast(x, space, [0, None, 1]), build.broadcast(weight, space, [None, 0, 1]), [2]
    )
    (found,) = compiled(on_cpu(1), Program((memory, x), (y,))).run([whole.ravel("K"), data])
    np.testing.assert_allclose(found, data @ w.T, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_state_is_written_where_its_owner_has_it(order):
    theirs = np.arange(24, dtype=np.float32).reshape(2, 3, 4).transpose(order)
    before, backend = theirs.copy(), on_cpu(1)
    slot = nodes.Slot("w", theirs.shape, theirs.dtype, np.zeros(()))
    with pytest.raises(ValueError, match="dense"):
        backend.adopt(slot, np.repeat(theirs, 2, 1)[:, ::2])
    backend.adopt(slot, theirs)
    x = nodes.Input((), theirs.shape, theirs.dtype, None, 0)
    new = build.apply("multiply", nodes.State((), slot.shape, slot.dtype, None, slot), x)
    compiled(backend, Program((x,), (), {slot: new})).run([before])
    np.testing.assert_array_equal(theirs, before**2)
